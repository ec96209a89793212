"""Shared and global memory, with the last writer and reader of every element."""

from __future__ import annotations

import numpy as np

from nvfpy.sim.ordering import MANY_BLOCKS, NOBODY, Ordering

_FENCED = -2


class Fault(Exception):
    """A thread did something that a GPU might not survive. The interpreter adds which statement it was."""


class _Stamps:
    def __init__(self, size: int) -> None:
        self.thread = np.full(size, NOBODY, np.int64)
        self.epoch = np.zeros(size, np.int32)


class Memory:
    """`data` holds the elements from offset `low` on. If it is not `filled`, reading before writing is a fault."""

    def __init__(self, name: str, data: np.ndarray, filled: bool, low: int = 0) -> None:
        self.name, self.data, self.low = name, data, low
        self.written = None if filled else np.zeros(len(data), bool)
        self._busy: np.ndarray | None = None  # How many asynchronous copies use each element,
        self._incoming: np.ndarray | None = None  # and whether one is writing it.
        self._unfenced: np.ndarray | None = None  # The thread that wrote each element, until it has fenced that.
        self._just_read: np.ndarray | None = None  # Whether threads have read it since their last fence.
        self.watch(None)

    def watch(self, ordering: Ordering | None, reads: bool = True, by_block: bool = False) -> None:
        """Start a launch. With an ordering, look for races in it; `reads` says whether it loads from here.

        To tell that a write follows the reads of several blocks, they must be kept `by_block`, which costs more.
        """
        self._reads_of: dict[int, _Stamps] | None = {} if by_block else None
        self._ordering = ordering
        self._writes = _Stamps(len(self.data)) if ordering else None
        self._reads = _Stamps(len(self.data)) if ordering and reads else None
        self._updates: _Stamps | None = None  # By atomics.

    def _require_after(
        self, stamps: _Stamps | None, at: np.ndarray, threads: np.ndarray, verbs: tuple[str, str]
    ) -> None:
        if stamps is None or self._ordering is None:
            return
        earlier = stamps.thread[at]
        position = self._ordering.first_unordered(threads, earlier, stamps.epoch[at])
        if position is not None:
            now, before = map(self._ordering.describe, (threads[position], earlier[position]))
            raise Fault(f"race on {self.name}: {now} {verbs[0]} what {before} {verbs[1]}, with no barrier between")

    def read(self, at: np.ndarray, threads: np.ndarray, stamp: bool = True, by_proxy: bool = False) -> np.ndarray:
        self._require_free(self._incoming, at, "read")
        if self._just_read is not None and not by_proxy:
            self._just_read[at] = True
        self._require_after(self._writes, at, threads, ("reads", "wrote"))
        self._require_after(self._updates if stamp else None, at, threads, ("reads", "updated"))
        if self.written is not None and not self.written[at].all():
            raise Fault(f"uninitialised read of {self.name}[{at[~self.written[at]][0] + self.low}]")
        if self._reads is not None and self._ordering is not None and stamp:
            stamps = self._reads
            if self._reads_of is not None:  # Such blocks run one at a time.
                stamps = self._reads_of.setdefault(int(threads[0]) // self._ordering.slots, _Stamps(len(self.data)))
            self._stamp_reads(stamps, self._ordering, at, threads)
        return self.data[at]

    def start_update(self, at: np.ndarray, threads: np.ndarray) -> np.ndarray:
        """Read for an atomic, which races with loads and stores but not with other atomics."""
        if self._ordering is not None:
            self._require_after(self._reads, at, threads, ("updates", "read"))
            self._updates = self._updates or _Stamps(len(self.data))
            self._stamp_reads(self._updates, self._ordering, at, threads)
        return self.read(at, threads, stamp=False)

    @staticmethod
    def _stamp_reads(reads: _Stamps, ordering: Ordering, at: np.ndarray, threads: np.ndarray) -> None:
        slots = ordering.slots
        epochs, earlier = ordering.epoch[threads // slots], reads.thread[at]
        superseded = (earlier == NOBODY) | ((earlier // slots == threads // slots) & (reads.epoch[at] < epochs))
        reads.thread[at], reads.epoch[at] = threads, epochs
        # An element has company if an earlier reader still counts, or another lane's stamp won just now.
        rivals = np.where(superseded | (earlier == threads), reads.thread[at], earlier)
        shared = np.flatnonzero(rivals != threads)
        if len(shared):
            own = threads[shared] // slots
            reads.thread[at[shared]] = own * slots + slots - 1
            reads.thread[at[shared[rivals[shared] // slots != own]]] = MANY_BLOCKS

    def write(self, at: np.ndarray, values: np.ndarray, threads: np.ndarray, may_collide: bool = False) -> None:
        self._require_free(self._busy, at, "write")
        if self._writes is not None and self._ordering is not None and not may_collide:
            for reads in (self._reads, *(self._reads_of or {}).values()):
                self._require_after(reads, at, threads, ("overwrites", "read"))
                if reads is not None:
                    reads.thread[at] = NOBODY  # Whatever follows this write follows them.
            self._require_after(self._writes, at, threads, ("overwrites", "wrote"))
            self._writes.thread[at] = threads
            self._writes.epoch[at] = self._ordering.epoch[threads // self._ordering.slots]
            self._require_after(self._writes, at, threads, ("writes", "writes too"))
        self.data[at] = values
        if self.written is not None:
            self.written[at] = True
        if self._unfenced is not None:
            self._unfenced[at] = threads

    def fill(self, values: np.ndarray) -> None:
        """Write every element, between two launches."""
        self.data[:], self.written = values, None

    def watch_fences(self) -> None:
        """From now on, tell which writes TMA and the tensor cores can see, and which reads TMA could overtake."""
        self._unfenced, self._just_read = np.full(len(self.data), NOBODY, np.int64), np.zeros(len(self.data), bool)

    def fence(self, threads: np.ndarray) -> None:
        if self._unfenced is not None and self._just_read is not None and len(threads):
            self._unfenced[np.isin(self._unfenced, threads)] = _FENCED
            self._just_read[:] = False

    def pass_barrier(self) -> None:
        if self._unfenced is not None:
            self._unfenced[self._unfenced == _FENCED] = NOBODY

    def require_fenced(self, at: np.ndarray) -> None:
        if self._unfenced is not None and (self._unfenced[at] != NOBODY).any():
            raise Fault(f"asynchronous read of {self.name} without a proxy fence, then a barrier, after its writes")

    def require_reads_fenced(self, at: np.ndarray) -> None:
        if self._just_read is not None and self._just_read[at].any():
            raise Fault(f"TMA overwrites {self.name} without a proxy fence after threads have read it")

    def forget_accesses(self, at: np.ndarray) -> None:
        for stamps in filter(None, (self._reads, self._writes)):
            stamps.thread[at] = NOBODY

    def land(self, at: np.ndarray, seen_by: int | None) -> None:
        """A bulk load's elements have arrived, for one thread or for all of the block."""
        self.forget_accesses(at)
        if seen_by is not None:
            self.write(at, self.data[at], np.full(len(at), seen_by))
        if self._unfenced is not None:
            self._unfenced[at] = NOBODY

    def destroy(self, at: np.ndarray, threads: np.ndarray) -> None:
        """Another buffer at the same addresses is written."""
        self._require_free(self._busy, at, "write")
        self._require_after(self._reads, at, threads, ("reuses", "read"))
        self._require_after(self._writes, at, threads, ("reuses", "wrote"))
        if self.written is not None:
            self.written[at] = False

    def hold(self, at: np.ndarray, change: int, readable: bool) -> None:
        """Asynchronous copies start (1) or stop (-1) using these elements."""
        if self._busy is None or self._incoming is None:
            self._busy, self._incoming = np.zeros(len(self.data), np.int32), np.zeros(len(self.data), bool)
        np.add.at(self._busy, at, change)
        self._incoming[at] = change > 0 and not readable

    def _require_free(self, taken: np.ndarray | None, at: np.ndarray, verb: str) -> None:
        if taken is not None and len(held := at[taken[at] != 0]):
            raise Fault(f"{verb} of {self.name}[{held[0] + self.low}] while an asynchronous copy is still using it")
