"""Bulk copies and mbarriers.

Each takes the worst timing: a load's bytes count as arrived at once, and its data only for those who have waited.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

import numpy as np
from attrs import define, field

from nvfpy.gpu import VECTOR_BYTES, WARP
from nvfpy.ir import bulk
from nvfpy.ir.kernel import Statement
from nvfpy.scalar.expr import Ref
from nvfpy.sim.async_proxy import AsyncProxy
from nvfpy.sim.memory import Fault, Memory
from nvfpy.sim.threads import Launch


@define
class _Mbarrier:
    count: int
    arrivals: int = 0
    missing_bytes: int = 0
    phase: int = 0
    warps: set[int] = field(factory=set)  # Those that have arrived in this phase,
    released_by: set[int] = field(factory=set)  # and in the one before.
    incoming: list[tuple[int, Memory, np.ndarray]] = field(factory=list)  # (phase, where) of loads not yet seen.

    def advance(self) -> None:
        if self.arrivals > self.count:
            raise Fault(f"more than {self.count} threads arrive in one phase of an mbarrier")
        if self.arrivals == self.count and not self.missing_bytes:
            self.arrivals, self.phase, self.released_by, self.warps = 0, self.phase + 1, self.warps, set()


class BulkCopies(AsyncProxy):
    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        super().__init__(launch, first_block, blocks)
        self.mbarriers: dict[tuple, _Mbarrier] = {}
        self.has_role = False
        self.awaited: set[tuple] = set()  # The mbarriers that some warps may still be about to test, until a barrier.
        self.follows: dict[int, set[int]] = {}  # By block: the warps whose arrival its producer last waited for.

    def _places(self, ref: Ref) -> Iterator[tuple[int, tuple]]:
        """Each active thread, and the mbarrier of its own block that it names."""
        self.require_feature(self.gpu.has_tma, "mbarriers for bulk copies")
        if not self.idle:
            threads, offsets = self.of_active(np.arange(self.size)), self.of_active(self.value(ref.offset))
            self.locate(ref)
            for thread, offset in zip(threads.tolist(), offsets.tolist()):
                yield thread, (ref.buffer, offset, thread // self.threads)

    def _mbarrier(self, place: tuple, rank: int | None = None) -> _Mbarrier:
        if rank is not None:
            if not self.cluster_has_started or not 0 <= rank < (cluster := self.launch.kernel.cluster):
                raise Fault("access to the shared memory of a block that is not known to be running")
            place = (*place[:2], place[2] - place[2] % cluster + rank)
        if place not in self.mbarriers:
            raise Fault(f"the mbarrier {place[0].name}[{place[1]}] is not initialised, or no longer")
        return self.mbarriers[place]

    def mbarrier_init(self, init: bulk.MbarrierInit) -> None:
        self.mbarriers.update({place: _Mbarrier(init.count) for _, place in self._places(init.barrier)})

    def mbarrier_invalidate(self, invalidate: bulk.MbarrierInvalidate) -> None:
        for _, place in self._places(invalidate.barrier):
            if (barrier := self._mbarrier(place)).arrivals or barrier.incoming:
                raise Fault("an mbarrier is invalidated while it is in use")
            del self.mbarriers[place]

    def mbarrier_arrive(self, arrive: bulk.MbarrierArrive) -> Iterator[Statement]:
        ranks = None if arrive.rank is None else np.broadcast_to(self.value(arrive.rank), self.size)
        for thread, place in self._places(arrive.barrier):
            barrier = self._mbarrier(place, None if ranks is None else int(ranks[thread]))
            barrier.arrivals += 1
            barrier.missing_bytes += arrive.expected
            barrier.warps.add(thread // WARP)
            barrier.advance()
        if arrive.frees:  # The producer goes first, in case this came too early.
            self.launch.waits_passed += 1
            yield arrive
            self.launch.waits_passed += 1

    def mbarrier_wait(self, wait: bulk.MbarrierWait) -> Iterator[Statement]:
        parities = np.broadcast_to(self.value(wait.parity), self.size)
        waiting: dict[tuple, list[int]] = {}
        for thread, place in self._places(wait.barrier):
            waiting.setdefault(place, []).append(thread)
        while any(self._mbarrier(place).phase % 2 in parities[own] for place, own in waiting.items()):
            yield wait
        self.launch.waits_passed += 1
        for place, threads in waiting.items():
            barrier = self._mbarrier(place)
            if self.has_role:
                self.follows[place[2]] = barrier.released_by
            elif len(threads) > WARP:
                self.awaited.add(place)
            for phase, memory, at in barrier.incoming:
                if phase < barrier.phase:
                    memory.hold(at, -1, readable=False)
                    memory.land(at, None if len(threads) == self.consumers else self.ids[threads[0]])
            barrier.incoming = [each for each in barrier.incoming if each[0] == barrier.phase]

    @property
    def consumers(self) -> int:
        return self.threads - self.launch.kernel.producer_threads

    def bulk_copy(self, copy: bulk.BulkCopy) -> None:
        self.require_feature(self.gpu.has_tma, "bulk copies")
        if self.idle:
            return
        thread = self.of_active(np.arange(self.size))
        tensor, where, inside = self._box(copy)
        line = copy.map.box[0] * tensor.data.itemsize
        steps = np.arange(where.shape[1]) * tensor.data.itemsize
        tile = copy.target if copy.is_load else copy.source
        memory, at = self.swizzled(tile, thread, steps, line if copy.map.swizzled else VECTOR_BYTES)
        if (self.of_active(self.value(tile.offset)) * tile.dtype.itemsize % 128).any():
            raise Fault("a box must start at a multiple of 128 bytes in shared memory")
        who = np.broadcast_to(self.ids[thread, None], at.shape)
        self.note_bytes(copy.source if copy.is_load else copy.target, int(inside.sum()), written=not copy.is_load)
        if copy.is_load:
            values = np.zeros(at.shape, tensor.data.dtype)
            values[inside] = tensor.read(where[inside], who[inside])
            self._start_load(copy, memory, at, values)
        else:
            tensor.write(where[inside], self.read_asynchronously(memory, at, thread)[inside], who[inside])
            self.start("bulk", thread, lambda due: self.release(memory, at[due], thread[due]))

    def _box(self, copy: bulk.BulkCopy) -> tuple[Memory, np.ndarray, np.ndarray]:
        """The array; and with a row for each active thread, the places of the box's elements, and which exist."""
        layout, tensor = copy.map, self.launch.memory[copy.map.buffer]
        offset, itemsize = self.value(layout.offset), tensor.data.itemsize
        extents, strides = ([int(self.value(each)) for each in part] for part in (layout.extents, layout.strides))
        line = layout.box[0] * itemsize
        if strides[0] != 1 or min(strides) < 1 or any(n * itemsize % VECTOR_BYTES for n in (offset, *strides[1:])):
            raise Fault("a tensor map needs a contiguous first dimension, and the others at multiples of 16 bytes")
        fits = len(extents) <= bulk.MAX_DIMENSIONS and max(layout.box) <= bulk.MAX_BOX and line % VECTOR_BYTES == 0
        if not fits or (layout.swizzled and line not in (32, 64, 128)):
            raise Fault(f"TMA cannot move a box of {layout.box}")
        where, inside = offset - tensor.low, np.ones((), bool)
        steps = np.unravel_index(np.arange(prod(layout.box)), layout.box[::-1])[::-1]
        for start, step, extent, stride in zip(copy.at, steps, extents, strides, strict=True):
            position = self.of_active(self.value(start))[:, None] + step
            where, inside = where + position * stride, inside & (position >= 0) & (position < extent)
        if ((where < 0) | (where >= len(tensor.data)))[inside].any():
            raise Fault(f"out-of-bounds access to {tensor.name} through its tensor map")
        return tensor, where, inside

    def _start_load(self, copy: bulk.BulkCopy, memory: Memory, at: np.ndarray, values: np.ndarray) -> None:
        if copy.barrier is None:
            if "raw_synced" in self.launch.promises:
                raise Fault("a bulk load has no mbarrier, so nothing can wait for it")
            return memory.write(at.ravel(), values.ravel(), np.repeat(self.of_active(self.ids), at.shape[1]))
        cluster, size = self.launch.kernel.cluster, len(memory.data) * self.threads // self.size
        for row, (thread, place) in enumerate(self._places(copy.barrier)):
            for rank in range(cluster) if copy.multicast else [None]:
                block = place[2] if rank is None else place[2] - place[2] % cluster + rank
                barrier, there = self._mbarrier(place, rank), at[row] + (block - place[2]) * size
                if self.has_role:
                    self._take_over(memory, there, place[2], block)
                elif place in self.awaited and "war_synced" in self.launch.promises:
                    raise Fault("a bulk load ends another phase of its mbarrier, so a slow warp may miss the last")
                if "war_synced" in self.launch.promises:
                    memory.require_reads_fenced(there)
                memory.write(there, values[row], np.full(len(there), self.ids[thread]))
                memory.hold(there, 1, readable=False)
                barrier.incoming.append((barrier.phase, memory, there))
                barrier.missing_bytes -= values[row].nbytes
                barrier.advance()

    def _take_over(self, memory: Memory, at: np.ndarray, producer: int, block: int) -> None:
        """No barrier orders a producer. It may overwrite only what all of a block's consumer warps have released."""
        first = block * self.threads // WARP
        released = self.follows.get(producer, set()).issuperset(range(first, first + self.consumers // WARP))
        if memory.written is not None and memory.written[at].any() and not released:
            raise Fault(f"race on {memory.name}: the producer overwrites what some warps may still be reading")
        memory.forget_accesses(at)
