"""Load each element once, where several steps of a thread's tile want the same one.

Neighbouring steps of a computed operand share a packed byte or a scale, and the windows of a filter overlap:

    [u < 32] s = load scales[u // 16]        ->    [n < 2] distinct[n] = load scales[n]
                                                   [u < 32] s = distinct[u // 16]

    [v < 4, u < 9] x = load in[i + v + u]    ->    [n < 12] distinct[n] = load in[i + n]
                                                   [v < 4, u < 9] x = distinct[v + u]

The CUDA compiler does not merge loads that have a guard, nor the registers of those that run ahead.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import permutations
from typing import NamedTuple, cast

from attrs import evolve

from nvfpy.ir.dependence import effects_of, own_effects
from nvfpy.ir.kernel import Assign, KernelIR, Load, Statement
from nvfpy.ir.placed import Placed, Step, new_step, registers, replace_placed
from nvfpy.ir.requests import Request
from nvfpy.ir.traverse import map_expressions, used_in, walk
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ZERO, Expr, Ref, Var, call, constant, counter, substitute, substitution


class _Shorter(NamedTuple):
    """A load in fewer steps. `positions` gives the new loops' indices in terms of the old ones."""

    load: Load
    loops: tuple[Step, ...]
    positions: dict[Var, Expr]


def distinct_loads(kernel: KernelIR) -> KernelIR:
    per_element = effects_of(tuple(each for each in walk(kernel) if type(each) is Placed and each.loops)).writes
    shorten = _without_runs if Request.TENSOR_CORES in kernel.requests else _without_overlap

    def rule(load: Load, placed: Placed) -> list[Statement]:
        is_gather = any(isinstance(each, Var) and each in per_element for each in own_effects(load).reads)
        if is_gather or not isinstance(load.target, Var):
            return [placed]
        now, steps = _Shorter(load, placed.loops, {}), []
        while shorter := shorten(now.load, now.loops):
            steps.append(now := shorter)
        if not steps:
            return [placed]
        (element,) = registers("distinct", [load.target.dtype], now.loops)
        wanted: Expr = element
        for step in reversed(steps):
            wanted = substitute(wanted, step.positions)
        unrolled = tuple(Step(loop.var, loop.extent) for loop in placed.loops)
        return [
            evolve(placed, statement=evolve(now.load, target=element), loops=now.loops),
            Placed(Assign(load.target, wanted, origin=load.origin), unrolled, placed.level),
        ]

    return replace_placed(kernel, Load, rule)


def _at(load: Load, indices: Mapping[Var, Expr]) -> Load:
    return cast(Load, map_expressions(load, substitution(indices)))


def _without_runs(load: Load, loops: tuple[Step, ...]) -> _Shorter | None:
    """Shortens a loop of which several steps in a row load one element."""
    for loop in loops:
        extent = constant(loop.extent)
        for run in (run for run in range(extent, 1, -1) if extent % run == 0):
            within, first = counter("within", run), counter("n", extent // run) * run if run < extent else ZERO
            if within not in used_in(_at(load, {loop.var: first + within})):
                runs = new_step("n", extent // run)
                shorter = tuple(runs if each is loop else each for each in loops)
                return _Shorter(_at(load, {loop.var: runs.var * run}), shorter, {runs.var: loop.var // run})
    return None


def _without_overlap(load: Load, loops: tuple[Step, ...]) -> _Shorter | None:
    """Joins two loops, if a step of one moves the load as far as a few steps of the other do."""
    if len(loops) < 2 or load.zeros or load.source.buffer.space != "global":
        return None
    load = evolve(load, source=_by_stride(load.source))
    for slow, fast in permutations(loops, 2):
        for index in load.source.index:
            far, near = algebra.slope(index, slow.var), algebra.slope(index, fast.var)
            overlaps = far and near and far % near == 0 and 0 < far // near < constant(fast.extent)
            if overlaps and not slow.is_vector and (joined := _joined(load, loops, slow, fast, far // near)):  # type: ignore[operator]
                return joined
    return None


def _by_stride(element: Ref) -> Ref:
    indices: dict[Expr, Expr] = {}
    for index, stride in zip(element.index, element.strides):
        indices[stride] = indices.get(stride, ZERO) + index
    return Ref(element.buffer, tuple(indices.values()), tuple(indices))


def _joined(load: Load, loops: tuple[Step, ...], slow: Step, fast: Step, shift: int) -> _Shorter | None:
    """One loop over `shift * slow + fast`. None if the load or a guard tells apart two steps with the same sum."""
    position = slow.var * shift + fast.var
    last: dict[Var, Expr] = {loop.var: loop.extent - 1 for loop in (slow, fast)}
    count = constant(substitute(position, last)) + 1

    def follows_the_sum(expr: Expr) -> bool:
        return substitute(expr, {slow.var: ZERO, fast.var: position}) is expr

    if not follows_the_sum(load.source):
        return None
    for guard in (guard for guard in load.mask if not follows_the_sum(guard)):
        own, room = [var for var in last if var in guard.uses], algebra.margin(guard)
        if len(own) > 1 or room is None or (step := algebra.slope(room, own[0]) or 0) >= 0:
            return None
        last[own[0]] = call("minimum", last[own[0]], substitute(room, {own[0]: ZERO}) // -step)

    # A ragged edge ends one loop early, and so the joined one.
    width = constant(fast.extent) if fast.is_vector else 1
    steps, lanes = new_step("n", -(-count // width)), new_step("v", width)._replace(is_vector=True)
    index = steps.var * width + lanes.var if fast.is_vector else steps.var
    along, start = {slow.var: ZERO, fast.var: index}, dict.fromkeys(last, ZERO)
    mask = [substitute(guard, along if follows_the_sum(guard) else start) for guard in load.mask]
    mask.append(algebra.less_equal(index, substitute(position, last)))
    joined = evolve(_at(load, along), mask=algebra.conditions(mask))
    others = [loop for loop in loops if loop not in (slow, fast)]
    if fast.is_vector:
        return _Shorter(joined, (*others, steps, lanes), {steps.var: position // width, lanes.var: position % width})
    return _Shorter(joined, (steps, *others), {steps.var: position})
