"""CuPy code runs unchanged. Tracing needs CuPy but no GPU, so most of these run wherever it imports."""

import numpy as np
import pytest
from like_numpy import assert_like_numpy, assert_same, sample

import nvfpy as nv

cp = pytest.importorskip("cupy")


def deferring(xp, x):
    """CuPy itself hands these calls to a foreign array."""
    y = xp.where(x > 0, xp.exp(x), xp.arctan2(1, x)) / xp.sum(xp.abs(x), axis=1, keepdims=True)
    xp.multiply(x, 2, x)
    xp.add(x, 1, out=x)
    return y, xp.max(y, axis=0), xp.argmax(x), xp.std(x, ddof=1), xp.clip(x, 0, 1), xp.reshape(xp.transpose(y), -1)


def insisting(xp, x):
    """These take nothing but CuPy's own arrays."""
    y = xp.zeros((4, 6), dtype=xp.float32)
    y[1:] = xp.cumsum(xp.asarray(x), axis=0)[1:] + xp.arange(6)
    xp.add.at(y, [0, 0], xp.ones_like(x[0]))
    return xp.concatenate([x, y]), xp.any(x > 3), xp.pad(x, 1), xp.linalg.norm(x), xp.maximum.reduce(x, 1), x @ y.T


def test_ufuncs_and_methods_defer():
    holder = {"xp": cp}  # Out of reach of the stand-in.
    assert_like_numpy(lambda x: deferring(holder["xp"], x), sample((4, 6)), reference=lambda x: deferring(np, x))


def test_the_module_has_a_stand_in():
    assert_like_numpy(
        lambda x: (deferring(cp, x), insisting(cp.get_array_module(x), x)),
        sample((4, 6)),
        reference=lambda x: (deferring(np, x), insisting(np, x)),
    )


def test_an_elementwise_kernel_is_not_taken_for_a_ufunc():
    kernel = cp.ElementwiseKernel("T x", "T y", "y = x + 1", "cupy_exp")
    with pytest.raises(nv.Error, match="cuda_function"):
        nv.jit(lambda x: kernel(x))(sample(3))


@pytest.mark.gpu
def test_on_cupy_arrays():
    host = sample((4, 6))
    x, holder = cp.asarray(host), {"bias": cp.arange(6, dtype="float32")}
    results = nv.jit(lambda x: (holder["bias"] - x, *deferring(cp, x), *insisting(cp, x)))(x)
    assert all(isinstance(result, cp.ndarray) for result in results)
    expected = (np.arange(6, dtype="float32") - host, *deferring(np, host), *insisting(np, host))
    assert_same([result.get() for result in results], expected)
    assert_same(x.get(), host)


def test_cupys_random_numbers_are_not_frozen_into_the_trace():
    with pytest.raises(nv.Error, match=r"nv\.random\.uniform"):
        nv.jit(lambda x: x + cp.random.rand(3))(sample(3))
