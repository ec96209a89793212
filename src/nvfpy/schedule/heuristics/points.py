"""Short rows: each thread takes whole rows, and threads follow the order of the output.

No thread waits for another. A warp's loads are not contiguous, but they stay within a few cache lines, all of whose
bytes its next loads use. The L1 cache then does what a tile in shared memory would, at no cost in instructions.
"""

from nvfpy.gpu import LINE_BYTES
from nvfpy.schedule.heuristics.layout import (
    across,
    along,
    by_stride,
    extent,
    is_seamless,
    load_bytes,
    mean_stride,
    streams,
)
from nvfpy.schedule.heuristics.moves import give, peel
from nvfpy.schedule.heuristics.vectors import natural_width, vector_width
from nvfpy.schedule.heuristics.work import fills_gpu, rows_wait
from nvfpy.schedule.rounding import clamp, power_of_two_above
from nvfpy.schedule.schedule import Access, Schedule


def points(s: Schedule) -> bool:
    if not (along(s) and across(s) and s.stores and all(each.along and not each.is_sort for each in s.reductions)):
        return False
    tuning, general, big = s.gpu.tuning.points, s.gpu.tuning.general, streams(s)
    kept, row = by_stride(across(s), max(s.stores, key=lambda store: store.bytes)), along(s)
    if not all(each.is_plain and mean_stride(s, each, kept) <= tuning.max_stride for each in big):
        return False
    if extent(row) * max(s.cost, 1) > tuning.max_instructions or extent(row) > tuning.max_length:
        return False
    overlaps = big[0].bytes * tuning.min_overlap <= extent(s.axes) * big[0].dtype.itemsize
    if not (overlaps or _run_bytes(s, big[0]) < LINE_BYTES) or extent(kept) < extent(row) * tuning.rows_per_element:
        return False
    if len(s.axes) == 2 and big[0].stride(row[0]) == 1 and not overlaps:
        return False  # Other families copy such rows in wide vectors.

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


def _run_bytes(s: Schedule, access: Access) -> int:
    """Of the innermost run that is all along the rows or all across them. Other families need it to be long."""
    *slower, inner = by_stride(s.axes, access)
    run = [inner]
    while slower and slower[-1].along == inner.along and is_seamless(access, slower[-1], run[-1]):
        run.append(slower.pop())
    return extent(run) * access.dtype.itemsize
