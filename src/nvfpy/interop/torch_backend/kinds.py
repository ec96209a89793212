"""Says of each node in a graph who runs it."""

import enum
import os
from collections import Counter

import torch
from torch.fx import Graph, Node

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.lowerings import LOWERINGS
from nvfpy.interop.torch_backend.sizes import SIZE_QUERIES

_NUMBERS = (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)


class Kind(enum.Enum):
    SOURCE = enum.auto()  # An argument or a constant.
    NUMBER = enum.auto()  # Arithmetic on sizes, done in Python when first needed.
    VIEW = enum.auto()  # Repeated inside each region that reads it, and made by torch where a real one is needed.
    FUSED = enum.auto()
    LIBRARY = enum.auto()  # Runs in torch, in the graph's order.


def fusing_device(graph: Graph) -> torch.device | None:
    """The device whose ops are fused: the GPU that has most of them, else the CPU if the simulator was asked for."""
    if any(getattr(node.target, "namespace", None) == "streams" for node in graph.nodes):
        return None  # Work must stay on the stream that the graph put it on.
    if gpus := gpus_of(graph):
        return gpus.most_common(1)[0][0]
    return torch.device("cpu") if is_simulating() else None


def gpus_of(graph: Graph) -> Counter[torch.device]:
    return Counter(tensor.device for node in graph.nodes for tensor in meta.tensors(node) if tensor.is_cuda)


def is_simulating() -> bool:
    return os.environ.get("NVFPY_DEVICE") == "sim"


def classify(graph: Graph, device: torch.device | None, fuses_draws: bool) -> dict[Node, Kind]:
    kinds: dict[Node, Kind] = {}
    for node in graph.nodes:
        left_out = not fuses_draws and node.target in LOWERINGS and LOWERINGS[node.target].draws
        kinds[node] = Kind.LIBRARY if left_out else _kind(node, kinds, device)
    return kinds


def base_of(node: Node, kinds: dict[Node, Kind]) -> Node:
    """The node whose memory this one is a view of, or else itself."""
    while kinds[node] is Kind.VIEW:
        node = node.args[0]
    return node


def _kind(node: Node, kinds: dict[Node, Kind], device: torch.device | None) -> Kind:
    if node.op in ("placeholder", "get_attr"):
        return Kind.SOURCE
    if node.op != "call_function":
        return Kind.LIBRARY
    if meta.is_getitem(node):
        return kinds[node.args[0]] if kinds[node.args[0]] in (Kind.FUSED, Kind.VIEW) else Kind.LIBRARY
    if isinstance(meta.value(node), _NUMBERS):
        measures_a_source = node.target in SIZE_QUERIES and kinds[node.args[0]] is Kind.SOURCE
        on_sizes = measures_a_source or not any(map(meta.tensors, node.all_input_nodes))
        return Kind.NUMBER if on_sizes and node.users else Kind.LIBRARY
    lowering = LOWERINGS.get(node.target)
    if lowering is None or device is None or not _fits(node, device) or not lowering.accepts(node):
        return Kind.LIBRARY
    if lowering.role == "view":
        return Kind.VIEW
    return Kind.FUSED if _can_be_laid_out(node) else Kind.LIBRARY


def _fits(node: Node, device: torch.device) -> bool:
    results = meta.tensors(node)
    if not results or not all(tensor.device == device and _is_plain(tensor) for tensor in results):
        return False
    for operand in node.all_input_nodes:
        found = meta.value(operand)
        if isinstance(found, torch.Tensor):
            by_value = found.device.type == "cpu" and found.ndim == 0
            if not _is_plain(found) or not (found.device == device or by_value):
                return False
        elif not isinstance(found, _NUMBERS):
            return False
    return not any(isinstance(arg, complex) for arg in node.args) and not node.kwargs.get("pin_memory")


def _is_plain(tensor: torch.Tensor) -> bool:
    """Sizes that depend on data would cost a new plan on nearly every call."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.dtype not in meta.DTYPES:
        return False
    return all(meta.hint(size) is not None for size in (*tensor.shape, *tensor.stride()))


def _can_be_laid_out(node: Node) -> bool:
    """Regions return dense memory. A result with other strides is fused only if no view or library op reads it."""
    if node.target is torch.ops.aten.copy_.default:
        return not any(meta.hint(step) == 0 for step in meta.value(node).stride())
    if all(meta.is_dense(tensor) and meta.hint(tensor.storage_offset()) == 0 for tensor in meta.tensors(node)):
        return True
    return all(user.target in LOWERINGS and LOWERINGS[user.target].role != "view" for user in node.users)
