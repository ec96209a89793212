"""Pads the operands of large 16-bit matrix products so that their rows start on 16-byte boundaries.

cuBLAS uses its fast kernels only then. GPT-2's vocabulary of 50,257 is the usual case. The padding and the slice
that undoes it fuse with their neighbours.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.editing import insert, replace
from nvfpy.tuning.torch_backend import ROW_MULTIPLE

aten = torch.ops.aten

_SMALLEST_SIDE = 256  # Below this, the copies cost about what the matmul gains.


def pad_matrix_products(graph: Graph, device: torch.device | None) -> None:
    padder = _Padder(graph)
    for node in list(graph.nodes):
        if node.target in (aten.mm.default, aten.addmm.default) and _is_large(node, device):
            padder.pad(node)
        elif node.target is aten.sum.dim_IntList and node.args[1] == [0]:
            padder.sum_padded_columns(node)


def _is_large(matmul: Node, device: torch.device | None) -> bool:
    result = meta.value(matmul)
    sides = [meta.hint(side) for side in (*result.shape, meta.value(matmul.args[-1]).shape[0])]
    return (
        result.device == device and result.dtype in meta.NARROW_FLOATS and min(s or 0 for s in sides) >= _SMALLEST_SIDE
    )


def _shortfall(size: Any) -> int:
    return -size % ROW_MULTIPLE if isinstance(size, int) else 0


def _is_transpose(node: Node) -> bool:
    return node.target is aten.t.default or (node.target is aten.permute.default and list(node.args[1]) == [1, 0])


class _Padder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.padded: dict[tuple, Node] = {}

    def pad(self, matmul: Node) -> None:
        *bias, left, right = matmul.args
        (m, k), n = meta.value(left).shape, meta.value(right).shape[1]
        extra_m = _shortfall(m) if _is_transpose(left) else 0  # A side counts only where it is a row's length.
        extra_k = _shortfall(k) if _is_transpose(right) or not _is_transpose(left) else 0
        extra_n = _shortfall(n)
        if not (extra_m or extra_k or extra_n) or any(meta.value(each).shape != (n,) for each in bias):
            return
        with self.graph.inserting_before(matmul):
            operands = [self._padded(each, (extra_n,), matmul) for each in bias]
            operands += [
                self._padded(left, (extra_m, extra_k), matmul),
                self._padded(right, (extra_k, extra_n), matmul),
            ]
            result = insert(matmul, matmul.target, *operands, **matmul.kwargs)
            for axis, (size, extra) in enumerate([(m, extra_m), (n, extra_n)]):
                result = insert(matmul, aten.slice.Tensor, result, axis, 0, size) if extra else result
            if extra_n:
                result = insert(matmul, aten.clone.default, result, memory_format=torch.contiguous_format)
        matmul.replace_all_uses_with(result)
        self.graph.erase_node(matmul)

    def sum_padded_columns(self, total: Node) -> None:
        """A bias's gradient sums the padded matrix, so that the kernel that writes that one can do it."""
        matrix = total.args[0]
        if meta.value(matrix).ndim == 2:
            width = meta.value(matrix).shape[1]
            if padded := self.padded.get((matrix, (0, _shortfall(width)))):
                with self.graph.inserting_before(total):
                    sums = insert(total, total.target, padded, *total.args[1:], **total.kwargs)
                    replace(total, insert(total, aten.constant_pad_nd.default, sums, [0, -_shortfall(width)]))

    def _padded(self, node: Node, extra: tuple[int, ...], matmul: Node) -> Node:
        """A matrix is padded once, however many matmuls read it or its transpose."""
        if not any(extra):
            return node
        if _is_transpose(node):
            return insert(matmul, aten.permute.default, self._padded(node.args[0], extra[::-1], matmul), [1, 0])
        if (node, extra) not in self.padded:
            widths = [width for each in reversed(extra) for width in (0, each)]
            self.padded[node, extra] = insert(matmul, aten.constant_pad_nd.default, node, widths)
        return self.padded[node, extra]
