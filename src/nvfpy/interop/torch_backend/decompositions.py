"""Which ops torch splits into simpler ones before we see the graph."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from nvfpy.interop.torch_backend.lowerings import LOWERINGS

aten = torch.ops.aten

# The core table leaves these whole. The log-softmax is split so that its result, often a model's largest tensor, can
# be recomputed instead of saved.
_ALSO_SPLIT = (
    *("_log_softmax", "native_group_norm", "native_batch_norm", "batch_norm_backward", "_batch_norm_no_update"),
    *("_native_batch_norm_legit", "_native_batch_norm_legit_functional", "_native_batch_norm_legit_no_training"),
    *("_batch_norm_with_update", "_batch_norm_with_update_functional", "elu", "leaky_relu", "hardtanh"),
)

# Their parts are slower than torch's own kernel, need ops that do not fuse, or round to other integers.
_LEFT_WHOLE = (
    *("_scaled_dot_product", "baddbmm", "_euclidean_dist", "upsample", "affine_grid", "col2im", "im2col"),
    *("max_unpool", "unfold_backward", "isin", "index_add", "embedding_dense_backward", "empty_like", "new_empty"),
    *("linspace", "logspace"),
)


@cache
def decompositions() -> dict[Any, Callable]:
    extra = get_decompositions([getattr(aten, name) for name in _ALSO_SPLIT if hasattr(aten, name)])
    table = {**_core_aten_decompositions_post_autograd(), **extra}
    return {op: split for op, split in table.items() if op not in LOWERINGS and not op.__name__.startswith(_LEFT_WHOLE)}
