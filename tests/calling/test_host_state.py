"""Random generators and clocks."""

import os
import pickle
import random
import threading
import time
import traceback
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.random import default_rng

import nvfpy as nv

X = np.ones(3)


def refused(function):
    with pytest.raises(nv.Error, match=r"nv\.random.*test_host_state.py:\d+"):
        nv.jit(function)(X)


@pytest.mark.parametrize(
    "draw",
    [
        lambda s: s.rng.normal(size=3),
        lambda s: s.rng.spawn(1)[0].random(3),
        lambda s: s.legacy[0].rand(3),
        lambda s: s.python.random(),
        lambda s: s.draw(3),
        lambda s: np.random.rand(3),
        lambda s: random.gauss(0, 1),
        lambda s: np.random.default_rng().random(3),
        lambda s: default_rng(None).random(3),
        lambda s: np.random.Generator(np.random.PCG64()).random(3),
        lambda s: np.random.RandomState().rand(3),
        lambda s: random.Random().random(),
    ],
)
def test_a_draw_is_refused_and_undone(draw):
    s = SimpleNamespace(rng=default_rng(1), legacy=[np.random.RandomState(1)], python=random.Random(1))
    s.draw = default_rng(2).random
    state = lambda: pickle.dumps([s, np.random.get_state(), random.getstate()])
    before = state()
    refused(lambda x: x + draw(s))
    assert state() == before


def test_scipy():
    stats = pytest.importorskip("scipy.stats")
    frozen = stats.norm(1, 2)
    frozen.random_state = default_rng(0)
    refused(lambda x: x + stats.norm.rvs(size=3))
    refused(lambda x: x + frozen.rvs(size=3))
    np.testing.assert_allclose(nv.jit(lambda x: x * frozen.cdf(1.0))(X), X / 2)


def test_a_generator_that_a_library_makes_is_refused_unless_it_is_seeded():
    stats = pytest.importorskip("scipy.stats")
    system = random.SystemRandom()
    for draw in (lambda: stats.qmc.Halton(3).random(1)[0], lambda: system.random(), lambda: uuid.uuid4().int / 2**128):
        with pytest.raises(nv.Error, match=r"nv\.random"):
            nv.jit(lambda x, scale, draw: x + scale * draw())(X, 2.0, draw)
    seeded = lambda x: x + stats.norm.rvs(size=3, random_state=1) + stats.qmc.Halton(3, scramble=False).random(2)[1]
    np.testing.assert_allclose(nv.jit(seeded)(X), seeded(X))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_is_no_draw():
    parent, status = os.getpid(), 1

    def forks(x):
        return x + 1, os.fork(), random.uniform is None  # Naming a draw has the global generators watched.

    try:
        child, status = nv.jit(forks, device="sim")(X)[1], 0
    finally:
        if os.getpid() != parent:
            os.write(2, traceback.format_exc().encode())
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_librarys_draw_is_refused_beside_other_threads(monkeypatch):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Dropout()
    monkeypatch.setattr(threading, "active_count", lambda: 2)
    with pytest.raises(nv.Error, match=r"nv\.random"):
        nv.jit(lambda x: x + layer(torch.ones(99)))(np.zeros(99))


def test_torch(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # Earlier tests may have left some.
    own, before = torch.Generator(), torch.get_rng_state()
    refused(lambda x: x + torch.randn(3))
    refused(lambda x: x + torch.rand(3, generator=own))
    layer = torch.nn.Dropout()
    refused(lambda x: x + layer(torch.ones(3)))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_generator_seeded_inside_makes_a_constant_for_each_seed():
    s = SimpleNamespace(seed=0, unused=default_rng(0))
    function = lambda x: x * isinstance(s.unused, np.random.Generator) + default_rng(s.seed).random(3)
    fast = nv.jit(function)
    for s.seed in (0, 0, 1):
        np.testing.assert_array_equal(fast(X), function(X))


def test_a_clock_is_read_on_each_call(counted, capsys):
    @nv.jit
    def f(x):
        start = time.perf_counter()
        print(f"traced in {time.perf_counter() - start:.3f} s")
        return x * start

    for _ in range(3):
        before = time.perf_counter()
        assert before <= f(X)[0] <= time.perf_counter()
    assert counted.traces == capsys.readouterr().out.count("traced") == 1
    with pytest.raises(nv.Error, match="value of a clock"):
        nv.jit(lambda x: x * int(time.time()))(X)
