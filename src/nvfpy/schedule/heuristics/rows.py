"""Reductions along rows that are contiguous in memory.

A row that is needed again stays on chip: in the registers of part of a warp, a block or a cluster, and in shared
memory where there are no clusters. A longer one is read again. Rows that are only reduced are streamed, by as many
blocks as it takes to fill the GPU.
"""

from __future__ import annotations

from nvfpy.gpu import LINE_BYTES, MAX_THREADS, REGISTER_BYTES, SECTOR_BYTES, VECTOR_BYTES
from nvfpy.schedule.heuristics.layout import across, along, by_stride, extent, load_bytes, streams
from nvfpy.schedule.heuristics.moves import cover, give, join_seamless, merged, peel, transpose_uncoalesced
from nvfpy.schedule.heuristics.occupancy import blocks_that_fit, prefetch, share_among_blocks
from nvfpy.schedule.heuristics.plain import in_runs
from nvfpy.schedule.heuristics.row_shapes import Rows, long_row_shape
from nvfpy.schedule.heuristics.short_rows import interleaved_rows, short_odd_rows
from nvfpy.schedule.heuristics.vectors import vectors_along
from nvfpy.schedule.heuristics.work import (
    fills_gpu,
    is_light,
    is_worth_tailoring,
    keeps_rows,
    loads_at_once,
    outgrows_cache,
    rows_wait,
)
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def rows(s: Schedule) -> bool:
    if not along(s) or any(each.is_scan or not each.along for each in s.reductions):
        return False
    big = streams(s)
    if not by_stride(s.axes, big[0])[-1].along and any(big[0].spacing(axis) for axis in across(s)):
        return False
    in_order = not all(each.commutative for each in s.reductions)
    if not in_order and interleaved_rows(s, big):
        return True
    crossing = _crossing(s, big)
    if crossing and not in_order and _suits_columns(s, big, crossing):
        return False
    original, all_rows = s.axes, merged(s, by_stride(across(s), crossing or big[0]))
    *outer, inner = along(s) if in_order else join_seamless(s, by_stride(along(s), big[0]))
    if all_rows and not in_order and short_odd_rows(s, all_rows, outer, inner, big):
        return True
    if _gathers_many_long_rows(s, big, all_rows, inner) and not in_order:
        peel(s, s.merge(*outer, inner), ("unroll", s.gpu.tuning.rows.gathered_unroll), ("thread", s.gpu.warp))
        unroll, is_ragged = 1, True
    elif in_order:
        row, width = vectors_along(s, s.merge(*outer, inner), big, original)
        _in_order(s, row, extent([all_rows]))
        unroll, is_ragged = 1, False
    else:
        # In short rows that are kept, every warp would have ragged vectors to store. Narrow ones cost less.
        may_be_ragged = not rows_wait(s) or inner.extent > s.gpu.tuning.short_rows.max_length
        vectors, width = vectors_along(s, inner, big, original if may_be_ragged else ())
        is_ragged = vectors.extent * width > inner.extent
        unroll = _spread_row(s, s.merge(*outer, vectors), width, big, all_rows, is_ragged)
    side_by_side = max(s.gpu.tuning.general.small_block // s.threads, 1)
    give(s, peel(s, all_rows, ("unroll", unroll), ("thread", side_by_side)), "block")
    s.reorder(*across(s), *along(s))
    transpose_uncoalesced(s, big[1:])
    # At ragged edges, prefetching costs as much as it gains.
    if keeps_rows(s) and not is_ragged and outgrows_cache(s, extent(original), big):
        prefetch(s, big)
    return True


def _crossing(s: Schedule, big: list[Access]) -> Access | None:
    """An array that is contiguous across the rows, and whose elements along a row lie in different sectors."""
    inner = by_stride(along(s), big[0])[-1]
    scattered = [each for each in big if each.spacing(inner) * each.dtype.itemsize > SECTOR_BYTES]
    return next((each for each in scattered if 1 in map(each.stride, across(s))), None)


def _suits_columns(s: Schedule, big: list[Access], crossing: Access) -> bool:
    """Whether rows are too long for a block to take a sector's worth of them here, but not for a strip of columns."""
    general, length = s.gpu.tuning.general, extent(along(s))
    strip_bytes = length * SECTOR_BYTES * load_bytes(big) // crossing.dtype.itemsize
    fits = strip_bytes <= general.kept_bytes * general.large_block * s.gpu.max_cluster
    longest = s.gpu.tuning.rows.max_crossed_length
    return length > longest and fits if rows_wait(s) else 2 * length > longest


def _gathers_many_long_rows(s: Schedule, big: list[Access], all_rows: Axis | None, row: Axis) -> bool:
    """Such rows are often far shorter than their bound, as those of a sparse matrix are. A warp loops over each."""
    tuning = s.gpu.tuning.rows
    is_many = extent([all_rows]) >= tuning.gathered_rows_per_sm * s.gpu.multiprocessors
    is_dense = any(each.is_plain or (each.stride(row) == 1 and each.alignment(row) > 1) for each in big)
    return is_many and row.extent >= tuning.gathered_length and not rows_wait(s) and not is_dense


def _spread_row(s: Schedule, row: Axis, width: int, big: list[Access], all_rows: Axis | None, is_ragged: bool) -> int:
    """Spread a row's vectors over threads and blocks. Returns how many rows a thread should take at once."""
    tuning, general = s.gpu.tuning.rows, s.gpu.tuning.general
    loads = [access for access in big if not access.is_store]
    vector = max(width * load_bytes(loads), REGISTER_BYTES * len(loads), 1)  # Bytes. A narrow scalar takes a register.
    waits, work = rows_wait(s), Rows(extent([all_rows]), row.extent, width, vector)
    is_roomy, tailored = fills_gpu(s, work.elements), is_worth_tailoring(s, work.elements)
    is_heavy = waits and not is_light(s)  # Its costly values stay for the next sweep only if they are few.
    most = clamp(tuning.unpacked // width, 1, general.max_unroll) if is_heavy else general.max_unroll
    preferred = loads_at_once(s, work.elements, width, vector, most)
    others = [load.stride(row) for load in s.loads if load not in loads]
    is_lean, has_weights = is_light(s) and all(step == 0 for step in others), any(others)
    is_plain = all(load.stride(row) == width for load in loads) and width * big[0].dtype.itemsize == VECTOR_BYTES
    # For a row just over a power of two, each thread takes a quarter more rather than the threads doubling.
    threads = power_of_two_above(ceil_div(row.extent, preferred + preferred // 4 * is_roomy))
    cluster, threads = 1, max(threads, _fewest_lanes(s, all_rows, work, big))
    if threads > general.medium_block:
        cluster, threads = long_row_shape(s, work)
    elif waits and tailored and is_ragged and not is_heavy and threads >= s.gpu.warp:
        # The steps with an edge cost more, so each thread takes more of the others.
        threads //= 2 if 2 * preferred * vector <= general.kept_bytes else 1
    each = ceil_div(row.extent, cluster * threads)
    fits_registers, is_modest = each * vector <= tuning.max_kept_bytes, each * vector <= general.kept_bytes
    fits_shared = cluster == 1 and row.extent * vector <= s.gpu.shared_bytes - tuning.spare_shared_bytes

    if waits and (fits_registers or fits_shared):
        # Registers limit how many rows a multiprocessor holds, and so how much of their waiting it hides.
        crowded = tailored and cluster > 1 and is_modest and threads <= general.medium_block
        is_whole = row.extent == each * cluster * threads and each * width > 2 * tuning.unpacked
        in_shared = not fits_registers or (crowded and is_whole and not (is_lean or is_ragged or has_weights))
        each = _cover_row(s, row, work, cluster, threads, in_shared)
        is_packed = each * width > tuning.unpacked
        for load in loads if is_packed else s.loads:  # A mask that is kept spares computing the row again.
            s.stage(load, "shared" if in_shared and load.is_plain and load in loads else "registers")
        if is_packed:
            s.magic_zero("values")
        if tailored and cluster > 1 and is_lean and is_plain:  # Else addresses take registers too.
            spare = tuning.spare_registers + tuning.edge_registers * (is_ragged or not s.gpu.has_lean_code)
            s.resident(blocks_that_fit(s, max(each * vector, general.kept_bytes) // REGISTER_BYTES + spare))
    elif is_modest and each <= 2 * general.max_unroll:
        each = _cover_row(s, row, work, cluster, threads)
    else:
        _stream_row(s, row, work, preferred, cluster)
        if width > tuning.max_welford_width and not is_ragged and any(each.name == "welford" for each in s.reductions):
            s.factor(next(axis for axis in s.axes if axis.role == "vector"))
        return 1
    rows_at_once = power_of_two_below(min(general.bytes_in_flight // 2 // (each * vector), general.max_unroll))
    return rows_at_once if is_roomy and threads < s.gpu.warp else 1


def _fewest_lanes(s: Schedule, all_rows: Axis | None, work: Rows, big: list[Access]) -> int:
    """Along a short row. Stores need several sectors, but the L1 cache joins loads that are at most a sector apart."""
    lanes = s.gpu.tuning.general.min_lanes
    if all_rows and not rows_wait(s) and not any(access.is_store for access in big):
        pitch = max((load.spacing(all_rows) or LINE_BYTES) * load.dtype.itemsize for load in big)
        lanes = power_of_two_above(ceil_div(min(pitch, LINE_BYTES), SECTOR_BYTES))
    elif work.width * big[0].dtype.itemsize <= REGISTER_BYTES and work.length >= lanes * lanes:
        lanes *= 2
    return min(lanes, power_of_two_below(work.length))


def _stream_row(s: Schedule, row: Axis, work: Rows, unroll: int, cluster: int) -> None:
    # A row that is read twice should still be in L2. One full block on each multiprocessor keeps fewer rows under way.
    is_alone = rows_wait(s) and cluster > 1 and is_light(s) and s.gpu.threads_per_sm >= 2 * MAX_THREADS
    general, is_large = s.gpu.tuning.general, rows_wait(s) or is_worth_tailoring(s, work.elements)
    threads = MAX_THREADS if is_alone else general.large_block if is_large else general.medium_block
    steps = peel(s, row, ("unroll", unroll), ("cluster", cluster), ("thread", threads))
    if is_alone:
        s.resident(1)
    elif not rows_wait(s):
        slots = s.gpu.multiprocessors * (s.gpu.threads_per_sm // 2 // threads)
        share_among_blocks(s, steps, work.number, slots, unroll * threads * work.vector_bytes)


def _cover_row(s: Schedule, row: Axis, work: Rows, cluster: int, threads: int, tiled: bool = False) -> int:
    """Unroll a whole row. Returns the vectors for each thread, rounded up if one kernel should serve many lengths."""
    each = ceil_div(row.extent, cluster * threads)
    tight = fills_gpu(s, work.elements) or each > s.gpu.tuning.rows.max_padded
    if is_worth_tailoring(s, work.elements) and row.extent == each * cluster * threads:
        s.specialize(row)
    each = each if tight else power_of_two_above(each)
    outer = [("unroll", each), ("cluster", cluster)]
    cover(s, row, *(reversed(outer) if tiled else outer), ("thread", threads), tight=tight)
    return each


def _in_order(s: Schedule, row: Axis, count: int) -> None:
    """For a combiner that is not commutative: each thread takes one run of the row, whole sectors at a time."""
    runs = s.gpu.tuning.runs
    threads = min(power_of_two_below(row.extent // runs.min_steps), s.gpu.tuning.general.medium_block)
    run = in_runs(s, row, threads, count)
    peel(s, run, ("unroll", min(runs.unroll, power_of_two_below(run.extent))))
