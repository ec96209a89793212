"""Decides how a concatenation that is not inlined is written.

A wide piece gets a stage of its own. Narrow pieces would each write parts of sectors that way, so neighbours share a
stage, whose blocks *assemble* whole rows in shared memory.
"""

from math import prod

from nvfpy.gpu import SECTOR_BYTES, Gpu
from nvfpy.graph.nodes import Concat, Graph, Node, Output, collapse, without_reshapes


def row_lengths(node: Concat) -> tuple[int, ...]:
    """The elements that each piece adds to a row, which runs from the joined axis to the last."""
    return tuple([prod(piece.shape[node.axis :]) for piece in node.operands])


def assembled(graph: Graph, gpu: Gpu) -> set[Node]:
    """The concatenations that one stage assembles. Those of few pieces must be results that nothing else uses."""
    tuning, most = gpu.tuning.concats, gpu.tuning.fusion_roots.max_inlined_pieces
    found = [node for node in graph.nodes if type(node) is Concat and _can_assemble(node, gpu)]
    if not found:
        return set()
    used = {operand for node in graph.nodes for operand in node.operands}
    permuted = {without_reshapes(each.node) for each in graph.outputs if not _is_row_major(each)}

    def gains(node: Concat) -> bool:
        is_short = len(node.operands) >= tuning.min_pieces and sum(row_lengths(node)) <= tuning.max_inlined_length
        return len(node.operands) > most or (is_short and node not in used and node.size >= tuning.min_inlined_elements)

    return {node for node in found if gains(node) and node not in permuted}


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
