"""Matrix products: a block keeps a tile of results in registers while tiles of the factors pass through shared memory.

Halves go to the tensor cores: on Hopper by `wgmma`, behind a loader that starts bulk copies, with resident blocks that
walk the tiles; elsewhere, or if the factors are not aligned, by `mma`. Other dtypes use ordinary arithmetic. Where the
results are too few to fill the GPU, blocks share the summed axis and add up in turn.
"""

from __future__ import annotations

from math import isqrt
from typing import NamedTuple

from nvfpy.gpu import VECTOR_BYTES
from nvfpy.schedule.heuristics.common import (
    across,
    along,
    by_stride,
    ceil_div,
    clamp,
    extent,
    is_seamless,
    peel,
    power_of_two_above,
)
from nvfpy.schedule.schedule import Access, Axis, Schedule


class _Tile(NamedTuple):
    """A block's results, and those of each of its warp groups, warps or threads."""

    rows: int
    columns: int
    own_rows: int
    own_columns: int


_FOR_GROUPS = [_Tile(rows, columns, 64, columns) for rows in (128, 64) for columns in (256, 128, 64, 32, 16)]
_FOR_WARPS = [_Tile(128, 128, 64, 32), _Tile(64, 64, 32, 32), _Tile(16, 64, 16, 16), _Tile(64, 16, 16, 16)]
_FOR_WARPS += [_Tile(32, 32, 16, 16), _Tile(16, 16, 16, 16)]
_FOR_THREADS = [_Tile(128, 128, 8, 8), _Tile(64, 64, 4, 4), _Tile(32, 32, 2, 2), _Tile(16, 16, 2, 2)]
_FOR_THREADS += [_Tile(8, 128, 2, 4), _Tile(128, 8, 4, 2)]

# What tiles are compared by, for one multiprocessor.
_PRODUCTS_PER_CYCLE = {"wgmma": 2048, "mma": 1024, "threads": 128}
_OPERAND_COST = {"wgmma": 8, "mma": 16, "threads": 4}  # To fetch one from shared memory, in products.
_BYTES_PER_CYCLE = 48  # From the L2 cache.
_TILE_CYCLES = 1500  # To start and to finish.
_TURN_CYCLES = 2500  # To pass a running sum on to the next block.

_BAND = 16  # Rows of tiles that are walked together, so that the blocks that run at one time share factors in L2.
_DEPTH = 64
_MAX_STAGES = 6
_MIN_STAGES = 3  # A tile of results is staged only if it leaves room for these.
_CLUSTER = 2


def products(s: Schedule) -> bool:
    if not (factors := s.reductions[0].factors if s.reductions else ()):
        return False
    result = s.stores[0]
    sides = [[axis for axis in across(s) if factor.stride(axis) != 0 == other.stride(axis)] for factor, other in
             (factors, factors[::-1])]  # fmt: skip
    runs = [_longest_run(axes, factor) for axes, factor in zip(sides, factors)]
    if not all(runs) or extent(runs[0] + runs[1]) < 128 or extent(along(s)) < 8:
        return False
    if result.stride(runs[0][-1]) == 1:  # A thread's results are neighbours along the columns.
        runs, factors = runs[::-1], factors[::-1]
    m, n, k = (s.merge(*axes) for axes in (*runs, by_stride(along(s), factors[0])))
    batch = [axis for axis in across(s) if axis not in (m, n)]

    kind = "mma" if s.reductions[0].suits_tensor_cores and s.gpu.capability >= 80 else "threads"
    if kind == "mma" and s.gpu.capability == 90 and all(map(_fits_bulk, [s, s], factors, [(m, k), (n, k)])):
        kind = "wgmma"
    itemsize = max(factor.dtype.itemsize for factor in factors)
    depth = {"wgmma": _DEPTH, "mma": 32, "threads": 8}[kind]
    depth = min(depth, max(power_of_two_above(k.extent), 16))
    tiles = {"wgmma": _FOR_GROUPS, "mma": _FOR_WARPS, "threads": _FOR_THREADS[s.reductions[0].state_bytes > 4 :]}[kind]
    steps = ceil_div(k.extent, depth)
    _, parts, tile = min(
        (_estimate(s, each, extent(batch), m.extent, n.extent, steps, depth, itemsize, kind) for each in tiles),
        key=lambda found: found[0],
    )
    staged = [store for store in s.stores if kind == "wgmma" and _fits_bulk(s, store, (n,), (m,))]

    down, rows = s.split(m, tile.rows, exact=True)
    side, columns = s.split(n, tile.columns, exact=True)
    walk, deep = s.split(k, depth, exact=True)
    cluster = _CLUSTER if kind == "wgmma" and parts == 1 and _pays_to_share(s, down, side, batch, tile) else 1
    _spread(s, batch, peel(s, down, ("cluster", cluster)), side, cluster, resident=kind == "wgmma" and parts == 1)
    if parts > 1:
        share, walk = s.split(walk, parts=parts, fixed=False)
        s.across_blocks("last_block" if kind == "threads" else "in_turn")
        s.bind(share, "block")
    if kind == "threads":
        _in_threads(s, factors, (rows, columns, deep), tile)
    else:
        warps = [s.split(rows, tile.own_rows), s.split(columns, tile.own_columns)]
        for outer, _ in warps:
            s.bind(outer, "thread")
        s.tensor_cores(warps[0][1], warps[1][1], deep, "wgmma" if kind == "wgmma" else "mma")
    _overlap(s, walk, factors, staged, tile, (tile.rows + tile.columns) * depth * itemsize, kind)
    return True


def _longest_run(axes: list[Axis], factor: Access) -> list[Axis]:
    """Of the axes that only this factor has, the neighbours that make its longest side. The rest count as batches."""
    runs: list[list[Axis]] = []
    for axis in by_stride(axes, factor):
        if runs and is_seamless(factor, runs[-1][-1], axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return max(runs, key=extent, default=[])


def _fits_bulk(s: Schedule, access: Access, contiguous: tuple[Axis, ...], others: tuple[Axis, ...] = ()) -> bool:
    strides = [access.stride(axis) for axis in (*contiguous, *others)]
    return access in s.bulk_accesses and all(strides) and 1 in strides[: len(contiguous)]


def _estimate(
    s: Schedule, tile: _Tile, batch: int, m: int, n: int, steps: int, depth: int, itemsize: int, kind: str
) -> tuple[float, int, _Tile]:
    """Cycles, and among how many blocks the summed axis is best shared."""
    count, results = batch * ceil_div(m, tile.rows) * ceil_div(n, tile.columns), tile.rows * tile.columns
    work = results * (1 + _OPERAND_COST[kind] * (1 / tile.own_rows + 1 / tile.own_columns))
    step = depth * max(work / _PRODUCTS_PER_CYCLE[kind], (tile.rows + tile.columns) * itemsize / _BYTES_PER_CYCLE)
    turn = _TURN_CYCLES + 8 * results // _BYTES_PER_CYCLE
    parts = clamp(isqrt(int(steps * step) // turn), 1, min(s.gpu.multiprocessors // count, steps))
    each = ceil_div(steps, parts) * step + (parts - 1) * turn + _TILE_CYCLES + results / 16
    return ceil_div(count, s.gpu.multiprocessors) * each, ceil_div(steps, ceil_div(steps, parts)), tile


def _pays_to_share(s: Schedule, down: Axis, side: Axis, batch: list[Axis], tile: _Tile) -> bool:
    """Two blocks, one above the other, can each load half of their common factor, which halves its traffic."""
    return down.extent % _CLUSTER == 0 and tile.columns >= 128 and extent([down, side, *batch]) >= s.gpu.multiprocessors


def _spread(s: Schedule, batch: list[Axis], down: Axis, side: Axis, cluster: int, resident: bool) -> None:
    band = max(size for size in range(1, _BAND // cluster + 1) if down.extent % size == 0)
    bands, within = s.split(down, band, fixed=False)
    tiles = s.merge(*batch, bands, side, within)
    if resident:
        rounds = ceil_div(tiles.extent, s.gpu.multiprocessors // cluster)
        tiles = s.split(tiles, ceil_div(tiles.extent, rounds), fixed=False)[1]
    s.bind(tiles, "block")


def _in_threads(s: Schedule, factors: tuple[Access, ...], axes: tuple[Axis, Axis, Axis], tile: _Tile) -> None:
    """Each factor is read from shared memory in vectors, along whichever axis it is contiguous."""
    *sides, deep = axes
    widest = VECTOR_BYTES // max(factor.dtype.itemsize for factor in factors)
    by_depth = any(factor.stride(deep) == 1 for factor in factors)
    s.unroll(s.vectorize(deep, min(widest, 4) if by_depth else 1))
    lanes = []
    for axis, factor, own in zip(sides, factors, (tile.own_rows, tile.own_columns)):
        threads, width = axis.extent // own, min(widest, own) if factor.stride(axis) == 1 else 1
        rest, lane = s.split(s.vectorize(axis, width), threads)
        s.unroll(rest)
        s.bind(lane, "thread")
        lanes.append(lane)
    s.reorder(*lanes)
    s.reorder(*along(s), *across(s))
    for factor in factors:
        s.stage(factor, "shared")


def _overlap(
    s: Schedule, walk: Axis, factors: tuple[Access, ...], results: list[Access], tile: _Tile, step_bytes: int, kind: str
) -> None:
    """Keep loads in flight while the block multiplies."""
    ahead = [factor for factor in factors if factor in s.loads_ahead(walk)]
    if kind == "wgmma":
        room = s.gpu.shared_bytes - 1024
        for store in results:
            if (left := room - tile.rows * tile.columns * store.dtype.itemsize) >= _MIN_STAGES * step_bytes:
                s.stage(store, "bulk")
                room = left
        s.specialize_warps(walk, *factors, stages=min(room // step_bytes, _MAX_STAGES))
    elif ahead and s.gpu.capability >= 80:
        s.circular_buffer(walk, *ahead, stages=3)
    elif ahead:
        s.rotate(walk, *ahead)
