"""Expresses a stage's axes, indices and bounds in the loop variables of its schedule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from nvfpy.emit.recipe import PARALLEL, Align, Merge, Split
from nvfpy.emit.space import Space
from nvfpy.ir.kernel import Mask
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ONE, ZERO, Expr, call
from nvfpy.segment.stage import Affine, Atom, Lookup, Quotient, Window, nested_affines


class Coordinates:
    """The value of every axis, given those of the leaves. `given` overrides inner axes, for a mapping of one's own."""

    def __init__(self, space: Space, atom: Callable[[Atom], Expr], given: Mapping[int, Expr] | None = None) -> None:
        self.space = space
        self._other_atom = atom
        self._given = dict(given or {})
        self._values: dict[int, Expr] = dict(self._given)

    def axis(self, axis: int) -> Expr:
        if axis not in self._values:
            extents = self.space.extents
            match self.space.used_by.get(axis):
                case Split(_, outer, inner):
                    value = self.axis(outer) * extents[inner] + self.axis(inner)
                case Merge(merged, slow, fast):
                    value = self.axis(merged) // extents[fast] if axis == slow else self.axis(merged) % extents[fast]
                case Align(_, shifted, _, width) as aligned:
                    start = self._row_start(aligned)
                    value = self.axis(shifted) - start + start // width * width
                case _ if axis in self.space.recipe.mirrored:
                    # From (i, i), the steps go to (i, i + 1), (i + 1, i), (i, i + 2)..., and wrap around.
                    i, step = (self.space.variables[each] for each in self.space.recipe.mirrored)
                    moves = (step + (axis == self.space.recipe.mirrored[0])) % 2
                    value = (i + (step + 1) // 2 * moves) % extents[axis]
                case _:
                    value = self.space.variables.get(axis, ZERO)
            if axis in self.space.recipe.backwards:
                value = extents[axis] - 1 - value
            self._values[axis] = self.space.name(axis, value)
        return self._values[axis]

    def _row_start(self, aligned: Align) -> Expr:
        """In the same terms as the access's own index, so that the two cancel and show its alignment."""
        return self.index(aligned.at, without=aligned.axis)

    def shift(self, aligned: Align) -> Expr:
        """By how much this row is shifted."""
        return self._row_start(aligned) % aligned.width

    def shift_evenly(self, aligned: Align) -> None:
        """Shift every row by a whole width, which is further than any of them needs."""
        self._values[aligned.axis] = self.axis(aligned.shifted) - aligned.width

    def in_tile(self, axes: Sequence[int]) -> list[Expr]:
        """The position of a thread's element in the tile that these axes span."""
        return [self.space.name_start(axis, self.axis(axis)) for axis in axes]

    def terms(self, at: Affine, without: int | None = None) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """The coordinates and strides whose products add up to an index."""
        space = self.space
        terms = {atom: space.size(stride, "stride") for atom, stride in at.terms if atom != without}

        for merge in space.seamless_merges(at):
            vectors = space.made_by.get(merge.fast)
            if isinstance(vectors, Split) and merge.slow in terms and vectors.axis in terms:
                stride = terms.pop(vectors.axis)
                terms.update({vectors.outer: stride * space.extents[vectors.inner], vectors.inner: stride})
            merge.join(terms)
        index, strides = [], []
        for atom, stride in terms.items():
            if isinstance(atom, int) and (split := space.cyclic.get(atom)):  # Shows that each cycle keeps alignment.
                index += [self.axis(split.outer) * stride, self.axis(split.inner)]
                strides += [space.extents[split.inner], stride]
            else:
                index.append(self.atom(atom))
                strides.append(stride)
        if at.offset != 0 or not index:
            index.append(self.space.size(at.offset, "offset"))
            strides.append(ONE)
        return tuple(index), tuple(strides)

    def index(self, at: Affine, without: int | None = None) -> Expr:
        return algebra.weighted_sum((index * stride, 1) for index, stride in zip(*self.terms(at, without)))

    def atom(self, atom: Atom) -> Expr:
        if isinstance(atom, int):
            return self.axis(atom)
        if isinstance(atom, Window):
            return self.index(atom.of)
        if isinstance(atom, Quotient):
            value = self.index(atom.of) // self.space.size(atom.div, "divisor", low=1)
            return value if atom.mod is None else value % self.space.size(atom.mod, "modulus", low=1)
        if isinstance(atom, Lookup):
            return call("clamp_index", self._other_atom(atom), self.space.size(atom.extent, "extent", low=1))
        return self._other_atom(atom)

    def inside(self, window: Window) -> Mask:
        position = self.index(window.of)
        low = [algebra.less_equal(0, position)] if window.check_low else []
        return (*low, *([algebra.less(position, self.space.size(window.size, "width"))] if window.check_high else []))

    def windows(self, at: Affine) -> Mask:
        """What must hold for an index to mean anything."""
        atoms = [atom for nested in nested_affines(at) for atom, _ in nested.terms if isinstance(atom, Window)]
        return tuple(condition for window in atoms for condition in self.inside(window))

    def bounds(self, axes: int) -> Mask:
        """What must hold for a value over `axes` to be within the stage, since splits need not divide."""
        space, axes, found = self.space, self.space.spread(axes), []
        for transform in space.recipe.transforms:
            if not space.roots[transform.axis] & axes or self._comes_from(transform.axis, self._given):
                continue
            overshoots = isinstance(transform, Split) and not transform.exact and not self._is_covered(transform.axis)
            if isinstance(transform, Align):
                found.append(algebra.less_equal(0, self.axis(transform.axis)))
            if overshoots or isinstance(transform, Align):
                found.append(algebra.less(self.axis(transform.axis), space.extents[transform.axis]))
        return algebra.conditions(found)

    def bounds_before_the_end(self, row: int) -> Mask:
        """The bounds of a row over the axes `row`, but for those that fail only after its last element."""
        space, ends = self.space, set()
        for axis in (axis for axis, roots in space.roots.items() if roots == row):
            made_by = space.made_by.get(axis)
            if not isinstance(made_by, Split) or (axis == made_by.outer and made_by.axis in ends):
                ends.add(axis)
        last = {algebra.less(self.axis(axis), space.extents[axis]) for axis in ends}
        return tuple(guard for guard in self.bounds(row) if guard not in last)

    def bounds_below(self, tops: Collection[int]) -> Mask:
        """What must hold for the leaves that these axes were split into to name each of their values only once."""
        splits = [each for each in self.space.recipe.transforms if isinstance(each, Split) and not each.exact]
        inner = [each.axis for each in splits if self._comes_from(each.axis, tops) and not self._is_covered(each.axis)]
        return tuple(algebra.less(self.axis(axis), self.space.extents[axis]) for axis in inner)

    def _comes_from(self, axis: int, tops: Collection[int]) -> bool:
        made_by = self.space.made_by.get(axis)
        return axis in tops or (isinstance(made_by, Split) and self._comes_from(made_by.axis, tops))

    def _is_covered(self, axis: int) -> bool:
        """Whether the axis overshoots only when one that it was made from does, which is tested itself."""
        made_by = self.space.made_by.get(axis)
        if isinstance(made_by, Split) and axis == made_by.outer:
            return not made_by.exact
        return isinstance(made_by, Align)

    def copies(self, axes: int) -> tuple[Expr, ...]:
        """The indices along which a value over `axes` repeats, among the threads and iterations that hold it."""
        space = self.space
        varying = {space.variables[leaf.axis] for leaf in space.recipe.leaves if space.roots[leaf.axis] & axes}
        parallel = [space.variables[leaf.axis] for leaf in space.recipe.leaves if leaf.role in PARALLEL]
        found: list[Expr] = [index for index in parallel if index not in varying]
        for merge in space.recipe.transforms:
            if isinstance(merge, Merge) and space.roots[merge.axis] & axes:
                found += [self.axis(side) for side in (merge.slow, merge.fast) if not space.roots[side] & axes]
        return tuple(found)
