"""Lets `scaled_dot_product_attention` use its fused kernels whatever the layout of its boolean mask.

They need a mask whose keys are adjacent in memory. For any other, torch stores all the scores in float32. Masks of
floats are left to that: on a row of very low values, the fused kernels give other results and gradients.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx import GraphModule

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.kinds import is_simulating


def mend_attention_masks(captured: GraphModule) -> None:
    """Rewrites Dynamo's graph and those inside it, such as checkpoints, before torch chooses the kernels."""
    for module in captured.modules():
        if isinstance(module, GraphModule):
            _mend(module)


def _mend(module: GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        given = node.args[3] if len(node.args) > 3 else node.kwargs.get("attn_mask")
        mask, result = given and given.meta.get("example_value"), node.meta.get("example_value")
        if not (_is_plain(mask) and _is_plain(result) and meta.is_dense(result)):
            continue
        if mask.dtype is torch.bool and meta.hint(mask.stride(-1)) != 1:
            node.target, node.kwargs = _attend_in_order, {**node.kwargs, "order": meta.memory_order(result)[::-1]}
            module.recompile()


def _is_plain(tensor: Any) -> bool:
    if not isinstance(tensor, torch._subclasses.FakeTensor) or tensor.is_nested or tensor.ndim < 2:
        return False
    has_kernel = (tensor.is_cuda or is_simulating()) and tensor.dtype is not torch.float64
    return has_kernel and all(map(meta.hint, tensor.shape))


def _attend_in_order(*args: Any, order: tuple[int, ...], **kwargs: Any) -> Tensor:
    """`order` has the axes of eager's result, slowest first."""
    if forward_ad._current_level >= 0:  # The fused kernels have no forward-mode derivative.
        return F.scaled_dot_product_attention(*args, **kwargs)
    return _attend(*args, **kwargs).permute(order).contiguous().permute([order.index(at) for at in sorted(order)])


def _attend(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    mask = attn_mask[tuple(slice(1 if meta.hint(stride) == 0 else None) for stride in attn_mask.stride())]
    if meta.hint(mask.shape[-1]) == 1:  # Each query sees all of the keys, or none.
        return torch.where(mask, F.scaled_dot_product_attention(query, key, value, None, *args, **kwargs), 0)
    return F.scaled_dot_product_attention(query, key, value, mask.contiguous(), *args, **kwargs)
