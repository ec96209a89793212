"""The default pipeline as a whole: which passes can go, and what breaks without the others."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import nvfpy as nv
from nvfpy.passes import default

OPTIONAL = [each.name for each in default().passes if each.optional]


def softmax(x):
    e = nv.exp(x - nv.max(x, axis=-1, keepdims=True))
    return e / nv.sum(e, axis=-1, keepdims=True)


def centre(x):
    return x - nv.mean(x, axis=-1, keepdims=True)


def block_per_row(s):
    rows, row = s.axes
    s.bind(s.split(row, 128)[1], "thread")
    s.bind(rows, "block")


def block_loops_over_rows(s):
    rows, row = s.axes
    s.bind(s.split(row, 128)[1], "thread")
    s.bind(s.split(rows, 3)[0], "block")


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


PROGRAMS = {
    "ragged pointwise": (lambda x, y: nv.tanh(x[:, 1:] * y), noise(9, 132), noise(131)),
    "softmax": (softmax, noise(3, 1027, dtype=np.float16)),
    "columns": (lambda x: nv.sum(x * x, axis=0), noise(700, 37)),
    "transpose": (lambda x, y: x.T + y, noise(70, 90), noise(90, 70)),
    "scan": (lambda x: nv.cumulative_sum(x, axis=-1), noise(3, 1001)),
    "whole array": (lambda x: nv.argmax(x), noise(9001)),
}


@pytest.mark.parametrize("each", default().passes, ids=default().names)
def test_every_pass_shows_a_before_and_after(each):
    assert " -> " in inspect.getmodule(each.run).__doc__


def test_the_manual_lists_the_passes_as_they_are():
    page = (Path(__file__).parents[2] / "docs/compiler/passes.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \|[^|\n]+\|( yes)? \|$", page, re.MULTILINE)
    assert [(name, bool(yes)) for name, yes in rows] == [(each.name, each.optional) for each in default().passes]


@pytest.mark.parametrize("program", PROGRAMS)
def test_leaving_out_optional_passes_changes_no_bit(program):
    fn, *arrays = PROGRAMS[program]
    usual = nv.jit(fn)
    expected, sources = usual(*arrays), {kernel.source for kernel in usual.lower(*arrays).kernels}
    bare = default()
    for name in OPTIONAL:
        bare = bare.without(name)
    for pipeline in (bare, *map(default().without, OPTIONAL)):
        f = nv.jit(fn, passes=pipeline)
        if new := [kernel for kernel in f.lower(*arrays).kernels if kernel.source not in sources]:
            sources.update(kernel.source for kernel in new)
            assert f(*arrays).tobytes() == expected.tobytes(), pipeline
            assert all(kernel.cubin for kernel in new)
    assert len(sources) > 3


@pytest.mark.parametrize(
    ("missing", "fn", "schedule", "report"),
    [
        ("raw_sync", softmax, block_per_row, r"race on .* reads what .* wrote"),
        ("war_sync", centre, block_loops_over_rows, r"race on .* overwrites what .* read"),
        ("thread_predicates", lambda x: nv.sum(x, axis=-1), block_per_row, r"race on .* writes too"),
    ],
)
def test_without_a_required_pass_the_simulator_reports_a_race(missing, fn, schedule, report):
    x = noise(6, 500)
    right = nv.jit(fn, schedule=schedule, device="sim")(x)
    np.testing.assert_allclose(right, nv.jit(fn, device="sim")(x), rtol=1e-5, atol=1e-5)
    with pytest.raises(nv.SimulationError, match=report):
        nv.jit(fn, schedule=schedule, passes=default().without(missing), device="sim")(x)
