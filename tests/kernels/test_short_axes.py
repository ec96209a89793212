"""Short axes and reused operands: each form gets the family that suits it, and is right there."""

import numpy as np
import pytest
from like_numpy import assert_like_numpy, sample
from numpy.lib.stride_tricks import sliding_window_view

import nvfpy as nv
from nvfpy.gpu import SECTOR_BYTES

FORMS = {
    "sum over a middle axis": ("points", lambda x: x.sum(1), [(41, 5, 7)]),
    "two short axes": ("points", lambda x: x.var((1, 3)), [(30, 3, 9, 2)]),
    "argmax of ties": ("points", lambda x: x.argmax(1), [(33, 6, 3)]),
    "rows that are used twice": ("points", lambda x: x - x.max(1, keepdims=True), [(41, 5, 7)]),
    "short scans": ("points", lambda x: x.cumsum(1), [(131, 5, 3)]),
    "small matrix": ("points", lambda x, m: x @ m, [(100, 3), (3, 3)]),
    "pooling": ("points", lambda x: sliding_window_view(x, (3, 3))[::2, ::2].max((2, 3)), [(27, 29)]),
    "distances": ("products", lambda a, b: np.abs(a[:, None] - b).sum(-1), [(37, 21), (50, 21)]),
    "min-plus product": ("products", lambda a, b: (a[:, :, None] + b + 9).min(1), [(33, 70), (70, 18)]),
    "widest pair": ("products", lambda a, b: (a[:, None] - b).argmax(-1), [(20, 19), (17, 19)]),
    "reversed axes": ("transposes", lambda x: x.transpose(3, 2, 1, 0).copy(), [(40, 3, 5, 7)]),
    "two short sides": ("transposes", lambda x: x.transpose(3, 2, 1, 0).copy(), [(6, 5, 3, 7)]),
    "odd transpose": ("transposes", lambda x: x.T.copy(), [(515, 19)]),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_gets_its_family(name, is_large, tune):
    if is_large:
        tune("general", fills_gpu=1)
    family, function, shapes = FORMS[name]
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert f"  {family} [" in nv.jit(function).lower(*arrays).explain()
    assert_like_numpy(function, *arrays)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(70, 45), (64, 128)])
def test_a_norm_of_a_transposed_array_transposes_its_result_in_shared_memory(shape, axis, arch):
    x = sample(shape).T
    program = nv.jit(lambda x: x - x.max(axis, keepdims=True)).lower(x, arch=arch)
    assert axis == 0 or "out in shared" in program.explain()
    np.testing.assert_array_equal(program.simulate(x).outputs[0], x - x.max(axis, keepdims=True))


@pytest.mark.parametrize("count", [*range(10), 31, 32])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_binary_search_finds_every_place(count, side):
    table = np.append(np.arange(count) // 2, np.nan)[count % 2 :][:count].astype("float32")
    values = np.append(np.arange(-2, count + 2) / 2, np.nan).astype("float32")
    assert_like_numpy(lambda table, values: np.searchsorted(table, values, side), table, values)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape, axis", [((40, 64), 0), ((3, 20, 64), 1), ((20, 3, 64), 0)])
def test_a_scan_down_columns_is_stored_as_its_source_lies(shape, axis, dtype):
    def function(x):
        return x.cumsum(axis).cumsum(-1)

    x = (sample(shape) > 3).astype(dtype)
    run = nv.jit(function).lower(x, arch="sm_90").simulate(x)
    np.testing.assert_array_equal(run.outputs[0], function(x))
    assert SECTOR_BYTES * sum(kernel.sectors for kernel in run.kernels) == run.bytes_read + run.bytes_written


@pytest.mark.parametrize("length, dtype", [(3, "float32"), (11, "int16"), (17, "float32"), (31, "int8")])
def test_scans_along_short_odd_rows_go_through_shared_memory(length, dtype, tune):
    def function(x):
        return np.maximum.accumulate(x, axis=1)

    tune("short_rows", min_elements=1)
    x = sample((301, length), dtype)
    assert "out in shared" in nv.jit(function).lower(x).explain()
    assert_like_numpy(function, x)


@pytest.mark.parametrize("function", [lambda x: x.sum(1), lambda x: x.cumsum(1), lambda x: x - x.max(1, keepdims=True)])
@pytest.mark.parametrize("shape, dtype", [((70, 11, 3), "float32"), ((131, 20, 2), "int16"), ((45, 9, 2), "float64")])
def test_a_short_middle_axis_goes_through_shared_memory(function, shape, dtype, tune):
    tune("general", fills_gpu=1)
    x = sample(shape, dtype)
    assert "x in shared" in nv.jit(function).lower(x).explain()
    assert_like_numpy(function, x)


@pytest.mark.parametrize("shape, dtype", [((4501, 3), "float32"), ((4500, 2), "int64"), ((2200, 7), "float32")])
def test_scans_down_narrow_columns_go_through_shared_memory(shape, dtype, tune):
    tune("general", fills_gpu=1)
    x = sample(shape, dtype)
    assert "out in shared" in nv.jit(lambda x: x.cumsum(0)).lower(x).explain()
    assert_like_numpy(lambda x: x.cumsum(0), x)


def test_a_scan_down_tall_columns_transposes_its_result_in_shared_memory():
    def function(x):
        return x.T.copy().cumsum(1)

    x = sample((4200, 9))
    assert "out in shared" in nv.jit(function).lower(x).explain()
    assert_like_numpy(function, x)
