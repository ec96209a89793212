"""Statements that combine registers across blocks, through global memory. Results never depend on arrival order."""

from __future__ import annotations

from collections.abc import Sequence

from nvfpy.dtypes import INDEX, INT32
from nvfpy.gpu import REGISTER_BYTES
from nvfpy.ir import kernel as ir
from nvfpy.ir.kernel import Binding, Body, KernelIR, Partial, Statement
from nvfpy.passes.common.builders import assign_all, each_element, elements, only_first, repeat, update
from nvfpy.passes.common.grid_memory import draw_ticket, work_buffers
from nvfpy.passes.common.groups import BlockGroup, group_in_block
from nvfpy.passes.reductions.within_cluster import all_reduce
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import Buffer, Const, Expr, Ref, Var, as_expr, cast, constant, counter

_ZERO, _ONE = Const(0, INT32), Const(1, INT32)


def _through_work_buffers(
    kernel: KernelIR, bindings: Sequence[Binding], partials: Sequence[Partial]
) -> tuple[Body, Body]:
    """The statements by which a block stores its state, and those by which one combines all, in index order."""
    blocks, group = BlockGroup(bindings), group_in_block(kernel, bindings)
    work = {partial: work_buffers(partial, blocks.count * blocks.parts * group.slots) for partial in partials}
    size, position = group.size, group.position

    def place(partial: Partial, part: Expr, element: Expr) -> list[Ref]:
        row = (blocks.number * blocks.parts + part) * partial.state[0].size + element
        return elements(work[partial], row * group.slots + group.slot)

    def publish(partial: Partial, element: Expr) -> list[Statement]:
        mask = only_first(position)
        pairs = zip(place(partial, blocks.part, element), elements(partial.state, element))
        return [ir.Store(target, value, mask) for target, value in pairs]

    states = [buffer for partial in partials for buffer in partial.state]
    registers = sum(constant(each.size) * max(each.dtype.itemsize // REGISTER_BYTES, 1) for each in states)
    tuning = kernel.gpu.tuning.passes
    in_flight = max(min(tuning.fetch_registers // registers, tuning.states_in_flight), 1)
    rounds = algebra.ceil_divide(blocks.parts, size * in_flight)
    round_ = counter("round", rounds)
    count = constant(partials[0].state[0].size)
    fetched = {
        p: [Buffer("fetched", s.dtype, "register", as_expr(count * in_flight)) for s in p.state] for p in partials
    }

    def part_at(turn: Expr) -> Expr:
        if all(partial.combiner.commutative for partial in partials):
            return (round_ * in_flight + turn) * size + position
        return (position * rounds + round_) * in_flight + turn

    def fetch(turn: Expr) -> list[Statement]:
        def load(partial: Partial, element: Expr) -> list[Statement]:
            pairs = zip(elements(fetched[partial], turn * count + element), place(partial, part_at(turn), element))
            return [
                ir.Load(to, source, (algebra.less(part_at(turn), blocks.parts),), order="relaxed")
                for to, source in pairs
            ]

        return each_element(partials, load)

    def merge(turn: Expr) -> list[Statement]:
        def take(partial: Partial, element: Expr) -> list[Statement]:
            state, other = elements(partial.state, element), elements(fetched[partial], turn * count + element)
            return update(
                state, partial.combiner.merge, *state, *other, mask=(algebra.less(part_at(turn), blocks.parts),)
            )

        return each_element(partials, take)

    gathering = (
        *each_element(partials, lambda p, e: assign_all(elements(p.state, e), p.combiner.identity)),
        ir.For(round_, rounds, (*repeat("turn", in_flight, fetch), *repeat("turn", in_flight, merge))),
        *all_reduce(group, partials),
    )
    # This barrier puts all of the block's stores before the one thread's release.
    return (*each_element(partials, publish), ir.Barrier()), gathering


def finish_in_last_block(
    kernel: KernelIR, bindings: Sequence[Binding], partials: Sequence[Partial], rest: Body
) -> Body:
    """Every block stores its state. The last to arrive combines them all, and alone runs `rest`."""
    blocks, (publishing, gathering) = BlockGroup(bindings), _through_work_buffers(kernel, bindings, partials)
    arrivals = Buffer("arrivals", INT32, "global", blocks.count, "semaphore")[blocks.number]
    ticket, drawing = draw_ticket(kernel, arrivals, "acq_rel")
    reset = ir.Store(arrivals, _ZERO, only_first(kernel.thread), order="relaxed")
    return (*publishing, *drawing, ir.If(algebra.equal(ticket, blocks.parts - 1), (reset, *gathering, *rest)))


def finish_in_every_block(
    kernel: KernelIR, bindings: Sequence[Binding], partials: Sequence[Partial], repeats: bool
) -> Body:
    """Every block stores its state, waits for the others, and combines them all. All blocks must be resident.

    Where that `repeats`, they meet again afterwards, so that none overwrites its state or counts itself in too early.
    """
    blocks, (publishing, gathering) = BlockGroup(bindings), _through_work_buffers(kernel, bindings, partials)
    again = (ir.Barrier(), *_meet(kernel, blocks)) if repeats else ()
    return (*publishing, *_meet(kernel, blocks), *gathering, *again)


def _meet(kernel: KernelIR, blocks: BlockGroup) -> Body:
    """A barrier among a group's blocks, to follow a block barrier. The last to leave resets it."""
    arrived, left = (
        Buffer(name, INT32, "global", blocks.count, "semaphore")[blocks.number] for name in ("arrived", "left")
    )
    before = Var("left_before", INT32)
    reset = (ir.Store(arrived, _ZERO, order="relaxed"), ir.Store(left, _ZERO, order="relaxed"))
    first_thread = (
        ir.Atomic(None, arrived, _ONE, order="acq_rel"),
        ir.Wait(arrived, cast(blocks.parts, INT32)),
        ir.Atomic(before, left, _ONE, order="acq_rel"),
        ir.If(algebra.equal(cast(before, INDEX), blocks.parts - 1), reset),
    )
    return ir.If(algebra.equal(kernel.thread, 0), first_thread), ir.Barrier()
