"""Products at everyday shapes: misaligned results, and few results with a long sum."""

import re

import numpy as np
import pytest
from product_kit import BF16, exact_product, matrix, tiles

import nvfpy as nv
from nvfpy import gpu

EPILOGUES = {
    "none": lambda xp, y, bias, residual: (y,),
    "bias and residual": lambda xp, y, bias, residual: (y * bias + residual,),
    "two dtypes": lambda xp, y, bias, residual: (y > residual, xp.astype(y + bias, xp.float32)),
    "beside a row": lambda xp, y, bias, residual: (y + (bias + 1), bias + 1),
}


def regrouped(columns):
    def schedule(s):
        if not s.reductions:
            return s.automatic()
        tiles(s, "mma", (32, columns), (16, columns), depth=16)
        s.regroup()

    return schedule


@pytest.mark.parametrize(
    ("name", "n", "columns"),
    [
        *((name, 77, 48) for name in EPILOGUES),
        ("bias and residual", 78, 64),
        ("two dtypes", 100, 80),
        ("none", 104, 48),
    ],
)
def test_an_epilogue_takes_rows_of_any_alignment_and_tiles_of_any_width(name, n, columns):
    a, b, bias, residual = matrix(37, 16), matrix(16, n), matrix(1, n, seed=1)[0], matrix(37, n, seed=2)
    function = nv.jit(lambda a, b, *rest: EPILOGUES[name](nv, a @ b, *rest), schedule=regrouped(columns))
    expected = EPILOGUES[name](np, exact_product(a, b), bias, residual)
    for result, wanted in zip(function(a, b, bias, residual), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_misaligned_rows_are_updated_in_place_and_nothing_beside_them():
    def update(out, a, b):
        out[1:, 3:80] += a @ b

    out, a, b = matrix(38, 83, seed=1), matrix(37, 16), matrix(16, 77)
    expected = out.copy()
    expected[1:, 3:80] += exact_product(a, b)
    nv.jit(update, schedule=regrouped(48))(out, a, b)
    np.testing.assert_array_equal(out, expected)


def test_only_the_ends_of_misaligned_rows_store_parts_of_sectors():
    a, b = matrix(32, 16), matrix(205, 16).T
    (counters,) = nv.jit(nv.matmul, schedule=regrouped(208)).lower(a, b, arch="sm_90").simulate(a, b).kernels
    assert counters.sectors <= (counters.bytes_read + counters.bytes_written) // 32 + len(a)
    assert counters.bank_conflicts == 0


def in_slices(s):
    """One tile has all the results, and four groups of threads share its sum. They overshoot an odd side."""
    m, n, k = s.axes
    walk, deep = s.split(k, 16)
    for axis, lanes in ((deep, 4), (m, 2), (n, 2)):
        s.specialize(axis)
        own, lane = s.split(axis, lanes)
        s.unroll(own)
        s.bind(lane, "thread")
    s.circular_buffer(walk)


@pytest.mark.parametrize(
    ("left", "right", "is_shared"),
    [
        (np.s_[:, 1:6], np.s_[:, 1:6], True),
        (np.s_[:, :5], np.s_[:, 1:6], False),
        (np.s_[:, :5], np.s_[:, :6], False),
        (np.s_[:, :4], np.s_[:, ::2], False),
        (np.s_[:25], np.s_[::2], False),
    ],
)
def test_operands_share_a_tile_only_if_they_have_the_same_elements(left, right, is_shared):
    x = matrix(50, 7, np.float32)
    run = nv.jit(lambda x: x[left].T @ x[right], schedule=in_slices).lower(x).simulate(x)
    np.testing.assert_array_equal(run.outputs[0], x[left].T @ x[right])
    assert (run.bytes_read < x[left].nbytes + x[right].nbytes) == is_shared


@pytest.mark.parametrize("instruction", ["mma", "wgmma"])
@pytest.mark.parametrize("width", [56, 72])
def test_tensor_cores_share_a_tile_that_has_all_the_columns(instruction, width):
    x = matrix(70, width, BF16)
    function = nv.jit(lambda x: x.T @ x, schedule=lambda s: tiles(s, instruction, (64, 64), (64, 64)))
    run = function.lower(x, arch="sm_90").simulate(x)
    np.testing.assert_array_equal(run.outputs[0], exact_product(x.T, x))
    assert (run.bytes_read == x.nbytes) == (width <= 64)


FEW_RESULTS = {
    "x.T @ x": lambda x, y: x.T @ x,
    "x.T @ y": lambda x, y: x.T @ y,
    "along rows": lambda x, y: x.reshape(-1, len(x)) @ y.reshape(-1, len(y)).T,
    "batched": lambda x, y: x[:2200].reshape(2, 1100, -1).mT @ x[:2200].reshape(2, 1100, -1),
    "centred": lambda x, y: (x - x[0]).T @ (x - x[0]),
}


@pytest.mark.parametrize(
    ("name", "width", "dtype"),
    [
        *(("x.T @ x", width, np.float32) for width in (3, 13, 20)),
        ("x.T @ x", 5, np.float16),
        ("x.T @ x", 18, BF16),
        ("x.T @ x", 14, np.float64),
        ("x.T @ y", 50, np.int32),
        ("along rows", 11, np.float32),
        ("batched", 6, np.float32),
        ("centred", 3, np.float32),
    ],
)
def test_threads_share_a_long_sum_with_few_results(name, width, dtype, monkeypatch):
    monkeypatch.setitem(gpu._TYPICAL, 90, (2, *gpu._TYPICAL[90][1:]))  # Two multiprocessors make this sum long.
    x, y = matrix(2203, width, dtype), matrix(2203, 4, dtype, seed=1)
    program = nv.jit(FEW_RESULTS[name]).lower(x, y, arch="sm_90")
    expected = FEW_RESULTS[name](x.astype(np.float64), y.astype(np.float64)).astype(dtype)
    np.testing.assert_array_equal(program.simulate(x, y).outputs[0], expected)
    assert re.search(r"  products \[.*\bj\w+\((?!1\))\d+\):thread", program.explain())


def test_the_padding_of_misaligned_results_counts_towards_shared_memory():
    def product(x, w):
        return nv.astype(x, nv.int32) @ nv.astype(w, nv.int32).T

    program = nv.jit(product).lower(nv.spec((2048, 15752), "uint8"), nv.spec((1805, 15752), "uint8"), arch="sm_90")
    assert program.kernels[-1].name.endswith("products")
