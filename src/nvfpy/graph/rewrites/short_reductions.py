"""Spells out a short reduction that feeds a longer one, so that the two need no array between them.

In an N-body force or a nearest-centre search, that array would hold one distance for every pair.
"""

from collections import defaultdict

from nvfpy.gpu import Gpu
from nvfpy.graph.builder import Builder
from nvfpy.graph.matmuls import computed_in_nests
from nvfpy.graph.nodes import Elementwise, Graph, Node, Reduce, Result, View, rewrite_nodes, row_major


def unroll_short_reductions(graph: Graph, gpu: Gpu) -> Graph:
    always, of_pairs = gpu.tuning.rewrites.unrolled_length, gpu.tuning.rewrites.unrolled_length_of_pairs
    if not any(isinstance(node, Reduce) and node.length <= of_pairs for node in graph.nodes):
        return graph
    largest_source, longest_user = _largest_sources(graph), _longest_users(graph)
    states: dict[Node, list[Node]] = {}
    in_nests = computed_in_nests(graph.nodes)

    def rule(old: Node, node: Node) -> Node | None:
        if isinstance(node, Reduce) and longest_user[old] > 1 and in_nests.isdisjoint((old, *old.operands)):
            expands = old.size > max(largest_source[operand] for operand in old.operands)
            if node.length <= (of_pairs if expands else always * (longest_user[old] > of_pairs)):
                states[old] = _unrolled(node)
        return states[old.operands[0]][old.part] if isinstance(old, Result) and old.operands[0] in states else None

    return rewrite_nodes(graph, rule)


def _largest_sources(graph: Graph) -> dict[Node, int]:
    sizes: dict[Node, int] = {}
    for node in graph.nodes:
        passes_on = isinstance(node, Elementwise | View)
        sizes[node] = max(sizes[operand] for operand in node.operands) if passes_on else node.size
    return sizes


def _longest_users(graph: Graph) -> dict[Node, int]:
    """The length of the longest reduction that each node reaches through elementwise ops and views."""
    lengths: dict[Node, int] = defaultdict(int)
    for node in reversed(graph.nodes):
        if isinstance(node, Reduce | Elementwise | View | Result):
            length = node.length if isinstance(node, Reduce) else lengths[node]
            lengths.update({operand: max(lengths[operand], length) for operand in node.operands})
    return lengths


def _unrolled(node: Reduce) -> list[Node]:
    builder = Builder(lambda: node.origin)
    strides = tuple(stride * node.length for stride in row_major(node.shape))
    state = [builder.constant(start.value, start.dtype, literal=True) for start in node.combiner.identity]
    for position in range(node.length):
        elements = [builder.view(operand, node.shape, strides, position) for operand in node.operands]
        state = builder.inline(node.combiner.step, [*state, *elements])
    return [builder.broadcast(part, node.shape) for part in state]
