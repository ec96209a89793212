"""Decides how a concatenation of many pieces is written.

A wide piece gets a stage of its own. Narrow pieces would each write parts of sectors that way, so neighbours share a
stage, whose blocks *assemble* whole rows in shared memory.
"""

from math import prod

from nvfpy.gpu import SECTOR_BYTES, Gpu
from nvfpy.graph.nodes import Concat, Node


def row_lengths(node: Concat) -> tuple[int, ...]:
    """The elements that each piece adds to a row, which runs from the joined axis to the last."""
    return tuple([prod(piece.shape[node.axis :]) for piece in node.operands])


def is_assembled(node: Concat, gpu: Gpu) -> bool:
    tuning, lengths = gpu.tuning.concats, row_lengths(node)
    sizes = [length * node.dtype.itemsize for length in lengths]
    is_awkward = any(size % SECTOR_BYTES or size < tuning.min_aligned_bytes for size in sizes)
    is_many = gpu.tuning.fusion_roots.max_inlined_pieces < len(lengths) <= tuning.max_arrays
    return is_awkward and is_many and sum(lengths) <= tuning.max_row_length and node.size >= tuning.min_elements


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
        found += [strip] if is_assembled(strip, gpu) else run
    return found
