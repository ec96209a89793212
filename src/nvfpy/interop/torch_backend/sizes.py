"""Computes the sizes of intermediate tensors from those of the arguments, so that none is stored to be measured."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch.fx import Graph

from nvfpy.interop.torch_backend import meta

SIZE_QUERIES = (torch.ops.aten.sym_size.int, torch.ops.aten.sym_numel.default)


def derive_sizes(graph: Graph) -> None:
    arguments = [node for node in graph.find_nodes(op="placeholder") if isinstance(meta.value(node), torch.SymInt)]
    known = {meta.value(node).node.expr: node for node in arguments}
    for node in graph.nodes:
        if node.target in SIZE_QUERIES and isinstance(meta.value(node), torch.SymInt):
            formula = meta.value(node).node.expr
            symbols = [formula] if formula in known else sorted(formula.free_symbols, key=str)
            if all(symbol in known for symbol in symbols):
                node.target, node.args = _evaluator(formula, symbols), tuple(known[symbol] for symbol in symbols)


def _evaluator(formula: Any, symbols: list[Any]) -> Callable[..., int]:
    @lru_cache(maxsize=1024)
    def size(*values: int) -> int:
        return int(formula.subs(dict(zip(symbols, values))))

    return size
