"""Rows, or segments of rows, that are too short and odd for vectors.

Usually a block's rows are one contiguous run. Wide accesses copy that run through shared memory, and each thread
takes its own elements from there.
"""

from collections import Counter
from math import gcd
from typing import NamedTuple

from nvfpy.gpu import BANK_BYTES, BANKS, LINE_BYTES, VECTOR_BYTES
from nvfpy.schedule.heuristics.layout import (
    along,
    by_stride,
    element_bytes,
    extent,
    is_seamless,
    load_bytes,
    serial_axis,
)
from nvfpy.schedule.heuristics.moves import merged, order_threads_like, peel
from nvfpy.schedule.heuristics.occupancy import block_slots, prefetch, share_among_blocks
from nvfpy.schedule.heuristics.vectors import natural_width, vector_width
from nvfpy.schedule.heuristics.work import fills_gpu, is_worth_tailoring, outgrows_cache, rows_wait
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def short_odd_rows(s: Schedule, all_rows: Axis, outer: list[Axis], inner: Axis, big: list[Access]) -> bool:
    """Schedule reductions along such rows, or along rows made of many such segments, like a channel over a batch."""
    tuning, general = s.gpu.tuning.short_rows, s.gpu.tuning.general
    elements, waits = extent([all_rows, *outer, inner]), rows_wait(s)
    if outer:
        suits = not waits and is_worth_tailoring(s, elements) and extent([all_rows, inner]) >= tuning.min_step_elements
        suits = suits and inner.extent < tuning.max_length and are_odd_runs(s, all_rows, inner, big, VECTOR_BYTES)
    else:
        is_large, is_short = fills_gpu(s, elements), inner.extent <= tuning.row_per_lane
        suits = elements >= tuning.min_elements if is_short else is_large and waits
        suits = suits and inner.extent <= tuning.max_length
        # Half-width vectors are no match for a tile that needs no more than shuffles, or spares a scan's.
        is_shuffled = is_large and is_short and (s.reductions[0].is_scan or _sharing(s, inner, big)[1])
        suits = suits and are_odd_runs(s, all_rows, inner, big, VECTOR_BYTES if is_shuffled else VECTOR_BYTES // 2)
    if not suits:
        return False
    shape = _tile_for(s, inner, big)
    tile_bytes = shape.at_once * shape.each * inner.extent * element_bytes(big)
    if tile_bytes > s.gpu.shared_bytes // (tuning.min_looped_tiles if outer else tuning.min_tiles):
        return False
    segments = merged(s, outer)
    s.bind(tiles := through_shared_memory(s, all_rows, inner, big), "block")
    if segments:
        step_bytes = s.threads * general.bytes_in_flight
        share_among_blocks(s, segments, tiles.extent, block_slots(s, general.registers), step_bytes)
        walk = serial_axis(s)
        if s.loads_ahead(walk):
            s.rotate(walk)
        s.alternate(walk)
    elif waits:
        for load in (load for load in s.loads if load not in big):  # Else each sweep would load a mask anew.
            s.stage(load, "registers")
        if outgrows_cache(s, elements, big):
            prefetch(s, big)
    return True


def interleaved_rows(s: Schedule, big: list[Access]) -> bool:
    """Schedule reductions along rows that interleave in memory, a few elements each, as groups of channels do.

    Lanes take neighbouring rows, so that a warp reads whole lines.
    """
    general, is_long_enough = s.gpu.tuning.general, extent(along(s)) >= s.gpu.tuning.short_rows.min_interleaved_length
    if len(along(s)) < 2 or not is_long_enough or not fills_gpu(s, extent(s.axes)) or rows_wait(s):
        return False
    *slower, inner = by_stride(s.axes, big[0])
    is_short = inner.along and big[0].stride(inner) == 1 and inner.extent * big[0].dtype.itemsize <= LINE_BYTES // 2
    if not is_short or slower[-1].along or not is_seamless(big[0], slower[-1], inner):
        return False
    width = natural_width(big[0], inner, vector_width(s, big, inner))
    *batches, rows = [axis for axis in slower if not axis.along]
    segments = s.merge(*[axis for axis in slower if axis.along])
    s.bind(s.vectorize(inner, width), "thread")
    strips = peel(s, rows, ("thread", min(rows.extent, power_of_two_below(2 * s.gpu.warp // s.threads))))
    depth, vector_bytes = power_of_two_below(general.medium_block // s.threads), width * load_bytes(big)
    unroll = clamp(general.bytes_in_flight // vector_bytes, 1, general.max_unroll)
    steps = peel(s, segments, ("unroll", unroll), ("thread", depth))
    s.bind(results := s.merge(*batches, strips), "block")
    share_among_blocks(
        s, steps, results.extent, block_slots(s, general.registers // 2), s.threads * unroll * vector_bytes
    )
    order_threads_like(s, big[0])
    return True


def are_odd_runs(s: Schedule, all_rows: Axis, row: Axis, big: list[Access], below: int = VECTOR_BYTES // 2) -> bool:
    """Whether the rows lie end to end in every array, and their own vectors would be `below` so many bytes."""
    contiguous = all(each.is_plain and each.stride(row) == 1 and is_seamless(each, all_rows, row) for each in big)
    widest = natural_width(big[0], row, VECTOR_BYTES) * big[0].dtype.itemsize
    return contiguous and widest < below and len(big) <= s.gpu.tuning.general.max_staged


class _Tile(NamedTuple):
    sharing: int  # Threads that share a row,
    in_warp: bool  # which are neighbouring lanes, or else in different warps.
    at_once: int  # Rows that a block's threads take at once.
    each: int  # Rows of each thread,
    neighbours: int  # and how many of those are neighbours.


def through_shared_memory(s: Schedule, all_rows: Axis, row: Axis, big: list[Access]) -> Axis:
    """Stage tiles of whole rows in shared memory. Returns the axis that counts tiles."""
    shape = _tile_for(s, row, big)
    s.specialize(row)
    s.unroll(peel(s, row, ("thread", shape.sharing)))
    tiles, tile = s.split(all_rows, shape.at_once * shape.each)
    s.unroll(peel(s, tile, ("thread", shape.at_once), ("unroll", shape.neighbours)))
    counts_rows = tiles.along
    s.reorder(*sorted(s.axes, key=lambda axis: (axis.along == counts_rows) != shape.in_warp))
    for access in big:
        s.stage(access, "shared")
    return tiles


def _tile_for(s: Schedule, row: Axis, big: list[Access]) -> _Tile:
    """Neighbouring lanes take one row together, or else rows that are an odd number of whole words apart."""
    general, (sharing, in_warp) = s.gpu.tuning.general, _sharing(s, row, big)
    if in_warp:
        fewest, neighbours = VECTOR_BYTES // min(access.dtype.itemsize for access in big), 1
    else:
        fewest, neighbours = s.gpu.warp, BANK_BYTES // gcd(BANK_BYTES, row.extent * big[0].dtype.itemsize)
    row_bytes = ceil_div(row.extent, sharing) * load_bytes(big)  # Of one thread.
    each = power_of_two_below(general.bytes_in_flight // row_bytes) if fills_gpu(s, extent(s.axes)) else 1
    each = max(each, neighbours)
    return _Tile(sharing, in_warp, max(general.small_block // sharing, fewest), each, neighbours)


def _sharing(s: Schedule, row: Axis, big: list[Access]) -> tuple[int, bool]:
    """How many threads share a row, and whether they are neighbouring lanes.

    Those need only shuffles, but may crowd the banks. Both costs are counted in accesses to the tile for each element.
    """
    tuning, warp, length, itemsize = s.gpu.tuning.short_rows, s.gpu.warp, row.extent, big[0].dtype.itemsize
    apart = power_of_two_above(ceil_div(length, tuning.elements))
    usual = (warp, True) if length > tuning.row_per_lane else (apart, False)
    if along(s) != [row] or any(each.is_scan or not each.along for each in s.reductions) or apart == 1:
        return usual
    if not rows_wait(s):
        return (1, False) if length * load_bytes(big) <= tuning.whole_row_bytes else usual
    if not fills_gpu(s, extent(s.axes)):  # Lanes along a row save instructions, which only large stages are short of.
        return usual

    across_lanes = 1 if length % 2 and itemsize <= BANK_BYTES else tuning.even_row_cost

    def cost(choice: tuple[int, bool]) -> float:
        threads, in_warp = choice
        conflicts = _bank_conflicts(warp, threads, length, itemsize) if in_warp else across_lanes
        return conflicts + (tuning.shuffle_cost if in_warp else tuning.exchange_cost) / ceil_div(length, threads)

    most = clamp(s.gpu.tuning.general.bytes_in_flight // load_bytes(big), 1, tuning.max_elements)
    lanes = [1 << power for power in range(1, warp.bit_length()) if most << power >= length]
    return min([usual, *((count, True) for count in lanes)], key=cost)


def _bank_conflicts(warp: int, lanes: int, length: int, itemsize: int) -> float:
    """How many times as long a warp takes to read a tile, with so many lanes along each row, as without conflicts."""
    offsets = [(lane // lanes * length + lane % lanes) * itemsize for lane in range(warp)]
    words = {(offset + byte) // BANK_BYTES for offset in offsets for byte in range(itemsize)}
    return max(Counter(word % BANKS for word in words).values()) / ceil_div(len(words), BANKS)
