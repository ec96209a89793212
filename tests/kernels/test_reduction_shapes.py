"""How the reduction families spread a stage over the GPU, whatever its size and its indices."""

from math import prod

import numpy as np
import pytest
from large_programs import make_array

import nvfpy as nv
from nvfpy.gpu import SECTOR_BYTES


def simulated(function, *arrays):
    """The run on an H100, whose results equal NumPy's."""
    run = nv.jit(function).lower(*arrays, arch="sm_90").simulate(*arrays)
    np.testing.assert_array_equal(run.outputs[0], function(*arrays))
    return run


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("moved", [lambda x, order: x[:, :, order], lambda x, order: np.roll(x, 4, 2)[:, :, ::-1]])
def test_lanes_follow_the_contiguous_axis_of_a_gathered_array(moved, axis):
    x, order = make_array(0, [5, 67, 40], np.float64, "dense"), np.arange(40)[::-1].copy()
    (kernel,) = simulated(lambda x, order: moved(x, order).max(axis), x, order).kernels
    assert kernel.sectors * SECTOR_BYTES <= 1.5 * (kernel.bytes_read + kernel.bytes_written)


def kernel_of(function, *shapes, dtype="float32"):
    (kernel,) = nv.jit(function).lower(*[nv.spec(shape, dtype) for shape in shapes], arch="sm_90").kernels
    return kernel


def centre(x, axis):
    return x - x.max(axis, keepdims=True)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.var(), (70_001,)),
        (lambda x: x.var(0), (2520, 13)),
        (lambda x: x.sum(0), (1977, 300)),
        (lambda x: centre(x, 0), (414, 415)),
        (lambda x: centre(x, 1), (50, 15_169)),
        (lambda x: centre(x, 1), (166, 197)),
    ],
)
def test_a_small_stage_gives_each_thread_few_elements(function, shape):
    kernel = kernel_of(function, shape)
    assert prod(shape) <= 32 * kernel.grid[0] * kernel.block[0]


def test_a_long_row_gets_a_cluster_if_that_keeps_more_rows_resident_or_fills_the_gpu():
    def cluster(rows, length):
        return kernel_of(lambda x: centre(x, 1), (rows, length)).grid[0] // rows

    assert cluster(4096, 16_384) == 1  # Two blocks of 512 threads fill a multiprocessor,
    assert cluster(4096, 10_560) == 2  # but two of 352 would leave a third of it idle.
    assert cluster(8, 16_384) >= 4


@pytest.mark.parametrize("function", [lambda x: x.sum(1), lambda x: centre(x, 1)])
def test_lanes_run_on_into_the_next_batch_of_columns(function, tune):
    """With a strip for each batch, a warp of the two that 33 columns take would have one lane at work."""
    tune("general", fills_gpu=1)
    (kernel,) = simulated(function, make_array(0, [301, 5, 33], np.float32, "dense")).kernels
    assert kernel.name.endswith("columns")
    assert kernel.requests * 32 * 4 <= 1.1 * (kernel.bytes_read + kernel.bytes_written)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, y: (x * y.T).sum(1), (131, 259)),
        (lambda x, y: centre(x + y.T, 1), (131, 259)),
        (lambda x, y: centre(x, 1).T.copy(), (48, 5, 80)),
        (lambda x, y: x.max(1).T.copy(), (48, 3, 80)),
    ],
)
def test_arrays_of_different_layouts_are_both_read_in_sectors(function, shape):
    x, y = make_array(0, list(shape), np.float32, "dense"), make_array(1, list(shape[::-1]), np.float32, "dense")
    (kernel,) = simulated(function, x, y).kernels
    assert kernel.sectors * SECTOR_BYTES <= 2.5 * (kernel.bytes_read + kernel.bytes_written)


@pytest.mark.parametrize(
    ("length", "dtype"), [(197, np.float16), (127, np.float16), (257, np.float16), (50, np.float32), (49, np.float64)]
)
def test_short_rows_in_shared_memory_load_their_mask_once(length, dtype, tune):
    tune("general", fills_gpu=1)
    tune("short_rows", min_elements=1)

    def masked(x, mask):
        shifted = centre(np.where(mask, x, -5), 1)
        return shifted - shifted.min(1, keepdims=True)

    x, mask = make_array(0, [63, length], dtype, "dense"), np.arange(length) % 3 > 0
    (kernel,) = simulated(masked, x, mask).kernels
    assert kernel.read_from["mask"] <= 64 * length
    assert kernel.bank_conflicts <= 2.5 * x.size * max(x.itemsize, 4) / 128  # Two ways, in reading and in writing.


def test_a_costly_value_is_computed_once_for_all_sweeps():
    source = kernel_of(lambda x: centre(np.sin(x), 1), (64, 256)).source
    assert source.count("sinf(") == 1


@pytest.mark.parametrize("length", [515, 1000, 1025, 1100])
def test_threads_past_the_end_of_a_row_of_bytes_change_nothing(length):
    x = make_array(0, [9, length], np.int8, "offset")
    simulated(lambda x: np.stack([x.min(1), x.argmax(1), x.sum(1)]), x)
