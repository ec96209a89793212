"""No reduction, but large accesses that are contiguous along different axes: tiles turned in shared memory."""

from nvfpy.gpu import VECTOR_BYTES, WARP
from nvfpy.schedule.heuristics.common import (
    by_stride,
    clamp,
    is_seamless,
    join_seamless,
    natural_width,
    peel,
    power_of_two_above,
    streams,
    vector_width,
)
from nvfpy.schedule.schedule import Access, Axis, Schedule

_THREADS = 128
_SEGMENT_BYTES = 128  # Contiguous in global memory, in either direction.
_TILE_BYTES = 8192
_TINY = 16  # A shorter axis cannot fill one side of a tile.
_MAX_STAGED = 4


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
    if other.extent < _TINY and not (main.extent >= _THREADS and all(is_seamless(a, main, other) for a in turned)):
        return False

    rest = join_seamless(s, by_stride([axis for axis in s.axes if axis not in (main, other)], output))
    width = vector_width(s, direct, main)
    width = min([natural_width(access, main, width) for access in direct if access.is_store], default=width)
    tiles = (
        _interleaved(s, main, other, width) if other.extent < _TINY else _square(s, main, other, width, direct, turned)
    )
    for axis in (*rest, *tiles):
        s.bind(axis, "block")
    s.reorder(*rest, *tiles)
    for access in turned:
        s.stage(access, "shared")
    return True


def _square(s: Schedule, main: Axis, other: Axis, width: int, direct: list[Access], turned: list[Access]) -> list[Axis]:
    """A warp covers one segment of a few of the tile's rows. The others' rows lie across those."""
    lanes = clamp(_SEGMENT_BYTES // (width * max(access.dtype.itemsize for access in direct)), 2, WARP)
    lanes = min(lanes, power_of_two_above(main.extent) // width or 1)
    itemsize = max(access.dtype.itemsize for access in turned)
    rows = min(max(_TILE_BYTES // (lanes * width), _SEGMENT_BYTES) // itemsize, power_of_two_above(other.extent))
    threads = min(_THREADS // lanes, rows)
    down = _tile(s, other, rows, ("thread", threads))
    along = _tile(s, main, lanes * width, ("vector", width))
    s.reorder(
        *sorted((axis for axis in s.axes if axis.role == "thread"), key=lambda axis: direct[0].stride(axis) == width)
    )
    return [down, along]


def _interleaved(s: Schedule, main: Axis, tiny: Axis, width: int) -> list[Axis]:
    """Each thread takes all of the tiny axis, whose arrays are copied as one contiguous run."""
    s.unroll(tiny)
    return [_tile(s, main, _THREADS * max(width, VECTOR_BYTES // 4), ("vector", width), _THREADS)]


def _tile(s: Schedule, axis: Axis, size: int, inner: tuple[str, int], threads: int = 0) -> Axis:
    """Split off one side of a tile, with `inner` innermost. Returns the axis that counts tiles."""
    tiles, side = s.split(axis, size)
    if inner[0] == "thread":
        s.unroll(peel(s, side, inner))
    elif threads:
        s.unroll(peel(s, s.vectorize(side, inner[1]), ("thread", threads)))
    else:
        s.bind(s.vectorize(side, inner[1]), "thread")
    return tiles
