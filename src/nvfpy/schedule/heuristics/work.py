"""Questions about how much work a stage is, and whether its rows are used twice."""

from collections.abc import Sequence

from nvfpy.schedule.heuristics.layout import extent_of, load_bytes
from nvfpy.schedule.rounding import clamp
from nvfpy.schedule.schedule import Access, Schedule


def fills_gpu(s: Schedule, elements: int) -> bool:
    return elements >= s.gpu.tuning.general.fills_gpu


def is_worth_tailoring(s: Schedule, elements: int) -> bool:
    """Whether a stage of this size repays a kernel that is compiled for its own extents."""
    return elements >= s.gpu.tuning.general.worth_tailoring


def is_light(s: Schedule) -> bool:
    return s.cost <= s.gpu.tuning.costs.light


def is_long(s: Schedule) -> bool:
    return s.cost >= s.gpu.tuning.costs.long


def rows_wait(s: Schedule) -> bool:
    """Whether work along a row needs the result of a reduction, so that the row is used twice."""
    return any(each.broadcast_back for each in s.reductions)


def keeps_rows(s: Schedule) -> bool:
    """Whether blocks load whole rows at once, and then load nothing until they have finished them."""
    return rows_wait(s) and all(axis.role != "serial" for axis in s.axes)


def accumulator_bytes(s: Schedule) -> int:
    """Of one thread that reduces a vector of columns."""
    return extent_of(s, "vector") * sum(each.state_bytes for each in s.reductions)


def loads_at_once(s: Schedule, elements: int, width: int, vector_bytes: int, most: int) -> int:
    """The vectors that each thread should take in one step. A stage that cannot fill the GPU needs threads instead."""
    general = s.gpu.tuning.general
    most = most if fills_gpu(s, elements) else min(most, general.few_elements // width)
    return clamp(general.bytes_in_flight // vector_bytes, 1, most)


def outgrows_cache(s: Schedule, elements: int, big: Sequence[Access]) -> bool:
    """Whether the loads come from memory for long enough to repay prefetching."""
    return is_worth_tailoring(s, elements) or elements * load_bytes(big) >= s.gpu.tuning.occupancy.uncached_bytes
