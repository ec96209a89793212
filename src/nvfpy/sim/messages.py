"""Stores to another block of the cluster that count their bytes on its mbarrier."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nvfpy.ir.bulk import MbarrierWait
from nvfpy.ir.kernel import Statement, Store
from nvfpy.sim.memory import Memory
from nvfpy.sim.tensor_cores import TensorCores
from nvfpy.sim.threads import Launch


class Messages(TensorCores):
    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        super().__init__(launch, first_block, blocks)
        self.sent: list[tuple[Memory, np.ndarray]] = []  # In this exchange,
        self.delivered: list[tuple[Memory, np.ndarray]] = []  # and in the one before.

    def store(self, store: Store) -> None:
        super().store(store)
        if store.barrier is None or self.idle:
            return
        memory, at = self.locate(store.target, rank=store.rank)
        memory.hold(at, 1, readable=False)
        self.sent.append((memory, at))
        ranks = np.broadcast_to(self.value(store.rank), self.size)  # type: ignore[arg-type]
        receivers = [self._mbarrier(place, int(ranks[thread])) for thread, place in self._places(store.barrier)]
        for barrier in {id(each): each for each in receivers}.values():
            barrier.incoming.append((barrier.phase, memory, at[[each is barrier for each in receivers]]))
        for barrier in receivers:
            barrier.missing_bytes -= memory.data.itemsize
            barrier.advance()

    def mbarrier_wait(self, wait: MbarrierWait) -> Iterator[Statement]:
        yield from super().mbarrier_wait(wait)
        if self.sent:  # Whoever has sent is done with the messages before.
            for memory, at in self.delivered:
                memory.forget_accesses(at)
            self.sent, self.delivered = [], self.sent
