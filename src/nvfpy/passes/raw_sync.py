"""Read after write: put a barrier between a write to shared memory and the reads that follow it.

    store parts[warp] = total            store parts[warp] = total
    part = load parts[lane]        ->    barrier
                                         part = load parts[lane]

It is a cluster barrier if other blocks write the buffer. Hopper's engines work apart from the threads, and need more:

    bulk copy tile = x[i]                arrive on ready, expecting the tile's bytes; bulk copy tile = x[i] on ready
    store other[t] = y                   store other[t] = y; proxy fence; barrier
    total += tile @ other          ->    wait on ready; matrix fence; total += tile @ other; commit
    z = total[0]                         wait for the product; z = total[0]
"""

from attrs import evolve

from nvfpy.ir.barriers import is_full_barrier, separate
from nvfpy.ir.bulk import BulkCopy, MbarrierArrive, MbarrierWait, ProxyFence
from nvfpy.ir.dependence import effects_of, own_effects, sources
from nvfpy.ir.expr import Buffer, Ref
from nvfpy.ir.kernel import Allocate, AsyncCommit, AsyncCopy, AsyncWait, Body, For, KernelIR, Statement, Store
from nvfpy.ir.matrices import GroupMma, MatrixFence
from nvfpy.ir.mbarriers import bulk_nest, bytes_of, new_mbarriers, set_up, turn_in, with_copy
from nvfpy.ir.rings import padded_bytes
from nvfpy.ir.traverse import map_bodies, walk


def raw_sync(kernel: KernelIR) -> KernelIR:
    engines = [statement for statement in walk(kernel) if isinstance(statement, BulkCopy | GroupMma)]
    if not engines:
        return separate(kernel, first="writes", then="reads")
    kernel = separate(_await_bulk_loads(kernel), first="writes", then="reads")
    kernel = map_bodies(kernel, _await_products)
    return _fence_writes(kernel, {source.buffer for statement in engines for source in sources(statement)})


def _await_bulk_loads(kernel: KernelIR) -> KernelIR:
    """Give each bulk load that no loader has taken an mbarrier, and wait on that as late as possible."""
    made: list[Buffer] = []

    def visit(body: Body, loops: tuple[For, ...]) -> list[Statement]:
        result: list[Statement] = []
        waits: dict[Buffer, Statement] = {}
        for statement in body:
            result += [waits.pop(tile) for tile in list(waits) if tile in effects_of(statement).reads]
            if (copy := bulk_nest(statement)) and copy.is_load and copy.barrier is None:
                made.append(ready := new_mbarriers(f"{copy.target.buffer.name}_ready"))
                result.append(MbarrierArrive(ready[0], copy.mask, expected=bytes_of(statement)))
                result.append(with_copy(statement, barrier=ready[0]))
                waits[copy.target.buffer] = MbarrierWait(ready[0], turn_in(loops)[0] % 2)
            else:
                inside = (*loops, statement) if isinstance(statement, For) else loops
                result.append(map_bodies(statement, lambda inner: visit(inner, inside)))  # noqa: B023
        return [*result, *waits.values()]

    body, allocations, end = visit(kernel.body, ()), [], kernel.shared_bytes
    for buffer in made:
        allocations.append(Allocate(buffer, end))
        end += padded_bytes(buffer)
    if not made:
        return kernel
    return evolve(kernel, body=(*allocations, *set_up(kernel, dict.fromkeys(made, 1)), *body), shared_bytes=end)


def _await_products(body: Body, nested: bool = False) -> list[Statement]:
    """Each nest of products is one group. The wait follows the outermost loop in which nothing else uses its sums."""
    result: list[Statement] = []
    for statement in body:
        totals = dict.fromkeys(each.target.buffer for each in walk(statement) if isinstance(each, GroupMma))
        others = (own_effects(each) for each in walk(statement) if not isinstance(each, GroupMma))
        if not totals:
            result.append(statement)
        elif any(totals.keys() & (reads | writes) for reads, writes in others):
            result.append(map_bodies(statement, _await_products))
        else:
            if isinstance(statement, GroupMma) or (isinstance(statement, For) and statement.kind != "serial"):
                result += [MatrixFence(), statement, AsyncCommit("matrix")]
            else:
                result.append(map_bodies(statement, lambda inner: _await_products(inner, nested=True)))
            result += [] if nested else [AsyncWait(0, "matrix", tuple(total[0] for total in totals))]
    return result


def _fence_writes(kernel: KernelIR, read_by_engines: set[Buffer]) -> KernelIR:
    """Put a proxy fence before the first barrier after threads have written what an engine reads."""
    copied = any(isinstance(s, AsyncCopy) and s.target.buffer in read_by_engines for s in walk(kernel))

    def writes(statement: Statement) -> bool:
        match statement:
            case Store(Ref(buffer)):
                return buffer in read_by_engines
            case AsyncWait(_, "copy"):
                return copied
        return False

    def visit(body: Body, dirty: bool) -> tuple[list[Statement], bool]:
        result: list[Statement] = []
        for statement in body:
            ends = [writes(statement) or (dirty and not is_full_barrier(statement))]

            def inside(inner: Body) -> list[Statement]:
                again = isinstance(statement, For) and visit(inner, dirty)[1]  # noqa: B023
                fenced, left = visit(inner, dirty or again)  # noqa: B023
                ends.append(left)  # noqa: B023
                return fenced

            result += [ProxyFence()] * (dirty and is_full_barrier(statement)) + [map_bodies(statement, inside)]
            dirty = any(ends)
        return result, dirty

    return map_bodies(kernel, lambda body: visit(body, False)[0])
