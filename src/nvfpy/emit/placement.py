"""The emitter's state: the loops that are open, and where each value is held."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from nvfpy.emit.coordinates import Coordinates
from nvfpy.emit.recipe import TILE, Leaf, Recipe
from nvfpy.emit.regions import Region
from nvfpy.emit.space import Space
from nvfpy.ir.kernel import For, Mask
from nvfpy.ir.placed import Step
from nvfpy.ir.tiles import Tile
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ONE, ZERO, Buffer, Expr
from nvfpy.segment import stage as s


class Held(NamedTuple):
    """Where a value is: its expression, the region that defines it, and the dependence level at which it is ready."""

    expr: Expr
    region: Region
    level: int = 0


class Placement:
    """Values are named by their positions in the stage, and sets of the stage's axes by a bit for each."""

    def __init__(self, recipe: Recipe) -> None:
        self.gpu, self.structure, self.values = recipe.gpu, recipe.structure, recipe.structure.values
        self.use(Space(recipe))
        self.all_axes = (1 << len(self.structure.extents)) - 1
        self.root = self.region = Region()
        self.held: dict[int, Held] = {}
        self.states: dict[int, Sequence[Expr]] = {}  # Of each reduction and scan.
        self.filled: dict[int, tuple[Tile, Region]] = {}  # The shared tile of each staged load, once it is copied.
        self.hinted: set[int] = set()  # Only the first sweep that loads a value prefetches it into the L2 cache.
        self.one_block_goes_on = False  # After a reduction that blocks share.
        self.epilogue_rows = 0  # The pass `epilogue` loops over these axes, inside all other serial loops.
        self.tiles = {tile.value: tile for tile in recipe.tiles}
        self.is_matmul = any(tile.zeros for tile in recipe.tiles) and not self.structure.inner
        self.replaced = self.structure.replaced_by_results()  # Only the thread that stores these may load them.
        self.neutral: dict[int, float] = {}  # What some values are known to be past the row's end.
        self.decays: dict[int, Expr] = {}  # For each exponent, what the growth of its maximum does to earlier weights.
        self.tensors = [
            Buffer(slot.name, slot.dtype, "global", self.space.size(slot.span, f"{slot.name}_size"), "tensor", number)
            for number, slot in enumerate(self.structure.tensors)
        ]

    def use(self, space: Space) -> None:
        """Place what follows in the loops of this space."""
        self.space, self.recipe, self.at = space, space.recipe, Coordinates(space, self.atom)

    def leaves(self, *roles: str, over: int = -1) -> list[Leaf]:
        """The loops with these roles, or only those of them that come from the axes `over`."""
        return [leaf for leaf in self.recipe.leaves if leaf.role in roles and self.space.roots[leaf.axis] & over]

    def extent(self, *roles: str) -> Expr:
        return prod([self.space.extents[leaf.axis] for leaf in self.leaves(*roles)], start=ONE)

    def steps(self, leaves: Sequence[Leaf]) -> list[Step]:
        return [Step(self.space.variables[leaf.axis], self.space.extents[leaf.axis]) for leaf in leaves]

    def thread_tile(self, axes: int) -> list[Step]:
        """The unrolled loops over a thread's elements of a value that varies along `axes`."""
        return self.steps(self.space.leaves(axes, *TILE))

    def open(self, over: int) -> int:
        """Open the serial loops that come from these axes. Returns the depth before."""
        depth = self.region.depth
        for leaf in self.leaves("serial", over=over):
            self.region = Region(self.region, self.steps([leaf])[0], leaf.axis in self.recipe.alternating)
        return depth

    def close(self, depth: int) -> None:
        while (region := self.region).depth > depth and region.parent and region.loop:
            self.region = region.parent
            if region.statements:
                body = (*self.space.definitions(region.indices), *region.statements)
                self.region.statements.append(
                    For(region.loop.var, region.loop.extent, body, "serial", region.alternates)
                )
        self.held = {position: held for position, held in self.held.items() if held.region.depth <= depth}
        self.filled = {position: each for position, each in self.filled.items() if each[1].depth <= depth}

    def outermost_for(self, axes: int, depth: int = 0) -> Region:
        """The outermost open region, no shallower than `depth`, in which a value over `axes` can be computed."""
        if axes & self.epilogue_rows:
            return self.region
        return self.region.outermost_for({step.var for step in self.steps(self.space.leaves(axes, "serial"))}, depth)

    def start_afresh(self) -> None:
        """Put all that the open region holds behind us, so that what follows can share loops from level 0 on."""
        self.region.fence()
        self.held = {
            at: held._replace(level=0) if held.region is self.region else held for at, held in self.held.items()
        }

    def atom(self, atom: s.Atom) -> Expr:
        if isinstance(atom, s.Lookup):
            return self.held[self.structure.lookups[atom.slot]].expr
        return self.number(self.sharing_blocks())

    @staticmethod
    def number(steps: Sequence[Step]) -> Expr:
        """What counts through these loops, the last of them fastest."""
        number = ZERO
        for step in steps:
            number = number * step.extent + step.var
        return number

    def sharing_blocks(self) -> list[Step]:
        """The block axes along which some reduction or scan runs."""
        over = 0
        for value in self.values:
            over |= value.over if isinstance(value, s.Fold) else 0
        return self.steps(self.leaves("block", over=over))

    def blocks_in_any_order(self, axes: int) -> list[Expr]:
        """The indices of the blocks that share a result over `axes`, if whichever is the last goes on with it."""
        sharing = [step.var for step in self.sharing_blocks()] if self.recipe.grid_method != "barrier" else []
        return [index for index in self.at.copies(axes) if index in sharing]

    def mask(self, axes: int, at: s.Affine) -> Mask:
        return algebra.conditions(self.at.bounds(axes) + self.at.windows(at))
