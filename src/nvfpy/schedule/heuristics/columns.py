"""Reductions across memory: neighbouring lanes take neighbouring columns, and each column is one row of the stage.

If the results are needed again, a block or a cluster keeps a strip of whole columns in its registers.
"""

from nvfpy.gpu import LINE_BYTES, REGISTER_BYTES, SECTOR_BYTES, VECTOR_BYTES
from nvfpy.schedule.heuristics.layout import (
    across,
    along,
    by_stride,
    extent,
    extent_of,
    load_bytes,
    serial_axis,
    streams,
)
from nvfpy.schedule.heuristics.moves import cover, join_seamless, peel, transpose_uncoalesced
from nvfpy.schedule.heuristics.occupancy import block_slots, prefetch, share_among_blocks
from nvfpy.schedule.heuristics.short_rows import are_odd_runs, through_shared_memory
from nvfpy.schedule.heuristics.vectors import (
    can_distribute,
    distribute_cyclically,
    main_access,
    natural_width,
    vector_width,
)
from nvfpy.schedule.heuristics.work import is_worth_tailoring, keeps_rows, rows_wait
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def columns(s: Schedule) -> bool:
    are_plain = all(each.along and each.commutative and not each.is_scan for each in s.reductions)
    if not (along(s) and across(s) and are_plain):
        return False
    tuning, general = s.gpu.tuning.columns, s.gpu.tuning.general
    big, original = streams(s), s.axes
    *outer, inner = join_seamless(s, by_stride(across(s), big[0]))
    down = s.merge(*by_stride(along(s), big[0]))
    if not outer and _is_narrow_and_odd(s, down, inner, big):
        steps = through_shared_memory(s, down, inner, big)
        s.across_blocks("second_kernel")
        share_among_blocks(s, steps, 1, block_slots(s, general.registers), 0)
        if s.loads_ahead(walk := serial_axis(s)):
            s.rotate(walk)
        return True
    state_bytes = sum(each.state_bytes for each in s.reductions)
    width = min(vector_width(s, big, inner), power_of_two_below(tuning.max_state_bytes // state_bytes))
    main, waits = main_access(big, inner), rows_wait(s)
    partials = 2 * width * state_bytes  # Bytes that cyclic rows write and read again for each column.
    ratio = tuning.cyclic_store_ratio if main.is_store else tuning.cyclic_load_ratio
    is_tall = down.extent >= partials * ratio // sum(access.dtype.itemsize for access in big)
    if is_cyclic := is_tall and not (outer or waits) and can_distribute(s, down, inner, main, original, width):
        down, inner = distribute_cyclically(s, down, inner, main, width)
    else:
        width = _usable_width(s, big, outer, inner, down, width)
    vector, is_realigned = width * load_bytes(big), not is_cyclic and big[0].alignment(inner) < width
    vectors = s.vectorize(inner, width)
    if waits:
        strips = _keep_strips(s, vectors, down, width * big[0].dtype.itemsize, max(vector, REGISTER_BYTES))
        for load in big if not any(axis.role == "serial" for axis in along(s)) else ():
            if not load.is_store:
                s.stage(load, "registers")
    else:
        # Realigned loads overlap, so it takes more of them to keep as many bytes in flight.
        in_flight = general.bytes_in_flight * (2 if is_realigned and len(big) == 1 else 1)
        strips = _stream(s, vectors, down, vector, extent(outer) * (width if is_cyclic else 1), in_flight)
    for axis in (*outer, *strips):
        s.bind(axis, "block")
    s.reorder(*[axis for axis in (*along(s), *across(s)) if axis.role != "block"])
    blocks = [axis for axis in s.axes if axis.role == "block"]
    s.reorder(*outer, *(axis for axis in blocks if axis.along), *strips)
    transpose_uncoalesced(s, big[1:])
    if keeps_rows(s) and is_worth_tailoring(s, extent(original)):
        prefetch(s, big)
    return True


def _usable_width(s: Schedule, big: list[Access], outer: list[Axis], inner: Axis, down: Axis, width: int) -> int:
    for access in big:  # Loads can be realigned, if the rows are long enough to waste a vector on.
        if access.stride(inner) == 1 and (access.is_store or inner.extent < width):
            width = natural_width(access, inner, width)
    # A small stage, such as the one that finishes another's sums, needs blocks more than it needs wide loads.
    tuning = s.gpu.tuning.columns
    enough_vectors = s.gpu.tuning.general.min_lanes * tuning.min_blocks
    while width > 1 and down.extent <= tuning.short and extent([*outer, inner]) < width * enough_vectors:
        width //= 2
    return width


def _is_narrow_and_odd(s: Schedule, down: Axis, across: Axis, big: list[Access]) -> bool:
    tuning = s.gpu.tuning.short_rows
    is_large = 2 < across.extent <= tuning.row_per_lane and is_worth_tailoring(s, down.extent * across.extent)
    is_simple = _state_bytes(s) <= tuning.state_bytes and not rows_wait(s)
    return is_large and is_simple and len(big) == 1 and are_odd_runs(s, down, across, big)


def _state_bytes(s: Schedule) -> int:
    """Of one thread's accumulators."""
    return extent_of(s, "vector") * sum(each.state_bytes for each in s.reductions)


def _stream(s: Schedule, vectors: Axis, down: Axis, vector: int, batches: int, in_flight: int) -> list[Axis]:
    """For columns that are read once: blocks loop down strips of them. Returns the axis that counts strips, if any."""
    tuning, general, state_bytes = s.gpu.tuning.columns, s.gpu.tuning.general, _state_bytes(s)
    is_short, is_narrow = down.extent <= tuning.short, batches * vectors.extent <= tuning.few_vectors
    tailored = batches * vectors.extent * down.extent * vector >= tuning.large_bytes
    # While idle threads cost nothing, one kernel serves all short columns.
    height = tuning.short if is_short and is_narrow else power_of_two_above(down.extent)
    unroll = min(clamp(in_flight // vector, 1, general.max_unroll if is_short else general.max_column_unroll), height)
    threads, strips = general.large_block if is_short and is_narrow else general.medium_block, []
    if vectors.extent <= (general.min_lanes if is_short else 2 * s.gpu.warp):
        lanes, threads = vectors.extent, general.large_block  # One strip, so that loads are contiguous from row to row.
        s.bind(vectors, "thread")
    else:
        lanes = clamp(general.large_block * unroll // height, s.gpu.warp, general.medium_block)
        lanes = min(lanes, power_of_two_above(vectors.extent))
        # Narrower strips fill the GPU without the blocks having to share a column, which takes longer.
        while lanes > general.min_lanes and is_short and batches * vectors.extent < lanes * s.gpu.multiprocessors:
            lanes //= 2
        if (count := ceil_div(vectors.extent, lanes)) < tuning.few_strips and tailored:
            lanes = ceil_div(vectors.extent, count)
        strips = [peel(s, vectors, ("thread", lanes))]
    # The exchange holds one state for each thread, and up to a quarter as many and two for each lane as it thins them.
    room = (int(s.gpu.shared_bytes * tuning.exchange_share) // state_bytes - 2 * lanes) * 4 // 5
    threads = min(threads, tuning.exchange_bytes // state_bytes, room)
    depth = min(power_of_two_below(threads // lanes), power_of_two_above(ceil_div(height, unroll)))
    steps = peel(s, down, ("unroll", unroll), ("thread", depth))
    slots = block_slots(s, general.registers // 2 if state_bytes <= tuning.tiny_state_bytes else general.registers)
    results, step_bytes = batches * extent(strips), lanes * depth * unroll * vector
    cost = tuning.welford_cost if tailored and any(each.name == "welford" for each in s.reductions) else 1
    most = max(tuning.last_block_bytes // (lanes * state_bytes * cost), 1)  # Blocks whose states the last can combine.
    if not tailored:  # A second launch costs more than more blocks gain.
        slots = min(slots, most * results)
    shares = not is_short or (not is_narrow and steps.extent > tuning.few_steps)
    if shares and share_among_blocks(s, steps, results, slots, step_bytes) > most:
        s.across_blocks("second_kernel")
    return strips


def _keep_strips(s: Schedule, vectors: Axis, down: Axis, main_bytes: int, vector: int) -> list[Axis]:
    """For columns that are used twice: a block or a cluster holds a strip of them, if they fit in its registers."""
    tuning, general = s.gpu.tuning.columns, s.gpu.tuning.general
    most = max(general.kept_bytes // vector, 1)  # Vectors for each thread.
    # Wide strips suit the memory, above all if they start within sectors. Narrow ones give a small array more blocks.
    lines, widest = 1, s.gpu.warp
    if is_worth_tailoring(s, extent(s.axes) * tuning.wide_strip_discount):
        lines, widest = tuning.wide_strip_lines * (1 if main_bytes == VECTOR_BYTES else 2), tuning.max_strip_lanes
    lanes = min(max(lines * LINE_BYTES // main_bytes, 1), power_of_two_above(vectors.extent), widest)
    threads = min(general.large_block, power_of_two_below(tuning.exchange_bytes // _state_bytes(s)))
    in_medium_blocks = general.medium_block * general.kept_bytes * s.gpu.max_cluster
    if _state_bytes(s) > tuning.small_state_bytes and down.extent * 2 * SECTOR_BYTES <= in_medium_blocks:
        threads = min(threads, general.medium_block)
    capacity = threads * most * s.gpu.max_cluster
    while lanes * down.extent > capacity and lanes * main_bytes > SECTOR_BYTES:
        lanes //= 2
    depth = min(power_of_two_above(ceil_div(down.extent, max(most // 2, 1))), max(threads // lanes, 1))
    lanes = max(lanes, min(general.small_block // depth, power_of_two_above(vectors.extent)))
    cluster = min(power_of_two_above(ceil_div(down.extent, depth * most)), s.gpu.max_cluster)
    each = ceil_div(down.extent, depth * cluster)
    if each <= most:
        if down.extent == each * cluster * depth:
            s.specialize(down)
        cover(s, down, ("unroll", each), ("cluster", cluster), ("thread", depth), tight=cluster > 1)
        if each * vector > general.bytes_in_flight:
            s.magic_zero("values")
    else:
        peel(s, down, ("cluster", cluster), ("unroll", max(most // 2, 1)), ("thread", depth))
    return [peel(s, vectors, ("thread", lanes))]
