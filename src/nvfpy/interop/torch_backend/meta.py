"""What an FX node's fake value says about the real one. Nothing here may add a guard, so sizes are read as hints."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

NARROW_FLOATS = (torch.float16, torch.bfloat16)
DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(*NARROW_FLOATS, torch.float32, torch.float64),
}


def value(node: Node) -> Any:
    return node.meta.get("val")


def tensors(node: Node) -> list[torch.Tensor]:
    """The node's result, or those of its results that are tensors."""
    found = value(node)
    return [each for each in (found if isinstance(found, list | tuple) else [found]) if isinstance(each, torch.Tensor)]


def hint(size: Any) -> Any:
    """The size in the call that was traced; None if it depends on data."""
    return size if isinstance(size, int | float) else size.node.hint


def size_in_bytes(node: Node) -> int:
    return sum(math.prod(map(hint, tensor.shape)) * tensor.dtype.itemsize for tensor in tensors(node))


def storages(node: Node) -> list[int]:
    return [tensor.untyped_storage()._cdata for tensor in tensors(node) if tensor.layout is torch.strided]


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes, fastest first."""
    sizes, strides = [hint(size) for size in tensor.shape], [hint(stride) for stride in tensor.stride()]
    return tuple(sorted(range(tensor.ndim), key=lambda axis: (strides[axis], sizes[axis] != 1, -axis)))


def dense_strides(shape: Any, order: tuple[int, ...]) -> tuple[int, ...]:
    strides, step = [0] * len(order), 1
    for axis in order:
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def is_dense(tensor: torch.Tensor, order: tuple[int, ...] | None = None) -> bool:
    """Whether the elements fill a block of memory, each in a place of its own."""
    sizes = [hint(size) for size in tensor.shape]
    dense = dense_strides(sizes, order or memory_order(tensor))
    return 0 in sizes or all(size == 1 or hint(a) == b for size, a, b in zip(sizes, tensor.stride(), dense))


def is_row_major(tensor: torch.Tensor) -> bool:
    return is_dense(tensor, tuple(reversed(range(tensor.ndim))))


def is_getitem(node: Node) -> bool:
    return node.target is operator.getitem
