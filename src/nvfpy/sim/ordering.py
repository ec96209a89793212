"""Which earlier accesses a thread is ordered after. Only barriers and release-acquire chains count, never lockstep."""

from __future__ import annotations

import numpy as np

NOBODY = -1
MANY_BLOCKS = -2

# What a thread has seen: for a block, all accesses before an epoch; for a thread (keyed -1 - id), its own likewise.
Clock = dict[int, int]


def _join(clock: Clock, other: Clock) -> None:
    for key, epoch in other.items():
        if clock.get(key, -1) < epoch:
            clock[key] = epoch


class Ordering:
    """An access is stamped with its thread, numbered through the grid, and its block's epoch: the barriers so far.

    Several readers of one element are remembered as an extra thread of their block, or as `MANY_BLOCKS`.
    """

    def __init__(self, blocks: int, threads: int, cluster: int) -> None:
        self.slots, self.cluster = threads + 1, cluster
        self.epoch = np.zeros(blocks, np.int32)
        self.cluster_epoch = np.zeros(blocks, np.int32)  # The epoch that the last cluster barrier began.
        self._of_block: dict[int, Clock] = {}
        self._of_thread: dict[int, dict[int, Clock]] = {}  # By block: acquired, but not yet passed on by a barrier.
        self._released: dict[tuple, Clock] = {}

    def barrier(self, blocks: np.ndarray, whole_cluster: bool) -> None:
        self.epoch[blocks] += 1
        if whole_cluster:
            self.cluster_epoch[blocks] = self.epoch[blocks]
        for block in self._of_thread.keys() & blocks.tolist() if self._of_thread else ():
            for clock in self._of_thread.pop(block).values():
                _join(self._of_block.setdefault(block, {}), clock)

    def release(self, thread: int, place: tuple) -> None:
        block = thread // self.slots
        epoch, clock = int(self.epoch[block]), self._released.setdefault(place, {})
        _join(clock, {block: epoch, -1 - thread: epoch + 1})
        _join(clock, self._of_block.get(block, {}))
        _join(clock, self._of_thread.get(block, {}).get(thread, {}))

    def acquire(self, thread: int, place: tuple) -> None:
        own = self._of_thread.setdefault(thread // self.slots, {}).setdefault(thread, {})
        _join(own, self._released.get(place, {}))

    def first_unordered(self, threads: np.ndarray, earlier: np.ndarray, epochs: np.ndarray) -> int | None:
        """The position of a thread that is not ordered after the access stamped (`earlier`, `epochs`), if any."""
        suspects = np.flatnonzero((earlier != NOBODY) & (earlier != threads))
        if not len(suspects):
            return None
        threads, earlier, epochs = threads[suspects], earlier[suspects], epochs[suspects]
        own, other = threads // self.slots, earlier // self.slots
        fine = (own == other) & (epochs < self.epoch[own])
        if self.cluster > 1:
            neighbours = (own // self.cluster == other // self.cluster) | (earlier == MANY_BLOCKS)
            fine |= neighbours & (epochs < self.cluster_epoch[np.where(earlier == MANY_BLOCKS, own, other)])
        for position in np.flatnonzero(~fine).tolist():
            if not self._has_acquired(int(threads[position]), int(earlier[position]), int(epochs[position])):
                return int(suspects[position])
        return None

    def _has_acquired(self, thread: int, earlier: int, epoch: int) -> bool:
        block = thread // self.slots
        clocks = self._of_block.get(block, {}), self._of_thread.get(block, {}).get(thread, {})
        keys = earlier // self.slots, -1 - earlier
        return earlier >= 0 and any(clock.get(key, -1) > epoch for clock in clocks for key in keys)

    def describe(self, thread: int) -> str:
        if thread == MANY_BLOCKS:
            return "threads of several blocks"
        block, lane = divmod(int(thread), self.slots)
        return f"{'several threads' if lane == self.slots - 1 else f'thread {lane}'} of block {block}"
