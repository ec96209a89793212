import pytest
from ir_kit import assert_text, bid, f32, floats, kernel, loop, ramp, run, shared, tensor, tid

from nvfpy.errors import SimulationError
from nvfpy.ir.kernel import Barrier, Load, Store
from nvfpy.passes.raw_sync import raw_sync

source, out = tensor("source", 0), tensor("out", 1)
a, b = shared("a", 64), shared("b", 64)
x, y = floats("x y")


def test_the_barrier_is_what_makes_a_reversal_right():
    body = Load(x, source[tid]), Store(a[tid], x), Load(y, a[63 - tid]), Store(out[tid], y)
    before = kernel(*body, threads=64, promises=frozenset({"raw_synced"}))
    with pytest.raises(SimulationError, match="race on a"):
        run(before, ramp(64), 64)
    assert run(raw_sync(before), ramp(64), 64)[1].tolist() == ramp(64)[::-1].tolist()


def test_one_barrier_settles_every_write_before_it():
    assert_text(
        raw_sync(kernel(Store(a[tid], f32(1)), Store(b[tid], f32(2)), Load(x, a[0]), Load(y, b[0]))),
        """
        store a[tid] = 1.0
        store b[tid] = 2.0
        barrier
        x: float32 = load a[0]
        y: float32 = load b[0]
        """,
    )


def test_the_barrier_stays_outside_a_loop_that_only_reads():
    assert_text(
        raw_sync(kernel(Store(a[tid], f32(1)), loop("i", 4, lambda i: [Load(x, a[i])]))),
        """
        store a[tid] = 1.0
        barrier
        for i in serial(4):
            x: float32 = load a[i]
        """,
    )


def test_a_read_of_what_the_previous_iteration_wrote_gets_a_barrier():
    assert_text(
        raw_sync(kernel(loop("i", 4, lambda i: [Load(x, a[0]), Store(a[tid], x)]))),
        """
        for i in serial(4):
            barrier
            x: float32 = load a[0]
            store a[tid] = x
        """,
    )


def test_a_write_from_another_block_takes_a_cluster_barrier():
    after = raw_sync(kernel(Store(a[tid], f32(1), rank=1 - bid), Load(x, a[0]), blocks=2, cluster=2))
    assert [each.scope for each in after.body if isinstance(each, Barrier)] == ["cluster"]


@pytest.mark.parametrize(
    "body",
    [
        (Store(a[tid], f32(1)), Barrier(), Load(x, a[0])),
        (Store(a[tid], f32(1)), Load(x, b[0])),
        (Store(out[tid], f32(1)), Load(x, out[tid])),
    ],
    ids=["already separated", "another buffer", "global memory"],
)
def test_no_barrier_is_added_where_none_is_needed(body):
    assert raw_sync(kernel(*body)).body == body
