import re

import numpy as np

import nvfpy as nv
from examples import hand_scheduled, reciprocal_pass

X = np.random.default_rng(1).standard_normal((13, 777), np.float32)


def test_the_pass_removes_divisions_and_keeps_the_answer(capsys):
    reciprocal_pass.main()
    without, with_it, verdict = capsys.readouterr().out.splitlines()
    assert int(with_it.split()[-1]) <= 1 < int(without.split()[-1])
    assert verdict.startswith("no pass is at fault")
    result = nv.jit(reciprocal_pass.softmax, passes=reciprocal_pass.PIPELINE)(X)
    np.testing.assert_allclose(result, np.exp(X) / np.exp(X).sum(axis=-1, keepdims=True), rtol=1e-5)


def test_the_pass_leaves_a_divisor_that_varies():
    f = nv.jit(lambda x, y: x / y, passes=reciprocal_pass.PIPELINE)
    np.testing.assert_array_equal(f(X, X[::-1]), X / X[::-1])


def test_the_schedule_reads_each_row_once_and_has_no_barrier(capsys):
    hand_scheduled.main()
    assert re.search(r"read (\d+) bytes of x, which has \1$", capsys.readouterr().out)
    assert "__syncthreads" not in hand_scheduled.rms_norm.lower(X, X[0]).kernels[0].source
    expected = X / np.sqrt(np.mean(X * X, axis=-1, keepdims=True) + 1e-5) * X[0]
    np.testing.assert_allclose(hand_scheduled.rms_norm(X, X[0]), expected, rtol=1e-5)
