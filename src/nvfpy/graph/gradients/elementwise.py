"""The derivative of each op. At kinks and ties they follow torch: the subgradient of least norm."""

from collections.abc import Callable
from math import inf, log, pi, sqrt

from nvfpy.graph.builder import Builder
from nvfpy.graph.gradients.broadcasts import distinct, varying_axes
from nvfpy.graph.gradients.cotangents import Cotangent, Shares, converted, no_derivative, terms
from nvfpy.graph.gradients.marks import BOUNDS, WEIGHTLESS
from nvfpy.graph.nodes import Constant, Elementwise, Node, is_op
from nvfpy.graph.terms import Term, apply, where

# Their derivative is 0 wherever it exists.
STEPS = frozenset(["sign", "floor", "ceil", "trunc", "rint", "floor_divide"])
_COPIES = frozenset(["copy", "cast", "round_to_odd"])

_ERF_SLOPE = 2 / sqrt(pi)
_BERNOULLI = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)  # B(2n) / 2n.
_DIGAMMA_SHIFT = 10


def _digamma(x: Term) -> Term:
    """The asymptotic series, after a reflection and a shift of the argument to where that converges."""
    is_reflected = x < 0
    z = where(is_reflected, 1 - x, x)
    far = z + _DIGAMMA_SHIFT
    inverse_square, series = 1 / (far * far), x.number(0)
    for coefficient in reversed(_BERNOULLI):
        series = (series + coefficient) * inverse_square
    result = apply("log", far) - 0.5 / far - series - sum(1 / (z + step) for step in range(_DIGAMMA_SHIFT))
    return where(is_reflected, result - pi / apply("tan", pi * (x - apply("rint", x))), result)


def _over(g: Term, divisor: Term) -> Term:
    """One division serves all the elements that share a divisor."""
    builder, node = g.builder, divisor.node
    if varying_axes(node) >= varying_axes(g.node):
        return g / divisor
    return g * Term(builder, builder.broadcast((1 / Term(builder, distinct(builder, node))).node, node.shape))


def _power(g: Term, y: Term, base: Term, exponent: Term) -> tuple[Term, Term]:
    of_base = g * (exponent * apply("pow", base, exponent - 1))
    # Only 0 * inf is replaced: elsewhere the share is 0 already, but its own derivative is not.
    of_base = where(exponent.equals(0) & apply("isnan", of_base), 0, of_base)
    return of_base, where(base.equals(0) & (exponent >= 0), 0, g * (y * apply("log", base)))


def _angle(g: Term, _: Term, a: Term, b: Term) -> tuple[Term, Term]:
    length = _length_or_infinity(apply("hypot", a, b))
    return g * (b / length) / length, -g * (a / length) / length


def _length_or_infinity(length: Term) -> Term:
    return where(length.equals(0), inf, length)


# From the cotangent, the result and the operands to each operand's share.
RULES: dict[str, Callable[..., Term | tuple[Term, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: ((g + g) * a,) if a.node is b.node else (g * b, g * a),
    "divide": lambda g, y, a, b: (_over(g, b), -(g * y) / b),
    "fma": lambda g, y, a, b, c: (g * b, g * a, g),
    "negative": lambda g, y, x: -g,
    "abs": lambda g, y, x: g * apply("sign", x),
    "remainder": lambda g, y, a, b: (g, -g * apply("floor_divide", a, b)),
    "fmod": lambda g, y, a, b: (g, -g * apply("rint", (a - y) / b)),
    "pow": _power,
    "sqrt": lambda g, y, x: g / (y + y),
    "rsqrt": lambda g, y, x: g * (-0.5 * y / x),
    "cbrt": lambda g, y, x: g / (3 * y * y),
    "exp": lambda g, y, x: g * y,
    "exp2": lambda g, y, x: g * y * log(2),
    "expm1": lambda g, y, x: g * apply("exp", x),
    "log": lambda g, y, x: g / x,
    "log2": lambda g, y, x: g / (x * log(2)),
    "log10": lambda g, y, x: g / (x * log(10)),
    "log1p": lambda g, y, x: g / (1 + x),
    "sin": lambda g, y, x: g * apply("cos", x),
    "cos": lambda g, y, x: -g * apply("sin", x),
    "tan": lambda g, y, x: g * (1 + y * y),
    "sinh": lambda g, y, x: g * apply("cosh", x),
    "cosh": lambda g, y, x: g * apply("sinh", x),
    "tanh": lambda g, y, x: g * (1 - y * y),
    "asin": lambda g, y, x: g * apply("rsqrt", (1 - x) * (1 + x)),
    "acos": lambda g, y, x: -g * apply("rsqrt", (1 - x) * (1 + x)),
    "atan": lambda g, y, x: g / (1 + x * x),
    "asinh": lambda g, y, x: g / apply("hypot", x, 1),
    "acosh": lambda g, y, x: g * apply("rsqrt", x - 1) * apply("rsqrt", x + 1),
    "atanh": lambda g, y, x: g / ((1 - x) * (1 + x)),
    "erf": lambda g, y, x: g * (_ERF_SLOPE * apply("exp", -(x * x))),
    "erfc": lambda g, y, x: g * (-_ERF_SLOPE * apply("exp", -(x * x))),
    "erfinv": lambda g, y, x: g * (apply("exp", y * y) / _ERF_SLOPE),
    "erfcinv": lambda g, y, x: g * (apply("exp", y * y) / -_ERF_SLOPE),
    "lgamma": lambda g, y, x: g * _digamma(x),
    "atan2": _angle,
    "hypot": lambda g, y, a, b: (g * (a / _length_or_infinity(y)), g * (b / _length_or_infinity(y))),
    "copysign": lambda g, y, a, b: g * (apply("sign", a) * apply("sign", y)),
    "nextafter": lambda g, y, a, b: g,
}


def through_op(builder: Builder, node: Elementwise, cotangent: Cotangent) -> Shares:
    """Each share has the node's shape, even that of a 0-d operand."""
    name, operands = node.op.name, node.operands
    if name == "reinterpret":
        raise no_derivative("a float made from another float's bits", node)
    if node.op.definition or name not in {*RULES, *_COPIES, "where", "maximum", "minimum"}:
        raise no_derivative(f"the function {name}", node)
    if name in _COPIES:
        return [(operands[0], Cotangent(converted(builder, cotangent.value, operands[0].dtype), cotangent.mask))]
    if node.op is WEIGHTLESS:
        return [(operand, cotangent) for operand in operands[1:]]
    if name == "where":
        conditions = operands[0], builder.apply("bitwise_invert", operands[0])
        return zip(operands[1:], [cotangent.only_where(builder, condition) for condition in conditions])
    g, y, *xs = terms(builder, cotangent.value, node, *operands)
    if name in ("maximum", "minimum"):
        a, b = xs if name == "maximum" else xs[::-1]
        if node.op in BOUNDS.values():
            return zip(operands, [cotangent.only_where(builder, wins.node) for wins in (~(a < b), a < b)])
        shared = Cotangent(where(a.equals(b), g * 0.5, g).node, cotangent.mask)
        return zip(operands, [shared.only_where(builder, (~loses).node) for loses in (a < b, b < a)])
    found = RULES[name](g, y, *xs)
    shares = [Cotangent(each.node, cotangent.mask) for each in (found if isinstance(found, tuple) else (found,))]
    if name == "divide" and (logistic := _logistic(operands[1])) and operands[1].shape == node.shape:
        constant, exponent = logistic
        share = g * y * (Term(builder, constant) / xs[1] - 1)
        return [(operands[0], shares[0]), (exponent, Cotangent(share.node, cotangent.mask))]
    return zip(operands, shares)


def _logistic(divisor: Node) -> tuple[Node, Node] | None:
    """c and x of `c + exp(x)`. Where that overflows, the chain rule would give a sigmoid the derivative 0 * inf."""
    total = _before_rounding(divisor)
    for constant, power in (total.operands, total.operands[::-1]) if is_op(total, "add") else ():
        if isinstance(constant, Constant) and is_op(power := _before_rounding(power), "exp"):
            return constant, power.operands[0]
    return None


def _before_rounding(node: Node) -> Node:
    rounded = node.operands[0] if is_op(node, "cast") else node
    is_round_trip = is_op(rounded, "cast") and rounded.dtype.kind == "f" and rounded.operands[0].dtype is node.dtype
    return rounded.operands[0] if is_round_trip else node
