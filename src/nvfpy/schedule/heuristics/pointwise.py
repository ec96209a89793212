"""No reduction: threads follow the order of the output, each with a few 16-byte vectors in flight and no loop."""

from nvfpy.gpu import REGISTER_BYTES
from nvfpy.schedule.heuristics.layout import by_stride, extent, is_seamless, load_bytes, streams
from nvfpy.schedule.heuristics.moves import give, in_tiles, join_seamless, peel
from nvfpy.schedule.heuristics.occupancy import blocks_that_fit
from nvfpy.schedule.heuristics.vectors import can_align, natural_width, vector_width
from nvfpy.schedule.heuristics.work import fills_gpu, is_light, is_long, is_worth_tailoring
from nvfpy.schedule.rounding import clamp
from nvfpy.schedule.schedule import Access, Axis, Schedule


def pointwise(s: Schedule) -> bool:
    if s.reductions:
        return False
    if not s.axes:
        return True
    tuning, general = s.gpu.tuning.pointwise, s.gpu.tuning.general
    big, original, threads = streams(s), s.axes, general.small_block
    loads = [load for load in big if not load.is_store]
    worth_unrolling = fills_gpu(s, extent(original)) and not is_long(s)
    output = max(s.stores, key=lambda store: store.bytes)
    *outer, inner = join_seamless(s, by_stride(s.axes, output))
    # A vector of strided elements spreads each load of a warp over more cache lines, and saves only stores.
    is_strided = output.dtype.itemsize >= REGISTER_BYTES and any(abs(load.stride(inner) or 0) > 2 for load in loads)
    is_atomic = s.bins(output) is not None  # The L2 cache updates a whole sector as fast as one element of it.
    width = 1 if is_strided or is_atomic else vector_width(s, big, inner)
    inner, width = _aligned_vectors(s, outer, inner, output, width, original)
    repeated = [load for load in s.loads if outer and load.stride(outer[-1]) == 0 and load.stride(inner) != 0]
    is_realigned = bool(repeated) and output.alignment(inner) < width
    vectors = s.vectorize(inner, width)
    many_rows = worth_unrolling and bool(outer) and outer[-1].extent >= threads
    shares_operands = many_rows and bool(repeated) and load_bytes(repeated) >= load_bytes(loads)
    lanes = vectors.extent if vectors.extent <= threads // 2 else min(vectors.extent & -vectors.extent, threads)
    if shares_operands and lanes >= min(vectors.extent, general.min_lanes):
        tall = peel(s, outer[-1], ("unroll", tuning.rows_sharing), ("thread", threads // lanes))
        in_tiles(s, *outer[:-1], tall, peel(s, vectors, ("thread", lanes)))
    else:
        unroll = tuning.bytes_in_flight // (width * load_bytes(loads))
        is_paired = s.cost >= s.gpu.tuning.costs.heavy and width <= tuning.max_paired_width
        unroll = clamp(unroll, 2 if is_paired else 1, tuning.max_unroll) if worth_unrolling else 1
        give(s, peel(s, s.merge(*outer, vectors), ("unroll", unroll), ("thread", threads)), "block")
        has_few_loads = len(s.loads) <= tuning.max_realigning_loads
        if is_realigned and is_worth_tailoring(s, extent(original)) and is_light(s) and has_few_loads:
            s.resident(blocks_that_fit(s, general.registers))  # Else ptxas delays loads, to save registers.
    return True


def _aligned_vectors(
    s: Schedule, outer: list[Axis], inner: Axis, output: Access, width: int, original: tuple[Axis, ...]
) -> tuple[Axis, int]:
    """An inner axis and a width for which the stores are aligned. Axes that it merges in are removed from `outer`."""
    natural = natural_width(output, inner, width)
    if natural == width or output.alignment(inner) >= width:
        return inner, width
    if can_align(s, inner, output, original, width):
        return s.align(inner, output, width), width
    if natural * 2 < width:  # Vectors span short odd rows. Only the other operands then need a row and a column.
        # A known length makes their divisions cheap. It is worth a kernel if it is tiny, or if every load divides.
        is_spared = not outer or any(is_seamless(load, outer[-1], inner) for load in s.loads)
        known = width if is_spared else s.gpu.tuning.pointwise.max_known_length
        while outer and inner.extent % width and is_seamless(output, outer[-1], inner):
            if inner.extent < known and fills_gpu(s, extent(original)):
                s.specialize(inner)
            inner = s.merge(outer.pop(), inner)
    return inner, min(width, output.alignment(inner))
