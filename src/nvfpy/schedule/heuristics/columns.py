"""Reductions across memory: neighbouring lanes take neighbouring columns, and each column is one row of the stage.

If the results are needed again, a block or a cluster keeps a strip of whole columns in its registers.
"""

from math import isqrt

from nvfpy.gpu import REGISTER_BYTES, SECTOR_BYTES
from nvfpy.schedule.heuristics.kept_strips import keep_strips
from nvfpy.schedule.heuristics.layout import (
    across,
    along,
    by_stride,
    element_bytes,
    extent,
    extent_of,
    load_bytes,
    serial_axis,
    streams,
)
from nvfpy.schedule.heuristics.moves import join_seamless, peel
from nvfpy.schedule.heuristics.occupancy import block_slots, prefetch, share_among_blocks
from nvfpy.schedule.heuristics.short_rows import are_odd_runs, through_shared_memory
from nvfpy.schedule.heuristics.strips import Strips
from nvfpy.schedule.heuristics.vectors import (
    can_distribute,
    distribute_cyclically,
    main_access,
    natural_width,
    vector_width,
)
from nvfpy.schedule.heuristics.work import (
    accumulator_bytes,
    fills_gpu,
    is_worth_tailoring,
    keeps_rows,
    loads_at_once,
    outgrows_cache,
    rows_wait,
)
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def columns(s: Schedule) -> bool:
    are_plain = all(each.along and each.commutative and not each.is_scan for each in s.reductions)
    if not (along(s) and across(s) and are_plain):
        return False
    tuning, general = s.gpu.tuning.columns, s.gpu.tuning.general
    # Lanes follow the largest array that is contiguous across the columns.
    big, original = sorted(streams(s), key=lambda access: by_stride(s.axes, access)[-1].along), s.axes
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
    is_tall = down.extent >= partials * ratio // element_bytes(big)
    if is_cyclic := is_tall and not (outer or waits) and can_distribute(s, down, inner, main, original, width):
        down, inner = distribute_cyclically(s, down, inner, main, width)
    narrow_strip = 0 if is_cyclic else _narrow_strip(s, big, outer, inner, down)
    if not is_cyclic:  # A narrow strip has narrow vectors, since each of their elements is exchanged.
        width = _usable_width(big, inner, min(width, ceil_div(narrow_strip, general.min_lanes) or width))
    is_realigned = not is_cyclic and big[0].alignment(inner) < width
    strips = Strips(s, outer, inner, width, big)
    if waits:
        keep_strips(s, strips, down, big)
    elif narrow_strip:
        _stream_alone(s, strips, down, narrow_strip // width, big)
    else:
        _stream(s, strips, down, big, is_realigned)
    strips.bind_blocks()
    if keeps_rows(s) and outgrows_cache(s, extent(original), big):
        prefetch(s, big)
    return True


def _narrow_strip(s: Schedule, big: list[Access], outer: list[Axis], inner: Axis, down: Axis) -> int:
    """The columns of a strip that is narrow enough to give each multiprocessor one, if such strips pay. Else 0.

    They spare blocks from sharing a column, but they must span a sector, and so may be too few.
    """
    tuning, itemsize, columns = s.gpu.tuning.columns, big[0].dtype.itemsize, extent([*outer, inner])
    strip = max(power_of_two_above(ceil_div(columns, s.gpu.multiprocessors)), SECTOR_BYTES // itemsize)
    column_bytes = down.extent * element_bytes(big)
    alone, shared = strip * column_bytes, columns * column_bytes // s.gpu.multiprocessors
    is_cached = columns * column_bytes < tuning.large_bytes and strip * itemsize <= tuning.narrow_strip_bytes
    return strip if is_cached and (rows_wait(s) or alone <= shared + tuning.sharing_bytes) else 0


def _usable_width(big: list[Access], inner: Axis, width: int) -> int:
    for access in big:  # Loads can be realigned, if the rows are long enough to waste a vector on.
        if access.stride(inner) == 1 and (access.is_store or inner.extent < width):
            width = natural_width(access, inner, width)
    return width


def _is_narrow_and_odd(s: Schedule, down: Axis, across: Axis, big: list[Access]) -> bool:
    tuning = s.gpu.tuning.short_rows
    is_large = 2 < across.extent <= tuning.row_per_lane and is_worth_tailoring(s, down.extent * across.extent)
    is_simple = accumulator_bytes(s) <= tuning.state_bytes and not rows_wait(s)
    return is_large and is_simple and len(big) == 1 and are_odd_runs(s, down, across, big)


def _threads_that_exchange(s: Schedule, lanes: int) -> int:
    """The most that a block may have. Shared memory holds a state for each, and more as it thins them out."""
    tuning, state_bytes = s.gpu.tuning.columns, accumulator_bytes(s)
    room = (int(s.gpu.shared_bytes * tuning.exchange_share) // state_bytes - 2 * lanes) * 4 // 5
    return min(tuning.exchange_bytes // state_bytes, room, s.gpu.tuning.general.large_block)


def _stream_alone(s: Schedule, strips: Strips, down: Axis, lanes: int, big: list[Access]) -> None:
    """For a narrow strip that is read once: a large block loops down all of it."""
    general = s.gpu.tuning.general
    unroll = clamp(general.bytes_in_flight // (strips.width * load_bytes(big)), 1, general.max_unroll)
    depth = power_of_two_below(_threads_that_exchange(s, lanes) // lanes)
    if strips.vectors > s.gpu.tuning.columns.few_vectors:  # Else idle threads cost little, and one kernel serves all.
        depth = min(depth, power_of_two_above(ceil_div(down.extent, unroll)))
    peel(s, down, ("unroll", unroll), ("thread", depth))
    strips.bind_lanes(max(lanes, general.small_block // depth))


def _stream(s: Schedule, strips: Strips, down: Axis, big: list[Access], is_realigned: bool) -> None:
    """For columns that are read once: blocks loop down wide strips of them, and share those if they are few."""
    tuning, general = s.gpu.tuning.columns, s.gpu.tuning.general
    vector, phases = strips.width * load_bytes(big), extent_of(s, "block")
    elements = phases * strips.vectors * strips.width * down.extent
    is_large = elements * load_bytes(big) >= tuning.large_bytes
    # Realigned loads overlap, and those of a concatenation are mostly masked, so more must be in flight.
    are_masked = len(big) > 1 and 2 * sum(each.bytes for each in big if not each.is_store) <= elements * load_bytes(big)
    weight = ceil_div(vector, 2) if are_masked or (is_realigned and len(big) == 1) else vector
    most = general.max_unroll if down.extent <= tuning.short else general.max_column_unroll
    unroll = min(loads_at_once(s, elements, 1, weight, most), power_of_two_above(down.extent))
    steps = ceil_div(down.extent, unroll)
    # Threads share a column only as far as it takes to fill the GPU, and to keep their loops short.
    filling = s.gpu.multiprocessors * general.large_block * (1 + is_large) // (phases * strips.vectors)
    depth = max(power_of_two_below(filling), power_of_two_above(2 * steps // tuning.few_steps))
    depth = min(depth, power_of_two_above(steps))
    if strips.crosses_down and down.extent >= s.gpu.warp:
        # A warp spans several rows, so that it reads whole sectors of both kinds of array.
        lanes = clamp(2 * SECTOR_BYTES // (strips.width * big[0].dtype.itemsize), 1, general.min_lanes)
        threads, depth = general.medium_block, max(power_of_two_above(steps), s.gpu.warp // lanes)
        lanes, is_whole = max(lanes, threads // depth), False
    elif is_whole := strips.in_a_row <= 2 * s.gpu.warp and depth * strips.in_a_row > general.medium_block:
        lanes = strips.in_a_row  # One strip, so that loads are contiguous from row to row.
        threads = general.large_block if fills_gpu(s, elements) else general.medium_block
    else:
        lanes, threads = max(general.medium_block // depth, s.gpu.warp), general.medium_block
        if (count := ceil_div(strips.vectors, lanes)) < tuning.few_strips and is_large:
            lanes = ceil_div(strips.vectors, count)
    depth = min(depth, power_of_two_below(min(threads, _threads_that_exchange(s, lanes)) // lanes))
    walk = peel(s, down, ("unroll", unroll), ("thread", depth))
    results = phases * strips.bind_lanes(lanes, is_whole)
    if down.extent > tuning.short or walk.extent > tuning.few_steps or results < s.gpu.multiprocessors:
        _share_columns(s, walk, results, lanes, s.threads * unroll * vector, is_large)


def _share_columns(s: Schedule, walk: Axis, results: int, lanes: int, step_bytes: int, is_large: bool) -> None:
    tuning, general, state_bytes = s.gpu.tuning.columns, s.gpu.tuning.general, accumulator_bytes(s)
    slots = block_slots(s, general.registers // 2 if state_bytes <= tuning.tiny_state_bytes else general.registers)
    is_costly = any(each.name == "welford" for each in s.reductions)
    cost = tuning.welford_cost if is_large and is_costly else 1
    most = max(tuning.last_block_bytes // (lanes * state_bytes * cost), 1)  # Blocks whose states the last can combine.
    if not is_large:
        # A second launch would cost too much. More blocks shorten their own loops, but lengthen the last block's.
        passes = s.gpu.tuning.passes
        at_once = clamp(passes.fetch_registers * REGISTER_BYTES // state_bytes, 1, passes.states_in_flight)
        slots = min(slots // (1 + is_costly), min(most, isqrt(walk.extent * at_once * s.threads // lanes)) * results)
    slots = min(slots, results * max(walk.extent * step_bytes // (lanes * state_bytes * tuning.read_per_state), 1))
    if share_among_blocks(s, walk, results, slots, step_bytes) > most:
        s.across_blocks("second_kernel")
