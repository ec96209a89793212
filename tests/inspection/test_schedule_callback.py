"""`jit(schedule=...)`, and what happens when a heuristic's own request is refused."""

import numpy as np
import pytest

import nvfpy as nv
from nvfpy.errors import ScheduleError
from nvfpy.schedule import automatic, heuristics

X = np.arange(7 * 300, dtype=np.float32).reshape(7, 300) % 11


def row_sums(x):
    return nv.sum(x, axis=1)


def test_a_schedule_from_scratch_decides_the_launch():
    def schedule(s):
        rows, row = s.axes
        s.bind(s.split(row, 96)[1], "thread")
        s.bind(s.split(rows, 2)[0], "block")

    f = nv.jit(row_sums, schedule=schedule)
    (kernel,) = f.lower(X).kernels
    assert (kernel.grid, kernel.block) == ((4, 1, 1), (96, 1, 1))
    np.testing.assert_array_equal(f(X), X.sum(axis=1))


def test_automatic_undoes_earlier_verbs_and_later_ones_add_to_it():
    families = []

    def schedule(s):
        s.bind(s.axes[0], "thread")
        families.append(s.automatic())
        s.resident(2)

    (usual,), (kernel,) = nv.jit(row_sums).lower(X).kernels, nv.jit(row_sums, schedule=schedule).lower(X).kernels
    assert (kernel.grid, kernel.block) == (usual.grid, usual.block)
    assert usual.name.endswith(families[0])
    assert f"__launch_bounds__({kernel.block[0]}, 2)" in kernel.source


def test_an_illegal_request_raises_at_its_call_and_is_never_replaced(monkeypatch):
    monkeypatch.setattr(automatic, "strict", False)
    with pytest.raises(ScheduleError, match="the widths are") as caught:
        nv.jit(row_sums, schedule=lambda s: s.vectorize(s.axes[1], 3))(X)
    assert any(entry.name == "<lambda>" for entry in caught.traceback)


def refused_by_a_verb(s):
    s.bind(s.axes[1], "thread")
    s.bind(s.axes[0], "thread")


def refused_as_a_whole(s):
    s.stage(s.loads[0], "registers")
    return True


def test_a_refused_heuristic_gives_way_to_the_next_but_not_in_tests(monkeypatch):
    monkeypatch.setattr(heuristics, "FAMILIES", (refused_by_a_verb, refused_as_a_whole, heuristics.FAMILIES[-1]))
    monkeypatch.setattr(automatic, "strict", True)
    with pytest.raises(ScheduleError, match="the limit is 1024"):
        nv.jit(row_sums)(X)
    monkeypatch.setattr(automatic, "strict", False)
    f = nv.jit(row_sums)
    assert f.lower(X).kernels[0].name.endswith("plain")
    np.testing.assert_array_equal(f(X), X.sum(axis=1))
