"""Restates convolutions in the forms that the libraries run fastest.

- Operands and results are channels-last, between copies that `layouts` then removes. cuDNN would convert each itself.
- The bias and its gradient are ops of their own, which fuse with their neighbours.
- The stride is folded into the channels if the windows tile the image, or the channels are too few for tensor cores.
- A window of one element is a matrix product.
- The gradient of a depthwise convolution's input is a convolution with the mirrored window.
"""

import operator
from functools import partial
from math import prod
from typing import Any

import torch
from torch.fx import Graph, Node

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.editing import insert, replace
from nvfpy.interop.torch_backend.lowerings.table import argument
from nvfpy.tuning.torch_backend import ROW_MULTIPLE

aten = torch.ops.aten

_CHANNELS_LAST = (1, 3, 2, 0)  # The axes, fastest first.


def restate_convolutions(graph: Graph, device: torch.device | None) -> None:
    for node in list(graph.nodes):
        if node.target in (aten.convolution.default, aten.convolution_backward.default) and _suits(node, device):
            with graph.inserting_before(node):
                convolution = _Convolution(node)
                if node.target is aten.convolution.default:
                    replace(node, convolution.forward())
                    continue
                gradients = convolution.backward()
                for part in list(node.users):
                    replace(part, gradients.get(part.args[1]))
            graph.erase_node(node)


def _suits(node: Node, device: torch.device | None) -> bool:
    """Groups of several channels are left alone, since cuDNN runs some of them far slower in channels-last."""
    x, weight = (meta.value(argument(node, name)) for name in ("input", "weight"))
    settings = [number for name in ("stride", "padding", "dilation") for number in argument(node, name)]
    if x.device != device or x.ndim not in (3, 4) or argument(node, "transposed"):
        return False
    is_static = all(type(number) is int for number in (*weight.shape, x.shape[1], *settings, argument(node, "groups")))
    is_tf32 = x.dtype is torch.float32 and torch.backends.cudnn.conv.fp32_precision == "tf32"
    return (
        is_static
        and (x.dtype in meta.NARROW_FLOATS or is_tf32)
        and all(map(meta.hint, (*x.shape, *weight.shape)))
        and weight.shape[1] in (1, x.shape[1])
    )


class _Convolution:
    """Writes the new form of one node. A convolution along one axis gets a height of 1."""

    def __init__(self, node: Node) -> None:
        self.node, self.add = node, partial(insert, node)
        self.is_1d, self.groups = meta.value(argument(node, "input")).ndim == 3, argument(node, "groups")
        self.stride, self.dilation = self._pair("stride", 1), self._pair("dilation", 1)
        self.padding = self._pair("padding", 0)
        self.x, self.weight = self._image("input"), self._image("weight")
        self.shapes = [meta.value(each).shape for each in (self.x, self.weight)]
        (_, channels, *image), (_, _, *window) = self.shapes
        is_dense = self.groups == 1 and self.dilation == [1, 1] and all(type(size) is int for size in image)
        tiles = window == self.stride and self.padding == [0, 0]
        self.is_product = is_dense and tiles and meta.value(self.x).dtype in meta.NARROW_FLOATS
        self.is_folded = is_dense and self.stride != [1, 1] and (self.is_product or channels < ROW_MULTIPLE)
        if self.is_folded:
            self.cell, self.margins, self.stride, self.padding = self.stride, self.padding, [1, 1], [0, 0]
            # Batch, rows and columns of cells, then a cell's elements in the order in which they probably lie.
            self.order = [0, 2, 4, 1, 3, 5] if channels < ROW_MULTIPLE else [0, 2, 4, 3, 5, 1]
            reach = [-(-size // step) for size, step in zip(window, self.cell)]
            steps = [(n + 2 * margin - k) // step for n, margin, k, step in zip(image, self.margins, window, self.cell)]
            self.x = self._fold(self.x, self.margins, list(map(operator.add, steps, reach)))
            self.weight = self._fold(self.weight, [0, 0], reach)
        self.x, self.weight = self._channels_last(self.x), self._channels_last(self.weight)

    def forward(self) -> Node:
        if self.is_product:
            y = self._from_rows(self.add(aten.mm.default, self._rows(self.x), self._rows(self.weight, True)))
        else:
            y = self.add(aten.convolution.default, self.x, self.weight, None, *self._settings(self.padding))
        if (bias := argument(self.node, "bias")) is not None:
            y = self.add(aten.add.Tensor, y, self.add(aten.view.default, bias, [-1, 1, 1]))
        return self._result(y)

    def backward(self) -> dict[int, Node]:
        """The gradients that are wanted, by their positions among the node's results."""
        grad, wanted = self._channels_last(self._image("grad_output")), argument(self.node, "output_mask")
        finders = [self._input_gradient, self._weight_gradient]
        found = {position: find(grad) for position, find in enumerate(finders) if wanted[position]}
        if left := [position for position, each in found.items() if each is None]:
            arguments = grad, self.x, self.weight, None, *self._settings(self.padding), [at in left for at in range(3)]
            results = self.add(aten.convolution_backward.default, *arguments)
            found |= {position: self.add(operator.getitem, results, position) for position in left}
        gradients = {position: self._result(self._unfold(each, position)) for position, each in found.items()}
        return gradients | ({2: self.add(aten.sum.dim_IntList, grad, [0, 2, 3])} if wanted[2] else {})

    def _input_gradient(self, grad: Node) -> Node | None:
        """None, here and for the weight, where cuDNN's own gradient serves."""
        if self.is_product:
            return self._from_rows(self.add(aten.mm.default, self._rows(grad), self._rows(self.weight)))
        filters, _, *window = self.shapes[1]
        padding = [gap * (size - 1) - margin for gap, size, margin in zip(self.dilation, window, self.padding)]
        if 1 < self.groups == filters and self.stride == [1, 1] and min(padding) >= 0:
            mirrored = self.add(aten.flip.default, self.weight, [2, 3])
            return self.add(aten.convolution.default, grad, mirrored, None, *self._settings(padding))
        return None

    def _weight_gradient(self, grad: Node) -> Node | None:
        if not self.is_product:
            return None
        product = self.add(aten.mm.default, self._rows(grad, True), self._rows(self.x))
        return self.add(aten.view.default, product, [*meta.value(self.weight).shape])

    def _settings(self, padding: list[int]) -> tuple:
        return self.stride, padding, self.dilation, False, [0, 0], self.groups

    def _pair(self, name: str, neutral: int) -> list[int]:
        given = argument(self.node, name)
        return [neutral if self.is_1d else given[0], given[-1]]

    def _image(self, name: str) -> Node:
        return (
            self.add(aten.unsqueeze.default, argument(self.node, name), 2) if self.is_1d else argument(self.node, name)
        )

    def _result(self, image: Node) -> Node:
        return self.add(aten.squeeze.dim, image, 2) if self.is_1d else image

    def _channels_last(self, image: Node) -> Node:
        if meta.is_dense(meta.value(image), _CHANNELS_LAST):
            return image
        return self.add(aten.clone.default, image, memory_format=torch.channels_last)

    def _rows(self, image: Node, transposed: bool = False) -> Node:
        """A row of channels for each pixel."""
        pixels = self.add(aten.permute.default, image, [0, 2, 3, 1])
        rows = self.add(aten.view.default, pixels, [-1, meta.value(image).shape[1]])
        return self.add(aten.t.default, rows) if transposed else rows

    def _from_rows(self, rows: Node) -> Node:
        pixels = self.add(aten.view.default, rows, [-1, *meta.value(self.x).shape[2:], meta.value(rows).shape[1]])
        return self.add(aten.permute.default, pixels, [0, 3, 1, 2])

    def _fold(self, image: Node, margins: list[int], cells: list[int]) -> Node:
        """Each cell of the stride's size becomes one pixel."""
        _, channels, *sizes = meta.value(image).shape
        padded = self._pad(image, margins, [n * step - size for n, step, size in zip(cells, self.cell, sizes)])
        split = [-1, channels, cells[0], self.cell[0], cells[1], self.cell[1]]
        depth = channels * prod(self.cell)
        pixels = self._permuted(self.add(aten.view.default, padded, split), self.order, [-1, *cells, depth])
        return self.add(aten.permute.default, self._pad(pixels, [0], [-depth % ROW_MULTIPLE]), [0, 3, 1, 2])

    def _unfold(self, folded: Any, position: int) -> Node:
        """The gradient of `_fold`, for the input or the weight."""
        if not self.is_folded:
            return folded
        margins = [0, 0] if position else self.margins
        (_, channels, *sizes), cells = self.shapes[position], meta.value(folded).shape[2:]
        split = [-1, channels, cells[0], self.cell[0], cells[1], self.cell[1]]
        pixels = self.add(aten.permute.default, folded, [0, 2, 3, 1])
        pixels = self.add(aten.slice.Tensor, pixels, 3, 0, channels * prod(self.cell))
        parts = self.add(aten.view.default, pixels, [split[axis] for axis in self.order])
        covered = list(map(operator.mul, cells, self.cell))
        back = [self.order.index(axis) for axis in (0, 2, 3, 4, 5, 1)]
        image = self.add(aten.permute.default, self._permuted(parts, back, [-1, *covered, channels]), [0, 3, 1, 2])
        return self._pad(image, [-margin for margin in margins], list(map(operator.sub, sizes, covered)))

    def _permuted(self, tensor: Node, order: list[int], shape: list[int]) -> Node:
        permuted = self.add(aten.permute.default, tensor, order)
        copy = self.add(aten.clone.default, permuted, memory_format=torch.contiguous_format)
        return self.add(aten.view.default, copy, shape)

    def _pad(self, tensor: Node, before: list[int], growth: list[int]) -> Node:
        """Pads or crops the last axes."""
        widths = [width for low, both in zip(before[::-1], growth[::-1]) for width in (low, both - low)]
        return self.add(aten.constant_pad_nd.default, tensor, widths) if any(widths) else tensor
