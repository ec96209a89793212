"""Random programs over the whole language give NumPy's result, and leave their arguments as NumPy does.

A program is Python text, so a failure prints one that can be pasted. Sums take whole numbers only, which makes every
order of summation exact.
"""

import math
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from hard_cases import placed
from hypothesis import given, note, settings
from hypothesis import strategies as st

import nvfpy as nv

EXTENTS = [
    (1, 2, 3, 4),
    (0, 1, 2, 5),
    (2, 4, 6, 8),
    (4,),
    (3, 7, 13),
    (1, 31, 32, 33),
    (2, 64, 127, 129),
    (3, 256, 1025),
]
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "float16", "float32", "float64", "complex64"]
MAX_ELEMENTS = 20_000


def make_array(shape, dtype, order, steps, skip, seed):
    """Small whole numbers, with the axes in memory in this order and at these steps, `skip` elements off alignment."""
    stored = [shape[axis] * abs(steps[axis]) for axis in order]
    data = np.random.default_rng(seed).integers(-4, 5, stored)
    data = (data + 1j * (data % 3) if "complex" in dtype else data).astype(dtype)
    return placed(np.asarray(data), skip).transpose(np.argsort(order))[(*[slice(None, None, s) for s in steps], ...)]


def scatter_add(x, indices, values, axis):
    result, where = x.copy(), list(np.indices(indices.shape))
    where[axis] = indices
    np.add.at(result, tuple(where), values)
    return result


NUMPY = SimpleNamespace(**vars(np), scatter_add=scatter_add)


class Program:
    """Grows line by line. NumPy runs each line at once, which gives the shapes and rejects what it would refuse."""

    def __init__(self, random, extents):
        self.random, self.extents = random, extents
        self.dtypes = random.sample(DTYPES, 2)
        self.arguments, self.lines, self.values = {}, [], {}
        shape = [self.extent() for _ in range(random.randint(1, 4))]
        while math.prod(shape) > MAX_ELEMENTS:
            shape.pop(0)
        self.argument(shape)

    def extent(self):
        return self.random.choice(self.extents)

    def chance(self, percent):
        return self.random.randrange(100) >= 100 - percent

    def argument(self, shape):
        if math.prod(shape) > MAX_ELEMENTS:
            raise ValueError("too large")
        rank, fancy = len(shape), self.chance(40)
        order = self.random.sample(range(rank), rank) if fancy else list(range(rank))
        steps = [self.random.choice([1, 1, 2, -1]) if fancy else 1 for _ in shape]
        name, dtype = f"x{len(self.arguments)}", self.random.choice(self.dtypes)
        self.arguments[name] = (tuple(shape), dtype, order, steps, self.random.choice([0, 0, 1, 3]), len(self.values))
        self.values[name] = make_array(*self.arguments[name])
        return name

    def pick(self, names=None):
        names = list(self.values) if names is None else names
        return self.random.choice(names) if self.chance(50) else names[-1]

    def fitting(self, shape, exactly=False):
        """A value, old or new, that broadcasts to the shape."""

        def fits(own):
            return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1]))

        old = [name for name, v in self.values.items() if (v.shape == tuple(shape) if exactly else fits(v.shape))]
        if old and self.chance(70):
            return self.pick(old)
        return self.argument(shape if exactly else [1 if self.chance(25) else extent for extent in shape])

    def subscript(self, shape):
        def one(extent):
            if not extent or self.chance(35):
                return ":"
            start, step = self.random.randrange(extent), self.random.choice([1, 1, 1, 2, 3, -1, -2])
            stop = self.random.randint(start + 1, extent) if step > 0 and self.chance(50) else ""
            return str(start) if self.chance(15) else f"{start}:{stop}:{step}"

        return f"[{''.join(f'{one(extent)}, ' for extent in shape)}...]"

    def axes(self, shape):
        return tuple(self.random.sample(range(len(shape)), self.random.randint(1, len(shape))))

    def indices(self, shape, extent):
        name = self.fitting(shape, exactly=True)
        if not extent:
            raise ValueError("nothing to pick")
        return f"xp.astype(xp.real({self.whole(name)}), xp.int64) * 5 % {2 * extent} - {extent}"

    def whole(self, name):
        """The value as small whole numbers that no sum can round."""
        if self.values[name].dtype.kind in "biu":
            return f"({name} * 1)"
        return f"xp.astype(xp.where(xp.abs(xp.real({name})) < 99, xp.real({name}), 1), xp.float32)"

    # Each of these returns the right-hand side of a new value, or a whole statement.

    def elementwise(self, x, shape):
        forms = ["{} + {}", "{} - {}", "xp.where({0} != 1, {1}, {0})", "{} == {}", "-{} + {}"]
        other = self.fitting(shape)
        if "c" not in (self.values[x].dtype.kind, self.values[other].dtype.kind):
            forms += ["{} * {}", "xp.maximum({}, {})", "{} // {}", "{} < {}", "{} ^ {}", "xp.abs({}) % 3 + {}"]
        return self.random.choice(forms).format(x, other)

    def create(self, x, shape):
        return self.random.choice([f"{x} + xp.arange({shape[-1]})", f"xp.full_like({x}, 3)", f"xp.tril({x}, k=1)"])

    def view(self, x, shape):
        axis, order = self.random.randrange(len(shape)), tuple(self.random.sample(range(len(shape)), len(shape)))
        wider = (*shape[:axis], self.extent(), *shape[axis:])
        forms = [x + self.subscript(shape)] * 2 + [f"xp.permute_dims({x}, {order})", f"xp.flip({x}, axis={axis})"]
        return self.random.choice([*forms, f"xp.broadcast_to(xp.expand_dims({x}, axis={axis}), {wider})"])

    def reshape(self, x, shape):
        size, new = math.prod(shape), []
        for _ in range(self.random.randint(0, 2)):
            new.append(self.random.choice([d for d in range(1, 130) if size % d == 0]))
            size //= new[-1]
        return f"xp.reshape(xp.asarray({x}, copy=True), {(*new, size)})"

    def join(self, x, shape):
        axis = self.random.randrange(len(shape))
        count = self.random.choice([1, 1, 2, 5])
        if self.chance(40):
            widths = tuple((self.random.randint(0, 2), self.random.randint(0, 2)) for _ in shape)
            forms = [f"xp.roll({x}, {count}, axis={axis})", f"xp.pad({x}, {widths})", f"xp.tile({x}, (2, 1))"]
            return self.random.choice([*forms, f"xp.stack([{x}, {self.fitting(shape, True)}], axis={axis})"])
        others = [(*shape[:axis], self.random.choice([shape[axis], 1, 3]), *shape[axis + 1 :]) for _ in range(count)]
        return f"xp.concat([{', '.join([x] + [self.fitting(other, True) for other in others])}], axis={axis})"

    def gather(self, x, shape):
        axis = self.random.randrange(len(shape))
        if self.chance(50):
            return f"xp.take({x}, {self.indices([self.extent()], shape[axis])}, axis={axis})"
        picked = (*shape[:axis], self.extent(), *shape[axis + 1 :])
        indices = self.indices(picked, shape[axis])
        if self.chance(50):
            return f"xp.take_along_axis({x}, {indices}, axis={axis})"
        base, values = (f"xp.astype({self.whole(name)}, xp.int32)" for name in (x, self.fitting(picked, True)))
        return f"xp.scatter_add({base}, {indices}, {values}, axis={axis})"

    def reduce(self, x, shape):
        axes, keep = self.axes(shape), self.chance(50)
        if self.chance(15):
            a, b = (f"xp.astype({self.whole(name)}, xp.int64)" for name in (x, self.fitting((shape[-1], 3), True)))
            return self.random.choice([f"{a} @ {b}", f"xp.prod({a} | 1, axis={axes})"])
        name = self.random.choice(["sum", "sum", "max", "min", "any", "count_nonzero", "argmax", "argmin"])
        axis = self.random.choice([axes[0], None]) if name.startswith("arg") else axes
        return f"xp.{name}({self.whole(x)}, axis={axis}, keepdims={keep})"

    def normalize(self, x, shape):
        name = self.random.choice(["sum", "max"])
        return f"{x} - xp.{name}({self.whole(x)}, axis={self.axes(shape)}, keepdims=True)"

    def scan(self, x, shape):
        axis = self.random.randrange(len(shape))
        return f"xp.cumulative_sum({self.whole(x)}, axis={axis}, include_initial={self.chance(20)})"

    def update(self, x, shape):
        target = x + self.subscript(shape)
        value = self.fitting(eval(target, {}, self.values).shape)
        if self.chance(30):  # Another part of the same array.
            value = self.random.choice([f"xp.flip({target})", f"{target}.T", x + self.subscript(shape)])
        if self.chance(50):
            return f"{target} += {value}"
        return f"{target} = {value} + {x}.dtype.type(1)" if self.chance(50) else f"{target} = {value}"

    def scatter(self, x, shape):
        if self.chance(30):
            return f"{x}[{self.fitting(shape, True)} == 1] = 1"
        distinct = self.random.sample(range(shape[0]), min(shape[0], 5))
        operator = self.random.choice(["=", "+="])
        return f"{x}[xp.asarray({distinct})] {operator} {self.fitting((len(distinct), *shape[1:]))}"

    def sweep(self, x, shape):
        before = ":, " * self.random.randrange(len(shape))
        steps = f"range(1, min({x}.shape[{before.count(':')}], 20))[::{self.random.choice([1, -1])}]"
        return f"for k in {steps}: {x}[{before}k, ...] += {x}[{before}k - 1, ...]"

    def grow(self):
        makers = [self.elementwise] * 3 + [self.view] * 3 + [self.reshape, self.join, self.create, self.gather]
        makers += [self.reduce, self.reduce, self.normalize, self.scan]
        changers = [self.update, self.update, self.scatter, self.sweep]
        step, x = self.random.choice(makers + changers), self.pick()
        line = step(x, self.values[x].shape)
        if step in changers:
            # NumPy's own result is undefined for an overlap under an index array, or a float out of an integer's range.
            dtypes = {value.dtype.kind for name, value in self.values.items() if name in line}
            others = [v for name, v in self.values.items() if name in line.partition("= ")[2]]
            overlaps = step == self.scatter and any(np.may_share_memory(self.values[x], v) for v in others)
            if overlaps or ("c" in dtypes and len(dtypes) > 1) or ("f" in dtypes and dtypes & set("iu")):
                return
            exec(line, {"xp": NUMPY}, dict(self.values))
            self.lines.append(line)
        elif (value := np.asarray(eval(line, {"xp": NUMPY}, self.values))).size <= MAX_ELEMENTS:
            self.values[name := f"v{len(self.lines)}"] = value
            self.lines.append(f"{name} = {line}" if value.ndim else f"{name} = xp.asarray({line})")

    def text(self):
        results = {list(self.values)[-1], *(self.pick() for _ in range(self.random.randint(0, 2)))}
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return [{', '.join(sorted(results))}]"])
        return f"def program({', '.join(self.arguments)}):\n{body}"


def draw_program(random, extents):
    """Its text, the arguments of `make_array` for each of its own, and whether to compile for static shapes."""
    program = Program(random, extents)
    for _ in range(random.randint(2, 10)):
        with suppress(TypeError, ValueError, IndexError), np.errstate(all="ignore"):
            program.grow()
    return program.text(), list(program.arguments.values()), program.chance(15)


def check_program(text, recipes, static_shapes):
    results = []
    for xp, wrap in ((NUMPY, np.errstate(all="ignore")), (nv, nv.jit(math="strict", static_shapes=static_shapes))):
        exec(text, scope := {"xp": xp})
        arguments = [make_array(*recipe) for recipe in recipes]
        results.append([*wrap(scope["program"])(*arguments), *arguments])
    for want, got in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("extents", EXTENTS, ids=str)
@settings(max_examples=settings().max_examples // 2)
@given(random=st.randoms(use_true_random=False))
def test_a_random_program_equals_numpy(extents, random):
    program = draw_program(random, extents)
    note("{}recipes, static_shapes = {}, {}".format(*program))
    check_program(*program)


def statistics(xp, x, axis):
    over = {"axis": axis, "keepdims": True}
    powers = xp.exp(x - xp.max(x, **over))
    normalized = (x - xp.mean(x, **over)) / xp.sqrt(xp.var(x, **over) + 1)
    return powers / xp.sum(powers, **over), normalized, xp.std(x, axis=axis), xp.sum(x * x, axis=axis)


@settings(max_examples=settings().max_examples // 2)
@given(st.randoms(use_true_random=False), st.sampled_from([each for each in EXTENTS if 0 not in each]))
def test_statistics_over_random_axes_and_layouts_are_accurate(random, extents):
    program = Program(random, extents)
    shape, _, *layout = program.arguments["x0"]
    dtype, axis = random.choice(["float32", "float64"]), program.axes(shape)
    x = make_array(shape, dtype, *layout)
    x[...] = x / 3 + 5
    tolerance = 32 * np.finfo(dtype).eps
    for got, want in zip(nv.jit(lambda x: statistics(nv, x, axis))(x), statistics(np, x.astype(np.longdouble), axis)):
        np.testing.assert_allclose(got, want.astype(dtype), tolerance, tolerance, strict=True)
