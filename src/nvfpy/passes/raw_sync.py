"""Read after write: put a barrier between a write to shared memory and the reads that follow it.

    store parts[warp] = total            store parts[warp] = total
    part = load parts[lane]        ->    barrier
                                         part = load parts[lane]

It is a cluster barrier if other blocks write the buffer. TMA and `wgmma` run asynchronously, and need more:

    bulk copy tile = x[i]                arrive on ready, expecting the tile's bytes; bulk copy tile = x[i] on ready
    store other[t] = y                   store other[t] = y; proxy fence; barrier
    total += tile @ other          ->    wait on ready; matrix fence; total += tile @ other; commit
    z = total[0]                         wait for the wgmma; z = total[0]
"""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate

from attrs import evolve

from nvfpy.ir.bulk import BulkCopy, MbarrierArrive, MbarrierWait, ProxyFence
from nvfpy.ir.dependence import effects_of, own_effects, sources
from nvfpy.ir.kernel import Allocate, AsyncCommit, AsyncCopy, AsyncWait, Body, For, KernelIR, Statement, Store
from nvfpy.ir.matrices import GroupMma, MatrixFence
from nvfpy.ir.traverse import map_bodies, walk
from nvfpy.passes.common.barriers import is_full_barrier, separate
from nvfpy.passes.common.commit_groups import InFlight, wait_for
from nvfpy.passes.common.dataflow import Hazard
from nvfpy.passes.common.mbarriers import bulk_nest, bytes_of, new_mbarriers, set_up, turn_in, with_copy
from nvfpy.passes.common.slots import padded_bytes
from nvfpy.scalar.expr import Buffer


def raw_sync(kernel: KernelIR) -> KernelIR:
    asynchronous = [statement for statement in walk(kernel) if isinstance(statement, BulkCopy | GroupMma)]
    if not asynchronous:
        return separate(kernel, first="writes", then="reads")
    kernel = separate(_await_bulk_loads(kernel), first="writes", then="reads")
    kernel, _ = _Accumulators().protect(map_bodies(kernel, _commit_matmuls))
    read = {source.buffer for statement in asynchronous for source in sources(statement)}
    return _UnfencedWrites(kernel, read).protect(kernel)[0]


def _await_bulk_loads(kernel: KernelIR) -> KernelIR:
    """Give an mbarrier to each TMA load that no producer warp has taken over, and wait on it as late as possible."""
    made: list[Buffer] = []
    body = _with_mbarriers(kernel.body, (), made)
    if not made:
        return kernel
    *addresses, end = accumulate(map(padded_bytes, made), initial=kernel.shared_bytes)
    start = (*map(Allocate, made, addresses), *set_up(kernel, dict.fromkeys(made, 1)))
    return evolve(kernel, body=(*start, *body), shared_bytes=end)


def _with_mbarriers(body: Body, loops: tuple[For, ...], made: list[Buffer]) -> list[Statement]:
    """A tile gets one for each slot. With fewer, a new phase could end before a slow warp had seen the last one."""
    result: list[Statement] = []
    waits: dict[Buffer, Statement] = {}
    for statement in body:
        result += [waits.pop(tile) for tile in list(waits) if tile in effects_of(statement).reads]
        if (copy := bulk_nest(statement)) and copy.is_load and copy.barrier is None:
            tile, turn = copy.target.buffer, turn_in(loops)[0]
            made.append(new_mbarriers(f"{tile.name}_ready", tile.slots))
            ready = made[-1][turn % tile.slots]
            result.append(MbarrierArrive(ready, copy.mask, expected=bytes_of(statement)))
            result.append(with_copy(statement, barrier=ready))
            waits[tile] = MbarrierWait(ready, turn // tile.slots % 2)
        else:
            inside = (*loops, statement) if isinstance(statement, For) else loops
            result.append(map_bodies(statement, partial(_with_mbarriers, loops=inside, made=made)))
    return [*result, *waits.values()]


def _commit_matmuls(body: Body) -> Iterator[Statement]:
    """Make each unrolled nest of `wgmma`s one commit group, unless other statements in it use the accumulators."""
    for statement in body:
        is_nest = isinstance(statement, GroupMma) or (isinstance(statement, For) and statement.kind != "serial")
        totals = {each.target.buffer for each in walk(statement) if isinstance(each, GroupMma)} if is_nest else set()
        if totals and not any(_uses(each, total) for each in walk(statement) for total in totals):
            fed = [
                each for each in walk(statement) if isinstance(each, GroupMma) and each.left.buffer.space == "register"
            ]
            written = dict.fromkeys(ref.buffer[0] for each in fed for ref in (each.left, each.target))
            yield from (MatrixFence(tuple(written)), statement, AsyncCommit("matrix"))
        else:
            yield map_bodies(statement, _commit_matmuls)


def _uses(statement: Statement, accumulator: Buffer) -> bool:
    """One `wgmma` may follow another on the same accumulator; any other use must wait."""
    if isinstance(statement, GroupMma):
        return any(source.buffer is accumulator for source in sources(statement))
    return any(accumulator in side for side in own_effects(statement))


class _Accumulators(Hazard[InFlight]):
    """The registers that a `wgmma` adds to are undefined until a wait names them."""

    def started_by(self, statement: Statement) -> list[InFlight]:
        return [InFlight(statement.target.buffer, "matrix")] if isinstance(statement, GroupMma) else []

    def after(self, statement: Statement, total: InFlight) -> InFlight | None:
        total = total.after(statement)
        is_named = isinstance(statement, AsyncWait) and any(each.buffer is total.buffer for each in statement.results)
        return None if total.finished and is_named else total

    def conflicts(self, statement: Statement, total: InFlight) -> bool:
        return not isinstance(statement, AsyncWait) and _uses(statement, total.buffer)

    def synchronise(self, totals: set[InFlight], preceding: list[Statement]) -> list[Statement]:
        """A loop of `wgmma`s is drained as soon as it ends. In straight-line code, they overlap with what follows."""
        issuing = [at for at, each in enumerate(preceding, 1) if AsyncCommit in map(type, walk(each))]
        start = issuing[-1] if issuing and isinstance(preceding[issuing[-1] - 1], For) else len(preceding)
        passed, preceding[start:] = preceding[start:], []
        return [*wait_for(totals, name_results=True), *passed]


class _UnfencedWrites(Hazard[Buffer]):
    """TMA and `wgmma` see a thread's write to shared memory only after its proxy fence, and then a barrier."""

    def __init__(self, kernel: KernelIR, read_asynchronously: set[Buffer]) -> None:
        self.watched = read_asynchronously
        self.copied = self.watched.intersection(s.target.buffer for s in walk(kernel) if isinstance(s, AsyncCopy))

    def started_by(self, statement: Statement) -> set[Buffer]:
        if isinstance(statement, AsyncWait) and statement.kind == "copy":  # That is when a copy's write happens.
            return self.copied
        return self.watched & {statement.target.buffer} if isinstance(statement, Store) else set()

    def after(self, statement: Statement, written: Buffer) -> Buffer | None:
        return None if isinstance(statement, ProxyFence) and statement.of == "accesses" else written

    def conflicts(self, statement: Statement, written: Buffer) -> bool:
        return is_full_barrier(statement)

    def synchronise(self, written: set[Buffer], preceding: list[Statement]) -> list[Statement]:
        return [ProxyFence()]

    def can_hoist_from(self, statement: Statement) -> bool:
        return False
