"""A reshape of an intermediate is a view exactly where NumPy's is, which shows in what an update changes."""

import itertools

import numpy as np
import pytest
from like_numpy import assert_like_numpy, assert_same, sample

import nvfpy as nv

MAKERS = [
    "a * 2", "a + a[0]", "a + np.ones(a.shape)", "a[::-1] - 1", "a[:, :1] * a[:1]", "np.where(a > 0, a, 0)",
    "np.multiply(a, 2, order='C')", "np.clip(a, 0, 1)", "a.astype('f8')", "a.copy()", "a.copy('F')", "a.copy('A')",
    "np.copy(a)", "np.zeros_like(a)", "np.ones_like(a, order='C')", "a.sum(0)", "a.max(1, keepdims=True)",
    "a.argmax(0)", "a.cumsum(1)", "np.diff(a)", "np.concatenate([a, a], 1)", "np.roll(a, 1, 0)", "np.pad(a, 1)",
    "a[:, [0, 1]]", "a[[0, 1], :, [1, 0]]", "np.take(a, [0, 1], 1)", "np.repeat(a, 2, 0)", "np.tril(a)",
]  # fmt: skip


@pytest.mark.parametrize("maker", MAKERS)
def test_reshape_is_a_view_where_numpys_is(maker):
    def views(a):
        made, found = eval(maker), []
        for turned in (made, made.T, made.swapaxes(0, 1)):
            try:
                found.append(turned.reshape(-1, copy=False) is not None)
            except ValueError:
                found.append(False)
        return found

    for order in itertools.permutations(range(3)):
        a = sample((3, 4, 5)).transpose(order)
        assert nv.jit(views)(a) == views(a), order


def test_update_through_a_reshape():
    def function(x):
        copied, viewed = x.T * 2, x.T * 3
        copied.reshape(-1)[1] = 99
        viewed.T.ravel()[1] = 99
        return copied, viewed

    assert_like_numpy(function, sample((4, 6)))


def test_results_are_row_major_unless_they_share_memory():
    x = sample((4, 6))
    assert nv.jit(lambda x: x.T * 2)(x).flags.c_contiguous

    whole, flat = nv.jit(lambda x: (y := x.T * 2, y.T.ravel()))(x)
    assert_same((whole, flat), (x.T * 2, x.ravel() * 2))
    assert np.shares_memory(whole, flat)


@pytest.mark.parametrize(
    "statement",
    [
        "total[None][0] = 1",
        "total.reshape(1)[0] = 1",
        "b = np.squeeze(total); b += 1",
        "total = b = np.copy(total); b += 1",
        "x.conj()[0] = 1",
        "np.einsum('ii->i', x)[:] += 1",
        "np.einsum('ij->ji', x)[0] = 1",
    ],
)
def test_what_shares_storage(statement):
    def function(x):
        names = {"np": np, "x": x, "total": x.sum()}
        exec(statement, names)
        return names["total"]

    assert_like_numpy(function, sample((5, 5)))
