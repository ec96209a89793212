"""Rows, or pieces of rows, that are too short and odd for vectors.

Mostly a block's rows are one contiguous run, which wide accesses move through shared memory; threads pick their
elements out of that.
"""

from math import gcd

from nvfpy.gpu import LINE_BYTES, VECTOR_BYTES, WARP
from nvfpy.schedule.heuristics.common import (
    FILLS_THE_GPU,
    WORTH_TAILORING,
    along,
    by_stride,
    ceil_div,
    clamp,
    extent,
    is_seamless,
    load_bytes,
    merged,
    order_threads_like,
    peel,
    power_of_two_above,
    power_of_two_below,
    rows_wait,
)
from nvfpy.schedule.heuristics.occupancy import blocks_that_fit, prefetch, share_among_blocks
from nvfpy.schedule.heuristics.vectors import natural_width, vector_width
from nvfpy.schedule.schedule import Access, Axis, Schedule

ROW_PER_LANE = 4 * WARP  # The longest row of which each lane of a warp takes another.
TILED_STATE_BYTES = 8  # The most for each column's accumulators, of which a thread keeps many.
_THREADS = 128
_WORD = 4  # Bytes in a bank of shared memory.
_PICKED = 16  # Elements of a row for each thread.
_BYTES = 64  # In flight for each thread.
_MAX_STAGED = 4
_SHORT = 512  # Misaligned rows shorter than this are mostly edge.
_FEWEST_IN_A_STEP = 1 << 14  # Elements. They fill several tiles.
_REGISTERS = 64


def short_odd_rows(s: Schedule, all_rows: Axis, outer: list[Axis], inner: Axis, big: list[Access]) -> bool:
    """Schedule reductions along such rows, or along rows in many such pieces, as a channel has over a batch."""
    elements, waits = extent([all_rows, *outer, inner]), rows_wait(s)
    if outer:
        suits = not waits and elements >= WORTH_TAILORING and all_rows.extent * inner.extent >= _FEWEST_IN_A_STEP
        suits = suits and inner.extent < _SHORT and are_odd_runs(all_rows, inner, big, VECTOR_BYTES)
    else:
        fewest = FILLS_THE_GPU // 16 if inner.extent <= ROW_PER_LANE else 4 * FILLS_THE_GPU  # Each length is a kernel.
        suits = inner.extent <= (_SHORT if waits else ROW_PER_LANE) and elements >= fewest
        suits = suits and are_odd_runs(all_rows, inner, big)
    if not suits:
        return False
    _, at_once, each, _ = _tile_for(inner, big)
    tile_bytes = at_once * each * inner.extent * sum(access.dtype.itemsize for access in big)
    if tile_bytes > s.gpu.shared_bytes // (8 if outer else 2):  # A walk has two, and needs company.
        return False
    pieces = merged(s, outer)
    s.bind(tiles := through_shared_memory(s, all_rows, inner, big), "block")
    if pieces:
        slots = s.gpu.multiprocessors * blocks_that_fit(s, _REGISTERS)
        share_among_blocks(s, pieces, tiles.extent, slots, s.threads * _BYTES)
        walk = next(axis for axis in s.axes if axis.role == "serial")
        if s.loads_ahead(walk):
            s.rotate(walk)
        s.alternate(walk)
    elif waits and elements >= WORTH_TAILORING:
        prefetch(s, big)
    return True


def interleaved_rows(s: Schedule, big: list[Access]) -> bool:
    """Schedule reductions along rows that take turns in memory, a few elements each, as groups of channels do.

    Lanes take neighbouring rows, so that a warp reads whole lines.
    """
    if len(along(s)) < 2 or extent(along(s)) < 2 * _SHORT or extent(s.axes) < FILLS_THE_GPU or rows_wait(s):
        return False
    *slower, inner = by_stride(s.axes, big[0])
    is_short = inner.along and big[0].stride(inner) == 1 and inner.extent * big[0].dtype.itemsize <= LINE_BYTES // 2
    if not is_short or slower[-1].along or not is_seamless(big[0], slower[-1], inner):
        return False
    width = natural_width(big[0], inner, vector_width(s, big, inner))
    *batches, rows = [axis for axis in slower if not axis.along]
    pieces = s.merge(*[axis for axis in slower if axis.along])
    s.bind(s.vectorize(inner, width), "thread")
    strips = peel(s, rows, ("thread", min(rows.extent, power_of_two_below(2 * WARP // s.threads))))
    depth, unroll = power_of_two_below(2 * _THREADS // s.threads), clamp(_BYTES // (width * load_bytes(big)), 1, 8)
    steps = peel(s, pieces, ("unroll", unroll), ("thread", depth))
    s.bind(results := s.merge(*batches, strips), "block")
    slots = s.gpu.multiprocessors * blocks_that_fit(s, _REGISTERS // 2)
    share_among_blocks(s, steps, results.extent, slots, s.threads * unroll * width * load_bytes(big))
    order_threads_like(s, big[0])
    return True


def are_odd_runs(all_rows: Axis, row: Axis, big: list[Access], narrower_than: int = VECTOR_BYTES // 2) -> bool:
    """Whether the rows lie end to end in every array, and their own vectors would have too few bytes."""
    contiguous = all(each.is_plain and each.stride(row) == 1 and is_seamless(each, all_rows, row) for each in big)
    widest = natural_width(big[0], row, VECTOR_BYTES) * big[0].dtype.itemsize
    return contiguous and widest < narrower_than and len(big) <= _MAX_STAGED


def through_shared_memory(s: Schedule, all_rows: Axis, row: Axis, big: list[Access]) -> Axis:
    """Returns the axis that counts tiles.

    To spare bank conflicts, the lanes of a warp take one row together, or rows an odd number of whole words apart.
    """
    row_per_warp, (sharing, at_once, each, neighbours) = row.extent > ROW_PER_LANE, _tile_for(row, big)
    s.specialize(row)
    s.unroll(peel(s, row, ("thread", sharing)))
    tiles, tile = s.split(all_rows, at_once * each)
    s.unroll(peel(s, tile, ("thread", at_once), ("unroll", neighbours)))
    counts_rows = tiles.along
    s.reorder(*sorted(s.axes, key=lambda axis: (axis.along == counts_rows) != row_per_warp))
    for access in big:
        s.stage(access, "shared")
    return tiles


def _tile_for(row: Axis, big: list[Access]) -> tuple[int, int, int, int]:
    """The threads that share a row; the rows that threads take at once; those of one thread, and its neighbours."""
    row_per_warp = row.extent > ROW_PER_LANE
    neighbours = 1 if row_per_warp else _WORD // gcd(_WORD, row.extent * big[0].dtype.itemsize)
    sharing = WARP if row_per_warp else power_of_two_above(ceil_div(row.extent, _PICKED))
    whole_vectors = VECTOR_BYTES // min(access.dtype.itemsize for access in big)
    at_once = max(_THREADS // sharing, whole_vectors if row_per_warp else WARP)
    each = max(power_of_two_below(_BYTES // (ceil_div(row.extent, sharing) * load_bytes(big))), neighbours)
    return sharing, at_once, each, neighbours
