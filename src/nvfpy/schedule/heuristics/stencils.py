"""No reduction, and several loads of one array: a block takes a tile, and finds its neighbours in its L1 cache.

Neighbours are misaligned against each other, so threads take pairs: wider vectors cost more to shift than they save.
"""

from nvfpy.gpu import WARP
from nvfpy.schedule.heuristics.common import (
    FILLS_THE_GPU,
    LONG_BODY,
    by_stride,
    clamp,
    extent,
    in_tiles,
    join_seamless,
    load_bytes,
    peel,
    streams,
)
from nvfpy.schedule.heuristics.vectors import can_align
from nvfpy.schedule.schedule import Access, Schedule

_FEWEST = 128  # Rows, and elements in a row.
_ROWS = 4  # Side by side in a block, or twice as many in a block that walks through planes.
_PLANES = 4
_WORD = 4  # Bytes. A pair of narrower elements is too little.
_BYTES = 80  # That a thread loads for each element of a pair, over all of its rows.


def stencils(s: Schedule) -> bool:
    if s.reductions or len(s.axes) < 2 or extent(s.axes) < FILLS_THE_GPU or s.cost >= LONG_BODY:
        return False
    loads, original = [load for load in streams(s) if not load.is_store], s.axes
    if not _is_stencil(loads):
        return False
    output = max(s.stores, key=lambda store: store.bytes)
    *outer, inner = join_seamless(s, by_stride(s.axes, output))
    if not outer or min(outer[-1].extent, inner.extent) < _FEWEST:
        s.reset()
        return False
    width = max(_WORD // output.dtype.itemsize, 2)
    if output.alignment(inner) < width and can_align(inner, output, original, width):
        inner = s.align(inner, output, width)
    pairs = s.vectorize(inner, width)
    if len(outer) > 1:
        planes, _ = s.split(outer[-2], _PLANES)
        rows = peel(s, outer[-1], ("thread", 2 * _ROWS))
        in_tiles(s, *outer[:-2], planes, rows, peel(s, pairs, ("thread", WARP)))
    else:
        rows = peel(s, outer[0], ("thread", _ROWS), ("unroll", clamp(_BYTES // load_bytes(loads), 1, 4)))
        in_tiles(s, rows, peel(s, pairs, ("unroll", 2), ("thread", WARP)))
    return True


def _is_stencil(loads: list[Access]) -> bool:
    """Whether several of the loads are of one array."""
    arrays = {(load.name, load.bytes) for load in loads}
    return len(arrays) + 1 < len(loads) and all(load.is_plain for load in loads)
