"""How splits, merges and aligns derive a schedule's loops from the axes of its stage."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from nvfpy.emit.recipe import Align, Merge, Split, Transform
from nvfpy.scalar.expr import Expr
from nvfpy.segment.stage import Affine, Size, Window

Extent = TypeVar("Extent", int, Expr)


class AxisTree(Generic[Extent]):
    """Axes are numbered, the stage's own (the roots) first. Extents are ints in planning and expressions in lowering.

    An axis in `constants` has that extent, instead of the one that follows from its transform.
    """

    def __init__(
        self, roots: Iterable[Extent], ceil_divide: Callable[[Extent, Extent], Extent], constants: Mapping[int, Extent]
    ) -> None:
        self._ceil_divide: Callable[[Extent, Extent], Extent] = ceil_divide
        self._constants: Mapping[int, Extent] = constants
        self.extents: dict[int, Extent] = {axis: constants.get(axis, extent) for axis, extent in enumerate(roots)}
        self.roots = {axis: 1 << axis for axis in self.extents}  # A bit for each root that an axis comes from.
        self.made_by: dict[int, Transform] = {}
        self.used_by: dict[int, Transform] = {}
        self.transforms: list[Transform] = []

    def apply(self, transform: Transform, extent_of: Callable[[Size], Extent]) -> None:
        match transform:
            case Split(axis, outer, inner, size, sizes_inner, exact):
                given, whole = extent_of(size), self.extents[axis]
                rest = whole // given if exact else self._ceil_divide(whole, given)
                old, new = [axis], {outer: rest, inner: given} if sizes_inner else {outer: given, inner: rest}
            case Merge(axis, slow, fast):
                old, new = [slow, fast], {axis: self.extents[slow] * self.extents[fast]}
            case Align(axis, shifted, _, width):
                old, new = [axis], {shifted: self.extents[axis] + (width - 1)}
        self.transforms.append(transform)
        for axis in old:
            self.used_by[axis] = transform
        for axis, extent in new.items():
            self.extents[axis] = self._constants.get(axis, extent)
            self.roots[axis] = self.roots[old[0]] | self.roots[old[-1]]
            self.made_by[axis] = transform

    def descendants(self, axis: int) -> list[int]:
        """The untransformed axes that an axis has become, the one that takes the biggest steps first."""
        match self.used_by.get(axis):
            case Split(_, outer, inner):
                return self.descendants(outer) + self.descendants(inner)
            case Merge(axis=result) | Align(shifted=result):
                return self.descendants(result)
        return [axis]

    def by_significance(self) -> list[int]:
        """The descendants of all roots, in the order in which they number the stage's elements."""
        roots = [axis for axis in self.extents if axis not in self.made_by]
        return list(dict.fromkeys(axis for root in roots for axis in self.descendants(root)))

    def innermost_of(self, axis: int) -> list[int]:
        """The axis, then each larger one of which it is the innermost part. One step of it is one step of those."""
        found: list[int] = [axis]
        while isinstance(split := self.made_by.get(found[-1]), Split) and split.inner == found[-1]:
            found.append(split.axis)
        return found

    @property
    def aligned(self) -> Align | None:
        return next((each for each in self.transforms if isinstance(each, Align)), None)

    def spread(self, roots: int) -> int:
        """`roots`, and those along which the shift of an aligned one among them changes."""
        for transform in self.transforms:
            if isinstance(transform, Align) and roots >> transform.axis & 1:
                roots |= transform.varies_with
        return roots

    def seamless_merges(self, at: Affine) -> list[Merge]:
        """The merges through which an index steps evenly, so that it needs no division to undo them."""
        merges = [each for each in self.transforms if isinstance(each, Merge) and at.terms in each.seamless]
        # `seamless` compared strides that include those of the windows, so it says nothing about the other terms alone.
        return [] if any(isinstance(atom, Window) for atom, _ in at.terms) else merges
