"""Compiles a graph's kernels side by side, for the sizes that were traced. The first call would do them one by one."""

from typing import Any

import torch
from torch.fx import Node

import nvfpy as nv
from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.partition import Partition, Region
from nvfpy.interop.torch_backend.regions import jitted
from nvfpy.lowering import compile_all


def precompile(partition: Partition, device: torch.device, options: dict[str, Any]) -> None:
    programs = {}
    for region in partition.steps:
        if isinstance(region, Region):
            function, examples = jitted(region, options), [_example(node, device) for node in region.inputs]
            key = (function, repr(examples))
            if key not in programs and not any(example is None for example in examples):
                programs[key] = function.lower(*examples)
    compile_all(kernel.code for program in programs.values() for kernel in program.kernels)


def _example(node: Node, device: torch.device) -> Any:
    """None where nothing can stand in for the real value."""
    value = meta.value(node)
    if not isinstance(value, torch.Tensor):
        return meta.hint(value)
    if value.device != device:
        return None
    return nv.spec(tuple(map(meta.hint, value.shape)), value.dtype, tuple(map(meta.hint, value.stride())))
