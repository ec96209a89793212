"""Runs a function under nvfpy and under NumPy, and compares results and arguments."""

import numpy as np
from hard_cases import TOL

import nvfpy as nv


def sample(shape, dtype="float32", seed=0):
    """Small values whose sums are exact in any order."""
    dtype, draw = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind in "biu":
        return draw.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape).astype(dtype)
    real, imag = draw.integers(-16, 17, (2, *np.empty(shape).shape)) / 4
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real).astype(dtype)


def assert_like_numpy(function, *args, reference=None, **options):
    """`reference` is the NumPy program, if it is not `function` itself."""
    ours, theirs = ([arg.copy("K") if isinstance(arg, np.ndarray) else arg for arg in args] for _ in range(2))
    got = nv.jit(function, **options)(*ours)
    with np.errstate(all="ignore"):
        expected = (reference or function)(*theirs)
    assert_same(got, expected)
    assert_same(ours, theirs)


def assert_same(got, expected):
    if isinstance(expected, (tuple, list)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
        return
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if (tolerance := TOL.get(expected.dtype.name)) is None:
        np.testing.assert_array_equal(got, expected)
    else:
        np.testing.assert_allclose(got.astype(complex), expected.astype(complex), tolerance, tolerance)
