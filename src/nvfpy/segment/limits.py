"""How much one kernel may take on. The heuristics promise a schedule for whatever stays within these."""

from nvfpy.gpu import VECTOR_BYTES, Gpu

MAX_OPS = 1000
MAX_ANCHORS = 48
MAX_ARRAYS = 48

ON_CHIP_ELEMENTS = 1 << 15  # Of one row, in the registers of one block.
MANY_SCRAPS = 1 << 23  # Elements. Moving fewer slowly costs less than another launch.
_SMALL = 1 << 16  # Elements that one block gets through in about the time of a launch.
_WIDE_STRIP = 256  # Columns. Reading narrower strips twice is slower than two kernels that read whole rows.
_COLUMN_ACCUMULATORS = 1 << 14  # For each block that a row is spread over.


def stays_on_chip(rows: int, length: int, contiguous: bool, gpu: Gpu) -> bool:
    together = 1 if contiguous else min(rows, 16)  # Strided rows share their sectors with their neighbours.
    return length * together <= ON_CHIP_ELEMENTS * gpu.max_cluster


def rows_can_wait(rows: int, length: int, contiguous: bool, gpu: Gpu) -> bool:
    """Whether each row can stay with one block or cluster until its reduction is done, and still use the GPU well."""
    if rows * length <= _SMALL:
        return True
    clusters = rows // (1 if contiguous else _WIDE_STRIP)
    return stays_on_chip(rows, length, contiguous, gpu) or clusters * gpu.max_cluster >= gpu.multiprocessors


def are_scraps(piece: int, length: int, itemsize: int) -> bool:
    """Whether a row is too long to share a warp with its neighbours, and its pieces suit no sector or wide vector."""
    return length >= 1024 and (piece * itemsize < 32 or (piece <= 64 and piece * itemsize % VECTOR_BYTES != 0))


def column_sums_fit(length: int, accumulators: int, gpu: Gpu) -> bool:
    return length * max(accumulators, 2) <= _COLUMN_ACCUMULATORS * max(gpu.max_cluster, 2)
