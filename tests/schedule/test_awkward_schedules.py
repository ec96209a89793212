"""Legal schedules that no heuristic writes, each of which leans on a rule that is easy to miss."""

import numpy as np
import pytest
from schedule_kit import integers, row_sums, scheduled


def stage_all(s):
    for access in s.accesses:
        s.stage(access, "shared")


def tile_of_results_that_many_threads_hold(s):
    for axis in s.axes:
        s.bind(axis, "thread")
    s.stage(s.stores[0], "shared")


def tile_of_results_that_many_blocks_hold(s):
    rows, row = s.axes
    s.across_blocks("barrier")
    s.bind(s.split(row, 3)[1], "block")
    s.bind(rows, "thread")
    s.stage(s.stores[0], "shared")


def tile_under_nested_uneven_splits(s):
    outer, inner = s.split(s.pad(s.merge(*s.axes), 256), 7)
    s.bind(outer, "thread")
    for part in s.split(inner, 4):
        s.bind(part, "thread")
    stage_all(s)


def tile_under_a_run_time_split(s):
    lanes, rest = s.split(s.pad(s.merge(*s.axes), 250), parts=32, fixed=False)
    s.bind(lanes, "thread")
    s.bind(s.vectorize(rest, 4), "thread")
    stage_all(s)


def second_kernel_for_one_block(s):
    s.across_blocks("second_kernel")
    s.bind(s.split(s.axes[1], parts=1)[0], "block")


def hidden_gather_indices(s):
    s.bind(s.vectorize(s.merge(*s.axes), 4), "thread")
    s.magic_zero("indices")


def plus_one(xp, x):
    return x + 1


def gathered(xp, x):
    return xp.take_along_axis(x, xp.astype(xp.abs(x), xp.int32), axis=1)


@pytest.mark.parametrize(
    ("function", "schedule"),
    [
        (row_sums, tile_of_results_that_many_threads_hold),
        (row_sums, tile_of_results_that_many_blocks_hold),
        (plus_one, tile_under_nested_uneven_splits),
        (plus_one, tile_under_a_run_time_split),
        (row_sums, second_kernel_for_one_block),
        (gathered, hidden_gather_indices),
    ],
)
def test_the_result_is_numpys(function, schedule):
    x = integers(12, 20)
    np.testing.assert_array_equal(scheduled(function, schedule)(x), function(np, x))
