"""Scans, in one sweep: a block loops over a row and carries its total, or a long row uses decoupled look-back."""

from nvfpy.gpu import MAX_THREADS, REGISTER_BYTES, SECTOR_BYTES, VECTOR_BYTES
from nvfpy.schedule.heuristics.layout import across, along, by_stride, element_bytes, extent, load_bytes, streams
from nvfpy.schedule.heuristics.moves import cover, give, join_seamless, merged, peel, transpose_uncoalesced
from nvfpy.schedule.heuristics.occupancy import prefetch
from nvfpy.schedule.heuristics.short_rows import are_odd_runs, short_odd_rows
from nvfpy.schedule.heuristics.vectors import natural_width, vector_width, vectors_along
from nvfpy.schedule.heuristics.work import fills_gpu, is_worth_tailoring
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def scans(s: Schedule) -> bool:
    if not any(each.is_scan for each in s.reductions):
        return False
    tuning, general = s.gpu.tuning.scans, s.gpu.tuning.general
    big, original = streams(s), s.axes
    contiguous = by_stride(s.axes, big[0])[-1].along
    row, kept = s.merge(*along(s)), join_seamless(s, by_stride(across(s), big[0]))
    if not contiguous and kept:
        if len(kept) == 1 and _down_narrow_columns(s, row, kept[0], big):
            return True
        width = natural_width(big[0], kept[-1], vector_width(s, big, kept[-1]))
        _down_columns(s, row, kept, width, width * load_bytes(big))
        transpose_uncoalesced(s, big[1:])
        return True
    all_rows, state_bytes = merged(s, kept), sum(each.state_bytes for each in s.reductions)
    if all_rows and row.extent <= tuning.short and short_odd_rows(s, all_rows, [], row, big):
        return True
    length = row.extent
    row, width = vectors_along(s, row, big, original)
    in_flight = general.bytes_in_flight if all(each.commutative for each in s.reductions) else tuning.custom_bytes
    unroll = clamp(in_flight // (width * max(load_bytes(big), state_bytes // 2)), 1, tuning.max_unroll)
    fewest = min(general.min_lanes, power_of_two_above(row.extent))
    threads = clamp(power_of_two_above(ceil_div(row.extent, unroll)), fewest, general.large_block)
    has_few_rows = extent([all_rows]) < tuning.rows_per_sm * s.gpu.multiprocessors
    if row.extent <= threads * unroll:
        cover(s, row, ("unroll", ceil_div(row.extent, threads)), ("thread", threads))
    elif row.extent >= tuning.min_steps * threads * unroll and has_few_rows:
        is_ragged = row.extent * width > length
        beside = tuning.wide_state_bytes if state_bytes > REGISTER_BYTES else tuning.edge_bytes * is_ragged
        beside = max(beside, tuning.scatter_bytes * any(not store.is_plain for store in s.stores))
        held = (tuning.look_back_bytes - beside) // (width * max(load_bytes(big), state_bytes))
        s.bind(_in_warps(s, row, clamp(held, 1, tuning.max_look_back_unroll), general.medium_block), "block")
        s.resident(tuning.resident - (not s.gpu.has_lean_code))
        if is_worth_tailoring(s, extent(original)):
            prefetch(s, big, lead=tuning.prefetch_lead)
    else:
        _in_warps(s, row, unroll, threads)
    give(s, peel(s, all_rows, ("thread", max(general.small_block // s.threads, 1))), "block")
    s.reorder(*across(s), *along(s))
    return True


def _in_warps(s: Schedule, row: Axis, unroll: int, threads: int) -> Axis:
    """Each warp takes one stretch of the row, so that warps exchange one state rather than one for each vector."""
    return peel(s, row, ("thread", threads // s.gpu.warp), ("unroll", unroll), ("thread", s.gpu.warp))


def _down_narrow_columns(s: Schedule, row: Axis, columns: Axis, big: list[Access]) -> bool:
    """If all the columns together are narrower than a sector, a block's rows go through shared memory as one run."""
    general = s.gpu.tuning.general
    is_narrow = columns.extent * big[0].dtype.itemsize < SECTOR_BYTES and columns.extent <= general.min_lanes
    is_tall = fills_gpu(s, row.extent * columns.extent)
    if not (is_narrow and is_tall and are_odd_runs(s, row, columns, big, SECTOR_BYTES)):
        return False
    room = s.gpu.shared_bytes // general.transposing_blocks // element_bytes(big)
    in_registers = general.kept_bytes // max(sum(each.state_bytes for each in s.reductions), REGISTER_BYTES)
    own = min(in_registers, room // general.medium_block) | 1  # An odd count keeps threads out of each other's banks.
    s.specialize(columns)
    lanes = s.pad(columns, power_of_two_above(columns.extent))
    blocks, tile = s.split(row, general.medium_block // lanes.extent * own)
    s.bind(blocks, "block")
    s.bind(peel(s, tile, ("unroll", own)), "thread")
    s.bind(lanes, "thread")
    s.reorder(*along(s), *across(s))
    for access in big:
        s.stage(access, "shared")
    return True


def _down_columns(s: Schedule, row: Axis, kept: list[Axis], width: int, vector_bytes: int) -> None:
    """Lanes take neighbouring columns. Where those are too few to fill the GPU, threads also share a column."""
    tuning, general = s.gpu.tuning.scans, s.gpu.tuning.general
    unroll = clamp(general.bytes_in_flight // vector_bytes, 1, general.max_column_unroll)
    vectors = s.merge(*kept[:-1], s.vectorize(kept[-1], width))
    strips = ceil_div(vectors.extent, general.min_lanes)
    if strips <= s.gpu.multiprocessors:  # Few blocks need more in flight.
        unroll *= 2
    if 2 * strips <= s.gpu.multiprocessors and row.extent >= tuning.tall:  # Blocks share the columns too.
        lanes = min(power_of_two_above(vectors.extent), general.min_lanes)
        unroll = min(unroll * 3 // 2, tuning.max_tall_unroll)
        s.bind(peel(s, row, ("thread", general.medium_block // lanes), ("unroll", unroll)), "block")
        s.bind(peel(s, vectors, ("thread", lanes)), "block")
        s.reorder(*along(s), *across(s))
        return
    wanted = ceil_div(s.gpu.multiprocessors * s.gpu.threads_per_sm // 2, vectors.extent)
    depth = min(power_of_two_above(wanted), power_of_two_above(ceil_div(row.extent, unroll)), tuning.max_column_threads)
    lanes = max(general.small_block // depth, general.min_lanes)
    # Narrow vectors need more lanes to read whole lines, as long as most multiprocessors still get a strip.
    wide = power_of_two_below(int(vectors.extent / (tuning.strips_per_sm * s.gpu.multiprocessors)))
    wide = min(wide, tuning.strip_bytes // vector_bytes, 2 * s.gpu.warp)
    if is_widened := wide > lanes and vector_bytes < VECTOR_BYTES:
        lanes, depth, unroll = wide, min(depth, MAX_THREADS // wide, tuning.wide_depth), general.max_unroll
    s.bind(peel(s, vectors, ("thread", lanes)), "block")
    steps = peel(s, row, ("thread", depth), ("unroll", min(unroll, power_of_two_above(row.extent))))
    s.reorder(*along(s), *across(s))
    if is_widened and steps.extent > 1 and s.loads_ahead(steps):  # So few blocks cannot hide each other's waiting.
        s.rotate(steps)
