"""Reductions across memory: neighbouring lanes take neighbouring columns, and each column is one row of the stage.

If the results are needed again, a block or a cluster keeps a strip of whole columns in its registers.
"""

from nvfpy.gpu import LINE_BYTES, VECTOR_BYTES, WARP
from nvfpy.schedule.heuristics.common import (
    WORTH_TAILORING,
    across,
    along,
    by_stride,
    ceil_div,
    clamp,
    cover,
    extent,
    extent_of,
    join_seamless,
    keeps_rows,
    load_bytes,
    peel,
    power_of_two_above,
    power_of_two_below,
    rows_wait,
    streams,
)
from nvfpy.schedule.heuristics.occupancy import blocks_that_fit, prefetch, share_among_blocks
from nvfpy.schedule.heuristics.short_rows import ROW_PER_LANE, TILED_STATE_BYTES, are_odd_runs, through_shared_memory
from nvfpy.schedule.heuristics.vectors import can_deal_out, deal_out, main_access, natural_width, vector_width
from nvfpy.schedule.schedule import Access, Axis, Schedule

_THREADS = 256
_KEEPING_THREADS = 512
_LANES = WARP
_FEWEST_LANES = 8
_FEWEST_BLOCKS = 64
_REGISTERS = 64  # The most that these kernels take.
_SHORT = 1024  # Rows.
_BESIDE_STORES = 5  # The arrays outweigh the partial results of dealt rows by this, if that aligns stores;
_BESIDE_LOADS = 64  # and by this if only loads, which do nearly as well realigned.
_FEW_VECTORS = 2048
_LARGE_BYTES = 32 << 20  # Reading these takes several times as long as a launch.
_FEW_STEPS = 8
_FEW_STRIPS = 10
_EXCHANGE_BYTES = 40 << 10  # Of shared memory, in which a block's threads combine their accumulators.
_LAST_BLOCK_BYTES = 160 << 10  # Of partial results. One block takes longer over more than a second kernel does.
_SECTOR_BYTES = 32  # The narrowest strip.
_BYTES = 64  # In flight for each thread.
_KEPT_BYTES = 128
_FEW_STATE_BYTES = 32  # Of a thread's accumulators.
_MAX_STATE_BYTES = 160


def columns(s: Schedule) -> bool:
    if (
        not along(s)
        or not across(s)
        or any(each.is_scan or not each.along or not each.commutative for each in s.reductions)
    ):
        return False
    big, original = streams(s), s.axes
    *outer, inner = join_seamless(s, by_stride(across(s), big[0]))
    down = s.merge(*by_stride(along(s), big[0]))
    if not outer and _is_narrow_and_odd(s, down, inner, big):
        steps = through_shared_memory(s, down, inner, big)
        slots = s.gpu.multiprocessors * blocks_that_fit(s, _REGISTERS)
        s.across_blocks("second_kernel")
        share_among_blocks(s, steps, 1, slots, 0)
        if s.loads_ahead(walk := next(axis for axis in s.axes if axis.role == "serial")):
            s.rotate(walk)
        return True
    width = min(
        vector_width(s, big, inner), power_of_two_below(_MAX_STATE_BYTES // sum(r.state_bytes for r in s.reductions))
    )
    main, waits = main_access(big, inner), rows_wait(s)
    partials = 2 * width * sum(each.state_bytes for each in s.reductions)  # Bytes written and read for each column.
    fewest = partials * (_BESIDE_STORES if main.is_store else _BESIDE_LOADS) // sum(a.dtype.itemsize for a in big)
    if dealt := not (outer or waits) and can_deal_out(down, inner, main, original, width, fewest):
        down, inner = deal_out(s, down, inner, main, width)
    else:
        width = _usable_width(big, outer, inner, down, width)
    vector, is_realigned = width * load_bytes(big), not dealt and big[0].alignment(inner) < width
    vectors = s.vectorize(inner, width)
    if waits:
        strips = _keep_strips(s, vectors, down, width * big[0].dtype.itemsize, max(vector, 4))
        for load in big if not any(axis.role == "serial" for axis in along(s)) else ():
            if not load.is_store:
                s.stage(load, "registers")
    else:
        # Realigned loads overlap, so it takes more of them to keep as many bytes in flight.
        in_flight = _BYTES * (2 if is_realigned and len(big) == 1 else 1)
        strips = _stream(s, vectors, down, vector, extent(outer) * (width if dealt else 1), in_flight)
    for axis in (*outer, *strips):
        s.bind(axis, "block")
    s.reorder(*[axis for axis in (*along(s), *across(s)) if axis.role != "block"])
    blocks = [axis for axis in s.axes if axis.role == "block"]
    s.reorder(*outer, *(axis for axis in blocks if axis.along), *strips)
    if keeps_rows(s) and extent(original) >= WORTH_TAILORING:
        prefetch(s, big)
    return True


def _usable_width(big: list[Access], outer: list[Axis], inner: Axis, down: Axis, width: int) -> int:
    for access in big:  # Loads can be realigned, if the rows are long enough to waste a vector on.
        if access.stride(inner) == 1 and (access.is_store or inner.extent < width):
            width = natural_width(access, inner, width)
    # A small stage, such as the one that finishes another's sums, wants blocks more than it wants wide loads.
    while width > 1 and down.extent <= _SHORT and extent([*outer, inner]) < width * _FEWEST_LANES * _FEWEST_BLOCKS:
        width //= 2
    return width


def _is_narrow_and_odd(s: Schedule, down: Axis, across: Axis, big: list[Access]) -> bool:
    is_large = across.extent <= ROW_PER_LANE and down.extent * across.extent >= WORTH_TAILORING
    is_simple = _state_bytes(s) <= TILED_STATE_BYTES and not rows_wait(s)
    return is_large and is_simple and len(big) == 1 and across.extent > 2 and are_odd_runs(down, across, big)


def _state_bytes(s: Schedule) -> int:
    """Of one thread's accumulators."""
    return extent_of(s, "vector") * sum(each.state_bytes for each in s.reductions)


def _stream(s: Schedule, vectors: Axis, down: Axis, vector: int, batches: int, in_flight: int) -> list[Axis]:
    is_short, is_narrow = down.extent <= _SHORT, batches * vectors.extent <= _FEW_VECTORS
    tailored = batches * vectors.extent * down.extent * vector >= _LARGE_BYTES
    # While idle threads cost nothing, one kernel serves all short columns.
    height = _SHORT if is_short and is_narrow else power_of_two_above(down.extent)
    unroll = min(clamp(in_flight // vector, 1, 8 if is_short else 16), height)
    threads, strips = 2 * _THREADS if is_short and is_narrow else _THREADS, []
    if vectors.extent <= (_FEWEST_LANES if is_short else 2 * _LANES):
        lanes, threads = vectors.extent, 2 * _THREADS  # One strip, so that loads are contiguous from row to row.
        s.bind(vectors, "thread")
    else:
        lanes = max(_LANES, min(_THREADS * 2 * unroll // height, _THREADS))
        lanes = min(lanes, power_of_two_above(vectors.extent))
        # Narrower strips fill the GPU without the blocks having to share a column, which takes longer.
        while lanes > _FEWEST_LANES and is_short and batches * vectors.extent < lanes * s.gpu.multiprocessors:
            lanes //= 2
        if (count := ceil_div(vectors.extent, lanes)) < _FEW_STRIPS and tailored:  # No strip is left nearly empty.
            lanes = ceil_div(vectors.extent, count)
        strips = [peel(s, vectors, ("thread", lanes))]
    # An exchange holds two more states for each lane, and the last block's gathering takes as much memory again.
    room = s.gpu.shared_bytes * 15 // 32 // _state_bytes(s) - 2 * lanes
    threads = min(threads, _EXCHANGE_BYTES // _state_bytes(s), room)
    depth = min(power_of_two_below(threads // lanes), power_of_two_above(ceil_div(height, unroll)))
    steps = peel(s, down, ("unroll", unroll), ("thread", depth))
    slots = s.gpu.multiprocessors * blocks_that_fit(s, _REGISTERS // 2 if _state_bytes(s) <= 8 else _REGISTERS)
    results, step_bytes = batches * extent(strips), lanes * depth * unroll * vector
    dear = tailored and any(each.name == "welford" for each in s.reductions)  # To combine, in time and in registers.
    most = max(_LAST_BLOCK_BYTES // (lanes * _state_bytes(s) * (4 if dear else 1)), 1)
    if not tailored:  # A second launch costs more than more blocks gain.
        slots = min(slots, most * results)
    shares = not is_short or (not is_narrow and steps.extent > _FEW_STEPS)
    if shares and share_among_blocks(s, steps, results, slots, step_bytes) > most:
        s.across_blocks("second_kernel")
    return strips


def _keep_strips(s: Schedule, vectors: Axis, down: Axis, main_bytes: int, vector: int) -> list[Axis]:
    most = clamp(_KEPT_BYTES // vector, 1, 32)
    # Wide strips suit the memory, above all if they start within sectors; narrow ones give a small array more blocks.
    is_large = extent(s.axes) >= WORTH_TAILORING // 4
    strip = LINE_BYTES * (1 if not is_large else 2 if main_bytes == VECTOR_BYTES else 4)
    lanes = min(max(strip // main_bytes, 1), power_of_two_above(vectors.extent), 4 * WARP if is_large else WARP)
    threads = min(_KEEPING_THREADS, power_of_two_below(_EXCHANGE_BYTES // _state_bytes(s)))
    in_small_blocks = _THREADS * _KEPT_BYTES * s.gpu.max_cluster
    if _state_bytes(s) > _FEW_STATE_BYTES and down.extent * 2 * _SECTOR_BYTES <= in_small_blocks:
        threads = min(threads, _THREADS)  # With so many states, only one larger block would fit.
    capacity = threads * most * s.gpu.max_cluster
    while lanes * down.extent > capacity and lanes * main_bytes > _SECTOR_BYTES:
        lanes //= 2
    depth = min(power_of_two_above(ceil_div(down.extent, max(most // 2, 1))), max(threads // lanes, 1))
    lanes = max(lanes, min(_THREADS // 2 // depth, power_of_two_above(vectors.extent)))
    cluster = min(power_of_two_above(ceil_div(down.extent, depth * most)), s.gpu.max_cluster)
    each = ceil_div(down.extent, depth * cluster)
    if each <= most:
        if down.extent == each * cluster * depth:
            s.specialize(down)
        cover(s, down, ("unroll", each), ("cluster", cluster), ("thread", depth), tight=cluster > 1)
        if each * vector > _BYTES:
            s.magic_zero("values")
    else:
        peel(s, down, ("cluster", cluster), ("unroll", max(most // 2, 1)), ("thread", depth))
    return [peel(s, vectors, ("thread", lanes))]
