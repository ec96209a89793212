"""A stage: the work of one kernel, as values over named iteration axes.

Its `Structure` holds no size, stride or constant, only numbered places for them and facts about them. That is all
that lowering sees, so it cannot assume more. The `Stage` adds this call's numbers and tensors, for the heuristics.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from attrs import define, frozen

from nvfpy.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, UINT8, DType
from nvfpy.graph.forms import Form
from nvfpy.graph.nodes import ScatterMode
from nvfpy.scalar.combiners import Combiner
from nvfpy.scalar.expr import Const
from nvfpy.scalar.ops import OPS, Op
from nvfpy.scalar.origin import Origin
from nvfpy.scalar.sort_keys import Order
from nvfpy.segment.tensors import Tensor

_SHIFTED, _CAST = OPS["shifted_exponent"], OPS["cast"]


class Number(NamedTuple):
    """Entry `slot` of the stage's numbers, of which lowering knows only that `multiple` divides it."""

    slot: int
    multiple: int = 1


class PerCall(NamedTuple):
    """Stands in the stage's numbers for scalar `position` of each call."""

    position: int


Size = int | Number


class Affine(NamedTuple):
    """An index: `offset` plus each atom times its stride. An int atom is the axis of that number."""

    terms: tuple[tuple[Atom, Size], ...]
    offset: Size


class Window(NamedTuple):
    """`of`, which must be in 0 .. `size` - 1: whatever uses it is masked by the ends that could fail."""

    of: Affine
    size: Size
    check_low: bool
    check_high: bool


class Quotient(NamedTuple):
    """`of` // `div`, modulo `mod` if there is one."""

    of: Affine
    div: Size
    mod: Size | None


class Lookup(NamedTuple):
    """The value that entry `slot` of the structure's `lookups` names, clamped to an axis of `extent`."""

    slot: int
    extent: Size


class BlockPart(NamedTuple):
    """Which of the blocks that share a reduction this one is."""


Atom = int | Window | Quotient | Lookup | BlockPart


@frozen
class Value:
    dtype: DType
    operands: tuple[int, ...]  # Positions of earlier values.
    axes: int  # A bit for each axis along which it varies.
    origin: Origin


@frozen
class Fixed(Value):
    constant: Const


@frozen
class Argument(Value):
    slot: int


@frozen
class Index(Value):
    at: Affine


@frozen
class Inside(Value):
    windows: tuple[Window, ...]


@frozen
class Draw(Value):
    """The Philox word at an index. The first two operands are the seed and the offset."""

    at: Affine


@frozen
class Compute(Value):
    op: Op


@frozen
class Checked(Value):
    """The first operand. The simulator checks that the second is within an axis of `extent`, where `at` is valid."""

    at: Affine
    extent: Size


@frozen
class Read(Value):
    tensor: int
    at: Affine


@frozen
class Write(Value):
    """Stores the first operand. A scatter's second operand says whether its indices are in range."""

    tensor: int
    at: Affine
    mode: Literal["store"] | ScatterMode = "store"

    @property
    def accumulates(self) -> bool:
        return self.mode in ("add", "maximum", "minimum")


@frozen
class Fold(Value):
    """Reduces, or with `running` scans, its operands along the axes `over`. `Part` picks from the state."""

    combiner: Combiner
    over: int
    running: bool = False
    within: tuple[Window, ...] = ()  # If it takes only the elements that a sort keeps.


@frozen
class Sorted(Value):
    """Sorts each row's operands by the first. `Part` picks one of them, or the positions. `at` is the place in the row.

    If not all of a row is wanted, `kept` is a power of two that covers what is.
    """

    at: Affine
    order: Order
    length: Size
    kept: int | None
    dtypes: tuple[DType, ...]


@frozen
class Part(Value):
    part: int


class TensorSlot(NamedTuple):
    name: str
    dtype: DType
    span: Size


class Matmul(NamedTuple):
    """A fold that sums the products of two values. Each field holds positions among the stage's values."""

    fold: int
    operands: tuple[int, ...]  # The two that are multiplied, before any casts. They may be loaded or computed.
    result: int  # The sum, or its cast to a narrow float if nothing else uses it.


class Concat(NamedTuple):
    """A `value` that chooses among `pieces`. The stage's elements, in order, run through `lengths` of each in turn."""

    value: int
    pieces: tuple[int, ...]
    lengths: tuple[int, ...]


@frozen(cache_hash=True)
class Structure:
    extents: tuple[Size, ...]  # Of each axis; a literal 1 marks one that the stage does not have.
    along: int  # A bit for each axis that runs along a row.
    values: tuple[Value, ...]
    tensors: tuple[TensorSlot, ...]
    lookups: tuple[int, ...]
    matmuls: tuple[Matmul, ...] = ()  # Of every size, down to a single dot product.
    inner: int = 0  # The axes that a nested matmul sums, for each element of a row.
    columns: int = 0  # The axes that only the results of a second matmul, on the nested one's, run along.
    unit: int = 0  # An axis of one step, which stands in for the columns of a matrix-vector product.
    concat: Concat | None = None  # One whose rows a block can assemble.

    def replaced_by_results(self) -> frozenset[int]:
        """The reads that no fold needs, but only writes over the same axes, of which one replaces them."""
        writes = {at: value for at, value in enumerate(self.values) if isinstance(value, Write)}
        folds = [at for at, value in enumerate(self.values) if isinstance(value, Fold)]
        written, found = {write.tensor for write in writes.values()}, set()
        for at, read in enumerate(self.values if folds else ()):
            if isinstance(read, Read) and read.tensor in written:
                users = [write for own, write in writes.items() if at in self.needs([own])]
                replaces = any(each.tensor == read.tensor and (read.axes or each.at == read.at) for each in users)
                if replaces and at not in self.needs(folds) and all(each.axes == read.axes for each in users):
                    found.add(at)
        return frozenset(found)

    def needs(self, goals: list[int], known: Any = ()) -> list[int]:
        """The goals and the values they depend on, operands first, short of those in `known`."""
        stack = [goal for goal in goals if goal not in known]
        found = set(stack)
        while stack:
            for operand in self.values[stack.pop()].operands:
                if operand not in found and operand not in known:
                    found.add(operand)
                    stack.append(operand)
        return sorted(found)

    def axis_name(self, axis: int) -> str:
        return f"{'k' if self.inner >> axis & 1 else 'j' if self.along >> axis & 1 else 'i'}{axis}"

    def fold(self, position: int) -> Fold:
        fold = self.values[position]
        assert isinstance(fold, Fold)
        return fold

    @cached_property
    def running_maxima(self) -> dict[int, int]:
        """For each exponent that is relative to a maximum of this stage, that maximum's fold.

        A sum of such weights need not wait for the maximum. It can use the one so far, and be rescaled as that grows.
        """
        shifted = {at: value for at, value in enumerate(self.values) if getattr(value, "op", None) is _SHIFTED}
        tops = {at: self.values[value.operands[1]] for at, value in shifted.items()}
        return {at: top.operands[0] for at, top in tops.items() if isinstance(top, Part)}

    def running_exponent(self, fold: int) -> int | None:
        """The exponent of the weights that a sum is linear in, if they are relative to a running maximum."""
        if not self.running_maxima:
            return None
        results = {at for at, value in enumerate(self.values) if isinstance(value, Part)}
        return next((at for at in self.needs([fold], results) if at in self.running_maxima), None)

    @cached_property
    def writes(self) -> list[Write]:
        return [value for value in self.values if isinstance(value, Write)]

    @cached_property
    def sole_matmuls(self) -> dict[int, Matmul]:
        """The matmuls by their folds, if the stage does no other work along the summed axes."""
        folds = {matmul.fold: matmul for matmul in self.matmuls}
        if not folds or self.inner:
            return {}
        terms = set(self.needs([operand for fold in folds for operand in self.values[fold].operands]))
        rest = [value for at, value in enumerate(self.values) if at not in terms and at not in folds]
        is_alone = not any(value.axes & self.along for value in rest)
        return folds if is_alone and sum(isinstance(value, Fold) for value in self.values) == len(folds) else {}

    @cached_property
    def computed_operand(self) -> tuple[int, int] | None:
        """If the only matmul multiplies a computed 16-bit float by a load of that dtype: the two, before widening."""
        if len(self.sole_matmuls) != 1:
            return None
        fold = self.fold(self.matmuls[0].fold)
        widened = [self.values[at] for at in fold.operands]
        if (
            len(widened) != 2
            or fold.dtype is not FLOAT32
            or any(getattr(each, "op", None) is not _CAST for each in widened)
        ):
            return None
        computed, load = sorted((each.operands[0] for each in widened), key=lambda at: type(self.values[at]) is Read)
        left, right = self.values[computed], self.values[load]
        is_whole = (
            type(right) is Read
            and len(self.tables(load)) == len(set(right.operands))
            and (left.axes & right.axes & fold.over) == fold.over
        )
        is_used_once = load not in self.needs([computed]) and sum(load in each.operands for each in self.values) == 1
        are_halves = left.dtype is right.dtype and left.dtype in (FLOAT16, BFLOAT16)
        return (computed, load) if type(left) is Compute and is_whole and is_used_once and are_halves else None

    def tables(self, load: int) -> dict[int, Read]:
        """If a gather's indices are all just loaded and checked: the load behind each. Its tile can then be copied."""
        found: dict[int, Read] = {}
        for index in self.values[load].operands if type(self.values[load]) is Read else ():
            checked = self.values[index]
            table = self.values[checked.operands[0]] if type(checked) is Checked else None
            if type(table) is not Read or table.operands or checked.operands[0] != checked.operands[1]:
                return {}
            found[index] = table
        return found

    def multiplies_loads(self, matmul: Matmul) -> bool:
        loads, summed = {self.values[at] for at in matmul.operands}, self.fold(matmul.fold).over
        return len(loads) == 2 and all(type(load) is Read and load.axes & self.along == summed for load in loads)


@define(eq=False)
class Stage:
    structure: Structure
    numbers: list[Any]
    tensors: list[Tensor]
    rows: int = 1
    length: int = 1
    accesses: Sequence[tuple[int, Form]] = ()  # A tensor's slot, and the row-major index of the element touched there.

    @property
    def written(self) -> list[Tensor]:
        return [self.tensors[write.tensor] for write in self.structure.writes]

    @property
    def scattered(self) -> list[Tensor]:
        return [self.tensors[write.tensor] for write in self.structure.writes if write.mode != "store"]

    def concrete(self, size: Size) -> int:
        return size if isinstance(size, int) else self.numbers[size.slot]


def nested_affines(at: Affine) -> Iterator[Affine]:
    """`at` and the indices inside its atoms."""
    yield at
    for atom, _ in at.terms:
        if isinstance(atom, Window | Quotient):
            yield from nested_affines(atom.of)


def affines_of(value: Value) -> Iterator[Affine]:
    if isinstance(value, Inside):
        for window in value.windows:
            yield from nested_affines(window.of)
    elif isinstance(value, Index | Draw | Read | Write | Checked | Sorted):
        yield from nested_affines(value.at)


def kernel_name(tensor: Tensor) -> str:
    """Without a subscript, since code that reads `weights[0]` serves `weights[1]` too."""
    return tensor.name.partition("[")[0]


def in_memory(dtype: DType) -> DType:
    return UINT8 if dtype is BOOL else dtype
