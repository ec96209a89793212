"""Flat indices with concrete coefficients, as the segmenter handles them.

A form is a weighted sum of *digits*, `(base // div) % size`. A view takes an index apart into digits and weighs them
by its strides. Digits split and rejoin as needed, so a reshape costs no division unless it truly mixes axes, and
axes that every array treats alike stay one. Forms are plain tuples, because planning runs for every new shape.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from nvfpy.graph.nodes import Dims, Input, Node, Shape, View, collapse, row_major


class Base(NamedTuple):
    """A number in 0 .. `size` - 1.

    "variable": iteration variable `of`. "form": the form `of`. "data": the clamped value of an index array, `of` being
    (node, form). "window": the form `of`, where that is in range; whatever uses it is masked elsewhere.
    """

    kind: Literal["variable", "form", "data", "window"]
    of: Any
    size: int


class Digit(NamedTuple):
    base: Base
    div: int
    size: int

    @property
    def is_leading(self) -> bool:
        return self.div * self.size >= self.base.size


Term = tuple[Digit, int]


class Form(NamedTuple):
    terms: tuple[Term, ...]
    offset: int


ORIGIN = Form((), 0)
Use = tuple[Node, Form]  # A node at an index.

# Every iteration space has a variable that counts rows and one that runs along a row. A nested matmul sums along a
# third, and a matmul that consumes it spreads its results along a fourth.
ROW, ALONG, INNER, COLUMN = range(4)

_remembered = lru_cache(maxsize=32)  # The tasks of one group ask the same few questions.


def whole(base: Base) -> Form:
    return Form(((Digit(base, 1, base.size), 1),), 0) if base.size > 1 else ORIGIN


@_remembered
def variable(number: int, extent: int) -> Form:
    return whole(Base("variable", number, extent))


def _canonical(terms: list[Term], offset: int) -> Form:
    if len(terms) > 1:
        terms.sort()
    joined: list[Term] = []
    for digit, weight in terms:
        if joined and (last := joined[-1][0]).base == digit.base:
            if last == digit:
                weight += joined.pop()[1]
            elif last.div * last.size == digit.div and joined[-1][1] * last.size == weight:
                size = min(last.size * digit.size, -(-digit.base.size // last.div))
                digit, weight = Digit(digit.base, last.div, size), joined.pop()[1]
        if weight:
            joined.append((digit, weight))
    for term in joined:
        digit, weight = term
        if digit.base.kind == "form" and digit.div == 1 and digit.is_leading:
            joined.remove(term)
            return combine([(digit.base.of, weight), (Form(tuple(joined), offset), 1)])
    return Form(tuple(joined), offset)


def combine(parts: Iterable[tuple[Form, int]], offset: int = 0) -> Form:
    """The weighted sum of forms."""
    terms: list[Term] = []
    for form, scale in parts:
        if scale:
            offset += form.offset * scale
            terms += form.terms if scale == 1 else [(digit, weight * scale) for digit, weight in form.terms]
    return _canonical(terms, offset)


def value_range(form: Form) -> tuple[int, int]:
    low = high = form.offset
    for digit, weight in form.terms:
        if weight > 0:
            high += weight * (digit.size - 1)
        else:
            low += weight * (digit.size - 1)
    return low, high


def divide(form: Form, divisor: int) -> tuple[Form, Form]:
    """The quotient and the remainder."""
    if divisor == 1:
        return form, ORIGIN
    above: list[Term] = []
    below: list[Term] = []
    for digit, weight in form.terms:
        fits, uneven = divmod(divisor, abs(weight))
        if weight % divisor == 0:
            above.append((digit, weight // divisor))
        elif not uneven and fits < digit.size and digit.size % fits == 0:
            above.append((Digit(digit.base, digit.div * fits, digit.size // fits), 1 if weight > 0 else -1))
            below.append((Digit(digit.base, digit.div, fits), weight))
        else:
            below.append((digit, weight))
    low, high = value_range(Form(tuple(below), form.offset))
    carry = low // divisor
    rest, high = _canonical(below, form.offset - carry * divisor), high - carry * divisor
    if high < divisor:
        return _canonical(above, carry), rest
    base = Base("form", rest, high + 1)
    above.append((Digit(base, divisor, high // divisor + 1), 1))
    return _canonical(above, carry), Form(((Digit(base, 1, divisor), 1),), 0)


def coordinates(form: Form, shape: Iterable[int]) -> list[Form]:
    """The position along each axis of the element at a row-major flat index."""
    found = []
    for extent in reversed(list(shape)[1:]):
        form, rest = divide(form, extent)
        found.append(rest)
    return [form, *reversed(found)]


@_remembered
def through(form: Form, dims: Dims, offset: int = 0) -> Form:
    """Where a strided view finds its element number `form`."""
    if len(dims) == 1 and dims[0][1] == 1:
        return Form(form.terms, form.offset + offset) if offset else form
    return combine(zip(coordinates(form, [extent for extent, _ in dims]), [stride for _, stride in dims]), offset)


def window(form: Form, size: int) -> tuple[tuple[Base, ...], Form] | None:
    """The conditions for 0 <= `form` < `size`, and the form under them. None if they never hold."""
    low, high = value_range(form)
    if high < 0 or low >= size:
        return None
    if low >= 0 and high < size:
        return (), form
    base = Base("window", form, size)
    return (base,), whole(base)


def unmasked(form: Form) -> Form:
    """The form without its windows' conditions. It has the same value wherever they hold."""
    parts = [
        (digit.base.of if digit.base.kind == "window" and digit.size == digit.base.size else Form(((digit, 1),), 0), by)
        for digit, by in form.terms
    ]
    return combine(parts, form.offset)


def substitute(form: Form, variables: Mapping[int, Form]) -> Form:
    """Replace each iteration variable by a form."""
    parts = []
    for digit, weight in form.terms:
        base = digit.base
        if base.kind == "variable" or base.kind == "form":
            value = variables[base.of] if base.kind == "variable" else substitute(base.of, variables)
            value = divide(value, digit.div)[0]
            parts.append((value if digit.is_leading else divide(value, digit.size)[1], weight))
        else:
            if base.kind == "window":
                digit = digit._replace(base=base._replace(of=substitute(base.of, variables)))
            parts.append((Form(((digit, 1),), 0), weight))
    return parts[0][0] if len(parts) == 1 and parts[0][1] == 1 and not form.offset else combine(parts, form.offset)


def digits_of(form: Form, kind: Literal["variable", "data", "window"]) -> Iterator[Digit]:
    """The digits with one kind of base, anywhere in a form."""
    for digit, _ in form.terms:
        if digit.base.kind == kind:
            yield digit
        elif digit.base.kind in ("form", "window"):
            yield from digits_of(digit.base.of, kind)


def slides(form: Form) -> Iterator[Digit]:
    """The upper parts of the rows' digits that move the form as a step along a row does: there, windows overlap."""
    terms = [(digit, weight) for digit, weight in form.terms if digit.base.kind == "variable"]
    for step in (weight for digit, weight in terms if digit.base.of == ALONG):
        for digit, weight in terms:
            ratio = step // weight
            if digit.base.of == ROW and ratio * weight == step and 1 < ratio < digit.size and digit.size % ratio == 0:
                yield Digit(digit.base, digit.div * ratio, digit.size // ratio)


@_remembered
def counts_through(form: Form) -> frozenset[int] | None:
    """The variables of a form that takes each of 0, 1, 2... exactly once as they run; else None."""
    step = 1
    for digit, weight in sorted(form.terms, key=lambda term: term[1]):
        if weight != step or digit.base.kind != "variable":
            return None
        step *= digit.size
    covered = _canonical([(digit, digit.div) for digit, _ in form.terms], form.offset)
    bases = dict.fromkeys(digit.base for digit, _ in form.terms)
    complete = covered == combine((whole(base), 1) for base in bases)
    return frozenset(base.of for base in bases) if complete else None


def behind_views(node: Node, at: Form) -> Use:
    while isinstance(node, View):
        at, node = through(at, node.dims, node.offset), node.operands[0]
    return node, at


def unused_digits(variable: Form, form: Form) -> list[Digit]:
    """The digits of a variable that a form does not use, largest first."""
    unused = []
    for (base, _, top), _ in variable.terms:
        used = sorted((digit for digit, _ in form.terms if digit.base == base), reverse=True)
        for digit in [*used, Digit(base, 1, 1)]:
            if (start := digit.div * digit.size) < top:
                unused.append(Digit(base, start, top // start))
            top = digit.div
    return unused


def as_strides(form: Form, extents: Mapping[int, int]) -> tuple[Shape, Shape] | None:
    """The shape and strides of a view that shows the form as these variables run, the last fastest; if there is one."""
    weights, digits = dict(form.terms), []
    for number, extent in extents.items():
        own = [digit for digit in weights if digit.base == Base("variable", number, extent)]
        own = sorted(own + unused_digits(variable(number, extent), form), reverse=True)
        if [digit.div * digit.size for digit in own] != [extent, *(digit.div for digit in own)][: len(own)]:
            return None
        digits += own
    if not weights.keys() <= set(digits):
        return None
    return tuple(digit.size for digit in digits), tuple(weights.get(digit, 0) for digit in digits)


def by_axes(shape: Shape) -> Form:
    """The flat index of an element, with a variable for each axis."""
    return combine([(variable(*axis), stride) for axis, stride in zip(enumerate(shape), row_major(shape))])


def strides_of(form: Form) -> dict[int, int]:
    """The stride of each variable that has one. No strides at all if the index is not that simple."""
    is_plain = all(digit.base.kind == "variable" and digit.size == digit.base.size for digit, _ in form.terms)
    return {digit.base.of: stride for digit, stride in form.terms if is_plain}


def in_memory(node: Node) -> tuple[dict[int, int], int]:
    """The strides and the offset of the node's address, along its own axes."""
    node, form = behind_views(node, by_axes(node.shape))
    if isinstance(node, Input):
        form = through(form, collapse(node.shape, node.strides), node.offset)
    return strides_of(form), form.offset
