"""Statements that give each block of a scan the state of the blocks before it, in one pass and with fixed bits.

Every block publishes its own state. Blocks form fixed spans, and the last of each publishes the running state too. A
block combines a running state with the states of all blocks since, always in the same tree. It takes the running
state from a whole span further back than it could, which has long been there, so that no block waits on a chain.
A state travels in 64-bit words that are zero until written: 32 bits of it, and a flag. So no fence is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from nvfpy.dtypes import BOOL, INT32, UINT32, UINT64, DType
from nvfpy.ir import algebra
from nvfpy.ir.collectives import Team, all_reduce, assign_all, constant, elements, repeat, update
from nvfpy.ir.expr import Buffer, Call, Const, Expr, Ref, Var, as_expr, call, cast, counter
from nvfpy.ir.grid_collectives import Crew
from nvfpy.ir.kernel import (
    Assign,
    AtomicAdd,
    Barrier,
    Binding,
    Body,
    For,
    If,
    KernelIR,
    Load,
    Mask,
    Order,
    Partial,
    Poll,
    Statement,
    Store,
    Wait,
)
from nvfpy.ir.ops import Op

_WORDS_IN_FLIGHT = 4  # For each thread. They set the span, which should exceed the blocks that run at once.
_FLAG, _HALF = Const(1 << 32, UINT64), Const(32, UINT64)
_UNSIGNED = {4: UINT32, 8: UINT64}


@cache
def _reinterpreting(dtype: DType) -> Op:
    return Op("reinterpret", {"fu": "reinterpret<{T}>({0})"}, lambda x: x.view(dtype.numpy), lambda _: dtype)


def _reinterpret(value: Expr, dtype: DType) -> Expr:
    return Call(_reinterpreting(dtype), (value,), dtype)


def _words(part: Expr) -> list[Expr]:
    bits = _reinterpret(part, _UNSIGNED[part.dtype.itemsize]) if part.dtype.kind == "f" else part
    wide = cast(bits, UINT64)
    halves = [wide, call("bitwise_right_shift", wide, _HALF)][: 1 + (part.dtype.itemsize == 8)]
    return [call("bitwise_or", cast(cast(half, UINT32), UINT64), _FLAG) for half in halves]


def _from_words(dtypes: Sequence[DType], words: Sequence[Expr]) -> list[Expr]:
    halves, parts = iter([cast(word, UINT32) for word in words]), []
    for dtype in dtypes:
        bits = next(halves)
        if dtype.itemsize == 8:
            bits = call("bitwise_or", cast(bits, UINT64), call("bitwise_left_shift", cast(next(halves), UINT64), _HALF))
        parts.append(_reinterpret(bits, dtype) if dtype.kind == "f" else cast(bits, dtype))
    return parts


def _fetch(target: Ref, source: Ref, mask: Mask) -> Load:
    return Load(target, source, mask, order="relaxed")


def _words_in(partial: Partial) -> int:
    return constant(partial.state[0].size) * sum(1 + (dtype.itemsize == 8) for dtype in partial.combiner.dtypes)


class _Board:
    """Global memory for `entries` states, which are written once and read by whoever waits for them."""

    def __init__(self, kernel: KernelIR, partial: Partial, entries: Expr) -> None:
        self.kernel, self.partial, self.count = kernel, partial, constant(partial.state[0].size)
        self.per_entry, self.per_element = _words_in(partial), _words_in(partial) // self.count
        self.words = Buffer("published", UINT64, "global", entries * self.per_entry, "semaphore")
        self.done = Buffer("done", INT32, "global", as_expr(1), "semaphore")[0]
        self.first = algebra.equal(kernel.thread, 0)

    def publish(self, entry: Expr, *mask: Expr) -> list[Statement]:
        words = [word for e in range(self.count) for part in self.partial.state for word in _words(part[e])]
        start = entry * self.per_entry
        return [Store(self.words[start + at], w, (self.first, *mask), order="relaxed") for at, w in enumerate(words)]

    def gather(
        self,
        turns: int,
        entry_at: Callable[[Expr], tuple[Expr, Expr]],
        totals: Mapping[tuple[Buffer, ...], Expr | None],
    ) -> list[Statement]:
        """Each thread waits for `turns` places; `entry_at` gives a place's entry and whether it has one.

        All threads then get each of the `totals`: that of the places before its end, or of all.
        """
        kernel, combiner, per_entry = self.kernel, self.partial.combiner, self.per_entry
        fetched = Buffer("fetched", UINT64, "register", as_expr(turns * per_entry))

        def place(turn: Expr) -> Expr:
            return turn * kernel.threads + kernel.thread if combiner.commutative else kernel.thread * turns + turn

        def each_word(turn: Expr, access: Callable[[Ref, Ref, Mask], Statement]) -> list[Statement]:
            entry, needed = Var("entry"), Var("needed", BOOL)

            def one(at: Expr) -> list[Statement]:
                return [access(fetched[turn * per_entry + at], self.words[entry * per_entry + at], (needed,))]

            return [*map(Assign, (entry, needed), entry_at(place(turn))), *repeat("word", per_entry, one)]

        def take(turn: Expr, element: Expr) -> list[Statement]:
            words = [fetched[turn * per_entry + element * self.per_element + at] for at in range(self.per_element)]
            other = [Var("part", dtype) for dtype in combiner.dtypes]
            body: list[Statement] = [*map(Assign, other, _from_words(combiner.dtypes, words))]
            for buffers, end in totals.items():
                mask = (
                    call("not_equal", words[0], Const(0, UINT64)),
                    *([algebra.less(place(turn), end)] if end else []),
                )
                total = elements(buffers, element)
                body += update(total, combiner.merge, *total, *other, mask=mask)
            return body

        def start(element: Expr) -> list[Statement]:
            return [each for buffers in totals for each in assign_all(elements(buffers, element), combiner.identity)]

        team = Team(kernel, [Binding(kernel.thread, as_expr(kernel.threads), "thread", True)])
        return [
            *repeat("turn", turns, lambda turn: each_word(turn, _fetch)),
            *repeat("turn", turns, lambda turn: each_word(turn, Poll)),
            *repeat("e", self.count, start),
            *repeat("turn", turns, lambda turn: repeat("e", self.count, lambda e: take(turn, e))),
            *all_reduce(team, [Partial(combiner, buffers) for buffers in totals]),
            *[Barrier()] * (team.members == 1),  # Else the exchange has one. All have read before one says so.
        ]

    def report(self, order: Order, *mask: Expr) -> Statement:
        """Say that this block reads no more."""
        return AtomicAdd(None, self.done, Const(1, INT32), (self.first, *mask), order=order)


def look_back(kernel: KernelIR, bindings: Sequence[Binding], partial: Partial) -> tuple[Body, Body]:
    """Leave `before` with the state of the row's earlier blocks. Also returns the clean-up that must follow.

    Blocks must be numbered by ticket, so that those they wait for have started.
    """
    crew, combiner = Crew(bindings), partial.combiner
    turns = max(_WORDS_IN_FLIGHT // _words_in(partial), 1)
    span = kernel.threads * turns // 2
    each_row = crew.parts + algebra.ceil_divide(crew.parts, span)
    board = _Board(kernel, partial, crew.groups * each_row)
    own_states, running_states = crew.group * each_row, crew.group * each_row + crew.parts
    since = (crew.part // span - 1) * span

    def entry_at(place: Expr) -> tuple[Expr, Expr]:
        """Place 0 is the running state before `since`, and place p the state of block `since` + p - 1."""
        running, own = running_states + crew.part // span - 2, own_states + since + place - 1
        exists = algebra.all_of([algebra.less(0, since + place), algebra.less_equal(since + place, crew.part)])
        return call("where", algebra.equal(place, 0), running, own), exists

    def include_own(element: Expr) -> list[Statement]:
        state = elements(partial.state, element)
        return update(state, combiner.merge, *elements(partial.before, element), *state)

    ends_span = algebra.equal(crew.part % span, span - 1)
    unread = call("bitwise_or", ends_span, algebra.equal(crew.part, crew.parts - 1))
    body = (
        *board.publish(own_states + crew.part),
        *board.gather(turns, entry_at, {partial.before: None}),
        *repeat("e", board.count, include_own),
        *board.publish(running_states + crew.part // span, ends_span),
        # A word must be written before it is cleared. Any that the next block reads is, without a fence.
        board.report("release", unread),
        board.report("relaxed", call("bitwise_invert", unread)),
    )
    return body, _clear_in_last_block(kernel, board.words, board.done)


def look_around(
    kernel: KernelIR, bindings: Sequence[Binding], partial: Partial, step: Expr, steps: Expr
) -> tuple[Body, Body]:
    """`look_back` for blocks that are all resident and walk a row in step. It also leaves `state` with that of all."""
    crew = Crew(bindings)
    board, row = _Board(kernel, partial, crew.groups * steps * crew.parts), (crew.group * steps + step) * crew.parts
    turns = -(-kernel.gpu.multiprocessors * max(kernel.resident_blocks, 1) // kernel.threads)
    totals = {partial.before: crew.part, partial.state: None}
    looking = board.gather(turns, lambda place: (row + place, algebra.less(place, crew.parts)), totals)
    leaving = (board.report("release"), *_clear_in_last_block(kernel, board.words, board.done))
    return (*board.publish(row + crew.part), *looking), (If(algebra.equal(step, steps - 1), leaving),)


def _clear_in_last_block(kernel: KernelIR, board: Buffer, done: Ref) -> Body:
    """The last block waits until all have looked back, and zeroes the words for the next launch."""
    first = (algebra.equal(kernel.thread, 0),)
    rounds = algebra.ceil_divide(board.size, kernel.threads)
    word = (round_ := counter("round", rounds)) * kernel.threads + kernel.thread
    clearing = (
        Wait(done, cast(kernel.blocks, INT32), first),
        Barrier(),
        For(
            round_, rounds, (Store(board[word], Const(0, UINT64), (algebra.less(word, board.size),), order="relaxed"),)
        ),
        Store(done, Const(0, INT32), first, order="relaxed"),
    )
    return (If(algebra.equal(kernel.block, kernel.blocks - 1), clearing),)
