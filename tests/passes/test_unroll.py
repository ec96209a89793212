import pytest
from ir_kit import assert_text, f32, kernel, loop, number, registers, run, tensor, tid

from nvfpy.ir.kernel import Assign, Barrier, Store
from nvfpy.passes.unroll import unroll
from nvfpy.scalar.algebra import less, less_equal
from nvfpy.scalar.expr import call, counter

out, n = tensor("out", 0), number("n")


def filling(guards, kind="vector", *more):
    return kernel(loop("v", 4, lambda v: [Store(out[tid * 4 + v], f32(1), guards(tid * 4 + v)), *more], kind))


def test_one_test_at_the_last_index_picks_a_path_without_guards():
    assert_text(
        unroll(filling(lambda at: (less(at, n),))),
        """
        if (tid * 4 + 3) < n:
            for v in vector(4):
                store out[tid * 4 + v] = 1.0
        else:
            for v in vector(4):
                store out[tid * 4 + v] = 1.0 if (tid * 4 + v) < n
        """,
    )


@pytest.mark.parametrize("start", range(5))
@pytest.mark.parametrize("end", range(8, 13))
def test_both_ragged_edges_are_kept(start, end):
    before = filling(lambda at: (less_equal(number("start", 1), at), less(at, n)))
    assert unroll(before) is not before
    assert run(unroll(before), 16, numbers=[end, start])[0].tolist() == [start <= at < end for at in range(16)]


@pytest.mark.parametrize(
    "before",
    [
        filling(lambda at: (less(at, n),), "serial"),
        filling(lambda at: (less(at, n),), "unroll", Barrier()),
        filling(lambda at: (less(at, number("whole", multiple=4)),)),
    ],
    ids=["a serial loop", "a barrier would diverge", "vectors are in or out as a whole"],
)
def test_some_loops_are_not_split(before):
    assert unroll(before) is before


def test_a_thread_past_the_edge_skips_a_long_loop_that_only_computes():
    total, lane = registers("total")[0], counter("lane", 128)
    counting = loop("v", 8, lambda v: [Assign(total, call("add", total, f32(1)), (less(lane * 8 + v, n),))], "unroll")
    assert_text(
        unroll(kernel(Assign(lane, tid), counting, threads=128)),
        """
        lane = tid
        if (lane * 8 + 7) < n:
            for v in unroll(8):
                total[0] = total[0] + 1.0
        else:
            if (lane * 8) < n:
                for v in unroll(8):
                    total[0] = total[0] + 1.0 if (lane * 8 + v) < n
        """,
    )
