"""Reductions along the rows and across them in one pass, as in the backward of a layer norm.

Resident blocks walk the rows. Each thread owns the same columns in all of them, so the column sums stay in its
registers; a small second kernel adds up the blocks' sums.
"""

from nvfpy.gpu import WARP
from nvfpy.schedule.heuristics.common import (
    WORTH_TAILORING,
    across,
    along,
    by_stride,
    clamp,
    cover,
    extent_of,
    join_seamless,
    load_bytes,
    peel,
    streams,
)
from nvfpy.schedule.heuristics.occupancy import blocks_that_fit, clusters_that_fit, prefetch
from nvfpy.schedule.heuristics.short_rows import ROW_PER_LANE, TILED_STATE_BYTES, are_odd_runs, through_shared_memory
from nvfpy.schedule.heuristics.vectors import can_deal_out, deal_out, main_access, natural_width, vector_width
from nvfpy.schedule.heuristics.walk_shapes import REGISTERS, column_bytes, dealt_width, fullest_shape, usual_shape
from nvfpy.schedule.schedule import Access, Axis, Schedule

_BYTES = 64  # In flight for each thread.
_FEWEST_DEALT = 256  # Rows.
_RING_BYTES = 160 << 10  # Of shared memory, for short odd rows to go through it,
_TILED_BYTES = 12  # if an element of every array together takes no more than this.
_MIN_STEPS = 4  # Of a block's walk, so that its sums are small beside its rows.


def rows_and_columns(s: Schedule) -> bool:
    if all(each.along for each in s.reductions):
        return False
    big, original = streams(s), s.axes
    *outer, inner = join_seamless(s, by_stride(along(s), big[0]))
    all_rows = s.merge(*by_stride(across(s), big[0]))
    is_large = all_rows.extent * inner.extent >= WORTH_TAILORING and s.gpu.shared_bytes >= _RING_BYTES
    if is_large and not outer and 2 < inner.extent <= ROW_PER_LANE and _fits_tiles(s, all_rows, inner, big):
        steps = through_shared_memory(s, all_rows, inner, big)
        steps = _walk(s, steps, cluster=1, registers=REGISTERS)
        if s.loads_ahead(steps):
            s.rotate(steps)
        if ahead := [load for load in big if load in s.loads_ahead(steps)]:
            s.circular_buffer(steps, *ahead)
        return True
    widest, main = vector_width(s, big, inner), main_access(big, inner)
    width = min([natural_width(access, inner, widest) for access in big if access.stride(inner) == 1], default=1)
    if dealt := not outer and can_deal_out(all_rows, inner, main, original, widest, _FEWEST_DEALT):
        width = dealt_width(s, inner, widest)
        all_rows, inner = deal_out(s, all_rows, inner, main, width)
    row = s.merge(*outer, s.vectorize(inner, width))
    shape = (is_large and fullest_shape(s, row, width, big)) or usual_shape(s, row, width, big)
    each, cluster, threads = shape.each, shape.cluster, shape.threads
    if row.extent == each * cluster * threads:
        s.specialize(row)
    cover(s, row, ("unroll", each), ("cluster", cluster), ("thread", threads), tight=each > 2 or dealt)

    at_once = clamp(_BYTES // (each * width * load_bytes(big)), 1, 4)
    steps = _walk(s, peel(s, all_rows, ("unroll", at_once), ("thread", shape.side_by_side)), cluster, shape.registers)
    s.reorder(*across(s), *along(s))
    s.magic_zero("values")
    for load in big:
        if not load.is_store:
            s.stage(load, "registers")
    if s.loads_ahead(steps):
        s.rotate(steps)
    if shape.lags and not dealt:  # At ragged edges, hints cost more than they gain.
        prefetch(s, big, rotated_in=steps)
    if threads * cluster > WARP:
        s.alternate(steps)
    return True


def _fits_tiles(s: Schedule, all_rows: Axis, row: Axis, big: list[Access]) -> bool:
    is_small = sum(each.dtype.itemsize for each in big) <= _TILED_BYTES and column_bytes(s) <= TILED_STATE_BYTES
    return is_small and are_odd_runs(all_rows, row, big)


def _walk(s: Schedule, steps: Axis, cluster: int, registers: int) -> Axis:
    """Share the steps among resident blocks. Returns each block's own."""
    resident = blocks_that_fit(s, registers)
    turns = extent_of(s, "block")
    blocks = clamp(steps.extent // _MIN_STEPS, 1, max(clusters_that_fit(s, resident, cluster) // turns, 1))
    if blocks > 1:
        steps, spread = s.split(steps, blocks, fixed=False)
        s.bind(spread, "block")
    s.resident(resident)
    s.across_blocks("second_kernel")
    return steps
