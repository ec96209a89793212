"""Decides how each concatenation is written.

A few pieces are inlined into their users, as masked loads. Of many, each wide piece gets a stage of its own. Narrow
pieces would write parts of sectors that way, so neighbours share a stage, whose blocks *assemble* whole rows in shared
memory.
"""

from math import prod

from nvfpy.gpu import SECTOR_BYTES, Gpu
from nvfpy.graph.nodes import Concat, Graph, Node, Output, collapse, without_reshapes


def row_lengths(node: Concat) -> tuple[int, ...]:
    """The elements that each piece adds to a row, which runs from the joined axis to the last."""
    return tuple([prod(piece.shape[node.axis :]) for piece in node.operands])


def choose_ways(graph: Graph, gpu: Gpu) -> tuple[set[Node], set[Node]]:
    """The concatenations that one stage assembles, and those that are written piece by piece. The rest are inlined."""
    tuning, most = gpu.tuning.concats, gpu.tuning.fusion_roots.max_inlined_pieces
    assembled: set[Node] = set()
    piecewise: set[Node] = set()
    concats = [node for node in graph.nodes if type(node) is Concat]
    if not (concats := [node for node in concats if len(node.operands) > most or node.size >= tuning.min_few_elements]):
        return assembled, piecewise
    permuted = {without_reshapes(each.node) for each in graph.outputs if not _is_row_major(each)}
    # Nothing could fuse with these, so inlining them saves nothing.
    final = {each.node for each in graph.outputs if each.into is None} - permuted
    final -= {operand for node in graph.nodes for operand in node.operands}
    for node in concats:
        lengths = row_lengths(node)
        is_short = len(lengths) >= tuning.min_few_pieces and sum(lengths) <= tuning.max_few_length
        # Two masked loads cost less than a second launch. But those of a stack have no masks, and read everything.
        is_long = min(lengths) >= tuning.long_piece and (len(lengths) > 2 or node.shape[node.axis] == 2)
        if (len(lengths) > most or (node in final and is_short)) and node not in permuted and _can_assemble(node, gpu):
            assembled.add(node)
        elif len(lengths) > most or (node in final and is_long):
            piecewise.add(node)
    return assembled, piecewise


def _is_row_major(output: Output) -> bool:
    return not output.strides or collapse(output.node.shape, output.strides) == ((output.node.size, 1),)


def _can_assemble(node: Concat, gpu: Gpu) -> bool:
    tuning, lengths = gpu.tuning.concats, row_lengths(node)
    sizes = [length * node.dtype.itemsize for length in lengths]
    is_awkward = any(size % SECTOR_BYTES or size < tuning.min_aligned_bytes for size in sizes)
    fits = len(lengths) <= tuning.max_arrays and sum(lengths) <= tuning.max_row_length
    return is_awkward and fits and node.size >= tuning.min_elements


def strips(node: Concat, gpu: Gpu) -> list[Node]:
    """The pieces, with each run of narrow neighbours that one stage can assemble joined into a new node."""
    tuning = gpu.tuning.concats
    runs: list[list[Node]] = []
    room = 0
    for piece, length in zip(node.operands, row_lengths(node)):
        if length > room or len(runs[-1]) == tuning.max_arrays:
            runs.append([])
            room = tuning.max_row_length
        runs[-1].append(piece)
        room -= length
    found: list[Node] = []
    for run in runs:
        shape = list(node.shape)
        shape[node.axis] = sum(piece.shape[node.axis] for piece in run)
        strip = Concat(tuple(shape), node.dtype, tuple(run), node.origin, node.axis)
        is_many = len(run) > gpu.tuning.fusion_roots.max_inlined_pieces
        found += [strip] if is_many and _can_assemble(strip, gpu) else run
    return found
