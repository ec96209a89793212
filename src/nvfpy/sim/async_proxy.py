"""What TMA and `wgmma` share, as the async proxy: swizzled addresses, commit groups and the proxy fence."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nvfpy.ir import kernel as ir
from nvfpy.ir.bulk import ProxyFence
from nvfpy.scalar.expr import Ref, constant
from nvfpy.sim.accesses import Accesses
from nvfpy.sim.memory import Fault, Memory
from nvfpy.sim.threads import Launch


class _Work(NamedTuple):
    """Work that one thread, or each of several warp groups, has started. `finish` takes those that have waited."""

    kind: str
    thread: np.ndarray
    group: np.ndarray
    running: np.ndarray
    finish: Callable[[np.ndarray], None]


class AsyncProxy(Accesses):
    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        super().__init__(launch, first_block, blocks)
        self.started: list[_Work] = []
        self.groups = {kind: np.zeros(self.size, np.int32) for kind in ("bulk", "matrix")}

    def require_feature(self, feature: bool, what: str) -> None:
        if not feature:
            raise Fault(f"{self.gpu.arch} has no {what}")

    def swizzled(self, ref: Ref, thread: np.ndarray, steps: np.ndarray, pitch: int) -> tuple[Memory, np.ndarray]:
        """Where the elements `steps` bytes past `ref` lie: a row for each thread. A pitch of 16 swizzles none."""
        buffer, itemsize = ref.buffer, ref.dtype.itemsize
        if buffer not in self.shared:
            self.require_unplaced(buffer)
            self.make_shared(buffer)
        base = self.addresses[buffer].start if buffer in self.addresses else 0
        start = base + np.broadcast_to(self.value(ref.offset), self.size)[thread] * itemsize
        if base % buffer.alignment or buffer.alignment < max(8 * pitch, 128) or (start % 16).any():
            raise Fault(f"{buffer.name} is not aligned for TMA or the tensor cores")
        address = start[:, None] + steps.ravel()
        at = ((address ^ (address >> 7 & pitch // 16 - 1) << 4) - base) // itemsize
        if at.min() < 0 or at.max() >= (size := constant(buffer.size)):
            raise Fault(f"out-of-bounds access to {buffer.name}")
        return self.shared[buffer], at + self.local_block[thread, None] * size

    def read_asynchronously(self, memory: Memory, at: np.ndarray, thread: np.ndarray) -> np.ndarray:
        """The proxy reads as an extra thread would: it needs a barrier after every write, even the issuing thread's."""
        proxy = self.block[thread] * self.ordering.slots + self.threads
        values = memory.read(at.ravel(), np.repeat(proxy, at.shape[1]), by_proxy=True)
        memory.require_fenced(at)
        if "async_waited" in self.launch.promises:
            memory.hold(at.ravel(), 1, readable=True)
        return values.reshape(at.shape)

    def release(self, memory: Memory, at: np.ndarray, thread: np.ndarray) -> None:
        """End a read. The race check takes it to have happened now, the latest that it can."""
        if "async_waited" in self.launch.promises:
            memory.hold(at.ravel(), -1, readable=True)
            proxy = self.block[thread] * self.ordering.slots + self.threads
            memory.read(at.ravel(), np.repeat(proxy, at.shape[1]), by_proxy=True)

    def start(self, kind: str, thread: np.ndarray, finish: Callable[[np.ndarray], None]) -> None:
        self.started.append(_Work(kind, thread, self.groups[kind][thread], np.ones(len(thread), bool), finish))

    def async_commit(self, commit: ir.AsyncCommit) -> None:
        if commit.kind == "copy":
            return super().async_commit(commit)
        self.groups[commit.kind] += 1 if self.active is None else self.active

    def async_wait(self, wait: ir.AsyncWait) -> None:
        if wait.kind == "copy":
            return super().async_wait(wait)
        for kind, thread, group, running, finish in self.started:
            due = running & (group < self.groups[kind][thread] - wait.pending)
            due &= self.active is None or self.active[thread]
            if kind == wait.kind and due.any():
                finish(due)
                running &= ~due
        self.started[:] = [work for work in self.started if work.running.any()]

    def proxy_fence(self, fence: ProxyFence) -> None:
        for memory in self.shared.values() if fence.of == "accesses" else ():
            memory.fence(self.of_active(self.ids))
