"""Warp specialisation: a producer warp fills circular buffers by TMA, and mbarriers hand each slot back and forth."""

from collections.abc import Iterator
from itertools import pairwise, takewhile

from attrs import evolve

from nvfpy.dtypes import INDEX
from nvfpy.errors import ScheduleError
from nvfpy.gpu import WARP, registers_at_launch
from nvfpy.ir.bulk import BulkCopy, MbarrierArrive, MbarrierInvalidate, MbarrierWait, ProxyFence, Return, SetRegisters
from nvfpy.ir.dependence import Storage, effects_of, sources
from nvfpy.ir.kernel import Assign, Barrier, Body, Check, For, If, KernelIR, Load, Statement
from nvfpy.ir.matrices import WARP_GROUP, GroupMma, Mma
from nvfpy.ir.traverse import map_all_expressions, substitute_in, used_in, walk
from nvfpy.passes.common.builders import repeat
from nvfpy.passes.common.mbarriers import bulk_nest, bytes_of, new_mbarriers, set_up, turn_in, with_copy
from nvfpy.passes.common.slots import in_slot, with_slots
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ZERO, Buffer, Expr, Var, array, constant, counter, substitution


def with_producer(kernel: KernelIR) -> KernelIR:
    """The kernel with a producer warp for the bulk loads that are marked to run ahead, if it has any."""
    queues = list(_queues_in(kernel, kernel.body, ()))
    if not queues:
        return kernel
    if kernel.threads % WARP:
        raise ScheduleError(f"{kernel.name} cannot have a producer warp: its {kernel.threads} threads split a warp")
    extra = WARP_GROUP if any(isinstance(statement, GroupMma) for statement in walk(kernel)) else WARP
    thread = counter("tid", kernel.threads + extra)
    giving, gaining = _trade_registers(kernel) if extra == WARP_GROUP else ((), ())
    prologue = tuple(takewhile(_is_prologue, kernel.body))
    work = (*(statement for queue in queues for statement in queue.start()), *kernel.body[len(prologue) :])
    retiring = tuple(statement for queue in queues for statement in queue.retire())
    needed = effects_of(retiring).reads
    producing = (*_producer(work, queues, needed), *retiring)
    registers = [each for each in used_in(producing) if isinstance(each, Buffer) and each.space == "register"]
    producing = substitute_in(producing, {each: evolve(each) for each in sorted(registers, key=lambda b: b.serial)})
    role = If(
        algebra.less_equal(kernel.threads, thread),
        (*giving, If(algebra.equal(thread, kernel.threads), producing), Return()),
    )

    # The producer must not run more of the prologue than defines its variables.
    start = max([at for at, each in enumerate(prologue, 1) if effects_of(each).writes & needed], default=0)
    counts = {
        barriers: count for queue in queues for barriers, count in ((queue.full, 1), (queue.empty, queue.readers))
    }
    setting_up = set_up(kernel, counts, for_cluster=any(queue.multicasts for queue in queues))
    body = (*prologue[:start], *setting_up, role, *gaining, *prologue[start:], *_consumers(work, queues))
    return evolve(
        kernel,
        body=map_all_expressions(body, substitution({kernel.thread: thread})),
        thread=thread,
        threads=kernel.threads + extra,
        producer_threads=extra,
        resident_blocks=max(kernel.resident_blocks, 1),
    )


def _is_prologue(statement: Statement) -> bool:
    """Whether it comes before the kernel's own work, as finding the block's coordinates or its ticket does."""
    return not any(
        (isinstance(each, For) and each.kind == "serial")
        or isinstance(each, BulkCopy)
        or (isinstance(each, Load) and each.source.buffer.space == "global")
        for each in walk(statement)
    )


def _marked(statement: Statement) -> BulkCopy | None:
    copy = bulk_nest(statement)
    return copy if copy and copy.prefetch else None


def _multiplies(statement: Statement) -> bool:
    return any(isinstance(each, GroupMma | Mma) for each in walk(statement))


def _queues_in(kernel: KernelIR, body: Body, loops: tuple[For, ...]) -> Iterator["_Queue"]:
    """Tiles share a queue unless a matmul, and other work after it, run between their first uses."""
    groups: dict[int, dict[Statement, BulkCopy]] = {}
    for statement in body:
        if copy := _marked(statement):
            before = takewhile(lambda each, tile=copy.target.buffer: tile not in effects_of(each).reads, body)  # type: ignore[misc]
            multiplying = [_multiplies(each) for each in before if not _marked(each)]
            groups.setdefault(list(pairwise(multiplying)).count((True, False)), {})[statement] = copy
        elif isinstance(statement, For) and statement.kind == "serial":
            yield from _queues_in(kernel, statement.body, (*loops, statement))
    yield from (_Queue(kernel, loops, nests) for nests in groups.values())


def _producer(body: Body, queues: list["_Queue"], needed: set[Storage]) -> Body:
    """The loops around the copies, and just the statements that those depend on. It adds their inputs to `needed`."""
    kept: list[Statement] = []
    for statement in reversed(body):
        own: Body = ()
        if queue := next((each for each in queues if statement is next(reversed(each.nests))), None):
            own = queue.fill()
        elif isinstance(statement, For) and any(statement in each.loops for each in queues):
            own = _counted(statement, _producer(statement.body, queues, needed), queues)
        elif not _marked(statement) and effects_of(statement).writes & needed and _only_computes(statement):
            own = (statement,)
        reads, writes = effects_of(own)
        needed |= reads - {each for each in writes if isinstance(each, Var)}
        needed -= {each for each in writes if isinstance(each, Var)}
        kept[:0] = own
    return tuple(kept)


def _only_computes(statement: Statement) -> bool:
    return all(isinstance(each, Assign | Load | Check | For | If) for each in walk(statement))


def _consumers(body: Body, queues: list["_Queue"]) -> Body:
    """Each queue's slot is waited for just before its first reader, and released just after its last."""
    own = [queue for queue in queues if next(iter(queue.nests)) in body]
    work: list[Statement] = []
    for statement in body:
        if isinstance(statement, For) and any(statement in queue.loops for queue in queues):
            work += _counted(statement, _consumers(statement.body, queues), queues)
        elif not any(statement in queue.nests for queue in own):
            work.append(statement)
    for queue in own:
        readers = [at for at, statement in enumerate(work) if used_in(statement) & queue.circular.keys()]
        work[readers[0] : readers[-1] + 1] = queue.consume(tuple(work[readers[0] : readers[-1] + 1]))
    return tuple(work)


def _counted(loop: For, body: Body, queues: list["_Queue"]) -> Body:
    """The loop with this body, between the statements that count its iterations for the queues that need it."""
    counting = [queue for queue in queues if queue.loops[-1] is loop and queue.count is not None]
    before = [Assign(queue.first, queue.count) for queue in counting]  # type: ignore[arg-type]
    after = [Assign(queue.count, queue.first + loop.extent) for queue in counting]  # type: ignore[arg-type]
    return (*before, evolve(loop, body=body), *after)


def _trade_registers(kernel: KernelIR) -> tuple[Body, Body]:
    """The `setmaxnreg` of the producer and that of the consumers, if an equal share is too few for the consumers."""
    threads, tuning = kernel.threads + WARP_GROUP, kernel.gpu.tuning.passes
    share = registers_at_launch(threads, kernel.resident_blocks)
    spare = share * threads - tuning.producer_registers * WARP_GROUP
    for_consumer = min(spare // kernel.threads // 8 * 8, tuning.consumer_registers)
    if for_consumer <= share:
        return (), ()
    for_producer = (share * threads - for_consumer * kernel.threads) // WARP_GROUP // 8 * 8
    return (SetRegisters(for_producer, gains=False),), (SetRegisters(for_consumer, gains=True),)


class _Queue:
    """The circular buffers that one pair of mbarriers hands over together, in the innermost of `loops`.

    `turn` counts the slots that were filled before. If an inner loop's extent varies, a register keeps that `count`.
    """

    def __init__(self, kernel: KernelIR, loops: tuple[For, ...], nests: dict[Statement, BulkCopy]) -> None:
        self.kernel, self.loops, self.nests = kernel, loops, nests
        self.stages = max(copy.prefetch.stages for copy in nests.values() if copy.prefetch)
        self.circular = {copy.target.buffer: with_slots(copy.target.buffer, self.stages) for copy in nests.values()}
        self.full, self.empty = new_mbarriers("full", self.stages), new_mbarriers("empty", self.stages)
        self.multicasts = any(map(self._is_multicast, nests))
        self.readers = kernel.threads // WARP * (kernel.cluster if self.multicasts else 1)
        varying = effects_of(loops[0]).writes
        self.first, self.count = Var("first_turn", low=0), None
        self.turn, self.turns = turn_in(loops)
        if any(loop.extent.uses & varying for loop in loops):
            self.turns = self.count = array("turns", INDEX, "register", {})
            self.turn = self.first + loops[-1].index

    def start(self) -> Body:
        return () if self.count is None else (Assign(self.count, ZERO),)

    def _is_multicast(self, nest: Statement) -> bool:
        prefetch, cluster = self.nests[nest].prefetch, self.kernel.cluster
        divides = isinstance(nest, For) and constant(nest.extent) % cluster == 0
        return bool(prefetch and prefetch.common and cluster > 1 and divides)

    def _wait(self, barriers: Buffer, turn: Expr, laps_behind: int = 0) -> Statement:
        return MbarrierWait(barriers[turn % self.stages], (turn // self.stages + laps_behind) % 2)

    def _own_share(self, nest: Statement) -> Statement:
        """If the whole cluster needs the boxes, each block loads its share of them and multicasts it."""
        barrier, cluster = self.full[self.turn % self.stages], self.kernel.cluster
        copying = with_copy(nest, mask=(), barrier=barrier, prefetch=None, multicast=self._is_multicast(nest))
        if not isinstance(copying, For) or not self._is_multicast(nest):
            return copying
        rank, index, copy = self.kernel.block % cluster, copying.index, copying.body

        def box(number: Expr) -> Body:
            return map_all_expressions(copy, substitution({index: number * cluster + rank}))

        return repeat("box", constant(copying.extent) // cluster, box)[0]

    def fill(self) -> Body:
        expect = MbarrierArrive(self.full[self.turn % self.stages], expected=sum(map(bytes_of, self.nests)))
        copies = map_all_expressions(tuple(map(self._own_share, self.nests)), in_slot(self.circular, self.turn))
        return self._wait(self.empty, self.turn, laps_behind=1), expect, *copies

    def retire(self) -> list[Statement]:
        """The block must outlive the last arrivals, which may come from other blocks."""

        def last_lap(slot: Expr) -> Body:
            turn = self.turns + slot
            gone = [MbarrierInvalidate(barriers[turn % self.stages]) for barriers in (self.full, self.empty)]
            return (self._wait(self.empty, turn, laps_behind=1), *gone)

        return repeat("slot", self.stages, last_lap)

    def consume(self, readers: Body) -> Body:
        reading = map_all_expressions(readers, in_slot(self.circular, self.turn))
        return self._wait(self.full, self.turn), *reading, *self._release(reading)

    def _release(self, reading: Body) -> Body:
        """One lane of each warp arrives in each block that fills the slot."""
        lane, circular = self.kernel.thread % WARP, tuple(self.circular.values())
        mask, rank = algebra.equal(lane, ZERO), None
        if self.multicasts:
            mask, rank = algebra.less(lane, self.kernel.cluster), lane
        by_lanes = [each for each in walk(reading) if not isinstance(each, GroupMma)]
        lanes_read = any(source.buffer in circular for each in by_lanes for source in sources(each))
        arrive = MbarrierArrive(
            self.empty[self.turn % self.stages], (mask,), rank=rank, frees=circular, releases=lanes_read
        )
        return (ProxyFence(), Barrier("warp"), arrive) if lanes_read else (arrive,)
