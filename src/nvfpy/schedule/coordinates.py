"""Expresses a stage's axes, indices and bounds in the loop variables of its schedule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from nvfpy.dtypes import INDEX
from nvfpy.ir import algebra
from nvfpy.ir.expr import ONE, ZERO, Const, Expr, Param, Var, as_expr, call, counter
from nvfpy.ir.kernel import Mask
from nvfpy.schedule.recipe import Align, Leaf, Merge, Recipe, Split, Transform
from nvfpy.segment.stage import Affine, Atom, Lookup, Quotient, Size, Window, nested_affines

_LETTERS = {"serial": "step", "unroll": "u", "vector": "v", "thread": "lane", "cluster": "rank", "block": "tile"}
_LETTERS |= {"matrix": "k"}


class Space:
    """The extents and the loop variables of a recipe."""

    def __init__(self, recipe: Recipe, like: Space | None = None) -> None:
        """It shares its parameters, and the variables of the leaves that both have, with a space that it is `like`."""
        self.recipe = recipe
        self._params: dict[int, Param] = like._params if like else {}
        constants = dict(recipe.constants)
        self.extents: dict[int, Expr] = {}
        self.roots: dict[int, int] = {}
        self.made_by: dict[int, Transform] = {}
        self.used_by: dict[int, Transform] = {}

        def note(axis: int, extent: Expr, roots: int) -> None:
            self.extents[axis] = as_expr(constants[axis]) if axis in constants else extent
            self.roots[axis] = roots

        for axis, size in enumerate(recipe.structure.extents):
            note(axis, self.size(size, f"n{axis}", low=1), 1 << axis)
        for transform in recipe.transforms:
            match transform:
                case Split(axis, outer, inner):
                    given, whole = self.size(transform.size, "split", low=1), self.extents[axis]
                    rest = whole // given if transform.exact else algebra.ceil_divide(whole, given)
                    note(outer, rest if transform.sizes_inner else given, self.roots[axis])
                    note(inner, given if transform.sizes_inner else rest, self.roots[axis])
                    old, new = [axis], [outer, inner]
                case Merge(axis, slow, fast):
                    note(axis, self.extents[slow] * self.extents[fast], self.roots[slow] | self.roots[fast])
                    old, new = [slow, fast], [axis]
                case Align(axis, shifted, _, width):
                    note(shifted, self.extents[axis] + (width - 1), self.roots[axis])
                    old, new = [axis], [shifted]
            self.used_by.update(dict.fromkeys(old, transform))
            self.made_by.update(dict.fromkeys(new, transform))
        dealt = {axis for each in recipe.transforms if isinstance(each, Align) for axis in each.dealt}
        self.dealt = {each.axis: each for each in recipe.transforms if isinstance(each, Split) and each.axis in dealt}
        for axis in recipe.tight:
            self._note_floors(axis)
        self.variables: dict[int, Var] = {}
        for leaf in recipe.leaves:
            prefix = "" if leaf.role in ("unroll", "vector") or not recipe.structure.along else self.direction(leaf)
            self.variables[leaf.axis] = counter(prefix + _LETTERS[leaf.role], self.extents[leaf.axis])
        self.variables |= {axis: like.variables[axis] for axis in self.variables if like and axis in like.variables}

    def _note_floors(self, axis: int) -> None:
        """What a tightly padded axis says about the least extents of those that it was split from."""
        padding = self.used_by[axis]
        assert isinstance(padding, Split) and isinstance(padding.size, int)
        least = padding.size
        while True:
            if not isinstance(extent := self.extents[axis], Const):
                self.extents[axis] = Param("length", INDEX, least, None, algebra.multiple_of(extent), source=extent)
            match self.made_by.get(axis):
                case Split(whole, outer, _, int(factor), True, exact) if outer == axis:
                    axis, least = whole, least * factor if exact else (least - 1) * factor + 1
                case Align(whole, _, _, width):
                    axis, least = whole, max(least - width + 1, 1)
                case _:
                    return

    def direction(self, leaf: Leaf) -> str:
        return "col_" if self.is_along(leaf) else "row_"

    def is_along(self, leaf: Leaf) -> bool:
        return bool(self.roots[leaf.axis] & self.recipe.structure.along)

    def significance(self, leaf: Leaf) -> list[int]:
        """Sorts the leaves of one row so that those with bigger steps come first."""
        path, axis = [], leaf.axis
        while (made_by := self.made_by.get(axis)) is not None:
            path.append(int(isinstance(made_by, Split) and axis == made_by.inner))
            axis = made_by.slow if isinstance(made_by, Merge) else made_by.axis
        return [axis, *reversed(path)]

    def size(self, size: Size, name: str, low: int | None = None) -> Expr:
        if isinstance(size, int):
            return as_expr(size)
        if size.slot not in self._params:
            self._params[size.slot] = Param(name, INDEX, low, None, size.multiple, source=size.slot)
        return self._params[size.slot]

    def spread(self, axes: int) -> int:
        """`axes`, and those that shift an aligned one among them."""
        for transform in self.recipe.transforms:
            if isinstance(transform, Align) and axes >> transform.axis & 1:
                axes |= transform.varies_with
        return axes

    def leaves(self, axes: int, *roles: str) -> list[Leaf]:
        """The loops with these roles that a value over `axes` sits in."""
        axes = self.spread(axes)
        return [leaf for leaf in self.recipe.leaves if leaf.role in roles and self.roots[leaf.axis] & axes]


class Coordinates:
    """The value of every axis, given those of the leaves. `given` overrides inner axes, for a mapping of one's own."""

    def __init__(self, space: Space, atom: Callable[[Atom], Expr], given: Mapping[int, Expr] | None = None) -> None:
        self.space = space
        self._other_atom = atom
        self._given = dict(given or {})
        self._values: dict[int, Expr] = {**space.variables, **self._given}
        for axis in space.recipe.backwards:
            self._values[axis] = space.extents[axis] - 1 - space.variables[axis]

    def axis(self, axis: int) -> Expr:
        if axis not in self._values:
            extents = self.space.extents
            match self.space.used_by.get(axis):
                case Split(_, outer, inner):
                    value = self.axis(outer) * extents[inner] + self.axis(inner)
                case Merge(merged, slow, fast):
                    value = self.axis(merged) // extents[fast] if axis == slow else self.axis(merged) % extents[fast]
                case Align(_, shifted, at, width):
                    start = self.index(Affine(tuple(term for term in at.terms if term[0] != axis), at.offset))
                    value = self.axis(shifted) - start + start // width * width
                case _:
                    value = ZERO
            self._values[axis] = value
        return self._values[axis]

    def terms(self, at: Affine) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """The coordinates and strides whose products add up to an index."""
        space = self.space
        terms = {atom: space.size(stride, "stride") for atom, stride in at.terms}

        for transform in space.recipe.transforms:
            if isinstance(transform, Merge) and at.terms in transform.seamless and self._is_direct(at):
                vectors = space.made_by.get(transform.fast)
                if isinstance(vectors, Split) and transform.slow in terms and vectors.axis in terms:
                    stride = terms.pop(vectors.axis)
                    terms.update({vectors.outer: stride * space.extents[vectors.inner], vectors.inner: stride})
                if transform.slow in terms and transform.fast in terms:
                    del terms[transform.slow]
                    terms[transform.axis] = terms.pop(transform.fast)
        index, strides = [], []
        for atom, stride in terms.items():
            if isinstance(atom, int) and (split := space.dealt.get(atom)):  # Shows that whole turns keep the alignment.
                index += [self.axis(split.outer) * stride, self.axis(split.inner)]
                strides += [space.extents[split.inner], stride]
            else:
                index.append(self.atom(atom))
                strides.append(stride)
        if at.offset != 0 or not index:
            index.append(self.space.size(at.offset, "offset"))
            strides.append(ONE)
        return tuple(index), tuple(strides)

    @staticmethod
    def _is_direct(at: Affine) -> bool:
        """Strides were compared with windows folded in, so they speak for the plain terms only if there are none."""
        return not any(isinstance(atom, Window) for atom, _ in at.terms)

    def index(self, at: Affine) -> Expr:
        return algebra.weighted_sum((index * stride, 1) for index, stride in zip(*self.terms(at)))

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
        found: list[Expr] = [
            space.variables[leaf.axis]
            for leaf in space.recipe.leaves
            if leaf.role in ("thread", "cluster", "block") and not space.roots[leaf.axis] & axes
        ]
        for merge in space.recipe.transforms:
            if isinstance(merge, Merge) and space.roots[merge.axis] & axes:
                found += [self.axis(side) for side in (merge.slow, merge.fast) if not space.roots[side] & axes]
        return tuple(found)
