"""Split an unrolled loop over neighbouring elements into a guard-free path and a guarded one.

    for v in vector(4):                          if i + 3 < n:
        store out[i + v] = y[v] if i + v < n         for v in vector(4): store out[i + v] = y[v]
                                           ->    else:
                                                     for v in vector(4): store out[i + v] = y[v] if i + v < n

One test, at the loop's worst index, picks the path. Only the threads at a ragged edge take the slow one; those past it
skip a long loop that only computes. Where only the first and last steps of an outer loop can be ragged, the steps
between are split off first, with no test at all. Guards that are the same for the whole loop are left to `predicates`,
vector loads to `vectorize`, which needs no slow path for them, and the unrolling itself to the CUDA compiler.

An exact division hides a guard too: a branch to its slow path. Elements that share a divisor share one test instead.

    for v: y[v] = x[v] / d    ->    for v: y[v] = divide_in_range(x[v], d); sure = sure & abs(y[v]) >= 2**-60
                                    if not sure: for v: y[v] = x[v] / d
"""

from collections.abc import Iterator
from functools import partial
from math import inf, prod

from attrs import evolve

from nvfpy.dtypes import BOOL, FLOAT32
from nvfpy.gpu import Gpu
from nvfpy.ir.dependence import effects_of
from nvfpy.ir.kernel import Allocate, Assign, Barrier, Body, For, If, KernelIR, Load, Match, Shuffle, Statement
from nvfpy.ir.traverse import bodies, map_all_expressions, map_bodies, rewrite, rewrite_body, walk
from nvfpy.passes.common.builders import mask_of, masked, without_guards
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import (
    TRUE,
    ZERO,
    Buffer,
    Call,
    Const,
    Expr,
    Var,
    array,
    as_expr,
    call,
    constant,
    counter,
    substitute,
    substitution,
)
from nvfpy.tuning.passes import Passes

_LEAST_QUOTIENT = Const(2.0**-60, FLOAT32)


def unroll(kernel: KernelIR) -> KernelIR:
    tuning = kernel.gpu.tuning.passes
    kernel = map_bodies(kernel, partial(_share_division_tests, tuning, around=()))
    return rewrite(rewrite(kernel, partial(_peel_edges, tuning)), partial(_split, kernel.gpu))


def _share_division_tests(tuning: Passes, body: Body, around: tuple[For, ...]) -> Iterator[Statement]:
    for statement in body:
        loops = (*around, statement) if isinstance(statement, For) and statement.kind != "serial" else ()
        if loops and (tried := _divide_optimistically(tuning, loops)):
            yield from tried
        else:
            yield map_bodies(statement, partial(_share_division_tests, tuning, around=loops))


def _divide_optimistically(tuning: Passes, loops: tuple[For, ...]) -> list[Statement] | None:
    """The innermost loop with fast divisions, and an exact rerun if one was out of range. It must only compute."""
    loop = loops[-1]
    assigns = [each for each in loop.body if isinstance(each, Assign)]
    divisions = [e for e in assigns if isinstance(e.value, Call) and e.value.op.name == "divide" and not e.mask]
    if not divisions or len(assigns) < len(loop.body):
        return None
    reads, writes = effects_of(loop.body)
    if not any(isinstance(storage, Buffer) and storage.dtype.itemsize <= tuning.narrow_bytes for storage in writes):
        return None
    varying = effects_of(loops[0].body).writes - {each.index for each in loops}

    def is_shared(divisor: Expr) -> bool:
        sharing = prod(constant(each.extent) for each in loops if each.index not in divisor.uses)
        return divisor.dtype is FLOAT32 and sharing >= tuning.elements_per_divisor and varying.isdisjoint(divisor.uses)

    divisions = [each for each in divisions if is_shared(each.value.operands[1])]
    if not divisions or any(isinstance(storage, Buffer) for storage in reads & writes):
        return None
    sure, body = array("sure", BOOL, "register", {}), []
    for each in assigns:
        body.append(evolve(each, value=call("divide_in_range", *each.value.operands)) if each in divisions else each)
        if each in divisions:
            in_range = call("less_equal", _LEAST_QUOTIENT, call("abs", each.target))
            body.append(Assign(sure, call("bitwise_and", sure, in_range)))
    again = If(call("bitwise_invert", sure), (loop,))
    return [Allocate(sure.buffer), Assign(sure, TRUE), evolve(loop, body=tuple(body)), again]


def _peel_edges(tuning: Passes, loop: Statement) -> list[Statement] | None:
    """Give the steps in which guards are known to hold a loop of their own."""
    if not isinstance(loop, For) or loop.kind != "unroll" or (steps := constant(loop.extent)) < 2:
        return None
    guards = {guard for statement in walk(loop) for guard in mask_of(statement) if loop.index in guard.uses}
    start, stop = 0, steps
    for guard in guards:
        if (room := algebra.margin(guard)) is not None and (step := algebra.slope(room, loop.index)):
            least = algebra.bounds(substitute(room, {loop.index: ZERO}))[0]
            if step < 0 and least >= -step:
                stop = min(stop, int(least // -step) + 1)
            elif step > 0 and least >= -step:
                start = max(start, int(least < 0))
    if stop - start == steps or stop < start or (2 * (stop - start) < steps and steps > tuning.few_steps):
        return None

    def steps_from(first: int, count: int) -> Statement:
        index = counter(loop.index.name, count)
        body = map_all_expressions(loop.body, substitution({loop.index: index + first}))
        return For(index, as_expr(count), rewrite_body(body, masked), "unroll")

    return [steps_from(first, end - first) for first, end in ((0, start), (start, stop), (stop, steps)) if end > first]


def _spans_at_most(lanes: int, guard: Expr) -> bool:
    """Whether the row that a guard ends is no wider than this."""
    room = algebra.margin(guard)
    spans = [algebra.bounds(term)[1] for term, _ in algebra.terms_of(room)[0]] if room is not None else []
    return max((span for span in spans if span < inf), default=inf) < lanes


def _split(gpu: Gpu, loop: Statement) -> Statement | None:
    if not isinstance(loop, For) or loop.kind == "serial":
        return None
    if any(bodies(statement) or isinstance(statement, Barrier | Shuffle | Match) for statement in loop.body):
        return None
    if loop.kind == "vector" and all(isinstance(s, Load) and s.source.buffer.space == "global" for s in loop.body):
        return None
    local = {target for statement in loop.body if (target := getattr(statement, "target", None)) is not None}
    worst: dict[Expr, Expr] = {}
    best: dict[Expr, Expr] = {}
    for statement in loop.body:
        for guard in mask_of(statement):
            room = algebra.margin(guard)
            step = None if room is None else algebra.slope(room, loop.index)
            if step in (1, -1) and local.isdisjoint(guard.uses) and not algebra.is_uniform(guard, loop.index):
                ends = (ZERO, loop.extent - 1)[::step]
                worst[guard], best[guard] = (substitute(guard, {loop.index: end}) for end in ends)
    only_computes = all(isinstance(each, Assign) for each in loop.body)
    # A warp with an edge takes both paths. Where half of them have one, that pays only for a cheap body.
    lanes = gpu.warp * (1 if len(loop.body) <= gpu.tuning.passes.cheap_statements else 2)
    if not worst or (only_computes and all(_spans_at_most(lanes, guard) for guard in worst)):
        return None
    unguarded = tuple(without_guards(statement, worst) for statement in loop.body)
    lasting = [each for each in loop.body if not (isinstance(each, Assign) and isinstance(each.target, Var))]
    needed = [best[guard] for guard in best if all(guard in mask_of(each) for each in lasting)]
    may_skip = needed and only_computes and constant(loop.extent) >= gpu.tuning.passes.min_skipped
    guarded = If(algebra.all_of(needed), (loop,)) if may_skip else loop
    return If(algebra.all_of(worst.values()), (evolve(loop, body=unguarded),), (guarded,))
