"""Restates convolutions in the forms that the libraries run fastest.

- Operands and results are channels-last, between copies that `layouts` then removes. cuDNN would convert each itself.
- The bias and its gradient are ops of their own, which fuse with their neighbours.
- If the windows tile the image, as windows of one element do, the convolution is a matrix product.
- The gradient of a depthwise convolution's input is a convolution with the mirrored window.
"""

import operator
from collections.abc import Callable
from functools import partial
from math import prod

import torch
from torch.fx import Graph, Node

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.editing import insert, replace
from nvfpy.interop.torch_backend.lowerings.table import argument
from nvfpy.tuning.torch_backend import DEPTHWISE_WINDOWS, ROW_MULTIPLE

aten = torch.ops.aten

_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_CHANNELS_LAST = (1, 3, 2, 0)  # The axes, fastest first.

Add = Callable[..., Node]  # Adds an op to the graph.


def restate_convolutions(graph: Graph, device: torch.device | None) -> None:
    nodes = [node for node in graph.nodes if node.target in _CONVOLUTIONS]
    if any(argument(node, "groups") != 1 and not _is_common_depthwise(node) for node in nodes):
        return  # cuDNN may be far slower on those in channels-last, and converting around them costs more than is won.
    for node in nodes:
        if _suits(node, device):
            with graph.inserting_before(node):
                _restate(node)


def _is_common_depthwise(node: Node) -> bool:
    filters, channels, *window = map(meta.hint, meta.value(argument(node, "weight")).shape)
    is_depthwise = channels == 1 and filters == argument(node, "groups")
    is_undilated = all(gap == 1 for gap in argument(node, "dilation"))
    return is_depthwise and is_undilated and window in [[side, side] for side in DEPTHWISE_WINDOWS]


def _suits(node: Node, device: torch.device | None) -> bool:
    x, weight = (meta.value(argument(node, name)) for name in ("input", "weight"))
    if x.device != device or x.ndim not in (3, 4) or argument(node, "transposed"):
        return False
    settings = [number for name in ("stride", "padding", "dilation") for number in argument(node, name)]
    is_static = all(type(number) is int for number in (*weight.shape, x.shape[1], *settings, argument(node, "groups")))
    is_tf32 = x.dtype is torch.float32 and torch.backends.cudnn.conv.fp32_precision == "tf32"
    return is_static and (x.dtype in meta.NARROW_FLOATS or is_tf32) and all(map(meta.hint, (*x.shape, *weight.shape)))


def _restate(node: Node) -> None:
    """A convolution along one axis gets a height of 1."""
    add, is_1d = partial(insert, node), meta.value(argument(node, "input")).ndim == 3

    def image(name: str) -> Node:
        return add(aten.unsqueeze.default, argument(node, name), 2) if is_1d else argument(node, name)

    def result(found: Node) -> Node:
        return add(aten.squeeze.dim, found, 2) if is_1d and meta.value(found).ndim == 4 else found

    def pair(name: str, neutral: int) -> list[int]:
        return [neutral if is_1d else argument(node, name)[0], argument(node, name)[-1]]

    x, weight, groups = image("input"), image("weight"), argument(node, "groups")
    settings = pair("stride", 1), pair("padding", 0), pair("dilation", 1)
    tiles = groups == 1 and settings == ([*meta.value(weight).shape[2:]], [0, 0], [1, 1])
    is_product = tiles and meta.value(x).dtype in meta.NARROW_FLOATS  # cuBLAS would not use TF32.
    form: _Product | _Library
    if is_product and all(type(size) is int for size in meta.value(x).shape[2:]):
        form = _Product(add, x, weight)
    else:
        form = _Library(add, x, weight, *settings, groups)

    if node.target is aten.convolution.default:
        y, bias = form.forward(), argument(node, "bias")
        replace(node, result(y if bias is None else add(aten.add.Tensor, y, add(aten.view.default, bias, [-1, 1, 1]))))
        return
    grad, wanted = _channels_last(add, image("grad_output")), argument(node, "output_mask")
    gradients = [*form.backward(grad, *wanted[:2]), add(aten.sum.dim_IntList, grad, [0, 2, 3]) if wanted[2] else None]
    for part in list(node.users):
        found = gradients[part.args[1]]
        replace(part, found and result(found))
    node.graph.erase_node(node)


def _channels_last(add: Add, image: Node) -> Node:
    if meta.is_dense(meta.value(image), _CHANNELS_LAST):
        return image
    return add(aten.clone.default, image, memory_format=torch.channels_last)


class _Library:
    """cuDNN's convolution, without a bias."""

    def __init__(
        self, add: Add, x: Node, weight: Node, stride: list[int], padding: list[int], dilation: list[int], groups: int
    ) -> None:
        self.add, self.x, self.weight = add, _channels_last(add, x), _channels_last(add, weight)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def forward(self) -> Node:
        return self.add(aten.convolution.default, self.x, self.weight, None, *self._settings(self.padding))

    def backward(self, grad: Node, of_input: bool, of_weight: bool) -> list[Node | None]:
        gradients: list[Node | None] = [None, None]
        padding = [size - 1 - margin for size, margin in zip(meta.value(self.weight).shape[2:], self.padding)]
        is_mirrored = of_input and self.groups > 1 and self.stride == [1, 1] and min(padding) >= 0
        if is_mirrored:
            mirrored = self.add(aten.flip.default, self.weight, [2, 3])
            gradients[0] = self.add(aten.convolution.default, grad, mirrored, None, *self._settings(padding))
        if any(wanted := [of_input and not is_mirrored, of_weight, False]):
            arguments = grad, self.x, self.weight, None, *self._settings(self.padding), wanted
            results = self.add(aten.convolution_backward.default, *arguments)
            gradients = [self.add(operator.getitem, results, at) if wanted[at] else gradients[at] for at in (0, 1)]
        return gradients

    def _settings(self, padding: list[int]) -> tuple:
        return self.stride, padding, self.dilation, False, [0, 0], self.groups


class _Product:
    """The product of a row for each patch of the images with a row for each filter, which is one patch."""

    def __init__(self, add: Add, x: Node, weight: Node) -> None:
        self.add, window = add, meta.value(weight).shape[2:]
        self.images, self.filters = (_Patches(add, meta.value(each).shape, window) for each in (x, weight))
        self.results = _Patches(add, (-1, meta.value(weight).shape[0], *self.images.grid), (1, 1))
        self.x, self.weight = self.images.rows(x), self.filters.rows(weight)

    def forward(self) -> Node:
        return self.results.image(self.add(aten.mm.default, self.x, self.add(aten.t.default, self.weight)))

    def backward(self, grad: Node, of_input: bool, of_weight: bool) -> list[Node | None]:
        rows, multiply = self.results.rows(grad), partial(self.add, aten.mm.default)
        return [
            self.images.image(multiply(rows, self.weight)) if of_input else None,
            self.filters.image(multiply(self.add(aten.t.default, rows), self.x)) if of_weight else None,
        ]


class _Patches:
    """Goes between images of one shape and the matrix with a row for each whole patch."""

    def __init__(self, add: Add, shape: tuple[int, ...], patch: tuple[int, ...]) -> None:
        _, self.channels, *sides = shape
        self.add, self.length = add, self.channels * prod(patch)
        self.grid, self.rest = zip(*map(divmod, sides, patch))
        self.covered = list(map(operator.sub, sides, self.rest))
        self.split = [-1, self.channels, self.grid[0], patch[0], self.grid[1], patch[1]]
        # A patch's elements follow each other as they probably do in memory: few channels are an input's, in NCHW.
        self.order = [0, 2, 4, 1, 3, 5] if self.channels < ROW_MULTIPLE else [0, 2, 4, 3, 5, 1]

    def rows(self, image: Node) -> Node:
        split = self.add(aten.view.default, self._padded(image, -1), self.split)
        return self._permuted(split, self.order, [-1, self.length])

    def image(self, rows: Node) -> Node:
        """Pixels outside all patches are zeros."""
        if self.covered == [1, 1]:
            return self._padded(self.add(aten.view.default, rows, [-1, self.channels, 1, 1]), 1)
        split = self.add(aten.view.default, rows, [self.split[axis] for axis in self.order])
        order = [self.order.index(axis) for axis in (0, 2, 3, 4, 5, 1)]
        pixels = self._permuted(split, order, [-1, *self.covered, self.channels])
        return self._padded(self.add(aten.permute.default, pixels, [0, 3, 1, 2]), 1)

    def _permuted(self, tensor: Node, order: list[int], shape: list[int]) -> Node:
        permuted = self.add(aten.permute.default, tensor, order)
        if not meta.is_row_major(meta.value(permuted)):
            permuted = self.add(aten.clone.default, permuted, memory_format=torch.contiguous_format)
        return self.add(aten.view.default, permuted, shape)

    def _padded(self, image: Node, sign: int) -> Node:
        widths = [0, sign * self.rest[1], 0, sign * self.rest[0]]
        return self.add(aten.constant_pad_nd.default, image, widths) if any(widths) else image
