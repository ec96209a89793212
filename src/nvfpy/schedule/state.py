"""What there is to schedule, and what the verbs have decided so far. Users see it only through a `Schedule`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from nvfpy.emit.axis_tree import AxisTree
from nvfpy.emit.recipe import MatrixTile, Role, Transform
from nvfpy.gpu import Gpu
from nvfpy.ir.kernel import GridMethod
from nvfpy.ir.requests import Instrument, Request
from nvfpy.schedule.describe import cost_over, describe_accesses, describe_reductions, indices_of, strides_of
from nvfpy.schedule.handles import Access, Axis, Strides
from nvfpy.schedule.rounding import ceil_div
from nvfpy.segment.stage import Draw, Stage


class State:
    def __init__(self, stage: Stage, gpu: Gpu) -> None:
        self.gpu, self.structure, self._given = gpu, stage.structure, stage
        values, extents, inner = self.structure.values, self.structure.extents, self.structure.inner
        along = self.structure.along | inner
        self._root_axes = [
            Axis(
                self.structure.axis_name(number),
                stage.concrete(size),
                bool(along >> number & 1),
                bool(inner >> number & 1),
            )
            for number, size in enumerate(extents)
        ]
        indices = {at.terms: at for at in indices_of(self.structure)}
        self._root_strides = {terms: strides_of(stage, at)[0] for terms, at in indices.items()}
        self.strides: dict[tuple, Strides] = {terms: {} for terms in indices}  # Of each index, by its terms.
        self.sites = describe_accesses(stage, self._root_axes, self.strides)
        self.accesses = tuple(self.sites)
        self.loads = tuple(access for access in self.accesses if not access.is_store)
        self.stores = tuple(access for access in self.accesses if access.is_store)
        self.reductions = describe_reductions(self.structure, self.sites, gpu)
        self.cost = cost_over(self.structure, sum(1 << number for number, size in enumerate(extents) if size != 1))
        self.draws_random = any(type(value) is Draw for value in values)
        self.pieces = self.structure.concat.lengths if self.structure.concat else ()
        self.reset()

    def reset(self) -> None:
        """Undo every verb so far."""
        self.stage = Stage(self.structure, list(self._given.numbers), self._given.tensors)  # Splits add numbers.
        self.tree = AxisTree([axis.extent for axis in self._root_axes], ceil_div, {})
        self.axes = list(self._root_axes)  # Every axis of the tree, by its number.
        self.number = {axis: number for number, axis in enumerate(self.axes)}
        # The current loops, outermost first.
        self.leaves = [axis for axis in self.axes if axis.extent > 1 or self.roots(axis) == self.structure.unit]
        # The kernel is compiled for the extents of these axes, and takes the others as parameters.
        self.constant = {axis for axis, size in zip(self.axes, self.structure.extents) if isinstance(size, int)}
        self.staged: dict[Access, str] = {}
        self.ahead: dict[Access, tuple[Axis, int]] = {}  # The loop, and the stages of the buffer: 1 for registers.
        self.hints: dict[Access, tuple[Axis | None, int]] = {}
        self.privatized: dict[Access, int] = {}  # How many copies of its bins a block keeps.
        self.assembled: Axis | None = None
        self.alternating: list[Axis] = []
        self.tight: list[Axis] = []
        self.backwards: list[Axis] = []
        self.mirrored: list[Axis] = []
        self.factored: list[Axis] = []
        self.grid_method: GridMethod = "last_block"
        self.resident_blocks = 0
        self.matmuls: list[MatrixTile] = []
        self.requests: set[Request | Instrument] = set()
        for axis in self.axes:
            axis.role = "serial"
        for terms, strides in self.strides.items():  # In place, since the accesses hold them.
            strides.clear()
            strides.update({self.axes[number]: stride for number, stride in self._root_strides[terms].items()})

    def __repr__(self) -> str:
        staged = "".join(f"; {access.name} in {memory}" for access, memory in self.staged.items())
        return f"{self.leaves}{staged}"

    def transform(self, transform: Transform, old: Sequence[Axis], *names: str) -> list[Axis]:
        """Replace the loops `old` by those that the transform makes. They take the next numbers, and these names."""
        self.tree.apply(transform, self.stage.concrete)
        new = [
            Axis(name, self.tree.extents[n], old[0].along, old[0].is_inner)
            for n, name in enumerate(names, len(self.axes))
        ]
        for axis in new:
            self.number[axis] = len(self.axes)
            self.axes.append(axis)
        for axis in old[:-1]:
            self.leaves.remove(axis)
        place = self.leaves.index(old[-1])
        self.leaves[place : place + 1] = new
        return new

    def extent(self, *roles: Role) -> int:
        return prod([axis.extent for axis in self.leaves if axis.role in roles])

    def numbers(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        """Of these axes, each once."""
        return tuple([self.number[axis] for axis in dict.fromkeys(axes)])

    def roots(self, axis: Axis) -> int:
        return self.tree.roots[self.number[axis]]

    def made_by(self, axis: Axis) -> Transform | None:
        return self.tree.made_by.get(self.number[axis])

    def used_by(self, axis: Axis) -> Transform | None:
        return self.tree.used_by.get(self.number[axis])

    def leaves_of(self, axis: Axis) -> list[Axis]:
        """The loops that an axis has become, the one that takes the biggest steps first."""
        return [leaf for n in self.tree.descendants(self.number[axis]) if (leaf := self.axes[n]) in self.leaves]

    def loops_around(self, access: Access) -> list[Axis]:
        """The loops from one step of which to the next the access moves."""
        roots = self.tree.spread(self.sites[access].roots)
        return [leaf for leaf in self.leaves if self.roots(leaf) & roots]

    def reduced_across_blocks(self) -> list[Axis]:
        directions = {reduction.along for reduction in self.reductions}
        return [axis for axis in self.leaves if axis.role == "block" and axis.along in directions]
