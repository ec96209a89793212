"""How the reduction families spread a stage over the GPU, whatever its size and its indices."""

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
