"""Constants, ranges and random numbers."""

import operator
from typing import Any

import torch
from torch.fx import Node

import nvfpy as nv
from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.lowerings.table import LOWERINGS, argument, cast, lowers, nv_dtype, sizes, widen


@lowers("full", "constant")
def full(dtype: torch.dtype, size: Any, fill_value: Any) -> Any:
    return nv.broadcast_to(cast(fill_value, dtype), sizes(size))


lowers("scalar_tensor", "constant")(lambda dtype, value: cast(value, dtype))
lowers("full_like fill.Scalar fill.Tensor", "smooth")(lambda dtype, like, value: full(dtype, like.shape, value))


@lowers("empty_like", "smooth", lambda node: all(user.target in LOWERINGS for user in node.users))
def empty_like(dtype: torch.dtype, like: Any) -> Any:
    """Fused users want only its shape. Memory that a library op is to fill is better left as it is."""
    return full(dtype, like.shape, 0)


@lowers("prims::iota", "constant")
def iota(dtype: torch.dtype, length: Any, start: Any, step: Any, requires_grad: bool = False) -> Any:
    exact = torch.float64 if dtype.is_floating_point else torch.int64
    values = cast(nv.arange(operator.index(length)), exact)
    values = values if type(step) is int and step == 1 else values * step
    return cast(values if type(start) is int and start == 0 else values + start, dtype)


def _counts_in_integers(node: Node) -> bool:
    """How many steps fit a range of floats is a matter of rounding, so torch decides."""
    bounds = [meta.value(arg) if isinstance(arg, Node) else arg for arg in (*node.args, node.kwargs.get("step", 1))]
    return all(isinstance(bound, int | torch.SymInt) for bound in bounds)


@lowers("arange.start arange.start_step", "constant", _counts_in_integers)
def arange(dtype: torch.dtype, start: Any, end: Any, step: Any = 1) -> Any:
    return iota(dtype, len(range(*sizes((start, end, step)))), start, step)


lowers("arange", "constant", _counts_in_integers)(lambda dtype, end: arange(dtype, 0, end))


def _uses_the_default_generator(node: Node) -> bool:
    return node.kwargs.get("generator") is None


def _draw(names: str, like_names: str, sample: Any) -> None:
    def sized(dtype: torch.dtype, size: Any) -> Any:
        return sample(nv.zeros(sizes(size), dtype=nv_dtype(dtype)))

    lowers(names, "exact", draws=True)(sized)
    lowers(like_names, "smooth", draws=True)(lambda dtype, like: sized(dtype, like.shape))


_draw("rand", "rand_like", nv.rand_like)
_draw("randn", "randn_like", nv.randn_like)


def _chance(shape: tuple[int, ...], probability: Any) -> Any:
    """The draw is in float32 whatever it masks: 16 bits would bias the rate."""
    return nv.rand_like(nv.zeros(shape, dtype=nv.float32)) < probability


@lowers("bernoulli.p", "smooth", _uses_the_default_generator, draws=True)
def bernoulli(dtype: torch.dtype, like: Any, p: Any, generator: None = None) -> Any:
    return cast(_chance(like.shape, p), dtype)


@lowers("native_dropout", "smooth", lambda node: argument(node, "train") is not False, draws=True)
def dropout(dtypes: tuple[torch.dtype, ...], x: Any, p: Any, train: bool | None) -> tuple[Any, Any]:
    kept = _chance(x.shape, 1 - p)
    return dropout_backward(dtypes[0], x, kept, 0.0 if p == 1 else 1 / (1 - p)), kept


@lowers("native_dropout_backward", "smooth")
def dropout_backward(dtype: torch.dtype, grad: Any, mask: Any, scale: Any) -> Any:
    """A product, as in torch: an infinity that is dropped becomes NaN."""
    return widen(grad, dtype) * nv.where(mask, widen(scale, dtype), 0)
