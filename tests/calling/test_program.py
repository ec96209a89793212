"""`lower`, and what a `Program` shows."""

import numpy as np
import pytest

import nvfpy as nv

X = np.arange(8 * 64, dtype=np.float32).reshape(8, 64)
equal = np.testing.assert_array_equal


@nv.jit
def center(rows, gain=1.0, axis=1):
    peak = nv.max(rows, axis=axis, keepdims=True)
    return (rows - peak) * gain, rows[0]


def test_specs_need_no_data_and_nothing_compiles_until_asked(counted):
    program = center.lower(nv.spec((1 << 20, 4096), "bfloat16"), arch="sm_80")
    (kernel,) = program.kernels
    assert "sm_80" in program.explain() and "center" in kernel.name
    assert (counted.lowerings, counted.compiles, counted.launches) == (0, 0, 0)


def test_names_come_from_the_users_code():
    source = center.lower(X, 2.0).kernels[0].source
    assert all(name in source for name in ("rows", "peak", "gain"))


def test_simulate_takes_any_arguments_that_fit():
    program = center.lower(nv.spec(X.shape, np.float32), 1.0, 1)
    for x in (X, np.asfortranarray(X), X[::-1]):
        run = program.simulate(x, 3.0, 1)
        equal(run.outputs[0], (x - x.max(1, keepdims=True)) * 3)
        equal(run.outputs[1], x[0])
        assert run.bytes_read == run.bytes_written == X.nbytes


def test_simulate_updates_arguments_as_a_call_does():
    @nv.jit
    def bump(x):
        x += 1

    x = X.copy()
    assert bump.lower(nv.spec((8, 32), "float32")).simulate(x[:, ::2]).outputs == ()
    equal(x, X + (np.arange(64) % 2 == 0))
    x.flags.writeable = False
    with pytest.raises(nv.Error, match="read-only"):
        bump.lower(nv.spec(x.shape, "float32")).simulate(x)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((X[1:], 1.0, 1), r"rows is float32\[7, 64\], but .* float32\[8, 64\]"),
        ((X.astype(np.float64), 1.0, 1), "rows is float64"),
        ((X, 1.0, 0), "other values of a number"),
        ((X,), "differ in number"),
        ((nv.spec(X.shape, "float32"), 1.0, 1), "no data"),
    ],
)
def test_simulate_refuses_arguments_that_do_not(args, message):
    with pytest.raises(nv.Error, match=message):
        center.lower(X, 1.0, 1).simulate(*args)


def test_simulate_refuses_keywords_in_another_order_and_a_new_overlap():
    @nv.jit
    def subtract(a, b):
        a -= b

    row, x = nv.spec((8,), "float32"), X[0].copy()
    with pytest.raises(nv.Error, match="order"):
        subtract.lower(a=row, b=row).simulate(b=x[:8], a=x[8:16])
    with pytest.raises(nv.Error, match="overlap differently"):
        subtract.lower(row, row).simulate(x[:8], x[1:9])


@pytest.mark.parametrize("args", [((-1,), "int8"), ((2.0,), "int8"), ((2,), "int4"), ((2, 3), "int8", (1,))])
def test_a_bad_spec_is_refused(args):
    with pytest.raises(nv.Error, match=r"spec|dtype"):
        nv.spec(*args)
