"""The schedule that is valid for every stage: scalar accesses, and a row's threads taking runs of it in order."""

from nvfpy.schedule.heuristics.common import across, along, ceil_div, extent, give, merged, peel, power_of_two_above
from nvfpy.schedule.schedule import Schedule

_THREADS = 256
_STEPS = 16  # A thread's share of a row before the row gets another thread or block.


def plain(s: Schedule) -> bool:
    rows, row = merged(s, across(s)), merged(s, along(s))
    if row is None:
        give(s, peel(s, rows, ("thread", _THREADS // 2)), "block")
        return True
    if any(not reduction.along for reduction in s.reductions):
        give(s, peel(s, row, ("thread", min(power_of_two_above(row.extent), 2 * _THREADS))), "unroll")
        if rows is not None:
            s.bind(s.split(rows, parts=min(rows.extent, s.gpu.multiprocessors), fixed=False)[0], "block")
        return True
    threads = min(power_of_two_above(ceil_div(row.extent, _STEPS)), _THREADS)
    blocks = min(row.extent // (threads * _STEPS), s.gpu.multiprocessors * 4 // extent([rows]))
    if any(reduction.is_scan for reduction in s.reductions):
        peel(s, row, ("thread", threads))
    else:
        if blocks > 1 and not any(reduction.broadcast_back for reduction in s.reductions):
            spread, row = s.split(row, parts=blocks, fixed=False)
            s.bind(spread, "block")
        s.bind(s.split(row, parts=threads)[0], "thread")
    give(s, peel(s, rows, ("thread", _THREADS // threads)), "block")
    return True
