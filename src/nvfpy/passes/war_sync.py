"""Write after read: keep a thread from overwriting shared memory that others may still be reading.

    for row:                                 for row:
        store parts[warp] = total                barrier
        barrier                        ->        store parts[warp] = total
        part = load parts[lane]                  barrier
                                                 part = load parts[lane]

Nothing is added where another barrier already lies between the read and the next write, as in a softmax, whose two
exchanges protect each other.

TMA writes through another path than threads read by, so a tile that it fills again also needs a proxy fence.
"""

from nvfpy.ir.bulk import BulkCopy, ProxyFence
from nvfpy.ir.dependence import sources
from nvfpy.ir.kernel import KernelIR, Statement
from nvfpy.ir.matrices import GroupMma
from nvfpy.ir.traverse import walk
from nvfpy.passes.common.barriers import separate
from nvfpy.passes.common.dataflow import Hazard
from nvfpy.scalar.expr import Buffer


def war_sync(kernel: KernelIR) -> KernelIR:
    kernel = separate(kernel, first="reads", then="writes")
    filled = {each.target.buffer for each in walk(kernel) if isinstance(each, BulkCopy) and each.is_load}
    return _UnfencedReads(filled).protect(kernel)[0] if filled else kernel


class _UnfencedReads(Hazard[Buffer]):
    def __init__(self, filled: set[Buffer]) -> None:
        self.filled = filled

    def started_by(self, statement: Statement) -> set[Buffer]:
        by_threads = () if isinstance(statement, BulkCopy | GroupMma) else sources(statement)
        return self.filled.intersection(source.buffer for source in by_threads)

    def after(self, statement: Statement, tile: Buffer) -> Buffer | None:
        return None if isinstance(statement, ProxyFence) and statement.of == "accesses" else tile

    def conflicts(self, statement: Statement, tile: Buffer) -> bool:
        return isinstance(statement, BulkCopy) and statement.target.buffer is tile

    def synchronise(self, tiles: set[Buffer], preceding: list[Statement]) -> list[Statement]:
        return [ProxyFence()]
