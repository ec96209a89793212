"""Steers torch's choice of what a forward saves, where it does not know what regions can fuse."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.editing import insert
from nvfpy.interop.torch_backend.kinds import Kind, base_of, classify, fusing_device
from nvfpy.interop.torch_backend.lowerings import LOWERINGS

aten = torch.ops.aten

_INTEGERS = (torch.int16, torch.int32, torch.int64)


def steer_recomputation(joint: Graph) -> set[Node]:
    """Returns the tensors that the backward read before, behind their views and casts."""
    device = fusing_device(joint)
    kinds = classify(joint, device, fuses_draws=True)
    backward = [node for node in joint.nodes if node.meta.get("partitioner_tag") == "is_backward"]
    read = {_origin(operand, kinds) for node in backward for operand in node.all_input_nodes}
    _recompute_log_probabilities(joint, kinds)
    _recompute_from_library_results(backward, kinds)
    _recompute_signs(backward, read, kinds)
    _save_little_for_max_pools(joint, device)
    return read


def _origin(node: Node, kinds: dict[Node, Kind]) -> Node:
    while (node := base_of(node, kinds)).target is aten._to_copy.default:
        node = node.args[0]
    return node


def _recompute_log_probabilities(joint: Graph, kinds: dict[Node, Kind]) -> None:
    """Cross-entropy reads one of them from each row. To save them, it would have to write them all."""
    for pick in joint.find_nodes(op="call_function", target=aten.gather.default):
        rows = pick.args[0]
        if str(rows.meta.get("original_aten")) == "aten._log_softmax.default" and len(rows.users) > 1:
            _recompute(rows, kinds)


def _recompute_from_library_results(backward: list[Node], kinds: dict[Node, Kind]) -> None:
    """For a value such as `convolution + bias`, the convolution is saved: it is no larger, and in memory already."""
    fused = [node for node in backward if kinds[node] is Kind.FUSED and not meta.is_getitem(node)]
    readers = [node for node in fused if LOWERINGS[node.target].role != "comparison"]  # A mask is cheaper to save.
    for node in {base_of(operand, kinds) for reader in readers for operand in reader.all_input_nodes} - {*backward}:
        if kinds[node] is Kind.FUSED and _is_pointwise(node):
            large = [base_of(each, kinds) for each in node.all_input_nodes if _elements(each) == _elements(node)]
            is_from_one = [kinds[each] for each in large] == [Kind.LIBRARY] and "recompute" not in large[0].meta
            if is_from_one and meta.size_in_bytes(large[0]) <= meta.size_in_bytes(node):
                _recompute(node, kinds)


def _recompute(node: Node, kinds: dict[Node, Kind]) -> None:
    if kinds[node] is Kind.FUSED and "recompute" not in node.meta and not _is_stored(node, kinds):
        node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=0)


def _is_stored(node: Node, kinds: dict[Node, Kind]) -> bool:
    views = [user for user in node.users if kinds[user] is Kind.VIEW]
    return any(kinds[user] is Kind.LIBRARY for user in node.users) or any(_is_stored(each, kinds) for each in views)


def _is_pointwise(node: Node) -> bool:
    return node.target in LOWERINGS and torch.Tag.pointwise in node.target.tags


def _save_little_for_max_pools(joint: Graph, device: torch.device | None) -> None:
    """The backward needs only the layout of the pooled tensor, and few of the 64 bits of each index."""
    for node in joint.find_nodes(op="call_function", target=aten.max_pool2d_with_indices_backward.default):
        x = meta.value(node.args[1])
        is_static = all(isinstance(number, int) for number in (*x.shape, *x.stride()))
        if is_static and x.device == device:
            enough = next(each for each in _INTEGERS if x.shape[-2] * x.shape[-1] <= torch.iinfo(each).max)
            with joint.inserting_before(node):
                blank = insert(
                    node, aten.empty_strided.default, [*x.shape], [*x.stride()], dtype=x.dtype, device=x.device
                )
                narrow = insert(node, aten._to_copy.default, node.args[-1], dtype=enough)
                indices = insert(node, aten._to_copy.default, narrow, dtype=torch.int64)
            node.args = (node.args[0], blank, *node.args[2:-1], indices)


def _recompute_signs(backward: list[Node], read: set[Node], kinds: dict[Node, Kind]) -> None:
    """A ReLU's gradient tests its operand, not its result, if that follows from library results that are saved anyway.

    After a batch norm, the two kernels of the gradient then read one tensor less each.
    """
    for test in [node for node in backward if node.target is aten.le.Scalar and node.args[1] == 0]:
        relu = test.args[0]
        while relu.target is aten.alias.default:
            relu = relu.args[0]
        if relu.target is not aten.relu.default or kinds[relu] is not Kind.FUSED:
            continue
        sources: set[Node] = set()
        stack, seen = [relu.args[0]], set()
        while stack:
            node = _origin(stack.pop(), kinds)
            if node in read or not _is_pointwise(node):
                sources.add(node)
            elif node not in seen:
                seen.add(node)
                stack += [each for each in node.all_input_nodes if _elements(each) == _elements(relu)]
        if all(node in read and kinds[node] is Kind.LIBRARY for node in sources):
            test.update_arg(0, relu.args[0])


def _elements(node: Node) -> list[Any]:
    return [meta.hint(tensor.numel()) for tensor in meta.tensors(node)]
