"""Plans the epilogue's layout conversion, or says why there can be none."""

from __future__ import annotations

from math import gcd

from nvfpy.emit.recipe import EpilogueLayout
from nvfpy.errors import ScheduleError
from nvfpy.gpu import SECTOR_BYTES, VECTOR_BYTES
from nvfpy.schedule.handles import Axis
from nvfpy.schedule.panel_plans import is_whole
from nvfpy.schedule.state import State
from nvfpy.schedule.tile_plans import plan_tile

_STRIP = 8  # The columns of one tensor-core instruction. Rows that are an odd multiple of this apart share no bank.


def plan_epilogue(state: State) -> EpilogueLayout:
    (matmul,), tile = state.reductions, plan_tile(state, state.stores[0])
    axes = [state.axes[axis] for axis in tile.axes]
    if len(axes) != 2 or not is_whole(state, tile) or axes[1].extent * matmul.result_bytes % VECTOR_BYTES:
        why = f"a block's results must be one matrix that it covers exactly, in rows of whole vectors, not {axes}"
    elif any(axis.along and axis.role == "thread" for axis in state.leaves):
        why = "the threads of a block must not share the summed axis"
    elif others := [access for access in (*state.staged, *state.ahead) if access not in matmul.factors]:
        why = f"it places {others} itself; recompute() them"
    else:
        return _layout(state, axes[0], axes[1], gcd(tile.width, VECTOR_BYTES // matmul.result_bytes))
    raise ScheduleError(f"cannot regroup the matmul's results: {why}")


def row_padding(itemsize: int) -> int:
    """The most elements that a row of the results' shared tile has beside them."""
    return max(_STRIP, VECTOR_BYTES // itemsize)


def _layout(state: State, rows: Axis, columns: Axis, width: int) -> EpilogueLayout:
    (matmul,), store, tuning = state.reductions, state.stores[0], state.gpu.tuning
    at_once = 1 if matmul.cost_after >= tuning.costs.heavy else tuning.matmuls.epilogue_vectors
    widest = VECTOR_BYTES // max(store.dtype.itemsize, matmul.result_bytes)
    is_shifted = width < widest and store.stride(state.leaves_of(columns)[-1]) == 1
    # Each step of the rows has its own shift, so it would repeat a store that only the columns have.
    is_shifted &= all(state.sites[each].roots & state.roots(rows) for each in state.stores)
    # Only a power of two of columns can be swizzled, and a shifted warp would pay for that at each element.
    is_padded = is_shifted or columns.extent.bit_count() > 1
    return EpilogueLayout(
        state.structure.matmuls[0].result,
        state.number[rows],
        state.number[columns],
        1 if is_shifted else width,  # Narrow vectors are slower than single elements, whose guards are simpler.
        at_once * (widest if is_shifted else 1),
        alignment=SECTOR_BYTES // store.dtype.itemsize * is_shifted,
        padding=row_padding(matmul.result_bytes) * is_padded,
    )
