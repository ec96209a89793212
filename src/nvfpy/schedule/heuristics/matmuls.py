"""Matmuls: a block keeps a tile of results in registers while tiles of the operands pass through shared memory.

8-bit and 16-bit operands use the tensor cores. On Hopper that is `wgmma`, in persistent blocks whose producer warp
starts TMA copies. On other GPUs, if the operands are not aligned, and for float64, it is `mma`. Other dtypes use
ordinary arithmetic, and so do contractions that are no sums of products.
Where the results are too few to fill the GPU, blocks share the summed axis (split-K).
"""

from __future__ import annotations

from math import isqrt
from typing import NamedTuple

from nvfpy.dtypes import FLOAT64
from nvfpy.gpu import LINE_BYTES, VECTOR_BYTES
from nvfpy.ir.kernel import GridMethod
from nvfpy.scalar.matrix_formats import FORMATS
from nvfpy.schedule.heuristics import work
from nvfpy.schedule.heuristics.layout import across, along, by_stride, extent, fits_tma, longest_run
from nvfpy.schedule.heuristics.moves import peel
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above
from nvfpy.schedule.schedule import Access, Axis, Schedule
from nvfpy.tuning.matmuls import Tile, Unit


class _Choice(NamedTuple):
    cycles: float
    tile: Tile
    parts: int  # Blocks that share the summed axis,
    method: GridMethod  # and how they add up their sums.


def products(s: Schedule) -> bool:
    pairs = [each.factors or _paired_loads(s) for each in s.reductions]
    if not s.stores or set(map(len, pairs)) != {2}:
        return False
    operands, count = pairs[0], len(pairs)  # Several matmuls have one operand in common.
    tuning, least = s.gpu.tuning.matmuls, s.gpu.tuning.operands
    matmul, turns = s.reductions[0], (operands, operands[::-1])
    runs = [longest_run([axis for axis in across(s) if a.stride(axis) != 0 == b.stride(axis)], [a]) for a, b in turns]
    if not all(runs) or extent(runs[0] + runs[1]) < least.min_results or extent(along(s)) < least.min_length:
        return False
    if not matmul.factors and min(map(extent, runs)) < tuning.min_paired_side:
        return False
    if s.stores[0].stride(runs[0][-1]) == 1:  # A thread's results are neighbours along the columns.
        runs, operands = runs[::-1], operands[::-1]
    m, n, k = (s.merge(*axes) for axes in (*runs, by_stride(along(s), operands[0])))
    batch = [axis for axis in across(s) if axis not in (m, n)]
    sides = {load: n if load.stride(m) == 0 else m for pair in pairs for load in pair}

    unit = _unit_for(s, sides, extent(batch), m, n, k)
    in_groups = unit.instruction == "wgmma"
    line = LINE_BYTES // max(operand.dtype.itemsize for operand in operands)
    is_thin = unit is tuning.fma and min(m.extent, n.extent) <= tuning.thin
    depth = clamp(line, unit.depth, tuning.max_thin_depth) if is_thin else unit.depth
    depth = min(depth, max(power_of_two_above(k.extent), unit.min_depth))
    is_light = matmul.cost_after <= tuning.light_epilogue and len(s.stores) == 1
    # A thread's pairs of float64 results are whole vectors already.
    is_light &= unit is tuning.mma_float64 or not any(load.stride(m) != 0 != load.stride(n) for load in s.loads)
    stores_by_tma = (
        (is_light or count > 1) and in_groups and fits_tma(s, s.stores[0], n, m) and s.stores[0].stride(n) == 1
    )
    converts_layout = count == 1 and not stores_by_tma and not (is_light and unit in (tuning.fma, tuning.mma_float64))
    converts_layout &= bool(matmul.factors)
    result_bytes = s.stores[0].dtype.itemsize if stores_by_tma else matmul.result_bytes * converts_layout

    def stages(tile: Tile) -> int:
        room = s.gpu.shared_bytes - tuning.spare_shared_bytes - tile.rows * tile.columns * result_bytes
        lines = {m: tile.rows, n: tile.columns}
        return room // (depth * sum(lines[axis] * load.dtype.itemsize for load, axis in sides.items()))

    fitting = [tile for tile in unit.tiles if stages(tile) >= tuning.min_stages]
    most_results = tuning.accumulator_bytes // matmul.state_bytes if unit is tuning.fma else tuning.max_results
    if unit is tuning.mma_float64 and (converts_layout or len(s.loads) > 2):  # The epilogue needs room of its own.
        most_results = tuning.accumulator_bytes // matmul.state_bytes
    if not matmul.factors:  # The work on a pair is copied for each of a thread's results.
        most_results = max(most_results // max(s.cost, 2), tuning.min_paired_results)
    fitting = [tile for tile in fitting if tile.own_rows * tile.own_columns * count <= most_results * unit.threads]
    sizes = extent(batch), m.extent, n.extent, ceil_div(k.extent, depth), depth, operands[0].dtype.itemsize
    choices = [choice for tile in fitting for choice in _estimates(s, unit, tile, *sizes)]
    _, tile, parts, method = min(choices, key=lambda choice: choice.cycles)
    if method == "second_kernel":  # That one does the epilogue.
        stores_by_tma, converts_layout, result_bytes = False, False, 0

    (down, rows), (side, columns), (walk, deep) = (
        s.split(axis, size, exact=True) for axis, size in ((m, tile.rows), (n, tile.columns), (k, depth))
    )
    _spread(s, batch, down, side, tile, in_groups and parts == 1, in_groups and method == "second_kernel")
    if parts > 1:
        share, walk = s.split(walk, parts=parts, fixed=False)
        s.across_blocks(method)
        s.bind(share, "block")
    if unit is tuning.fma:
        _in_threads(s, operands, (rows, columns, deep), tile)
    else:
        (row_warps, rows), (column_warps, columns) = s.split(rows, tile.own_rows), s.split(columns, tile.own_columns)
        s.bind(row_warps, "thread")
        s.bind(column_warps, "thread")
        s.tensor_cores(rows, columns, deep, "wgmma" if in_groups else "mma")

    ahead = [load for load in sides if load in s.loads_ahead(walk)]
    if in_groups:
        s.specialize_warps(walk, *sides, stages=min(stages(tile), tuning.max_stages))
    elif ahead and s.gpu.has_async_copies:
        s.circular_buffer(walk, *ahead, stages=tuning.min_stages)
    elif ahead:
        s.rotate(walk, *ahead)
    if stores_by_tma:
        s.stage(s.stores[0], "bulk")
    elif converts_layout:
        s.regroup()
    return True


def _paired_loads(s: Schedule) -> tuple[Access, ...]:
    """The loads along the row of a contraction that is no sum of products, such as a distance matrix."""
    if len(s.reductions) > 1:
        return ()
    (reduction,), row = s.reductions, along(s)
    is_plain = reduction.along and reduction.commutative and not (reduction.is_scan or reduction.broadcast_back)
    is_small = work.is_light(s) and reduction.state_bytes <= VECTOR_BYTES
    moving = tuple(access for access in s.accesses if any(access.stride(axis) != 0 for axis in row))
    are_loads = all(access.is_plain and not access.is_store for access in moving)
    return moving if is_plain and is_small and are_loads else ()


def _unit_for(s: Schedule, sides: dict[Access, Axis], batch: int, m: Axis, n: Axis, k: Axis) -> Unit:
    tuning, dtype = s.gpu.tuning.matmuls, next(iter(sides)).dtype
    kind = FORMATS.get(dtype)
    if not kind or not s.reductions[0].suits_tensor_cores or not kind.runs_on(s.gpu):
        return tuning.fma
    if kind.accumulator is FLOAT64:
        return tuning.mma_float64 if s.gpu.has_fast_float64 else tuning.fma
    if not kind.takes_any_layout and any(load.stride(k) != 1 for load in sides):
        return tuning.fma
    by_tma = all(fits_tma(s, load, axis, k) for load, axis in sides.items())
    in_groups = s.gpu.has_wgmma and by_tma and sides.keys() <= set(s.loads_ahead(k))
    in_groups = in_groups and not _has_many_small_tiles(s, batch, m.extent, n.extent, k.extent)
    if dtype.itemsize > 1:
        return tuning.wgmma if in_groups else tuning.mma
    return tuning.mma_8_bit if not in_groups else tuning.wgmma_float8 if kind.is_rough else tuning.wgmma_int8


def _has_many_small_tiles(s: Schedule, batch: int, m: int, n: int, k: int) -> bool:
    tuning = s.gpu.tuning.matmuls
    rows, columns = min(m, tuning.wgmma.tiles[0].rows), min(n, tuning.wgmma.tiles[0].columns)
    count = batch * ceil_div(m, rows) * ceil_div(n, columns)
    return count > 2 * s.gpu.multiprocessors and (rows + columns) * k + rows * columns < tuning.min_tile_elements


def _estimates(
    s: Schedule, unit: Unit, tile: Tile, batch: int, m: int, n: int, steps: int, depth: int, itemsize: int
) -> list[_Choice]:
    """The best ways to share the summed axis with this tile: within the kernel, and with a second one."""
    tuning = s.gpu.tuning.matmuls
    count, results = batch * ceil_div(m, tile.rows) * ceil_div(n, tile.columns), tile.rows * tile.columns
    work = results * (1 + unit.operand_cost * (1 / tile.own_rows + 1 / tile.own_columns))
    traffic = (tile.rows + tile.columns) * itemsize
    step = depth * max(work / unit.products_per_cycle, traffic / tuning.bytes_per_cycle)
    passing = 2 * s.reductions[0].state_bytes * results // tuning.bytes_per_cycle  # Sums are written and read.
    threads, multiprocessors = results // (tile.own_rows * tile.own_columns) * unit.threads, s.gpu.multiprocessors
    in_groups = unit.instruction == "wgmma"
    together, least_step = (1, 0) if in_groups else (tuning.busy_threads // threads, tuning.min_step_cycles)

    def choice(parts: int, method: GridMethod, adding: int) -> _Choice:
        blocks = ceil_div(count * parts, multiprocessors)  # On each.
        rounds = ceil_div(blocks, together)
        cycles = ceil_div(steps, parts) * max(blocks * step, rounds * least_step) + adding
        cycles = cycles + rounds * tuning.tile_cycles + blocks * results / tuning.results_per_cycle
        return _Choice(cycles, tile, ceil_div(steps, ceil_div(steps, parts)), method)

    most_parts, turn = min(multiprocessors * together // count, steps), unit.turn_cycles + passing
    parts = clamp(isqrt(int(steps * max(step, least_step)) // turn), 1, most_parts)
    choices = [choice(parts, "last_block" if unit is tuning.fma else "in_turn", (parts - 1) * turn)]
    if most_parts > 1:
        adding = tuning.second_kernel_cycles + passing * ceil_div(count * most_parts, multiprocessors)
        choices.append(choice(most_parts, "second_kernel", adding))
    return choices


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


def _in_threads(s: Schedule, operands: tuple[Access, ...], axes: tuple[Axis, Axis, Axis], tile: Tile) -> None:
    """Without tensor cores, threads read each operand from shared memory in vectors along its contiguous axis."""
    *sides, deep = axes
    itemsize = max(operand.dtype.itemsize for operand in operands)
    widest = min(VECTOR_BYTES // itemsize, s.gpu.tuning.matmuls.max_fma_width)
    s.unroll(s.vectorize(deep, widest if any(operand.stride(deep) == 1 for operand in operands) else 1))
    lanes = []
    for axis, operand, own in zip(sides, operands, (tile.own_rows, tile.own_columns)):
        threads, width = axis.extent // own, min(widest, own) if operand.stride(axis) == 1 else 1
        rest, lane = s.split(s.vectorize(axis, width), threads)
        s.unroll(rest)
        s.bind(lane, "thread")
        lanes.append(lane)
    s.reorder(*lanes)
    s.reorder(*along(s), *across(s))
    for operand in operands:
        s.stage(operand, "shared")
