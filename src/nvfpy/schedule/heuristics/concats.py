"""Many narrow arrays side by side: a block joins some rows in shared memory, and stores them as one contiguous run."""

from math import gcd

from nvfpy.gpu import VECTOR_BYTES
from nvfpy.schedule.heuristics.layout import extent
from nvfpy.schedule.heuristics.moves import peel
from nvfpy.schedule.rounding import power_of_two_below
from nvfpy.schedule.schedule import Schedule


def concats(s: Schedule) -> bool:
    if not s.pieces:
        return False
    tuning, length = s.gpu.tuning.concats, sum(s.pieces)
    itemsize = max(access.dtype.itemsize for access in s.accesses)
    rows = max(extent(s.axes) // length // s.gpu.multiprocessors, s.gpu.warp)
    run = s.assemble(power_of_two_below(min(rows, tuning.tile_bytes // (length * itemsize))))
    is_contiguous = all(store.stride(run) == 1 for store in s.stores)
    width = gcd(run.extent, VECTOR_BYTES // itemsize) if is_contiguous else 1
    s.unroll(peel(s, s.vectorize(run, width), ("thread", s.gpu.tuning.general.medium_block)))
    return True
