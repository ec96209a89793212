"""`grad`, `value_and_grad`, `vjp`, `custom_vjp` and `stop_gradient`, as users call them."""

import dataclasses
from math import inf

import numpy as np
import pytest
from gradient_kit import evaluated, normal
from numpy.testing import assert_allclose, assert_array_equal

import nvfpy as nv

X, Y = normal(4), normal(4, seed=1)


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: float


def test_gradients_nest_as_the_arguments_do():
    def loss(model, x, scale):
        layer = model["layers"][0]
        return np.sum(layer.weight * x + layer.bias) * scale, {"mean": x.mean(), "name": "one"}

    model = {"layers": [Layer(X, 2.0)], "unused": (Y, None)}
    (value, aux), (of_model, of_scale) = nv.value_and_grad(loss, (0, -1), has_aux=True)(model, Y, 3.0)
    assert_allclose([value, aux["mean"], of_scale], [3 * (X @ Y + 8), Y.mean(), X @ Y + 8])
    assert aux["name"] == "one" and of_model["unused"][1] is None and of_model["layers"][0].bias == 12
    assert_allclose([of_model["layers"][0].weight, of_model["unused"][0]], [3 * Y, 0 * Y])


def test_vjp_outside_a_trace():
    result, pull_back = nv.vjp(lambda x, y: {"product": x * y, "sign": x > 0, "copy": x}, X, Y)
    assert_allclose(result["product"], X * Y)
    assert_allclose(pull_back({"product": Y, "sign": None, "copy": X}), [Y * Y + X, X * Y])


def test_a_pullback_keeps_the_values_and_draws_of_its_own_call():
    def dropped(x, rate):
        return clipped_gradient()(100.0, x * x, rate) * (nv.random.uniform(size=x.shape) < 0.5)

    x = normal(64)
    result, pull_back = nv.vjp(dropped, x, 3.0)
    expected = 6 * x * (result != 0), np.sum(0 * x)
    nv.vjp(dropped, x, 5.0)
    x[:] = result[:] = 0
    for got, want in zip(pull_back(np.ones(64)), expected, strict=True):
        assert_allclose(got, want)


def test_derivatives_nest_without_mixing():
    assert_allclose(evaluated(nv.grad(nv.grad(nv.grad(np.sin))))(np.array(0.3)), -np.cos(0.3))
    confusing = nv.grad(lambda x: x * nv.grad(lambda y: x + y)(x))
    assert evaluated(confusing)(np.array(2.0)) == 1
    assert_allclose(evaluated(nv.vmap(nv.grad(lambda x: x**3)))(X), 3 * X * X)
    assert_allclose(evaluated(nv.grad(lambda x: nv.vmap(lambda y: y * x.sum())(x).sum()))(X), 2 * X.sum())
    assert_allclose(evaluated(nv.grad(nv.jit(lambda x: np.sum(x * nv.stop_gradient(x)))))(X), X)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.abs, [0.0, -2], [0, -1]),
        (lambda x: np.maximum(x, x[::-1] * 1) * [1, 0], [1.0, 1], [0.5, 0.5]),
        (lambda x: np.clip(x, 0, 1), [0.0, 1, 2], [1, 1, 0]),
        (np.max, [3.0, 1, 3], [0.5, 0, 0.5]),
        (np.linalg.norm, [0.0, 0], [0, 0]),
        (np.prod, [0.0, 2, 3], [6, 0, 0]),
        (lambda z: abs(z) ** 2, [3 + 4j], [6 + 8j]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1.0, 0, 4], [0, 0, 0.25]),
        (lambda x: 1 / (1 + np.exp(-x)), [-1000.0, 0, 1000], [0, 0.25, 0]),
        (nv.logsumexp, [-inf, 1000, 1000], [0, 0.5, 0.5]),
        (lambda x: np.logaddexp(x[0], x[1]), [1.0, 1], [0.5, 0.5]),
        (lambda x: np.logaddexp(x, 0), [-1000.0, 0, 1000], [0, 0.5, 1]),
        (np.std, [1.0, 1], [0, 0]),
        (np.sinc, [0.0], [0]),
        (lambda x: np.interp(x, [0, 1, 2], [0, 3, 6]), [0.0, 1, 3], [3, 3, 0]),
        (nv.grad(lambda x: np.logaddexp(x, 0).sum()), [0.0], [0.25]),
        (nv.grad(lambda x: np.sinc(x).sum()), [0.0], [-(np.pi**2) / 3]),
        (nv.grad(lambda x: np.exp(1j * x).real.sum()), [0.0], [-1]),
        (lambda x: x**2.0 + x**0, [0.0], [0]),
    ],
)
def test_kinks_ties_and_overflows(f, x, expected):
    assert_allclose(evaluated(nv.grad(lambda x: np.sum(f(x))))(np.array(x)), expected, atol=1e-12)


def test_the_mixed_second_derivative_of_a_power_at_exponent_zero():
    def slope(exponent, base):
        return nv.grad(lambda base: np.sum(base**exponent))(base).sum()

    base = np.array([0.5, 2, 3])
    assert_allclose(evaluated(nv.grad(slope))(np.zeros(3), base), 1 / base)


def test_a_cotangent_leaves_out_only_what_it_gives_as_none():
    _, pull_back = nv.vjp(lambda x: (x * 2, {"a": x, "b": x}), X)
    assert_allclose(pull_back((X, None))[0], 2 * X)
    for cotangent in [(X,), (X, {"a": X})]:
        with pytest.raises(nv.Error, match=r"has nothing for .*result\[1\]\['b'\]"):
            pull_back(cotangent)


def test_an_argument_that_the_function_updates():
    def f(x):
        x *= x
        return x.sum()

    x = X.copy()
    assert_allclose([nv.grad(f)(x), x], [2 * X, X * X])


def test_an_update_that_differentiation_would_hide_is_refused():
    def f(x, y):
        x *= 2
        return (x * y).sum()

    x, custom = X.copy(), nv.custom_vjp(f)
    custom.defvjp(lambda x, y: (f(x, y), None), lambda *_: (None, None))
    with pytest.raises(nv.Error, match="shares memory"):
        nv.grad(f)(x, x)
    with pytest.raises(nv.Error, match="updates an argument in place"):
        nv.grad(custom)(x, X)
    assert_allclose(x, X)


def test_the_scale_of_a_draw_has_a_gradient():
    value, gradient = nv.value_and_grad(lambda scale: nv.random.normal(0, scale, 4).sum())(0.5)
    assert_allclose(gradient, 2 * value)


def clipped_gradient():
    @nv.custom_vjp(nondiff_argnums=(0,))
    def f(limit, x, scale):
        return x * scale

    def backward(limit, saved, g):
        return np.clip(g * saved["scale"], -limit, limit), None

    f.defvjp(lambda limit, x, scale: (f(limit, x, scale), {"scale": scale}), backward)
    return f


def test_a_custom_rule_holds_in_loops_and_under_vmap():
    f = clipped_gradient()

    def looped(x):
        for _ in range(40):
            x = f(0.25, x, 1.5)
        return x.sum()

    assert_allclose(f(0.25, X, 2.0), 2 * X)
    assert_array_equal(evaluated(nv.grad(looped))(X), 0.25)
    mapped = nv.grad(lambda x, y: nv.vmap(lambda a, b: f(0.25, a, scale=b))(x, y).sum(), (0, 1))
    assert_allclose(evaluated(mapped)(X, Y), [np.clip(Y, -0.25, 0.25), 0 * Y])


def closing_over(x):
    f = nv.custom_vjp(lambda y: y * x)
    f.defvjp(lambda y: (y * x, None), lambda _, g: (g,))
    return f(x * 2).sum()


def with_backward(backward):
    f = nv.custom_vjp(lambda x: x.sum())
    f.defvjp(lambda x: (x.sum(), None), backward)
    return f


@pytest.mark.parametrize(
    ("f", "argument", "message"),
    [
        (np.sin, X, r"one number, not shape \(4,\)"),
        (np.sum, np.arange(4), "argument 0 is int64"),
        (np.argmax, X, "real float as the result"),
        (lambda x: np.linalg.qr(x.reshape(2, 2))[1].sum(), X, r"geqrf, at .*test_functions.py:\d+, has no derivative"),
        (lambda x: (x.view(np.int64) >> 1).view(float).sum(), X, "another float's bits"),
        (nv.custom_vjp(np.sum), X, "call sum.defvjp"),
        (closing_over, X, "does not take as an argument"),
        (with_backward(lambda _, g: g), X, "must be a tuple"),
        (with_backward(lambda _, g: (g,)), X, r"must have shape \(4,\)"),
    ],
)
def test_what_cannot_be_differentiated_is_named(f, argument, message):
    with pytest.raises(nv.Error, match=message):
        nv.grad(f)(argument)


def test_a_users_cuda_needs_a_rule():
    cube = nv.cuda_function("double cube(double x) { return x * x * x; }", numpy=lambda x: x**3)
    with pytest.raises(nv.Error, match=r"cube.*has no derivative.*custom_vjp"):
        nv.grad(lambda x: cube(x).sum())(X)


def test_the_forces_of_a_potential_store_no_pairs():
    def potential(positions):
        gaps = positions[:, None] - positions
        return np.sum((np.sum(gaps * gaps, axis=-1) + 0.01) ** -0.5)

    plan = nv.jit(nv.grad(potential)).lower(nv.spec((1 << 14, 3), "float32"))._plan
    assert max(np.prod(tensor.shape) for tensor in plan.tensors) < 1 << 24
