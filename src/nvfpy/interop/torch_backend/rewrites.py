"""Simplifies a whole graph, before it is divided into a forward and a backward."""

from typing import Any

import torch
from torch.fx import Graph, Node

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.lowerings import LOWERINGS
from nvfpy.interop.torch_backend.ordering import written_storages

aten = torch.ops.aten

_NLL_GRADIENTS = ("aten.nll_loss_backward.default", "aten.nll_loss2d_backward.default")


def share_repeated_work(graph: Graph) -> None:
    """Keeps one of each set of equal nodes. torch's own pass imports all of Inductor, and takes -0.0 for 0.0."""
    results = {storage for node in graph.output_node().all_input_nodes for storage in meta.storages(node)}
    written = {storage for node in graph.nodes for storage in written_storages(node)}
    first: dict[tuple, Node] = {}
    for node in graph.nodes:
        touched = [storage for each in (node, *node.all_input_nodes) for storage in meta.storages(each)]
        if _is_repeatable(node) and written.isdisjoint(touched) and results.isdisjoint(meta.storages(node)):
            key = (
                node.target,
                repr((node.args, node.kwargs)),
                node.meta.get("recompute"),
                node.meta.get("ac_graph_id"),
            )
            if first.setdefault(key, node) is not node:
                node.replace_all_uses_with(first[key])
                graph.erase_node(node)


def _is_repeatable(node: Node) -> bool:
    if meta.is_getitem(node):
        return True
    op = node.target
    is_known = op in LOWERINGS or getattr(op, "namespace", None) == "aten"
    if not is_known or op._schema.is_mutable or not meta.tensors(node):
        return False
    varies = torch.Tag.nondeterministic_seeded in op.tags or "empty" in op.__name__
    return not varies and not node.meta.get("unbacked_bindings") and not node.meta.get("custom")


def skip_one_hot_sums(graph: Graph) -> None:
    """The gradient of cross-entropy sums rows that hold -g at the label and zeros elsewhere. Each sum is -g."""
    for total in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        rows = total.args[0]
        rows = rows.args[0] if rows.target is aten._to_copy.default else rows
        if rows.target is not aten.mul.Tensor or str(rows.meta.get("original_aten")) not in _NLL_GRADIENTS:
            continue
        one_hot, g = rows.args
        if one_hot.target is aten.scatter.value and _sums_along(total, one_hot.args[1], g):
            with graph.inserting_before(total):
                wide = insert(total, aten._to_copy.default, g, dtype=meta.value(total).dtype)
                total.replace_all_uses_with(insert(total, aten.mul.Tensor, wide, one_hot.args[3]))
            graph.erase_node(total)


def _sums_along(total: Node, axis: int, like: Node) -> bool:
    """Whether the sum is over that axis alone, and has the other node's shape."""
    rank = meta.value(total.args[0]).ndim
    same_shape = str(meta.value(total).shape) == str(meta.value(like).shape)
    return same_shape and [each % rank for each in total.args[1] or ()] == [axis % rank]


def insert(beside: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    """A new node at the graph's insertion point, which belongs to the same pass and source line as `beside`."""
    node = beside.graph.call_function(op, args, kwargs)
    with meta.value(beside).fake_mode:
        result = op(*torch.fx.map_arg(args, meta.value), **kwargs)
    node.meta = {key: each for key, each in beside.meta.items() if key != "tensor_meta"} | {"val": result}
    return node
