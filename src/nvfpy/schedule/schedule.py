"""The public face of a schedule. Heuristics and users' callbacks both see a stage only through a `Schedule`."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from nvfpy.schedule.handles import Access, Axis, Reduction
from nvfpy.schedule.masks import unmasked
from nvfpy.schedule.panel_plans import why_not_by_tma
from nvfpy.schedule.state import State
from nvfpy.schedule.verbs import bins, concats, kernel, loops, matmul, memory

__all__ = ["Access", "Axis", "Reduction", "Schedule"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _method(
    verb: Callable[Concatenate[State, Arguments], Result],
) -> Callable[Concatenate[Schedule, Arguments], Result]:
    @wraps(verb)
    def method(self: Schedule, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return verb(self._state, *arguments, **keywords)

    return method


class Schedule:
    """How one stage's iteration space maps to loops, threads and blocks.

    It starts with one serial loop for each axis. Every verb checks its request at once and raises `ScheduleError`
    with what would be legal.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self.accesses, self.loads, self.stores = state.accesses, state.loads, state.stores
        self.reductions, self.gpu = state.reductions, state.gpu
        self.cost, self.draws_random, self.pieces = state.cost, state.draws_random, state.pieces

    def __repr__(self) -> str:
        return repr(self._state)

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The current loops, outermost first."""
        return tuple(self._state.leaves)

    @property
    def threads(self) -> int:
        return self._state.extent("thread")

    @property
    def bulk_accesses(self) -> tuple[Access, ...]:
        """The accesses whose arrays TMA can address."""
        return tuple(access for access in self.accesses if not why_not_by_tma(self._state, access))

    unmasked = _method(unmasked)
    reset = _method(State.reset)

    split = _method(loops.split)
    merge = _method(loops.merge)
    reorder = _method(loops.reorder)
    pad = _method(loops.pad)
    align = _method(loops.align)
    reverse = _method(loops.reverse)
    mirror = _method(loops.mirror)
    specialize = _method(loops.specialize)
    bind = _method(loops.bind)
    unroll = _method(loops.unroll)
    vectorize = _method(loops.vectorize)
    factor = _method(loops.factor)

    stage = _method(memory.stage)
    recompute = _method(memory.recompute)
    reuse_memory = _method(memory.reuse_memory)
    loads_ahead = _method(memory.loads_ahead)
    page_rows = _method(memory.page_rows)
    rotate = _method(memory.rotate)
    circular_buffer = _method(memory.circular_buffer)
    specialize_warps = _method(memory.specialize_warps)
    prefetch = _method(memory.prefetch)
    alternate = _method(memory.alternate)

    assemble = _method(concats.assemble)

    privatize = _method(bins.privatize)
    bins = _method(bins.bins)

    tensor_cores = _method(matmul.tensor_cores)
    overlap = _method(matmul.overlap)
    regroup = _method(matmul.regroup)

    across_blocks = _method(kernel.across_blocks)
    resident = _method(kernel.resident)
    magic_zero = _method(kernel.magic_zero)
    instrument = _method(kernel.instrument)
