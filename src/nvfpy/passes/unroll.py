"""Split an unrolled loop over neighbouring elements into a guard-free path and a guarded one.

    for v in vector(4):                          if i + 3 < n:
        store out[i + v] = y[v] if i + v < n         for v in vector(4): store out[i + v] = y[v]
                                           ->    else:
                                                     for v in vector(4): store out[i + v] = y[v] if i + v < n

One test, at the loop's worst index, picks the path. Only the threads at a ragged edge take the slow one. Where only the
first and last steps of an outer loop can be ragged, the steps between are split off first, with no test at all.
Guards that are the same for the whole loop are left to `predicates`, vector loads to `vectorize`, which needs no slow
path for them, and the unrolling itself to the CUDA compiler.
"""

from attrs import evolve

from nvfpy.ir import algebra
from nvfpy.ir.collectives import constant
from nvfpy.ir.expr import TRUE, ZERO, Expr, as_expr, counter, substitute, substitution
from nvfpy.ir.kernel import Barrier, For, If, KernelIR, Load, Shuffle, Statement
from nvfpy.ir.traverse import body_fields, map_all_expressions, rewrite, rewrite_body, walk

_MIN_PEELED = 4


def unroll(kernel: KernelIR) -> KernelIR:
    return rewrite(rewrite(kernel, _peel_edges), _split)


def _peel_edges(loop: Statement) -> list[Statement] | None:
    """Give the steps in which guards are known to hold a loop of their own."""
    if not isinstance(loop, For) or loop.kind != "unroll" or (steps := constant(loop.extent)) < _MIN_PEELED:
        return None
    guards = {guard for statement in walk(loop) for guard in getattr(statement, "mask", ()) if loop.index in guard.uses}
    start, stop = 0, steps
    for guard in guards:
        if (room := algebra.margin(guard)) is not None and (step := algebra.slope(room, loop.index)):
            least = algebra.bounds(substitute(room, {loop.index: ZERO}))[0]
            if step < 0 and least >= -step:
                stop = min(stop, int(least // -step) + 1)
            elif step > 0 and least >= -step:
                start = max(start, int(least < 0))
    if stop - start == steps or 2 * (stop - start) < steps:
        return None

    def steps_from(first: int, count: int) -> Statement:
        index = counter(loop.index.name, count)
        body = map_all_expressions(loop.body, substitution({loop.index: index + first}))
        return For(index, as_expr(count), rewrite_body(body, _without_true_guards), "unroll")

    return [steps_from(first, end - first) for first, end in ((0, start), (start, stop), (stop, steps)) if end > first]


def _without_true_guards(statement: Statement) -> Statement | None:
    mask = getattr(statement, "mask", ())
    return evolve(statement, mask=algebra.conditions(mask)) if TRUE in mask else None  # type: ignore[call-arg]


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
