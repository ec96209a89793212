"""`a @ b` as the compiler schedules it: results against float64, and the instructions that it ends up with."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from product_kit import BF16, exact_product, matrix
from sass import sass_of

import nvfpy as nv


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


EPILOGUES = {
    "none": lambda xp, y, bias, residual: (y,),
    "bias and relu": lambda xp, y, bias, residual: (xp.maximum(y + bias, bias - bias),),
    "residual": lambda xp, y, bias, residual: (y * bias + residual,),
    "cast": lambda xp, y, bias, residual: (xp.astype(y, xp.float32),),
    "several": lambda xp, y, bias, residual: (y, y > residual, xp.astype(y + bias, xp.int32)),
    "transposed": lambda xp, y, bias, residual: (xp.matrix_transpose(y + residual),),
}
SIZES = st.sampled_from([8, 16, 24, 64, 72, 136]) | st.integers(2, 140)


@st.composite
def operands(draw, batch, rows, columns, dtype):
    """Either way round, perhaps within a wider array."""
    transposed, start, spare = draw(st.booleans()), *draw(st.sampled_from([(0, 0), (0, 0), (8, 16), (1, 3)]))
    lines, length = (columns, rows) if transposed else (rows, columns)
    whole = matrix(max(batch, 1) * lines, length + spare, dtype).reshape(*[batch] * bool(batch), lines, -1)
    part = whole[..., start : start + length]
    return part.swapaxes(-1, -2) if transposed else part


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_products_of_any_size_layout_and_epilogue_match_float64(data):
    draw = data.draw
    dtype, name = draw(st.sampled_from([BF16, BF16, np.float16, np.float32])), draw(st.sampled_from(list(EPILOGUES)))
    m, n, k = (draw(SIZES) for _ in "mnk")
    if draw(st.booleans()):
        m, n, k = (-(-size // 8) * 8 for size in (m, n, k))
    batches = draw(st.sampled_from([(0, 0), (0, 0), (2, 2), (3, 0), (0, 2)]))
    a, b = draw(operands(batches[0], m, k, dtype)), draw(operands(batches[1], k, n, dtype))
    bias, residual = matrix(1, n, dtype, seed=1)[0], matrix(m, n, dtype, seed=2)
    results = nv.jit(lambda a, b, *rest: EPILOGUES[name](nv, a @ b, *rest))(a, b, bias, residual)
    for result, expected in zip(results, EPILOGUES[name](np, exact_product(a, b), bias, residual), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_120"])
@pytest.mark.parametrize("k", [40, 37])
def test_other_gpus_get_a_valid_kernel(arch, k):
    a, b = matrix(70, k), matrix(k, 48)
    program = nv.jit(lambda a, b: a @ b).lower(a, b, arch=arch)
    np.testing.assert_array_equal(program.simulate(a, b).outputs[0], exact_product(a, b))
    assert "products" in program.explain() and program.kernels[0].spill_bytes == 0


@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_what_lies_beside_a_ragged_factor_never_counts(dtype):
    wide_a, wide_b = np.full((48, 48), np.nan, dtype), np.full((48, 48), np.inf, dtype)
    a, b = wide_a[:33, 1:20], wide_b[:35, 3:22].T
    a[:], b[:] = matrix(33, 19, dtype), matrix(19, 35, dtype)
    np.testing.assert_array_equal(nv.matmul(a, b), exact_product(a, b))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_wide_floats_lose_no_precision(dtype, tolerance):
    a, b = (np.random.default_rng(seed).random((40, 40)).astype(dtype) for seed in (0, 1))
    np.testing.assert_allclose(nv.matmul(a, b), a.astype(np.longdouble) @ b.astype(np.longdouble), rtol=tolerance)


def test_integers_and_strict_math_are_tiled_too():
    a, b = matrix(20, 30, np.int16), matrix(30, 20, np.int16)
    for function, x, y in (
        (nv.jit(nv.matmul), a, b),
        (nv.jit(nv.matmul, math="strict"), a.astype(BF16), b.astype(BF16)),
    ):
        np.testing.assert_array_equal(function(x, y), exact_product(x, y))
        assert "products" in function.lower(x, y).explain() and "mma" not in function.lower(x, y).kernels[0].source


@pytest.mark.parametrize("dtype", [BF16, np.float32, np.float64])
@pytest.mark.parametrize(("launch_cycles", "kernels"), [(0, 2), (10**6, 1)])
def test_blocks_share_a_long_sum_with_few_results(dtype, launch_cycles, kernels, tune):
    tune("matmuls", second_kernel_cycles=launch_cycles)
    a, b = matrix(16, 3000, dtype), matrix(3000, 16, dtype)
    function = nv.jit(lambda a, b: a @ b + 1)
    np.testing.assert_array_equal(function(a, b), exact_product(a, b) + dtype(1))
    program = function.lower(a, b, arch="sm_90")
    assert len(program.kernels) == kernels and program.kernels[0].grid[0] > 1


def test_factors_are_computed_first_and_only_the_epilogue_joins():
    def block(x, w):
        return nv.sum(nv.abs(x + 1) @ w + x @ w, axis=1)

    x, w = matrix(24, 20, np.float32), matrix(20, 24, np.float32)
    np.testing.assert_array_equal(nv.jit(block)(x, w), (abs(x + 1) @ w + x @ w).sum(axis=1))
    explained = nv.jit(block).lower(x, w).explain()
    assert explained.count("  products") == 2 and "a matrix product shares its kernel only" in explained


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:130, :37], lambda x: x[:37, :130].T, lambda x: x[:130, 1:41], lambda x: x[::-1, ::2][:130, :40]],
)
def test_the_misaligned_factors_of_a_large_product_are_copied_first(view, tune):
    tune("operands", min_products_to_align=1)
    x = matrix(139, 139)
    function = nv.jit(lambda x, y: view(x) @ y.T)
    np.testing.assert_array_equal(function(x, view(x)), exact_product(view(x), view(x).T))
    assert "wgmma" in function.lower(x, view(x), arch="sm_90").kernels[-1].source


def test_aligned_factors_are_not_copied():
    x, w = nv.spec((1001, 768), "bfloat16"), nv.spec((50257, 768), "bfloat16")
    assert len(nv.jit(lambda x, w: x @ w.T).lower(x, w).kernels) == 1


def _pulls(p):
    return (1 / (1 + nv.sum((p[:, None] - p) ** 2, axis=-1))) @ p


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(_pulls, [(2**15, 3)]), (lambda x, w, scale: x @ (w * scale), [(2, 4096), (4096, 4096), (4096,)])],
)
def test_a_computed_factor_that_is_hardly_reused_is_not_stored(function, shapes):
    assert len(nv.jit(function).lower(*(nv.spec(shape, "float32") for shape in shapes)).kernels) == 1


def _kernel_for(*shapes, dtype="bfloat16", function=nv.matmul):
    (kernel,) = nv.jit(function).lower(*(nv.spec(shape, dtype) for shape in shapes), arch="sm_90").kernels
    return kernel


def test_many_tiny_matrices_get_a_small_block_each():
    kernel = _kernel_for((100_000, 16, 16), (100_000, 16, 16))
    assert (kernel.grid[0], kernel.block[0]) == (100_000, 32)


@pytest.mark.parametrize("shapes", [((16, 2**20), (2**20, 16)), ((4, 4096), (4096, 14336))])
def test_a_thin_product_has_blocks_for_every_multiprocessor(shapes):
    program = nv.jit(nv.matmul).lower(*(nv.spec(shape, "float32") for shape in shapes), arch="sm_90")
    assert program.kernels[0].grid[0] > 132


@pytest.mark.parametrize(
    ("shapes", "in_bulk"),
    [
        (((2**17, 2**15), (2**15, 16), (16,)), True),
        (((2**32, 64), (64, 16), (16,)), False),
        (((4, 2**30, 64), (64, 16), (4, 1, 16)), False),
    ],
    ids=["many elements", "many rows", "many rows once merged"],
)
def test_huge_factors_get_64_bit_indices_and_no_coordinate_beyond_int32(shapes, in_bulk):
    kernel = _kernel_for(*shapes, function=lambda a, b, bias: a @ b + bias)
    assert "typedef long long index_t" in kernel.source and kernel.cubin
    assert ("cp.async.bulk" in kernel.source) == in_bulk


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_makes_a_fat_binary_of_an_exported_product(tmp_path):
    *_, description = nv.jit(nv.matmul).lower(matrix(64, 32), matrix(32, 16), arch="sm_90").export(tmp_path)
    options = json.loads(description.read_text())["nvcc_options"]
    subprocess.run(["nvcc", *options, "-fatbin", "matmul.0.cu"], cwd=tmp_path, check=True)
    assert "wgmma" in (tmp_path / "matmul.0.cu").read_text()


def test_a_product_may_overwrite_its_factor():
    def step(x, w):
        x += x @ w

    x, w = matrix(72, 64), matrix(64, 64)
    expected = x + exact_product(x, w)
    nv.jit(step)(x, w)
    np.testing.assert_array_equal(x, expected)


def _opcodes(kernel, directory):
    return set(re.findall(r"\b[A-Z]{3,}\b", sass_of(kernel, directory)))


@pytest.mark.parametrize(
    ("arch", "epilogue", "wanted"),
    [
        ("sm_90", lambda y, *_: y, {"HGMMA", "UTMALDG", "UTMASTG", "USETMAXREG"}),
        ("sm_90", lambda y, bias, residual: gelu(nv, y + bias) + residual, {"HGMMA", "UTMALDG", "USETMAXREG"}),
        ("sm_80", lambda y, *_: y, {"HMMA", "LDSM", "LDGSTS"}),
    ],
)
def test_a_large_product_is_one_kernel_on_the_tensor_cores(arch, epilogue, wanted, tmp_path):
    specs = [nv.spec(shape, "bfloat16") for shape in ((8192, 1024), (1024, 4096), (4096,), (8192, 4096))]
    (kernel,) = nv.jit(lambda x, w, *rest: epilogue(x @ w, *rest)).lower(*specs, arch=arch).kernels
    assert wanted <= _opcodes(kernel, tmp_path) and kernel.spill_bytes == 0
    if "USETMAXREG" in wanted:  # With fewer than an equal share at launch, the consumers would wait for ever.
        assert kernel.registers == 65536 // kernel.block[0] // 8 * 8


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("transposed", [False, True])
def test_tiles_meet_no_bank_conflict(arch, transposed):
    a, b = matrix(1024, 64, transposed=transposed), matrix(64, 512, transposed=transposed)
    run = nv.jit(lambda a, b: a @ b).lower(a, b, arch=arch).simulate(a, b)
    np.testing.assert_array_equal(run.outputs[0], exact_product(a, b))
    assert run.kernels[0].bank_conflicts == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n", "k"), [(4096, 4096, 512), (3000, 5000, 328), (2049, 2051, 515), (128, 128, 65536), (8, 8192, 4096)]
)
@pytest.mark.parametrize("layout", range(4))
def test_large_products_on_a_gpu(m, n, k, layout):
    import torch

    def drawn(rows, columns, transposed):
        values = torch.randint(-3, 4, (columns, rows) if transposed else (rows, columns), device="cuda").bfloat16()
        return values.T if transposed else values

    a, b, residual = drawn(m, k, layout & 1), drawn(k, n, layout & 2), drawn(m, n, False)
    expected = (a.double() @ b.double()).bfloat16()
    assert torch.equal(nv.matmul(a, b), expected)
    assert torch.equal(nv.jit(lambda a, b, residual: a @ b + residual)(a, b, residual), expected + residual)


@pytest.mark.gpu
def test_float64_products_whose_epilogue_loads_an_array_on_a_gpu():
    """Those loads hold up other blocks' reads of shared memory, which TMA would overtake without a proxy fence."""
    import torch

    def update(a, b, c, d):
        d[:] = 1.5 * a @ b @ c + 1.25 * d

    shapes = (2000, 2500), (2500, 2250), (2250, 2750), (2000, 2750)
    *factors, result = (torch.randint(-3, 4, shape, device="cuda").double() for shape in shapes)
    expected = result.clone()
    update(*factors, expected)
    nv.jit(update)(*factors, result)
    assert torch.equal(result, expected)
