"""The liberties that `math=` allows. They are taken before the graph is cut, so results never depend on fusion."""

from collections import Counter
from collections.abc import Callable
from math import inf
from typing import Literal

from attrs import evolve

from nvfpy.graph.nodes import Concat, Constant, Elementwise, Gather, Graph, Node, Reduce, Result, Scan, Update, View
from nvfpy.ir.combiners import sum_of_products
from nvfpy.ir.ops import APPROXIMATIONS, OPS

Math = Literal["default", "strict", "fast"]


def rewrite_nodes(graph: Graph, rule: Callable[[Node, Node], Node | None]) -> Graph:
    """Rebuild the graph. `rule` gets each old node and its copy with new operands, and returns None to keep that."""
    new: dict[Node, Node] = {}
    for old in graph.nodes:
        operands = tuple([new[operand] for operand in old.operands])
        node = old if operands == old.operands else evolve(old, operands=operands)
        new[old] = rule(old, node) or node
    outputs = tuple(evolve(output, node=new.get(output.node, output.node)) for output in graph.outputs)
    return Graph(graph.name, graph.inputs, outputs)


def apply_math_mode(graph: Graph, math: Math) -> Graph:
    if math == "strict":
        return graph
    exact = _need_full_precision(graph) if math == "default" else set()
    uses = Counter([operand for node in graph.nodes for operand in node.operands])
    uses.update(output.node for output in graph.outputs)

    def cheapen(old: Node, node: Node) -> Node | None:
        if node.dtype.kind != "f":
            return None
        if isinstance(node, Reduce) and node.combiner.family == "sum":
            terms = old.operands[0]
            if uses[terms] == 1 and (not isinstance(terms, View) or uses[terms.operands[0]] == 1):
                return _contract_sum(node)
        if not isinstance(node, Elementwise):
            return None
        cheaper = APPROXIMATIONS.get(node.dtype, {}).get(node.op)
        if cheaper and old not in exact:
            never_tiny = node.op.name == "divide" and _lower_bound(node.operands[1]) >= 2.0**-100
            return evolve(node, op=OPS["divide_by_positive"] if never_tiny else cheaper)
        if node.op.name in ("add", "subtract"):
            for side in (1, 0):
                product = node.operands[side]
                if isinstance(product, Elementwise) and product.op.name == "multiply" and uses[old.operands[side]] == 1:
                    return _contract(node, side)
        return None

    return rewrite_nodes(graph, cheapen)


def _lower_bound(node: Node, depth: int = 8) -> float:
    """A number that no element is below, as the 1 of a sigmoid's 1 + exp(-x). Elements may still be NaN."""
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, View):
        return _lower_bound(node.operands[0], depth)
    if not isinstance(node, Elementwise) or node.dtype.kind != "f" or not depth:
        return -inf
    name, operands = node.op.name.removesuffix("_approx"), node.operands
    if name in ("exp", "abs", "sqrt") or (name == "multiply" and operands[0] is operands[1]):
        return 0
    if name == "add" or (name == "fma" and operands[0] is operands[1]):
        bounds = [_lower_bound(term, depth - 1) for term in (operands if name == "add" else operands[2:])]
        return max(bounds) if all(bound >= 0 for bound in bounds) else -inf
    if name == "cast":  # Rounding keeps order, and every dtype holds 0 and 1.
        bound = _lower_bound(operands[0], depth - 1)
        return 1 if bound >= 1 else 0 if bound >= 0 else -inf
    return -inf


def _contract(total: Elementwise, side: int) -> Node:
    def negative(node: Node) -> Node:
        return Elementwise(node.shape, node.dtype, (node,), total.origin._replace(name=""), OPS["negative"])

    (a, b), other = total.operands[side].operands, total.operands[1 - side]
    if total.op.name == "subtract":
        a, other = (negative(a), other) if side else (a, negative(other))
    return evolve(total, op=OPS["fma"], operands=(a, b, other))


def _contract_sum(total: Reduce) -> Node | None:
    (terms,) = total.operands
    product = terms.operands[0] if isinstance(terms, View) else terms
    if not isinstance(product, Elementwise) or product.op.name != "multiply":
        return None
    if not all(factor.shape for factor in product.operands):
        return None
    factors = [factor if terms is product else evolve(terms, operands=(factor,)) for factor in product.operands]
    return evolve(total, operands=tuple(factors), combiner=sum_of_products(total.dtype))


def _need_full_precision(graph: Graph) -> set[Node]:
    """The nodes that reach a wide output, or pass through a jump, without first being rounded to a narrow float."""
    exact = {output.node for output in graph.outputs}
    for node in reversed(graph.nodes):
        if isinstance(node, Elementwise):
            smooth = node.op.continuous and node.dtype.kind == "f"
        elif isinstance(node, Reduce | Scan):
            smooth = node.combiner.continuous
        else:
            smooth = isinstance(node, View | Concat | Update | Gather | Result)
        if not smooth or (node in exact and not node.dtype.is_narrow_float):
            exact.update(node.operands)
    return exact
