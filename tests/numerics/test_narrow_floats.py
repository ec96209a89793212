"""Conversions to and from each narrow float: every value, and both sides of every tie."""

import ml_dtypes  # noqa: F401  (It teaches NumPy the names.)
import numpy as np
import pytest
from host_cuda import HostLibrary, one_element_per_thread

import nvfpy as nv

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def every_value(name):
    return np.arange(256 ** np.dtype(name).itemsize).astype(f"u{np.dtype(name).itemsize}").view(name)


def ladder(name):
    """The finite values in order, and at each end the one that would come next."""
    with np.errstate(all="ignore"):
        values = np.unique(every_value(name).astype(float))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    return np.concatenate([[-beyond], values, [beyond]])


def inputs(name):
    ties = (ladder(name)[1:] + ladder(name)[:-1]) / 2
    whole = ties[np.abs(ties) < 2.0**63].astype(np.int64)
    ties = np.concatenate([ties, [np.inf, -np.inf, np.nan, -0.0, 1e30, 1e-42]])
    around = [[np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)] for x in (ties.astype(np.float32), ties)]
    return every_value(name), *map(np.concatenate, [*around, [whole - 1, whole, whole + 1]])


def convert(narrow, *wide):
    return nv.astype(narrow, nv.float32), *[nv.astype(x, narrow.dtype) for x in wide]


def rounded_once(x, name):
    """Some releases of ml_dtypes round to float32 first, so they are asked only about the ties themselves."""
    steps = ladder(name)
    ties = (steps[1:] + steps[:-1]) / 2
    exact = x.astype(object)  # Python compares integers with floats exactly.
    below, above = (np.searchsorted(ties.astype(object), exact[x == x], side) for side in ("left", "right"))
    nearest = x.astype(float)
    nearest[x == x] = np.copysign(np.where(below == above, steps[below], nearest[x == x]), nearest[x == x])
    return nearest.astype(np.float32).astype(name)


def check(results, arrays):
    narrow, single, *wide = arrays
    with np.errstate(all="ignore"):
        expected = narrow, single.astype(narrow.dtype), *[rounded_once(x, narrow.dtype.name) for x in wide]
        for got, want in zip(results, expected, strict=True):
            got, want = got.astype(float), want.astype(float)
            np.testing.assert_array_equal(got, want)
            np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("name", NARROW)
def test_on_the_device(name):
    check(nv.jit(convert)(*inputs(name)), inputs(name))


def test_as_printed_on_the_host(tmp_path):
    one = nv.jit(lambda x, dtype: nv.astype(x, dtype), schedule=one_element_per_thread)
    arrays = {name: inputs(name) for name in NARROW}
    programs = {name: list(map(one.lower, arrays[name], ["float32", name, name, name])) for name in NARROW}
    library = HostLibrary([program for each in programs.values() for program in each], tmp_path)
    for name in NARROW:
        check([library.run(program, x)[0] for program, x in zip(programs[name], arrays[name])], arrays[name])


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_every_conversion_compiles(arch):
    function = nv.jit(
        lambda x, *narrow: [each for y in narrow for each in convert(y, x.astype("float32"), x, x.astype("int64"))]
    )
    program = function.lower(nv.spec((1,), "float64"), *[nv.spec((1,), name) for name in NARROW], arch=arch)
    assert all(kernel.cubin for kernel in program.kernels)
