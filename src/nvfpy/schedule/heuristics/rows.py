"""Reductions along rows that are contiguous in memory.

A row that is needed again stays on chip: in the registers of part of a warp, a block or a cluster, and in shared
memory where there are no clusters. A longer one is read again. Rows that are only reduced are streamed, by as many
blocks as it takes to fill the GPU.
"""

from __future__ import annotations

from math import gcd

from nvfpy.gpu import VECTOR_BYTES, WARP
from nvfpy.schedule.heuristics.common import (
    FILLS_THE_GPU,
    WORTH_TAILORING,
    across,
    along,
    by_stride,
    ceil_div,
    clamp,
    cover,
    extent,
    give,
    is_seamless,
    join_seamless,
    load_bytes,
    merged,
    natural_width,
    peel,
    power_of_two_above,
    power_of_two_below,
    share_among_blocks,
    streams,
    vectors_along,
)
from nvfpy.schedule.schedule import Access, Axis, Schedule

_BLOCK = 128  # Threads, where a row needs no more.
_MAX_THREADS = 512
_CLUSTER_THREADS = 256
_MIN_LANES = 8  # Their vectors make one whole 128-byte line.
_BYTES = 64  # What a thread holds, or has in flight, by choice;
_MORE_BYTES = 128  # before a row takes more blocks;
_MOST_BYTES = 256  # and at all.
_UNPACKED = 16  # Elements that a thread can keep as floats without losing occupancy.
_WORD = 4  # Bytes in a bank of shared memory.
_PICKED = 16  # Elements of a row that one thread picks out of a shared tile.
_SHORT = 512  # Misaligned rows shorter than this are mostly edge.


def rows(s: Schedule) -> bool:
    if not along(s) or any(each.is_scan or not each.along for each in s.reductions):
        return False
    big = streams(s)
    if not by_stride(s.axes, big[0])[-1].along and any(big[0].stride(axis) for axis in across(s)):
        return False
    in_order = not all(each.commutative for each in s.reductions)
    original, all_rows = s.axes, merged(s, by_stride(across(s), big[0]))
    *outer, inner = along(s) if in_order else join_seamless(s, by_stride(along(s), big[0]))
    if not (outer or in_order) and all_rows and _is_short_and_odd(all_rows, inner, big):
        _through_shared_memory(s, all_rows, inner, big)
        return True
    if in_order:
        row, width = vectors_along(s, s.merge(*outer, inner), big, original)
        unroll = _in_order(s, row, extent([all_rows]))
    else:
        vectors, width = vectors_along(s, inner, big, original)
        unroll = _spread_row(s, s.merge(*outer, vectors), width, big, extent([all_rows]))
    give(s, peel(s, all_rows, ("unroll", unroll), ("thread", max(_BLOCK // s.threads, 1))), "block")
    s.reorder(*across(s), *along(s))
    return True


def _spread_row(s: Schedule, row: Axis, width: int, big: list[Access], count: int) -> int:
    """Returns how many rows a thread should take at once."""
    loads = [access for access in big if not access.is_store]
    vector = max(width * load_bytes(loads), 4 * len(loads), 1)  # A narrow scalar still takes a whole register.
    waits = any(each.broadcast_back for each in s.reductions)
    by_choice = clamp(_BYTES // vector, 1, 8)
    tailored = count * row.extent * width >= WORTH_TAILORING
    # A quarter more, rather than twice the threads for a row just over a power of two.
    threads = power_of_two_above(ceil_div(row.extent, by_choice + by_choice // 4 * tailored))
    threads = clamp(threads, min(_MIN_LANES, power_of_two_below(row.extent)), _MAX_THREADS)
    cluster = 1
    if waits and row.extent * vector > threads * _MORE_BYTES and s.gpu.max_cluster > 1:
        cluster, threads = _cluster_for(s, row.extent * vector)
    each = ceil_div(row.extent, cluster * threads)
    in_shared = each * vector > _MOST_BYTES and row.extent * vector <= s.gpu.shared_bytes - 4096 and cluster == 1

    if waits and (each * vector <= _MOST_BYTES or in_shared):
        each = _cover_row(s, row, each, by_choice, cluster, threads, tailored)
        for load in loads:
            s.stage(load, "shared" if in_shared and load.is_plain else "registers")
        if each * width > _UNPACKED:
            s.magic_zero("values")
    elif each * vector <= _MORE_BYTES and each < 2 * by_choice and (count > 1 or threads < WARP):
        each = _cover_row(s, row, each, by_choice, cluster, threads, tailored)
    else:
        steps = peel(s, row, ("unroll", by_choice), ("cluster", cluster), ("thread", _MAX_THREADS))
        if not waits:
            slots = s.gpu.multiprocessors * (s.gpu.threads_per_sm // 2 // _MAX_THREADS)
            share_among_blocks(s, steps, count, slots, by_choice * _MAX_THREADS * vector)
        return 1
    plenty = count * row.extent * width >= FILLS_THE_GPU and threads < WARP
    return power_of_two_below(min(_BYTES // 2 // (each * vector), 8)) if plenty else 1


def _cluster_for(s: Schedule, row_bytes: int) -> tuple[int, int]:
    """Blocks and threads for a row. Small blocks are better, since more of them overlap on a multiprocessor."""
    threads = _CLUSTER_THREADS
    while threads < _MAX_THREADS and row_bytes > s.gpu.max_cluster * threads * _MORE_BYTES:
        threads *= 2
    return min(ceil_div(row_bytes, threads * _MORE_BYTES), s.gpu.max_cluster), threads


def _cover_row(s: Schedule, row: Axis, each: int, by_choice: int, cluster: int, threads: int, tailored: bool) -> int:
    """Returns the vectors that a thread takes. The kernel knows what it can of the length, and still serves many."""
    tight = each > by_choice or tailored
    if tailored and row.extent == each * cluster * threads:
        s.specialize(row)
    elif threads >= WARP:
        each = max(each, by_choice)
    elif not tight:
        each = min(power_of_two_above(each), by_choice)
    cover(s, row, ("unroll", each), ("cluster", cluster), ("thread", threads), tight=tight)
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


def _is_short_and_odd(all_rows: Axis, row: Axis, big: list[Access]) -> bool:
    fewest = FILLS_THE_GPU // 16 if row.extent <= 4 * WARP else 4 * FILLS_THE_GPU  # Each length takes a kernel.
    if row.extent >= _SHORT or all_rows.extent * row.extent < fewest or len(big) > 4:
        return False
    contiguous = all(
        access.is_plain and access.stride(row) == 1 and is_seamless(access, all_rows, row) for access in big
    )
    return contiguous and natural_width(big[0], row, VECTOR_BYTES) * big[0].dtype.itemsize < VECTOR_BYTES // 2


def _through_shared_memory(s: Schedule, all_rows: Axis, row: Axis, big: list[Access]) -> None:
    """A block's rows are one contiguous run: copy it with wide accesses, and pick the rows out of shared memory.

    To spare bank conflicts, the lanes of a warp take either one row together or a row each.
    """
    row_per_warp = row.extent > 4 * WARP
    # Lanes meet in no bank if they are an odd number of whole words apart, which takes neighbouring rows.
    together = 1 if row_per_warp else _WORD // gcd(_WORD, row.extent * big[0].dtype.itemsize)
    sharing = WARP if row_per_warp else power_of_two_above(ceil_div(row.extent, _PICKED))
    each = ceil_div(row.extent, sharing)
    whole_vectors = VECTOR_BYTES // min(access.dtype.itemsize for access in big)
    at_once = max(_BLOCK // sharing, whole_vectors if row_per_warp else WARP)
    s.specialize(row)
    s.unroll(peel(s, row, ("thread", sharing)))
    tiles, tile = s.split(all_rows, at_once * max(power_of_two_below(_BYTES // (each * load_bytes(big))), together))
    s.unroll(peel(s, tile, ("thread", at_once), ("unroll", together)))
    s.bind(tiles, "block")
    s.reorder(*(across(s) + along(s) if row_per_warp else along(s) + across(s)))
    for access in big:
        s.stage(access, "shared")
