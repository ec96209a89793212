"""Reductions that use each element many times, as filters and sums over pairs of points do.

They are bound by arithmetic and by the L1 cache, not by memory. So a thread keeps a tile of results in registers, and
each of its loads serves several of them. Threads share a row only where the results are too few to fill the GPU.
"""

from nvfpy.schedule.heuristics.layout import (
    across,
    across_like_output,
    along,
    extent,
    mean_stride,
    moves_along,
)
from nvfpy.schedule.heuristics.moves import give, peel
from nvfpy.schedule.heuristics.vectors import vector_width
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def contractions(s: Schedule) -> bool:
    are_plain = all(each.along and each.commutative and not each.broadcast_back for each in s.reductions)
    if not (along(s) and across(s) and s.stores and are_plain) or any(e.is_scan or e.is_sort for e in s.reductions):
        return False
    tuning, general, most_stride = s.gpu.tuning.contractions, s.gpu.tuning.general, s.gpu.tuning.points.max_stride
    kept, row = across_like_output(s), along(s)
    moving = [load for load in s.loads if moves_along(load, row)]
    if not moving or any(load.stride(axis) is None for load in moving for axis in s.axes):
        return False
    if max(each.bytes // each.dtype.itemsize for each in s.accesses) * tuning.min_uses > extent(s.axes):
        return False

    # The components of a force, say. One thread takes them all, and computes once what they share.
    components = [axis for axis in kept if axis.extent <= tuning.max_components][-1:] if len(kept) > 1 else []
    kept = [axis for axis in kept if axis not in components]
    slide = _sliding_axes(moving, kept, row)
    tiled = slide[0] if slide else max(kept, key=lambda axis: axis.extent)
    is_vector, shares_load = bool(slide) and tiled is kept[-1], not all(load.stride(tiled) for load in moving)
    if not (slide or shares_load):
        return False  # No load would serve two of a thread's results.

    wanted = s.gpu.multiprocessors * tuning.threads_per_sm
    most_lanes = min(power_of_two_below(extent(row) // tuning.min_steps), general.small_block)
    if extent(kept) >= tuning.min_tile * wanted or any(load.spacing(row[-1]) > most_stride for load in moving):
        most_lanes = 1
    most_results = tuning.state_bytes // sum(each.state_bytes for each in s.reductions) // extent(components)
    tile = power_of_two_below(min(extent(kept) * most_lanes // wanted, most_results, tiled.extent))
    lanes = min(power_of_two_above(ceil_div(wanted * tile, extent(kept))), most_lanes)
    if extent(kept) * lanes < wanted and extent(row) > lanes * tuning.max_steps:
        return False  # Blocks must share such rows.
    if lanes < s.gpu.warp and any(mean_stride(s, load, kept) > most_stride for load in moving):
        return False

    for axis in components:
        s.unroll(axis)
    # Windows overlap only between neighbouring results. Other results are dealt out so that stores are coalesced.
    neighbours = min(tile, vector_width(s, moving, tiled)) if is_vector else tile if slide else 1
    if slide and not (shares_load and all(load.is_plain for load in moving)):
        tile = neighbours  # Others would share no weights, or take registers for their guards.
    kept[kept.index(tiled)] = s.vectorize(tiled, neighbours) if is_vector else peel(s, tiled, ("unroll", neighbours))
    give(s, peel(s, s.merge(*kept), ("unroll", tile // neighbours), ("thread", general.small_block // lanes)), "block")

    steps = clamp(tuning.max_instructions // (max(s.cost, 1) * tile * extent(components)), 1, tuning.max_unroll)
    if lanes > 1:
        peel(s, s.merge(*row), ("unroll", min(steps, tuning.shared_unroll)), ("thread", lanes))
    else:
        first = slide[1] if slide else row[-1]
        _unroll_row(s, first, [axis for axis in row if axis is not first], steps)
    s.reorder(*across(s), *along(s))
    return True


def _sliding_axes(loads: list[Access], kept: list[Axis], row: list[Axis]) -> tuple[Axis, Axis] | None:
    """An axis of the results and one of the window, if neighbouring windows overlap along them. Slower ones first."""
    pairs = ((axis, tap, load) for axis in kept for tap in row for load in loads)
    return next(((axis, tap) for axis, tap, load in pairs if 0 != load.stride(axis) == load.stride(tap)), None)


def _unroll_row(s: Schedule, first: Axis, others: list[Axis], steps: int) -> None:
    """Unroll at most this many steps: the whole row, or one axis, or a part of that."""
    if first.extent <= steps:
        for axis in (first, *others) if first.extent * extent(others) <= steps else (first,):
            s.unroll(axis)
        return
    most = min(steps, s.gpu.tuning.contractions.looped_unroll)
    part = next((part for part in range(most, most // 2, -1) if first.extent % part == 0), most)  # It needs no guard.
    s.unroll(s.split(first, part, exact=True)[1])
