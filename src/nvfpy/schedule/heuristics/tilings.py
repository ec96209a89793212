"""Chooses a matmul's unit, its tile and how its summed axis is shared, by estimating the cycles of each way.

A multiprocessor runs its blocks in rounds of as many as fit. One step of a round takes as long as their arithmetic and
copies do, or as one block needs for it alone, which is what holds small products back. The threads of a block can share
the summed axis in *slices*, and blocks can share it in *parts*. Both cost time at the end, to add up the sums.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import hypot
from typing import NamedTuple

from nvfpy.errors import ScheduleError
from nvfpy.gpu import MAX_RESIDENT_BLOCKS, PARTITIONS_PER_SM, REGISTER_BYTES, SECTOR_BYTES, VECTOR_BYTES
from nvfpy.ir.kernel import GridMethod
from nvfpy.schedule.epilogue import row_padding
from nvfpy.schedule.heuristics.occupancy import warps_that_fit
from nvfpy.schedule.heuristics.product_tiles import Epilogue, Offer, Product, fitted_tiles
from nvfpy.schedule.rounding import ceil_div, clamp
from nvfpy.schedule.schedule import Schedule
from nvfpy.tuning.matmuls import Matmuls, Tile, Unit


class Tiling(NamedTuple):
    cycles: float
    unit: Unit
    tile: Tile
    stages: int
    parts: int  # Blocks that share the summed axis,
    method: GridMethod  # and how they add up their sums.
    epilogue: Epilogue


class _Block(NamedTuple):
    stages: int
    together: int  # On one multiprocessor.
    can_share: bool  # Whether it has room to add up other blocks' sums too.
    busy: float  # The cycles that one step takes of the multiprocessor,
    alone: float  # and the least that the block needs for it.
    finishing: float


def choose_tiling(s: Schedule, product: Product, offers: Sequence[Offer]) -> Tiling:
    """The first offer is the usual one, and another must beat it clearly."""
    margin, usual = s.gpu.tuning.matmuls.margin_cycles, offers[0].unit
    tiles = [(offer, tile) for offer in offers for tile in fitted_tiles(product, offer)]
    tilings = [tiling for offer, tile in tiles for tiling in _estimates(s, product, offer, tile)]
    if not tilings:
        raise ScheduleError("no tile of the matmul fits in shared memory")
    return min(tilings, key=lambda tiling: tiling.cycles + margin * (tiling.unit is not usual))


def _estimates(s: Schedule, product: Product, offer: Offer, tile: Tile) -> Iterator[Tiling]:
    """One for each way to share the summed axis among blocks."""
    gpu, tuning, unit, m, n = s.gpu, s.gpu.tuning.matmuls, offer.unit, product.rows.extent, product.columns.extent
    epilogue = "in_place" if tile.slices > 1 or product.is_whole(unit, tile) else offer.epilogue
    padding = row_padding(offer.result_bytes) if epilogue == "regroup" else 0
    staged = tile.rows * (tile.columns + padding) * offer.result_bytes * (epilogue != "in_place")
    block = _block(s, product, unit, tile, staged)
    if block is None:
        return
    tiles = product.batch * ceil_div(m, tile.rows) * ceil_div(n, tile.columns)
    all_steps, sums = ceil_div(product.length, tile.depth), tile.rows * tile.columns * product.state_bytes
    size = product.batch * product.length * product.line_bytes(m, n)
    reading = size * tuning.gigahertz / gpu.bandwidth
    latency = tuning.memory_cycles * min(size / gpu.l2_bytes, 1) / max(block.stages - 1, 1)
    passing = tuning.part_cycles + sums * tiles / gpu.multiprocessors / tuning.passed_bytes_per_cycle
    method: GridMethod = "last_block" if unit.instruction == "fma" else "in_turn"

    def one_round(blocks: int, steps: int) -> float:
        return steps * hypot(blocks * block.busy, block.alone) + tuning.tile_cycles + blocks * block.finishing

    for parts in _part_counts(gpu.multiprocessors, block.together, tiles, all_steps):
        steps, blocks = ceil_div(all_steps, parts), ceil_div(tiles * parts, gpu.multiprocessors)
        rounds, last = divmod(blocks - 1, block.together)
        working = rounds * one_round(block.together, steps) + one_round(last + 1, steps)
        waiting = hypot(reading, (rounds + 1) * steps * latency) + one_round(last + 1, 0)
        cycles = max(working, waiting) + tuning.unhidden * min(working, waiting)
        if parts == 1:
            yield Tiling(cycles, unit, tile, block.stages, 1, method, epilogue)
            continue
        adding = tuning.second_kernel_cycles + parts * passing
        yield Tiling(cycles + adding, unit, tile, block.stages, parts, "second_kernel", "in_place")
        if block.can_share:
            adding = (parts - 1) * unit.turn_cycles + parts * sums / tuning.gathered_bytes_per_cycle
            yield Tiling(cycles + unit.sharing_cycles + adding, unit, tile, block.stages, parts, method, epilogue)


def _part_counts(multiprocessors: int, together: int, tiles: int, steps: int) -> list[int]:
    """No split, a few small ones that may even out the last round, and those that fill each multiprocessor evenly."""
    most = min(multiprocessors * (2 * together if together > 1 else 1) // tiles, steps)
    counts = 1, 2, 3, 4, *(multiprocessors * blocks // tiles for blocks in (1, 2, min(together, 4), together))
    return sorted({ceil_div(steps, ceil_div(steps, max(min(count, most), 1))) for count in counts})


def _block(s: Schedule, product: Product, unit: Unit, tile: Tile, staged: int) -> _Block | None:
    """None, if it does not fit in shared memory beside the `staged` bytes of results."""
    gpu, tuning, results = s.gpu, s.gpu.tuning.matmuls, tile.rows * tile.columns
    owners = ceil_div(tile.rows, tile.own_rows) * ceil_div(tile.columns, tile.own_columns)
    warps, sums = ceil_div(owners * tile.slices * unit.threads, gpu.warp), results * product.state_bytes
    meeting = min(tile.slices, warps)  # The slices that meet in shared memory. The others meet by shuffles.
    exchange = ((meeting | 1) + 1) * sums * (meeting > 1)
    step_bytes = tile.depth * product.line_bytes(tile.rows, tile.columns)
    beside = exchange + staged + tuning.spare_shared_bytes
    stages = min((gpu.shared_bytes - beside) // step_bytes, unit.stages)
    if stages < min(unit.stages, tuning.min_stages):
        return None
    shared = stages * step_bytes + beside
    own_sums = tile.own_rows * tile.own_columns * product.state_bytes // (unit.threads * REGISTER_BYTES)
    registers = int(own_sums * tuning.registers_per_sum) + tuning.spare_registers
    registers += product.held_ahead(tuning, tile) if unit.instruction == "fma" else 0
    together = min(warps_that_fit(s, registers) // (warps + (unit.by_tma and stages > 1)), gpu.shared_bytes // shared)
    together = 1 if unit.is_persistent else clamp(together, 1, 2 * MAX_RESIDENT_BLOCKS)

    copies, traffic = _copies_and_traffic(tuning, product, unit, tile)
    work = owners * tile.depth * _multiplications(tuning, product, unit, tile) / unit.products_per_cycle
    work += copies / unit.copies_per_cycle
    busy = max(work, traffic / tuning.bytes_per_cycle)
    # Warps that wait for TMA drift apart, and so hide each other's waits. At a barrier they all wait at once.
    alone = unit.step_cycles + work * unit.exposed * max(PARTITIONS_PER_SM / warps, not unit.by_tma)
    shuffles = warps * own_sums * (tile.slices // meeting - 1).bit_length()
    finishing = sums * (1 + tuning.slice_cost * meeting * (meeting > 1)) / unit.sums_per_cycle
    finishing += shuffles * tuning.shuffle_cycles
    return _Block(stages, together, shared + exchange <= gpu.shared_bytes, busy, alone, finishing)


def _copies_and_traffic(tuning: Matmuls, product: Product, unit: Unit, tile: Tile) -> tuple[float, float]:
    """Of one step, with their surcharges: the copies into shared memory, and the bytes from the L2 cache."""
    m, n = product.rows.extent, product.columns.extent
    size = tile.depth * product.line_bytes(tile.rows, tile.columns)
    if product.is_whole(unit, tile):
        return size / VECTOR_BYTES, size
    present = tile.depth * product.line_bytes(min(tile.rows, m), min(tile.columns, n))
    traffic = present * (tuning.misaligned_traffic if product.alignment < SECTOR_BYTES else 1)
    if unit.by_tma:
        return size / VECTOR_BYTES, traffic + max(size - present, 0) * tuning.missing_traffic
    guards = tuning.ragged_copies if m % tile.rows or n % tile.columns or product.length % tile.depth else 1
    return guards * size / min(product.alignment, VECTOR_BYTES), traffic


def _multiplications(tuning: Matmuls, product: Product, unit: Unit, tile: Tile) -> float:
    """What one element of the summed axis costs the owner of a part of the tile."""
    m, n = product.rows, product.columns
    pairs, widths = tile.own_rows * tile.own_columns * m.operands * n.operands, (1, 1)
    if unit.instruction == "fma":
        rows, columns, deep = product.vector_widths(tuning, tile)
        pairs *= product.pair_cost + ceil_div(product.itemsize, REGISTER_BYTES)
        widths = rows if m.is_contiguous else deep, columns if n.is_contiguous else deep
    return pairs + unit.operand_cost * (tile.own_rows / widths[0] + tile.own_columns / widths[1])
