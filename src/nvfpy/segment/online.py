"""Finds sum(exp(x - max(x))) over rows too long to stay on chip, and takes both reductions in one pass."""

from attrs import evolve

from nvfpy.gpu import Gpu
from nvfpy.graph.nodes import Elementwise, Graph, Node, Reduce, Result, View, without_reshapes
from nvfpy.graph.rewrites import rewrite_nodes
from nvfpy.ir.combiners import Combiner, online_softmax
from nvfpy.ir.ops import OPS
from nvfpy.segment import forms, limits


def use_online_softmax(graph: Graph, gpu: Gpu) -> Graph:
    combiners: dict[Node, Combiner] = {}  # For each maximum that takes on a sum.
    maximum_of: dict[Node, Node] = {}
    for node in graph.nodes:
        if isinstance(node, Reduce) and node.combiner.family == "sum":
            strided = isinstance(without_reshapes(node.operands[0]), View)
            if not limits.stays_on_chip(node.size, node.length, not strided, gpu) and (found := _match(node)):
                maximum, combiner = found
                if combiners.setdefault(maximum, combiner) == combiner:
                    maximum_of[node] = maximum
    if not combiners:
        return graph
    joint: dict[Node, Node] = {}

    def rule(old: Node, node: Node) -> Node | None:
        if isinstance(node, Reduce) and old in combiners:
            joint[old] = evolve(node, combiner=combiners[old])
            return joint[old]
        if isinstance(old, Result) and old.operands[0] in maximum_of:
            return _sum_from(joint[maximum_of[old.operands[0]]], old)
        return None

    return rewrite_nodes(graph, rule)


def _sum_from(joint: Node, old: Node) -> Node:
    """The state's sum, made NaN where the maximum is infinite, since then x - max(x) is NaN somewhere."""
    top, total = (Result(old.shape, old.dtype, (joint,), old.origin, part) for part in range(2))
    zero_or_nan = Elementwise(old.shape, old.dtype, (top, top), old.origin, OPS["subtract"])
    return Elementwise(old.shape, old.dtype, (total, zero_or_nan), old.origin, OPS["add"])


def _match(total: Reduce) -> tuple[Reduce, Combiner] | None:
    row = forms.variable(0, total.size)
    element = forms.combine([(row, total.length), (forms.variable(1, total.length), 1)])
    power, at = _behind_views(total.operands[0], element)
    if not isinstance(power, Elementwise) or power.op.name not in ("exp", "exp_approx"):
        return None
    gap, at = _behind_views(power.operands[0], at)
    if not isinstance(gap, Elementwise) or gap.op.name != "subtract":
        return None
    values, top = (_behind_views(operand, at if operand.shape else forms.ORIGIN) for operand in gap.operands)
    maximum = top[0].operands[0] if isinstance(top[0], Result) and top[1] == row else None
    if not isinstance(maximum, Reduce) or maximum.combiner.family != "max":
        return None
    same_rows = (maximum.size, maximum.length) == (total.size, total.length)
    if same_rows and _behind_views(maximum.operands[0], element) == values:
        return maximum, online_softmax(total.dtype, power.op.name)
    return None


def _behind_views(node: Node, at: forms.Form) -> tuple[Node, forms.Form]:
    while isinstance(node, View):
        at = forms.through(at, node.dims, node.offset)
        node = node.operands[0]
    return node, at
