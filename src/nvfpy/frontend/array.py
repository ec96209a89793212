"""The traced array, and the few rules that turn NumPy's calls into graph nodes."""

from __future__ import annotations

from typing import Any

import numpy as np

from nvfpy.dtypes import FLOAT32, INT32, INT64, DType, dtype_of
from nvfpy.errors import ShapeError, TraceError
from nvfpy.frontend.context import current
from nvfpy.graph.nodes import Node
from nvfpy.ir import combiners


class Array:
    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> tuple[int, ...]:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype.numpy

    def __bool__(self) -> bool:
        raise TraceError("an array has no truth value while tracing; use nv.where")

    def __add__(self, other: Any) -> Array:
        return elementwise("add", self, other)

    def __sub__(self, other: Any) -> Array:
        return elementwise("subtract", self, other)

    def __rsub__(self, other: Any) -> Array:
        return elementwise("subtract", other, self)

    def __mul__(self, other: Any) -> Array:
        return elementwise("multiply", self, other)

    def __truediv__(self, other: Any) -> Array:
        return elementwise("divide", self, other)

    def __rtruediv__(self, other: Any) -> Array:
        return elementwise("divide", other, self)

    def __neg__(self) -> Array:
        return elementwise("negative", self)

    __radd__, __rmul__ = __add__, __mul__


def elementwise(name: str, *operands: Any) -> Array:
    arrays = [operand for operand in operands if isinstance(operand, Array)]
    builder = current().builder
    dtype = dtype_of(np.result_type(*[array.dtype for array in arrays]))
    try:
        shape = np.broadcast_shapes(*[array.shape for array in arrays])
    except ValueError as error:
        raise ShapeError(str(error)) from None
    work = FLOAT32 if dtype.is_narrow_float else dtype
    nodes = [operand.node if isinstance(operand, Array) else builder.constant(operand, dtype) for operand in operands]
    result = builder.apply(name, *[builder.broadcast(builder.cast(node, work), shape) for node in nodes])
    return Array(builder.cast(result, dtype))


def astype(x: Array, dtype: Any) -> Array:
    return Array(current().builder.cast(x.node, dtype_of(dtype)))


def reduce(name: str, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    rank, builder = len(x.shape), current().builder
    axes = [int(each) % rank for each in (range(rank) if axis is None else np.atleast_1d(axis))]
    dtype: DType = INT64 if name == "sum" and x.node.dtype is INT32 else x.node.dtype
    work = FLOAT32 if dtype.is_narrow_float else dtype
    (node,) = builder.reduce(
        combiners.simple("sum" if name == "mean" else name, work), [builder.cast(x.node, work)], axes
    )
    if name == "mean":
        node = builder.apply("divide", node, builder.constant(x.node.size // max(node.size, 1), work))
    if keepdims:
        node = builder.reshape(node, tuple(1 if each in axes else extent for each, extent in enumerate(x.shape)))
    return Array(builder.cast(node, dtype))
