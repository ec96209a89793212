"""Chooses the *fusion roots*: the nodes that are computed once, rather than inside each of their users.

A root reaches memory only if a user ends up in another stage, so one root too many is usually free. One too few means
recomputation, which can grow without bound: along a residual stream, or through stacked stencils or gathers.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nvfpy.gpu import Gpu
from nvfpy.graph.forms import in_memory
from nvfpy.graph.gathered_operands import gathered_operands
from nvfpy.graph.matmuls import computed_in_nests, computed_operand, is_free, tiled_operands
from nvfpy.graph.nodes import (
    Concat,
    Elementwise,
    Gather,
    Input,
    Node,
    Opaque,
    Reduce,
    Result,
    Scan,
    Scatter,
    Sort,
    Update,
    View,
)
from nvfpy.segment.costs import code_size, instructions


class _Context(NamedTuple):
    """One use of a node: by one root, at one index."""

    evaluations: int  # How many elements it computes,
    results: int  # and how many results those go into, which is fewer in a reduction.


class _Inlined(NamedTuple):
    """What computing a node takes, back to the nearest roots."""

    code_size: float
    instructions: float
    arrays: frozenset[Node]
    view_depth: int


def choose_roots(nodes: Sequence[Node], required: set[Node], assembled: set[Node], gpu: Gpu) -> set[Node]:
    """`nodes` is in dependence order. Inputs, reductions, scans, sorts and the operands of matmuls are roots too."""
    tuning = gpu.tuning.fusion_roots
    nested = computed_in_nests(nodes)
    roots = required | {n for n in nodes if isinstance(n, Input | Reduce | Scan | Sort | Result) and n not in nested}
    roots.update(assembled.intersection(nodes))
    in_matmuls: set[Node] = set()  # What a matmul computes or gathers for itself.
    for total in (node for node in nodes if type(node) is Reduce):
        gathered = gathered_operands(total, gpu)
        roots.update(array for each in tiled_operands(total, gpu) for array in gathered.get(each, (each,)))
        in_matmuls.update(gathered, computed_operand(total, gpu))
    contexts = _contexts(nodes, roots, assembled, gpu)
    users = Counter([operand for node in nodes for operand in _evaluated(node)])
    shares = {node: min(len(contexts[node]) / count, 1) for node, count in users.items()}
    tables = {node.operands[0] for node in nodes if type(node) is Gather and _is_worth_a_table(node, gpu)}
    tables |= _vectors_of(nested, gpu) - in_matmuls
    inlined: dict[Node, _Inlined] = {}
    for node in nodes:
        if node not in roots:
            own = inlined[node] = _inline(node, inlined, shares, gpu)
            is_too_large = len(own.arrays) > tuning.max_arrays or own.view_depth > tuning.max_view_depth
            is_too_large |= node in tables and len(own.arrays) > 1  # Each look-up would be several.
            is_cheap = not is_too_large and (is_free(node) or not _is_costly(node, own, contexts[node], gpu))
            if is_cheap or node in nested or (node in in_matmuls and not is_too_large):
                continue
            roots.add(node)
        elif node in assembled:
            arrays = frozenset().union(*[inlined[piece].arrays for piece in node.operands])
            if len(arrays) > gpu.tuning.concats.max_arrays:
                roots.update(piece for piece in node.operands if len(inlined[piece].arrays) > 1)
        inlined[node] = _Inlined(1, 1, frozenset((node,)), 0)
    return roots


def _vectors_of(nested: set[Node], gpu: Gpu) -> set[Node]:
    """What a nest has once for each row or column. Each array behind those takes registers beside the matmuls'."""
    found, least = set(), gpu.tuning.fusion_roots.min_nested_elements
    for user in (node for node in nested if type(node) is Elementwise and node.size >= least):
        for source in user.operands:
            while type(source) is View:
                source = source.operands[0]
            if source.dtype.kind == "f" and source.size * gpu.tuning.fusion_roots.min_nested_repeats <= user.size:
                found.add(source)
    return found


def _reindexes(node: Node) -> bool:
    """Whether the node wants its operands at other indices than its own."""
    return isinstance(node, Concat | Update | Gather) or (isinstance(node, View) and not node.is_reshape)


def _evaluated(node: Node) -> Sequence[Node]:
    """The operands, once for each index at which the node wants them: `x * x` evaluates x once, and `x[x]` twice."""
    if type(node) is Opaque:  # Copies bring its operands to memory.
        return ()
    return node.operands if isinstance(node, Gather | Concat) else list(dict.fromkeys(node.operands))


def _contexts(nodes: Sequence[Node], roots: set[Node], assembled: set[Node], gpu: Gpu) -> dict[Node, list[_Context]]:
    """The uses of each node. A node with several passes one on to its operands, as if it were a root."""
    wanted: dict[Node, dict[int, _Context]] = {node: {} for node in nodes}
    in_pieces: set[Node] = set()  # The nodes that are inlined into a concatenation.
    most = gpu.tuning.fusion_roots.max_contexts
    for node in reversed(nodes):
        uses = wanted[node]
        if isinstance(node, Sort | Scatter):  # Their work is that of the elements that they move.
            uses = {node.serial: _Context(node.operands[-1].size, node.operands[-1].size)}
        elif node in roots:
            uses = {node.serial: _Context(node.size * (node.length if type(node) is Reduce else 1), node.size)}
        elif len(uses) > most or (len(uses) > 1 and not is_free(node)):
            uses = {node.serial: _Context(*[max(node.size, *counts) for counts in zip(*uses.values())])}
        if type(node) is Concat or (node in in_pieces and node not in roots):
            in_pieces.update(node.operands)
        if not _reindexes(node):
            for operand in _evaluated(node):
                wanted[operand].update(uses)
            continue
        # One concatenation only adds up the code of its pieces, which is not worth a cut. Nested ones multiply it.
        apart = type(node) is Gather or (type(node) is Concat and node in in_pieces and node not in roots)
        # Assembled pieces that are stacked, and so need no masks, share what they have in common. Others repeat it.
        apart |= type(node) is Concat and node in assembled and node.shape[node.axis] > len(node.operands)
        for position, operand in enumerate(node.operands):
            if position and isinstance(node, Gather):  # Its indices are wanted at its own index.
                wanted[operand].update(uses)
                continue
            for key, use in uses.items():
                if isinstance(node, Concat | Update):
                    use = _Context(*[min(count, operand.size) for count in use])
                wanted[operand][hash((key, node.serial, position if apart else 0))] = use
    return {node: list(uses.values()) for node, uses in wanted.items()}


def _inline(node: Node, inlined: dict[Node, _Inlined], shares: dict[Node, float], gpu: Gpu) -> _Inlined:
    """Users in one context share one evaluation of an operand, so each is charged only its part, from `shares`."""
    size, cost, depth = float(code_size(node, gpu)), float(instructions(node, gpu)), 0
    arrays: frozenset[Node] = frozenset()
    for operand in _evaluated(node):
        part, share = inlined[operand], shares[operand]
        size, cost = size + part.code_size * share, cost + part.instructions * share
        depth = max(depth, part.view_depth)
        arrays = arrays | part.arrays if arrays else part.arrays
    if _reindexes(node):
        shifts = not isinstance(node, View) or node.size <= node.operands[0].size
        cost, depth = cost + (1 if arrays else 0), depth + shifts
    return _Inlined(size, cost, arrays, depth)


def _repeats(uses: int, node: Node, gpu: Gpu) -> bool:
    """Whether so many uses of the node's elements could pay for a kernel that stores it."""
    tuning = gpu.tuning.fusion_roots
    return uses >= max(tuning.min_broadcast * node.size, tuning.min_broadcast_elements)


def _is_worth_a_table(gather: Gather, gpu: Gpu) -> bool:
    """Whether a gather repeats its source's elements, or takes most of them from far apart, each in its own sector."""
    tuning, (source, *indices) = gpu.tuning.fusion_roots, gather.operands
    if _repeats(gather.size, source, gpu):
        return True
    if gather.size < max(tuning.min_broadcast_elements, source.size // 2):
        return False
    last = max(axis for axis, extent in enumerate(gather.shape) if extent > 1)
    return any(
        last in in_memory(index)[0]
        and extent > tuning.few_choices
        and extent * abs(stride) * source.dtype.itemsize > tuning.near_bytes
        for index, (extent, stride) in zip(indices, gather.picks)
    )


def _is_costly(node: Node, own: _Inlined, contexts: list[_Context], gpu: Gpu) -> bool:
    """Whether computing the node in each of its contexts costs more than storing it would."""
    tuning = gpu.tuning.fusion_roots
    is_dear = own.instructions >= tuning.min_broadcast_cost and node.size > 1
    if is_dear and any(_repeats(context.results, node, gpu) for context in contexts):
        return True
    if len(contexts) < 2 or not node.operands:
        return False
    evaluations = sum(context.evaluations for context in contexts)
    times = min(len(contexts), evaluations / node.size)  # Slices that share no element repeat no work.
    read = sum(min(array.size, node.size) * array.dtype.itemsize for array in own.arrays)
    stored = node.size * node.dtype.itemsize
    around = sum(array.size for array in own.arrays) + sum(context.results for context in contexts)
    is_all_pairs = node.size >= max(tuning.min_pairs, tuning.min_expansion * around)
    most = tuning.max_repeated_cost_of_pairs if is_all_pairs else tuning.max_repeated_cost
    moves_more = (times - 1) * read > (times + 1) * stored and node.size > 1  # One number is not worth a launch.
    if moves_more or (times - 1) * own.instructions > most:
        return True
    return len(contexts) * own.code_size > tuning.max_repeated_size
