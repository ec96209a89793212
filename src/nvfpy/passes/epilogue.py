"""Give the work that follows a matmul a layout of its own, in which threads take whole vectors of the results.

    epilogue over r < 128, c < 256 width=8              bind row < 8, lane < 32 to tid
    [c] b = load bias[c]                          ->    [v] b = load bias[lane * 8 + v]
    [r, c] y = load result_tile[r, c]                   for step in serial(4):
    [r, c] store out[r, c] = y + b                          [u, v] y = load result_tile[step * 32 + u * 8 + row, ...]

The tensor cores leave each thread many results, in pairs. Work on them in place is unrolled that many times, and meets
memory four bytes at a time. Here it becomes a short loop over 16-byte vectors, whose loads run one step ahead.

Misaligned rows allow no such vectors. A warp then takes a row, shifted so that each instruction stores whole sectors.
"""

from functools import partial, reduce
from math import gcd, lcm

from attrs import evolve

from nvfpy.ir.dependence import effects_of
from nvfpy.ir.kernel import Assign, Atomic, Body, For, KernelIR, Load, Mask, Prefetch, Statement, Store
from nvfpy.ir.placed import Placed, SequencePoint, Step, new_step
from nvfpy.ir.tiles import Bind, Epilogue
from nvfpy.ir.traverse import map_bodies, map_expressions, rewrite_body, walk
from nvfpy.passes.common.builders import masked
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ZERO, Expr, call, constant, substitute, substitution


def epilogue(kernel: KernelIR) -> KernelIR:
    start = next((statement for statement in walk(kernel) if isinstance(statement, Epilogue)), None)
    if start is None:
        return kernel
    layout = _Layout(kernel, start)
    body, bind = layout.body(kernel.body), Bind.of(kernel.thread, [layout.row, layout.lane])
    binds = sum(isinstance(statement, Bind) for statement in body)
    place = kernel.body.index(start) if start in kernel.body else binds
    return evolve(kernel, body=(*body[:place], bind, *body[place:]))


class _Layout:
    """Threads stand in rows of `lane`s, each lane with one vector at a time."""

    def __init__(self, kernel: KernelIR, start: Epilogue) -> None:
        self.start = start
        work = tuple(statement for statement in walk(kernel) if isinstance(statement, Placed))
        self.computed = effects_of(work).writes
        self.stores = [each for each in walk(work) if isinstance(each, Store | Atomic)]
        rows, columns = constant(start.rows.extent), constant(start.columns.extent)
        vectors = (columns + max(start.alignment - 1, 0)) // start.width  # In a row, with its shift.
        across = gcd(1 << (columns // start.width - 1).bit_length(), kernel.threads)
        across = min(across, kernel.gpu.warp) if start.alignment else across
        down, pieces = kernel.threads // across, -(-vectors // across)
        apart = lcm(down, start.alignment or 1)  # The rows that a thread takes at once, which so have one shift.
        at_once = 1 << max(min(start.at_once // pieces, rows // apart).bit_length() - 1, 0)
        phases = apart // down
        self.step = new_step("row_step", -(-rows // (at_once * apart)) * phases)
        self.unrolled_row, self.row = new_step("u", at_once), new_step("row_lane", down)
        self.unrolled_column, self.lane = new_step("u", pieces), new_step("row_lane", across)
        self.vector = new_step("v", start.width)
        first = self.step.var % phases * down + self.row.var
        row = (self.step.var // phases * at_once + self.unrolled_row.var) * apart + first
        column = (self.unrolled_column.var * across + self.lane.var) * start.width
        column = column - self._misalignment(first) if start.alignment else column + self.vector.var
        self.in_rows = algebra.less(row, rows)
        self.in_columns = algebra.less_equal(0, column), algebra.less(column, columns)
        self.in_new_loops = substitution({start.rows.var: row, start.columns.var: column})

    def _misalignment(self, row: Expr) -> Expr:
        """How far past an aligned address the first store starts this row of the tile."""
        rows, columns = self.start.rows.var, self.start.columns.var
        offsets = (each.target.offset for each in self.stores if algebra.slope(each.target.offset, columns) == 1)
        offset = next((each for each in offsets if self.computed.isdisjoint(each.uses)), ZERO)
        return substitute(offset, {rows: row, columns: ZERO}) % self.start.alignment

    def body(self, body: Body) -> Body:
        """Work that is the same in all steps stays outside the loop over them."""
        outside: list[Statement] = []
        inside: list[Statement] = []
        for statement in body:
            if isinstance(statement, Placed):
                (inside if self._moves(*self._spans(statement)) else outside).append(self.placed(statement))
            else:
                outside.append(SequencePoint() if statement is self.start else map_bodies(statement, self.body))
        return (*outside, For(self.step.var, self.step.extent, tuple(inside))) if inside else tuple(outside)

    def _spans(self, placed: Placed) -> tuple[bool, bool]:
        """Whether the statement runs over the tile's rows, and over its columns."""
        loops = {loop.var for loop in placed.loops}
        return self.start.rows.var in loops, self.start.columns.var in loops

    def _moves(self, in_rows: bool, in_columns: bool) -> bool:
        """Whether such work differs from step to step."""
        return in_rows or (in_columns and self.start.alignment > 0)

    def placed(self, placed: Placed) -> Placed:
        in_rows, in_columns = self._spans(placed)
        loops: list[Step] = []
        for loop in placed.loops:
            if loop.var is self.start.columns.var:
                loops += self.unrolled_column, self.vector._replace(is_vector=loop.is_vector)
            else:
                loops.append(self.unrolled_row if loop.var is self.start.rows.var else loop)
        # A user's pass may have put the statement in a branch.
        (statement,) = rewrite_body((placed.statement,), lambda each: self.moved(each, in_rows, in_columns))
        return evolve(placed, statement=statement, loops=tuple(loops))

    def moved(self, statement: Statement, in_rows: bool, in_columns: bool) -> Statement:
        statement = map_expressions(statement, self.in_new_loops)
        if (in_rows or in_columns) and not isinstance(statement, Assign):
            statement = masked(statement, *[self.in_rows] * in_rows, *self.in_columns * in_columns)
        if self._moves(in_rows, in_columns) and isinstance(statement, Load) and self._can_run_ahead(statement):
            statement = evolve(statement, prefetch=Prefetch(self.step.var))
        if isinstance(statement, Store | Atomic) and statement.target.buffer.space == "global":
            idle = [self.row.var] * (not in_rows) + [self.lane.var] * (not in_columns)
            mask = self._in_one_test(statement.mask) if self.start.alignment else statement.mask
            statement = evolve(statement, mask=mask, copies=(*statement.copies, *idle))
        return statement

    def _in_one_test(self, mask: Mask) -> Mask:
        """A row's guards and its ends as one length, since a test for each would cost more than the narrow store."""
        steps = self.unrolled_column.var * self.lane.extent
        ends, row, others = [], [], []
        for guard in mask:
            room = algebra.margin(guard)
            if self.computed.isdisjoint(guard.uses) and self.unrolled_column.var not in guard.uses:
                row.append(guard)
            elif room is not None and self.unrolled_column.var not in (room + steps).uses:
                ends.append(room + steps + 1)
            else:
                others.append(guard)
        if not ends:
            return mask
        length = call("where", algebra.all_of(row), reduce(partial(call, "minimum"), ends), ZERO)
        return algebra.less(steps, length), *others

    def _can_run_ahead(self, load: Load) -> bool:
        """Whether neither the array nor the address depends on the kernel's own work."""
        return load.source.buffer.space == "global" and self.computed.isdisjoint(load.source.uses)
