"""Freezes a whole schedule into a `Recipe`."""

from __future__ import annotations

from math import prod
from typing import Any

from attrs import frozen

from nvfpy.emit.recipe import TILE, Ahead, Align, Hinted, Leaf, Merge, Recipe, Split
from nvfpy.errors import ScheduleError
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.ir.requests import Request
from nvfpy.schedule import rules
from nvfpy.schedule.describe import indices_of
from nvfpy.schedule.epilogue import plan_epilogue
from nvfpy.schedule.footprint import check_shared_memory
from nvfpy.schedule.panel_plans import plan_tiles
from nvfpy.schedule.second_kernel import split_at_reductions
from nvfpy.schedule.state import State
from nvfpy.schedule.verbs.bins import plan_bins
from nvfpy.segment.stage import Affine, Checked, Lookup, Quotient, Stage, Window
from nvfpy.segment.tensors import Tensor

_INT32_MAX = 2**31 - 1


@frozen(eq=False)
class ScheduledStage:
    recipe: Recipe
    numbers: list[Any]
    tensors: list[Tensor]
    blocks: int
    threads: int
    family: str
    summary: str
    bytes_moved: int
    bytes_stored: int
    stands_alone: bool  # Whether it needs a launch of its own.
    follow_up: Stage | None  # Finishes its reductions, if a second kernel is to.


def finish(state: State, family: str) -> ScheduledStage:
    rules.check_whole(state)
    stage, follow_up = Stage(state.structure, list(state.stage.numbers), state.stage.tensors), None
    shared = state.reduced_across_blocks()
    method = state.grid_method if shared else "last_block"
    if method == "second_kernel" and Request.EPILOGUE in state.requests:
        raise ScheduleError("a second kernel does the epilogue, so there is nothing to regroup(); use 'in_turn'")
    if method == "second_kernel":
        stage, follow_up = split_at_reductions(stage, shared[0].along, prod(axis.extent for axis in shared))
    implied = [Request.GRID_SERIALIZATION] * (method == "in_turn") + [Request.CACHE_HINTS] * bool(state.hints)
    ahead = [Ahead(state.sites[load].position, state.number[axis], n) for load, (axis, n) in state.ahead.items()]
    hints = [
        Hinted(state.sites[load].position, state.number[axis] if axis else None, steps)
        for load, (axis, steps) in state.hints.items()
    ]
    recipe = Recipe(
        stage.structure,
        state.gpu,
        tuple(state.tree.transforms),
        tuple([(state.number[axis], axis.extent) for axis in state.axes if axis in state.constant]),
        tuple([Leaf(state.number[axis], axis.role) for axis in state.leaves]),
        32 if _fits_32_bits(state, stage) else 64,
        tuple([state.sites[access].position for access, memory in state.staged.items() if memory == "registers"]),
        plan_tiles(state) if state.staged else (),
        state.numbers(state.factored),
        method,
        state.resident_blocks,
        frozenset([*state.requests, *implied]),
        tuple(ahead),
        state.numbers(state.alternating),
        state.numbers(state.tight),
        state.numbers(state.backwards),
        tuple(state.matmuls),
        plan_epilogue(state) if Request.EPILOGUE in state.requests else None,
        tuple(hints),
        privatized=plan_bins(state),
        mirrored=state.numbers(state.mirrored),
        assembled=state.number[state.assembled] if state.assembled else None,
    )
    check_shared_memory(state, recipe)
    waits = method == "barrier" or (bool(shared) and any(reduction.is_scan for reduction in state.reductions))
    alone = bool(waits or recipe.requests or recipe.resident_blocks) or state.extent("cluster") > 1
    alone = alone or "bulk" in state.staged.values()
    blocks, moved = state.extent("block", "cluster"), sum(access.bytes for access in state.accesses)
    stored = sum(access.bytes for access in state.accesses if access.is_store)
    threads, summary = state.extent("thread"), f"{family} {state}"
    return ScheduledStage(
        recipe, stage.numbers, stage.tensors, blocks, threads, family, summary, moved, stored, alone, follow_up
    )


def _fits_32_bits(state: State, stage: Stage) -> bool:
    """Whether every count and offset stays within int32, even in the masked steps past the end of an axis."""
    reach = {state.number[axis]: axis.extent for axis in state.leaves}
    for loop, stages in state.ahead.values():
        reach[state.number[loop]] = loop.extent + stages
    for transform in reversed(state.tree.transforms):
        match transform:
            case Split(axis, outer, inner):
                reach[axis] = reach.get(outer, 0) * state.axes[inner].extent + reach[inner]
            case Merge(axis, slow, fast):
                reach[fast] = state.axes[fast].extent
                reach[slow] = reach[axis] // reach[fast] + 1
            case Align(axis, shifted):
                reach[axis] = reach[shifted]

    def magnitude(at: Affine) -> int:
        total = abs(stage.concrete(at.offset))
        for atom, stride in at.terms:
            if isinstance(atom, int):
                most = reach.get(atom, 1)
            elif isinstance(atom, Quotient):
                most = stage.concrete(atom.mod) if atom.mod else magnitude(atom.of) // stage.concrete(atom.div)
            elif isinstance(atom, Window):
                most = magnitude(atom.of)
            else:
                most = stage.concrete(atom.extent) if isinstance(atom, Lookup) else state.extent("block")
            total += most * abs(stage.concrete(stride))
        return total

    indices = set(indices_of(stage.structure))
    sizes = [stage.concrete(slot.span) for slot in stage.structure.tensors]
    sizes += [stage.concrete(value.extent) for value in stage.structure.values if type(value) is Checked]
    work = state.extent("block", "cluster", "thread", *TILE) if state.reduced_across_blocks() else 0
    largest = max([*reach.values(), *sizes, *map(magnitude, indices), work]) + 2 * VECTOR_BYTES
    # A remainder and an aligned row's start are sums whose terms cancel. C++ allows no overflow on the way there.
    kinds = set(map(type, state.tree.transforms))
    return largest * (1 + (Merge in kinds) + 2 * (Align in kinds)) <= _INT32_MAX
