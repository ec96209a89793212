"""How much one kernel may take on. The heuristics promise a schedule for whatever stays within these."""

from nvfpy.gpu import Gpu

MAX_OPS = 1000
MAX_ANCHORS = 48
MAX_ARRAYS = 48

ON_CHIP_ELEMENTS = 1 << 15  # Of one row, in the registers of one block.
_SMALL = 1 << 16  # Elements that one block gets through in about the time of a launch.
_COLUMN_ACCUMULATORS = 1 << 15  # Half of the registers of a multiprocessor.


def rows_can_wait(rows: int, length: int, contiguous: bool, gpu: Gpu) -> bool:
    """Whether each row can stay with one block or cluster until its reduction is done, and still use the GPU well."""
    if rows * length <= _SMALL:
        return True
    together = 1 if contiguous else min(rows, 16)  # Strided rows share their sectors with their neighbours.
    on_chip = length * together <= ON_CHIP_ELEMENTS * gpu.max_cluster
    return on_chip or rows // together * gpu.max_cluster >= gpu.multiprocessors


def column_sums_fit(length: int, accumulators: int) -> bool:
    return length * max(accumulators, 2) <= _COLUMN_ACCUMULATORS
