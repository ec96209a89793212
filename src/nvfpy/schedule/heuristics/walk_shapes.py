"""How the resident blocks that walk a matrix spread each row over their threads."""

from itertools import product
from typing import NamedTuple

from nvfpy.gpu import MAX_THREADS, VECTOR_BYTES, WARP
from nvfpy.schedule.heuristics.common import (
    LIGHT_BODY,
    ceil_div,
    clamp,
    extent_of,
    load_bytes,
    power_of_two_above,
    power_of_two_below,
)
from nvfpy.schedule.heuristics.occupancy import clusters_that_fit, warps_that_fit
from nvfpy.schedule.schedule import Access, Axis, Schedule

REGISTERS = 128
_THREADS = 256
_MAX_THREADS = 512
_COLUMNS = 16  # For each thread, by choice.
_SUM_BYTES = 128
_SPARE_REGISTERS = 56  # Beside those that hold the rows, the weights and the sums;
_FEWEST_SPARE = 20  # and what a light body with no edges can make do with.
_FEWEST_REGISTERS, _MOST_REGISTERS = 96, 224
_ENOUGH_BYTES = 30 << 10  # In flight for each multiprocessor.
_LATENCY = 1000  # Nanoseconds for a load from busy memory.


class Shape(NamedTuple):
    """A row takes `each` vectors of `threads` threads in `cluster` blocks, and a block takes rows `side_by_side`."""

    each: int
    cluster: int
    threads: int
    side_by_side: int
    registers: int
    lags: bool = False  # Whether its own loads cannot keep the memory busy.


def column_bytes(s: Schedule) -> int:
    return sum(each.state_bytes for each in s.reductions if not each.along)


def dealt_width(s: Schedule, row: Axis, width: int) -> int:
    """Rows that are dealt out take a multiple of `width` clusters, so narrower vectors may leave fewer idle."""
    clusters = clusters_that_fit(s, 1, min(ceil_div(row.extent, _COLUMNS * _MAX_THREADS), s.gpu.max_cluster))
    while width > 2 and 5 * (clusters % width) > clusters:
        width //= 2
    return width


def usual_shape(s: Schedule, row: Axis, width: int, big: list[Access]) -> Shape:
    columns = min(_COLUMNS, _SUM_BYTES // column_bytes(s), _SUM_BYTES // load_bytes(big))
    return _spread(s, row, max(columns // width, 1), _MAX_THREADS, _THREADS, REGISTERS)


def fullest_shape(s: Schedule, row: Axis, width: int, big: list[Access]) -> Shape | None:
    """A step takes about as long whatever it holds, so the best shape has the most on each multiprocessor."""
    # Vectors of bytes unpack into more registers than this can foresee.
    if width * big[0].dtype.itemsize < VECTOR_BYTES or width == VECTOR_BYTES or row.extent <= WARP // 2:
        return None
    weights = sum(load.dtype.itemsize for load in s.loads if load not in big and load.stride(row) != 0)
    vector, turns = width * load_bytes(big), extent_of(s, "block")
    per_vector = (width * (column_bytes(s) + weights) + 2 * vector) // 4  # Sums, weights, this row and the next.
    merits: dict[Shape, tuple[int, ...]] = {}
    spares = (_SPARE_REGISTERS, _FEWEST_SPARE) if turns == 1 and s.cost <= LIGHT_BODY else (_SPARE_REGISTERS,)
    for spare, each in product(spares, (2, 3, 4)):
        if (registers := max(spare + each * per_vector, _FEWEST_REGISTERS)) > _MOST_REGISTERS:
            continue
        shape = _spread(s, row, each, min(warps_that_fit(s, registers) * WARP, MAX_THREADS), _THREADS // 2, registers)
        if shape.each != each or (spare == _FEWEST_SPARE and shape.cluster > 1):
            continue
        resident = warps_that_fit(s, registers) // ceil_div(shape.threads * shape.side_by_side, WARP)
        clusters = clusters_that_fit(s, resident, shape.cluster) // turns * turns
        in_flight = clusters * shape.side_by_side * row.extent * vector
        early = each - 1 if spare == _FEWEST_SPARE and resident == 1 else each  # Cramped, one vector is loaded late.
        shape = shape._replace(lags=in_flight * early // each < s.gpu.bandwidth * _LATENCY)
        fullness = min(in_flight // s.gpu.multiprocessors, _ENOUGH_BYTES) // 2048
        merits[shape] = fullness, -shape.cluster, -each * shape.threads
    return max(merits, key=merits.__getitem__, default=None)


def _spread(s: Schedule, row: Axis, each: int, most_threads: int, block: int, registers: int) -> Shape:
    lanes = max(power_of_two_above(ceil_div(row.extent, each)), min(8, power_of_two_below(row.extent)))
    cluster = clamp(ceil_div(row.extent, each * most_threads), 1, s.gpu.max_cluster)
    # No more warps than the row needs: idle ones would take registers from blocks that have loads in flight.
    threads = min(lanes, ceil_div(row.extent, each * cluster * WARP) * WARP, most_threads)
    each, side_by_side = ceil_div(row.extent, threads * cluster), max(block // threads, 1)
    # In the end the rows side by side add up their sums through shared memory, with room for two more sets.
    sums = each * extent_of(s, "vector") * column_bytes(s)
    while side_by_side > 1 and (side_by_side + 2) * threads * sums > s.gpu.shared_bytes * 7 // 8:
        side_by_side //= 2
    return Shape(each, cluster, threads, side_by_side, registers)
