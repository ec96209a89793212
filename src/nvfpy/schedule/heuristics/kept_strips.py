"""Columns that are used twice: a block or a cluster keeps a strip of them, if they fit in its registers."""

from nvfpy.gpu import LINE_BYTES, REGISTER_BYTES, SECTOR_BYTES, VECTOR_BYTES
from nvfpy.schedule.heuristics.layout import (
    extent,
    load_bytes,
)
from nvfpy.schedule.heuristics.moves import cover, peel
from nvfpy.schedule.heuristics.strips import Strips
from nvfpy.schedule.heuristics.work import (
    accumulator_bytes,
    fills_gpu,
    is_worth_tailoring,
)
from nvfpy.schedule.rounding import ceil_div, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def keep_strips(s: Schedule, strips: Strips, down: Axis, big: list[Access]) -> None:
    general, elements, height = s.gpu.tuning.general, extent(s.axes), down.extent
    vector = max(strips.width * load_bytes(big), REGISTER_BYTES)
    lanes, threads, most = _widest_strip(s, strips, height, strips.width * big[0].dtype.itemsize, vector)
    share = max(elements // (s.gpu.multiprocessors * general.large_block), general.few_elements)  # Of a thread.
    preferred = min(ceil_div(share, strips.width), general.max_unroll, most)
    depth = ceil_div(height, preferred)
    depth = min(depth if lanes >= s.gpu.warp else power_of_two_above(depth), max(threads // lanes, 1))
    block = general.medium_block if fills_gpu(s, elements) else general.small_block
    lanes = max(lanes, min(power_of_two_below(block // depth), power_of_two_above(strips.vectors)))
    spare = power_of_two_below(s.gpu.multiprocessors // ceil_div(strips.vectors, lanes))  # For each strip.
    cluster = max(ceil_div(height, depth * most), min(height // (depth * preferred), spare))
    cluster = min(power_of_two_above(cluster), s.gpu.max_cluster)
    each = ceil_div(height, depth * cluster)
    if each <= most:
        if height == each * cluster * depth:
            s.specialize(down)
        cover(s, down, ("unroll", each), ("cluster", cluster), ("thread", depth), tight=True)
        if each * vector > general.bytes_in_flight:
            s.magic_zero("values")
        for load in big:
            if not load.is_store:
                s.stage(load, "registers")
    else:
        peel(s, down, ("cluster", cluster), ("unroll", max(most // 2, 1)), ("thread", depth))
    strips.bind_lanes(lanes)


def _widest_strip(s: Schedule, strips: Strips, height: int, main_bytes: int, vector: int) -> tuple[int, int, int]:
    """The lanes across a strip, the most threads of a block, and the most vectors of a thread.

    Wide strips suit the memory, above all if they start within sectors. Narrow ones fit in a cluster if the columns are
    tall, and give a small array more blocks.
    """
    tuning, general, elements = s.gpu.tuning.columns, s.gpu.tuning.general, extent(s.axes)
    lines, widest = 1, s.gpu.warp
    if is_worth_tailoring(s, elements * tuning.wide_strip_discount):
        lines, widest = tuning.wide_strip_lines * (1 if main_bytes == VECTOR_BYTES else 2), tuning.max_strip_lanes
    lanes = min(max(lines * LINE_BYTES // main_bytes, 1), power_of_two_above(strips.run), widest)
    threads = min(general.large_block, power_of_two_below(tuning.exchange_bytes // accumulator_bytes(s)))
    fits_medium_blocks = height * 2 * SECTOR_BYTES <= general.medium_block * general.kept_bytes * s.gpu.max_cluster
    if fits_medium_blocks and (accumulator_bytes(s) > tuning.small_state_bytes or not fills_gpu(s, elements)):
        threads = min(threads, general.medium_block)
    most = max(general.kept_bytes // vector, 1)
    if main_bytes < REGISTER_BYTES and s.gpu.warp * height > threads * most * s.gpu.max_cluster:
        # Less than a warp of narrow scalars would cost more than the registers do.
        lanes, most = min(lanes, s.gpu.warp), max(s.gpu.tuning.rows.max_kept_bytes // vector, 1)
    while lanes * main_bytes > SECTOR_BYTES:
        blocks = ceil_div(lanes * height, threads * most)  # That one strip needs.
        if blocks <= s.gpu.max_cluster and 2 * blocks * ceil_div(strips.vectors, lanes) > s.gpu.multiprocessors:
            break
        lanes //= 2
    return lanes, threads, most
