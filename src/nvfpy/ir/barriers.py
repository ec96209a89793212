"""Finds where barriers must go to keep two kinds of access to shared memory apart."""

from nvfpy.ir.dependence import own_effects
from nvfpy.ir.expr import ONE, Buffer
from nvfpy.ir.kernel import Barrier, Body, For, If, KernelIR, Scope, Statement, Store
from nvfpy.ir.traverse import map_bodies, walk


def separate(kernel: KernelIR, first: str, then: str) -> KernelIR:
    """Put a barrier between each of a buffer's `first` ("reads" or "writes") and the `then` that follow them.

    A barrier goes as late as it can, so that it settles as much as it can, and outside loops that it need not be in.
    """
    return map_bodies(kernel, lambda body: _Separator(kernel, first, then).body(body, set())[0])


class _Separator:
    def __init__(self, kernel: KernelIR, first: str, then: str) -> None:
        self.first, self.then = first, then
        self.remote = {s.target.buffer for s in walk(kernel) if isinstance(s, Store) and s.rank is not None}
        self.accesses: dict[Statement, tuple[set[Buffer], set[Buffer]]] = {}

    def own(self, statement: Statement) -> tuple[set[Buffer], set[Buffer]]:
        if statement not in self.accesses:
            refs = [getattr(statement, name, None) for name in ("source", "target")]
            sides: list[set[Buffer]] = [set(), set()]
            if any(getattr(getattr(ref, "buffer", None), "space", None) == "shared" for ref in refs):
                effects = own_effects(statement)
                for side, kind in zip(sides, (self.first, self.then)):
                    side.update(b for b in getattr(effects, kind) if isinstance(b, Buffer) and b.space == "shared")
            self.accesses[statement] = sides[0], sides[1]
        return self.accesses[statement]

    def after(self, barrier: Barrier, pending: set[Buffer]) -> set[Buffer]:
        if barrier.half or barrier.scope == "warp":
            return pending
        return pending & self.remote if barrier.scope == "block" else set()

    def clashes(self, statement: Statement, pending: set[Buffer]) -> set[Buffer]:
        """The pending buffers that the statement touches before a barrier of its own settles them."""
        found: set[Buffer] = set()
        for inner in walk(statement):
            if not pending:
                break
            if isinstance(inner, Barrier):
                pending = self.after(inner, pending)
            found |= self.own(inner)[1] & pending
        return found

    def body(self, body: Body, pending: set[Buffer]) -> tuple[Body, set[Buffer]]:
        result: list[Statement] = []
        for statement in body:
            if clashing := self.clashes(statement, pending):
                scope: Scope = "cluster" if clashing & self.remote else "block"
                result.append(barrier := Barrier(scope))
                pending = self.after(barrier, pending)
            statement, pending = self.statement(statement, pending)
            result.append(statement)
        return tuple(result), pending

    def statement(self, statement: Statement, pending: set[Buffer]) -> tuple[Statement, set[Buffer]]:
        if isinstance(statement, Barrier):
            return statement, self.after(statement, pending)
        ends = [pending] if isinstance(statement, If) and not statement.orelse else []

        def inside(body: Body) -> Body:
            body, left = self.body(body, pending)
            if isinstance(statement, For) and statement.extent is not ONE and left - pending:
                body, left = self.body(body, left)  # What one iteration leaves pending, the next starts with.
            ends.append(left)
            return body

        rewritten = map_bodies(statement, inside)
        return rewritten, set().union(*ends or [pending], self.own(statement)[0])
