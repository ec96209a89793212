"""The functions whose results have lengths that depend on the data."""

from itertools import product

import numpy as np
import pytest
from like_numpy import assert_like_numpy, assert_same, sample

import nvfpy as nv

CALLS = """
np.nonzero(x), np.flatnonzero(x), np.argwhere(x), np.where(x > 1), x.nonzero(), x[np.nonzero(x)], np.argwhere(x.sum())
np.unravel_index((x > 1).sum(), (4, 5, 6)), np.unravel_index(np.flatnonzero(x), (2, 50), "F")
np.extract(x > 1, x), np.compress(v > 0, x, axis=0), x.compress(v[:2] > 0), np.nonzero(v[v != 1]), np.argwhere(x[v > 0])
np.unique(x, True, True, True), np.unique(x, equal_nan=False), np.unique(v[v != 1], True, True, True)
np.unique_all(x), np.unique_counts(v), np.unique_inverse(x > 0), np.sort(np.unique_values(x)), np.unique(x).size
np.unique(x > 0, True, True, True, axis=0), np.unique(x > 0, axis=-1), np.unique(v, axis=0)
np.repeat(x, k, axis=0), np.repeat(v[k > 0], 2), np.repeat(x, k.sum() % 3), np.repeat(v[k > 0], k[k > 0]).sum()
""".strip().splitlines()


def data(kind):
    if kind in ("empty", "constant"):
        return np.zeros((0 if kind == "empty" else 5, 3), "float32")
    x = np.asarray(sample((7, 3), "int8") // 4, kind)
    if x.dtype.kind in "fc":
        x[[1, 4], 0], x[2] = np.nan, -0.0
    return x


@pytest.mark.parametrize(
    ("calls", "kind"), [*product(CALLS, ["float32", "empty"]), (CALLS[2], "constant"), (CALLS[3], "int16")]
)
def test_matches_numpy(calls, kind):
    function = eval(f"lambda x, counts: (lambda v, k: ({calls}))(x[:, 0], counts % 4)", {"np": np})
    assert_like_numpy(function, x := data(kind), sample(len(x), "int64"))


def test_outside_jit():
    found = nv.unique_counts(np.array([2j, 1, 2j]))
    assert_same([found.values, found.counts], [np.array([2j, 1]), np.array([2, 1])])
    assert_same(nv.nonzero(np.eye(2, dtype=bool)), np.nonzero(np.eye(2)))
    assert_same(nv.repeat(np.arange(3), np.array([2, 0, 1])), np.array([0, 0, 2]))


@pytest.mark.parametrize("size", [1, 1000, 70_001])
def test_a_returned_selection_is_one_kernel(size):
    positive, x = nv.jit(lambda x: x[x > 0]), sample(size)
    assert_same(positive(x), x[x > 0])
    assert len(positive.lower(x).kernels) == 1


def test_compress_refuses_conditions_past_the_end():
    with pytest.raises(nv.Error, match="5 conditions for 3 elements"):
        nv.jit(np.compress)(np.ones(5, bool), np.arange(3))
