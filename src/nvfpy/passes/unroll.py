"""Split an unrolled loop over neighbouring elements into a guard-free path and a guarded one.

    for v in vector(4):                          if i + 3 < n:
        store out[i + v] = y[v] if i + v < n         for v in vector(4): store out[i + v] = y[v]
                                           ->    else:
                                                     for v in vector(4): store out[i + v] = y[v] if i + v < n

One test, at the loop's worst index, picks the path. Only the threads at a ragged edge take the slow one. Guards that
are the same for the whole loop are left to `predicates`, vector loads to `vectorize`, which needs no slow path for
them, and the unrolling itself to the CUDA compiler.
"""

from attrs import evolve

from nvfpy.ir import algebra
from nvfpy.ir.expr import ZERO, Expr, substitute
from nvfpy.ir.kernel import Barrier, For, If, KernelIR, Load, Shuffle, Statement
from nvfpy.ir.traverse import body_fields, rewrite


def unroll(kernel: KernelIR) -> KernelIR:
    return rewrite(kernel, _split)


def _split(loop: Statement) -> Statement | None:
    if not isinstance(loop, For) or loop.kind == "serial":
        return None
    if any(body_fields(statement) or isinstance(statement, Barrier | Shuffle) for statement in loop.body):
        return None
    if loop.kind == "vector" and all(isinstance(s, Load) and s.source.buffer.space == "global" for s in loop.body):
        return None
    local = {target for statement in loop.body if (target := getattr(statement, "target", None)) is not None}
    worst: dict[Expr, Expr] = {}
    for statement in loop.body:
        for guard in getattr(statement, "mask", ()):
            room = algebra.margin(guard)
            step = None if room is None else algebra.slope(room, loop.index)
            if step in (1, -1) and local.isdisjoint(guard.uses) and not algebra.is_uniform(guard, loop.index):
                worst[guard] = substitute(guard, {loop.index: ZERO if step == 1 else loop.extent - 1})
    if not worst:
        return None
    unguarded = tuple(
        evolve(statement, mask=tuple(guard for guard in mask if guard not in worst))  # type: ignore[call-arg]
        if (mask := getattr(statement, "mask", ()))
        else statement
        for statement in loop.body
    )
    return If(algebra.all_of(worst.values()), (evolve(loop, body=unguarded),), (loop,))
