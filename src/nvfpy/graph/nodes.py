"""The graph's primitives.

Every node is a dense row-major array, whatever memory later holds it. Nodes address their operands by *flat* index,
so a reshape changes nothing but `shape`, and all other views are a set of strides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count
from math import prod
from typing import Any, Literal

from attrs import evolve, field, frozen

from nvfpy.dtypes import INT32, INT64, DType
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.graph.routines import Routine
from nvfpy.scalar.combiners import Combiner
from nvfpy.scalar.ops import Op
from nvfpy.scalar.origin import Origin
from nvfpy.scalar.sort_keys import Order

Shape = tuple[int, ...]
Dims = tuple[tuple[int, int], ...]  # (extent, stride) pairs, slowest first.
ScatterMode = Literal["set", "permute", "add", "maximum", "minimum"]

_serial = count().__next__


def row_major(shape: Sequence[int]) -> Shape:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= max(extent, 1)
    return tuple(reversed(strides))


def collapse(shape: Sequence[int], strides: Sequence[int]) -> Dims:
    """The same addressing with unit axes dropped and neighbours merged where their strides allow."""
    dims: list[tuple[int, int]] = []
    for extent, stride in zip(shape, strides, strict=True):
        if extent == 1:
            continue
        if dims and dims[-1][1] == extent * stride:
            extent *= dims.pop()[0]
        dims.append((extent, stride))
    return tuple(dims)


@frozen(eq=False, repr=False)
class Node:
    shape: Shape
    dtype: DType
    operands: tuple[Node, ...]
    origin: Origin
    size: int = field(init=False)
    serial: int = field(factory=_serial, init=False)  # Greater than that of every operand.

    @size.default
    def _size(self) -> int:
        return prod(self.shape)

    def __lt__(self, other: Node) -> bool:
        return self.serial < other.serial

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}{list(self.shape)}>"


@frozen(eq=False, repr=False)
class Input(Node):
    """Array argument number `position`, with strides in elements, `misalignment` bytes past a multiple of 16."""

    position: int
    strides: Shape
    misalignment: int

    @property
    def offset(self) -> int:
        """Elements to the first one from the nearest 16-byte boundary at or below the lowest one."""
        below = -sum([(extent - 1) * stride for extent, stride in zip(self.shape, self.strides) if stride < 0])
        return below + (self.misalignment - below * self.dtype.itemsize) % VECTOR_BYTES // self.dtype.itemsize


@frozen(eq=False, repr=False)
class Constant(Node):
    """A 0-d real number. It reaches the kernel as a parameter unless it is `literal`."""

    value: Any
    literal: bool


@frozen(eq=False, repr=False)
class Scalar(Node):
    """Real number `position` of those that each call supplies."""

    position: int


@frozen(eq=False, repr=False)
class Iota(Node):
    """Each element's own flat index."""


@frozen(eq=False, repr=False)
class Random(Node):
    """uint32 words of Philox. Operands: the uint64 seed and offset. Element i is word i % 4 of block i // 4."""


@frozen(eq=False, repr=False)
class Elementwise(Node):
    """Operands have the node's shape, or are 0-d."""

    op: Op


@frozen(eq=False, repr=False)
class View(Node):
    """Element i is the operand's at flat index `offset` + i . `strides`."""

    strides: Shape
    offset: int

    @cached_property
    def dims(self) -> Dims:
        return collapse(self.shape, self.strides)

    @cached_property
    def is_reshape(self) -> bool:
        return self.size == self.operands[0].size and self.dims in ((), ((self.size, 1),))


@frozen(eq=False, repr=False)
class Concat(Node):
    axis: int


@frozen(eq=False, repr=False)
class Update(Node):
    """Operands (base, value): the base, with `value` placed from `starts` at positive `steps`."""

    starts: Shape
    steps: Shape

    @cached_property
    def ends(self) -> Shape:
        """The last position written on each axis."""
        box = zip(self.starts, self.operands[1].shape, self.steps)
        return tuple([start + (extent - 1) * step for start, extent, step in box])


@frozen(eq=False, repr=False)
class Gather(Node):
    """Operands (source, *indices), the indices of the node's shape.

    Element i is the source's at flat index i . `strides` plus, for each index array, its value times a stride.
    `picks` has the (extent, stride) of each. Negative indices count from the extent; others out of range clamp.
    """

    strides: Shape
    picks: Dims

    @property
    def indices(self) -> tuple[Node, ...]:
        return self.operands[1:]


@frozen(eq=False, repr=False)
class Scatter(Node):
    """Operands (base, values, *indices): the base, with values written or added where a Gather would read them.

    Indices have the shape of the values, and `strides` one entry per axis of that shape. Those out of range are
    dropped. To add, or take a maximum or minimum, the dtype is float32, float64, or an integer of 32 or 64 bits.
    "permute" is "set" with the promise that each place gets exactly one value, so the base is never read. One more
    operand, of the values' shape too, is a guard: where it is false nothing is written, whatever the indices. A guarded
    "permute" leaves the other places unspecified.
    """

    strides: Shape
    picks: Dims
    mode: ScatterMode

    @property
    def indices(self) -> tuple[Node, ...]:
        return self.operands[2 : 2 + len(self.picks)]

    @property
    def guard(self) -> Node | None:
        return self.operands[-1] if len(self.operands) > 2 + len(self.picks) else None


@frozen(eq=False, repr=False)
class Reduce(Node):
    """Combines each run of `length` elements of the operands into a state. `Result` picks its parts.

    The last two fields change no value, and only `rewrites.nesting` sets them. A matmul that `is_nested` is computed
    inside each reduction that uses it. If that reduction is a matmul too, it has `width` results for each row.
    """

    combiner: Combiner
    length: int
    is_nested: bool = field(default=False, kw_only=True)
    width: int = field(default=1, kw_only=True)


@frozen(eq=False, repr=False)
class Scan(Node):
    """The inclusive running state along each run of `length` elements. `Result` picks its parts."""

    combiner: Combiner
    length: int


@frozen(eq=False, repr=False)
class Sort(Node):
    """A stable sort of each run of `length` elements by the first operand, of which it keeps the first 2 or more.

    `Result` picks each operand's elements in that order; or after those, their positions within the run.
    """

    order: Order
    length: int

    @property
    def keep(self) -> int:
        return self.shape[-1]

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (*(operand.dtype for operand in self.operands), INT32 if self.length <= 2**30 else INT64)


@frozen(eq=False, repr=False)
class Opaque(Node):
    """Runs a routine on operands in memory, so nothing fuses with it. `Result` picks its results."""

    routine: Routine


@frozen(eq=False, repr=False)
class Loop(Node):
    """Operands (count, *initial, *invariants). `Result` picks the last value of a part that it carries.

    Each step runs `body` on (index, *carried, *invariants), which gives the next carried values. The count is an int64,
    and may be negative. A branch is a loop whose count is a bool. If there is a `flag`, it numbers a carried bool, and
    a step runs only while that holds. An array of flags holds while any element does. No element turns true again, and
    one that is false masks every change that depends on it.
    """

    body: Graph
    flag: int | None = None
    most: int | None = None  # A bound on the count, if one is known.
    note: str = ""  # What a rewrite has found out about it, for `explain`.

    @property
    def initial(self) -> tuple[Node, ...]:
        return self.operands[1 : 1 + len(self.body.outputs)]

    @property
    def invariants(self) -> tuple[Node, ...]:
        return self.operands[1 + len(self.body.outputs) :]

    @property
    def is_branch(self) -> bool:
        return self.operands[0].dtype.kind == "b"


@frozen(eq=False, repr=False)
class Variable(Node):
    """Its operand, as what a gradient is taken of: its uses are not the operand's others. No finished graph has one."""


@frozen(eq=False, repr=False)
class Custom(Node):
    """Operands (*values, *arguments, *residuals). `Result` picks one of the `count` values, unchanged.

    It gives them a derivative of their own: `backward` takes their cotangents and the residuals, and gives those of the
    arguments. No finished graph has one.
    """

    backward: Graph
    count: int
    is_elementwise: bool  # Then the arguments' cotangents are zero wherever the one value's is.

    @property
    def values(self) -> tuple[Node, ...]:
        return self.operands[: self.count]

    @property
    def arguments(self) -> tuple[Node, ...]:
        return self.operands[self.count : self.count + len(self.backward.outputs)]

    @property
    def residuals(self) -> tuple[Node, ...]:
        return self.operands[self.count + len(self.backward.outputs) :]


@frozen(eq=False, repr=False)
class Parameter(Node):
    """Stands for a loop's index or for a value that it carries, until the body is closed. No finished graph has one."""


@frozen(eq=False, repr=False)
class Result(Node):
    part: int


@frozen
class Output:
    """A node that the caller receives in new memory with these strides, or that is written back `into` an input."""

    node: Node
    strides: Shape | None = None  # Row-major by default; they must not overlap.
    into: Input | None = None
    is_saved: bool = False  # Only a backward reads it, so it need be no more precise than the results that it feeds.


@frozen
class Graph:
    """Inputs that are written must not overlap others or themselves. Every read of an input sees its old value."""

    name: str
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    rewritten: tuple[Node, ...] = ()  # What rewrites have made of the traced nodes, in the order of those.
    notes: tuple[str, ...] = ()  # On how the loops that it no longer holds are run, for `explain`.

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that the non-empty outputs need, operands first."""
        stack = [output.node for output in self.outputs if output.node.size]
        seen = set(stack)
        while stack:
            for operand in stack.pop().operands:
                if operand not in seen:
                    seen.add(operand)
                    stack.append(operand)
        return sorted(seen, key=lambda node: node.serial)

    @property
    def in_program_order(self) -> Sequence[Node]:
        """One node for each of the user's operations. A rewritten node's `serial` no longer tells its place."""
        return self.rewritten or self.nodes


def is_op(node: Node, *names: str) -> bool:
    return isinstance(node, Elementwise) and node.op.name in names


def without_reshapes(node: Node) -> Node:
    while isinstance(node, View) and node.is_reshape:
        node = node.operands[0]
    return node


def without_views(node: Node) -> Node:
    while isinstance(node, View):
        node = node.operands[0]
    return node


def uniform_value(node: Node) -> Node:
    """The 0-d node that `node` merely repeats, or else `node`."""
    return node.operands[0] if type(node) is View and not node.operands[0].shape else node


def rewrite_nodes(graph: Graph, rule: Callable[[Node, Node], Node | None]) -> Graph:
    """Rebuild the graph. `rule` gets each old node and its copy with new operands, and returns None to keep that."""
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        operands = tuple([new[operand] for operand in old.operands])
        node = old if operands == old.operands else evolve(old, operands=operands)
        new[old] = rule(old, node) or node
    outputs = tuple(evolve(output, node=new.get(output.node, output.node)) for output in graph.outputs)
    return Graph(graph.name, graph.inputs, outputs, tuple([new[old] for old in graph.in_program_order if old in new]))
