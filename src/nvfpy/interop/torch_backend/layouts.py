"""Moves changes of layout past the ops that work in any layout, so that most of them cancel or are never needed.

    y = contiguous(x)                     z = relu(x)
    z = relu(y)                    ->     convolution(z, w)
    convolution(channels_last(z), w)

Every node keeps the strides that eager gives it, for the users that depend on them: the graph's outputs, writes in
place, and library ops. The other users read its *twin*, which has the same elements in another layout.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.editing import faking, insert, is_needless, restore
from nvfpy.interop.torch_backend.kinds import Kind, base_of, classify
from nvfpy.interop.torch_backend.lowerings import LOWERINGS
from nvfpy.interop.torch_backend.lowerings.table import overloads
from nvfpy.interop.torch_backend.ordering import written_storages

aten = torch.ops.aten

_TO_A_SHAPE = overloads("view _unsafe_view")
_ONLY_READ = overloads("mm addmm bmm convolution convolution_backward")
_ATTENTION = overloads(
    " ".join(
        f"_scaled_dot_product_{kernel}_attention{suffix}"
        for kernel in ("flash", "efficient", "cudnn")
        for suffix in ("", "_backward")
    )
)


def skip_copies(graph: Graph, device: torch.device | None) -> None:
    skipper = _Skipper(graph, device)
    for node in list(graph.nodes):
        if node.target is aten.clone.default and skipper.can_skip(node):
            skipper.skip(node)
        elif skipper.twins.keys() & node.all_input_nodes:
            skipper.visit(node)
    for node in reversed(graph.nodes):
        if not node.users and (node in skipper.twins or skipper.kinds.get(node, Kind.VIEW) is Kind.VIEW):
            graph.erase_node(node)


class _Skipper:
    def __init__(self, graph: Graph, device: torch.device | None) -> None:
        self.graph, self.kinds = graph, classify(graph, device, fuses_draws=True)
        self.twins: dict[Node, Node] = {}
        shared = [*graph.find_nodes(op="placeholder"), *graph.find_nodes(op="get_attr")]
        self.changing = {storage for node in graph.nodes for storage in written_storages(node)}
        self.shared = {each for node in shared + graph.output_node().all_input_nodes for each in meta.storages(node)}

    def can_skip(self, copy: Node) -> bool:
        """A program's own copy stays if it transposes, or protects a tensor that others can write."""
        source = copy.args[0]
        if self.kinds[copy] is not Kind.FUSED or self.changing & {*meta.storages(copy), *meta.storages(source)}:
            return False
        if self.shared.intersection(meta.storages(self.twins.get(source, source))):
            return False
        if is_needless(copy) or source in self.twins:
            return True
        is_computed = base_of(source, self.kinds).op == "call_function"
        return is_computed and _has_same_rows(meta.value(source), meta.value(copy))

    def skip(self, copy: Node) -> None:
        self.twins[copy] = self.twins.get(copy.args[0], copy.args[0])
        copy.update_arg(0, self.twins[copy])

    def visit(self, node: Node) -> None:
        if self.kinds[node] is Kind.VIEW:
            self._view(node)
        elif self.kinds[node] is Kind.FUSED and node.target is not aten.copy_.default:
            self._fused(node)
        elif node.target in _ONLY_READ:
            self._read_twins(node, lambda twin, own: _strides(twin) == _strides(own))
        elif node.target in _ATTENTION and self._read_twins(node, _has_same_rows):
            with faking(node):
                args, kwargs = map_arg((node.args, node.kwargs), meta.value)
                self._set_results(node, node.target(*args, **kwargs))

    def _view(self, node: Node) -> None:
        if node.target is aten.as_strided.default or node.args[0] not in self.twins:
            return
        source, rest = self.twins[node.args[0]], node.args[1:]
        with faking(node):
            if node.target in _TO_A_SHAPE and not _can_view(meta.value(source), meta.value(node).shape):
                return
            with self.graph.inserting_before(node):
                self.twins[node] = insert(node, node.target, source, *rest, **node.kwargs)

    def _fused(self, node: Node) -> None:
        """A region stores a result in whatever layout its node says, so the result can follow its operands' twins."""
        twins_first = sorted(node.all_input_nodes, key=lambda operand: operand not in self.twins)
        operands = [tensor for each in twins_first for tensor in meta.tensors(self.twins.get(each, each))]
        found = meta.value(node)
        olds = found if isinstance(found, list | tuple) else [found]
        with faking(node):
            results = [_following(each, operands) for each in olds]
        # torch may end up making a draw, in its operand's layout. Then only a copy is sure to restore eager's.
        if any(map(operator.is_not, results, olds)) or not LOWERINGS[node.target].draws:
            self._read_twins(node, lambda twin, own: True)
            self._set_results(node, results if olds is found else results[0])

    def _read_twins(self, node: Node, suits: Callable[[torch.Tensor, torch.Tensor], bool]) -> bool:
        operands = [each for each in node.all_input_nodes if each in self.twins]
        suitable = [each for each in operands if suits(meta.value(self.twins[each]), meta.value(each))]
        for operand in suitable:
            node.replace_input_with(operand, self.twins[operand])
        return bool(suitable)

    def _set_results(self, node: Node, new: Any) -> None:
        """Where a result's layout changes, its users get a copy in the old one."""
        old = meta.value(node)
        if isinstance(old, list | tuple):
            node.meta["val"] = type(old)(a if _strides(a) == _strides(b) else b for a, b in zip(old, new))
            for part in list(node.users):
                self._set_results(part, meta.value(node)[part.args[1]])
        elif _strides(new) != _strides(old):
            users = list(node.users)
            node.meta["val"] = new
            node.meta.pop("tensor_meta", None)
            copy = restore(node, node, old)
            for user in users:
                user.replace_input_with(node, copy)
            self.twins[copy] = node


def _strides(tensor: Any) -> list[Any]:
    """Those that matter, in the call that was traced."""
    if not isinstance(tensor, torch.Tensor):
        return []
    return [meta.hint(stride) for size, stride in zip(tensor.shape, tensor.stride()) if meta.hint(size) != 1]


def _is_whole(tensor: torch.Tensor) -> bool:
    return meta.is_dense(tensor) and meta.hint(tensor.storage_offset()) == 0


def _has_same_rows(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether the two differ at most in the order of their rows."""
    return _is_whole(tensor) and _is_whole(other) and _strides(tensor)[-1:] == _strides(other)[-1:] == [1]


def _can_view(tensor: torch.Tensor, shape: Any) -> bool:
    return tensor.reshape(shape).untyped_storage()._cdata == tensor.untyped_storage()._cdata


def _following(result: Any, operands: list[Any]) -> Any:
    """The result in the layout of the first operand that has all of its axes."""
    if not isinstance(result, torch.Tensor) or not _is_whole(result):
        return result
    axes = [axis for axis, size in enumerate(result.shape) if meta.hint(size) != 1]
    for operand in (each for each in operands if each.ndim == result.ndim):
        if all(meta.hint(operand.shape[axis]) != 1 and meta.hint(operand.stride(axis)) for axis in axes):
            order = meta.memory_order(operand)[::-1]
            new = torch.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device)
            return result if _strides(new) == _strides(result) else new
    return result
