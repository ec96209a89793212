"""Takes a matrix product from cuBLAS where running its activation in the same kernel is known to be faster."""

from typing import Any

import torch
from torch.fx import Node

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.kinds import Kind, base_of
from nvfpy.interop.torch_backend.lowerings.layers import PRODUCTS
from nvfpy.interop.torch_backend.lowerings.table import overloads
from nvfpy.interop.torch_backend.lowerings.views import RESHAPES
from nvfpy.interop.torch_backend.partition import Partition, Region, operands_of
from nvfpy.interop.torch_backend.precompile import example_of
from nvfpy.interop.torch_backend.regions import jitted
from nvfpy.tuning import torch_backend as tuning

_PRODUCTS, _RESHAPES = overloads(PRODUCTS), overloads(RESHAPES)


def fuse_epilogues(parts: Partition, device: Any, options: dict[str, Any]) -> None:
    steps, verdicts = parts.steps, {}
    for at in reversed(range(len(steps) - 1)):
        product, region = steps[at : at + 2]
        if not (isinstance(product, Node) and isinstance(region, Region) and _is_worthwhile(product, region, device)):
            continue
        is_read_later = any(
            base_of(each, parts.kinds) is product for step in steps[at + 2 :] for each in operands_of(step)
        )
        joined = Region([product, *region.nodes], product.all_input_nodes, region.outputs + [product] * is_read_later)
        function, examples = jitted(joined, options), [example_of(node, device) for node in joined.inputs]
        if (key := (function, repr(examples))) not in verdicts:
            stages = [stage for kernel in function.lower(*examples).kernels for stage in kernel.stages]
            ways = [(stage.family, {each.instruction for each in stage.recipe.matmuls}) for stage in stages]
            verdicts[key] = ways == [("products", {"wgmma"})]
        if verdicts[key]:  # One kernel of Hopper's, which alone keeps up with cuBLAS.
            steps[at : at + 2], parts.kinds[product] = [joined], Kind.FUSED


def _is_worthwhile(product: Node, region: Region, device: Any) -> bool:
    if product.target not in _PRODUCTS or product.kwargs or region.inputs != [product]:
        return False
    result, length = meta.value(product), meta.value(product.args[-1]).shape[0]
    if result.device != device or result.dtype not in meta.NARROW_FLOATS:
        return False
    sides = (*result.shape, length)
    if not all(isinstance(side, int) for side in sides) or any(side % tuning.EPILOGUE_MULTIPLE for side in sides[1:]):
        return False
    is_large = result.numel() >= tuning.LEAST_EPILOGUE_RESULTS and min(result.shape) >= tuning.LEAST_EPILOGUE_SIDE
    return (
        is_large
        and length <= tuning.LONGEST_EPILOGUE_SUM
        and all(_is_elementwise(node, result) for node in region.nodes)
    )


def _is_elementwise(node: Node, result: torch.Tensor) -> bool:
    found = meta.value(node)
    is_like = isinstance(found, torch.Tensor) and found.numel() == result.numel() and meta.is_row_major(found)
    return is_like and (node.target in _RESHAPES or torch.Tag.pointwise in getattr(node.target, "tags", ()))
