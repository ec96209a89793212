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
    tuning, length, threads = s.gpu.tuning.concats, sum(s.pieces), s.gpu.tuning.general.small_block
    itemsize, copies = max(access.dtype.itemsize for access in s.accesses), max(tuning.code // max(s.cost, 1), 1)
    rows = max(extent(s.axes) // length // s.gpu.multiprocessors, s.gpu.warp)
    rows = min(rows, min(tuning.tile_elements, tuning.tile_bytes // itemsize) // length)
    rows = min(rows, copies * threads // max(s.pieces))
    run = s.assemble(power_of_two_below(rows))
    is_contiguous = all(store.stride(run) == 1 for store in s.stores)
    width = gcd(run.extent, VECTOR_BYTES // itemsize) if is_contiguous else 1
    steps = peel(s, s.vectorize(run, width), ("thread", threads))
    peel(s, steps, ("unroll", min(copies // width, steps.extent, s.gpu.tuning.pointwise.max_unroll)))
    return True
