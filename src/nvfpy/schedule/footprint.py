"""Whether a schedule's shared buffers fit, known while another schedule can still be tried."""

from __future__ import annotations

import sys
from functools import lru_cache
from math import prod

from attrs import evolve

from nvfpy.emit.emitter import emit
from nvfpy.emit.recipe import TILE, Recipe
from nvfpy.errors import ScheduleError
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.passes.manager import run_passes
from nvfpy.passes.pipeline import default
from nvfpy.schedule.state import State

_RESERVED_BYTES = 1024  # The driver's part of each block's shared memory.
_SMALL_BYTES = 256  # Covers tickets and padding.


def check_shared_memory(state: State, recipe: Recipe) -> None:
    together = max(recipe.resident_blocks, 1) if recipe.grid_method == "barrier" else 1
    limit = (recipe.gpu.shared_bytes + _RESERVED_BYTES) // together - _RESERVED_BYTES
    if _upper_bound(state, recipe) > limit and (needed := _shared_bytes(recipe)) > limit:
        crowd = f" that must be resident with {together - 1} more" * (together > 1)
        raise ScheduleError(
            f"the schedule {state} needs {needed} bytes of shared memory, and a block on {recipe.gpu.arch}{crowd} "
            f"has {limit}; stage smaller tiles, or give each thread fewer results"
        )


def _upper_bound(state: State, recipe: Recipe) -> int:
    """Cheap, and loose: it spares nearly every schedule the count."""
    total, stages = 0, {each.value: each.stages for each in recipe.ahead}
    passes = 1 + len(state.reductions) * any(axis.along and axis.role == "serial" for axis in state.leaves)
    for tile in (tile for tile in recipe.tiles if tile.same_as is None):
        *outer, row = [1, *(state.axes[axis].extent // repeats for axis, repeats in zip(tile.axes, tile.repeats))]
        if tile.shifted is not None:
            outer[1 + tile.axes.index(tile.shifted)] += VECTOR_BYTES
        row_bytes = row * recipe.structure.values[tile.value].dtype.itemsize + 2 * VECTOR_BYTES * (not tile.flat)
        outer[-1:] = [rows + 8 * bool(tile.panel) for rows in outer[-1:]]
        total += (prod(outer) * row_bytes + VECTOR_BYTES) * stages.get(tile.value, 1) * passes
    for bins in recipe.privatized:
        total += bins.size * bins.copies * recipe.structure.values[bins.value].dtype.itemsize + _SMALL_BYTES
    if state.assembled and (concat := recipe.structure.concat):
        padding = state.assembled.extent // sum(concat.lengths) * VECTOR_BYTES
        total += state.assembled.extent * recipe.structure.values[concat.value].dtype.itemsize + padding
    if plan := recipe.epilogue:
        rows, columns = (state.axes[axis].extent for axis in (plan.rows, plan.columns))
        total += (rows + 8) * (columns + plan.padding) * state.reductions[0].result_bytes
    for reduction in state.reductions:
        if reduction.is_sort:  # The operands, a copy of the key and the positions, in rows of up to twice the length.
            total += 2 * (state.extent("thread", *TILE) + state.extent("thread")) * (2 * reduction.state_bytes + 8)
            continue
        own = [axis for axis in state.leaves if axis.along == reduction.along]
        roles = {axis.role for axis in own}
        states = prod(a.extent for a in state.leaves if a.role in TILE and (reduction.is_scan or a not in own))
        peers = prod(axis.extent for axis in own if axis.role == "cluster")
        exchanges = (
            bool(roles & {"thread", "cluster"}) * (1 + ("block" in roles)) * (passes if reduction.is_scan else 1)
        )
        boxes = 2 * state.extent("thread") * peers  # One for each sender, and as many for results and second copies.
        total += reduction.state_bytes * states * boxes * exchanges + _SMALL_BYTES
    return total * (2 if recipe.alternating else 1)


@lru_cache(maxsize=256)
def _shared_bytes(recipe: Recipe) -> int:
    """The exact count: the passes run up to the last one that brings a buffer."""
    unlimited = evolve(emit(recipe, ""), gpu=evolve(recipe.gpu, shared_bytes=sys.maxsize))
    return next(step.kernel.shared_bytes for step in run_passes(default(), unlimited) if step.name == "raw_sync")
