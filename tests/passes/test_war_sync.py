import pytest
from ir_kit import assert_text, f32, floats, kernel, loop, ramp, run, shared, tensor, tid

from nvfpy.errors import SimulationError
from nvfpy.ir.kernel import Barrier, Load, Store
from nvfpy.passes.war_sync import war_sync

source, out = tensor("source", 0), tensor("out", 1)
a, b = shared("a", 32), shared("b", 32)
x, y = floats("x y")


def test_a_loop_does_not_overwrite_what_its_last_iteration_still_reads():
    def reverse(row):
        at = row * 32 + tid
        return [Load(x, source[at]), Store(a[tid], x), Barrier(), Load(y, a[31 - tid]), Store(out[at], y)]

    before = kernel(loop("row", 2, reverse), promises=frozenset({"raw_synced", "war_synced"}))
    with pytest.raises(SimulationError, match=r"race on a: .* overwrites what .* read"):
        run(before, ramp(64), 64)
    after = war_sync(before)
    assert_text(
        after,
        """
        for row in serial(2):
            x: float32 = load source[tid + row * 32]
            barrier
            store a[tid] = x
            barrier
            y: float32 = load a[31 - tid]
            store out[tid + row * 32] = y
        """,
    )
    assert run(after, ramp(64), 64)[1].tolist() == ramp(64).reshape(2, 32)[:, ::-1].ravel().tolist()


def test_two_exchanges_in_a_loop_protect_each_other():
    def exchanges(_):
        return [Store(a[tid], f32(1)), Barrier(), Load(x, a[0]), Store(b[tid], x), Barrier(), Load(y, b[0])]

    before = kernel(loop("row", 2, exchanges))
    assert war_sync(before).body == before.body


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_buffer_that_is_written_once_needs_nothing(in_a_loop):
    once = [Store(a[tid], f32(1)), Barrier(), Load(x, a[0])]
    before = kernel(loop("row", 1, lambda _: once)) if in_a_loop else kernel(*once)
    assert war_sync(before).body == before.body
