import ml_dtypes
import numpy as np
import pytest
from attrs import evolve

import nvfpy as nv
from nvfpy.errors import ArgumentError
from nvfpy.passes import Barrier, Call, Const, For, Pass, Store, call, default, rewrite, rewrite_expressions


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def softmax(x):
    e = nv.exp(x - nv.max(x, axis=-1, keepdims=True))
    return e / nv.sum(e, axis=-1, keepdims=True)


def block_per_row(s):
    rows, row = s.axes
    s.bind(s.split(row, 128)[1], "thread")
    s.bind(rows, "block")


def on_calls(name, change):
    def rule(expr):
        return change(expr) if isinstance(expr, Call) and expr.op.name == name else None

    return lambda kernel: rewrite_expressions(kernel, rule)


def on_statements(kind, change):
    return lambda kernel: rewrite(kernel, lambda each: change(each) if isinstance(each, kind) else None)


def plugged(run, after="loop_nests"):
    return default().insert_after(after, Pass("mine", run))


SLIGHTLY_OFF = on_calls("divide", lambda expr: call("multiply", expr, Const(1.0009765625, expr.dtype)))
COMPLEX = (noise(40) + 1j * noise(41)[1:]).astype(np.complex64)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, 3e38, -1], np.float32)

RIGHT = {
    "softmax": (softmax, noise(5, 1000)),
    "bfloat16": (softmax, noise(5, 1000, dtype=ml_dtypes.bfloat16)),
    "a sum that cancels": (lambda x: nv.sum(x), np.concatenate([noise(9000), -noise(9000)]) * 1e6),
    "a jump at a rounded mean": (lambda x: x > nv.mean(x, axis=-1, keepdims=True), np.full((4, 999), 0.1, np.float32)),
    "a variance far from zero": (lambda x: nv.var(x, axis=0), noise(500, 9) + 1e4),
    "a long product": (lambda x: nv.prod(x), 1 + noise(3000) / 1000),
    "a scan": (lambda x: nv.cumulative_sum(x, axis=1), np.full((2, 3000), 0.1, np.float32)),
    "NaN and infinities": (lambda x: (nv.log(x) * x, nv.sum(x)), SPECIAL),
    "complex numbers": (lambda x: nv.sum(x * x), COMPLEX),
    "two kernels and a number": (lambda x, k: softmax(x - nv.mean(x, axis=0)) * k, noise(40, 70), 2.5),
    "reversed integers": (lambda x: nv.argmax(x * 3, axis=0), np.arange(600).reshape(20, 30)[::-1, ::2] % 7),
    "nothing to do": (lambda x: x + 1, noise(0, 3)),
}


@pytest.mark.parametrize("case", RIGHT)
def test_no_pass_is_blamed_for_rounding(case):
    fn, *args = RIGHT[case]
    found = nv.bisect(nv.jit(fn), *args)
    assert (found.culprit, found.kernel) == (None, None), found
    assert "no pass is at fault" in str(found)


TREATMENTS = {
    "rotation": lambda s, steps: s.rotate(steps),
    "a circular buffer": lambda s, steps: s.circular_buffer(steps, stages=3),
    "counters": lambda s, steps: s.instrument(),
    **{
        way: lambda s, _, way=way: s.across_blocks(way) for way in ("last_block", "second_kernel", "in_turn", "barrier")
    },
}


@pytest.mark.parametrize("treatment", TREATMENTS)
def test_the_ir_runs_after_every_pass_whatever_the_schedule_asks_for(treatment, capsys):
    def schedule(s):
        rows, row = s.axes
        row, lanes = s.split(s.vectorize(row, 4), 64)
        parts, steps = s.split(row, parts=3)
        for axis, level in ((lanes, "thread"), (parts, "block"), (rows, "block")):
            s.bind(axis, level)
        TREATMENTS[treatment](s, steps)

    found = nv.bisect(nv.jit(lambda x: nv.sum(x, axis=1), schedule=schedule), noise(2, 3000))
    assert found.culprit is None, found
    assert not capsys.readouterr().out


def test_a_pass_may_reassociate():
    def regroup(expr):
        match expr.operands:
            case (Call(op, (a, b)), c) if op.name == "add":
                return call("add", a, call("add", b, c))

    fn, arrays = lambda x, y, z: x + y + z, (noise(501)[1:], noise(500) * 1e4, noise(500) * -1e4)
    f = nv.jit(fn, passes=plugged(on_calls("add", regroup), "cleanup"))
    assert (f(*arrays) != nv.jit(fn)(*arrays)).any()
    assert nv.bisect(f, *arrays).culprit is None


@pytest.mark.parametrize(
    ("pipeline", "report"),
    [
        (plugged(SLIGHTLY_OFF, "validate"), "1500 of 1500 elements differ; [0, 0] is"),
        (plugged(SLIGHTLY_OFF, "loop_nests"), "elements differ"),
        (plugged(SLIGHTLY_OFF, "cleanup"), "elements differ"),
        (plugged(on_statements(Barrier, lambda _: []), "war_sync"), "race on"),
        (plugged(on_statements(Store, lambda store: evolve(store, mask=()))), "goes wrong after pass mine"),
        (plugged(on_statements(Store, lambda _: [])), "never written"),
        (plugged(on_statements(For, lambda loop: loop.body)), "is not defined here"),
        (plugged(lambda kernel: kernel.no_such_field), "AttributeError"),
        (default().replace("raw_sync", Pass("mine", lambda kernel: kernel)), "race on"),
    ],
)
def test_the_pass_at_fault_is_named(pipeline, report):
    found = nv.bisect(nv.jit(softmax, schedule=block_per_row, passes=pipeline), noise(3, 500))
    assert (found.culprit, found.kernel) == ("mine", 0)
    assert report in str(found)


def test_the_first_of_two_faults_is_named_even_if_the_second_hides_it():
    negate = on_statements(Store, lambda store: evolve(store, value=call("bitwise_invert", store.value)))
    f = nv.jit(lambda x: x + 1, passes=plugged(negate).insert_after("mine", Pass("back", negate)).without("vectorize"))
    values = np.arange(9) + 2**60
    assert (f(values) == values + 1).all()
    assert nv.bisect(f, values).culprit == "mine"


@pytest.mark.filterwarnings("ignore:.*the pipeline lacks")
def test_a_pass_that_is_missing_is_named():
    found = nv.bisect(nv.jit(softmax, schedule=block_per_row, passes=default().without("raw_sync")), noise(3, 500))
    assert found.culprit == "raw_sync" and "the pipeline lacks pass raw_sync" in str(found)


def test_the_kernel_at_fault_is_named():
    def fn(x):
        return nv.sum(nv.sin(nv.sum(x, axis=0) + x), axis=1)

    x, f = noise(3000, 33), nv.jit(fn, passes=plugged(on_calls("sin", lambda expr: call("cos", *expr.operands))))
    kernels = f.lower(x).kernels
    assert "cosf" not in kernels[0].source
    assert nv.bisect(f, x).kernel == next(number for number, kernel in enumerate(kernels) if "cosf" in kernel.source)


def test_arguments_stay_as_they_are_and_updates_are_checked():
    def halve(x, *, by):
        x /= by

    x = noise(6, 50)[:, ::-1]
    assert nv.bisect(nv.jit(halve), x, by=3.0).culprit is None
    assert nv.bisect(nv.jit(halve, passes=plugged(SLIGHTLY_OFF)), x, by=3.0).culprit == "mine"
    np.testing.assert_array_equal(x, noise(6, 50)[:, ::-1])


def test_a_plain_function_is_refused():
    with pytest.raises(ArgumentError, match=r"nv.bisect\(nv.jit\(fn\)"):
        nv.bisect(softmax, noise(2, 2))
