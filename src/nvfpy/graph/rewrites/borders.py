"""Looks up the elements of an array that is padded with parts of itself, as by `np.pad(mode="reflect")`.

As nested concatenations, borders along two axes would cost every element nine masked loads. A gather takes one, at a
position that it computes. The gradient is taken before this, so it is still made of slices, and needs no atomics.
"""

from math import prod
from typing import NamedTuple

from nvfpy.dtypes import INT32
from nvfpy.gpu import Gpu
from nvfpy.graph import forms
from nvfpy.graph.builder import Builder
from nvfpy.graph.nodes import Concat, Graph, Node, View, rewrite_nodes, row_major, without_reshapes

_MOST_PIECES = 3  # An array, and a border on each side.


class _Bordered(NamedTuple):
    inside: int  # Which of the pieces the others are slices of.
    slices: list[tuple[int, int]]  # Where each piece starts along the joined axis of that one, and its step.


def gather_borders(graph: Graph, gpu: Gpu) -> Graph:
    large = [node for node in graph.nodes if type(node) is Concat and node.size >= gpu.tuning.concats.min_elements]
    found: dict[Node, _Bordered] = {node: slices for node in large if (slices := _as_slices(node))}
    nests: dict[Node, list[Node]] = {}
    for node, bordered in found.items():
        nests[node] = [*nests.get(node.operands[bordered.inside], ()), node]
    most = gpu.tuning.fusion_roots.max_inlined_pieces
    chosen = {node for nest in nests.values() if prod(len(each.operands) for each in nest) > most for node in nest}
    return (
        rewrite_nodes(graph, lambda old, new: _gathered(new, found[old]) if old in chosen else None)
        if chosen
        else graph
    )


def _as_slices(node: Concat) -> _Bordered | None:
    inside = max(node.operands, key=lambda piece: piece.size)
    source, strides, extent = without_reshapes(inside), row_major(inside.shape), inside.shape[node.axis]
    if node.shape[node.axis] >= 1 << 31 or len(node.operands) > _MOST_PIECES:
        return None
    slices = []
    for piece in node.operands:
        at, behind = forms.by_axes(piece.shape), piece
        while behind is not source and isinstance(behind, View):
            at, behind = forms.through(at, behind.dims, behind.offset), behind.operands[0]
        start, step = (number // strides[node.axis] for number in (at.offset, forms.strides_of(at).get(node.axis, 0)))
        steps = [stride * step if axis == node.axis else stride for axis, stride in enumerate(strides)]
        axes = [forms.variable(*axis) for axis in enumerate(piece.shape)]
        is_slice = at == forms.combine(zip(axes, steps), start * strides[node.axis])
        is_within = all(0 <= end < extent for end in (start, start + step * (piece.shape[node.axis] - 1)))
        if behind is not source or not (is_slice and is_within):
            return None
        slices.append((start, step))
    return _Bordered(node.operands.index(inside), slices)


def _gathered(node: Node, bordered: _Bordered) -> Node:
    assert isinstance(node, Concat)
    builder, axis, inside = Builder(lambda: node.origin), node.axis, node.operands[bordered.inside]
    position = index = builder.iota((node.shape[axis],), INT32)
    begin = 0
    for piece, (start, step) in zip(node.operands, bordered.slices):
        within = builder.apply("subtract", position, builder.constant(begin, INT32))
        moved = builder.apply("multiply", within, builder.constant(step, INT32))
        own = builder.apply("add", moved, builder.constant(start, INT32))
        is_earlier = builder.apply("less", within, builder.constant(0, INT32))
        index = builder.apply("where", is_earlier, index, own) if begin else own
        begin += piece.shape[axis]
    strides, along = row_major(inside.shape), tuple(int(each == axis) for each in range(len(node.shape)))
    others = tuple(stride * (1 - picked) for stride, picked in zip(strides, along))
    return builder.gather(
        inside, [builder.view(index, node.shape, along)], others, ((inside.shape[axis], strides[axis]),)
    )
