"""How many threads and blocks hold one row, so that each thread loads its whole share at once."""

from math import ceil
from typing import NamedTuple

from nvfpy.gpu import PARTITIONS_PER_SM, REGISTER_BYTES
from nvfpy.schedule.heuristics.occupancy import warps_that_fit
from nvfpy.schedule.heuristics.work import is_worth_tailoring, rows_wait
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above
from nvfpy.schedule.schedule import Schedule


class Rows(NamedTuple):
    """A `number` of rows of `length` vectors of `width` elements, whose loads take `vector_bytes` of registers."""

    number: int
    length: int
    width: int
    vector_bytes: int

    @property
    def elements(self) -> int:
        return self.number * self.length * self.width


def long_row_shape(s: Schedule, rows: Rows) -> tuple[int, int]:
    """The cluster size and block size for a row that needs more than a medium block: those with the least estimate."""
    general, warp = s.gpu.tuning.general, s.gpu.warp
    most = max(general.kept_bytes // rows.vector_bytes, 1)  # Vectors for each thread.
    largest_cluster = s.gpu.max_cluster if rows_wait(s) else 1
    shapes = []
    for halvings in range(most.bit_length()):
        lanes = ceil_div(rows.length, most >> halvings)
        for cluster in (1, min(ceil_div(lanes, general.medium_block), largest_cluster)):
            threads = ceil_div(lanes, cluster)
            if is_worth_tailoring(s, rows.elements):
                sizes = [ceil_div(threads, warp) * warp, general.medium_block]
            else:
                sizes = [max(power_of_two_above(threads), general.medium_block)]
            shapes += [(cluster, clamp(size, warp, general.large_block)) for size in sizes]
    # One more vector for each thread may spare a medium block the warp that would leave room for one block fewer.
    room = {shape: most + most // 8 * (shape[1] == general.medium_block) for shape in shapes}
    fitting = [shape for shape, each in room.items() if shape[0] * shape[1] * each >= rows.length]
    return min(fitting, key=lambda shape: _cycles(s, rows, *shape), default=(largest_cluster, general.large_block))


def _cycles(s: Schedule, rows: Rows, cluster: int, threads: int) -> float:
    """The busiest multiprocessor's time: a wait for each wave of its blocks, and the instructions of all of them.

    With many rows, the shape wins that keeps the most of them resident. With few, the one that uses the whole GPU.
    """
    tuning, warps = s.gpu.tuning.row_times, threads // s.gpu.warp
    each = ceil_div(rows.length, cluster * threads)
    resident = max(warps_that_fit(s, each * rows.vector_bytes // REGISTER_BYTES + tuning.registers) // warps, 1)
    blocks = ceil(rows.number * cluster / s.gpu.multiprocessors)
    wait = tuning.wait * (1 + tuning.lockstep / resident) * (tuning.cluster_wait if cluster > 1 else 1)
    instructions = each * rows.width * (s.cost + tuning.per_element) + tuning.per_reduction * len(s.reductions)
    issue = blocks * warps * instructions / PARTITIONS_PER_SM
    return max(blocks / resident, 1) * wait + issue + tuning.cluster_start * (cluster > 1)
