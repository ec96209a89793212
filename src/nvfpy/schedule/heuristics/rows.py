"""Reductions along rows that are contiguous in memory."""

from __future__ import annotations

from nvfpy.schedule.heuristics.common import (
    across,
    along,
    by_stride,
    can_align,
    ceil_div,
    cover,
    give,
    join_seamless,
    merged,
    natural_width,
    peel,
    power_of_two_above,
    share_among_blocks,
    streams,
    vector_width,
)
from nvfpy.schedule.schedule import Access, Axis, Schedule

BLOCK = 128
KEPT_BYTES = 64
MAX_KEPT_BYTES = 128
MAX_THREADS = 512


def rows(s: Schedule) -> bool:
    if not s.reductions or any(each.is_scan or not each.commutative or not each.along for each in s.reductions):
        return False
    big = streams(s)
    main = max(big, key=lambda access: access.bytes)
    if by_stride(s.axes, main)[-1] not in along(s):
        return False
    row, width = vectors_of_a_row(s, main, big)
    loads = [access for access in big if not access.is_store]
    vector_bytes = max(sum(width * load.dtype.itemsize for load in loads), 1)
    all_rows = merged(s, by_stride(across(s), main))
    count = all_rows.extent if all_rows else 1
    waits = any(each.broadcast_back for each in s.reductions)
    threads = min(power_of_two_above(ceil_div(row.extent, max(KEPT_BYTES // vector_bytes, 1))), MAX_THREADS)
    cluster = 1
    while waits and cluster < s.gpu.max_cluster and row.extent * vector_bytes > cluster * threads * MAX_KEPT_BYTES:
        cluster *= 2
    each = ceil_div(row.extent, cluster * threads)
    if each * vector_bytes <= (2 if waits else 1) * MAX_KEPT_BYTES:
        cover(s, row, ("cluster", cluster), ("unroll", each), ("thread", threads))
        for load in loads:
            s.stage(load, "registers")
        if each * width > 32:
            s.magic_zero("values")
    else:
        steps = peel(s, peel(s, row, threads, "thread"), 4, "unroll")
        assert steps is not None
        blocks = min(s.gpu.multiprocessors * 2 // count, steps.extent)
        if blocks > 1 and not waits:
            share_among_blocks(s, steps, blocks)
    give(s, peel(s, all_rows, max(BLOCK // threads, 1), "thread"), "block")
    s.reorder(*across(s), *along(s))
    return True


def vectors_of_a_row(s: Schedule, main: Access, big: list[Access]) -> tuple[Axis, int]:
    original = s.axes
    *outer, inner = join_seamless(s, by_stride(along(s), main))
    width = vector_width(big, inner)
    if natural_width(main, inner, width) < width:
        if can_align(s, inner, main, original, width):
            inner = s.align(inner, main, width)
        else:
            width = natural_width(main, inner, width)
    return s.merge(*outer, s.vectorize(inner, width)), width
