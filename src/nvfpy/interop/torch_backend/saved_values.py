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
from nvfpy.interop.torch_backend.ordering import COPY_INTO, written_storages
from nvfpy.interop.torch_backend.recomputation import steer_recomputation
from nvfpy.tuning.torch_backend import LONGEST_COPIED_VECTOR

aten = torch.ops.aten


def split(
    joint: GraphModule, examples: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    read = steer_recomputation(joint.graph)
    # Eager's backward does not read a bias, so the caller may update it first. A backward that recomputes needs a copy.
    unread = [node for node in joint.graph.find_nodes(op="placeholder") if node not in read and _is_short_vector(node)]
    while True:
        with functorch_config.patch(cse=False, recompute_views=True):  # A saved view would hide its base.
            forward, backward = min_cut_rematerialization_partition(
                joint, examples, num_fwd_outputs=num_fwd_outputs, **options
            )
        repeated = _draws(forward.graph) & _draws(backward.graph)
        if not repeated:
            overwritten = _overwritten_storages(joint.graph, forward.graph).union(*map(meta.storages, unread))
            _save_copies(overwritten, forward.graph, backward.graph, num_fwd_outputs)
            forward.recompile()
            return forward, backward
        for node in joint.graph.nodes:
            if node.name in repeated:
                _replay_in_backward(node)


def _is_short_vector(node: Node) -> bool:
    lengths = [meta.hint(tensor.shape[0]) for tensor in meta.tensors(node) if tensor.ndim == 1]
    return any(length and length <= LONGEST_COPIED_VECTOR for length in lengths)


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
