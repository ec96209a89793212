"""`rotate` on a gather: its indices run ahead with it, or the request is refused at the call."""

import numpy as np
import pytest
from schedule_kit import block_walks_rows, integers

import nvfpy as nv

TABLE, ROWS, COLUMNS = integers(20, 128), np.int32([3, 9, 0, 3, 7, 1, 8]), integers(7, 128, dtype=np.int32) + 8


def rows_of(xp, table, rows):
    picked = xp.take(table, rows * 2 + 1, axis=0)
    return picked - xp.sum(picked, axis=1, keepdims=True) + xp.astype(rows[:, None], xp.float32)


def elements_of(xp, table, columns):
    return xp.take_along_axis(table[:7], columns * 7, axis=1)


def rows_of_rows(xp, table, rows):
    return xp.take(table, xp.take(rows, rows % 7), axis=0)


def named(s, name):
    return next(load for load in s.loads if load.name == name)


def jitted(function, schedule):
    return nv.jit(lambda table, index: function(nv, table, index), schedule=schedule)


@pytest.mark.parametrize(("function", "index"), [(rows_of, ROWS), (elements_of, COLUMNS), (rows_of_rows, ROWS)])
def test_a_gather_runs_ahead_with_its_indices(function, index):
    f = jitted(function, lambda s: s.rotate(block_walks_rows(s), named(s, "table")))
    np.testing.assert_array_equal(f(TABLE, index), function(np, TABLE, index))
    (kernel,) = f.lower(TABLE, index).kernels
    loads = [
        line for line in kernel.dumps["loop_rotation"].splitlines() if "load table" in line or "load index" in line
    ]
    assert loads and all("_next" in line.split(" = ")[0] for line in loads)


def updating(xp, table, columns):
    columns[...] = xp.astype(elements_of(xp, table, columns), xp.int32)


def by_largest(xp, table, columns):
    return xp.take_along_axis(table[:7], xp.max(columns, axis=1, keepdims=True) + columns, axis=1)


def rotate_table(s, walk):
    s.rotate(walk, named(s, "table"))


def share_index(s, walk):
    s.stage(named(s, "index"), "shared")


@pytest.mark.parametrize(
    ("function", "first", "then", "reason"),
    [
        (elements_of, share_index, rotate_table, "which is staged in shared memory"),
        (elements_of, rotate_table, share_index, "it runs ahead with the load of table"),
        (elements_of, rotate_table, nv.Schedule.circular_buffer, "it runs ahead with the load of table"),
        (elements_of, None, lambda s, walk: s.circular_buffer(walk, named(s, "table")), "depend on data"),
        (updating, None, rotate_table, "also writes index"),
        (by_largest, None, rotate_table, "come from a reduction"),
    ],
)
def test_indices_that_cannot_run_ahead_are_refused_at_the_call(function, first, then, reason):
    refused = []

    def schedule(s):
        if any(load.name == "table" for load in s.loads):
            walk = block_walks_rows(s)
            if first:
                first(s, walk)
            with pytest.raises(nv.ScheduleError, match=reason) as error:
                then(s, walk)
            refused.append(error)
        s.automatic()

    jitted(function, schedule).lower(TABLE, COLUMNS, arch="sm_90")
    assert refused
