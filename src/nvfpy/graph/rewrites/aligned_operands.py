"""Copies an operand of a large matmul first, if the kernel cannot take it well as it lies.

    misaligned                          ->    padded rows, so that 16-byte and TMA copies can load it
    8-bit, across the summed axis       ->    transposed
    float8 that they may not sum        ->    bfloat16, which holds it exactly
    float32, along the summed axis      ->    transposed, so that a thread's vectors are the sides of an outer product

An operand is read once for each tile of the other, so one more copy of it costs far less than the slow way does.
"""

from attrs import evolve

from nvfpy.dtypes import BFLOAT16, FLOAT32, FLOAT64, DType
from nvfpy.gpu import LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES, Gpu
from nvfpy.graph import forms
from nvfpy.graph.builder import Builder
from nvfpy.graph.matmuls import is_free, tiled_operands
from nvfpy.graph.nodes import Concat, Elementwise, Graph, Node, Reduce, View, rewrite_nodes, row_major
from nvfpy.scalar.matrix_formats import format_of
from nvfpy.scalar.ops import OPS

_LONG_ROW_BYTES = 8 * LINE_BYTES


def align_operands(graph: Graph, gpu: Gpu) -> Graph:
    tuning = gpu.tuning.operands

    def is_large(node: Node) -> bool:
        least = min(tuning.min_products_to_align, tuning.min_wide_side_to_align**3, tuning.min_products_to_convert)
        return type(node) is Reduce and node.size * node.length >= least and len(node.operands) == 2

    def rule(_: Node, node: Node) -> Node | None:
        if not isinstance(node, Reduce) or not is_large(node) or not (sources := tiled_operands(node, gpu)):
            return None
        products, kind = node.size * node.length, format_of(sources[0].dtype, sources[-1].dtype)
        if {each.dtype for each in (node, *sources)} == {FLOAT32} and products >= tuning.min_products_to_transpose:
            most, (a, b) = products // tuning.min_uses_to_transpose, node.operands
            node = evolve(node, operands=(_transposed(a, b, most), _transposed(b, a, most)))
        itemsize = max(2, *(source.dtype.itemsize for source in sources))
        most = products // tuning.min_uses_to_align * (products >= tuning.min_products_to_align)
        if itemsize > 2:
            most = products // tuning.min_wide_side_to_align * (node.length >= tuning.min_wide_side_to_align)
        if not kind or kind.takes_any_layout or kind.accumulator is not node.dtype or not gpu.has_mma:
            return evolve(node, operands=tuple(_aligned(operand, most, itemsize) for operand in node.operands))
        if products < min(tuning.min_products_to_align, tuning.min_products_to_convert):
            return None
        widens = kind.is_rough and not (node.combiner.may_be_rough and kind.runs_on(gpu))
        most_converted, dtype = products // tuning.min_uses_to_convert, BFLOAT16 if widens else None
        left, right = (_converted(operand, most_converted, dtype) for operand in node.operands)
        return left and right and evolve(node, operands=(_aligned(left, most, 1), _aligned(right, most, 1)))

    return rewrite_nodes(graph, rule) if any(map(is_large, graph.nodes)) else graph


def _aligned(node: Node, most: int, itemsize: int) -> Node:
    """`node`, with the array under its views and casts copied if it is misaligned and at most `most` in size."""
    if node.dtype.itemsize == itemsize and node.size <= most:
        strides, offset = forms.in_memory(node)
        unit = _unit_bytes(node.dtype) // itemsize
        fastest = min(strides, key=lambda axis: abs(strides[axis]), default=node.shape.index(max(node.shape)))
        others = [offset, *(stride for axis, stride in strides.items() if axis != fastest)]
        fits = strides.get(fastest) == 1 and all(step >= 0 and step % unit == 0 for step in others)
        return node if fits else _padded_copy(node, fastest, node.dtype)
    return evolve(node, operands=(_aligned(node.operands[0], most, itemsize),)) if is_free(node) else node


def _unit_bytes(dtype: DType) -> int:
    """Float64 products are short of L2 bandwidth, which rows that start within sectors waste."""
    return SECTOR_BYTES if dtype is FLOAT64 else VECTOR_BYTES


def _converted(operand: Node, most: int, dtype: DType | None) -> Node | None:
    """`operand`, with the 8-bit array under it contiguous along the summed axis, and in `dtype` if one is given.

    None, if that takes a copy of more than `most` elements.
    """

    def visit(node: Node, form: forms.Form) -> Node | None:
        if node.dtype.itemsize > 1 or (node.size > most and isinstance(node, View)):
            inner = visit(node.operands[0], forms.through(form, node.dims, node.offset) if type(node) is View else form)
            return inner and evolve(node, operands=(inner,), dtype=inner.dtype if type(node) is View else node.dtype)
        step = forms.strides_of(form).get(len(operand.shape) - 1)
        summed = [axis for axis, stride in enumerate(row_major(node.shape)) if stride == step and node.shape[axis] > 1]
        if summed and not dtype and forms.in_memory(node)[0].get(summed[0]) == 1:
            return node
        return _padded_copy(node, summed[0], dtype or node.dtype) if summed and node.size <= most else None

    return visit(operand, forms.by_axes(operand.shape))


def _transposed(operand: Node, other: Node, most: int) -> Node:
    """`operand`, copied with the summed axis slowest, if it is contiguous along that and at most `most` in size."""
    shared = {
        digit.base.of for digit in forms.digits_of(forms.behind_views(other, forms.by_axes(other.shape))[1], "variable")
    }

    def visit(node: Node, form: forms.Form) -> Node:
        if isinstance(node, View) and node.size > most:
            return evolve(node, operands=(visit(node.operands[0], forms.through(form, node.dims, node.offset)),))
        variables = {stride: variable for variable, stride in forms.strides_of(form).items()}
        axes = {
            axis: variables.get(stride) for axis, stride in enumerate(row_major(node.shape)) if node.shape[axis] > 1
        }
        summed = [axis for axis, variable in axes.items() if variable == len(operand.shape) - 1]
        rest = [axis for axis in axes if axis not in summed]
        if node.size > most or not summed or not rest or forms.in_memory(node)[0].get(summed[0]) != 1:
            return node
        if axes[rest[-1]] in shared:
            return node
        is_aligned = node.size // node.shape[summed[0]] * node.dtype.itemsize % VECTOR_BYTES == 0
        order = [*summed, *(axis for axis in range(len(node.shape)) if axis not in summed)]
        return _copy(node, order, node.dtype, pads=not is_aligned)

    return visit(operand, forms.by_axes(operand.shape))


def _padded_copy(node: Node, fastest: int, dtype: DType) -> Node:
    order = [*(axis for axis in range(len(node.shape)) if axis != fastest), fastest]
    return _copy(node, order, dtype, pads=True)


def _copy(node: Node, order: list[int], dtype: DType, pads: bool) -> Node:
    """The node as a view of an array with its axes in this order. It `pads` rows to vectors, and long ones to lines."""
    builder = Builder(lambda: node.origin)
    rows = builder.cast(builder.permute(node, order), dtype)
    *outer, length = rows.shape
    unit = LINE_BYTES if length * dtype.itemsize >= _LONG_ROW_BYTES else _unit_bytes(dtype)
    if spare := -length % (unit // dtype.itemsize) * pads:
        pieces = rows, builder.full((*outer, spare), 0, dtype)
        copy: Node = Concat((*outer, length + spare), dtype, pieces, node.origin, len(outer))
    else:
        copy = Elementwise(rows.shape, dtype, (rows,), node.origin, OPS["copy"])
    strides = dict(zip(order, row_major(copy.shape)))
    return builder.view(copy, node.shape, tuple(strides[axis] for axis in range(len(node.shape))))
