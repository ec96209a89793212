"""Reductions along rows that are contiguous in memory.

A row that is needed again stays on chip: in the registers of part of a warp, a block or a cluster, and in shared
memory where there are no clusters. A longer one is read again. Rows that are only reduced are streamed, by as many
blocks as it takes to fill the GPU.
"""

from __future__ import annotations

from nvfpy.gpu import MAX_THREADS, VECTOR_BYTES, WARP
from nvfpy.schedule.heuristics.common import (
    FILLS_THE_GPU,
    LIGHT_BODY,
    WORTH_TAILORING,
    across,
    along,
    by_stride,
    ceil_div,
    clamp,
    cover,
    extent,
    give,
    join_seamless,
    keeps_rows,
    load_bytes,
    merged,
    peel,
    power_of_two_above,
    power_of_two_below,
    rows_wait,
    streams,
)
from nvfpy.schedule.heuristics.occupancy import blocks_that_fit, prefetch, share_among_blocks
from nvfpy.schedule.heuristics.short_rows import interleaved_rows, short_odd_rows
from nvfpy.schedule.heuristics.vectors import vectors_along
from nvfpy.schedule.schedule import Access, Axis, Schedule

_BLOCK = 128  # Threads, where a row needs no more.
_MAX_THREADS = 512
_SMALL_BLOCK = 256
_MIN_LANES = 8  # Their vectors make one whole 128-byte line.
_BYTES = 64  # What a thread holds, or has in flight, by choice;
_MORE_BYTES = 128  # before a row takes more blocks;
_MOST_BYTES = 256  # and at all.
_UNPACKED = 16  # Elements that a thread can keep as floats without losing occupancy.
_SPARE_REGISTERS = 16  # That a light body needs beside the row itself,
_EDGE_REGISTERS = 8  # and more if the row is ragged, or the GPU is not a Hopper.


def rows(s: Schedule) -> bool:
    if not along(s) or any(each.is_scan or not each.along for each in s.reductions):
        return False
    big = streams(s)
    if not by_stride(s.axes, big[0])[-1].along and any(big[0].stride(axis) for axis in across(s)):
        return False
    in_order = not all(each.commutative for each in s.reductions)
    if not in_order and interleaved_rows(s, big):
        return True
    original, all_rows = s.axes, merged(s, by_stride(across(s), big[0]))
    *outer, inner = along(s) if in_order else join_seamless(s, by_stride(along(s), big[0]))
    if all_rows and not in_order and short_odd_rows(s, all_rows, outer, inner, big):
        return True
    if in_order:
        row, width = vectors_along(s, s.merge(*outer, inner), big, original)
        unroll, is_ragged = _in_order(s, row, extent([all_rows])), False
    else:
        vectors, width = vectors_along(s, inner, big, original)
        is_ragged = vectors.extent * width > inner.extent
        unroll = _spread_row(s, s.merge(*outer, vectors), width, big, extent([all_rows]), is_ragged)
    give(s, peel(s, all_rows, ("unroll", unroll), ("thread", max(_BLOCK // s.threads, 1))), "block")
    s.reorder(*across(s), *along(s))
    if keeps_rows(s) and not is_ragged and extent(original) >= WORTH_TAILORING:  # At edges, hints cost what they gain.
        prefetch(s, big)
    return True


def _spread_row(s: Schedule, row: Axis, width: int, big: list[Access], count: int, is_ragged: bool) -> int:
    """Returns how many rows a thread should take at once."""
    loads = [access for access in big if not access.is_store]
    vector = max(width * load_bytes(loads), 4 * len(loads), 1)  # A narrow scalar still takes a whole register.
    waits = rows_wait(s)
    by_choice = clamp(_BYTES // vector, 1, 8)
    others = [load.stride(row) for load in s.loads if load not in loads]
    is_light, has_weights = s.cost <= LIGHT_BODY and all(step == 0 for step in others), any(others)
    is_plain = all(load.stride(row) == width for load in loads) and width * big[0].dtype.itemsize == VECTOR_BYTES
    tailored = count * row.extent * width >= WORTH_TAILORING
    # A quarter more, rather than twice the threads for a row just over a power of two.
    threads = power_of_two_above(ceil_div(row.extent, by_choice + by_choice // 4 * tailored))
    threads = clamp(threads, min(_MIN_LANES, power_of_two_below(row.extent)), _MAX_THREADS)
    cluster = 1
    if waits and threads > _SMALL_BLOCK:
        cluster, threads = _blocks_for(s, ceil_div(row.extent, max(_MORE_BYTES // vector, 1)), tailored)
    elif waits and tailored and is_ragged and threads >= WARP and 2 * by_choice * vector <= _MORE_BYTES:
        threads //= 2  # The steps with an edge cost more, so each thread takes more of the others.
    each = ceil_div(row.extent, cluster * threads)
    in_shared = each * vector > _MOST_BYTES and row.extent * vector <= s.gpu.shared_bytes - 4096 and cluster == 1

    if waits and (each * vector <= _MOST_BYTES or in_shared):
        # Registers limit how many rows a multiprocessor holds, and so how much of their waiting it hides.
        crowded = tailored and cluster > 1 and each * vector <= _MORE_BYTES and threads <= _SMALL_BLOCK
        is_whole = row.extent == each * cluster * threads and each * width > 2 * _UNPACKED
        in_shared |= crowded and is_whole and not (is_light or is_ragged or has_weights)
        each = _cover_row(s, row, each, by_choice, cluster, threads, tailored, in_shared)
        for load in loads:
            s.stage(load, "shared" if in_shared and load.is_plain else "registers")
        if each * width > _UNPACKED:
            s.magic_zero("values")
        if tailored and cluster > 1 and is_light and is_plain:  # Else addresses take registers too.
            spare = _SPARE_REGISTERS + _EDGE_REGISTERS * (is_ragged or s.gpu.capability != 90)
            s.resident(blocks_that_fit(s, max(each * vector, _MORE_BYTES) // 4 + spare))
    elif each * vector <= _MORE_BYTES and each < 2 * by_choice and (count > 1 or threads < WARP):
        each = _cover_row(s, row, each, by_choice, cluster, threads, tailored)
    else:
        _stream_row(s, row, by_choice, cluster, count, vector)
        if width > 4 and not is_ragged and any(each.name == "welford" for each in s.reductions):
            s.factor(next(axis for axis in s.axes if axis.role == "vector"))  # Its lanes then share one count.
        return 1
    plenty = count * row.extent * width >= FILLS_THE_GPU and threads < WARP
    return power_of_two_below(min(_BYTES // 2 // (each * vector), 8)) if plenty else 1


def _stream_row(s: Schedule, row: Axis, unroll: int, cluster: int, count: int, vector: int) -> None:
    # With one large block on each multiprocessor, fewer rows are under way, and the L2 cache has more of each again.
    is_alone = rows_wait(s) and cluster > 1 and s.cost <= LIGHT_BODY and s.gpu.threads_per_sm >= 2 * MAX_THREADS
    steps = peel(
        s, row, ("unroll", unroll), ("cluster", cluster), ("thread", MAX_THREADS if is_alone else _MAX_THREADS)
    )
    if is_alone:
        s.resident(1)
    elif not rows_wait(s):
        slots = s.gpu.multiprocessors * (s.gpu.threads_per_sm // 2 // _MAX_THREADS)
        share_among_blocks(s, steps, count, slots, unroll * _MAX_THREADS * vector)


def _blocks_for(s: Schedule, lanes: int, tailored: bool) -> tuple[int, int]:
    """Blocks and threads for a row that fills this many lanes. More small blocks overlap on a multiprocessor."""
    stays_whole = lanes <= _MAX_THREADS and (not tailored or 8 * lanes > 7 * _MAX_THREADS)
    cluster = 1 if stays_whole else min(ceil_div(lanes, _SMALL_BLOCK), s.gpu.max_cluster)
    threads = ceil_div(lanes, cluster)
    if not tailored:
        return cluster, clamp(power_of_two_above(threads), _SMALL_BLOCK, _MAX_THREADS)
    if _SMALL_BLOCK < threads <= _SMALL_BLOCK + WARP:  # One more warp would let a block less fit.
        return cluster, _SMALL_BLOCK
    return cluster, min(ceil_div(threads, WARP) * WARP, _MAX_THREADS)


def _cover_row(
    s: Schedule, row: Axis, each: int, by_choice: int, cluster: int, threads: int, tailored: bool, tiled: bool = False
) -> int:
    """Returns the vectors that a thread takes. The kernel knows what it can of the length, and still serves many."""
    tight = each > by_choice or tailored
    if tailored and row.extent == each * cluster * threads:
        s.specialize(row)
    elif threads >= WARP:
        each = max(each, by_choice)
    elif not tight:
        each = min(power_of_two_above(each), by_choice)
    outer = [("unroll", each), ("cluster", cluster)]
    cover(s, row, *(reversed(outer) if tiled else outer), ("thread", threads), tight=tight)
    return each


def _in_order(s: Schedule, row: Axis, count: int) -> int:
    """A combiner that is not commutative: each thread takes one run of the row, whole sectors at a time."""
    threads = clamp(power_of_two_below(row.extent // 8), 1, 256)
    blocks = min(row.extent // (threads * 16), s.gpu.multiprocessors * 4 // count)
    if blocks > 1 and not any(each.broadcast_back for each in s.reductions):
        spread, row = s.split(row, parts=blocks, fixed=False)
        s.bind(spread, "block")
    lanes, run = s.split(row, parts=threads)
    s.bind(lanes, "thread")
    peel(s, run, ("unroll", min(4, power_of_two_below(run.extent))))
    return 1
