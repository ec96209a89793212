"""Filters and sums over pairs: a thread keeps a tile of results, and loads what they share once."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from like_numpy import assert_like_numpy, sample
from numpy.lib.stride_tricks import sliding_window_view
from sass import sass_of

import nvfpy as nv


def filtered(x, weights):
    return (sliding_window_view(x, weights.shape, (-2, -1)) * weights).sum((-2, -1))


def forces(points):
    apart = points[:, None] - points
    return (apart / ((apart * apart).sum(-1, keepdims=True) + 1)).sum(1)


FORMS = {
    "short filter": (np.correlate, [(1101,), (9,)]),
    "long filter": (np.correlate, [(700,), (83,)]),
    "padded filter": (lambda x, taps: np.convolve(x, taps, "same"), [(701,), (11,)]),
    "2-D filter": (filtered, [(2, 23, 37), (3, 5)]),
    "wide 2-D filter": (filtered, [(41, 47), (9, 10)]),
    "moving maximum": (lambda x: sliding_window_view(x, 13, 1).max(-1), [(9, 101)]),
    "moving sum down columns": (lambda x: sliding_window_view(x, 13, 0).sum(-1), [(43, 40)]),
    "forces": (forces, [(70, 3)]),
    "nearest centre": (lambda x, centres: ((x[:, None] - centres) ** 2).sum(-1).argmin(1), [(601, 2), (10, 2)]),
    "few rows of pairs": (lambda x, y: np.abs(x[:, None] - y).sum(1), [(21,), (301,)]),
}


@pytest.mark.parametrize("fills_gpu", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_one_contraction(name, fills_gpu, tune):
    if fills_gpu:
        tune("contractions", threads_per_sm=1)
    function, shapes = FORMS[name]
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert [kernel.name.rpartition("_")[2] for kernel in nv.jit(function).lower(*arrays).kernels] == ["contractions"]
    assert_like_numpy(function, *arrays)


def tiled(results, taps, is_vector):
    def schedule(s):
        result, *_, row = s.axes
        if is_vector:
            outer = s.vectorize(result, results)
        else:
            outer, tile = s.split(result, results)
            s.unroll(tile)
        s.bind(outer, "thread")
        s.unroll(s.split(row, taps)[1])

    return schedule


@given(st.data())
def test_overlapping_windows_are_right_in_any_tile(data):
    """Ragged results and taps, steps between either, padding and misalignment all change which loads are needed."""
    taps, step, dilation, start, padding = (
        data.draw(st.integers(*r)) for r in [(2, 9), (1, 3), (1, 2), (0, 3), (0, 2)]
    )
    x = sample((data.draw(st.integers(28, 45)),), data.draw(st.sampled_from(["float32", "int16", "float64"])))
    schedule = tiled(data.draw(st.sampled_from([2, 4, 8])), data.draw(st.integers(2, 9)), data.draw(st.booleans()))

    def function(x, weights):
        windows = sliding_window_view(np.pad(x[start:], padding), (taps - 1) * dilation + 1)
        return (windows[::step, ::dilation] * weights).sum(1)

    assert_like_numpy(function, x, sample((taps,), x.dtype, seed=1), schedule=schedule)


@pytest.mark.parametrize(
    "function, shapes, most", [(np.correlate, [(1 << 22,), (29,)], 2 * 8), (filtered, [(2000, 2000), (3, 3)], 30)]
)
def test_overlapping_windows_are_loaded_once(function, shapes, most, tmp_path):
    (kernel,) = nv.jit(function).lower(*[nv.spec(shape, "float32") for shape in shapes], arch="sm_90").kernels
    assert sass_of(kernel, tmp_path).count("LDG") <= most + np.prod(shapes[1])
