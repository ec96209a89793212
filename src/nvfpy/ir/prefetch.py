"""What the passes that run loads ahead share: finding the marked loads, and moving them to another iteration."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import evolve

from nvfpy.errors import ScheduleError
from nvfpy.ir import algebra
from nvfpy.ir.dependence import effects_of, own_effects
from nvfpy.ir.expr import Expr, substitution
from nvfpy.ir.kernel import AsyncCopy, Body, For, Load, Statement
from nvfpy.ir.traverse import map_expressions, rewrite_body, walk


class Nest(NamedTuple):
    """One access, and the unrolled loops around it, outermost first."""

    loops: tuple[For, ...]
    access: Load | AsyncCopy

    def at(self, loop: For, iteration: Expr) -> Statement:
        """The nest as it runs in another iteration of `loop`. If there is no such iteration, it touches no memory."""
        moved = map_expressions(self.access, substitution({loop.index: iteration}))
        assert isinstance(moved, Load | AsyncCopy)
        nest: Statement = evolve(moved, mask=algebra.conditions([algebra.less(iteration, loop.extent), *moved.mask]))
        for inner in reversed(self.loops):
            nest = evolve(inner, body=(nest,))
        return nest


def marked_loads(loop: For) -> list[tuple[tuple[For, ...], Load]]:
    """The loads that are to run ahead in a loop, each with its unrolled loops. Refuses any that depends on the body."""
    marked = [s for s in walk(loop) if isinstance(s, Load) and s.prefetch and s.prefetch.loop is loop.index]
    if not marked:
        return []
    around, written = dict(_unconditional(loop.body, ())), effects_of(loop.body).writes
    for load in marked:
        refusal = f"`{load}` cannot run ahead in the loop over {loop.index}"
        if load not in around or load.order != "plain":
            raise ScheduleError(f"{refusal}: only a plain load can, outside any branch and any inner serial loop")
        if needed := (own_effects(load).reads & written) - {inner.index for inner in around[load]}:
            raise ScheduleError(f"{refusal}: it reads {min(each.name for each in needed)}, which the loop writes")
    return [(around[load], load) for load in marked]


def _unconditional(body: Body, loops: tuple[For, ...]) -> Iterator[tuple[Statement, tuple[For, ...]]]:
    for statement in body:
        yield statement, loops
        if isinstance(statement, For) and statement.kind != "serial":
            yield from _unconditional(statement.body, (*loops, statement))


def replaced(body: Body, replacements: Mapping[Statement, Sequence[Statement]]) -> Body:
    """The body with other statements, or none, in the place of some. Loops that are left empty go too."""
    return rewrite_body(body, lambda s: () if isinstance(s, For) and not s.body else replacements.get(s))
