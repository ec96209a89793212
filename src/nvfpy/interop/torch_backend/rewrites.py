"""Simplifies a whole graph, before it is divided into a forward and a backward."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.editing import insert, replace, restore
from nvfpy.interop.torch_backend.kinds import Kind, classify
from nvfpy.interop.torch_backend.lowerings import LOWERINGS
from nvfpy.interop.torch_backend.ordering import written_storages
from nvfpy.tuning.torch_backend import LARGEST_CONSTANT

aten = torch.ops.aten

_EXACT = (torch.bool, torch.int32, torch.int64)
_NLL_GRADIENTS = ("aten.nll_loss_backward.default", "aten.nll_loss2d_backward.default")


def share_repeated_work(graph: Graph) -> None:
    """Keeps one of each set of equal nodes. torch's own pass imports all of Inductor, and takes -0.0 for 0.0."""
    results = {storage for node in graph.output_node().all_input_nodes for storage in meta.storages(node)}
    for node in reversed(graph.nodes):  # Where a rewrite put a view in a result's place, their fake storages differ.
        if (meta.is_getitem(node) or getattr(node.target, "is_view", False)) and results & {*meta.storages(node)}:
            results.update(meta.storages(node.args[0]))
    written = {storage for node in graph.nodes for storage in written_storages(node)}
    first: dict[tuple, Node] = {}
    for node in graph.nodes:
        touched = [storage for each in (node, *node.all_input_nodes) for storage in meta.storages(each)]
        if _is_repeatable(node) and written.isdisjoint(touched) and results.isdisjoint(meta.storages(node)):
            key = (
                node.target,
                repr((node.args, node.kwargs, [tensor.stride() for tensor in meta.tensors(node)])),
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


def expand_last(graph: Graph, device: torch.device | None) -> None:
    """The gradient of a mean divides before it expands, so that it imposes no layout on its users."""
    kinds = classify(graph, device, fuses_draws=True)
    for node in graph.find_nodes(op="call_function", target=aten.div.Scalar):
        wide, count = node.args
        if wide.target is aten.expand.default and kinds[node] is Kind.FUSED and meta.is_dense(meta.value(node)):
            with graph.inserting_before(node):
                quotient = insert(node, node.target, wide.args[0], count)
                replace(node, insert(node, wide.target, quotient, *wide.args[1:]))


def skip_true_conditions(graph: Graph, device: torch.device | None) -> None:
    """Drops `where(mask, x, y)` if the mask depends on no argument and is all true, as masks of attention often are."""
    kinds = classify(graph, device, fuses_draws=True)
    constants: set[Node] = set()
    for node in graph.nodes:
        if constants.issuperset(node.all_input_nodes) and _is_small_and_exact(node):
            constants.add(node)
    known: dict[Node, Any] = {}
    for node in graph.find_nodes(op="call_function", target=aten.where.self):
        mask, x, _ = node.args
        facts = {(str(each.shape), each.dtype, each.device) for each in map(meta.value, (node, x))}
        is_stored_whole = kinds[node] is Kind.FUSED and meta.is_dense(meta.value(node))
        if mask in constants and len(facts) == 1 and is_stored_whole and _is_all_true(mask, known):
            node.replace_all_uses_with(restore(node, x, meta.value(node)))
            graph.erase_node(node)


def _is_small_and_exact(node: Node) -> bool:
    """Integers come out the same on the CPU."""
    found = meta.value(node)
    if not (node.target in LOWERINGS and _is_repeatable(node) and getattr(found, "dtype", None) in _EXACT):
        return False
    size = found.untyped_storage().nbytes()
    return isinstance(size, int) and size <= LARGEST_CONSTANT


def _is_all_true(mask: Node, known: dict[Node, Any]) -> bool:
    needed, stack = set(), [mask]
    while stack:
        if (node := stack.pop()) not in known and node not in needed:
            needed.add(node)
            stack += node.all_input_nodes
    with unset_fake_temporarily(), disable_proxy_modes_tracing():
        for node in sorted(needed):
            args, kwargs = map_arg((node.args, node.kwargs), known.get)
            known[node] = node.target(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))
        return bool(known[mask].all())
