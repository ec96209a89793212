"""Random everyday programs: a few steps on an array of unglamorous shape, layout and dtype.

A program is text, in NumPy's spelling and in torch's, so that a slow one can be printed and pasted.
"""

import math
import random
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import nvfpy as nv

FLOATS = ("float16", "bfloat16", "float32", "float64")
DTYPES = {"float32": 10, "float16": 3, "bfloat16": 3, "float64": 3, "int32": 1, "int64": 1, "uint8": 1}  # By weight.
SHORT = (2, 3, 3, 4, 5, 6, 7, 8, 10, 12, 13, 16, 17, 21, 24)
MIDDLING = (28, 32, 40, 49, 50, 64, 77, 96, 100, 128, 197, 224, 255, 300, 384, 513, 768, 1000)


class Input(NamedTuple):
    name: str
    dtype: str
    stored: tuple[int, ...]
    view: str = ""  # What is passed in, as a suffix to the stored tensor.
    below: int = 100  # The bound of an integer's values.

    def __str__(self):
        return f"{self.name} = {self.dtype}{list(self.stored)}{self.view}"

    def make(self, device):
        dtype = getattr(torch, self.dtype)
        if device == "meta":
            whole = torch.empty(self.stored, dtype=dtype, device=device)
        elif dtype.is_floating_point:
            whole = torch.randn(self.stored, dtype=dtype, device=device)
        else:
            whole = torch.randint(2 if dtype == torch.bool else self.below, self.stored, dtype=dtype, device=device)
        return eval(f"whole{self.view}", {"whole": whole})


class Program:
    """Each step is an expression that gives the next `x`."""

    def __init__(self, first):
        self.inputs, self.numpy_steps, self.torch_steps, self.unfused_steps = [first], [], [], []
        self.dtypes = {first.dtype}
        self.is_exact = True  # Nothing has rounded yet, so all implementations agree on which element is largest.
        self._values = {**_torch_names(), "x": first.make("meta")}

    def __str__(self):
        return "; ".join([*map(str, self.inputs), *(f"x = {step}" for step in self.numpy_steps)])

    @property
    def x(self):
        return self._values["x"]

    @property
    def dtype(self):
        return str(self.x.dtype).removeprefix("torch.")

    def take(self, shape, dtype=None, view="", below=100):
        """The name of a new input."""
        new = Input("abcdefghijk"[len(self.inputs) - 1], dtype or self.dtype, tuple(shape), view, below)
        self.inputs.append(new)
        self._values[new.name] = new.make("meta")
        return new.name

    def then(self, in_numpy, in_torch=None, rounds=False, unfused=None):
        """`unfused` is a form for torch that rounds where NumPy does, if `in_torch` rounds less often."""
        self.numpy_steps.append(in_numpy)
        self.torch_steps.append(in_torch or in_numpy)
        self.unfused_steps.append(unfused or in_torch or in_numpy)
        self._values["x"] = eval(in_torch or in_numpy, self._values)
        self.dtypes.add(self.dtype)
        self.is_exact &= not (rounds and self.x.is_floating_point())

    def in_numpy(self):
        return self._function(self.numpy_steps, {"np": np, "nv": nv})

    def in_torch(self, widened=False, unfused=False):
        """Its result is row-major, as nvfpy's is. If `widened`, each cast to a float is to float64."""
        names = _torch_names() | (dict.fromkeys(FLOATS, torch.float64) if widened else {})
        return self._function([*(self.unfused_steps if unfused else self.torch_steps), "x.contiguous()"], names)

    def _function(self, steps, names):
        header = f"def drawn({', '.join(each.name for each in self.inputs)}):"
        exec("\n    ".join([header, *(f"x = {step}" for step in steps), "return x"]), names)
        return names["drawn"]


def _torch_names():
    return {"torch": torch, "F": F, **{name: getattr(torch, name) for name in DTYPES}}


def draw(seed, number, exponents=(15, 25)):
    """Case `number` of a seed, whose first input has between 2**exponents[0] and 2**exponents[1] elements."""
    rng = random.Random(f"{seed}/{number}")
    shape = _shape(rng, round(2 ** rng.uniform(*exponents)))
    program = Program(Input("x", _weighted(rng, DTYPES), *_layout(rng, shape)))
    wanted = rng.choice((1, 1, 2, 2, 3))
    while len(program.numpy_steps) < wanted and program.x.numel() > max(1, math.prod(shape) // 64):
        _weighted(rng, STEPS)(rng, program)
    return program


def _weighted(rng, weights):
    return rng.choices(list(weights), list(weights.values()))[0]


def _shape(rng, elements):
    """One axis, most often the first, takes what the others leave."""
    others = []
    for _ in range(rng.choice((0, 1, 1, 1, 1, 2, 2, 2, 3, 3))):
        left = elements // math.prod(others)
        extent = rng.choice((rng.choice(SHORT), rng.choice(MIDDLING), math.isqrt(left) + rng.randrange(3)))
        if 2 <= extent <= left // 2:
            others.append(extent)
    others.insert(0 if rng.random() < 0.7 else rng.randint(0, len(others)), elements // math.prod(others))
    return tuple(others)


def _layout(rng, shape):
    """A shape to store, and the view of it that has `shape`."""
    kind, axis = _weighted(rng, {"whole": 13, "permuted": 3, "cropped": 3, "stepped": 1}), rng.randrange(len(shape))
    stored = list(shape)
    if kind == "permuted" and len(shape) > 1:
        order = _permutation(rng, len(shape))
        return tuple(shape[order.index(each)] for each in range(len(shape))), f".permute{order}"
    if kind == "cropped":
        start = rng.choice((0, 1, 2))
        stored[axis] += start + rng.choice((1, 3))
        return tuple(stored), _along(axis, f"{start}:{start + shape[axis]}")
    if kind == "stepped":
        stored[axis] *= 2
        return tuple(stored), _along(axis, "::2")
    return shape, ""


def _permutation(rng, rank):
    while (order := rng.sample(range(rank), rank)) == sorted(order):
        pass
    return tuple(order)


def _along(axis, subscript):
    return f"[{':, ' * axis}{subscript}]"


def _axis(rng, p):
    return rng.choice((p.x.ndim - 1, rng.randrange(p.x.ndim)))


def _axes(rng, p):
    if rng.random() < 0.7:
        return (_axis(rng, p),)
    return tuple(sorted(rng.sample(range(p.x.ndim), rng.randint(1, p.x.ndim))))


def _resized(p, axis, extent):
    return [*p.x.shape[:axis], extent, *p.x.shape[axis + 1 :]]


# Each step extends the program, or leaves it alone if it does not apply.


def _unary(rng, p):
    forms = [("x * 3 + 1",), ("np.clip(x, 0, 6)", "x.clamp(0, 6)"), ("x // 7 + x % 3",)]
    if p.dtype in FLOATS:
        forms[2:] = [("nv.tanh(x)", "x.tanh()"), ("x * nv.sigmoid(x)", "F.silu(x)"), ("nv.sin(x)", "x.sin()")]
    p.then(*rng.choice(forms), rounds=True)


def _binary(rng, p):
    shape = [extent if rng.random() < 0.6 else 1 for extent in p.x.shape]
    stored, view = _layout(rng, tuple(shape))
    dtype = "float32" if p.dtype in FLOATS and rng.random() < 0.2 else p.dtype
    p.then(f"x {rng.choice('+-*')} {p.take(stored, dtype, view)}", rounds=True)


def _mask(rng, p):
    mask = p.take([extent if rng.random() < 0.7 else 1 for extent in p.x.shape], "bool")
    p.then(f"np.where({mask}, x, 0)", f"torch.where({mask}, x, 0)")


def _cast(rng, p):
    if (dtype := rng.choice(("float32", "float32", "float16", "bfloat16"))) != p.dtype:
        p.then(f"x.astype(nv.{dtype})", f"x.to({dtype})", rounds=True)


def _transpose(rng, p):
    if p.x.ndim > 1:
        order = _permutation(rng, p.x.ndim)
        p.then(f"x.transpose{order}.copy()", f"x.permute{order}.clone(memory_format=torch.contiguous_format)")


def _shift(rng, p):
    axis = _axis(rng, p)
    forms = [(f"np.roll(x, 1, {axis})", f"x.roll(1, {axis})"), (f"np.flip(x, {axis}).copy()", f"x.flip({axis})")]
    p.then(*rng.choice(forms))


def _neighbours(rng, p):
    if p.x.shape[axis := _axis(rng, p)] > 3:
        parts = rng.choice((("1:", ":-1"), ("2:", "1:-1", ":-2")))
        p.then(" + ".join(f"x{_along(axis, part)}" for part in parts), rounds=True)


def _repeat(rng, p):
    axis = _axis(rng, p)
    p.then(f"x.repeat(2, {axis})", f"x.repeat_interleave(2, {axis})")


def _reduce(rng, p):
    axes, kind = _axes(rng, p), rng.choice(("sum", "sum", "max", "mean", "var"))
    if kind == "max" or "rsqrt" in str(p):  # Standardized values sum to rounding errors, which cannot be checked.
        p.then(f"x.max({axes})", f"x.amax({axes})")
    elif p.dtype not in FLOATS:
        p.then(f"x.sum({axes}, dtype=nv.int64)", f"x.sum({axes})")
    else:
        p.then(f"x.{kind}({axes})", f"x.var({axes}, correction=0)" if kind == "var" else None, rounds=True)


def _search(rng, p):
    if p.is_exact:
        axis = _axis(rng, p)
        counts = f"(x > 1).sum({axis})"
        p.then(rng.choice((f"x.argmax({axis})", counts)))


def _normalize(rng, p):
    if p.dtype not in FLOATS:
        return
    axis, axes = _axis(rng, p), _axes(rng, p)
    standard = f"(x - x.mean({axes}, keepdims=True)) * {{}}.rsqrt(x.var({axes}, correction=0, keepdims=True) + 1e-3)"
    is_layer_norm = axes == tuple(range(axes[0], p.x.ndim))
    in_torch = f"F.layer_norm(x, x.shape[{axes[0]}:], eps=1e-3)" if is_layer_norm else standard.format("torch")
    forms = [(f"nv.softmax(x, axis={axis})", f"x.softmax({axis})"), (standard.format("nv"), in_torch)]
    form = rng.choice(forms)
    p.then(*form, rounds=True, unfused=standard.format("torch") if form is forms[1] else None)


def _scan(rng, p):
    if p.dtype in ("float32", "float64", "int64"):
        p.then(f"x.cumsum({_axis(rng, p)})", rounds=True)


def _gather(rng, p):
    axis = rng.choice((0, _axis(rng, p)))
    extent = p.x.shape[axis]
    count = max(1, round(extent * rng.uniform(0.7, 1.5)))
    if rng.random() < 0.7:
        index = p.take([count], "int64", below=extent)
        p.then(f"x{_along(axis, index)}", f"x.index_select({axis}, {index})")
    else:
        index = p.take(_resized(p, axis, count), "int64", below=extent)
        p.then(f"np.take_along_axis(x, {index}, {axis})", f"x.gather({axis}, {index})")


def _concat(rng, p):
    axis, count = _axis(rng, p), rng.choice((1, 1, 2, 3))
    if rng.random() < 0.25 and p.x.ndim < 4:
        parts, axis = f"[x, {p.take(p.x.shape)}]", rng.choice((0, p.x.ndim))
        return p.then(f"np.stack({parts}, {axis})", f"torch.stack({parts}, {axis})")
    others = [p.take(_resized(p, axis, rng.randint(1, max(1, p.x.shape[axis] // count)))) for _ in range(count)]
    parts = f"[x, {', '.join(others)}]"
    p.then(f"np.concatenate({parts}, {axis})", f"torch.cat({parts}, {axis})")


def _pad(rng, p):
    axes = _axes(rng, p)[-2:]
    widths = [(rng.randint(0, 2), rng.randint(1, 2)) if axis in axes else (0, 0) for axis in range(p.x.ndim)]
    p.then(f"np.pad(x, {widths})", f"F.pad(x, {sum(reversed(widths), ())})")


STEPS = {
    _unary: 3,
    _binary: 4,
    _mask: 1,
    _cast: 1,
    _transpose: 2,
    _shift: 1,
    _neighbours: 1,
    _repeat: 0.5,
    _reduce: 5,
    _search: 1,
    _normalize: 3,
    _scan: 2,
    _gather: 2,
    _concat: 2,
    _pad: 1.5,
}
