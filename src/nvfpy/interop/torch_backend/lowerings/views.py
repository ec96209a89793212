"""Views. Inside a region they are index arithmetic; at its edges torch makes them."""

import operator
from itertools import accumulate, pairwise
from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

import nvfpy as nv
from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.lowerings.table import along, argument, axis_of, lowers, sizes

RESHAPES = "view _unsafe_view alias unsqueeze squeeze squeeze.dim squeeze.dims"

lowers("alias", "view")(lambda dtype, x: x)
lowers("view _unsafe_view", "view")(lambda dtype, x, size: nv.reshape(x, sizes(size)))
lowers("permute", "view")(lambda dtype, x, dims: nv.permute_dims(x, tuple(dims)))
lowers("t", "view")(lambda dtype, x: nv.permute_dims(x, tuple(reversed(range(x.ndim)))))
lowers("unsqueeze", "view")(lambda dtype, x, dim: nv.expand_dims(x, axis=dim))


@lowers("squeeze squeeze.dim squeeze.dims", "view")
def squeeze(dtype: Any, x: Any, dim: Any = None) -> Any:
    named = range(x.ndim) if dim is None else [axis_of(x, each) for each in ([dim] if type(dim) is int else dim)]
    return nv.reshape(x, tuple(size for axis, size in enumerate(x.shape) if size != 1 or axis not in named))


def _walk(tensor: Any) -> list[tuple[Any, Any]]:
    """The (extent, stride) of each run of axes that steps evenly through memory."""
    runs: list[tuple[Any, Any]] = []
    for extent, stride in zip(tensor.shape, tensor.stride()):
        if not statically_known_true(extent == 1):
            joins = runs and statically_known_true(runs[-1][1] == extent * stride)
            runs.append((runs.pop()[0] * extent if joins else extent, stride))
    return runs


def _only_reshapes(node: Node) -> bool:
    """torch's decompositions use `as_strided` for that, and to set the strides of unit axes."""
    same_walk = sym_eq(_walk(meta.value(node.args[0])), _walk(meta.value(node)))
    return argument(node, "storage_offset") is None and statically_known_true(same_walk)


lowers("as_strided", "view", _only_reshapes)(lambda dtype, x, size, *_: nv.reshape(x, sizes(size)))


@lowers("expand", "view")
def expand(dtype: Any, x: Any, size: Any, implicit: bool = False) -> Any:
    wanted = sizes(size)
    shape = tuple(x.shape[axis - len(wanted)] if extent == -1 else extent for axis, extent in enumerate(wanted))
    return nv.broadcast_to(x, shape)


@lowers("prims::broadcast_in_dim", "view")
def broadcast_in_dim(dtype: Any, x: Any, shape: Any, dims: list[int]) -> Any:
    own = dict(zip(dims, x.shape))
    return nv.broadcast_to(nv.reshape(x, tuple(own.get(axis, 1) for axis in range(len(shape)))), sizes(shape))


def span(start: Any, end: Any, step: Any) -> slice:
    return slice(*[None if bound is None else operator.index(bound) for bound in (start, end, step)])


@lowers("slice.Tensor", "view")
def slice_(dtype: Any, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    return x[along(axis_of(x, dim), span(start, end, step))]


@lowers("select.int", "view")
def select(dtype: Any, x: Any, dim: int, index: Any) -> Any:
    return x[along(axis_of(x, dim), operator.index(index))]


@lowers("split_with_sizes", "view")
def split_with_sizes(dtypes: Any, x: Any, split_sizes: Any, dim: int = 0) -> list[Any]:
    return [slice_(None, x, dim, start, end) for start, end in pairwise(accumulate(sizes(split_sizes), initial=0))]


@lowers("split.Tensor", "view")
def split(dtypes: Any, x: Any, split_size: Any, dim: int = 0) -> list[Any]:
    size = operator.index(split_size)
    return [slice_(None, x, dim, piece * size, (piece + 1) * size) for piece in range(len(dtypes))]
