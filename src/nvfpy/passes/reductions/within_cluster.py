"""Statements that combine registers across the threads of a block or a cluster: shuffles, then shared memory.

No barrier is written here. The sync passes add those that the shared-memory accesses need.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from math import isqrt

from nvfpy.ir.kernel import Assign, Body, For, If, Partial, Shuffle, Statement, Store
from nvfpy.passes.common.builders import assign_all, each_element, elements, load_all, only_first, repeat, update
from nvfpy.passes.common.groups import ThreadGroup
from nvfpy.scalar import algebra
from nvfpy.scalar.combiners import Combiner
from nvfpy.scalar.expr import ZERO, Buffer, Expr, Ref, Var, array, as_expr, constant, counter

_Mailbox = Callable[[Expr, Expr], list[Ref]]
_Mailboxes = dict[Partial, _Mailbox]


def _mailbox(group: ThreadGroup, partial: Partial, senders: int | None = None, by_sender: bool = False) -> _Mailbox:
    """New shared memory for the states of `senders` (by default all members), by element and sender.

    `by_sender` keeps each one's elements together, for lanes that take neighbouring elements.
    """
    count, senders = constant(partial.state[0].size), senders or group.members
    size = as_expr(count * senders * group.slots)
    buffers = [Buffer(f"{state.name}_parts", state.dtype, "shared", size) for state in partial.state]

    def place(element: Expr, sender: Expr) -> list[Ref]:
        slow, fast, width = (sender, element, count) if by_sender else (element, sender, senders)
        if group.slots_are_fastest:  # Whatever differs from lane to lane comes last, to spare bank conflicts.
            return elements(buffers, (slow * width + fast) * group.slots + group.slot)
        return elements(buffers, (slow * group.slots + group.slot) * width + fast)

    return place


def _shuffle(state: Sequence[Expr], mode: str, lane: Expr | int) -> tuple[list[Var], list[Statement]]:
    others = [Var("other", part.dtype) for part in state]
    return others, [Shuffle(other, part, mode, as_expr(lane)) for other, part in zip(others, state)]  # type: ignore[arg-type]


def _butterfly(
    group: ThreadGroup, combiner: Combiner, state: Sequence[Ref], offsets: Sequence[int], to_all: bool
) -> list[Statement]:
    """Combine across lanes. Only the first lane merges in index order; `to_all` gives every lane that lane's bits."""
    if combiner.sweeps and len(offsets) > 1:
        return _butterflies(group, combiner, state, offsets, to_all)
    body: list[Statement] = []
    for offset in offsets:
        others, moves = _shuffle(state, "xor", offset)
        body += moves + update(state, combiner.merge, *state, *others)
    if to_all and offsets and not combiner.symmetric:
        thread = group.kernel.thread
        first = algebra.weighted_sum(
            [(thread % group.kernel.gpu.warp, 1), *((thread // offset % 2, -offset) for offset in offsets)]
        )
        others, moves = _shuffle(state, "index", first)
        body += moves + assign_all(state, others)
    return body


def _butterflies(
    group: ThreadGroup, combiner: Combiner, state: Sequence[Ref], offsets: Sequence[int], to_all: bool
) -> list[Statement]:
    """Combine the state's first part (a maximum, say) before the rest, which is then rescaled only once."""
    assert combiner.sweeps
    (first, second, add_state), own = combiner.sweeps, Var("own", state[0].dtype)
    return [
        Assign(own, state[0]),
        *_butterfly(group, first, state[:1], offsets, to_all),
        *assign_all(state[1:], add_state(*second.identity, own, *state[1:], state[0])),
        *_butterfly(group, second, state[1:], offsets, to_all),
    ]


def all_reduce(group: ThreadGroup, partials: Sequence[Partial]) -> Body:
    """Leave every thread of the group with the combined state."""
    alone, tuning = group.members == 1, group.kernel.gpu.tuning.passes
    body = each_element(
        partials, lambda p, e: _butterfly(group, p.combiner, elements(p.state, e), group.offsets, to_all=alone)
    )
    if alone:
        return tuple(body)
    words = constant(partials[0].state[0].size) * max(len(partial.state) for partial in partials)
    if words * group.members > tuning.max_partial_reads * group.lanes and group.members > group.peers:
        return (*body, *_divide_elements(group, partials))
    mailboxes = {partial: _mailbox(group, partial) for partial in partials}

    def post(partial: Partial, element: Expr) -> list[Statement]:
        pairs = list(zip(mailboxes[partial](element, group.member), elements(partial.state, element)))
        first = only_first(group.lane)
        if group.peers == 1:
            return [Store(box, part, first) for box, part in pairs]
        if group.peers <= group.lanes and partial.combiner.symmetric:  # Each lane serves one block.
            mask = algebra.conditions([algebra.less(group.lane, group.peers)])
            return [Store(box, part, mask, rank=group.rank_of(group.lane)) for box, part in pairs]
        return repeat(
            "peer", group.peers, lambda peer: [Store(box, part, first, rank=group.rank_of(peer)) for box, part in pairs]
        )

    readers = 1 if group.members <= tuning.few_partials else min(group.lanes, 1 << (group.members - 1).bit_length())
    each = -(-group.members // readers)

    def collect(partial: Partial, element: Expr) -> list[Statement]:
        state, combiner, reader = elements(partial.state, element), partial.combiner, group.lane % readers

        def take(turn: Expr) -> list[Statement]:
            member = turn * readers + reader if combiner.commutative else reader * each + turn
            mask = (algebra.less(member, group.members),)
            loaded, loads = load_all("part", mailboxes[partial](element, member), mask)
            return loads + update(state, combiner.merge, *state, *loaded, mask=mask)

        offsets = group.offsets[: readers.bit_length() - 1]
        turns = _loop(group, "turn", each, take)
        return assign_all(state, combiner.identity) + turns + _butterfly(group, combiner, state, offsets, to_all=True)

    return (*body, *each_element(partials, post), *each_element(partials, collect))


def _loop(
    group: ThreadGroup, name: str, count: int, body: Callable[[Expr], Sequence[Statement]], weight: int = 1
) -> list[Statement]:
    """An unrolled loop; or if that would be too much code, a serial loop around a short unrolled one."""
    if count * weight <= group.kernel.gpu.tuning.passes.max_unrolled_merges:
        return repeat(name, count, body)
    few = next(size for size in (4, 3, 2, 1) if count % size == 0)
    rounds = counter(name, count // few)
    return [For(rounds, as_expr(count // few), tuple(repeat(name, few, lambda step: body(rounds * few + step))))]


def _fold_states(
    group: ThreadGroup, combiner: Combiner, total: Sequence[Ref], count: int, place: Callable[[Expr], Sequence[Ref]]
) -> list[Statement]:
    """Set `total` to the combination, in order, of `count` states in shared memory."""

    def sweep(into: Sequence[Ref], step: Callable[..., Sequence[Expr]], parts: int, *more: Expr) -> list[Statement]:
        def take(number: Expr) -> list[Statement]:
            loaded, loads = load_all("part", place(number)[:parts])
            return loads + update(into, step, *into, *loaded, *more)

        return _loop(group, "sender", count, take, len(into) ** 2)

    start = assign_all(total, combiner.identity)
    if not combiner.sweeps:
        return start + sweep(total, combiner.merge, len(total))
    first, _, add_state = combiner.sweeps
    return start + sweep(total[:1], first.merge, 1) + sweep(total[1:], add_state, len(total), total[0])


def _divide_elements(group: ThreadGroup, partials: Sequence[Partial]) -> list[Statement]:
    """For many states: the threads of the block divide the combining among them, and hand the results to all.

    It takes up to three rounds. Spare threads first thin out the senders' states. One thread then combines each
    element's. In a cluster it hands the result to its counterparts in the other blocks, and combines theirs.
    """
    senders, count = group.members // group.peers, constant(partials[0].state[0].size)
    worker, workers = group.member_in_block * group.lanes + group.lane, senders * group.lanes
    most = min(workers // count, senders // group.kernel.gpu.tuning.passes.min_thinning, isqrt(senders))
    is_any_order = all(partial.combiner.commutative for partial in partials)
    thinned = max((size for size in range(2, most + 1) if senders % size == 0 and is_any_order), default=1)

    def mailboxes(senders: int, by_sender: bool = False) -> _Mailboxes:
        return {partial: _mailbox(group, partial, senders, by_sender) for partial in partials}

    def fold(source: _Mailboxes, many: int, left: int, target: _Mailboxes, to_peers: bool = False) -> list[Statement]:
        """One round, which leaves `left` states of each element's `many`."""

        def every_nth(mailbox: _Mailbox, element: Expr, first: Expr, number: Expr) -> list[Ref]:
            return mailbox(element, number * left + first)

        def take(turn: Expr) -> list[Statement]:
            task, body = turn * workers + worker, []
            element, place = task // left, task % left
            for each in partials:
                total = [array("total", dtype, "register", {}) for dtype in each.combiner.dtypes]
                states = functools.partial(every_nth, source[each], element, place)
                body += _fold_states(group, each.combiner, total, many // left, states)
                if to_peers:
                    send_total = functools.partial(send, target[each](element, group.peer), total)
                    body += repeat("peer", group.peers, send_total)
                else:
                    body += [Store(box, part) for box, part in zip(target[each](element, place), total)]
            return [If(algebra.less(task, count * left), tuple(body))]

        return repeat("turn", -(-count * left // workers), take)

    def send(boxes: Sequence[Ref], total: Sequence[Ref], peer: Expr) -> list[Statement]:
        return [Store(box, part, rank=group.rank_of(peer)) for box, part in zip(boxes, total)]

    def post(partial: Partial, element: Expr) -> list[Statement]:
        pairs = zip(inboxes[partial](element, group.member_in_block), elements(partial.state, element))
        return [Store(box, part, only_first(group.lane)) for box, part in pairs]

    def collect(partial: Partial, element: Expr) -> list[Statement]:
        loaded, loads = load_all("part", outboxes[partial](element, ZERO))
        return loads + assign_all(elements(partial.state, element), loaded)

    # The pitches put the states that neighbouring workers read in different banks.
    inboxes, outboxes = mailboxes(senders | 1 if thinned == 1 else senders + thinned), mailboxes(1)
    body, boxes, many = each_element(partials, post), inboxes, senders
    if thinned > 1:
        fewer = mailboxes(thinned | 1)
        body, boxes, many = body + fold(boxes, many, thinned, fewer), fewer, thinned
    if group.peers > 1:
        relays = mailboxes(group.peers, by_sender=True)
        body, boxes, many = body + fold(boxes, many, 1, relays, to_peers=True), relays, group.peers
    return [*body, *fold(boxes, many, 1, outboxes), *each_element(partials, collect)]


def all_scan(group: ThreadGroup, partial: Partial) -> Body:
    """Leave `before` with the state of the group's earlier threads, and `state` with that of all."""
    combiner, mailbox = partial.combiner, _mailbox(group, partial)

    def within_warp(_: Partial, element: Expr) -> list[Statement]:
        state, before = elements(partial.state, element), elements(partial.before, element)
        body = assign_all(before, combiner.identity)
        for bit, offset in enumerate(group.offsets):
            others, moves = _shuffle(state, "up", offset)
            body += moves + update(
                state, combiner.merge, *others, *state, mask=(algebra.less_equal(1 << bit, group.lane),)
            )
        if group.offsets:
            others, moves = _shuffle(state, "up", group.offsets[0])
            body += moves + assign_all(before, others, (algebra.less_equal(1, group.lane),))
        if group.members > 1:
            last = algebra.conditions([algebra.equal(group.lane, group.lanes - 1)])
            return body + [Store(box, part, last) for box, part in zip(mailbox(element, group.member), state)]
        if group.offsets:
            others, moves = _shuffle(
                state,
                "index",
                group.kernel.thread % group.kernel.gpu.warp + (group.lanes - 1 - group.lane) * group.offsets[0],
            )
            body += moves + assign_all(state, others)
        return body

    def across_warps(_: Partial, element: Expr) -> list[Statement]:
        state, before = elements(partial.state, element), elements(partial.before, element)
        ahead = [array("ahead", dtype, "register", {}) for dtype in combiner.dtypes]

        def take(member: Expr) -> list[Statement]:
            loaded, loads = load_all("part", mailbox(element, member))
            mine = assign_all(ahead, state, (algebra.equal(member, group.member),))
            return loads + mine + update(state, combiner.merge, *state, *loaded)

        start = assign_all(state, combiner.identity) + assign_all(ahead, combiner.identity)
        return start + repeat("member", group.members, take) + update(before, combiner.merge, *ahead, *before)

    second = each_element([partial], across_warps) if group.members > 1 else []
    return (*each_element([partial], within_warp), *second)
