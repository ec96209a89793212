"""The liberties that `math=` allows. They are taken before the graph is cut, so results never depend on fusion."""

from collections import Counter
from collections.abc import Container
from itertools import permutations
from math import inf
from typing import Literal

from attrs import evolve

from nvfpy.graph.matmuls import as_dot, before_widening
from nvfpy.graph.nodes import (
    Concat,
    Constant,
    Elementwise,
    Gather,
    Graph,
    Node,
    Reduce,
    Result,
    Scan,
    Update,
    View,
    is_op,
    rewrite_nodes,
    without_views,
)
from nvfpy.graph.rewrites.halves import in_half_precision
from nvfpy.scalar.combiners import sum_of_products
from nvfpy.scalar.ops import APPROXIMATIONS, OPS

Math = Literal["default", "strict", "fast"]


def apply_math_mode(graph: Graph, math: Math) -> Graph:
    if math == "strict":
        return graph
    uses = _count_uses(graph)
    exact = need_full_precision(graph, math)

    def cheapen(old: Node, node: Node) -> Node | None:
        if node.dtype.kind != "f":
            return None
        if isinstance(node, Reduce) and node.combiner.family == "sum":
            terms = old.operands[0]
            if uses[terms] == 1 and (not isinstance(terms, View) or uses[terms.operands[0]] == 1):
                return _contract_sum(node, is_exact=old in exact)
        if not isinstance(node, Elementwise):
            return None
        if narrow := in_half_precision(node):
            return narrow
        cheaper = APPROXIMATIONS.get(node.dtype, {}).get(node.op)
        if cheaper and old not in exact:
            return _cheaper_division(node) if node.op.name == "divide" else evolve(node, op=cheaper)
        if node.op.name in ("add", "subtract"):
            for side in (1, 0):
                term, is_private = node.operands[side], uses[old.operands[side]] == 1
                if is_private and is_op(term, "multiply"):
                    return _contract(node, side)
                if is_private and is_op(term, "tanh_approx") and _equals(node.operands[1 - side], 1):
                    rough = evolve(term, op=OPS["tanh_beside_one"])  # type: ignore[call-arg]
                    return evolve(node, operands=tuple(rough if each is term else each for each in node.operands))
        return None

    return rewrite_nodes(graph, cheapen)


def _equals(node: Node, number: float) -> bool:
    return isinstance(constant := without_views(node), Constant) and constant.value == number


def _cheaper_division(quotient: Elementwise) -> Node:
    dividend, divisor = quotient.operands
    for power, one in permutations(divisor.operands) if is_op(divisor, "add") else ():
        if is_op(power, "exp_approx") and _equals(one, 1) and power.shape == quotient.shape:
            share = evolve(quotient, op=OPS["falling_sigmoid"], operands=power.operands)
            return share if _equals(dividend, 1) else evolve(quotient, op=OPS["multiply"], operands=(dividend, share))
    return evolve(quotient, op=OPS["divide_by_positive" if _is_never_tiny(divisor) else "divide_approx"])


def _is_never_tiny(node: Node) -> bool:
    """Whether no element lies between 0 and 2**-100 in size."""
    node = without_views(node)
    if is_op(node, "add") and isinstance(total := node.operands[0], Result):  # As the online softmax leaves its sum.
        joint, rest = total.operands[0], node.operands[1]
        if isinstance(joint, Reduce) and joint.combiner.sweeps and total.part == 1 and is_op(rest, "subtract"):
            return rest.operands[0] is rest.operands[1]
    return is_op(node, "sqrt", "sqrt_approx") or _lower_bound(node) >= 2.0**-100


def _lower_bound(node: Node, depth: int = 8) -> float:
    """A number that no element is below, as the 1 of a sigmoid's 1 + exp(-x). Elements may still be NaN."""
    if isinstance(node, Constant):
        return node.value
    if isinstance(node, View):
        return _lower_bound(node.operands[0], depth)
    if not isinstance(node, Elementwise) or node.dtype.kind != "f" or not depth:
        return -inf
    name, operands = node.op.name.removesuffix("_approx").removeprefix("half_"), node.operands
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


def _contract_sum(total: Reduce, is_exact: bool) -> Node | None:
    """One fused multiply-add for each term. Unless the sum must be exact, float8 may go to the tensor cores."""
    dot = as_dot(total)
    if dot and not is_exact and all(before_widening(each).dtype.is_float8 for each in dot.operands):
        return evolve(dot, combiner=sum_of_products(dot.dtype, may_be_rough=True))
    return dot


def is_kink(choice: Node) -> bool:
    """Whether a `where` picks one of the two values that it compares, as in a ReLU, and so makes no jump."""
    if not is_op(choice, "where") or not is_op(choice.operands[0], "less", "less_equal") or choice.dtype.kind != "f":
        return False
    test, *sides = choice.operands

    def same(a: Node, b: Node) -> bool:
        return a is b or (_equals(a, 0) and _equals(b, 0))

    return any(all(map(same, order, test.operands)) for order in permutations(sides))


def _count_uses(graph: Graph) -> Counter[Node]:
    uses = Counter([operand for node in graph.nodes for operand in node.operands])
    uses.update(output.node for output in graph.outputs)
    return uses


def need_full_precision(graph: Graph, math: Math, apart_from: Container[Node] = ()) -> set[Node]:
    """By default, the nodes that reach a wide output, or a jump, before rounding to 16 bits; and all that feed float8.

    One step of a float8 is 12% or more, so even a rare change in a 16-bit value on the way to it would show.
    """
    if math != "default":
        return set(graph.nodes if math == "strict" else ())
    exact, uses = {output.node for output in graph.outputs if not output.is_saved}, _count_uses(graph)
    kinks: Counter[Node] = Counter()
    quantised: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in quantised or (node.dtype.kind == "f" and node.dtype.itemsize == 1):
            quantised.update(node.operands)
        if isinstance(node, Elementwise):
            smooth = (node.op.continuous and node.dtype.kind == "f") or kinks[node] == uses[node]
            if is_kink(node):
                kinks[node.operands[0]] += 1
        elif isinstance(node, Reduce | Scan):
            smooth = node.combiner.continuous
        else:
            smooth = isinstance(node, View | Concat | Update | Gather | Result)
        if node not in apart_from and (not smooth or (node in exact and not node.dtype.is_narrow_float)):
            exact.update(node.operands)
    return exact | quantised
