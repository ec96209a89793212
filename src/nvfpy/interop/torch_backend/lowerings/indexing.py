"""Ops that move elements: joins, padding, gathers and scatters."""

import operator
from typing import Any

import torch
from torch.fx import Node

import nvfpy as nv
from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.lowerings.creation import full
from nvfpy.interop.torch_backend.lowerings.table import along, argument, axis_of, cast, lowers, sizes, widen
from nvfpy.interop.torch_backend.lowerings.views import span

_SPARSE = 2  # An embedding table with this many rows for each token is too large to be summed in float32.


@lowers("cat", "exact")
def cat(dtype: torch.dtype, tensors: list[Any], dim: int = 0) -> Any:
    pieces = [piece for piece in tensors if piece.shape != (0,)] or tensors  # torch's cat skips that shape.
    return nv.concat([cast(piece, dtype) for piece in pieces], axis=dim if pieces[0].shape != (0,) else 0)


lowers("flip", "exact")(lambda dtype, x, dims: nv.asarray(nv.flip(x, axis=tuple(dims)) if x.ndim else x, copy=True))


@lowers("repeat", "exact")
def repeat(dtype: torch.dtype, x: Any, repeats: Any) -> Any:
    return nv.tile(x, sizes(repeats))


def _assigned(x: Any, key: Any, values: Any) -> Any:
    result = nv.asarray(x, copy=True)
    result[key] = values
    return result


@lowers("constant_pad_nd", "exact")
def constant_pad(dtype: torch.dtype, x: Any, pad: Any, value: Any = 0) -> Any:
    """The widths come in pairs from the last axis, and a negative one crops."""
    widths = sizes(pad)
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2]))[::-1]
    kept = x[(*[slice(max(-low, 0), size + min(high, 0)) for size, (low, high) in zip(x.shape, pairs)], ...)]
    return nv.pad(kept, [(max(low, 0), max(high, 0)) for low, high in pairs], constant_values=cast(value, dtype))


@lowers("slice_scatter", "exact")
def slice_scatter(dtype: Any, x: Any, src: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return _assigned(x, along(axis_of(x, dim), span(start, end, step)), cast(src, dtype))


@lowers("select_scatter", "exact")
def select_scatter(dtype: torch.dtype, x: Any, src: Any, dim: int, index: Any) -> Any:
    return _assigned(x, along(axis_of(x, dim), operator.index(index)), cast(src, dtype))


@lowers("slice_backward", "exact")
def slice_backward(dtype: torch.dtype, grad: Any, input_sizes: Any, *place: Any) -> Any:
    return slice_scatter(dtype, full(dtype, input_sizes, 0), grad, *place)


@lowers("select_backward", "exact")
def select_backward(dtype: torch.dtype, grad: Any, input_sizes: Any, dim: int, index: Any) -> Any:
    return select_scatter(dtype, full(dtype, input_sizes, 0), grad, dim, index)


def _has_axes_and_elements(node: Node) -> bool:
    shapes = [tensor.shape for operand in node.all_input_nodes for tensor in meta.tensors(operand)]
    return all(shape and all(map(meta.hint, shape)) for shape in shapes)


def _may_add_in_any_order(node: Node) -> bool:
    return not torch.are_deterministic_algorithms_enabled() and meta.value(node).dtype is not torch.bool


def _within(shape: tuple[int, ...], but: int | None = None) -> tuple[slice, ...]:
    """torch lets an index tensor be smaller than what it indexes, along the other axes."""
    return tuple(slice(None) if axis == but else slice(size) for axis, size in enumerate(shape))


@lowers("gather", "smooth", _has_axes_and_elements)
def gather(dtype: torch.dtype, x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    return nv.take_along_axis(x[_within(index.shape, axis_of(x, dim))], index, axis=dim)


@lowers("embedding", "exact", _has_axes_and_elements)
def embedding(dtype: torch.dtype, weight: Any, indices: Any, *_: Any) -> Any:
    return weight[indices]


@lowers("index_select", "exact", _has_axes_and_elements)
def index_select(dtype: torch.dtype, x: Any, dim: int, index: Any) -> Any:
    return x[along(axis_of(x, dim), index)]


def _indexes_by_position(node: Node) -> bool:
    """Masks select a number of elements that depends on their values."""
    indices = [meta.value(index) for index in node.args[1] if index is not None]
    positions = all(index.dtype in (torch.int32, torch.int64) for index in indices)
    return positions and all(map(meta.hint, meta.value(node.args[0]).shape))


def _subscripts(indices: list[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


lowers("index.Tensor _unsafe_index.Tensor", "exact", _indexes_by_position)(lambda dtype, x, at: x[_subscripts(at)])


def _add_along(dtype: torch.dtype, x: Any, axis: int, index: Any, values: Any) -> Any:
    wide = dtype if dtype.is_floating_point or dtype.itemsize >= 4 else torch.int32
    return nv.scatter_add(widen(x, wide), nv.broadcast_to(index, values.shape), widen(values, wide), axis=axis)


def _puts_by_position(node: Node) -> bool:
    accumulates = argument(node, "accumulate")
    ordered = _may_add_in_any_order(node) if accumulates else not torch.are_deterministic_algorithms_enabled()
    return ordered and _indexes_by_position(node)


@lowers("index_put _unsafe_index_put", "exact", _puts_by_position)
def index_put(dtype: torch.dtype, x: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Any:
    if not accumulate:
        return _assigned(x, _subscripts(indices), cast(values, dtype))
    (axis, index), *others = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if not others:  # Whole slices are added, so the kernel can use vectors.
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        values = nv.reshape(_spread(values, (*before, *index.shape, *after)), (*before, index.size, *after))
        return index_add(dtype, x, axis, index, values)
    places = nv.reshape(nv.arange(x.size), x.shape)[_subscripts(indices)]
    flat = [nv.reshape(each, (-1,)) for each in (x, places, _spread(values, places.shape))]
    return nv.reshape(_add_along(dtype, flat[0], 0, flat[1], flat[2]), x.shape)


def _spread(values: Any, shape: tuple[int, ...]) -> Any:
    """Broadcasts as an assignment does, which drops leading axes of one element."""
    return nv.broadcast_to(nv.reshape(values, values.shape[max(values.ndim - len(shape), 0) :]), shape)


def _scatters(node: Node) -> bool:
    return _has_axes_and_elements(node) and _may_add_in_any_order(node)


def _scatter(x: Any, dim: int, index: Any, write: Any) -> Any:
    part = _within(index.shape, axis_of(x, dim))
    written = write(x[part])
    return written if written.shape == x.shape else _assigned(x, part, nv.astype(written, x.dtype))


@lowers("scatter.src", "exact", _scatters)
def scatter(dtype: torch.dtype, x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scatter(x, dim, index, lambda part: nv.scatter(part, index, src[_within(index.shape)], axis=dim))


@lowers("scatter.value", "exact", _has_axes_and_elements)
def scatter_value(dtype: torch.dtype, x: Any, dim: int, index: Any, value: Any) -> Any:
    axis = axis_of(x, dim)
    if index.shape != (*x.shape[:axis], 1, *x.shape[axis + 1 :]):
        return scatter(dtype, x, dim, index, full(dtype, index.shape, value))
    # One element per row, as in cross-entropy's gradient. A comparison with the index fuses; a scatter would not.
    positions = nv.reshape(nv.arange(x.shape[axis]), (-1,) + (1,) * (x.ndim - axis - 1))
    return nv.where(positions == index, cast(value, dtype), x)


@lowers("scatter_add", "exact", _scatters)
def scatter_add(dtype: torch.dtype, x: Any, dim: int, index: Any, src: Any) -> Any:
    return _scatter(x, dim, index, lambda part: _add_along(dtype, part, dim, index, src[_within(index.shape)]))


@lowers("index_add", "exact", _scatters)
def index_add(dtype: torch.dtype, x: Any, dim: int, index: Any, source: Any, alpha: Any = 1) -> Any:
    axis = axis_of(x, dim)
    index = nv.reshape(index, (-1,) + (1,) * (x.ndim - axis - 1))
    return _add_along(dtype, x, axis, index, widen(source, dtype) * widen(alpha, dtype))


def _sums_plainly(node: Node) -> bool:
    return _scatters(node) and not argument(node, "scale_grad_by_freq")


@lowers("embedding_dense_backward", "smooth", _sums_plainly)
def embedding_backward(dtype: torch.dtype, grad: Any, indices: Any, count: Any, padding_idx: Any, _: bool) -> Any:
    rows, indices = nv.reshape(widen(grad, dtype), (-1, grad.shape[-1])), nv.reshape(indices, (-1, 1))
    if operator.index(padding_idx) >= 0:
        rows = nv.where(indices == padding_idx, 0, rows)
    tokens, count = rows.shape[0], operator.index(count)
    if count <= _SPARSE * tokens:
        return _add_along(dtype, full(dtype, (count, rows.shape[1]), 0), 0, indices, rows)
    # Few rows get a gradient, so sum in a float32 row per token. Tokens with equal ids share one of their rows.
    numbers = nv.reshape(nv.arange(tokens, dtype=nv.int32), (-1, 1))
    lender = nv.scatter(full(torch.int32, (count, 1), -1), indices, numbers, axis=0)
    sums = _add_along(dtype, full(dtype, rows.shape, 0), 0, nv.take_along_axis(lender, indices, axis=0), rows)
    return nv.where(lender < 0, 0, sums[nv.maximum(lender[:, 0], 0)])
