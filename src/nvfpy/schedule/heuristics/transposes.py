"""No reduction, but large accesses that are contiguous along different axes: tiles turned in shared memory."""

from nvfpy.gpu import WARP
from nvfpy.schedule.heuristics.common import (
    by_stride,
    clamp,
    is_seamless,
    join_seamless,
    peel,
    power_of_two_above,
    streams,
)
from nvfpy.schedule.heuristics.vectors import natural_width, vector_width
from nvfpy.schedule.schedule import Axis, Schedule

_THREADS = 256
_SEGMENT_BYTES = 128  # Contiguous in global memory, in either direction.
_TILE_BYTES = 8192
_TINY = 16  # A shorter axis cannot fill one side of a tile.
_MAX_STAGED = 4
_BANK_BYTES = 4
_BYTES = 12  # Of interleaved data in flight for each thread, at the least.


def transposes(s: Schedule) -> bool:
    if s.reductions or len(s.axes) < 2:
        return False
    big = [access for access in streams(s) if access.is_plain]
    runs = {access: axis for access in big for axis in s.axes if access.stride(axis) == 1}
    output = next((access for access in runs if access.is_store), None)
    other = next((axis for axis in runs.values() if output and axis is not runs[output]), None)
    if output is None or other is None:
        return False
    main = runs[output]
    if main.extent < _TINY:
        main, other = other, main
    turned = [access for access, axis in runs.items() if axis is other]
    direct = [access for access, axis in runs.items() if axis is main]
    if main.extent < _TINY or len(turned) > _MAX_STAGED:
        return False
    if other.extent < _TINY and not (main.extent >= 4 * WARP and all(is_seamless(a, main, other) for a in turned)):
        return False

    rest = join_seamless(s, by_stride([axis for axis in s.axes if axis not in (main, other)], output))
    width = vector_width(s, direct, main)
    width = min([natural_width(access, main, width) for access in direct if access.is_store], default=width)
    if other.extent < _TINY:
        tiles = _interleaved(s, main, other, width, max(access.dtype.itemsize for access in turned))
    else:
        tiles = _square(s, main, other, width, *(max(a.dtype.itemsize for a in side) for side in (direct, turned)))
    for axis in (*rest, *tiles):
        s.bind(axis, "block")
    s.reorder(*rest, *tiles)
    for access in turned:
        s.stage(access, "shared")
    return True


def _square(s: Schedule, main: Axis, other: Axis, width: int, itemsize: int, turned_itemsize: int) -> list[Axis]:
    """A warp covers one segment each of a few of the tile's rows. Returns the axes that count tiles."""
    lanes = min(clamp(_SEGMENT_BYTES // (width * itemsize), 2, WARP), max(power_of_two_above(main.extent) // width, 1))
    rows = max(_TILE_BYTES // (lanes * width), _SEGMENT_BYTES) // turned_itemsize
    down, side = s.split(other, min(rows, power_of_two_above(other.extent)))
    side, row_threads = s.split(side, min(_THREADS // lanes, side.extent))
    along, run = s.split(s.vectorize(main, width), lanes)
    s.unroll(side)
    s.bind(row_threads, "thread")
    s.bind(run, "thread")
    s.reorder(row_threads, run)
    return [down, along]


def _interleaved(s: Schedule, main: Axis, tiny: Axis, width: int, itemsize: int) -> list[Axis]:
    """Each thread takes all of the tiny axis, whose arrays are copied as one contiguous run."""
    s.specialize(tiny)
    s.unroll(s.vectorize(tiny, tiny.extent & -tiny.extent))
    if tiny.extent % 2:  # Lanes that are an odd number of words apart meet in no bank.
        width = min(width, max(_BANK_BYTES // itemsize, 1))
    tiles, run = s.split(main, _THREADS * max(width, power_of_two_above(_BYTES // (tiny.extent * itemsize))))
    s.unroll(peel(s, s.vectorize(run, width), ("thread", _THREADS)))
    return [tiles]
