"""Copy each tile between global and shared memory: by all threads of the block together, or by TMA.

    copy x_tile[r, c] = x[row + r, c]       ->    [part, w] e = load x[row + part * 8 + tid // 16, tid % 16 * 8 + w]
                                                  [part, w] store x_tile[part * 8 + tid // 16, tid % 16 * 8 + w] = e

    copy x_tile[r, c] = x[row + r, c] tma   ->    [box] bulk copy x_tile[0, box * 64] = x at=(box * 64, row) if tid == 0

Neighbouring threads take neighbouring vectors, so that both sides are contiguous, however the tile is used afterwards.
The indices of a gathered tile are loaded first: one for each vector, or for each box.
"""

from collections.abc import Callable
from math import gcd, prod
from typing import cast

from nvfpy.ir.bulk import MAX_BOX, BulkCopy, TensorMap
from nvfpy.ir.kernel import Check, KernelIR, Load, Mask, Statement, Store
from nvfpy.ir.placed import LOADS, STORES, Placed, Step, registers, replace_placed
from nvfpy.ir.tiles import SWIZZLE_ROWS, ArrayShape, Tile, TileCopy
from nvfpy.passes.common.builders import only_first
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ZERO, Expr, Ref, Var, as_expr, counter, substitute, substitution


def tile_copies(kernel: KernelIR) -> KernelIR:
    def lower(copy: TileCopy, placed: Placed) -> list[Statement]:
        return _by_tma(kernel, copy, copy.tma, placed.level) if copy.tma else _by_threads(kernel, copy, placed.level)

    return replace_placed(kernel, TileCopy, lower)


def _loop(name: str, extent: int, is_vector: bool = False) -> tuple[Expr, tuple[Step, ...]]:
    """An index and its loop, or zero and no loop."""
    index = counter(name, extent)
    return (index, (Step(index, as_expr(extent), is_vector),)) if extent > 1 else (ZERO, ())


def _look_up(
    copy: TileCopy, at: Callable[[Expr], Expr], loops: tuple[Step, ...], guards: Mask, level: int
) -> tuple[list[Statement], dict[Var, Expr]]:
    """The statements that load and check a gather's indices at these positions, and the registers that hold them."""
    statements: list[Statement] = []
    held: dict[Var, Expr] = {}
    for index, element, mask, extent, origin in copy.tables:
        varies = any(each.uses & {*copy.indices} for each in (element, *mask))
        own, in_tile = (loops, guards) if varies else ((), ())
        source, mask = cast(Ref, at(element)), algebra.conditions([*in_tile, *map(at, mask)])
        (register,), seen = registers(index.name, [index.dtype], own), Var(index.name, index.dtype)
        held[index] = register
        statements += [
            Placed(Load(register, source, mask, origin=origin), own, level - 1, LOADS),
            # Only the simulator runs these two. With a load of their own, the first is free to run ahead.
            Placed(Load(seen, source, mask, origin=origin), own, level - 1),
            Placed(Check(seen, extent, mask, origin), own, level - 1),
        ]
    return statements, held


def _by_threads(kernel: KernelIR, copy: TileCopy, level: int) -> list[Statement]:
    tile, vectors = copy.tile, prod(copy.tile.extents) // copy.tile.width
    part, parts = _loop("part", -(-vectors // kernel.threads))
    lane, lanes = _loop("w", tile.width, is_vector=True)
    vector = part * kernel.threads + kernel.thread
    in_tile = algebra.conditions([algebra.less(vector, vectors)])
    looking_up: list[Statement] = []
    if copy.flat:
        in_shared, in_global, guards = _as_one_run(copy, vector * tile.width + lane)
    else:
        first = substitution(dict(zip(copy.indices, _position(tile, vector, ZERO))))
        looking_up, indices = _look_up(copy, first, parts, in_tile, level)
        at = substitution(dict(zip(copy.indices, _position(tile, vector, lane))) | indices)
        in_shared, in_global, guards = at(copy.in_shared), at(copy.in_global), [*map(at, copy.mask)]
    assert isinstance(in_shared, Ref) and isinstance(in_global, Ref)
    mask, origin = algebra.conditions([*in_tile, *guards]), copy.origin
    element = Var(f"{origin.name}_copy", tile.dtype)
    if copy.is_load:  # All of the tile is written. Past the array's edges it gets zeros, or any value.
        load = Load(element, in_global, mask, origin=origin, prefetch=copy.prefetch, zeros=copy.zeros, hint=copy.hint)
        store = Store(in_shared, element, in_tile, origin=origin)
    else:
        load = Load(element, in_shared, mask, origin=origin)
        store = Store(in_global, element, mask, copies=copy.copies, origin=origin)
    return [*looking_up, Placed(load, parts + lanes, level, LOADS), Placed(store, parts + lanes, level + 1, STORES)]


def _position(tile: Tile, vector: Expr, lane: Expr) -> list[Expr]:
    """Where in the tile that lane of that vector lies. The slowest coordinate runs on past the tile's end."""
    position: list[Expr] = []
    for extent in reversed(tile.extents):
        width, within = (1, ZERO) if position else (tile.width, lane)
        is_slowest = len(position) + 1 == len(tile.extents)
        position.append((vector if is_slowest else vector % (extent // width)) * width + within)
        vector = vector // (extent // width)
    return position[::-1]


def _as_one_run(copy: TileCopy, element: Expr) -> tuple[Expr, Expr, list[Expr]]:
    """Both sides and the guards of a tile that is contiguous in global memory. Only its rows can run past the ends."""
    row, at_start = copy.indices[0], substitution(dict.fromkeys(copy.indices, ZERO))
    guards = []
    for guard in copy.mask:
        room = algebra.margin(guard) if row in guard.uses else None
        row_length = prod(copy.tile.extents[1:])
        if room is None:
            guards.append(at_start(guard))
        elif algebra.slope(room, row) == 1:
            guards.append(algebra.less_equal(0, element + at_start(room) * row_length))
        else:
            guards.append(algebra.less(element, (at_start(room) + 1) * row_length))
    return copy.tile[element], copy.in_global.buffer[at_start(copy.in_global.offset) + element], guards


def _by_tma(kernel: KernelIR, copy: TileCopy, array: ArrayShape, level: int) -> list[Statement]:
    """One thread starts the copy, in boxes of one panel and at most 256 rows."""
    tile, tensor = copy.tile, copy.in_global.buffer
    panels, rows = tile.columns // tile.panel, tile.rows if tile.rows <= MAX_BOX else gcd(tile.rows, MAX_BOX)
    rows = gcd(rows, copy.run)
    # A block could not take its share of the pages without indexing the registers that hold their numbers.
    prefetch = copy.prefetch._replace(common=False) if copy.prefetch and copy.tables and copy.run else copy.prefetch
    sharers = kernel.cluster if prefetch and prefetch.common else 1
    if panels * (tile.rows // rows) % sharers and rows % (SWIZZLE_ROWS * sharers) == 0:
        rows //= sharers  # Each block of the cluster can then load some of the boxes, and multicast them.
    box, boxes = _loop("box", panels * tile.rows // rows)
    corner = [box // panels * rows, box % panels * tile.panel][-len(tile.extents) :]
    run, runs = _loop("run", tile.rows // rows)
    first = substitution(dict(zip(copy.indices, [run * rows, ZERO][-len(tile.extents) :])))
    looking_up, indices = _look_up(copy, first, runs, (), level)
    indices = {index: substitute(held, {each.var: box // panels for each in runs}) for index, held in indices.items()}
    at = tuple(map(substitution(dict(zip(copy.indices, corner)) | indices), reversed(copy.in_global.index)))
    shape = (tile.panel, rows, 1, 1, 1)[: len(at)]
    layout = TensorMap(tensor, array.offset, array.extents[::-1], copy.in_global.strides[::-1], shape, tile.swizzled)
    mask = only_first(kernel.thread, *copy.copies)
    if copy.is_load:
        load = BulkCopy(tile.at(corner), tensor[0], layout, at, mask, origin=copy.origin, prefetch=prefetch)
        return [*looking_up, Placed(load, boxes, level, LOADS)]
    store = BulkCopy(tensor[0], tile.at(corner), layout, at, mask, origin=copy.origin)
    return [Placed(store, boxes, level + 1, STORES)]
