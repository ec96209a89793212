"""The verb for a stage that joins many narrow pieces."""

from __future__ import annotations

from nvfpy.errors import ScheduleError
from nvfpy.schedule.handles import Axis
from nvfpy.schedule.state import State
from nvfpy.schedule.verbs import loops


def assemble(state: State, rows: int) -> Axis:
    """Give each block this many rows of the concatenation, which it joins in shared memory. Returns their elements."""
    if not state.pieces:
        raise ScheduleError("cannot assemble rows: the stage has no `pieces`")
    if type(rows) is not int or rows < 1:
        raise ScheduleError(f"cannot assemble {rows!r} rows: give a positive int")
    if state.tree.transforms or state.backwards or any(axis.role != "serial" for axis in state.leaves):
        raise ScheduleError(f"cannot assemble rows after the loops have become {state.leaves}: call it first")
    length = left = sum(state.pieces)
    for axis in reversed(state.leaves):
        if left % axis.extent:
            break
        loops.specialize(state, axis)
        left //= axis.extent
    blocks, state.assembled = loops.split(state, loops.merge(state, *state.leaves), rows * length)
    loops.bind(state, blocks, "block")
    return state.assembled
