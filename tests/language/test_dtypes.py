"""Result dtypes are NumPy's, and narrow floats round where the options say."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from like_numpy import assert_like_numpy, assert_same, sample

import nvfpy as nv

STANDARD = [np.dtype(code) for code in "?bhilBHILefdFD"]
NARROW = [nv.float16, nv.bfloat16, nv.float8_e4m3fn, nv.float8_e5m2]


def _dtype_or_refusal(function, *operands):
    try:
        with np.errstate(all="ignore"):
            return function(*operands).dtype
    except TypeError:
        return None


def _traced(body):
    results = []
    nv.jit(lambda: results.append(body()))()
    return results[0]


@pytest.mark.parametrize("name", ["add", "subtract", "divide", "floor_divide", "pow", "atan2", "bitwise_or", "less"])
def test_binary_result_dtypes(name):
    pairs = [*itertools.product(STANDARD + NARROW[1:], repeat=2), *itertools.product(STANDARD, [True, 1, 1.0, 1j])]

    def dtypes(xp):
        make = lambda each: xp.ones(1, dtype=each) if isinstance(each, np.dtype) else each
        return {str(pair): _dtype_or_refusal(getattr(xp, name), *map(make, pair)) for pair in pairs}

    assert _traced(lambda: dtypes(nv)) == dtypes(np)


def test_result_type_and_can_cast():
    for first, second in itertools.product(STANDARD, repeat=2):
        assert nv.can_cast(first, second) == np.can_cast(first, second)
        for third in (nv.float16, nv.uint8, 1, 1.0, 1j):
            assert nv.result_type(first, second, third) == np.result_type(first, second, third)


def test_python_numbers_do_not_widen_narrow_floats():
    assert [nv.result_type(dtype, 2.5, 1) for dtype in NARROW] == NARROW


def test_clip_keeps_bfloat16():
    x = sample(9, nv.bfloat16)
    assert_same(nv.clip(x, 0, 1.5), np.clip(x.astype("float32"), 0, 1.5).astype(x.dtype))


def test_limits_and_kinds():
    assert nv.finfo(nv.bfloat16).eps == 2**-7
    assert nv.finfo(np.zeros(1, "complex64")).max == float(np.finfo("float32").max)
    assert (nv.iinfo(nv.int8).min, nv.iinfo(nv.uint64).max) == (-128, 2**64 - 1)
    assert nv.isdtype(nv.bfloat16, "real floating") and nv.isdtype(nv.uint8, ("bool", nv.uint8))
    assert not nv.isdtype(nv.bool, "numeric")


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
def test_integer_arguments_compare_by_value(dtype):
    x = np.array([0, 5, np.iinfo(dtype).max], dtype)
    compare = lambda x, k: (x < k, k <= x, x == k)
    compiled, before = nv.jit(compare), nv.stats().traces
    for k in (5, -1, 300, 2**40, 2**63, 2**64 - 1, -(2**80), 2**80):
        assert_same(compiled(x, k), compare(x, k))
    assert nv.stats().traces - before <= 3  # Below, within and above the dtype's range.


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_nextafter_of_every_narrow_float(dtype):
    x = np.arange(2 ** (8 * dtype.itemsize), dtype=f"u{dtype.itemsize}").view(dtype)
    limit = ml_dtypes.finfo(dtype).max
    for toward in (np.full_like(x, limit), np.full_like(x, -limit)):
        with np.errstate(all="ignore"):
            got, expected = nv.nextafter(x, toward).astype("float32"), np.nextafter(x, toward).astype("float32")
        np.testing.assert_array_equal(got, expected)


def test_each_half_operation_rounds():
    x = np.array([2048, 60000], "float16")
    assert_same(nv.jit(lambda x: (x + 1 + 1, x * 2 / 2))(x), (x, np.array([2048, np.inf], "float16")))


def test_widen_halves_rounds_at_outputs_and_casts_only():
    def function(x):
        y = x + 1
        through_views = nv.where(x > 0, nv.concat([y[:1], y[1:]]).T, 0) + 1
        y += 1
        return y, x * 2 / 2, through_views, nv.astype(x + 1, x.dtype) + 1, nv.astype(x + 1, nv.float32), nv.sum(x) - x

    results = nv.jit(function, widen_halves=True)(np.array([2048, 60000], "float16"))
    halves = [np.array(values, "float16") for values in ([2050, 60000], [2048, 60000])]
    expected = (halves[0], halves[1], halves[0], halves[1], np.array([2049, 60001], "float32"), halves[1][::-1])
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_widen_halves_updates_arguments_and_rounds_compared_numbers():
    def function(x, y):
        x *= 3
        x[1:] += y[1:]
        y[0] = x[0] * 2
        y[[2]] = x[1] / 2
        return y == 0.1, np.pad(x, 1), np.take(x * 2, [1, 0])

    assert_like_numpy(function, sample(4, "float16"), np.full(4, 0.1, "float16"), widen_halves=True)


def test_complex32_computes_wide_and_rounds():
    z = sample(8, "complex64")

    def function(z):
        half = nv.astype(z, nv.complex32)
        assert [(half * 2j).dtype, abs(half).dtype, (half + z).dtype] == [nv.complex32, nv.float16, nv.complex64]
        return nv.astype(half * half + half.real, nv.complex64), nv.astype(nv.sum(half), nv.complex64)

    assert_same(nv.jit(function)(z), (z * z + z.real, z.sum()))
