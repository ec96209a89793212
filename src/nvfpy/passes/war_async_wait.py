"""Write after an asynchronous access: wait for the copies that may still be using what a statement overwrites.

    async tile[t] = x[t]               async tile[t] = x[t]
    async commit                 ->    async commit
    store x[s] = y                     async wait pending=0
                                       barrier
                                       store x[s] = y

A wait covers only its own thread's copies, so a barrier follows it; one that is already there serves. Copies into a
ring do not wait for each other, since each has a slot of its own.
"""

from nvfpy.ir.dependence import own_effects
from nvfpy.ir.expr import Buffer
from nvfpy.ir.kernel import AsyncCommit, AsyncCopy, AsyncWait, Barrier, Body, For, KernelIR, Statement
from nvfpy.ir.traverse import map_bodies, walk

Busy = frozenset[tuple[Buffer, str]]  # Each buffer, and whether its copy is "open", "committed" or "landed".


def war_async_wait(kernel: KernelIR) -> KernelIR:
    if "circular_buffer" not in kernel.requests:
        return kernel
    return map_bodies(kernel, lambda body: _protect(body, frozenset())[0])


def _protect(body: Body, busy: Busy) -> tuple[Body, Busy]:
    result: list[Statement] = []
    for statement in body:
        if needed := _clashes(statement, busy):
            has_barrier = bool(result) and _is_full_barrier(result[-1])
            barrier = result.pop() if has_barrier else Barrier()
            waiting = [AsyncCommit()] * ("open" in needed) + [AsyncWait(0)] * (needed != {"landed"})
            for added in (*waiting, barrier):
                result.append(added)
                busy = _after(added, busy)
        statement, busy = _enter(statement, busy)
        result.append(statement)
    return tuple(result), busy


def _enter(statement: Statement, busy: Busy) -> tuple[Statement, Busy]:
    ends = [_after(statement, busy)]

    def inside(body: Body) -> Body:
        start = busy
        body, left = _protect(body, start)
        while isinstance(statement, For) and not left <= start:
            start |= left
            body, left = _protect(body, start)
        ends.append(left)
        return body

    return map_bodies(statement, inside), frozenset().union(*ends)


def _clashes(statement: Statement, busy: Busy) -> set[str]:
    """The states of the copies whose buffers a statement, or one nested in it, overwrites."""
    found: set[str] = set()
    for inner in walk(statement) if busy else ():
        writes = own_effects(inner).writes
        if not isinstance(inner, AsyncCopy):
            found.update(state for buffer, state in busy if buffer in writes)
            busy = _after(inner, busy)
        elif inner.target.buffer.slots == 1:  # The open group is the nest that this copy is part of.
            found.update(state for buffer, state in busy if buffer in writes and state != "open")
    return found


def _after(statement: Statement, busy: Busy) -> Busy:
    match statement:
        case AsyncCopy(target, source):
            return busy | {(target.buffer, "open"), (source.buffer, "open")}
        case AsyncCommit():
            return frozenset((buffer, "committed" if state == "open" else state) for buffer, state in busy)
        case AsyncWait(0):
            return frozenset((buffer, "landed" if state == "committed" else state) for buffer, state in busy)
    return frozenset(each for each in busy if each[1] != "landed") if _is_full_barrier(statement) else busy


def _is_full_barrier(statement: Statement) -> bool:
    return isinstance(statement, Barrier) and statement.half is None and statement.scope != "warp"
