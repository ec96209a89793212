"""The benchmark's workloads, at reduced sizes, against float64."""

import math
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import nvfpy as nv
from benchmarks.workloads import CASES

ELEMENTS = 1 << 17
TOLERANCE = {"bfloat16": float(ml_dtypes.finfo(ml_dtypes.bfloat16).eps), "float64": 1e-13}  # Else 1e-5.


def reduced(name):
    """The case's inputs. Leading axes shrink, together wherever they have one extent, and rows keep their length."""
    inputs = CASES[name][2]
    largest = max((shape for _, shape, *_ in inputs), key=math.prod)
    excess, smaller = math.prod(largest) / ELEMENTS, {}
    for axis, extent in enumerate(largest[:-1] or largest):
        smaller[axis, extent] = max(round(extent / excess), min(extent, 5))
        excess /= extent / smaller[axis, extent]
    rng, arrays = np.random.default_rng(0), []
    for dtype, shape, *bounds in inputs:
        skipped = len(largest) - len(shape)
        shape = [smaller.get((axis + skipped, extent), extent) for axis, extent in enumerate(shape)]
        data = rng.uniform(*bounds, shape) if bounds else rng.standard_normal(shape)
        arrays.append((data + 1j * rng.standard_normal(shape) if "complex" in dtype else data).astype(dtype))
    if name == "transpose_add":
        arrays[1] = arrays[1].T.copy()
    if name == "embedding":
        arrays[1] = arrays[1][:50] % len(arrays[0])
    return arrays


def in_float64(function, arrays, uniform):
    def astype(x, dtype):
        return x.astype(dtype if np.dtype(dtype).kind in "iu" else float)

    extras = {"astype": astype, "erf": np.vectorize(math.erf), "rand_like": lambda _: uniform}
    xp = SimpleNamespace(**{**vars(np), **extras})
    return function(
        xp, *[x if x.dtype.kind in "iu" else x.astype(complex if x.dtype.kind == "c" else float) for x in arrays]
    )


@pytest.mark.parametrize("name", CASES)
def test_workload(name):
    function, arrays = CASES[name][1], reduced(name)
    nv.random.seed(1)
    results = nv.jit(partial(function, nv))(*arrays)
    nv.random.seed(1)
    uniform = nv.rand_like(arrays[0].astype(np.float32)) if name == "dropout_add" else None
    expected = in_float64(function, arrays, uniform)
    for got, want in zip(*[x if isinstance(x, tuple) else (x,) for x in (results, expected)], strict=True):
        assert got.shape == want.shape
        if got.dtype == np.int8:  # A quotient that is a tie in one precision may just miss it in the other.
            assert np.abs(got - want.astype(int)).max() <= 1 and np.mean(got != want) < 0.01
        elif got.dtype.kind in "iu":
            np.testing.assert_array_equal(got, want)
        else:
            rtol = TOLERANCE.get(got.dtype.name, 1e-5)
            atol = min(rtol, 1e-5) * np.sqrt(np.mean(np.abs(want) ** 2))  # For sums that cancel.
            np.testing.assert_allclose(got.astype(want.dtype), want, rtol, atol)
