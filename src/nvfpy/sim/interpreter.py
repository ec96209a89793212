"""Executes kernel IR for a batch of blocks in lockstep."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from nvfpy.dtypes import INDEX
from nvfpy.errors import IndexOutOfRange, SimulationError
from nvfpy.gpu import WARP
from nvfpy.ir import kernel as ir
from nvfpy.ir.numerics import index_in_range
from nvfpy.ir.ptx import meaning_of
from nvfpy.ir.text import show
from nvfpy.sim.accesses import Accesses
from nvfpy.sim.exchange import exchange, survivors
from nvfpy.sim.memory import Fault
from nvfpy.sim.threads import Lanes


class Batch(Accesses):
    def run_kernel(self, body: ir.Body) -> Iterator[ir.Wait]:
        yield from self.run(body)
        if self.in_flight:
            raise SimulationError(f"kernel {self.launch.kernel.name} ends with asynchronous copies in flight")

    def run(self, body: ir.Body, active: Lanes = None) -> Iterator[ir.Wait]:
        """Yields whenever a wait is not yet satisfied."""
        for statement in body:
            try:
                self.active = self.enclosing = active
                for condition in getattr(statement, "mask", ()):
                    self.active = self.narrowed(self.active, self.value(condition))
                step = _STEPS.get(type(statement))
                if step is None or (step is exchange and "communicated" in self.launch.promises):
                    raise Fault("the simulator cannot run this statement; the pipeline lacks the pass that lowers it")
                if (nested := step(self, statement)) is not None:
                    yield from nested
                if type(statement) is ir.Exchange:
                    active = survivors(self, statement)
            except Fault as fault:
                origin = getattr(statement, "origin", ir.NOWHERE)
                where = f"\n  from {origin}" if origin.file else ""
                text = show(statement).splitlines()[0]
                raise SimulationError(f"{fault}\n  in kernel {self.launch.kernel.name}: {text}{where}") from None

    def assign(self, statement: ir.Assign) -> None:
        if not self.idle:
            self.put(statement.target, self.value(statement.value), self.active)

    def move(self, move: ir.Move) -> None:
        buffer, offset = self.register(move.source, move.width)
        for step in range(move.width):
            self.put(move.target, self.get(buffer, offset + step), self.active, step)

    def shuffle(self, shuffle: ir.Shuffle) -> None:
        if self.threads % WARP:
            raise Fault("a shuffle needs whole warps")
        self.require_together(WARP, "shuffle")
        own, operand = self.thread % WARP, self.value(shuffle.lane)
        lane = {"index": operand % WARP, "xor": own ^ operand, "up": np.where(own >= operand, own - operand, own)}
        source = np.arange(self.size) - own + lane[shuffle.mode] % WARP
        self.values[shuffle.target] = np.broadcast_to(self.value(shuffle.value), (self.size,))[source]

    def barrier(self, barrier: ir.Barrier) -> None:
        if barrier.scope not in ("block", "cluster"):
            raise Fault(f"the simulator has no {barrier.scope} barrier")
        blocks = self.launch.kernel.cluster if barrier.scope == "cluster" else 1
        reached = np.repeat(self.require_together(self.threads * blocks, "barrier"), blocks)
        self.cluster_has_started |= barrier.scope == "cluster" and barrier.half != "arrive"
        if barrier.half is None:
            self.ordering.barrier(self.block[:: self.threads][reached], whole_cluster=barrier.scope == "cluster")

    def check(self, check: ir.Check) -> None:
        if not self.idle:
            indices, extent = self.of_active(self.value(check.index)), self.value(check.extent)
            if len(wrong := indices[~index_in_range(indices, extent)]):
                raise IndexOutOfRange(f"index {wrong[0]} is out of range for an axis of {extent}, at {check.origin}")

    def disguise(self, disguise: ir.Disguise) -> None:
        if np.any(self.value(disguise.zero)):
            raise Fault("registers are disguised with something other than zero")

    def clock(self, clock: ir.Clock) -> None:
        self.values[clock.target] = np.int64(0)  # No time passes here.

    def asm(self, asm: ir.Asm) -> None:
        if (meaning := meaning_of(asm)) is None:
            raise Fault("the simulator does not know this instruction")
        _STEPS[type(meaning)](self, meaning)

    def loop(self, loop: ir.For) -> Iterator[ir.Wait]:
        active, extent = self.active, self.value(loop.extent)
        for index in np.arange(self.of_active(extent).max() if np.ndim(extent) else extent, dtype=INDEX.numpy):
            self.values[loop.index] = index
            yield from self.run(loop.body, self.narrowed(active, index < extent) if np.ndim(extent) else active)

    def branch(self, branch: ir.If) -> Iterator[ir.Wait]:
        active, condition = self.active, self.value(branch.condition)
        for body, taken in ((branch.body, condition), (branch.orelse, ~condition)):
            lanes = self.narrowed(active, taken)
            if body and (lanes is None or lanes.any()):
                yield from self.run(body, lanes)


_STEPS: dict[type, Any] = {
    ir.Assign: Batch.assign,
    ir.Move: Batch.move,
    ir.Load: Batch.load,
    ir.Store: Batch.store,
    ir.AtomicAdd: Batch.atomic_add,
    ir.Wait: Batch.wait,
    ir.Poll: Batch.poll,
    ir.AsyncCopy: Batch.async_copy,
    ir.AsyncCommit: Batch.async_commit,
    ir.AsyncWait: Batch.async_wait,
    ir.Clock: Batch.clock,
    ir.Asm: Batch.asm,
    ir.Exchange: exchange,
    ir.Shuffle: Batch.shuffle,
    ir.Barrier: Batch.barrier,
    ir.Check: Batch.check,
    ir.Disguise: Batch.disguise,
    ir.Allocate: Batch.allocate,
    ir.For: Batch.loop,
    ir.If: Batch.branch,
}
