"""Writes the Python that runs a partitioned graph: straight-line code that drops each value after its last use."""

import linecache
import logging
import operator
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from nvfpy.interop.torch_backend import meta
from nvfpy.interop.torch_backend.ordering import written_storages
from nvfpy.interop.torch_backend.partition import Partition, Region, operands_of
from nvfpy.interop.torch_backend.regions import jitted

aten = torch.ops.aten

# The same ops through bindings that parse their arguments in a fraction of the time.
_QUICKER = {
    aten.mm.default: torch.mm,
    aten.bmm.default: torch.bmm,
    aten.addmm.default: torch.addmm,
    aten.view.default: torch.Tensor.view,
    aten._unsafe_view.default: torch.Tensor.view,
    aten.permute.default: torch.permute,
    aten.t.default: torch.t,
    aten.unsqueeze.default: torch.unsqueeze,
    aten.select.int: torch.select,
    aten.split_with_sizes.default: torch.split_with_sizes,
}
_TO_A_SHAPE = (aten.view.default, aten._unsafe_view.default)


class _Statement(NamedTuple):
    text: str
    reads: list[Node]
    defines: list[Node]


def host_function(module: GraphModule, partition: Partition, device: Any, options: dict[str, Any]) -> Callable:
    """A boxed function: it takes a list of the graph's arguments, and empties it."""
    writer = _Writer(module, device, options)
    for step in partition.steps:
        writer.write(step)
    source = writer.source()
    logging.getLogger("nvfpy.torch").debug("%s", source)
    file = f"<nvfpy graph {sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), writer.namespace)
    function = writer.namespace.pop("run")
    function._boxed_call = True
    return function


class _Writer:
    def __init__(self, module: GraphModule, device: Any, options: dict[str, Any]) -> None:
        self.module, self.device, self.options = module, device, options
        self.namespace: dict[str, Any] = {}
        self.names: dict[int, str] = {}
        arguments = module.graph.find_nodes(op="placeholder")
        self.statements = [_Statement(f"[{_listed(arguments)}] = _0; _0.clear()", [], arguments)]
        self.defined = set(arguments)

    def _global(self, value: Any, hint: str = "constant") -> str:
        """A name for the value in the generated code. No FX node's name starts with an underscore and a number."""
        if id(value) not in self.names:
            hint = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in hint)
            self.names[id(value)] = f"_{len(self.names) + 1}_{hint}"
            self.namespace[self.names[id(value)]] = value
        return self.names[id(value)]

    def _spell(self, value: Any) -> str:
        if isinstance(value, Node):
            return value.name
        if value is None or type(value) in (bool, int, str):
            return repr(value)
        if isinstance(value, list):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(f'{self._spell(each)}, ' for each in value)})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self._spell(key)}: {self._spell(each)}' for key, each in value.items())}}}"
        if isinstance(value, slice):
            return f"{self._global(slice, 'slice')}{self._spell((value.start, value.stop, value.step))}"
        return self._global(value)

    def write(self, step: Node | Region) -> None:
        """Views, numbers and constants are written when a step first reads them."""
        stack = [step]
        while stack:
            top = stack[-1]
            _skip_reshapes(top, self.defined)
            missing = [operand for operand in operands_of(top) if operand not in self.defined]
            stack += reversed(missing)
            if not missing and stack.pop() not in self.defined:
                self.statements.append(self._region(top) if isinstance(top, Region) else self._node(top))
                self.defined.update(self.statements[-1].defines)

    def _region(self, region: Region) -> _Statement:
        function = jitted(region, self.options)
        arguments = [node.name for node in region.inputs]
        if not any(tensor.device == self.device for node in region.inputs for tensor in meta.tensors(node)):
            arguments.append(f"{self._global(torch.empty, 'empty')}(0, device={self._global(self.device)})")
        call = f"{self._global(function, f'fused_{function.__name__}')}({', '.join(arguments)})"
        return _Statement(f"[{_listed(region.outputs)}] = {call}", region.inputs, region.outputs)

    def _node(self, node: Node) -> _Statement:
        if node.op == "output":
            return _Statement(f"return {self._spell(node.args[0])}", node.all_input_nodes, [])
        if node.op == "get_attr":
            call = self._global(operator.attrgetter(node.target)(self.module))
        elif meta.is_getitem(node):
            call = f"{self._spell(node.args[0])}[{self._spell(node.args[1])}]"
        else:
            # A library or a hook may lay a tensor out otherwise than its fake value says. A reader can take a copy.
            may_copy = node.target in _TO_A_SHAPE and _is_only_read(node)
            target = torch.reshape if may_copy else _QUICKER.get(node.target, node.target)
            function = self._global(target, str(node.target.__name__))
            named = [f"**{self._spell(node.kwargs)}"] if node.kwargs else []
            call = f"{function}({', '.join([*map(self._spell, node.args), *named])})"
            if _returns_a_false_view(node):
                call += ".detach()"
        return _Statement(f"{node.name} = {call}", node.all_input_nodes, [node])

    def source(self) -> str:
        live: set[Node] = set()
        lines: list[str] = []
        for statement in reversed(self.statements):
            dying = [node for node in (*statement.reads, *statement.defines) if node not in live]
            lines.append(f"{statement.text}; del {_listed(dying)}" if dying and lines else statement.text)
            live.update(statement.reads)
        return "def run(_0):\n" + "".join(f"    {line}\n" for line in reversed(lines))


def _is_view(node: Node) -> bool:
    return node.target in _TO_A_SHAPE or getattr(node.target, "is_view", False)


def _is_only_read(node: Node) -> bool:
    """Whether no view of the node is returned or written."""
    views = [user for user in node.users if _is_view(user) or meta.is_getitem(user)]
    is_shared = any(user.op == "output" or written_storages(user) for user in node.users)
    return not is_shared and all(map(_is_only_read, views))


def _returns_a_false_view(node: Node) -> bool:
    """Whether a result is a view here but not in eager. Autograd would not let the caller update it in place."""
    was_view = getattr(node.meta.get("original_aten"), "is_view", True) and node.target is not aten._unsafe_view.default
    return _is_view(node) and not was_view and any(user.op == "output" for user in node.users)


def _skip_reshapes(step: Node | Region, defined: set[Node]) -> None:
    """Makes `x.view(a).view(b)` read `x` directly, unless the first view has been written already."""
    while isinstance(step, Node) and step.target in _TO_A_SHAPE:
        operand = step.args[0]
        if operand in defined or operand.target not in _TO_A_SHAPE:
            return
        step.update_arg(0, operand.args[0])


def _listed(nodes: list[Node]) -> str:
    return ", ".join(node.name for node in nodes)
