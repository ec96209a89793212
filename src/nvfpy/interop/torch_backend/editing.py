"""Adds nodes to a traced graph, with the fake values that tracing would have given them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from nvfpy.interop.torch_backend import meta

_NEEDLESS = "nvfpy_is_needless"


@contextmanager
def faking(node: Node) -> Iterator[None]:
    """Runs ops on fake values such as the node's. What they decide from sizes adds no guard."""
    with meta.tensors(node)[0].fake_mode as mode, mode.shape_env.suppress_guards():
        yield


def insert(beside: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    """A new node at the graph's insertion point, which belongs to the same pass and source line as `beside`."""
    node = beside.graph.call_function(op, args, kwargs)
    with faking(beside):
        result = op(*map_arg(args, meta.value), **kwargs)
    node.meta = {key: each for key, each in beside.meta.items() if key not in ("tensor_meta", _NEEDLESS)}
    node.meta["val"] = result
    return node


def restore(beside: Node, node: Node, like: torch.Tensor) -> Node:
    """A copy of the node in the layout of that fake value. Only a region can make it, as it obeys a node's strides."""
    with node.graph.inserting_after(beside):
        copy = insert(beside, torch.ops.aten.clone.default, node)
    copy.meta |= {"val": like, _NEEDLESS: True}
    return copy


def is_needless(copy: Node) -> bool:
    """Whether a copy is there for its layout alone, and the program did not ask for it."""
    return _NEEDLESS in copy.meta


def replace(old: Node, new: Node | None) -> None:
    """The users of `old` get the elements of `new`, which nothing else may use, with the strides that they expect."""
    if new is not None:
        like = meta.value(old)
        layouts = [(each.stride(), each.storage_offset()) for each in (meta.value(new), like)]
        if statically_known_true(sym_eq(*layouts)):
            new.meta["val"] = like  # The fake values of its views share that one's storage.
        else:
            new = restore(old, new, like)
    old.replace_all_uses_with(new)  # type: ignore[arg-type]
    old.graph.erase_node(old)
