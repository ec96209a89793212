"""Every elementwise op against torch, on tensors and on host scalars, and the promotion rules."""

import itertools
from math import inf, nan

import pytest
from nvfuser_frontend.harness import check, define, make, tensor, torch

from nvfpy.nvfuser import DataType, FusionDefinition

FLOATS, INTS = (torch.float32, torch.float64), (torch.int32, torch.int64)
COMPLEX, HALF, BOOL = (torch.complex64,), (torch.float16,), (torch.bool,)
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, inf, -inf, nan]


def widening(function):
    return lambda *xs: function(*[x.float() if x.dtype in (torch.float16, torch.bfloat16) else x for x in xs])


def shift_in_zeros(x, count):
    bits = 8 * x.element_size()
    shifted = [(a % 2**bits) >> b for a, b in zip(x.tolist(), count.tolist())]
    return tensor([value - 2**bits * (value >> (bits - 1)) for value in shifted], x.dtype)


def table(names, dtypes, spelled=None, wrap=lambda function: function):
    return {name: (dtypes, wrap(spelled or getattr(torch, name))) for name in names.split()}


UNARY = {
    **table(
        "acos acosh asin asinh atan atanh cos cosh exp exp2 expm1", FLOATS + INTS[:1] + HALF + COMPLEX, wrap=widening
    ),
    **table("log log10 log1p log2 reciprocal rsqrt sigmoid", FLOATS + INTS[:1] + HALF + COMPLEX, wrap=widening),
    **table("sin sinh sqrt tan tanh neg", FLOATS + INTS[:1] + HALF + COMPLEX, wrap=widening),
    **table("erf erfc erfinv lgamma", FLOATS + INTS[:1] + HALF, wrap=widening),
    **table("erfcinv", FLOATS, lambda x: torch.erfinv(1 - x.double()).to(x.dtype)),
    **table("ceil floor round trunc relu sign signbit isneginf isposinf", FLOATS + INTS[:1] + HALF),
    **table("frac", FLOATS + HALF),
    **table("silu", FLOATS + HALF, torch.nn.functional.silu),
    **table("abs isfinite isinf isnan isreal logical_not real", FLOATS + INTS[:1] + HALF + COMPLEX),
    **table("imag", COMPLEX),
    **table("bitwise_not", INTS + BOOL),
    **table("set segment_set", FLOATS + HALF + BOOL + COMPLEX, torch.clone),
}
BINARY = {
    **table("add mul", FLOATS + INTS + HALF + BOOL + COMPLEX, wrap=widening),
    **table("sub", FLOATS + INTS + HALF + COMPLEX, wrap=widening),
    **table("div", FLOATS + INTS + COMPLEX, lambda a, b: a.div(b, rounding_mode="trunc" if a.dtype in INTS else None)),
    **table("truediv", FLOATS + INTS + HALF + COMPLEX, torch.true_divide, widening),
    **table("pow atan2 fmod remainder minimum maximum lt le gt ge", FLOATS + INTS + HALF, wrap=widening),
    **table("eq ne logical_and logical_or", FLOATS + INTS + BOOL + COMPLEX),
    **table("bitwise_and bitwise_or bitwise_xor", INTS + BOOL),
    **table("bitwise_left_shift bitwise_right_shift gcd", INTS),
    **table("logical_right_shift", INTS, shift_in_zeros),
    **table("mod", INTS, torch.fmod),
    **table("nextafter complex", FLOATS),
}


def samples(dtype):
    ordinary = make(21, dtype=dtype, low=-2, high=2)
    return torch.cat([ordinary, tensor(SPECIAL, dtype)]) if dtype.is_floating_point else ordinary


def pairs(op, dtype):
    if dtype.is_floating_point and op != "complex":
        special = [tensor(side, dtype) for side in zip(*itertools.product(SPECIAL, SPECIAL))]
        return [torch.cat([make(20, dtype=dtype, low=-2, high=2, seed=side), special[side]]) for side in (0, 1)]
    a, b = (make(40, dtype=dtype, low=-9, high=9, seed=side) for side in (0, 1))
    if "shift" in op:
        return a, b.abs()
    return a, torch.where(b == 0, 3, b) if dtype in INTS else b


@pytest.mark.parametrize("op", UNARY)
def test_unary(op):
    dtypes, reference = UNARY[op]
    inputs = list(map(samples, dtypes))
    check(lambda ops, *xs: list(map(getattr(ops, op), xs)), inputs, list(map(reference, inputs)))


@pytest.mark.parametrize("op", BINARY)
def test_binary(op):
    dtypes, reference = BINARY[op]
    inputs = [side for dtype in dtypes for side in pairs(op, dtype)]
    expected = list(map(reference, inputs[::2], inputs[1::2]))
    check(lambda ops, *xs: list(map(getattr(ops, op), xs[::2], xs[1::2])), inputs, expected)


@pytest.mark.parametrize("kind", [float, int])
def test_scalar_operands_give_what_tensors_give(kind):
    dtype, numbers = (torch.float64, [0.625, -1.75]) if kind is float else (torch.int64, [-7, 2])
    ops = {op: 1 for op in UNARY if dtype in UNARY[op][0] or (kind is int and INTS[0] in UNARY[op][0])}
    ops |= {op: 2 for op in BINARY if dtype in BINARY[op][0]}
    sides = [tensor([number], dtype) for number in numbers]
    expected = [(UNARY | BINARY)[op][1](*sides[:arity])[0] for op, arity in ops.items()]
    check(lambda fd_ops, *xs: [getattr(fd_ops, op)(*xs[:arity]) for op, arity in ops.items()], numbers, expected)


X, Y, Z = (torch.cat([make(9, seed=seed), tensor([nan])]) for seed in range(3))
HALVES = X.half()
OTHERS = {
    "where": (lambda o, c, x, y: o.where(c, x, y), [X > 0, HALVES, Y.half()], lambda c, x, y: torch.where(c, x, y)),
    "where-numbers": (lambda o, c: o.where(c, 0.1, 5.0), [X > 0], lambda c: torch.where(c, tensor(0.1, FLOATS[1]), 5)),
    "clamp": (lambda o, x: o.clamp(x, -1.0, 2), [HALVES], lambda x: x.clamp(-1, 2)),
    "clamp-one-side": (
        lambda o, x, s: [o.clamp(x, None, s), o.clamp(x, s, None)],
        [X, 0.5],
        lambda x, s: [x.clamp(max=s), x.clamp(min=s)],
    ),
    "threshold": (lambda o, x: o.threshold(x, 1.0, 20), [X], lambda x: torch.threshold(x, 1, 20)),
    "lerp": (lambda o, *xs: o.lerp(*xs), [X, Y, Z / 4], torch.lerp),
    "lerp-reaches-its-end": (lambda o, x, y: o.lerp(x, y, 1.0), [X * 1e9, Y], lambda x, y: y),
    "addcmul": (lambda o, *xs: o.addcmul(*xs, 0.1), [X, Y, Z], lambda *xs: torch.addcmul(*xs, value=0.1)),
    "cast": (
        lambda o, x: [
            o.cast(x, dtype) for dtype in (DataType.Int32, DataType.Bool, DataType.BFloat16, DataType.Double)
        ],
        [X[:-1]],
        lambda x: [x.int(), x.bool(), x.bfloat16(), x.double()],
    ),
    "cast-through-fp8": (
        lambda o, x: o.cast(o.cast(x, DataType.Float8_e4m3fn), DataType.Float),
        [X],
        lambda x: x.to(torch.float8_e4m3fn).float(),
    ),
    "cast-complex": (
        lambda o, z: [o.cast(z, DataType.Float), o.cast(z, DataType.Bool)],
        [tensor([1 + 2j, 3j, 0])],
        lambda z: [z.real, z != 0],
    ),
    "cast-scalar": (lambda o, x, s: o.mul(x, o.cast(s, DataType.Int32)), [X, -2.7], lambda x, s: x * -2),
    "shift-by-the-width": (
        lambda o, x, s: o.logical_right_shift(x, s),
        [tensor([-1, 5], torch.int32), 32],
        lambda x, s: x * 0,
    ),
    "broadcasting": (lambda o, x, y: o.sub(x, y), [make(3, 1, 2), make(4, 2)], torch.sub),
    "empty": (lambda o, x, y: o.add(x, y), [make(5, 0, 3), make(3)], torch.add),
    "host-tensor": (lambda o, x, y: o.mul(x, y), [X, torch.tensor(2.5, dtype=torch.float64)], torch.mul),
}


@pytest.mark.parametrize("case", OTHERS)
def test_others(case):
    build, inputs, reference = OTHERS[case]
    check(build, inputs, reference(*inputs))


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("Int32[]", "Int[]", "Int"),
        ("Half[]", "Half[]", "Float"),
        ("Half[]", "BFloat16[]", "Float"),
        ("Float8_e5m2[]", "Double", "Float"),
        ("Float[]", "Double()", "Float"),
        ("Float()", "Double", "Float"),
        ("Int32[]", "Int", "Int32"),
        ("Int[]", "Double", "Double"),
        ("Int[]", "Half()", "Float"),
        ("Bool[]", "Int", "Int"),
        ("Float[]", "ComplexDouble", "ComplexFloat"),
        ("Int[]", "ComplexDouble", "ComplexDouble"),
        ("Double[]", "ComplexFloat[]", "ComplexDouble"),
        ("Float", "Double", "Double"),
    ],
)
def test_promotion(first, second, result):
    """[] marks a tensor of rank 1 and () one of rank 0."""
    with FusionDefinition() as fd:
        a, b = (
            fd.define_scalar(DataType[text])
            if text[-1] not in ")]"
            else fd.define_tensor([-1] * (text[-1] == "]"), dtype=DataType[text[:-2]])
            for text in (first, second)
        )
        assert fd.ops.add(a, b).dtype() is fd.ops.add(b, a).dtype() is DataType[result]


def test_a_float_scalar_is_rounded_before_a_double_tensor_meets_it():
    with FusionDefinition() as fd:
        x = fd.define_tensor([-1], dtype=DataType.Double)
        fd.add_output(fd.ops.mul(x, fd.define_scalar(DataType.Float)))
        fd.add_output(fd.ops.mul(x, fd.define_scalar(0.1, DataType.Float)))
    assert [y.item() for y in fd.execute([tensor([1.0], torch.float64), 0.1])] == [torch.tensor(0.1).item()] * 2


def test_results_never_share_memory_with_the_input_that_they_copy():
    outputs = define(lambda o, x: [o.set(x), o.cast(x, DataType.Float), o.real(x)], [X]).execute([X])
    assert X.data_ptr() not in [output.data_ptr() for output in outputs]
