"""Divides a joint graph into a forward and a backward, such that the backward sees the values that the forward saw.

torch's partitioner chooses what to save and what to recompute. It assumes that recomputing gives the same value, which
is false for a random draw, and for anything computed from an argument that the forward then overwrites.
"""

from typing import Any

import torch
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.eager import RunInEager
from nvfpy.interop.torch_backend.editing import insert
from nvfpy.interop.torch_backend.kinds import Kind, base_of, classify, fusing_device
from nvfpy.interop.torch_backend.lowerings import LOWERINGS
from nvfpy.interop.torch_backend.ordering import COPY_INTO, written_storages

aten = torch.ops.aten

_INTEGERS = (torch.int16, torch.int32, torch.int64)


def split(
    joint: GraphModule, examples: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    device = fusing_device(joint.graph)
    kinds = classify(joint.graph, device, fuses_draws=True)
    _recompute_log_probabilities(joint.graph, kinds)
    _recompute_from_library_results(joint.graph, kinds)
    _recompute_signs(joint.graph, kinds)
    _save_little_for_max_pools(joint.graph, device)
    while True:
        with functorch_config.patch(cse=False, recompute_views=True):  # A saved view would hide its base.
            forward, backward = min_cut_rematerialization_partition(
                joint, examples, num_fwd_outputs=num_fwd_outputs, **options
            )
        repeated = _draws(forward.graph) & _draws(backward.graph)
        if not repeated:
            overwritten = _overwritten_storages(joint.graph, forward.graph)
            _save_copies(overwritten, forward.graph, backward.graph, num_fwd_outputs)
            forward.recompile()
            return forward, backward
        for node in joint.graph.nodes:
            if node.name in repeated:
                _replay_in_backward(node)


def _recompute_log_probabilities(joint: Graph, kinds: dict[Node, Kind]) -> None:
    """Cross-entropy reads one of them from each row. To save them, it would have to write them all."""
    for pick in joint.find_nodes(op="call_function", target=aten.gather.default):
        rows = pick.args[0]
        if str(rows.meta.get("original_aten")) == "aten._log_softmax.default" and len(rows.users) > 1:
            _recompute(rows, kinds)


def _recompute_from_library_results(joint: Graph, kinds: dict[Node, Kind]) -> None:
    """For a value such as `convolution + bias`, the convolution is saved: it is no larger, and in memory already."""
    gradients = {node for node in joint.find_nodes(op="placeholder") if node.name.startswith("tangents")}
    for node in joint.nodes:
        if gradients.intersection(node.all_input_nodes):
            gradients.add(node)
    for node in {base_of(operand, kinds) for reader in gradients for operand in reader.all_input_nodes} - gradients:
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


def _recompute_signs(joint: Graph, kinds: dict[Node, Kind]) -> None:
    """A ReLU's gradient tests its operand, not its result, if that follows from library results that are saved anyway.

    After a batch norm, the two kernels of the gradient then read one tensor less each.
    """

    def origin(node: Node) -> Node:
        while (node := base_of(node, kinds)).target is aten._to_copy.default:
            node = node.args[0]
        return node

    backward = [node for node in joint.nodes if node.meta.get("partitioner_tag") == "is_backward"]
    read = {origin(operand) for node in backward for operand in node.all_input_nodes}
    for test in [node for node in backward if node.target is aten.le.Scalar and node.args[1] == 0]:
        relu = test.args[0]
        while relu.target is aten.alias.default:
            relu = relu.args[0]
        if relu.target is not aten.relu.default or kinds[relu] is not Kind.FUSED:
            continue
        sources: set[Node] = set()
        stack, seen = [relu.args[0]], set()
        while stack:
            node = origin(stack.pop())
            if node in read or not _is_pointwise(node):
                sources.add(node)
            elif node not in seen:
                seen.add(node)
                stack += [each for each in node.all_input_nodes if _elements(each) == _elements(relu)]
        if all(node in read and kinds[node] is Kind.LIBRARY for node in sources):
            test.update_arg(0, relu.args[0])


def _elements(node: Node) -> list[Any]:
    return [meta.hint(tensor.numel()) for tensor in meta.tensors(node)]


def _draws(graph: Graph) -> set[str]:
    return {node.name for node in graph.nodes if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())}


def _replay_in_backward(draw: Node) -> None:
    """For a checkpointed draw, torch saves the generator's state and draws the same numbers again."""
    if draw.meta.get("recompute") is CheckpointPolicy.MUST_RECOMPUTE:
        raise RunInEager(f"its backward would draw other random numbers for {draw.target} than its forward")
    draw.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=0)


def _save_copies(overwritten: set[int], forward: Graph, backward: Graph, results: int) -> None:
    """The forward's outputs are its `results`, then the values that it saves. The backward knows those by name."""
    arguments, output = forward.find_nodes(op="placeholder"), forward.output_node()
    received = {node.name: node for node in backward.find_nodes(op="placeholder")}
    outputs = list(output.args[0])
    for position, saved in enumerate(outputs[results:], results):
        if overwritten.intersection(meta.storages(saved)) and _needs_copy(received[saved.name]):
            with forward.inserting_after(arguments[-1] if saved.op == "placeholder" else saved):
                outputs[position] = insert(saved, aten.clone.default, saved)
    output.update_arg(0, tuple(outputs))


def _overwritten_storages(joint: Graph, forward: Graph) -> set[int]:
    """Those that the forward writes, and those into which torch copies one of its outputs after it has run."""
    outputs = joint.output_node().meta["desc"]
    updated = [output.mutated_input for output in outputs if isinstance(output, InputMutationAOTOutput)]
    arguments = [node for node in joint.find_nodes(op="placeholder") if node.meta.get("desc") in updated]
    return set().union(*map(meta.storages, arguments), *map(written_storages, forward.nodes))


def _needs_copy(received: Node) -> bool:
    """False if the backward only writes the tensor. A copy will not do if it also writes it, or reads it by address."""
    writes = [user for user in received.users if user.target is COPY_INTO and user.args[0] is received]
    if len(writes) == len(received.users):
        return False
    strided = received.graph.find_nodes(op="call_function", target=aten.as_strided.default)
    if writes or any(meta.storages(view) == meta.storages(received) for view in strided):
        raise RunInEager("its backward needs both the old value and the memory of an argument that its forward updates")
    return True
