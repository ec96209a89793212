"""Short rows: each thread takes whole rows, and threads follow the order of the output.

No thread waits for another. A warp's loads are not contiguous, but they stay within a few cache lines. Where a block's
rows are one run in memory, it is copied through shared memory; elsewhere the L1 cache joins the loads.
"""

from itertools import pairwise

from nvfpy.gpu import LINE_BYTES, VECTOR_BYTES
from nvfpy.schedule.heuristics.layout import (
    across,
    across_like_output,
    along,
    by_stride,
    element_bytes,
    extent,
    is_seamless,
    load_bytes,
    mean_stride,
    streams,
)
from nvfpy.schedule.heuristics.moves import give, order_threads_like, peel
from nvfpy.schedule.heuristics.vectors import natural_width, vector_width
from nvfpy.schedule.heuristics.work import fills_gpu, rows_wait
from nvfpy.schedule.rounding import clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def points(s: Schedule) -> bool:
    if not (along(s) and across(s) and s.stores and all(each.along and not each.is_sort for each in s.reductions)):
        return False
    tuning, general, big = s.gpu.tuning.points, s.gpu.tuning.general, streams(s)
    kept, row = across_like_output(s), along(s)
    if not all(each.is_plain for each in big):
        return False
    overlaps = big[0].bytes * tuning.min_overlap <= extent(s.axes) * big[0].dtype.itemsize
    if not (overlaps or _run_bytes(s, big[0]) < LINE_BYTES) or extent(kept) < extent(row) * tuning.rows_per_element:
        return False
    if len(s.axes) == 2 and big[0].stride(row[0]) == 1 and not overlaps:
        return False  # Other families copy such rows in wide vectors.
    stride = max(mean_stride(s, each, kept) for each in big)
    tiled_stride = 1 if any(each.is_store for each in big) else tuning.tiled_stride
    if stride > tiled_stride and _in_contiguous_tiles(s, kept, big):
        return True
    is_short = extent(row) <= tuning.max_length and extent(row) * max(s.cost, 1) <= tuning.max_instructions
    if stride > tuning.max_stride or not is_short:
        return False

    is_large = fills_gpu(s, extent(kept) if overlaps else extent(s.axes))
    each = tuning.max_rows if overlaps else general.bytes_in_flight // (extent(row) * load_bytes(big))
    each = clamp(each, 1, tuning.max_rows) if is_large else 1
    give(s, peel(s, s.merge(*kept), ("unroll", each), ("thread", general.small_block)), "block")
    for axis in row:
        width = natural_width(big[0], axis, vector_width(s, big, axis)) if axis is row[-1] else 1
        steps = s.vectorize(axis, width)
        is_shared = len(row) == 1 and not is_large  # One kernel then serves several lengths.
        s.unroll(s.pad(steps, power_of_two_above(steps.extent)) if is_shared else steps)
    for load in big if rows_wait(s) else ():
        if not load.is_store:
            s.stage(load, "registers")
    return True


def _in_contiguous_tiles(s: Schedule, kept: list[Axis], big: list[Access]) -> bool:
    """If all axes but the slowest are short, a block's part of each array is one run, which wide accesses can copy."""
    (slowest, *short), tuning, general = kept, s.gpu.tuning.points, s.gpu.tuning.general
    for access in big:
        axes = by_stride(s.axes, access)
        is_dense = access.stride(axes[-1]) == 1 and all(is_seamless(access, *pair) for pair in pairwise(axes))
        if axes[0] is not slowest or not is_dense:
            return False
    count, length = power_of_two_below(general.medium_block // extent(short)), extent(along(s))
    tile_bytes = count * extent(short) * length * element_bytes(big)
    while count > VECTOR_BYTES and tile_bytes > tuning.tile_bytes:
        count, tile_bytes = count // 2, tile_bytes // 2
    fits = tile_bytes <= min(2 * tuning.tile_bytes, s.gpu.shared_bytes) and len(big) <= general.max_staged
    is_short = length <= tuning.max_tiled_length and length * s.cost <= tuning.max_tiled_instructions
    if not (fits and is_short and count >= VECTOR_BYTES and fills_gpu(s, extent(s.axes))):
        return False
    s.bind(peel(s, slowest, ("thread", count)), "block")
    for axis in (*short, *along(s)):
        s.specialize(axis)
        give(s, axis, "unroll" if axis.along else "thread")
    order_threads_like(s, big[0])
    for access in big:
        s.stage(access, "shared")
    return True


def _run_bytes(s: Schedule, access: Access) -> int:
    """Of the innermost run that is all along the rows or all across them. Other families need it to be long."""
    *slower, inner = by_stride(s.axes, access)
    run = [inner]
    while slower and slower[-1].along == inner.along and is_seamless(access, slower[-1], run[-1]):
        run.append(slower.pop())
    return extent(run) * access.dtype.itemsize
