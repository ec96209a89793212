"""Matmuls of 8-bit and 64-bit operands on the tensor cores."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from product_kit import BF16

import nvfpy as nv

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
# The operands' dtypes, the one that they are widened to, and the result's.
KINDS = {
    "e4m3.e4m3": (E4M3, E4M3, np.float32, BF16),
    "e5m2.e4m3": (E5M2, E4M3, np.float32, np.float16),
    "s8.s8": (np.int8, np.int8, np.int32, np.int32),
    "u8.s8": (np.uint8, np.int8, np.float32, np.float32),
    "u8.u8": (np.uint8, np.uint8, np.int64, np.int64),
    "f64.f64": (np.float64,) * 4,
}


def drawn(rows, columns, dtype, seed=0):
    """Floats are small whole numbers, so that every order of summing gives the same bits."""
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if np.issubdtype(dtype, np.integer) else (-3, 3)
    return np.random.default_rng(seed).integers(low, high, (rows, columns), endpoint=True).astype(dtype)


def linear(wide, result):
    return lambda x, w: (x.astype(wide) @ w.astype(wide).T).astype(result)


def exactly(x, w, result=np.float64):
    return (x.astype(np.float64) @ w.astype(np.float64).T).astype(result)


def error_of(result, expected):
    return np.linalg.norm(np.asarray(result, np.float64) - expected) / np.linalg.norm(expected)


def sources(function, *arrays, arch="sm_90"):
    return "".join(kernel.source for kernel in function.lower(*arrays, arch=arch).kernels)


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90"])
@pytest.mark.parametrize("name", KINDS)
def test_each_pair_of_dtypes_has_its_instruction(name, arch):
    left, right, wide, result = KINDS[name]
    x, w = drawn(72, 304, left), drawn(48, 304, right, seed=1)
    program = nv.jit(linear(wide, result)).lower(x, w, arch=arch)
    np.testing.assert_array_equal(program.simulate(x, w).outputs[0], exactly(x, w, result), strict=True)
    kernel = program.kernels[0]
    is_missing = arch == ("sm_89" if name == "f64.f64" else "sm_80" if "e4m3" in name else "")
    assert (name in kernel.source) != is_missing and kernel.spill_bytes == 0
    assert ("wgmma" in kernel.source) == (arch == "sm_90" and name != "f64.f64")


@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_any_size_and_layout_matches_float64(data):
    left, right, wide, result = KINDS[data.draw(st.sampled_from(list(KINDS)))]
    m, n, k = (data.draw(st.sampled_from([16, 32, 80, 144]) | st.integers(2, 150)) for _ in "mnk")

    def operand(lines, dtype):
        start, across = data.draw(st.sampled_from([0, 0, 16, 3])), data.draw(st.sampled_from([False, False, True]))
        return drawn(k, lines + start, dtype)[:, start:].T if across else drawn(lines, k + start, dtype)[:, start:]

    x, w = operand(m, left), operand(n, right)
    np.testing.assert_array_equal(nv.jit(linear(wide, result))(x, w), exactly(x, w, result), strict=True)


@pytest.mark.parametrize("across", range(4))
def test_float64_fragments_meet_no_bank_conflict(across):
    x, w = (drawn(64, 64, np.float64, seed) for seed in (0, 1))
    x, w = x.T if across & 1 else x, w.T if across & 2 else w
    run = nv.jit(lambda x, w: x @ w.T).lower(x, w, arch="sm_90").simulate(x, w)
    np.testing.assert_array_equal(run.outputs[0], x @ w.T)
    assert run.kernels[0].bank_conflicts == 0


def in_one_block(instruction, depth=128, rows=64, columns=16):
    def schedule(s):
        (down, own_rows), (side, own_columns), (_, deep) = map(s.split, s.axes, (rows, columns, depth))
        s.bind(s.merge(down, side), "block")
        s.tensor_cores(own_rows, own_columns, deep, instruction)

    return schedule


@pytest.mark.parametrize("instruction", ["mma", "wgmma"])
def test_the_error_of_float8_does_not_grow_with_the_sum(instruction):
    """The terms are positive, so in 14 bits alone the late ones would lose most of theirs: an error of 2**-9."""
    x, w = (np.random.default_rng(seed).random((rows, 2048)).astype(E4M3) for seed, rows in enumerate((128, 16)))
    function = nv.jit(linear(np.float32, np.float32), math="fast", schedule=in_one_block(instruction, rows=128))
    assert error_of(function.lower(x, w, arch="sm_90").simulate(x, w).outputs[0], exactly(x, w)) < 2**-11


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("result", [np.float32, np.int32])
def test_float8_keeps_all_of_float32_where_the_result_shows_it(is_large, result, tune):
    tune("operands", min_products_to_convert=1 if is_large else 2**40)
    x, w = (np.random.default_rng(seed).integers(0, 100, (32, 256)).astype(E4M3) for seed in (0, 1))
    function = nv.jit(linear(np.float32, result))
    np.testing.assert_array_equal(function(x, w), exactly(x, w, result))
    assert ".e4m3.e4m3" not in sources(function, x, w) and (".bf16.bf16" in sources(function, x, w)) == is_large


@pytest.mark.parametrize("name", ["e4m3.e4m3", "s8.s8"])
@pytest.mark.parametrize("k", [64, 37])
def test_a_large_operand_that_lies_across_the_sum_is_transposed_first(name, k, tune):
    tune("operands", min_products_to_convert=1, min_products_to_align=1, min_uses_to_align=16)
    left, right, wide, result = KINDS[name]
    x, w = drawn(40, k, left), drawn(k, 48, right)
    function = nv.jit(lambda x, w: (x.astype(wide) @ w.astype(wide)).astype(result))
    np.testing.assert_array_equal(function(x, w), exactly(x, w.T, result))
    assert f"k32.{'s32' if left is np.int8 else 'f32'}.{name}" in sources(function, x, w)


def test_scales_for_rows_and_columns_join_the_kernel():
    def scaled(x, w, rows, columns):
        return (x.astype(BF16) @ w.astype(BF16).T) * rows * columns

    x, w = drawn(64, 128, np.int8), drawn(32, 128, np.int8, seed=1)
    arrays = x, w, drawn(64, 1, np.float32), drawn(1, 32, np.float32)
    np.testing.assert_array_equal(nv.jit(scaled)(*arrays), exactly(x, w, BF16) * arrays[2] * arrays[3])
    (kernel,) = nv.jit(scaled).lower(*arrays, arch="sm_90").kernels
    assert "s32.s8.s8" in kernel.source


def test_narrow_integers_wrap_where_numpy_wraps_them():
    x, w = drawn(32, 64, np.int8), drawn(32, 64, np.int8, seed=1)
    for function in (
        lambda x, w: x @ w.T,
        lambda x, w: (x[:, None] * w).sum(axis=-1, dtype=np.int32),
        lambda x, w: x.astype(np.uint16).astype(np.int32) @ w.astype(np.int32).T,
    ):
        np.testing.assert_array_equal(nv.jit(function)(x, w), function(x, w), strict=True)
    assert "s32.s8.s8" in sources(nv.jit(lambda x, w: x @ w.T), x, w)


@pytest.mark.parametrize(("k", "fits"), [(33_024, True), (33_040, False)])
def test_a_sum_that_could_overflow_int32_stays_wide(k, fits):
    x = nv.spec((64, k), "uint8")
    assert ("s32.u8.u8" in sources(nv.jit(linear(np.int64, np.int64)), x, x)) == fits


@pytest.mark.parametrize(
    ("name", "arch", "schedule", "across", "why"),
    [
        ("f64.f64", "sm_90", in_one_block("wgmma"), False, "float64 needs the instruction mma"),
        ("f64.f64", "sm_90", in_one_block("mma", 16, 64, 64), False, "at most 96 results"),
        ("e4m3.e4m3", "sm_80", in_one_block("mma"), False, "float8_e4m3fn needs sm_89 or later"),
        ("e4m3.e4m3", "sm_90", in_one_block("wgmma", 256), False, "the depth of 32, up to 128"),
        ("e4m3.e4m3", "sm_90", in_one_block("wgmma", 128, 64, 256), False, "at most 64 results"),
        ("s8.s8", "sm_90", in_one_block("wgmma", 16), False, "the depth of 32"),
        ("s8.s8", "sm_90", in_one_block("wgmma"), True, "cannot transpose int8, so the load of w must be contiguous"),
        ("s8.s8", "sm_80", in_one_block("mma"), True, "cannot transpose int8"),
    ],
)
def test_what_the_hardware_cannot_do_is_refused(name, arch, schedule, across, why):
    left, right, wide, result = KINDS[name]
    x, w = drawn(256, 256, left), drawn(256, 256, right)
    with pytest.raises(nv.ScheduleError, match=why):
        nv.jit(linear(wide, result), schedule=schedule).lower(x, w.T if across else w, arch=arch)


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "n", "k"), [(4096, 2048, 512), (1001, 1500, 333), (64, 64, 16384), (16, 4096, 2048)])
@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize("name", KINDS)
def test_large_products_on_a_gpu(name, across, m, n, k):
    left, right, wide, result = KINDS[name]
    x, w = drawn(m, k, left), drawn(k, n, right, seed=1).T if across else drawn(n, k, right, seed=1)
    np.testing.assert_array_equal(nv.jit(linear(wide, result))(x, w), exactly(x, w, result))


@pytest.mark.parametrize(
    ("subscripts", "shapes", "copies"),
    [
        ("mk,kn->mn", [(36, 21), (21, 40)], True),
        ("km,kn->mn", [(21, 36), (21, 40)], False),
        ("btk,nk->btn", [(4, 9, 21), (40, 21)], True),
        ("bmk,bnk->bmn", [(2, 36, 21), (2, 40, 21)], True),
        ("mhk,nhk->hmn", [(36, 2, 21), (40, 2, 21)], None),
        ("mk,kn->mn", [(35, 21), (21, 40)], True),
    ],
)
def test_a_large_float32_operand_is_transposed_if_it_lies_along_the_sum(tune, subscripts, shapes, copies):
    tune("operands", min_products_to_convert=1, min_products_to_transpose=1, min_uses_to_transpose=16)
    a, b = (np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32) for shape in shapes)
    product = nv.jit(lambda a, b: np.einsum(subscripts, a, b))
    kernels = product.lower(a, b).kernels
    assert "products" in kernels[-1].name and copies in (len(kernels) > 1, None)
    np.testing.assert_array_equal(product(a, b), np.einsum(subscripts, a, b))


def test_blocks_that_share_a_deep_sum_multicast():
    a, b = nv.spec((256, 65536), "bfloat16"), nv.spec((65536, 256), "bfloat16")
    first, _ = nv.jit(nv.matmul).lower(a, b, arch="sm_90").kernels
    assert "multicast" in first.source
