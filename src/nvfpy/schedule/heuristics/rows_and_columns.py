"""Reductions along the rows and across them in one pass, as in the backward of a layer norm.

Resident blocks walk the rows. Each thread owns the same columns in all of them, so the column sums stay in its
registers; a small second kernel adds up the blocks' sums.
"""

from nvfpy.gpu import REGISTERS_PER_SM, WARP
from nvfpy.schedule.heuristics.common import (
    across,
    along,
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
from nvfpy.schedule.schedule import Schedule

_THREADS = 256
_MAX_THREADS = 512
_COLUMNS = 16  # For each thread, by choice.
_REGISTERS = 128
_BYTES = 64  # In flight for each thread.
_MIN_STEPS = 4  # Of a block's walk, so that its sums are small beside its rows.


def rows_and_columns(s: Schedule) -> bool:
    if all(each.along for each in s.reductions):
        return False
    big = streams(s)
    *outer, inner = join_seamless(s, by_stride(along(s), big[0]))
    width = vector_width(s, big, inner)
    width = min([natural_width(access, inner, width) for access in big if access.stride(inner) == 1], default=1)
    row = s.merge(*outer, s.vectorize(inner, width))
    sums = sum(each.state_bytes for each in s.reductions if not each.along)
    by_choice = max(min(_COLUMNS, 128 // sums, 128 // load_bytes(big)) // width, 1)
    lanes = max(power_of_two_above(ceil_div(row.extent, by_choice)), min(8, power_of_two_below(row.extent)))
    threads = min(lanes, _MAX_THREADS)
    cluster = min(lanes // threads, s.gpu.max_cluster)
    each = ceil_div(row.extent, threads * cluster)
    if row.extent == each * cluster * threads:
        s.specialize(row)
    cover(s, row, ("unroll", each), ("cluster", cluster), ("thread", threads), tight=each > 2)

    side_by_side = max(_THREADS // threads, 1)
    at_once = clamp(_BYTES // (each * width * load_bytes(big)), 1, 4)
    steps = peel(s, s.merge(*by_stride(across(s), big[0])), ("unroll", at_once), ("thread", side_by_side))
    resident = min(REGISTERS_PER_SM // _REGISTERS, s.gpu.threads_per_sm) // s.threads
    # Clusters cannot straddle groups of multiprocessors, which leaves a few of those unused.
    slots = s.gpu.multiprocessors * resident if cluster <= 2 else s.gpu.multiprocessors * resident * 7 // 8
    blocks = clamp(steps.extent // _MIN_STEPS, 1, max(slots // cluster, 1))
    if blocks > 1:
        steps, spread = s.split(steps, blocks, fixed=False)
        s.bind(spread, "block")
    s.reorder(*across(s), *along(s))
    s.resident(resident)
    s.across_blocks("second_kernel")
    s.magic_zero("values")
    for load in big:
        if not load.is_store:
            s.stage(load, "registers")
    if s.loads_ahead(steps):
        s.rotate(steps)
    if threads * cluster > WARP:
        s.alternate(steps)
    return True
