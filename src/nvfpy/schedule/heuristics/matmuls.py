"""Matmuls: a block keeps a tile of results in registers while tiles of the operands pass through shared memory.

8-bit and 16-bit operands use the tensor cores. On Hopper that is `wgmma`, in persistent blocks whose producer warp
starts TMA copies. On other GPUs, if the operands are not aligned, and for float64, it is `mma`. Other dtypes use
ordinary arithmetic, and so do contractions that are no sums of products, and results too few for an instruction's tile.
`tilings` chooses among the units that can take a product.
"""

from __future__ import annotations

from collections.abc import Iterator

from nvfpy.dtypes import FLOAT64
from nvfpy.gpu import REGISTER_BYTES, VECTOR_BYTES
from nvfpy.scalar.matrix_formats import FORMATS
from nvfpy.schedule.heuristics import product_tiles, tilings, work
from nvfpy.schedule.heuristics.layout import across, along, by_stride, extent, fits_tma, longest_run, moves_along
from nvfpy.schedule.heuristics.moves import give, merged, peel
from nvfpy.schedule.heuristics.product_tiles import Epilogue, Offer, Product, Side
from nvfpy.schedule.rounding import ceil_div
from nvfpy.schedule.schedule import Access, Axis, Schedule
from nvfpy.tuning.matmuls import Tile, Unit


def products(s: Schedule) -> bool:
    pairs = [each.factors or _paired_loads(s) for each in s.reductions]
    if not s.stores or set(map(len, pairs)) != {2}:
        return False
    operands = pairs[0]  # Several matmuls have one operand in common.
    turns = operands, operands[::-1]
    runs = [longest_run([axis for axis in across(s) if a.stride(axis) != 0 == b.stride(axis)], [a]) for a, b in turns]
    if not all(runs) or not _gains_from_tiles(s, extent(runs[0]), extent(runs[1])):
        return False
    if s.stores[0].stride(runs[0][-1]) == 1:  # A thread's results are neighbours along the columns.
        runs, operands = runs[::-1], operands[::-1]
    m, n, k = (s.merge(*axes) for axes in (*runs, by_stride(along(s), operands[0])))
    batch = [axis for axis in across(s) if axis not in (m, n)]
    sides = {load: n if load.stride(m) == 0 else m for pair in pairs for load in pair}
    product = _describe(s, sides, batch, m, n, k)
    tiling = tilings.choose_tiling(s, product, [*_offers(s, product, sides, m, n, k)])
    _, unit, tile, stages, parts, method, epilogue = tiling
    in_groups = unit.instruction == "wgmma"

    if product.is_whole(unit, tile):  # Its sides stay unsplit, so that an operand's tile can be one run.
        rows, columns = m, n
        s.specialize(m)
        s.specialize(n)
        give(s, merged(s, batch), "block")
    else:
        (down, rows), (side, columns) = s.split(m, tile.rows, exact=True), s.split(n, tile.columns, exact=True)
        _spread(s, batch, down, side, tile, unit.is_persistent and parts == 1, in_groups and method == "second_kernel")
    walk, deep = s.split(k, tile.depth, exact=True)
    if parts > 1:
        share, walk = s.split(walk, parts=parts, fixed=False)
        s.across_blocks(method)
        s.bind(share, "block")
    if unit.instruction == "fma":
        _in_threads(s, (rows, columns, deep), tile, product.vector_widths(s.gpu.tuning.matmuls, tile))
    else:
        _in_warps(s, (rows, columns, deep), tile, in_groups)

    for operand in sides:
        s.stage(operand, "bulk" if unit.by_tma else "shared")
    ahead = [load for load in sides if stages > 1 and load in s.loads_ahead(walk)]
    if ahead and s.gpu.has_async_copies:
        (s.specialize_warps if unit.by_tma else s.circular_buffer)(walk, *ahead, stages=stages)
    elif ahead:
        s.rotate(walk, *ahead)
    if epilogue == "bulk":
        s.stage(s.stores[0], "bulk")
    elif epilogue == "regroup":
        s.regroup()
    return True


def _paired_loads(s: Schedule) -> tuple[Access, ...]:
    """The loads along the row of a contraction that is no sum of products, such as a distance matrix."""
    if len(s.reductions) > 1:
        return ()
    (reduction,), row = s.reductions, along(s)
    is_plain = reduction.along and reduction.commutative and not (reduction.is_scan or reduction.broadcast_back)
    is_small = work.is_light(s) and reduction.state_bytes <= VECTOR_BYTES
    moving = tuple(access for access in s.accesses if moves_along(access, row))
    are_loads = all(access.is_plain and not access.is_store for access in moving)
    return moving if is_plain and is_small and are_loads else ()


def _gains_from_tiles(s: Schedule, m: int, n: int) -> bool:
    tuning, least, length = s.gpu.tuning.matmuls, s.gpu.tuning.operands, extent(along(s))
    has_reuse = m * n >= least.min_results and (s.reductions[0].factors or min(m, n) >= tuning.min_paired_side)
    return length >= least.min_length if has_reuse else product_tiles.has_few_results(tuning, m, n, length)


def _describe(s: Schedule, sides: dict[Access, Axis], batch: list[Axis], m: Axis, n: Axis, k: Axis) -> Product:
    def side(axis: Axis) -> Side:
        loads = [load for load in sides if sides[load] is axis]
        return Side(axis.extent, len(loads), loads[0].stride(axis) == 1)

    itemsize = max(load.dtype.itemsize for load in sides)
    alignment = min(load.alignment(axis if load.stride(axis) == 1 else k) for load, axis in sides.items())
    sizes = k.extent, itemsize, alignment * itemsize
    is_matmul = bool(s.reductions[0].factors)
    matrices = {(load.start, axis.extent, *map(load.stride, (axis, k, *batch))) for load, axis in sides.items()}
    state_bytes = sum(max(each.state_bytes, REGISTER_BYTES) for each in s.reductions)
    is_symmetric = is_matmul and len(matrices) == len(s.reductions) == 1 and all(load.is_plain for load in sides)
    pair_cost = 0 if is_matmul else max(s.cost, 1)
    return Product(extent(batch), side(m), side(n), *sizes, state_bytes, pair_cost, is_symmetric)


def _offers(s: Schedule, product: Product, sides: dict[Access, Axis], m: Axis, n: Axis, k: Axis) -> Iterator[Offer]:
    tuning, matmul, count = s.gpu.tuning.matmuls, s.reductions[0], len(s.reductions)
    by_tma = all(fits_tma(s, load, axis, k) for load, axis in sides.items()) and sides.keys() <= set(s.loads_ahead(k))
    units = _tensor_core_units(s, sides, k, by_tma)
    is_light = matmul.cost_after <= tuning.light_epilogue and len(s.stores) == 1
    loads_results = any(load.stride(m) != 0 != load.stride(n) for load in s.loads)
    stores_by_tma = fits_tma(s, s.stores[0], n, m) and s.stores[0].stride(n) == 1
    in_registers = tuning.accumulator_bytes // product.state_bytes

    def offer(unit: Unit, tiles: tuple[Tile, ...], most_results: int, can_stay: bool) -> Offer:
        epilogue: Epilogue = "in_place" if can_stay or count > 1 or not matmul.factors else "regroup"
        return Offer(unit, tiles, most_results, epilogue, matmul.result_bytes)

    for unit in units:
        most_results = tuning.max_results // count
        if unit.instruction == "wgmma" and stores_by_tma and (count > 1 or (is_light and not loads_results)):
            yield Offer(unit, unit.tiles, most_results, "bulk", s.stores[0].dtype.itemsize)
        elif unit is tuning.wgmma and k.extent <= tuning.wgmma_once.tiles[0].depth:
            yield offer(tuning.wgmma_once, tuning.wgmma_once.tiles, most_results, False)
        elif matmul.state_bytes == FLOAT64.itemsize:  # A thread's pairs of results are whole vectors already.
            needs_room = not is_light or len(s.loads) > 2
            yield offer(unit, unit.tiles, in_registers if needs_room else most_results, is_light)
        else:
            yield offer(unit, unit.tiles, most_results, False)
    if product.pair_cost:  # The work on a pair is copied for each of a thread's results.
        in_registers = in_registers // max(product.pair_cost, 2)
    in_registers = max(in_registers, tuning.min_paired_results)
    listed = () if units else product_tiles.listed_fma_tiles(tuning, product)
    tiles = *listed, *product_tiles.whole_tiles(tuning, product, in_registers)
    yield offer(tuning.fma, tiles, in_registers, is_light and not loads_results)
    if by_tma and not product.pair_cost and {load.dtype.itemsize for load in sides} == {REGISTER_BYTES}:
        yield offer(tuning.fed_fma, tuning.fed_fma.tiles, in_registers, is_light and not loads_results)


def _tensor_core_units(s: Schedule, sides: dict[Access, Axis], k: Axis, by_tma: bool) -> list[Unit]:
    tuning, dtype = s.gpu.tuning.matmuls, next(iter(sides)).dtype
    kind = FORMATS.get(dtype)
    if not kind or not s.reductions[0].suits_tensor_cores or not kind.runs_on(s.gpu):
        return []
    if not kind.takes_any_layout and any(load.stride(k) != 1 for load in sides):
        return []
    if kind.accumulator is FLOAT64:
        return [tuning.fed_float64 if by_tma else tuning.mma_float64] * s.gpu.has_fast_float64
    if dtype.itemsize > 1:
        in_groups, in_warps = tuning.wgmma, tuning.mma
    else:
        in_groups, in_warps = tuning.wgmma_float8 if kind.is_rough else tuning.wgmma_int8, tuning.mma_8_bit
    return [in_groups, in_warps] if by_tma and s.gpu.has_wgmma else [in_warps]


def _spread(
    s: Schedule, batch: list[Axis], down: Axis, side: Axis, tile: Tile, persistent: bool, is_deep: bool
) -> None:
    """Give the tiles to blocks. Clusters of persistent ones, or of those with a deep sum, multicast an operand."""
    tuning = s.gpu.tuning.matmuls
    fills_gpu = is_deep or (persistent and extent([down, side, *batch]) >= s.gpu.multiprocessors)
    is_paired = fills_gpu and tile.columns >= tuning.min_multicast_columns and down.extent % tuning.cluster == 0
    is_paired &= s.gpu.multiprocessors >= tuning.cluster
    cluster = min(tuning.cluster, s.gpu.max_cluster) if is_paired else 1
    down = peel(s, down, ("cluster", cluster))
    band = max(size for size in range(1, tuning.band // cluster + 1) if down.extent % size == 0)
    bands, within = s.split(down, band, fixed=False)
    tiles = s.merge(*batch, bands, side, within)
    if persistent:
        rounds = ceil_div(tiles.extent, s.gpu.multiprocessors // cluster)
        tiles = s.split(tiles, ceil_div(tiles.extent, rounds), fixed=False)[1]
    s.bind(tiles, "block")


def _in_warps(s: Schedule, axes: tuple[Axis, Axis, Axis], tile: Tile, in_groups: bool) -> None:
    rows, columns, deep = axes
    (row_warps, rows), (column_warps, columns) = s.split(rows, tile.own_rows), s.split(columns, tile.own_columns)
    warps = [row_warps, column_warps]
    if tile.slices > 1:
        slices, deep = s.split(deep, tile.depth // tile.slices)
        warps.insert(0, slices)
    for axis in warps:
        s.bind(axis, "thread")
    s.reorder(*warps)
    s.tensor_cores(rows, columns, deep, "wgmma" if in_groups else "mma")


def _in_threads(s: Schedule, axes: tuple[Axis, Axis, Axis], tile: Tile, widths: tuple[int, int, int]) -> None:
    """Neighbouring threads take neighbouring vectors of each operand, which so meet in no bank of shared memory."""
    counts = ceil_div(tile.rows, tile.own_rows), ceil_div(tile.columns, tile.own_columns), tile.slices
    lanes = []
    *sides, deep = zip(axes, widths, counts)
    for axis, width, count in (deep, *sides):
        own = s.vectorize(axis, width)
        if count > 1:
            own, lane = s.split(own, count)
            s.bind(lane, "thread")
            lanes.append(lane)
        s.unroll(own)
    s.reorder(*lanes)
    s.reorder(*along(s), *across(s))
