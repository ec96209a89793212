import numpy as np
import pytest
from ir_kit import assert_text, f32, floats, kernel, loop, lowered, number, ramp, registers, run, tensor, tid

from nvfpy.errors import ScheduleError
from nvfpy.ir import algebra
from nvfpy.ir.expr import Var, call, counter
from nvfpy.ir.kernel import Assign, For, If, Load, Prefetch, Store
from nvfpy.passes.loop_rotation import loop_rotation
from nvfpy.sim.report import KernelCounters

source, out, n = tensor("source", 0), tensor("out", 1), number("n")
(x,) = floats("x")


def rotating(*body):
    return kernel(*body, threads=1, requests=frozenset({"loop_rotation"}))


def summing():
    total = registers("total")[0]
    walk = loop("i", n, lambda i: [Load(x, source[i], prefetch=Prefetch(i)), Assign(total, call("add", total, x))])
    return rotating(Assign(total, f32(0)), walk, Store(out[0], total))


def test_the_next_load_is_issued_before_this_iterations_work():
    assert_text(
        loop_rotation(summing()),
        """
        total[0] = 0.0
        x_next[] = load source[0] if 0 < n
        for i in serial(n):
            x: float32 = x_next[]
            x_next[] = load source[i + 1] if (i + 1) < n
            total[0] = total[0] + x
        store out[0] = total[0]
        """,
    )


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_an_empty_loop_and_the_step_past_the_end_touch_no_memory(count):
    counters = KernelCounters("k")
    result = run(lowered(summing()), ramp(count), 1, numbers=[count], finished=True, counters=counters)[1]
    assert result == ramp(count).sum()
    assert counters.bytes_read == 4 * count


def test_registers_are_handed_over_in_whole_vectors():
    held = registers("held", 8)

    def body(i):
        yield loop("v", 8, lambda v: [Load(held[v], source[i * 8 + v], prefetch=Prefetch(i))], "vector")
        yield Store(out[i], held[7])

    assert_text(
        loop_rotation(rotating(loop("i", 3, body))),
        """
        for v in vector(8):
            held_next[v] = load source[v]
        for i in serial(3):
            for e in unroll(2):
                held[e * 4] = held_next[e * 4] width=4
            for v in vector(8):
                held_next[v] = load source[i * 8 + v + 8] if (i + 1) < 3
            store out[i] = held[7]
        """,
    )


def test_a_register_that_is_read_before_its_load_still_holds_the_last_iterations_value():
    held = registers("held")[0]
    walk = loop("i", 4, lambda i: [Store(out[i], held), Load(held, source[i], prefetch=Prefetch(i))])
    result = run(lowered(rotating(Assign(held, f32(0)), walk)), ramp(4), 4, finished=True)[1]
    np.testing.assert_array_equal(result, [0, 1, 2, 3])


I, AT = counter("i", n), Var("at")  # noqa: E741


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ((Load(x, source[I], prefetch=Prefetch(I)), Store(source[I + 1], x)), "reads source, which the loop writes"),
        ((Assign(AT, I * 2), Load(x, source[AT], prefetch=Prefetch(I))), "reads at, which the loop writes"),
        ((If(algebra.less(tid, n), (Load(x, source[I], prefetch=Prefetch(I)),)),), "outside any branch"),
    ],
)
def test_a_load_that_depends_on_the_body_is_refused(body, reason):
    with pytest.raises(ScheduleError, match=reason):
        loop_rotation(rotating(For(I, n, body)))
