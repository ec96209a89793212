"""Places a stage's loads and stores, and the copies of those that pass through a tile in shared memory."""

from __future__ import annotations

from operator import floordiv, mul
from typing import cast

from attrs import evolve

from nvfpy.emit.coordinates import Coordinates
from nvfpy.emit.placement import Held, Placement
from nvfpy.emit.regions import Region
from nvfpy.ir.kernel import Assign, Atomic, Bins, Hint, Load, Mask, Prefetch, Store
from nvfpy.ir.placed import LOADS, STORES, Step, registers
from nvfpy.ir.tiles import ArrayShape, Table, Tile, TileCopy
from nvfpy.ir.traverse import map_expressions
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import Expr, Ref, Var, call, constant, counter, substitution
from nvfpy.segment import stage as s

AFTER_COPY = 2  # Dependence levels from a tile's copy to its first reader: one to load, and one to store.


def read(p: Placement, position: int, value: s.Read, region: Region, level: int) -> None:
    source, mask = Ref(p.tensors[value.tensor], *p.at.terms(value.at)), p.mask(value.axes, value.at)
    prefetch = _prefetch(p, position)
    if position in p.tiles:
        source, mask = _own_element(p, position, filled_tile(p, position, region, level))
        level, prefetch = level + AFTER_COPY, None
    elif position in p.replaced:
        copies = [index for index in p.at.copies(value.axes) if index not in p.blocks_in_any_order(value.axes)]
        mask = algebra.conditions((*mask, *[algebra.equal(index, 0) for index in copies]))
    var = Var(f"{value.origin.name}_in", value.dtype)
    load = Load(var, source, mask, origin=value.origin, prefetch=prefetch, hint=_hint(p, position))
    vectors = [] if value.operands or p.structure.along else p.steps(p.space.leaves(value.axes, "vector"))
    if backwards := next((step for step in vectors if algebra.slope(source.offset, step.var) == -1), None):
        _read_backwards(load, p.thread_tile(value.axes), backwards, region, level)
    else:
        region.add(load, loops_for(p, value.axes, source), level, LOADS)
    p.held[position] = Held(var, region, level)


def _read_backwards(load: Load, tile: list[Step], vector: Step, region: Region, level: int) -> None:
    """Load a vector in the order of its addresses, and take its elements from the last to the first."""
    loops, flip = [step for step in tile if step != vector], substitution({vector.var: vector.extent - 1 - vector.var})
    (stored,) = registers(f"{load.origin.name}_flipped", [load.source.dtype], [*loops, vector])
    forwards = evolve(cast(Load, map_expressions(load, flip)), target=stored)
    region.add(forwards, [*loops, vector._replace(is_vector=True)], level, LOADS)
    region.add(Assign(load.target, flip(stored), origin=load.origin), tile, level)


def write(p: Placement, position: int, value: s.Write, operands: tuple[Expr, ...], level: int) -> None:
    target, mask = Ref(p.tensors[value.tensor], *p.at.terms(value.at)), p.mask(value.axes, value.at)
    copies = p.at.copies(value.axes)
    # Of the blocks that share a reduction, one alone may have got here, or each may store to a place of its own.
    if p.one_block_goes_on or any(isinstance(atom, s.BlockPart) for atom, _ in value.at.terms):
        sharing = [step.var for step in p.sharing_blocks()]
        copies = tuple(index for index in copies if index not in sharing)
    if value.mode not in ("store", "permute"):
        mask += (operands[1],)
    if value.accumulates:
        own = next((each for each in p.recipe.privatized if each.value == position), None)
        bins = own and Bins(p.at.index(own.start), own.size, own.copies)
        update = Atomic(None, target, operands[0], mask, copies, origin=value.origin, op=value.mode, bins=bins)
        p.region.add(update, p.thread_tile(value.axes), level, STORES)
    elif position not in p.tiles:
        store(p, target, operands[0], value, level, mask, copies)
    else:
        # All threads of a block copy the tile out, whichever of them filled it.
        lanes = {step.var for step in p.steps(p.leaves("thread"))}
        among_blocks = tuple(index for index in copies if lanes.isdisjoint(index.uses))
        tile, copy = _tile_copy(p, position, value)
        target, mask = _own_element(p, position, tile)
        mask = algebra.conditions(mask + p.at.bounds_below(p.tiles[position].axes))
        store(p, target, operands[0], value, level, mask, tuple(index for index in copies if index not in among_blocks))
        p.region.add(evolve(copy, target=copy.source, source=copy.target, copies=among_blocks), (), level + 1)


def store(
    p: Placement, target: Ref, element: Expr, value: s.Value, level: int, mask: Mask = (), copies: tuple[Expr, ...] = ()
) -> None:
    loops = loops_for(p, value.axes, target)
    if loops and loops[-1].is_vector:  # The vector's elements are first gathered in neighbouring registers.
        gathered, unrolled = Var(f"{value.origin.name}_out", element.dtype), [Step(*step[:2]) for step in loops]
        level += unrolled != p.thread_tile(value.axes) and target.buffer.space == "global"
        p.region.add(Assign(gathered, element, origin=value.origin), unrolled, level)
        element = gathered
    collides = isinstance(value, s.Write) and value.mode == "set"
    stored = Store(target, element, mask, copies=copies, may_collide=collides, origin=value.origin)
    p.region.add(stored, loops, level, STORES)


def loops_for(p: Placement, axes: int, element: Ref) -> list[Step]:
    """The loops of an access. A vector axis along which it is contiguous comes last, and stays a vector loop."""
    loops = p.thread_tile(axes)
    for vector in p.steps(p.space.leaves(axes, "vector")):
        if algebra.slope(element.offset, vector.var) == 1:
            return [*(step for step in loops if step != vector), vector._replace(is_vector=True)]
    return loops


def filled_tile(p: Placement, position: int, region: Region, level: int) -> Tile:
    """The shared tile of a staged load. The first call in a region places its copy."""
    if (same_as := p.tiles[position].same_as) is not None:
        position = same_as
    value = p.values[position]
    assert isinstance(value, s.Read)
    if position not in p.filled:
        tile, copy = _tile_copy(p, position, value)
        prefetch = _prefetch(p, position)
        prefetch = prefetch and prefetch._replace(common=not p.space.leaves(value.axes, "cluster"))
        region.add(evolve(copy, prefetch=prefetch, hint=_hint(p, position)), (), level, LOADS)
        p.filled[position] = tile, region
    return p.filled[position][0]


def _tile_copy(p: Placement, position: int, access: s.Read | s.Write) -> tuple[Tile, TileCopy]:
    """A new tile for the access, and the copy that fills it."""
    plan, space, tensor = p.tiles[position], p.space, p.tensors[access.tensor]
    extents = tuple(constant(space.extents[axis]) // repeats for axis, repeats in zip(plan.axes, plan.repeats))
    aligned = space.aligned if plan.shifted is not None else None
    if aligned:
        extents = tuple(extent + aligned.width * (axis == plan.shifted) for axis, extent in zip(plan.axes, extents))
    across = None if plan.across is None or plan.flat else plan.axes.index(plan.across)
    tile = Tile.of(
        tensor.name, tensor.dtype, extents, width=plan.width, panel=plan.panel, across=across, lane_step=plan.swizzle
    )
    indices = tuple(counter(f"e{dimension}", extent) for dimension, extent in enumerate(extents))
    loads = p.structure.tables(position)
    picked = {index: Var(f"{load.origin.name}_in", load.dtype) for index, load in loads.items()}

    def atom(atom: s.Atom) -> Expr:
        return picked[p.structure.lookups[atom.slot]] if isinstance(atom, s.Lookup) else p.atom(atom)

    at = Coordinates(space, atom, dict(zip(plan.axes, map(mul, indices, plan.repeats))))
    if aligned:
        at.shift_evenly(aligned)
    tables = {index: _table(p, at, p.values[index], load, picked[index]) for index, load in loads.items()}

    def along(dimension: int | s.Lookup) -> tuple[Expr, Expr]:
        """Its coordinate and its extent. Past the end of its table an index is out of bounds, so TMA gives zeros."""
        if isinstance(dimension, int):
            return at.axis(dimension), space.extents[dimension]
        table = tables[p.structure.lookups[dimension.slot]]
        return call("where", algebra.all_of(table.mask), at.atom(dimension), table.extent), table.extent

    if plan.dimensions:
        coordinates, sizes = zip(*[along(each.axis) for each in reversed(plan.dimensions)])
        source = Ref(
            tensor, coordinates, tuple(space.size(each.stride, "stride") for each in reversed(plan.dimensions))
        )
        shape = ArrayShape(sizes, space.size(access.at.offset, "offset"))
        copy = TileCopy(tile.at(indices), source, indices, tma=shape, run=plan.run)
    else:
        source = Ref(tensor, *at.terms(access.at))
        mask = algebra.conditions(at.bounds(access.axes) + at.windows(access.at))
        copy = TileCopy(tile.at(indices), source, indices, mask, plan.flat, plan.zeros)
    return tile, evolve(copy, tables=tuple(tables.values()), origin=access.origin)


def _table(p: Placement, at: Coordinates, checked: s.Value, load: s.Read, index: Var) -> Table:
    assert isinstance(checked, s.Checked)
    element, extent = Ref(p.tensors[load.tensor], *at.terms(load.at)), p.space.size(checked.extent, "extent", low=1)
    return Table(index, element, at.bounds(load.axes), extent, checked.origin)


def _own_element(p: Placement, position: int, tile: Tile) -> tuple[Ref, Mask]:
    plan = p.tiles[position]
    own = list(map(floordiv, p.at.in_tile(plan.axes), plan.repeats))
    if plan.shifted is not None and (aligned := p.space.aligned):
        own[plan.axes.index(plan.shifted)] += aligned.width - p.at.shift(aligned)
    return tile.at(own), algebra.conditions(map(algebra.less, own, tile.extents))


def _prefetch(p: Placement, position: int) -> Prefetch | None:
    ahead = next((each for each in p.recipe.ahead if each.value == position), None)
    return ahead and Prefetch(p.space.variables[ahead.axis], ahead.stages)


def _hint(p: Placement, position: int) -> Hint | None:
    hinted = next((each for each in p.recipe.hints if each.value == position and position not in p.hinted), None)
    p.hinted.add(position)
    return hinted and Hint(None if hinted.axis is None else p.space.variables[hinted.axis], hinted.steps)
