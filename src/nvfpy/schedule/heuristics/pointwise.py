"""No reduction: a flat walk in the order of the output, one or a few 16-byte vectors per thread and no loop."""

from nvfpy.schedule.heuristics.common import (
    by_stride,
    can_align,
    extent,
    give,
    is_seamless,
    join_seamless,
    merged,
    natural_width,
    peel,
    streams,
    vector_width,
)
from nvfpy.schedule.schedule import Schedule

THREADS = 128
LOAD_BYTES = 32  # In flight for each thread.
_MAX_UNROLL = 4
_LONG_BODY = 200  # Instructions per element past which copies of the body cost more compile time than they gain.
_FILLS_THE_GPU = 1 << 20  # Elements.


def pointwise(s: Schedule) -> bool:
    if s.reductions:
        return False
    if not s.axes:
        return True
    big, original, size = streams(s), s.axes, extent(s.axes)
    output = max(s.stores, key=lambda store: store.bytes)
    *outer, inner = join_seamless(s, by_stride(s.axes, output))
    width = vector_width(big, inner) if s.cost < _LONG_BODY else 1
    if width > 1 and (outer or output.alignment(inner) < width) and natural_width(output, inner, width) < width:
        if can_align(s, inner, output, original, width):
            inner = s.align(inner, output, width)
        elif natural_width(output, inner, width) * 2 >= width:
            width = natural_width(output, inner, width)
        else:  # Short odd rows: vectors run across them, and only the other operands need row and column.
            while outer and is_seamless(output, outer[-1], inner):
                inner = s.merge(outer.pop(), inner)
    in_flight = sum(width * load.dtype.itemsize for load in big if not load.is_store)
    flat = merged(s, [*outer, s.vectorize(inner, width)])
    flat = peel(s, flat, THREADS, "thread")
    if size >= _FILLS_THE_GPU and s.cost < _LONG_BODY:
        flat = peel(s, flat, max(min(LOAD_BYTES // max(in_flight, 1), _MAX_UNROLL), 1), "unroll")
    give(s, flat, "block")
    return True
