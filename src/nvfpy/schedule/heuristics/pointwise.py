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
_ROWS_SHARING = 4  # How many rows share one load of the operands that repeat in each, where those are heavy.


def pointwise(s: Schedule) -> bool:
    if s.reductions:
        return False
    if not s.axes:
        return True
    big, original = streams(s), s.axes
    worth_unrolling = extent(s.axes) >= FILLS_THE_GPU and s.cost < LONG_BODY
    output = max(s.stores, key=lambda store: store.bytes)
    *outer, inner = join_seamless(s, by_stride(s.axes, output))
    repeated = [load for load in s.loads if outer and load.stride(outer[-1]) == 0 and load.stride(inner) != 0]
    inner, width = _aligned_vectors(s, outer, inner, output, vector_width(s, big, inner), original)
    vectors = s.vectorize(inner, width)
    # Overlapping loads of one array, as in a stencil, bring in its bytes only once.
    distinct = {(load.name, load.bytes): load for load in big if not load.is_store}.values()
    unroll = clamp(_LOAD_BYTES // (width * load_bytes(distinct)), 1, _MAX_UNROLL) if worth_unrolling else 1

    lanes = min(vectors.extent & -vectors.extent, _THREADS)
    heavy = load_bytes(repeated) >= 2 * load_bytes(big)
    if worth_unrolling and outer and heavy and lanes >= 8 and outer[-1].extent >= _THREADS:
        rows = peel(s, outer.pop(), ("unroll", _ROWS_SHARING), ("thread", _THREADS // lanes))
        for axis in (*outer, rows, peel(s, vectors, ("thread", lanes))):
            s.bind(axis, "block")
    else:
        give(s, peel(s, s.merge(*outer, vectors), ("unroll", unroll), ("thread", _THREADS)), "block")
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
        while outer and is_seamless(output, outer[-1], inner):
            inner = s.merge(outer.pop(), inner)
    return inner, min(width, output.alignment(inner))
