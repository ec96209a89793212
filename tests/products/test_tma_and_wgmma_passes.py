"""What each pass does for bulk copies and matrix products, on hand-built IR."""

import pytest
from attrs import evolve
from ir_kit import assert_text, f32, floats, kernel, loop, ramp, registers, run, tensor, tid

from nvfpy.dtypes import BFLOAT16, FLOAT32
from nvfpy.errors import SimulationError
from nvfpy.ir.bulk import BulkCopy, MbarrierArrive, MbarrierWait, ProxyFence, TensorMap
from nvfpy.ir.kernel import Assign, Barrier, Load, Prefetch, Store
from nvfpy.ir.matrices import GroupMma, Operand
from nvfpy.ir.requests import Request
from nvfpy.ir.traverse import rewrite
from nvfpy.passes.circular_buffer import circular_buffer
from nvfpy.passes.common.slots import with_slots
from nvfpy.passes.inline_ptx import inline_ptx
from nvfpy.passes.raw_sync import raw_sync
from nvfpy.passes.war_async_wait import war_async_wait
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ONE, ZERO, Buffer, Const, as_expr

source, out = tensor("source", 0), tensor("out", 1)
tile = Buffer("tile", FLOAT32, "shared", as_expr(64), alignment=128)
left, right = (Buffer(name, BFLOAT16, "shared", as_expr(1024), alignment=256) for name in ("left", "right"))
total = registers("total", 8)
(y,) = floats("y")
FIRST = algebra.conditions([algebra.equal(tid, 0)])
PRODUCT = GroupMma(total[0], left[0], right[0], 16, (Operand(32), Operand(32)))


def runs_of(array):
    return TensorMap(array, ZERO, (as_expr(256),), (ONE,), (64,), swizzled=False)


def load_run(i, target=tile[0], **fields):
    return BulkCopy(target, source[0], runs_of(source), (i * 64,), FIRST, **fields)


def test_a_bulk_load_is_waited_for_just_before_its_first_reader():
    assert_text(
        raw_sync(kernel(loop("i", 4, lambda i: [load_run(i), Store(out[tid], f32(0)), Load(y, tile[tid])]))),
        """
        shared tile_ready: uint64[1]
        mbarrier init barrier=tile_ready[0] count=1 if tid == 0
        proxy fence of=mbarriers
        barrier
        for i in serial(4):
            mbarrier arrive barrier=tile_ready[0] expected=256 if tid == 0
            bulk copy target=tile[0] source=source[0] map=source_map[64] at=(i * 64) \
barrier=tile_ready[0] if tid == 0
            store out[tid] = 0.0
            mbarrier wait barrier=tile_ready[0] parity=i % 2
            y: float32 = load tile[tid]
        """,
    )


def test_a_slow_warp_cannot_miss_a_phase_when_a_tile_has_two_slots():
    """The barrier frees the other slot, but does not show that every warp has made the wait that follows it."""
    both = with_slots(tile, 2)

    def step(i):
        reading = Load(y, both[i % 2 * 64 + tid]), ProxyFence()
        return [load_run(i, both[i % 2 * 64]), Barrier(), *reading, Store(out[i * 64 + tid], y)]

    def with_one_mbarrier(statement):
        if isinstance(statement, BulkCopy | MbarrierArrive | MbarrierWait):
            parity = {"parity": walk.index % 2} if isinstance(statement, MbarrierWait) else {}
            return evolve(statement, barrier=statement.barrier.buffer[0], **parity)

    walk = loop("i", 4, step)
    synced = raw_sync(kernel(walk, threads=64, promises=frozenset({"raw_synced", "war_synced"})))
    assert run(synced, ramp(256), 256)[1].tolist() == ramp(256).tolist()
    with pytest.raises(SimulationError, match="a slow warp may miss"):
        run(rewrite(synced, with_one_mbarrier), ramp(256), 256)


def test_products_are_fenced_and_committed_in_their_loop_and_waited_for_after_it():
    fill = Store(left[tid], Const(1.0, BFLOAT16))
    assert_text(
        raw_sync(kernel(fill, loop("k", 4, lambda k: [PRODUCT]), Store(out[tid], total[0]), threads=128)),
        """
        store left[tid] = 1.0
        proxy fence
        barrier
        for k in serial(4):
            matrix fence
            group mma target=total[0] left=left[0] right=right[0] columns=16 layouts=((32, 0), (32, 0))
            async commit kind=matrix
        async wait pending=0 kind=matrix results=(total[0])
        store out[tid] = total[0]
        """,
    )


def test_a_wait_leaves_later_groups_of_wgmma_in_flight():
    """Two accumulators in one loop, as attention has for its scores and its output."""
    scores = registers("scores", 8)
    steps = [evolve(PRODUCT, target=scores[0]), PRODUCT, Store(out[tid], scores[0]), Store(out[128 + tid], total[0])]
    ones = [Store(each[tid * 8 + step], Const(1.0, BFLOAT16)) for each in (left, right) for step in range(8)]
    zeros = [Assign(each[step], f32(0)) for each in (scores, total) for step in range(8)]
    synced = raw_sync(kernel(*ones, *zeros, loop("k", 3, lambda k: steps), threads=128))
    assert [repr(each) for each in synced.body[-1].body[-4:]] == [
        "async wait pending=1 kind=matrix results=(scores[0])",
        "store out[tid] = scores[0]",
        "async wait pending=0 kind=matrix results=(total[0])",
        "store out[tid + 128] = total[0]",
    ]
    assert run(evolve(synced, promises=frozenset({"raw_synced"})), 0, 256)[1].tolist() == [3 * 16] * 256


def test_a_bulk_store_is_waited_for_before_its_tile_is_refilled_and_at_the_end():
    def step(i):
        return [
            Barrier(),
            Store(tile[tid], f32(1)),
            Barrier(),
            BulkCopy(out[0], tile[0], runs_of(out), (i * 64,), FIRST),
        ]

    assert_text(
        war_async_wait(kernel(loop("i", 4, step), threads=64)),
        """
        for i in serial(4):
            async commit kind=bulk
            async wait pending=0 kind=bulk
            barrier
            store tile[tid] = 1.0
            barrier
            bulk copy target=out[0] source=tile[0] map=out_map[64] at=(i * 64) if tid == 0
        async commit kind=bulk
        async wait pending=0 kind=bulk
        """,
    )


def with_a_producer():
    def step(i):
        return [load_run(i, prefetch=Prefetch(i, 2)), Load(y, tile[tid]), Barrier(), Store(out[i * 64 + tid], y)]

    return circular_buffer(kernel(loop("i", 4, step), threads=64, requests=frozenset({Request.CIRCULAR_BUFFER})))


def test_a_producer_takes_the_marked_copies_and_outlives_the_last_arrival():
    assert_text(
        with_a_producer(),
        """
        for slot in unroll(2):
            mbarrier init barrier=full[slot] count=1 if tid == 0
        for slot_1 in unroll(2):
            mbarrier init barrier=empty[slot_1] count=2 if tid == 0
        proxy fence of=mbarriers
        barrier
        if 64 <= tid:
            if tid == 64:
                for i in serial(4):
                    mbarrier wait barrier=empty[i % 2] parity=((i // 2) + 1) % 2
                    mbarrier arrive barrier=full[i % 2] expected=256
                    bulk copy target=tile[i % 2, 0 by 64, 1] source=source[0] map=source_map[64] at=(i * 64) \
barrier=full[i % 2]
                for slot_2 in unroll(2):
                    mbarrier wait barrier=empty[slot_2] parity=1
                    mbarrier invalidate barrier=full[slot_2]
                    mbarrier invalidate barrier=empty[slot_2]
            return
        for i in serial(4):
            mbarrier wait barrier=full[i % 2] parity=i // 2
            y: float32 = load tile[i % 2, tid by 64, 1]
            proxy fence
            barrier scope=warp
            mbarrier arrive barrier=empty[i % 2] frees=(tile) if (tid % 32) == 0
            barrier
            store out[i * 64 + tid] = y
        """,
    )


def test_only_the_barriers_after_a_producer_has_left_count_their_threads():
    *_, shown_to_all, _, working = inline_ptx(with_a_producer()).body
    assert isinstance(shown_to_all, Barrier) and not shown_to_all.threads
    assert working.body[-2].text == "bar.sync 1, 64;"
