"""Finds the gathers that a matmul need not store, since the copy of each tile can look up its own indices."""

from math import gcd

from nvfpy.gpu import VECTOR_BYTES, Gpu
from nvfpy.graph import forms
from nvfpy.graph.matmuls import is_free, summed_product, tiled_operands
from nvfpy.graph.nodes import Concat, Elementwise, Gather, Iota, Node, Reduce, View, without_views


def gathered_operands(node: Reduce, gpu: Gpu) -> dict[Node, tuple[Node, ...]]:
    """For each such operand, the arrays that it reads: its source and its indices, before views.

    Whole matrices and large pages come as fast as any other rows. Smaller pieces do not, and pay only with few uses.
    """
    tuning, found = gpu.tuning.operands, dict[Node, tuple[Node, ...]]()
    gathers = [each for each in tiled_operands(node, gpu) if type(each) is Gather and _takes_whole_rows(each)]
    product = summed_product(node)
    uses = [_under(each, forms.by_axes(each.shape)) for each in product.operands] if gathers and product else []
    for (gather, form), (_, other) in zip(uses, uses[::-1]):
        if gather not in gathers:
            continue
        assert isinstance(gather, Gather) and product
        batch = {digit.base.of for digit in forms.digits_of(other, "variable")} - {len(product.operands[0].shape) - 1}
        digits = [digit for index in gather.indices for digit in forms.digits_of(_under(index, form)[1], "variable")]
        page = gcd(*[digit.div for digit in digits if digit.base.of not in batch])
        is_fast = page % tuning.page_rows == 0 and _is_aligned(gather.operands[0])
        if is_fast or node.size * node.length <= tuning.max_uses_to_gather * gather.size:
            found[gather] = tuple(without_views(each) for each in gather.operands)
    return found


def _takes_whole_rows(gather: Gather) -> bool:
    """Whether it picks contiguous rows of an array that is in memory anyway."""
    source = gather.operands[0]
    is_stored = not isinstance(without_views(source), Elementwise | Concat | Gather | Iota)
    is_contiguous = forms.in_memory(source)[0].get(len(source.shape) - 1) == 1 and gather.strides[-1:] == (1,)
    return is_stored and is_contiguous and all(extent > 1 for extent, _ in gather.picks)


def _is_aligned(source: Node) -> bool:
    strides, offset = forms.in_memory(source)
    steps = [offset, *(stride for stride in strides.values() if stride != 1)]
    return all(step >= 0 and step * source.dtype.itemsize % VECTOR_BYTES == 0 for step in steps)


def _under(node: Node, form: forms.Form) -> forms.Use:
    while is_free(node):
        node, form = node.operands[0], forms.through(form, node.dims, node.offset) if type(node) is View else form
    return node, form
