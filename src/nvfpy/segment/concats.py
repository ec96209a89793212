"""Decides how a concatenation of many pieces is written.

A wide piece gets a stage of its own. Narrow pieces would each write parts of sectors that way, so neighbours share a
stage, whose blocks *assemble* whole rows in shared memory.
"""

from math import prod

from nvfpy.gpu import Gpu
from nvfpy.graph.nodes import Concat, Node


def row_lengths(node: Concat) -> tuple[int, ...]:
    """The elements that each piece adds to a row, which runs from the joined axis to the last."""
    return tuple([prod(piece.shape[node.axis :]) for piece in node.operands])


def is_assembled(node: Concat, gpu: Gpu) -> bool:
    tuning, count = gpu.tuning.concats, len(node.operands)
    row_bytes = prod(node.shape[node.axis :]) * node.dtype.itemsize
    is_narrow = row_bytes <= min(count * tuning.narrow_bytes, tuning.max_row_bytes)
    is_many = gpu.tuning.fusion_roots.max_inlined_pieces < count <= tuning.max_arrays
    return is_narrow and is_many and node.size >= tuning.min_elements


def strips(node: Concat, gpu: Gpu) -> list[Node]:
    """The pieces, with each run of narrow neighbours that one stage can assemble joined into a new node."""
    tuning = gpu.tuning.concats
    runs: list[list[Node]] = []
    room = 0
    for piece, length in zip(node.operands, row_lengths(node)):
        if length * node.dtype.itemsize > room or len(runs[-1]) == tuning.max_arrays:
            runs.append([])
            room = tuning.max_row_bytes
        runs[-1].append(piece)
        room -= length * node.dtype.itemsize
    found: list[Node] = []
    for run in runs:
        shape = list(node.shape)
        shape[node.axis] = sum(piece.shape[node.axis] for piece in run)
        strip = Concat(tuple(shape), node.dtype, tuple(run), node.origin, node.axis)
        found += [strip] if is_assembled(strip, gpu) else run
    return found
