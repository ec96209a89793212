"""Reductions along the rows and across them in one sweep, as in the backward of a layer norm.

Persistent blocks loop over the rows. Each thread owns the same columns in all of them, so the column sums stay in
its registers. A small second kernel adds up the blocks' sums.
"""

from nvfpy.schedule.heuristics.layout import across, along, by_stride, extent_of, load_bytes, streams
from nvfpy.schedule.heuristics.moves import cover, join_seamless, peel
from nvfpy.schedule.heuristics.occupancy import blocks_that_fit, clusters_that_fit, prefetch
from nvfpy.schedule.heuristics.persistent_shapes import column_bytes, cyclic_width, fullest_shape, usual_shape
from nvfpy.schedule.heuristics.short_rows import are_odd_runs, through_shared_memory
from nvfpy.schedule.heuristics.vectors import (
    can_distribute,
    distribute_cyclically,
    main_access,
    natural_width,
    vector_width,
)
from nvfpy.schedule.heuristics.work import is_worth_tailoring
from nvfpy.schedule.rounding import clamp
from nvfpy.schedule.schedule import Access, Axis, Schedule


def rows_and_columns(s: Schedule) -> bool:
    if all(each.along for each in s.reductions):
        return False
    tuning, big, original = s.gpu.tuning.persistent, streams(s), s.axes
    *outer, inner = join_seamless(s, by_stride(along(s), big[0]))
    all_rows = s.merge(*by_stride(across(s), big[0]))
    is_large = is_worth_tailoring(s, all_rows.extent * inner.extent) and s.gpu.shared_bytes >= tuning.min_shared_bytes
    if is_large and not outer and _fits_tiles(s, all_rows, inner, big):
        steps = through_shared_memory(s, all_rows, inner, big)
        steps = _persist(s, steps, cluster=1, registers=tuning.registers)
        if s.loads_ahead(steps):
            s.rotate(steps)
        if ahead := [load for load in big if load in s.loads_ahead(steps)]:
            s.circular_buffer(steps, *ahead)
        return True
    widest, main = vector_width(s, big, inner), main_access(big, inner)
    width = min([natural_width(access, inner, widest) for access in big if access.stride(inner) == 1], default=1)
    is_tall = all_rows.extent >= tuning.min_cyclic_rows
    if is_cyclic := is_tall and not outer and can_distribute(s, all_rows, inner, main, original, widest):
        width = cyclic_width(s, inner, widest)
        all_rows, inner = distribute_cyclically(s, all_rows, inner, main, width)
    row = s.merge(*outer, s.vectorize(inner, width))
    shape = (is_large and fullest_shape(s, row, width, big)) or usual_shape(s, row, width, big)
    each, cluster, threads = shape.each, shape.cluster, shape.threads
    if row.extent == each * cluster * threads:
        s.specialize(row)
    cover(s, row, ("unroll", each), ("cluster", cluster), ("thread", threads), tight=each > 2 or is_cyclic)

    row_bytes = each * width * load_bytes(big)  # Of one thread.
    at_once = clamp(s.gpu.tuning.general.bytes_in_flight // row_bytes, 1, tuning.max_rows_at_once)
    steps = _persist(
        s, peel(s, all_rows, ("unroll", at_once), ("thread", shape.side_by_side)), cluster, shape.registers
    )
    s.reorder(*across(s), *along(s))
    s.magic_zero("values")
    for load in big:
        if not load.is_store:
            s.stage(load, "registers")
    if s.loads_ahead(steps):
        s.rotate(steps)
    if shape.lags and not is_cyclic:  # At ragged edges, prefetching costs more than it gains.
        prefetch(s, big, rotated_in=steps)
    if threads * cluster > s.gpu.warp:
        s.alternate(steps)
    return True


def _fits_tiles(s: Schedule, all_rows: Axis, row: Axis, big: list[Access]) -> bool:
    tuning = s.gpu.tuning.short_rows
    is_small = sum(each.dtype.itemsize for each in big) <= s.gpu.tuning.persistent.max_tiled_bytes
    is_short = 2 < row.extent <= tuning.row_per_lane
    return is_small and is_short and column_bytes(s) <= tuning.state_bytes and are_odd_runs(s, all_rows, row, big)


def _persist(s: Schedule, steps: Axis, cluster: int, registers: int) -> Axis:
    """Share the steps among as many blocks as are resident. Returns the axis of each block's loop."""
    resident = blocks_that_fit(s, registers)
    most = max(clusters_that_fit(s, resident, cluster) // extent_of(s, "block"), 1)
    blocks = min(steps.extent, most)
    if blocks > 1:
        steps, spread = s.split(steps, blocks, fixed=False)
        s.bind(spread, "block")
    s.resident(resident)
    s.across_blocks("second_kernel")
    return steps
