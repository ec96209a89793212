"""The forms that only very large arrays get, taken at sizes that the simulator runs quickly.

The data are small integers, so every result is exact in any order and must equal NumPy's.
"""

import numpy as np
import pytest
from large_programs import PROGRAMS, as_tuple, check, make_array

import nvfpy as nv

EDGES = slice(None, -2), slice(2, None)


@pytest.fixture(autouse=True)
def tailored(tune):
    tune("general", fills_gpu=1, worth_tailoring=1)
    tune("occupancy", prefetch_bytes=1 << 14)


def lowered_and_checked(function, *arrays):
    """The program for an H100. The function itself runs on the device of the tests."""
    jitted = nv.jit(function)
    for got, expected in zip(as_tuple(jitted(*arrays)), as_tuple(function(*arrays)), strict=True):
        np.testing.assert_array_equal(got, expected)
    return jitted.lower(*arrays, arch="sm_90")


@pytest.mark.parametrize("name", PROGRAMS)
def test_drawn_shapes_and_layouts_equal_numpy(name):
    check(name, 1, 80_000)


@pytest.mark.parametrize("name", ["rows_and_columns", "sum"])
@pytest.mark.parametrize(("length", "dtype"), [(3, np.int16), (17, np.float32), (127, np.int16)])
def test_column_sums_of_short_odd_rows_go_through_shared_memory(name, length, dtype):
    def function(x):
        sums = np.sum(x, 0, dtype=np.float32)
        return (sums, x - np.max(x, 1, keepdims=True)) if name == "rows_and_columns" else (sums,)

    x = make_array(0, [100_003 // length, length], dtype, "dense")
    assert "x in shared" in lowered_and_checked(function, x).explain()


@pytest.mark.parametrize("length", [2053, 12288, 20011, 40000])
@pytest.mark.parametrize("name", ["normalize", "normalize_twice"])
def test_long_rows_in_kernels_fitted_to_them(name, length):
    x, y = (make_array(seed, [3, length], np.float16, "dense") for seed in range(2))
    source = lowered_and_checked(lambda x, y: PROGRAMS[name](x, y, 1), x, y).kernels[0].source
    assert ("prefetch.global.L2" in source) == (length % 8 == 0)


@pytest.mark.parametrize("layout", ["dense", "offset", "inset", "reversed"])
@pytest.mark.parametrize(("rows", "length", "dtype"), [(261, 131, np.float16), (259, 514, np.float32)])
@pytest.mark.parametrize("with_row_sums", [False, True])
def test_sums_across_odd_rows_come_with_aligned_stores(with_row_sums, rows, length, dtype, layout):
    def function(x, w):
        y = x * w - np.max(x, 1, keepdims=True) if with_row_sums else x * w
        return y, np.sum(x * x, 0, dtype=np.float32), np.max(y, 0)

    x, w = make_array(1, [rows, length], dtype, layout), make_array(2, [length], dtype, "dense")
    walk, finish = lowered_and_checked(function, x, w).kernels
    assert "store_global_16(&" in walk.source and "partials" in finish.source


def test_column_sums_of_odd_rows_read_each_sector_about_once():
    x = make_array(0, [2051, 257], np.float16, "dense")
    program = lowered_and_checked(lambda x: np.sum(x, 0, dtype=np.float32), x)
    assert "load_realigned" not in program.kernels[0].source
    assert program.simulate(x).kernels[0].sectors * 32 <= 1.25 * x.nbytes


@pytest.mark.parametrize(("shape", "dtype"), [((9, 340, 7, 7), np.float32), ((5, 90, 14, 14), np.float16)])
def test_channels_in_short_odd_pieces_go_through_shared_memory(shape, dtype):
    def statistics(x):
        return np.sum(x, (0, 2, 3), dtype=np.float32), np.max(x, (0, 2, 3))

    x = make_array(0, list(shape), dtype, "dense")
    program = lowered_and_checked(statistics, x)
    assert "x in shared" in program.explain() and program.simulate(x).kernels[0].read_from["x"] == x.nbytes


@pytest.mark.parametrize("shape", [(1100, 1001), (1030, 1030), (67, 130, 133), (2, 35, 131, 134)])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_stencils_in_two_or_more_dimensions(shape, dtype):
    def stencil(x):
        middle = [slice(1, -1)] * min(x.ndim, 3)
        sides = [[*middle[:axis], side, *middle[axis + 1 :]] for axis in range(len(middle)) for side in EDGES]
        return sum(x[(..., *each)] for each in sides)

    assert "stencils" in lowered_and_checked(stencil, make_array(0, list(shape), dtype, "dense")).explain()


@pytest.mark.parametrize(("shape", "dtype"), [((9001, 44), np.float32), ((2, 8200, 3), np.int64)])
def test_blocks_share_the_scans_of_a_few_tall_columns(shape, dtype):
    program = lowered_and_checked(lambda x: np.cumsum(x, -2), make_array(0, list(shape), dtype, "dense"))
    assert program.kernels[0].grid[0] >= 8


@pytest.mark.parametrize(("shape", "dtype"), [((3, 1101, 32, 10), np.float16), ((1, 70_001, 5, 3), np.int32)])
def test_groups_of_a_few_channels_are_read_in_whole_sectors(shape, dtype, tune):
    tune("stages", uncoalesced_elements=1)
    x = make_array(0, list(shape), dtype, "dense")
    program = lowered_and_checked(
        lambda x: x - np.max(x * x, (1, 3), keepdims=True) + np.min(x, (1, 3), keepdims=True), x
    )
    assert "pieces so small" in program.explain()
    assert program.simulate(x).kernels[0].sectors * 32 <= 1.3 * x.nbytes


@pytest.mark.parametrize("arch", ["sm_75", "sm_89", "sm_90"])
@pytest.mark.parametrize(("axes", "shape"), [((0, 2), (128, 1024, 441)), (1, (2**17, 509))])
def test_short_odd_rows_of_mixed_dtypes_fit_shared_memory(axes, shape, arch):
    def masked(a, b, mask):
        y = a * b * mask
        return y - np.sum(y, 1, keepdims=True) if axes == 1 else (y, np.sum(y, axes))

    specs = [nv.spec(shape, dtype) for dtype in ("float64", "float64", "bool")]
    assert nv.jit(masked).lower(*specs, arch=arch).kernels[0].name.endswith("rows")


def test_rows_side_by_side_fit_a_small_shared_memory():
    function = nv.jit(lambda x, y: (np.argmax(x, -1), np.argmin(x + y, 0), np.max(x, -1)))
    x = nv.spec((100_003, 1632), "float32")
    assert function.lower(x, x, arch="sm_75").kernels[0].name.endswith("rows_and_columns")


def test_row_and_column_sums_of_bytes_do_not_spill():
    x = nv.spec((713_803, 200), "int8")
    function = nv.jit(lambda x, y: (y - np.sum(x * y, 1, keepdims=True), np.sum(x, 0)))
    assert function.lower(x, x, arch="sm_90").kernels[0].spill_bytes == 0


def test_a_few_odd_rows_are_not_distributed_cyclically():
    program = nv.jit(lambda x: (x + 1, np.sum(x, 0))).lower(nv.spec((64, 524_289), "int8"), arch="sm_90")
    assert len(program.kernels) == 1


def test_several_interleaved_arrays_fit_in_shared_memory():
    def planar(*arrays):
        return sum(each.T for each in arrays).reshape(-1)

    arrays = [make_array(seed, [300, 15], np.float64, "dense") for seed in range(4)]
    program = nv.jit(planar).lower(*arrays, arch="sm_75")
    assert program.kernels[0].name.endswith("transposes")
    np.testing.assert_array_equal(program.simulate(*arrays).outputs[0], planar(*arrays))


def test_interleaved_pairs_take_no_division_for_each_element():
    def turned(x, scale):
        return np.concatenate([x[..., 1:] * scale, -x[..., :1]], axis=-1)

    x, scale = make_array(0, [16_400, 32, 2], np.float16, "dense"), make_array(1, [32, 1], np.float16, "dense")
    source = lowered_and_checked(turned, x, scale).kernels[0].source
    assert not [line for line in source.splitlines() if "magic_div(" in line and " v " in line]


@pytest.mark.parametrize("length", [4, 24, 96, 200])
def test_rows_that_share_operands_load_them_once_for_several(length):
    x = make_array(0, [2**20 // length + 3, length], np.float32, "dense")
    scale, shift = (make_array(seed, [length], np.float32, "dense") for seed in (1, 2))
    run = lowered_and_checked(lambda x, scale, shift: x * scale + shift, x, scale, shift).simulate(x, scale, shift)
    assert run.kernels[0].read_from["scale"] <= x.nbytes * 0.26
