"""No reduction: a walk in the order of the output, with a few 16-byte vectors in flight per thread and no loop."""

from nvfpy.schedule.heuristics.common import (
    FILLS_THE_GPU,
    LIGHT_BODY,
    LONG_BODY,
    WORTH_TAILORING,
    by_stride,
    clamp,
    extent,
    give,
    in_tiles,
    is_seamless,
    join_seamless,
    load_bytes,
    peel,
    streams,
)
from nvfpy.schedule.heuristics.occupancy import blocks_that_fit
from nvfpy.schedule.heuristics.vectors import can_align, natural_width, vector_width
from nvfpy.schedule.schedule import Access, Axis, Schedule

_THREADS = 128
_LOAD_BYTES = 32  # In flight for each thread.
_MAX_UNROLL = 4
_COSTLY = 100  # Instructions per element.
_ROWS_SHARING = 4  # How many rows share one load of the operands that repeat in each.
_FEWEST_LANES = 8
_REALIGNING_REGISTERS = 64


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
    inner, width = _aligned_vectors(s, outer, inner, output, vector_width(s, big, inner), original)
    repeated = [load for load in s.loads if outer and load.stride(outer[-1]) == 0 and load.stride(inner) != 0]
    is_realigned = bool(repeated) and output.alignment(inner) < width
    vectors = s.vectorize(inner, width)
    many_rows = worth_unrolling and bool(outer) and outer[-1].extent >= _THREADS
    shares_operands = many_rows and bool(repeated) and load_bytes(repeated) >= load_bytes(loads)
    lanes = vectors.extent if vectors.extent <= _THREADS // 2 else min(vectors.extent & -vectors.extent, _THREADS)
    if shares_operands and lanes >= min(vectors.extent, _FEWEST_LANES):  # Several rows share one load of those.
        tall = peel(s, outer[-1], ("unroll", _ROWS_SHARING), ("thread", _THREADS // lanes))
        in_tiles(s, *outer[:-1], tall, peel(s, vectors, ("thread", lanes)))
    else:
        unroll = clamp(_LOAD_BYTES // (width * load_bytes(loads)), 1, _MAX_UNROLL) if worth_unrolling else 1
        if worth_unrolling and s.cost >= _COSTLY and width <= 4:  # Two vectors share the setting up of constants.
            unroll = max(unroll, 2)
        give(s, peel(s, s.merge(*outer, vectors), ("unroll", unroll), ("thread", _THREADS)), "block")
        if is_realigned and extent(original) >= WORTH_TAILORING and s.cost <= LIGHT_BODY and len(s.loads) <= 4:
            s.resident(blocks_that_fit(s, _REALIGNING_REGISTERS))  # With no such room, loads are put off to save some.
    return True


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
        if inner.extent < width and extent(original) >= FILLS_THE_GPU:  # Such as pairs, which then need no division.
            s.specialize(inner)
        while outer and inner.extent % width and is_seamless(output, outer[-1], inner):
            inner = s.merge(outer.pop(), inner)
    return inner, min(width, output.alignment(inner))
