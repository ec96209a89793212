"""Turns a recipe into the first kernel IR: a flat list of statements, each with the loops it runs in.

A thread works on a *tile*: all steps of its unrolled and vector axes at once. A value sits in just the loops whose
axes it uses. Each row is walked in *passes*: a reduction ends a pass, and the next one recomputes what it needs,
from loads that were kept or by loading again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nvfpy.dtypes import BOOL, DType
from nvfpy.ir import algebra
from nvfpy.ir.expr import ONE, ZERO, Buffer, Call, Const, Expr, Param, Ref, Var, array, call, counter
from nvfpy.ir.kernel import (
    Accumulate,
    Assign,
    AtomicAdd,
    Binding,
    Check,
    Exchange,
    KernelIR,
    Load,
    Mask,
    Partial,
    Prefetch,
    Store,
)
from nvfpy.schedule.coordinates import Coordinates, Space
from nvfpy.schedule.recipe import PARALLEL, TILE, Leaf, Recipe
from nvfpy.schedule.shared_tiles import TileCopy
from nvfpy.schedule.statements import COMPUTES, LOADS, STORES, Region, Step
from nvfpy.segment import stage as s


class Held(NamedTuple):
    """Where a value is: its expression, the region that defines it, and the wave in which it is ready."""

    expr: Expr
    region: Region
    wave: int = 0


def emit(recipe: Recipe, name: str, thread: Var | None = None) -> KernelIR:
    return _Emitter(recipe, thread).kernel(name)


class _Emitter:
    def __init__(self, recipe: Recipe, thread: Var | None) -> None:
        self.recipe, self.structure, self.values = recipe, recipe.structure, recipe.structure.values
        self.space = Space(recipe)
        self.at = Coordinates(self.space, self.atom)
        self.everything = (1 << len(self.structure.extents)) - 1
        self.root = self.region = Region()
        self.held: dict[int, Held] = {}
        self.one_block_goes_on = False
        self.states: dict[int, Sequence[Expr]] = {}
        self.tiles = {tile.value: tile for tile in recipe.tiles}
        self.ahead = {each.value: Prefetch(self.space.variables[each.axis], each.stages) for each in recipe.ahead}
        self.copies: dict[int, tuple[TileCopy, Region]] = {}
        self.buffers = [
            Buffer(slot.name, slot.dtype, "global", self.space.size(slot.span, f"{slot.name}_size"), "tensor", number)
            for number, slot in enumerate(self.structure.tensors)
        ]
        self.threads = self.constant(self.product("thread"))
        self.thread = thread or counter("tid", self.threads)

    def kernel(self, name: str) -> KernelIR:
        block = Var("bid", low=0)
        self.decode(self.thread, self.with_role("thread"))
        self.decode(block, self.with_role("block") + self.with_role("cluster"))
        self.walk_rows()
        self.root.flush()
        recipe = self.recipe
        return KernelIR(
            name,
            tuple(self.root.statements),
            self.thread,
            block,
            self.threads,
            self.product("block", "cluster"),
            recipe.gpu,
            self.constant(self.product("cluster")),
            recipe.index_bits,
            recipe.resident_blocks,
            requests=recipe.requests,
        )

    # The loops.

    def with_role(self, *roles: str) -> list[Leaf]:
        return [leaf for leaf in self.recipe.leaves if leaf.role in roles]

    def product(self, *roles: str) -> Expr:
        total = ONE
        for leaf in self.with_role(*roles):
            total = total * self.space.extents[leaf.axis]
        return total

    @staticmethod
    def constant(extent: Expr) -> int:
        assert isinstance(extent, Const)
        return extent.value

    def decode(self, number: Expr, leaves: list[Leaf]) -> None:
        for position, leaf in reversed(list(enumerate(leaves))):
            extent = self.space.extents[leaf.axis]
            self.root.add(Assign(self.space.variables[leaf.axis], number % extent if position else number), wave=-1)
            number = number // extent

    def steps(self, leaves: Sequence[Leaf]) -> list[Step]:
        return [Step(self.space.variables[leaf.axis], self.space.extents[leaf.axis]) for leaf in leaves]

    def tile(self, axes: int) -> list[Step]:
        return self.steps(self.space.leaves(axes, *TILE))

    def access_tile(self, axes: int, ref: Ref) -> list[Step]:
        """The tile of an access, with a vector axis along which it is contiguous last."""
        tile = self.tile(axes)
        for leaf in self.space.leaves(axes, "vector"):
            var = self.space.variables[leaf.axis]
            if algebra.slope(ref.offset, var) == 1:
                return [step for step in tile if step.var is not var] + [Step(var, self.space.extents[leaf.axis], True)]
        return tile

    def open(self, along: bool) -> int:
        """Open the serial loops that run along the rows, or those that count them. Returns the depth before."""
        depth = self.region.depth
        for leaf in self.with_role("serial"):
            if self.space.is_along(leaf) == along:
                self.region = Region(self.region, self.steps([leaf])[0], leaf.axis in self.recipe.alternating)
        return depth

    def close(self, depth: int) -> None:
        while self.region.depth > depth:
            self.region = self.region.close()
        self.held = {position: held for position, held in self.held.items() if held.region.depth <= depth}
        self.copies = {position: copy for position, copy in self.copies.items() if copy[1].depth <= depth}

    def outermost_for(self, axes: int, depth: int = 0) -> Region:
        """The outermost open region, no shallower than `depth`, in which a value over `axes` can be computed."""
        needed = {self.space.variables[leaf.axis] for leaf in self.space.leaves(axes, "serial")}
        region = self.region
        while region.parent and region.depth > depth and region.loops[-1].var not in needed:
            region = region.parent
        return region

    # The passes.

    def walk_rows(self) -> None:
        values, along = self.values, self.structure.along
        ready: list[int] = []  # The pass from which on each value can be had.
        after_rows: set[int] = set()
        for position, value in enumerate(values):
            fold = values[value.operands[0]] if isinstance(value, s.Part) else None
            reduced = isinstance(fold, s.Fold) and not fold.running
            ready.append(max([ready[operand] for operand in value.operands], default=0) + reduced)
            if (reduced and fold.over != along) or after_rows.intersection(value.operands):  # type: ignore[union-attr]
                after_rows.add(position)
        live = self.structure.needs([at for at, value in enumerate(values) if isinstance(value, s.Write)])
        folds = {at: fold for at in live if isinstance(fold := values[at], s.Fold) and not fold.running}
        writes = {at: write for at in live if isinstance(write := values[at], s.Write)}
        has_rows = any(isinstance(values[at], s.Fold) for at in live)
        per_element = [
            at for at, write in writes.items() if at not in after_rows and (write.axes & along or not has_rows)
        ]
        last = max([ready[at] for at in (*folds, *per_element)], default=0)
        read = {value.tensor for value in values if isinstance(value, s.Read)}
        for at in per_element:
            if writes[at].tensor in read:  # An earlier pass would overwrite what a later one loads.
                ready[at] = last

        self.open(along=False)
        for number in range(last + 1):
            kept = [at for at in self.recipe.kept if ready[at] == number and at in live]
            self.compute([at for at in kept if at not in after_rows])
            depth = self.open(along=True)
            goals = [at for at in (*folds, *per_element) if ready[at] == number]
            self.compute(goals)
            self.close(depth)
            self.exchange([at for at in goals if at in folds and folds[at].over == along])
            self.held = {
                at: held
                for at, held in self.held.items()
                if at in self.recipe.kept or held.region.depth < depth or not values[at].axes & along
            }
        self.compute([at for at in writes if at not in after_rows and at not in per_element])
        self.close(0)
        self.exchange([at for at, fold in folds.items() if fold.over != along])
        self.compute([at for at in writes if at in after_rows])

    def compute(self, goals: list[int]) -> None:
        needed = self.structure.needs(goals, self.held.keys() | self.states.keys())
        for position in sorted(needed, key=lambda at: bool(self.values[at].operands)):
            self.place(position, self.values[position])

    def place(self, position: int, value: s.Value) -> None:
        operands = [self.held[operand] for operand in value.operands if operand in self.held]
        wave = max([held.wave for held in operands], default=0)
        region = self.outermost_for(value.axes, max([held.region.depth for held in operands], default=0))
        exprs = tuple(held.expr for held in operands)
        match value:
            case s.Fixed():
                self.held[position] = Held(value.constant, self.root)
            case s.Argument():
                self.held[position] = Held(Param(value.origin.name or "c", value.dtype, source=value.slot), self.root)
            case s.Read():
                self.read(position, value, region, wave + bool(operands))
            case s.Write():
                self.write(position, value, exprs, wave)
            case s.Fold() if value.running:
                self.scan(position, value, exprs)
            case s.Fold():
                self.accumulate(position, value, exprs, wave)
            case s.Part():
                region = self.outermost_for(value.axes)
                self.held[position] = Held(self.states[value.operands[0]][value.part], region)
            case s.Checked():
                extent = self.space.size(value.extent, "extent", low=1)
                region.add(
                    Check(exprs[1], extent, self.mask(value.axes, value.at), value.origin), self.tile(value.axes), wave
                )
                self.held[position] = Held(exprs[0], region, wave)
            case _:
                if any(map(self.space.is_along, self.space.leaves(value.axes, *TILE))):
                    region = self.region  # Lifted out of the loop over rows, it would hold a register per column.
                var = Var(value.origin.name or "t", value.dtype)
                region.add(Assign(var, self.formula(value, exprs), origin=value.origin), self.tile(value.axes), wave)
                self.held[position] = Held(var, region, wave)

    def formula(self, value: s.Value, operands: tuple[Expr, ...]) -> Expr:
        match value:
            case s.Compute():
                return Call(value.op, operands, value.dtype)
            case s.Index():
                return self.at.index(value.at)
            case s.Draw():
                index = self.at.index(value.at)
                return call("philox", *operands[:2], index // 4, index % 4)
        assert isinstance(value, s.Inside) and value.dtype is BOOL
        return algebra.all_of(condition for window in value.windows for condition in self.at.inside(window))

    def atom(self, atom: s.Atom) -> Expr:
        if isinstance(atom, s.Lookup):
            return self.held[self.structure.lookups[atom.slot]].expr
        part = ZERO
        for leaf in self.sharing_blocks():
            part = part * self.space.extents[leaf.axis] + self.space.variables[leaf.axis]
        return part

    def sharing_blocks(self) -> list[Leaf]:
        """The block axes along which some reduction or scan runs."""
        over = 0
        for value in self.values:
            over |= value.over if isinstance(value, s.Fold) else 0
        return [leaf for leaf in self.with_role("block") if self.space.roots[leaf.axis] & over]

    def mask(self, axes: int, at: s.Affine) -> Mask:
        return algebra.conditions(self.at.bounds(axes) + self.at.windows(at))

    # Memory.

    def tile_copy(self, position: int, value: s.Read | s.Write) -> TileCopy:
        return TileCopy(
            self.at, self.atom, self.tiles[position], value, self.buffers[value.tensor], self.thread, self.threads
        )

    def read(self, position: int, value: s.Read, region: Region, wave: int) -> None:
        source, mask = Ref(self.buffers[value.tensor], *self.at.terms(value.at)), self.mask(value.axes, value.at)
        prefetch = self.ahead.get(position)
        if position in self.tiles:
            if position not in self.copies:
                self.copies[position] = self.tile_copy(position, value), region
                with region.prefetching(prefetch):
                    self.copies[position][0].fill(region, wave)
            copy = self.copies[position][0]
            source, mask, wave, prefetch = copy.own_element, copy.own_mask, wave + 2, None
        var = Var(f"{value.origin.name}_in", value.dtype)
        load = Load(var, source, mask, origin=value.origin, prefetch=prefetch)
        region.add(load, self.access_tile(value.axes, source), wave, LOADS)
        self.held[position] = Held(var, region, wave)

    def write(self, position: int, value: s.Write, operands: tuple[Expr, ...], wave: int) -> None:
        target, mask = Ref(self.buffers[value.tensor], *self.at.terms(value.at)), self.mask(value.axes, value.at)
        copies = self.at.copies(value.axes)
        # Of the blocks that share a reduction, one alone may have got here, or each may store to a place of its own.
        if self.one_block_goes_on or any(isinstance(atom, s.BlockPart) for atom, _ in value.at.terms):
            sharing = [self.space.variables[leaf.axis] for leaf in self.sharing_blocks()]
            copies = tuple(index for index in copies if index not in sharing)
        region = self.region
        if value.mode != "store":
            mask += (operands[1],)
        if value.mode == "add":
            region.add(
                AtomicAdd(None, target, operands[0], mask, copies, origin=value.origin),
                self.tile(value.axes),
                wave,
                STORES,
            )
            return
        if position in self.tiles:
            copy = self.tile_copy(position, value)
            # All threads of a block drain the tile, whichever of them filled it.
            lanes = {self.space.variables[leaf.axis] for leaf in self.with_role("thread")}
            copy.drain(region, wave + 1, tuple(index for index in copies if lanes.isdisjoint(index.uses)))
            copies = tuple(index for index in copies if not lanes.isdisjoint(index.uses))
            target = copy.own_element
            mask = algebra.conditions(copy.own_mask + self.at.bounds_below(self.tiles[position].axes))
        tile = self.access_tile(value.axes, target)
        result = operands[0]
        if tile and tile[-1].is_vector:  # Gathers the vector in neighbouring registers.
            result = Var(f"{value.origin.name}_out", value.dtype)
            plain = [step._replace(is_vector=False) for step in tile]
            in_order = plain == self.tile(value.axes)
            wave += not in_order and position not in self.tiles
            region.add(Assign(result, operands[0], origin=value.origin), plain, wave, COMPUTES)
        store = Store(target, result, mask, copies=copies, may_collide=value.mode == "set", origin=value.origin)
        region.add(store, tile, wave, STORES)

    # Reductions and scans.

    def registers(self, name: str, dtypes: Sequence[DType], steps: Sequence[Step]) -> tuple[Ref, ...]:
        shape: dict[Expr, int] = {step.var: self.constant(step.extent) for step in steps}
        return tuple(array(name, dtype, "register", shape) for dtype in dtypes)

    def over(self, fold: s.Fold, *roles: str) -> list[Leaf]:
        return [leaf for leaf in self.with_role(*roles) if self.space.roots[leaf.axis] & fold.over]

    def accumulate(self, position: int, fold: s.Fold, operands: tuple[Expr, ...], wave: int) -> None:
        apart = [leaf for leaf in self.over(fold, *TILE) if leaf.axis in self.recipe.factored]
        over = tuple(self.space.variables[leaf.axis] for leaf in self.over(fold, "serial", *TILE) if leaf not in apart)
        name = fold.origin.name or fold.combiner.family
        state = self.states[position] = self.registers(
            name, fold.combiner.dtypes, self.tile(fold.axes) + self.steps(apart)
        )
        step = Accumulate(state, fold.combiner, operands, over, self.at.bounds(self.everything), origin=fold.origin)
        self.region.add(step, self.tile(self.everything), wave)

    def exchange(self, positions: list[int]) -> None:
        folds = {at: fold for at in positions if isinstance(fold := self.values[at], s.Fold)}
        if not folds:
            return
        self.region.flush()
        for position, fold in folds.items():
            apart = self.steps([leaf for leaf in self.over(fold, *TILE) if leaf.axis in self.recipe.factored])
            if apart:
                parts, tile = tuple(self.states[position]), self.tile(fold.axes)
                state = self.states[position] = self.registers(fold.combiner.family, fold.combiner.dtypes, tile)
                join = Accumulate(state, fold.combiner, parts, tuple(step.var for step in apart), merges=True)
                self.region.append(join, tile + apart)
        levels = PARALLEL if self.recipe.grid_method != "second_kernel" else ("thread", "cluster")
        partials = [Partial(fold.combiner, _buffers(self.states[position])) for position, fold in folds.items()]
        combined = self.over(next(iter(folds.values())), *levels)
        self.communicate(partials, combined)
        self.one_block_goes_on |= self.recipe.grid_method != "barrier" and any(
            leaf.role == "block" for leaf in combined
        )
        self.start_afresh()

    def start_afresh(self) -> None:
        """Put all that is queued in the open region behind us, so that what follows can share loops."""
        self.region.flush()
        self.held = {
            at: held._replace(wave=0) if held.region is self.region else held for at, held in self.held.items()
        }

    def communicate(self, partials: Sequence[Partial], combined: list[Leaf]) -> None:
        bindings = tuple(
            Binding(self.space.variables[leaf.axis], self.space.extents[leaf.axis], leaf.role, leaf in combined)  # type: ignore[arg-type]
            for leaf in self.with_role(*PARALLEL)
        )
        if combined:
            self.region.append(Exchange(tuple(partials), bindings, self.recipe.grid_method))

    def scan(self, position: int, fold: s.Fold, operands: tuple[Expr, ...]) -> None:
        """Each thread scans its runs of neighbours; then what precedes each run is found and put in front of it."""
        combiner, region, origin = fold.combiner, self.region, fold.origin
        leaves, threads = self.over(fold, *TILE), self.over(fold, "thread")
        between = [leaf for leaf in leaves if threads and self.outranks(leaf, threads[0])]
        kept = self.tile(fold.axes & ~fold.over)
        runs, within = kept + self.steps(between), self.steps([leaf for leaf in leaves if leaf not in between])

        def snapshot(name: str, state: Sequence[Expr], tile: list[Step]) -> tuple[Var, ...]:
            copies = tuple(Var(name, part.dtype) for part in state)
            for copy, part in zip(copies, state):
                region.add(Assign(copy, part, origin=origin), tile)
            return copies

        region.flush()
        run = self.registers("run", combiner.dtypes, runs)
        steps = tuple(step.var for step in within)
        region.add(
            Accumulate(run, combiner, operands, steps, self.at.bounds(self.everything), origin=origin), runs + within
        )
        result: Sequence[Expr] = snapshot("so_far", run, runs + within)
        region.flush()
        if threads:
            before = self.registers("before", combiner.dtypes, runs)
            self.communicate([Partial(combiner, _buffers(run), _buffers(before))], threads)
            result = combiner.merge(*before, *result)
        serial, blocks = self.over(fold, "serial"), self.over(fold, "block")
        if between or serial or blocks:
            carry = self.registers("carry", combiner.dtypes, kept)
            over = tuple(self.space.variables[leaf.axis] for leaf in serial + between)
            start = Accumulate(carry, combiner, (), over, merges=True, origin=origin)
            region.add(start, runs)
            carried = snapshot("carried", carry, runs)
            region.add(Accumulate(carry, combiner, run, over, merges=True, origin=origin), runs)
            region.flush()
            result = combiner.merge(*carried, *result)
            if blocks:
                earlier = self.registers("earlier", combiner.dtypes, kept)
                self.communicate([Partial(combiner, _buffers(carry), _buffers(earlier))], blocks)
                result = combiner.merge(*earlier, *result)
        self.start_afresh()
        self.states[position] = snapshot(origin.name or combiner.family, result, self.tile(self.everything))

    def outranks(self, leaf: Leaf, other: Leaf) -> bool:
        """Whether a step of `leaf` moves further along the row than one of `other`."""
        return self.space.significance(leaf) < self.space.significance(other)


def _buffers(state: Sequence[Expr]) -> tuple[Buffer, ...]:
    return tuple(part.buffer for part in state if isinstance(part, Ref))
