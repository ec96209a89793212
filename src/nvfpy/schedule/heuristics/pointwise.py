"""No reduction: a walk in the order of the output, with a few 16-byte vectors in flight per thread and no loop."""

from nvfpy.schedule.heuristics.common import (
    FILLS_THE_GPU,
    LONG_BODY,
    by_stride,
    can_align,
    clamp,
    extent,
    give,
    is_seamless,
    join_seamless,
    load_bytes,
    natural_width,
    peel,
    streams,
    vector_width,
)
from nvfpy.schedule.schedule import Access, Axis, Schedule

_THREADS = 128
_LOAD_BYTES = 32  # In flight for each thread.
_MAX_UNROLL = 4
_COSTLY = 100  # Instructions per element.
_ROWS_SHARING = 4  # How many rows share one load of the operands that repeat in each.
_STENCIL_TILE = (32, 4, 1, 2)  # Lanes along a row, rows side by side, rows for each thread, and planes.


def pointwise(s: Schedule) -> bool:
    if s.reductions:
        return False
    if not s.axes:
        return True
    big, original = streams(s), s.axes
    loads = [load for load in big if not load.is_store]
    worth_unrolling = extent(s.axes) >= FILLS_THE_GPU and s.cost < LONG_BODY
    output = max(s.stores, key=lambda store: store.bytes)
    *outer, inner = join_seamless(s, by_stride(s.axes, output))
    repeated = [load for load in s.loads if outer and load.stride(outer[-1]) == 0 and load.stride(inner) != 0]
    inner, width = _aligned_vectors(s, outer, inner, output, vector_width(s, big, inner), original)
    can_tile = worth_unrolling and bool(outer) and min(outer[-1].extent, inner.extent) >= _THREADS
    vectors = s.vectorize(inner, width)
    lanes = min(vectors.extent & -vectors.extent, _THREADS)
    if can_tile and _is_stencil(loads):
        _in_tiles(s, outer, vectors, *_STENCIL_TILE)
    elif can_tile and repeated and lanes >= 8 and load_bytes(repeated) >= load_bytes(loads):
        _in_tiles(s, outer, vectors, lanes, _THREADS // lanes, _ROWS_SHARING, 1)
    else:
        unroll = clamp(_LOAD_BYTES // (width * load_bytes(loads)), 1, _MAX_UNROLL) if worth_unrolling else 1
        if worth_unrolling and s.cost >= _COSTLY and width <= 4:  # Two vectors share the setting up of constants.
            unroll = max(unroll, 2)
        give(s, peel(s, s.merge(*outer, vectors), ("unroll", unroll), ("thread", _THREADS)), "block")
    return True


def _is_stencil(loads: list[Access]) -> bool:
    """Whether several of the loads are of one array."""
    arrays = {(load.name, load.bytes) for load in loads}
    return len(arrays) + 1 < len(loads) and all(load.is_plain for load in loads)


def _in_tiles(s: Schedule, outer: list[Axis], vectors: Axis, lanes: int, rows: int, unroll: int, planes: int) -> None:
    """A block takes several rows, so that what they have in common is loaded once, or found in its L1 cache."""
    tiles = [*outer[:-1], peel(s, outer[-1], ("thread", rows), ("unroll", unroll))]
    if len(tiles) > 1:
        tiles[-2] = peel(s, tiles[-2], ("thread", planes))
    tiles.append(peel(s, vectors, ("thread", lanes)))
    for axis in tiles:
        s.bind(axis, "block")
    s.reorder(*tiles)
    threads = [axis for axis in s.axes if axis.role == "thread"]
    s.reorder(*by_stride(threads, s.stores[0]))


def _aligned_vectors(
    s: Schedule, outer: list[Axis], inner: Axis, output: Access, width: int, original: tuple[Axis, ...]
) -> tuple[Axis, int]:
    """An inner axis and a width for which the stores are aligned. It may swallow some of `outer`."""
    natural = natural_width(output, inner, width)
    if natural == width or output.alignment(inner) >= width:
        return inner, width
    if can_align(inner, output, original, width):
        return s.align(inner, output, width), width
    if natural * 2 < width:  # Short odd rows: vectors run across them, and only the other operands need row and column.
        while outer and is_seamless(output, outer[-1], inner):
            inner = s.merge(outer.pop(), inner)
    return inner, min(width, output.alignment(inner))
