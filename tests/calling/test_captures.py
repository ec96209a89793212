"""Globals, closure cells, and arrays that a function finds by itself."""

import functools
import types

import numpy as np
import pytest

import nvfpy as nv

X = np.arange(1, 13, dtype=np.float32).reshape(3, 4)
SCALE = 2.0
WEIGHT = None
TRACES = 0
equal = functools.partial(np.testing.assert_array_equal, strict=True)


def scaled(x):
    return [x * SCALE for _ in range(1)].pop()


def weighted(x):
    global TRACES
    TRACES += 1
    return x * (WEIGHT + 1)


def test_numbers_are_checked_by_type_and_bits_through_helpers(monkeypatch, counted):
    f = nv.jit(lambda x: 1 / scaled(x))
    for scale in (2.0, float("2"), 0.0, -0.0, 2.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        with np.errstate(divide="ignore"):
            equal(f(X), 1 / (X * scale))
    assert counted.traces == 3


def test_other_values_are_checked_by_identity():
    activation = nv.negative
    f = nv.jit(lambda x: activation(x))
    equal(f(X), -X)
    activation = nv.square
    equal(f(X), X * X)


@pytest.mark.parametrize("wrap", [lambda f: f, nv.jit, functools.partial])
def test_global_arrays_are_arguments(monkeypatch, wrap):
    inner = wrap(weighted)
    f = nv.jit(lambda x: inner(x))
    monkeypatch.setitem(globals(), "TRACES", 0)
    for weight in (X[0].copy(), X[1].copy()):
        monkeypatch.setitem(globals(), "WEIGHT", weight)
        equal(f(X), X * (weight + 1))
        weight *= 3
        equal(f(X), X * (weight + 1))
    assert TRACES == 1 and WEIGHT is weight
    monkeypatch.setitem(globals(), "WEIGHT", X.astype(np.float64))
    equal(f(X), X * (WEIGHT + 1))


def test_a_captured_array_can_be_updated_in_place_but_not_rebound():
    total = np.zeros(4, np.float32)

    @nv.jit
    def add(x):
        nonlocal total
        total += nv.sum(x, axis=0)

    @nv.jit
    def rebind(x):
        nonlocal total
        total = total + x[0]

    add(X), add(X)
    equal(total, 2 * X.sum(0))
    with pytest.raises(nv.Error, match="rebinds total"):
        rebind(X)


def test_what_a_function_assigns_itself_causes_no_new_trace():
    traces = 0

    @nv.jit
    def f(x):
        nonlocal traces
        traces += 1
        return x + 1

    for x in (X, X[0], X, X[0]):
        f(x)
    assert traces == 2


def test_functions_passed_in_or_reached_through_objects_are_checked_too(monkeypatch):
    module = types.SimpleNamespace(scaled=nv.jit(scaled))
    f = nv.jit(lambda x, g: g(x) + module.scaled(x))
    g = nv.jit(lambda x: module.scaled(x))
    for scale in (2.0, 5.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        equal(f(X, scaled), 2 * scale * X)
        equal(g(X), scale * X)


def test_arrays_inside_objects_are_read_on_each_call(counted):
    layer = types.SimpleNamespace(weight=X.T.copy())
    f = nv.jit(lambda x, bias=X[0].copy(): x * layer.weight.T + bias)  # noqa: B008
    for _ in range(2):
        equal(f(X), X * layer.weight.T + X[0])
        layer.weight += 1
    assert counted.traces == 1


def test_arrays_made_while_tracing_are_constants():
    def function(x):
        scratch = np.zeros(4, np.float32)
        before = x + scratch
        scratch[1] = 5
        total = x.__array_namespace__().asarray(np.ones(4, np.float32))
        total += x[0]
        return before, x + scratch, total, np.arange(3)

    f = nv.jit(function)
    for _ in range(2):
        for got, want in zip(f(X), function(X), strict=True):
            equal(got, want)
            got += 1


def test_a_callable_objects_variables_are_checked(monkeypatch):
    class Scaled:
        def __call__(self, x):
            return x * SCALE

    f = nv.jit(Scaled())
    for scale in (2.0, 5.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        equal(f(X), X * scale)


def test_functions_keep_their_identity_beside_captured_arrays(monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHT", X)
    f = nv.jit(lambda x, g: g(x) + (1 if g is scaled else 2 if g is weighted else 3))
    equal(f(X, scaled), scaled(X) + 1)
    equal(f(X, weighted), weighted(X) + 2)
