"""The ocean example gives NumPy's fields, and conserves water as the scheme should."""

import numpy as np
from like_numpy import assert_same

import nvfpy as nv
from examples import ocean


def test_steps_match_numpy_and_keep_the_volume():
    plain, fused, step = ocean.basin(14, 19), ocean.basin(14, 19), nv.jit(ocean.step)
    start = fused[0][1:-1, 1:-1].copy()
    for dt in (100.0, 80.0, 120.0):
        assert_same(step(*fused, dt), ocean.step(*plain, dt))
    assert_same(fused, plain)
    surface = fused[0][1:-1, 1:-1]
    assert np.abs(surface - start).max() > 0.01
    np.testing.assert_allclose(surface.sum(), start.sum(), rtol=1e-12)
