"""Complex functions against NumPy: special values, branch cuts and the ends of the range."""

import numpy as np
import pytest
from host_cuda import HostLibrary, one_element_per_thread

import nvfpy as nv

UNARY = """abs negative conj round sqrt exp log log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh
acosh atanh isnan isinf isfinite"""
# NumPy's own overflow, or lose digits, at the ends of the range.
UNARY_IN_RANGE = "sign square reciprocal expm1 log1p"
EXACT_BINARY = "add subtract equal not_equal less greater_equal maximum minimum"
DTYPES = ["complex64", "complex128"]


def grid(sizes, dtype, *others):
    parts = np.array([*sizes, *np.negative(sizes, dtype=float), *others])
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def pairs(z):
    return np.repeat(z, len(z)), np.tile(z, len(z))


def cases(dtype):
    """Groups of function names, each with its arguments and the units in the last place that a result may be off."""
    limits = np.finfo(dtype)
    ends = [limits.tiny / 8, 1e-20, 1e20, limits.max * 0.9, np.log(limits.max) + 0.3, np.inf]
    return [
        (UNARY, [grid([0, 1e-3, 0.5, 1, 2.5, 30, *ends], dtype, np.nan)], 16),
        (UNARY_IN_RANGE, [grid([0, 0.25, 1, 2.5, 30], dtype)], 16),
        (EXACT_BINARY, pairs(grid([0, 1.5, np.inf], dtype, np.nan)), 0),
        ("multiply divide", pairs(grid([0, 1, 2.5, np.inf], dtype, np.nan)), 4),
        ("divide", pairs(grid([np.sqrt(limits.max) * 8, np.sqrt(limits.tiny) / 8], dtype)[::3])[:1] * 2, 4),
        ("pow", pairs(grid([0, 0.5, 1, 3], dtype)), 64),
    ]


def applying(names, **options):
    return nv.jit(lambda *args: [getattr(nv, name)(*args) for name in names.split()], math="strict", **options)


def check(names, args, ulps, results):
    for name, got in zip(names.split(), results, strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(*args)
            assert got.dtype == want.dtype, name
            if want.dtype == bool:
                np.testing.assert_array_equal(got, want, name)
                continue
            limits = np.finfo(want.dtype)
            got, want = (np.stack([x.real, x.imag]).astype(float) for x in (got, want))
            size = np.nan_to_num(np.abs(want), posinf=0).max(axis=0)
            close = np.abs(got - want) <= ulps * np.maximum(size * limits.eps, limits.smallest_subnormal)
            # C leaves the sign of an infinity open where the other part is NaN.
            same = (
                (got == want)
                | (np.isnan(got) & np.isnan(want))
                | (np.isnan(want[::-1]) & np.isinf(want) & np.isinf(got))
            )
        wrong = np.flatnonzero(~(close | same).all(axis=0))[:3]
        assert not wrong.size, f"{name}{[x[wrong] for x in args]} is {got.T[wrong]}, not {want.T[wrong]}"


@pytest.mark.parametrize("dtype", DTYPES)
def test_on_the_device(dtype):
    for names, args, ulps in cases(dtype):
        check(names, args, ulps, applying(names, schedule=one_element_per_thread)(*args))


def test_as_printed_on_the_host(tmp_path):
    groups = cases("complex64")
    programs = [
        applying(names, schedule=one_element_per_thread).lower(*map(np.copy, args)) for names, args, _ in groups
    ]
    library = HostLibrary(programs, tmp_path)
    for (names, args, ulps), program in zip(groups, programs):
        check(names, args, ulps, library.run(program, *args))


def test_a_small_whole_power_is_exact_and_cheap():
    z, function = np.array([1j, 2 - 3j], np.complex64), nv.jit(lambda z: (z**2, z**5))
    np.testing.assert_array_equal(function(z), [z * z, z * z * z * z * z])
    assert "exp" not in function.lower(z).kernels[0].source
