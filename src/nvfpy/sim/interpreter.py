"""Executes kernel IR for a batch of blocks in lockstep. A value is one number for all threads, or an array of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from attrs import define

from nvfpy.dtypes import INDEX
from nvfpy.errors import ArgumentError, IndexOutOfRange, SimulationError
from nvfpy.gpu import WARP
from nvfpy.ir import kernel as ir
from nvfpy.ir.collectives import constant
from nvfpy.ir.expr import Buffer, Call, Const, Expr, Linear, Ref, Var
from nvfpy.ir.numerics import index_in_range
from nvfpy.ir.text import show
from nvfpy.sim.memory import Fault, Memory
from nvfpy.sim.ordering import Ordering
from nvfpy.sim.report import KernelCounters, by_warp

Lanes = np.ndarray | None  # Which threads are active; None for all.

_ACQUIRES, _RELEASES = ("acquire", "acq_rel"), ("release", "acq_rel")


@define
class Launch:
    """What all batches of one launch share. `promises` switch checks on; a finished kernel is held to all."""

    kernel: ir.KernelIR
    block: Var
    parameters: Mapping[Var, Any]
    memory: Mapping[Buffer, Memory]
    ordering: Ordering
    counters: KernelCounters | None
    promises: frozenset[str]


class Batch:
    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch, self.ordering, self.threads = launch, launch.ordering, launch.kernel.threads
        self.size = blocks * self.threads
        self.local_block, self.thread = np.divmod(np.arange(self.size), self.threads)
        self.block = self.local_block + first_block
        self.ids = self.block * self.ordering.slots + self.thread
        self.values: dict[Any, Any] = {
            **launch.parameters,
            launch.kernel.thread: self.thread,
            launch.block: self.block,
        }
        self.registers: dict[Buffer, list[Any]] = {}
        self.partly_set: dict[tuple[Buffer, int], np.ndarray] = {}  # The threads in which a register has a value.
        self.shared: dict[Buffer, Memory] = {}
        self.enclosing: Lanes = None  # The threads that reach the current statement,
        self.active: Lanes = None  # and those of them for which its mask holds.
        self.cluster_has_started = False

    def run(self, body: ir.Body, active: Lanes = None) -> Iterator[ir.Wait]:
        """Yields whenever a wait is not yet satisfied."""
        for statement in body:
            try:
                self.active = self.enclosing = active
                for condition in getattr(statement, "mask", ()):
                    self.active = self.narrowed(self.active, self.value(condition))
                step = _STEPS.get(type(statement))
                if step is None:
                    raise Fault("the simulator cannot run this statement; the pipeline lacks the pass that lowers it")
                if (nested := step(self, statement)) is not None:
                    yield from nested
            except Fault as fault:
                origin = getattr(statement, "origin", ir.NOWHERE)
                where = f"\n  from {origin}" if origin.file else ""
                text = show(statement).splitlines()[0]
                raise SimulationError(f"{fault}\n  in kernel {self.launch.kernel.name}: {text}{where}") from None

    def narrowed(self, active: Lanes, condition: Any) -> Lanes:
        if condition.all():
            return active
        condition = np.broadcast_to(condition, (self.size,))
        return condition if active is None else active & condition

    @property
    def idle(self) -> bool:
        return self.active is not None and not self.active.any()

    def of_active(self, value: Any) -> np.ndarray:
        value = value if np.ndim(value) else np.broadcast_to(value, (self.size,))
        return value if self.active is None else value[self.active]

    def for_all(self, values: np.ndarray) -> np.ndarray:
        """Spread the active threads' values, with zeros for the others."""
        if self.active is None:
            return values
        spread = np.zeros(self.size, values.dtype)
        spread[self.active] = values
        return spread

    # Expressions and registers.

    def value(self, expr: Expr) -> Any:
        kind = type(expr)
        if kind is Linear:
            total = expr.offset  # type: ignore[attr-defined]
            for term, weight in expr.terms:  # type: ignore[attr-defined]
                total = total + (self.value(term) if weight == 1 else self.value(term) * weight)
            return total
        if isinstance(expr, Call):
            if expr.op.numpy is None:
                raise ArgumentError(f"{expr.op.name} has no NumPy twin, so it cannot run on the simulator; give it one")
            return expr.op.evaluate([self.value(operand) for operand in expr.operands], expr.dtype)
        if isinstance(expr, Ref):
            return self.get(*self.register(expr))
        if expr not in self.values:
            if not isinstance(expr, Const):
                raise Fault(f"{expr} has no value here")
            self.values[expr] = expr.dtype.numpy.type(expr.value)
        return self.values[expr]

    def register(self, ref: Ref, width: int = 1) -> tuple[Buffer, int]:
        buffer, offset = ref.buffer, self.value(ref.offset)
        if buffer not in self.registers:
            self.allocate_on_demand(buffer)
        if np.ndim(offset):
            raise Fault(f"register array {buffer.name} is indexed by a value that differs between threads")
        if not 0 <= offset <= len(self.registers[buffer]) - width:
            raise Fault(f"out-of-bounds access to register {buffer.name}[{offset}]")
        return buffer, int(offset)

    def get(self, buffer: Buffer, offset: int) -> Any:
        value = self.registers[buffer][offset]
        have = self.partly_set.get((buffer, offset)) if self.partly_set else None
        if value is None or (have is not None and not self.of_active(have).all()):
            raise Fault(f"uninitialised read of register {buffer.name}[{offset}]")
        return value

    def put(self, target: Var | Ref, value: Any, lanes: Lanes, step: int = 0) -> None:
        if not isinstance(target, Ref):
            self.values[target] = value
            return
        buffer, offset = self.register(target, step + 1)
        place = buffer, offset + step
        old, had = self.registers[buffer][offset + step], self.partly_set.pop(place, None)
        if lanes is not None:
            if old is None or had is not None:
                self.partly_set[place] = lanes if old is None else lanes | had
            value = value if old is None else np.where(lanes, value, old)
        self.registers[buffer][offset + step] = value

    def allocate_on_demand(self, buffer: Buffer) -> None:
        if "allocated" in self.launch.promises:
            raise Fault(f"{buffer.name} is used but never allocated")
        self.allocate(ir.Allocate(buffer))

    # Memory.

    def locate(self, ref: Ref, width: int = 1, rank: Expr | None = None) -> tuple[Memory, np.ndarray]:
        """The memory of an access, and where in it each active thread starts."""
        buffer, offsets = ref.buffer, self.of_active(self.value(ref.offset))
        if buffer.space == "shared" and buffer not in self.shared:
            self.allocate_on_demand(buffer)
        memory = self.launch.memory[buffer] if buffer.space == "global" else self.shared[buffer]
        size = len(memory.data) if buffer.space == "global" else constant(buffer.size)
        at = offsets - memory.low
        self.require((at >= 0) & (at <= size - width), "out-of-bounds", ref, offsets)
        if buffer.space == "global":
            return memory, at
        block = self.local_block
        if rank is not None:
            cluster, target = self.launch.kernel.cluster, self.value(rank)
            if not self.cluster_has_started or not (self.of_active((target >= 0) & (target < cluster))).all():
                raise Fault("access to the shared memory of a block that is not known to be running")
            block = block - block % cluster + target
        return memory, at + self.of_active(block) * size

    def require(self, holds: np.ndarray, complaint: str, ref: Ref, offsets: np.ndarray) -> None:
        if not holds.all():
            who = self.ordering.describe(self.of_active(self.ids)[~holds][0])
            raise Fault(f"{complaint} access to {ref.buffer.name}[{offsets[~holds][0]}] by {who}")

    def request(self, ref: Ref, width: int = 1, aligned: bool = True, rank: Expr | None = None) -> None:
        """Check the alignment of one instruction's accesses, and count what they cost."""
        buffer, offsets = ref.buffer, self.of_active(self.value(ref.offset))
        if aligned and width > 1:
            self.require(offsets % width == 0, f"misaligned {width}-wide", ref, offsets)
        if (counters := self.launch.counters) is None or rank is not None:
            return
        size = width * buffer.dtype.itemsize
        addresses = self.for_all(offsets * buffer.dtype.itemsize + 1) - 1
        if buffer.space == "shared":
            counters.count_shared(by_warp(addresses, self.threads), size)
        elif aligned:
            counters.count_global(by_warp(addresses, self.threads))
        else:
            counters.count_global(by_warp(addresses // size * size, self.threads))
            counters.count_global(
                by_warp(np.where((addresses > 0) & (addresses % size > 0), addresses + size, -1), self.threads)
            )

    def note_bytes(self, ref: Ref, elements: int, written: bool) -> None:
        if (counters := self.launch.counters) is not None and ref.buffer.space == "global":
            (counters.written_to if written else counters.read_from)[ref.buffer.name] += elements * ref.dtype.itemsize

    def synchronise(self, memory: Memory, at: np.ndarray, order: str) -> None:
        if order in _ACQUIRES or order in _RELEASES:
            for thread, place in zip(self.of_active(self.ids).tolist(), at.tolist()):
                if order in _ACQUIRES:
                    self.ordering.acquire(thread, (memory, place))
                if order in _RELEASES:
                    self.ordering.release(thread, (memory, place))

    # Statements.

    def assign(self, statement: ir.Assign) -> None:
        if not self.idle:
            self.put(statement.target, self.value(statement.value), self.active)

    def move(self, move: ir.Move) -> None:
        buffer, offset = self.register(move.source, move.width)
        for step in range(move.width):
            self.put(move.target, self.get(buffer, offset + step), self.active, step)

    def load(self, load: ir.Load) -> None:
        wanted, loaded = self.active, []
        if not self.idle:
            self.request(load.source, load.width, aligned=not load.realign)
        for step in range(load.width):
            if load.lanes:
                start, stop = map(self.value, load.lanes)
                self.active = self.narrowed(wanted, (start <= step) & (step < stop))
            if self.idle:
                loaded.append(np.zeros((), load.source.dtype.numpy)[()])
                continue
            if load.lanes or not step:
                span = 1 if load.lanes else load.width
                memory, at = self.locate(load.source.buffer[load.source.offset + step] if step else load.source, span)
                self.note_bytes(load.source, len(at) * span, written=False)
                self.synchronise(memory, at, load.order)
            loaded.append(self.for_all(memory.read(at if load.lanes else at + step, self.of_active(self.ids))))
        for step, value in enumerate(loaded):
            self.put(load.target, value, self.enclosing, step)

    def store(self, store: ir.Store) -> None:
        self.elect(store.copies)
        if self.idle:
            return
        self.request(store.target, store.width, rank=store.rank)
        memory, at = self.locate(store.target, store.width, rank=store.rank)
        self.note_bytes(store.target, len(at) * store.width, written=True)
        values = [self.value(store.value)]
        if store.width > 1:
            buffer, offset = self.register(store.value, store.width)  # type: ignore[arg-type]
            values += [self.get(buffer, offset + step) for step in range(1, store.width)]
        for step, value in enumerate(values):
            memory.write(at + step, self.of_active(value), self.of_active(self.ids), store.may_collide)
        self.synchronise(memory, at, store.order)

    def elect(self, copies: tuple[Expr, ...]) -> None:
        """Until `thread_predicates` has promised one writer, act as if it had run."""
        for index in copies if "one_writer" not in self.launch.promises else ():
            self.active = self.narrowed(self.active, self.value(index) == 0)

    def atomic_add(self, add: ir.AtomicAdd) -> None:
        self.elect(add.copies)
        old = np.zeros(0, add.target.dtype.numpy)
        if not self.idle:
            self.request(add.target)
            memory, at = self.locate(add.target)
            self.note_bytes(add.target, len(at), written=True)
            values = self.of_active(self.value(add.value))
            old = memory.read(at, self.of_active(self.ids), stamp=False)
            if add.result is None:
                np.add.at(memory.data, at, values)
            else:
                for position, place in enumerate(at):
                    old[position] = memory.data[place]
                    memory.data[place] += values[position]
            self.synchronise(memory, at, add.order)
        if add.result is not None:
            self.values[add.result] = self.for_all(old)

    def wait(self, wait: ir.Wait) -> Iterator[ir.Wait]:
        if not self.idle:
            memory, at = self.locate(wait.source)
            while (memory.data[at] != self.of_active(self.value(wait.value))).any():
                yield wait
            self.synchronise(memory, at, "acquire")

    def require_together(self, group: int, what: str) -> np.ndarray:
        """For each group of consecutive threads, whether it takes part. It must do so with all threads or none."""
        if self.active is None:
            return np.ones(self.size // group, bool)
        groups = self.active.reshape(-1, group)
        taking_part = np.asarray(groups.all(axis=1))
        if (divided := groups.any(axis=1) & ~taking_part).any():
            absent = self.ids.reshape(-1, group)[divided][0][~groups[divided][0]][0]
            raise Fault(f"{self.ordering.describe(absent)} skips a {what} that others reach")
        return taking_part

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

    def allocate(self, allocate: ir.Allocate) -> None:
        buffer, size = allocate.buffer, constant(allocate.buffer.size)
        if buffer.space == "register":
            self.registers[buffer] = [None] * size
        elif buffer not in self.shared:
            data = np.empty(self.size // self.threads * size, buffer.dtype.numpy)
            memory = self.shared[buffer] = Memory(buffer.name, data, filled=False)
            memory.watch(
                self.ordering if "raw_synced" in self.launch.promises else None, "war_synced" in self.launch.promises
            )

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
    ir.Shuffle: Batch.shuffle,
    ir.Barrier: Batch.barrier,
    ir.Check: Batch.check,
    ir.Disguise: Batch.disguise,
    ir.Allocate: Batch.allocate,
    ir.For: Batch.loop,
    ir.If: Batch.branch,
}
