"""Which schedules are legal. What no later verb can mend is refused at the call; the rest at the end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod

from nvfpy.emit.recipe import PARALLEL, TILE, Align, Split
from nvfpy.errors import ScheduleError
from nvfpy.gpu import MAX_THREADS, registers_at_launch
from nvfpy.ir.matrices import WARP_GROUP
from nvfpy.schedule.handles import Access, Axis, Reduction
from nvfpy.schedule.rounding import ceil_div
from nvfpy.schedule.state import State
from nvfpy.segment.stage import Fold

_BESIDE_RESULTS = 26  # Registers that ptxas needs for a wgmma, beside the accumulators.


def check_change(state: State, request: str, owner: object, attribute: str, value: object) -> None:
    """Refuse a request that would set an attribute of the state or of an axis, if nothing could make that legal."""
    old = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        why = next(_lasting_faults(state), None)
    finally:
        setattr(owner, attribute, old)
    if why:
        raise ScheduleError(f"cannot {request}: {why}")


def check_merge(state: State, axes: Sequence[Axis]) -> None:
    ordered = takes_elements_in_order(state, axes[0].along)
    if ordered and len(axes) > 1:
        row = _row(state, ordered)
        neighbours = all(row.index(slow) + 1 == row.index(fast) for slow, fast in pairwise(axes))
        if not neighbours or any(isinstance(state.made_by(axis), Split) for axis in axes):
            raise ScheduleError(
                f"cannot merge {list(axes)}: a {ordered.name} takes its elements in order, so only neighbours "
                f"in {row} can be merged, before they are split"
            )


def check_whole(state: State) -> None:
    if why := next(_lasting_faults(state), None) or next(_open_faults(state), None):
        raise ScheduleError(f"the schedule {state} is not legal: {why}")


def takes_elements_in_order(state: State, along: bool, scans: bool = True) -> Reduction | None:
    own = (each for each in state.reductions if each.along == along)
    return next((each for each in own if (scans if each.is_scan else not each.commutative)), None)


def is_crossed(state: State, axis: Axis) -> bool:
    return any(reduction.along != axis.along for reduction in state.reductions)


def why_not_ahead(state: State, load: Access, axis: Axis) -> str:
    loops = sorted((leaf for leaf in state.loops_around(load) if leaf.role == "serial"), key=_nesting)
    if load.is_store:
        return "only loads run ahead"
    if _is_also_written(state, load):
        return "the stage also writes that array"
    if not loops or loops[-1] is not axis:
        return f"its innermost serial loop is {loops[-1]}" if loops else "it is in no serial loop"
    return _why_indices_cannot_follow(state, load, axis) if index_values(state, load) else ""


def _nesting(loop: Axis) -> tuple[bool, bool]:
    return loop.along, loop.is_inner


def _is_also_written(state: State, load: Access) -> bool:
    return any(state.sites[store].tensor == state.sites[load].tensor for store in state.stores)


def index_values(state: State, load: Access) -> list[int]:
    """The values that a gather's addresses depend on. They run ahead with it."""
    structure = state.structure
    return structure.needs(list(structure.values[state.sites[load].position].operands))


def _why_indices_cannot_follow(state: State, load: Access, axis: Axis) -> str:
    structure, needed = state.structure, index_values(state, load)
    if any(isinstance(structure.values[position], Fold) for position in needed):
        return "its indices come from a reduction or a scan"
    for index in (each for each in state.loads if state.sites[each].position in needed):
        if _is_also_written(state, index):
            return f"the stage also writes {index.name}, which its indices come from"
        if state.staged.get(index) == "shared":
            return f"its indices come from the {index}, which is staged in shared memory"
    innermost = sorted((leaf for leaf in state.leaves if leaf.role == "serial"), key=_nesting)[-1]
    is_factor = any(load in reduction.factors for reduction in state.reductions)
    if state.tree.spread(state.sites[load].roots) & structure.along and innermost is not axis and not is_factor:
        return f"its indices are worked out in the loop over {innermost}"
    return ""


def _lasting_faults(state: State) -> Iterator[str]:
    """Those that no further verb could mend."""
    gpu, method = state.gpu, state.grid_method
    if state.resident_blocks:
        threads = state.extent("thread")
        if state.resident_blocks > (most := gpu.threads_per_sm // (ceil_div(threads, state.gpu.warp) * state.gpu.warp)):
            yield f"at most {most} blocks of {threads} threads are resident on {gpu.arch}"
    if not state.reductions:
        return
    shared = state.reduced_across_blocks()
    if shared and len({axis.along for axis in shared}) > 1:
        yield f"blocks can share the reductions of rows or of columns, but {shared} asks for both"
    if shared and method in ("in_turn", "barrier") and state.extent("cluster") > 1:
        yield f"{method!r} does not go with clusters; 'last_block' and 'second_kernel' do"
    for each in state.tree.transforms if method != "second_kernel" else ():
        if type(each) is Align and is_crossed(state, aligned := state.axes[each.axis]):
            yield f"each block shifts {aligned} differently, so only 'second_kernel' can combine their results"
    if bound := [axis for axis in state.leaves if axis.is_inner and axis.role in PARALLEL]:
        yield f"each warp takes the whole sum of a nested matmul, so {bound} cannot be bound"
    if shared and method != "second_kernel" and any(each.is_nested or each.is_rescaled for each in state.reductions):
        yield "blocks combine these reductions in a kernel of their own; first across_blocks('second_kernel')"
    for reduction in state.reductions:
        spread = [axis for axis in shared if axis.along == reduction.along]
        if spread and reduction.broadcast_back and method != "barrier":
            yield f"the row waits for its {reduction.name}; use a cluster, or first across_blocks('barrier')"
        if shared and not spread and not reduction.along and method in ("last_block", "in_turn"):
            yield "every block has columns to finish after the rows; first across_blocks('second_kernel' or 'barrier')"
        if spread and reduction.is_scan and (method != "last_block" or state.extent("cluster") > 1):
            yield "a scan across blocks looks back at earlier blocks; it takes no cluster and no other method"
        if reduction.is_scan or not reduction.commutative:
            yield from _out_of_order(state, reduction, whole=False)


def _open_faults(state: State) -> Iterator[str]:
    """Those that a further verb could still mend."""
    leaves, method, shared = state.leaves, state.grid_method, state.reduced_across_blocks()
    serial = [axis for axis in leaves if axis.role == "serial"]
    for reduction in state.reductions:
        spread = [axis for axis in shared if axis.along == reduction.along]
        crossing = [axis for axis in serial if axis.along != reduction.along]
        if crossing and not reduction.along:
            yield f"{crossing} cannot stay serial: each column's {reduction.name} is kept in a register"
        if crossing and spread and method in ("last_block", "in_turn"):
            yield f"{crossing} cannot stay serial while blocks share a {reduction.name} by {method!r}"
        if reduction.is_scan or not reduction.commutative:
            yield from _out_of_order(state, reduction, whole=True)
        if reduction.is_sort:
            yield from _sort_faults(state)
        if spread and reduction.is_scan:
            if state.extent("thread") % state.gpu.warp:
                yield "a scan across blocks needs whole warps"
            if not any(axis.role == "thread" and axis.along and axis.extent > 1 for axis in leaves):
                yield "a scan across blocks needs at least two threads along each row"
    room = state.gpu.multiprocessors * max(state.resident_blocks, 1)
    if shared and method == "barrier" and state.extent("block") > room:
        yield f"a grid barrier needs all blocks resident, and only {room} are sure to be; use fewer, or resident()"
    for access, memory in state.staged.items():
        if (
            shared
            and method == "barrier"
            and memory == "shared"
            and access in state.loads
            and _is_also_written(state, access)
        ):
            yield f"every block would copy a tile of {access.name} while one of them overwrites it; recompute() it"
        if memory == "registers" and (loops := [a for a in state.loops_around(access) if a.along and a in serial]):
            yield f"to keep the {access} in registers, {loops} must be unrolled or bound"
    for load, (axis, _) in state.ahead.items():
        if why := why_not_ahead(state, load, axis):
            yield f"the {load} can no longer run ahead along {axis}: {why}"
    if state.assembled:
        yield from _assembly_faults(state, state.assembled)
    if state.factored and any(reduction.is_rescaled for reduction in state.reductions):
        yield "a sum that a running maximum rescales has one accumulator, so no axis can be factored"
    if state.matmuls and not state.structure.inner and len(state.matmuls) < len(state.reductions):
        yield "tensor cores must take all of the stage's matmuls, or none"
    if state.structure.inner and len(state.matmuls) < sum(bool(each.factors) for each in state.reductions):
        yield "a nested matmul, and each matmul that uses it, needs tensor_cores()"
    if state.matmuls or state.ahead:
        yield from _tensor_core_and_tma_faults(state)


def _assembly_faults(state: State, rows: Axis) -> Iterator[str]:
    if loose := [axis for axis in state.leaves_of(rows) if axis.role in ("block", "cluster")]:
        yield f"one block holds all of the rows that it assembles, so {loose} can be bound only to threads"
    later = [each for each in state.tree.transforms if each.axis >= state.number[rows]]
    if state.staged or state.ahead or state.hints or not all(isinstance(each, Split) for each in later):
        yield "after assemble(), no axes can be merged, and no access staged or loaded ahead"


def _sort_faults(state: State) -> Iterator[str]:
    if loose := [axis for axis in state.leaves if axis.along and axis.role not in ("thread", *TILE)]:
        yield f"a block holds all of a row that it sorts, so {loose} must be unrolled or bound to threads"
    if unrolled := [axis for axis in state.leaves if not axis.along and axis.role in TILE]:
        yield f"a thread sorts one row at a time, so {unrolled} cannot be unrolled"
    sharing = prod(axis.extent for axis in state.leaves if axis.along and axis.role == "thread")
    if sharing & (sharing - 1) or (sharing > 1 and state.extent("thread") % state.gpu.warp):
        yield f"the threads that sort a row must be a power of two, not {sharing}, in a block of whole warps"


def _tensor_core_and_tma_faults(state: State) -> Iterator[str]:
    staged, in_groups = state.staged, any(matrix.instruction == "wgmma" for matrix in state.matmuls)
    if state.matmuls:
        made = [lane for lane in state.matmuls[0].lanes if state.axes[lane].role == "thread"]
        if [state.number[axis] for axis in state.leaves if axis.role == "thread"][-len(made) :] != made:
            yield "the threads that tensor_cores() made must stay the fastest, in their order"
        if any(staged.get(load) not in ("shared", "bulk") for each in state.reductions for load in each.factors):
            yield "tensor cores take both operands from shared memory"
        if state.factored:
            yield "tensor cores keep one accumulator for each result, so no axis can be factored"
    produced = {ahead for load, ahead in state.ahead.items() if staged.get(load) == "bulk"}
    extra = (WARP_GROUP if in_groups else state.gpu.warp) * bool(produced)
    threads = state.extent("thread") + extra
    if in_groups:
        needed = max(state.axes[matrix.columns].extent for matrix in state.matmuls) // 2 + _BESIDE_RESULTS
        if needed > registers_at_launch(threads, state.resident_blocks):
            yield f"every thread must start with the {needed} registers of one wgmma; use fewer threads or columns"
    if not produced:
        return
    if min(stages for _, stages in produced) < 2:
        yield "bulk copies run ahead only through specialize_warps()"
    if any(axis.along and axis.role == "cluster" for axis in state.leaves):
        yield "a producer warp takes no part in cluster barriers, so a cluster cannot share a reduction"
    if not state.structure.inner and any(each.broadcast_back or not each.along for each in state.reductions):
        yield "a producer warp serves one sweep along the rows, with no sums across them"
    if threads % state.gpu.warp or threads > MAX_THREADS or threads * state.resident_blocks > state.gpu.threads_per_sm:
        yield f"a producer warp needs whole consumer warps, and room for {extra} more threads beside them"


def _row(state: State, reduction: Reduction) -> list[Axis]:
    """The leaves that the reduction runs along, those that take the biggest steps first."""
    axes = [state.axes[number] for number in state.tree.by_significance()]
    return [axis for axis in axes if axis.along == reduction.along and axis in state.leaves]


def _out_of_order(state: State, reduction: Reduction, whole: bool) -> Iterator[str]:
    """From the biggest steps to the smallest, a row's roles must follow a pattern, and loops of one role keep order.

    Until the schedule is `whole`, a serial axis may yet get any role, and loops may be reordered.
    """
    row = [axis for axis in _row(state, reduction) if whole or axis.role != "serial"]
    kinds = ["tile" if axis.role in TILE else axis.role for axis in row]
    pattern = ["block", "cluster", "thread", "serial", "tile"]
    if reduction.is_scan:
        pattern = ["block" if "block" in kinds else "serial", "thread", "tile", "thread", "tile"]
    place, legal = 0, True
    for kind in kinds:
        legal &= kind in pattern[place:]
        place = pattern.index(kind, place) if legal else 0
    for kind in set(kinds) if whole else ():
        same = [axis for axis, other in zip(row, kinds) if other == kind]
        legal &= same == [axis for axis in state.leaves if axis in same]
    if not legal:
        yield (
            f"a {'scan' if reduction.is_scan else reduction.name} takes its elements in order, so from outer to inner "
            f"its axes must be {' then '.join(pattern)} (a tile axis is unrolled or a vector), and not be reordered; "
            f"they are {row}"
        )
