"""Reductions along the rows and across them in one pass, as in the backward of a layer norm.

Resident blocks walk the rows. Each thread owns the same columns in all of them, so the column sums stay in its
registers; a small second kernel adds up the blocks' sums.
"""

from nvfpy.gpu import WARP
from nvfpy.schedule.heuristics.common import (
    WORTH_TAILORING,
    across,
    along,
    blocks_that_fit,
    by_stride,
    ceil_div,
    clamp,
    cover,
    join_seamless,
    load_bytes,
    natural_width,
    peel,
    power_of_two_above,
    power_of_two_below,
    streams,
    vector_width,
)
from nvfpy.schedule.heuristics.short_rows import ROW_PER_LANE, TILED_STATE_BYTES, are_odd_runs, through_shared_memory
from nvfpy.schedule.schedule import Access, Axis, Schedule

_THREADS = 256
_MAX_THREADS = 512
_COLUMNS = 16  # For each thread, by choice.
_SUM_BYTES = 128
_REGISTERS = 128
_BYTES = 64  # In flight for each thread.
_FEWEST_REGISTERS = 96
_RING_BYTES = 160 << 10  # Of shared memory, for short odd rows to go through it,
_TILED_BYTES = 12  # if an element of every array together takes no more than this.
_MIN_STEPS = 4  # Of a block's walk, so that its sums are small beside its rows.


def rows_and_columns(s: Schedule) -> bool:
    if all(each.along for each in s.reductions):
        return False
    big = streams(s)
    *outer, inner = join_seamless(s, by_stride(along(s), big[0]))
    all_rows = s.merge(*by_stride(across(s), big[0]))
    is_large = all_rows.extent * inner.extent >= WORTH_TAILORING and s.gpu.shared_bytes >= _RING_BYTES
    if is_large and not outer and 2 < inner.extent <= ROW_PER_LANE and _fits_tiles(s, all_rows, inner, big):
        steps = through_shared_memory(s, all_rows, inner, big)
        steps = _walk(s, steps, cluster=1, registers=_REGISTERS)
        if s.loads_ahead(steps):
            s.rotate(steps)
        if ahead := [load for load in big if load in s.loads_ahead(steps)]:
            s.circular_buffer(steps, *ahead)
        return True
    widest = vector_width(s, big, inner)
    width = min([natural_width(access, inner, widest) for access in big if access.stride(inner) == 1], default=1)
    row = s.merge(*outer, s.vectorize(inner, width))
    by_choice = max(min(_COLUMNS, _SUM_BYTES // _column_bytes(s), _SUM_BYTES // load_bytes(big)) // width, 1)
    lanes = max(power_of_two_above(ceil_div(row.extent, by_choice)), min(8, power_of_two_below(row.extent)))
    cluster = clamp(ceil_div(row.extent, by_choice * _MAX_THREADS), 1, s.gpu.max_cluster)
    # No more warps than the row needs: idle ones would take registers from blocks that have loads in flight.
    threads = min(lanes, ceil_div(row.extent, by_choice * cluster * WARP) * WARP, _MAX_THREADS)
    each = ceil_div(row.extent, threads * cluster)
    if row.extent == each * cluster * threads:
        s.specialize(row)
    cover(s, row, ("unroll", each), ("cluster", cluster), ("thread", threads), tight=each > 2)

    side_by_side = max(_THREADS // threads, 1)
    at_once = clamp(_BYTES // (each * width * load_bytes(big)), 1, 4)
    steps = peel(s, all_rows, ("unroll", at_once), ("thread", side_by_side))
    # Slightly fewer registers are enough for whole vectors, and let two blocks of a little over half the size fit.
    is_lean = width == widest and _THREADS < s.threads <= _THREADS + 2 * WARP
    steps = _walk(s, steps, cluster, _FEWEST_REGISTERS if is_lean else _REGISTERS)
    s.reorder(*across(s), *along(s))
    s.magic_zero("values")
    for load in big:
        if not load.is_store:
            s.stage(load, "registers")
    if s.loads_ahead(steps):
        s.rotate(steps)
    if threads * cluster > WARP:
        s.alternate(steps)
    return True


def _column_bytes(s: Schedule) -> int:
    return sum(each.state_bytes for each in s.reductions if not each.along)


def _fits_tiles(s: Schedule, all_rows: Axis, row: Axis, big: list[Access]) -> bool:
    is_small = sum(each.dtype.itemsize for each in big) <= _TILED_BYTES and _column_bytes(s) <= TILED_STATE_BYTES
    return is_small and are_odd_runs(all_rows, row, big)


def _walk(s: Schedule, steps: Axis, cluster: int, registers: int) -> Axis:
    """Share the steps among resident blocks. Returns each block's own."""
    resident = blocks_that_fit(s, registers)
    # Clusters cannot straddle groups of multiprocessors, which leaves a few of those unused.
    slots = s.gpu.multiprocessors * resident if cluster <= 2 else s.gpu.multiprocessors * resident * 7 // 8
    blocks = clamp(steps.extent // _MIN_STEPS, 1, max(slots // cluster, 1))
    if blocks > 1:
        steps, spread = s.split(steps, blocks, fixed=False)
        s.bind(spread, "block")
    s.resident(resident)
    s.across_blocks("second_kernel")
    return steps
