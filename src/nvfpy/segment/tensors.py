"""The arrays in memory that a program reads and writes, and which node goes where."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from attrs import evolve, field, frozen

from nvfpy.dtypes import DType
from nvfpy.gpu import Gpu
from nvfpy.graph import forms
from nvfpy.graph.nodes import (
    Concat,
    Dims,
    Elementwise,
    Graph,
    Input,
    Node,
    Opaque,
    Output,
    Result,
    Scan,
    Scatter,
    Shape,
    View,
    collapse,
    row_major,
    without_reshapes,
)
from nvfpy.graph.overlaps import disjoint_updates
from nvfpy.scalar.ops import OPS
from nvfpy.segment.concats import choose_ways, strips

_LAYOUT_DEPTH = 32  # Operations between a value and the array whose layout it takes. A bound keeps planning linear.


@frozen(eq=False)
class Tensor:
    """Kernels get a 16-byte aligned pointer at or below the lowest element; the first lies `offset` elements on."""

    name: str
    dtype: DType
    shape: Shape
    strides: Shape
    role: Literal["input", "output", "temporary"]
    position: int = 0  # Among the graph's inputs or outputs.
    offset: int = 0
    has_padding: bool = False  # Whether kernels may leave elements unwritten.
    dims: Dims = field(init=False)
    span: int = field(init=False)  # Elements from the pointer to just past the highest one.

    @dims.default
    def _dims(self) -> Dims:
        return collapse(self.shape, self.strides)

    @span.default
    def _span(self) -> int:
        if 0 in self.shape:
            return 0
        return self.offset + 1 + sum([(extent - 1) * stride for extent, stride in self.dims if stride > 0])

    @property
    def is_dense(self) -> bool:
        """Whether the elements follow each other from the pointer on, in row-major order."""
        return not self.offset and self.dims in ((), ((self.span, 1),))

    @classmethod
    def for_input(cls, node: Input) -> Tensor:
        return cls(node.origin.name, node.dtype, node.shape, node.strides, "input", node.position, node.offset)

    @classmethod
    def for_output(cls, output: Output, position: int) -> Tensor:
        node = output.node
        name = node.origin.name if not isinstance(without_reshapes(node), Input) else ""
        strides, has_padding = output.strides or row_major(node.shape), _has_padding(without_reshapes(node))
        return cls(name or "out", node.dtype, node.shape, strides, "output", position, 0, has_padding)

    @classmethod
    def temporary(cls, node: Node, name: str = "", strides: Shape = ()) -> Tensor:
        name, strides = name or node.origin.name or "temporary", strides or row_major(node.shape)
        return cls(name, node.dtype, node.shape, strides, "temporary", 0, 0, _has_padding(node))


def likely_address(node: Node, form: forms.Form, homes: Mapping[Node, Tensor]) -> forms.Form:
    """The address of an element. One that is computed elementwise or by a scan lies where its operand's does."""
    own = form
    for _ in range(_LAYOUT_DEPTH):
        if node in homes:
            return forms.through(form, homes[node].dims)
        if type(node) is View:
            form = forms.through(form, node.dims, node.offset)
        operands = [each for each in node.operands if each.size >= node.size and not _is_broadcast(each)]
        if not (operands and isinstance(node, View | Elementwise | Scan | Result)):
            break
        node = operands[0]
    return own


def _is_broadcast(node: Node) -> bool:
    return type(node) is View and node.operands[0].size < node.size


def _has_padding(node: Node) -> bool:
    return isinstance(node, Scatter) and node.mode == "permute" and node.guard is not None


class Destination(NamedTuple):
    """A node's element i goes to the tensor's element (by row-major number) that `dims` and `offset` give for i."""

    tensor: Tensor
    dims: Dims
    offset: int = 0

    @classmethod
    def all_of(cls, tensor: Tensor, node: Node) -> Destination:
        return cls(tensor, ((node.size, 1),))

    @classmethod
    def box(cls, tensor: Tensor, within: Shape, starts: Shape, shape: Shape, steps: Shape) -> Destination:
        strides = row_major(within)
        offset = sum(start * stride for start, stride in zip(starts, strides))
        return cls(tensor, collapse(shape, [step * stride for step, stride in zip(steps, strides)]), offset)


class OpaqueMemory(NamedTuple):
    """The tensors that an opaque node works on. Each value lies dense and row-major from its tensor's pointer on."""

    operands: list[Tensor]
    results: list[Tensor]
    direct: list[Node]  # What it reads where it already is. Copies bring it the other operands.


class Placement:
    """Decides what must be stored where. Where that takes a stage of its own, it adds a copy node.

    Inputs in `staged` are written last, from a temporary, because writing them directly would race with a read.
    """

    def __init__(self, graph: Graph, gpu: Gpu, staged: set[Tensor], inputs: list[Tensor]) -> None:
        # Several stages write each piecewise node, so it always lives in memory.
        self.assembled, self.piecewise = choose_ways(graph, gpu)
        self.piecewise.update(n for n in graph.nodes if type(n) is Scatter)
        self._results = {(n.operands[0], n.part): n for n in graph.nodes if type(n) is Result and is_opaque_result(n)}
        self.piecewise.update([node for (opaque, _), result in self._results.items() for node in (opaque, result)])
        self.continued = _continued_scatters(graph)  # For a scatter, an earlier one in whose memory it goes on.
        self.opaque: dict[Node, OpaqueMemory] = {}
        self.homes: dict[Node, Tensor] = dict(zip(graph.inputs, inputs))  # Where other stages read a node.
        self.destinations: dict[Node, list[Destination]] = defaultdict(list)
        self.fills: dict[Node, Node] = {}  # The piecewise node that a copy helps to write.
        self.isolated: set[Node] = set()  # Copies that must not fuse.
        self.required: set[Node] = set()
        self.outputs: list[Tensor] = []
        self._graph, self._gpu = graph, gpu
        for position, output in enumerate(graph.outputs):
            self._place_output(position, output, staged)

    def _copy(self, node: Node, destination: Destination) -> Node:
        copy = Elementwise(node.shape, node.dtype, (node,), node.origin._replace(name=""), OPS["copy"])
        self.required.add(copy)
        self.destinations[copy].append(destination)
        return copy

    def _place_output(self, position: int, output: Output, staged: set[Tensor]) -> None:
        node = without_reshapes(output.node)
        tensor = Tensor.for_output(output, position) if output.into is None else self.homes[output.into]
        self.outputs.append(tensor)
        if node.size == 0 or node is output.into:
            return
        most = self._gpu.tuning.rewrites.in_place_updates
        updates = disjoint_updates(node, output.into, most) if output.into is not None else []
        for update in updates:
            value = update.operands[1]
            self._send(value, Destination.box(tensor, update.shape, update.starts, value.shape, update.steps), staged)
        if not updates and not self._build_in(node, tensor, staged):
            self._send(node, Destination.all_of(tensor, node), staged)

    def _build_in(self, node: Node, tensor: Tensor, staged: set[Tensor]) -> bool:
        """Let a piecewise node be written straight into its output, or a scatter straight into its input."""
        if node not in self.piecewise or node in self.homes or tensor in staged:
            return False
        if is_opaque_result(node) and not tensor.is_dense:
            return False
        if tensor.role == "input":
            first = node
            while first in self.continued:
                first = self.continued[first]
            if not isinstance(first, Scatter) or self.homes.get(without_reshapes(first.operands[0])) is not tensor:
                return False
        self.homes[node] = tensor
        self.required.add(node)
        return True

    def _send(self, node: Node, destination: Destination, staged: set[Tensor]) -> None:
        node = without_reshapes(node)
        if destination.tensor in staged:
            if isinstance(node, Input) or node in self.piecewise:
                node = self._copy(node, Destination.all_of(Tensor.temporary(node), node))
                self.homes[node] = self.destinations[node][0].tensor
            self.required.add(node)
            self.isolated.add(self._copy(node, destination))
        elif not node.operands or node in self.piecewise:
            self._copy(node, destination)
        else:
            self.required.add(node)
            self.destinations[node].append(destination)
            if destination.tensor.role == "output":
                self.homes.setdefault(node, destination.tensor)

    def live_nodes(self) -> list[Node]:
        """The nodes to compute, copies included, each after those it needs. Places the piecewise ones on the way."""
        roots = evolve(self._graph, outputs=tuple(Output(node) for node in self.required))
        for node in [node for node in reversed(roots.nodes) if node in self.continued]:
            self.homes[self.continued[node]] = self.home_of(node)
        nodes = []
        for node in roots.nodes:
            if type(node) is Opaque:
                nodes += self._place_opaque(node)
            elif node in self.piecewise and type(node) is not Result:
                nodes += self._fill(node)
            nodes.append(node)
        return nodes

    def _fill(self, node: Node) -> list[Node]:
        home = self.home_of(node)
        copies, joined = [], []
        if isinstance(node, Concat):
            starts, pieces = [0] * len(node.shape), strips(node, self._gpu) if home.is_dense else node.operands
            joined = [piece for piece in pieces if piece.serial > node.serial]
            self.assembled.update(joined)
            for piece in pieces:
                box = Destination.box(home, node.shape, tuple(starts), piece.shape, (1,) * len(starts))
                copies.append(self._copy(piece, box))
                starts[node.axis] += piece.shape[node.axis]
        elif home.role != "input" and node not in self.continued and not _is_permutation(node):
            copies.append(self._copy(node.operands[0], Destination.all_of(home, node)))
        self.fills.update(dict.fromkeys(copies, node))
        return joined + copies

    def _place_opaque(self, node: Opaque) -> list[Node]:
        memory = self.opaque[node] = OpaqueMemory([], [], [])
        for part, (shape, dtype) in enumerate(node.routine.results):
            result = self._results.get((node, part)) or Result(shape, dtype, (node,), node.origin, part)
            memory.results.append(self.home_of(result))
        copies = []
        for position, operand in enumerate(node.operands):
            is_overwritten = position < node.routine.in_place
            if not is_overwritten and (stored := self._stored_densely(operand)):
                memory.direct.append(stored)
                memory.operands.append(self.homes[stored])
            else:
                memory.operands.append(memory.results[position] if is_overwritten else Tensor.temporary(operand))
                copies.append(self._copy(operand, Destination.all_of(memory.operands[-1], operand)))
        self.fills.update(dict.fromkeys(copies, node))
        return copies

    def _stored_densely(self, node: Node) -> Node | None:
        """The node in memory that `node` is a view of, if the view undoes its layout, as `x.T` does for Fortran's."""
        form = in_order = forms.variable(0, node.size)
        while isinstance(node, View):
            form, node = forms.through(form, node.dims, node.offset), node.operands[0]
        if not isinstance(node, Input) and node not in self.piecewise:
            return None
        home = self.homes[node]
        return node if forms.through(form, home.dims, home.offset) == in_order else None

    def home_of(self, node: Node, like_operands: bool = False) -> Tensor:
        """Where other stages find the node. If it has no place yet, a new temporary, by default row-major."""
        if node not in self.homes:
            strides = _strides_like_operands(node, self.homes) if like_operands else ()
            self.homes[node] = Tensor.temporary(node, strides=strides)
            if node not in self.piecewise:
                self.destinations[node].append(Destination.all_of(self.homes[node], node))
        return self.homes[node]


def _strides_like_operands(node: Node, homes: Mapping[Node, Tensor]) -> Shape:
    steps = [likely_address(node, forms.Form((), step % node.size), homes).offset for step in row_major(node.shape)]
    start = likely_address(node, forms.ORIGIN, homes).offset
    order = sorted(range(len(steps)), key=lambda axis: -abs(steps[axis] - start))
    strides = dict(zip(order, row_major(tuple(node.shape[axis] for axis in order))))
    return tuple(strides[axis] for axis in range(len(order)))


def _is_permutation(node: Node) -> bool:
    return isinstance(node, Scatter) and node.mode == "permute"


def _continued_scatters(graph: Graph) -> dict[Node, Node]:
    """Each scatter whose base is another that nothing else needs, with that base."""
    scatters = dict.fromkeys(node for node in graph.nodes if type(node) is Scatter and not _is_permutation(node))
    if not (bases := {node: node.operands[0] for node in scatters if node.operands[0] in scatters}):
        return {}
    uses = Counter([operand for node in graph.nodes for operand in node.operands])
    uses.update(output.node for output in graph.outputs)
    return {node: base for node, base in bases.items() if uses[base] == 1}


def is_opaque_result(node: Node) -> bool:
    return type(node) is Result and type(node.operands[0]) is Opaque
