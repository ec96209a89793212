"""Each program of hard_cases.py gives NumPy's result."""

from functools import partial

import hard_cases
import pytest

import nvfpy as nv


@pytest.mark.parametrize(
    ("kind", "builder"),
    [
        pytest.param(kind, builder, id=f"{kind}-{name}", marks=[pytest.mark.gpu] * (kind in hard_cases.HEAVY_KINDS))
        for name, kind, builder in hard_cases.CASES
    ],
)
def test_hard_case(kind, builder):
    hard_cases.check(builder, nv, partial(nv.jit, math="strict" if kind in hard_cases.STRICT_KINDS else "default"))
