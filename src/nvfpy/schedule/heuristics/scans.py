"""Scans, in one pass: a block walks a row and carries its total along, or the blocks of a long row look back."""

from nvfpy.gpu import WARP
from nvfpy.schedule.heuristics.common import (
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
    load_bytes,
    merged,
    peel,
    power_of_two_above,
    streams,
)
from nvfpy.schedule.heuristics.occupancy import prefetch
from nvfpy.schedule.heuristics.vectors import natural_width, vector_width, vectors_along
from nvfpy.schedule.schedule import Axis, Schedule

_BLOCK = 128
_THREADS = 512
_BYTES = 64  # In flight for each thread.
_LOOK_BACK_BYTES = 160  # Of 4-byte states that a thread holds while its block waits for others: all that fit
_LOOK_BACK_THREADS = 256  # in the registers of blocks of this size,
_RESIDENT = 4  # with this many on a multiprocessor.
_STRIP = 8  # The fewest lanes across columns: their vectors make one line.
_TALL = 1 << 12  # Rows. One block takes longer over more than several that wait for each other.
_STEPS = 4  # A row of fewer is not worth sharing among blocks.


def scans(s: Schedule) -> bool:
    if not any(each.is_scan for each in s.reductions):
        return False
    big, original = streams(s), s.axes
    contiguous = by_stride(s.axes, big[0])[-1].along
    row, kept = s.merge(*along(s)), join_seamless(s, by_stride(across(s), big[0]))
    if not contiguous and kept:
        width = natural_width(big[0], kept[-1], vector_width(s, big, kept[-1]))
        _down_columns(s, row, kept, width, clamp(_BYTES // (width * load_bytes(big)), 1, 16))
        return True
    length = row.extent
    row, width = vectors_along(s, row, big, original)
    all_rows, state_bytes = merged(s, kept), sum(each.state_bytes for each in s.reductions)
    unroll = clamp(_BYTES // (width * max(load_bytes(big), state_bytes // 2)), 1, 4)
    threads = clamp(power_of_two_above(ceil_div(row.extent, unroll)), min(8, power_of_two_above(row.extent)), _THREADS)
    if row.extent <= threads * unroll:
        cover(s, row, ("unroll", ceil_div(row.extent, threads)), ("thread", threads))
    elif row.extent >= _STEPS * threads * unroll and extent([all_rows]) < 8 * s.gpu.multiprocessors:
        beside = 64 if state_bytes > 4 else 32 if row.extent * width > length else 0  # For wide states, or for edges.
        held = clamp((_LOOK_BACK_BYTES - beside) // (width * max(load_bytes(big), state_bytes)), 1, 10)
        s.bind(_in_warps(s, row, held, _LOOK_BACK_THREADS), "block")
        s.resident(_RESIDENT - (s.gpu.capability != 90))  # Code for other GPUs takes a few more registers.
        if extent(original) >= WORTH_TAILORING:
            prefetch(s, big, lead=1.5)  # A late load holds up every block after its own.
    else:
        _in_warps(s, row, unroll, threads)
    give(s, peel(s, all_rows, ("thread", max(_BLOCK // s.threads, 1))), "block")
    s.reorder(*across(s), *along(s))
    return True


def _in_warps(s: Schedule, row: Axis, unroll: int, threads: int) -> Axis:
    """Each warp takes one stretch of the row, so that warps exchange one state rather than one for each vector."""
    return peel(s, row, ("thread", threads // WARP), ("unroll", unroll), ("thread", WARP))


def _down_columns(s: Schedule, row: Axis, kept: list[Axis], width: int, unroll: int) -> None:
    """Lanes take neighbouring columns. Where those are too few to fill the GPU, threads also share a column."""
    vectors = s.merge(*kept[:-1], s.vectorize(kept[-1], width))
    strips = ceil_div(vectors.extent, _STRIP)
    if strips <= s.gpu.multiprocessors:  # Few blocks need more in flight.
        unroll *= 2
    if 2 * strips <= s.gpu.multiprocessors and row.extent >= _TALL:
        lanes = min(power_of_two_above(vectors.extent), _STRIP)  # Blocks share the columns too, and look back.
        tall = peel(s, row, ("thread", _LOOK_BACK_THREADS // lanes), ("unroll", min(unroll * 3 // 2, 32)))
        s.bind(tall, "block")
        s.bind(peel(s, vectors, ("thread", lanes)), "block")
        s.reorder(*along(s), *across(s))
        return
    wanted = ceil_div(s.gpu.multiprocessors * s.gpu.threads_per_sm // 2, vectors.extent)
    depth = min(power_of_two_above(wanted), power_of_two_above(ceil_div(row.extent, unroll)), _THREADS // 16)
    s.bind(peel(s, vectors, ("thread", max(_BLOCK // depth, _STRIP))), "block")
    peel(s, row, ("thread", depth), ("unroll", min(unroll, power_of_two_above(row.extent))))
    s.reorder(*along(s), *across(s))
