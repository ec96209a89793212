"""Programs on small integers, whose results are exact in any order, and seeded shapes and layouts for them."""

import random
from math import prod

import ml_dtypes
import numpy as np

import nvfpy as nv

DTYPES = [np.int8, np.uint8, np.int16, np.float16, ml_dtypes.bfloat16, np.int32, np.float32, np.float32, np.float64]
EXTENTS = [2, 3, 5, 8, 17, 30, 33, 64, 127, 129, 256, 257, 509, 768, 1025, 4096, 4099, 8193, 20011, 32768, 65537]
LAYOUTS = ["dense"] * 5 + ["offset", "inset", "reversed", "stepped", "permuted", "permuted", "repeated"]


def wide(x):
    return x.astype(np.int64 if np.dtype(x.dtype).kind in "iu" else np.promote_types(x.dtype, np.float32))


def others(x, axis):
    return tuple(each for each in range(x.ndim) if each != axis)


def part(x, axis, *bounds):
    return x[(slice(None),) * axis + (slice(*bounds),)]


def stencil(x, y, axis):
    return sum(part(part(x, 0, a, a - 2 or None), axis, b, b - 2 or None) for a, b in [(1, 1), (0, 1), (2, 1), (1, 2)])


def centre_in_place(x, y, axis):
    x -= np.max(x + y, axis, keepdims=True)


def shift_in_place(x, y, axis):
    part(x, axis, 1, None)[...] += part(x, axis, -1) + part(y, axis, -1)


def scan_in_place(x, y, axis):
    x[...] = (np.cumsum(wide(x), axis) % 7).astype(x.dtype)


PROGRAMS = {
    "pointwise": lambda x, y, axis: (x * y + x, x > y),
    "broadcast": lambda x, y, axis: x * part(y, axis, 1) + part(x, 0, -1, None),
    "transpose": lambda x, y, axis: np.moveaxis(x, axis, -1 if axis < x.ndim - 1 else 0).copy(),
    "stencil": stencil,
    "difference": lambda x, y, axis: part(x, axis, 1, None) - part(y, axis, -1),
    "join": lambda x, y, axis: np.concatenate([part(x, axis, 1, None), np.roll(y, 3, axis)], axis),
    "pad": lambda x, y, axis: np.pad(x, [(1, 2) if each == axis else (0, 0) for each in range(x.ndim)]),
    "sum_padded": lambda x, y, axis: np.sum(wide(np.pad(x, [(0, 0)] * (x.ndim - 1) + [(3, 1)])), axis),
    "gather": lambda x, y, axis: np.take_along_axis(x, (y > 0).astype(np.int32) - 1, axis),
    "count": lambda x, y, axis: (np.sum(x > y, axis), np.any(x + y > 7, axis)),
    "sum": lambda x, y, axis: np.sum(wide(x * y), axis),
    "sum_others": lambda x, y, axis: (np.sum(wide(x), others(x, axis)), np.min(x + y, others(x, axis))),
    "sum_all": lambda x, y, axis: np.sum(wide(x) - wide(y)),
    "argmax": lambda x, y, axis: (np.argmax(x, axis), np.argmin(x + y, axis)),
    "argmax_all": lambda x, y, axis: np.argmax(wide(x) * 9 + wide(y)),
    "normalize": lambda x, y, axis: wide(x) - np.sum(wide(x), axis, keepdims=True),
    "normalize_twice": lambda x, y, axis: (d := wide(x - np.min(x, axis, keepdims=True))) + d.sum(axis, keepdims=True),
    "normalize_others": lambda x, y, axis: wide(y) + np.sum(wide(x), others(x, axis), keepdims=True),
    "rows_and_columns": lambda x, y, axis: (
        wide(y) - np.sum(wide(x * y), -1, keepdims=True),
        np.sum(wide(x), others(x, x.ndim - 1)),
    ),
    "scan": lambda x, y, axis: np.cumsum(wide(x + y), axis),
    "scan_all": lambda x, y, axis: np.cumsum(wide(x)),
    "scan_and_sum": lambda x, y, axis: np.cumsum(wide(x), axis) - np.sum(wide(y), axis, keepdims=True),
    "centre_in_place": centre_in_place,
    "shift_in_place": shift_in_place,
    "scan_in_place": scan_in_place,
}


def draw_shape(draw, elements):
    while True:
        shape = [draw.choice(EXTENTS) for _ in range(draw.choice([0, 1, 1, 1, 2, 2, 3]))]
        if (rest := elements // prod(shape)) >= 2:
            shape.insert(draw.randint(0, len(shape)), draw.choice([rest, rest | 1, max(rest // 16 * 16, 2)]))
            return shape


def make_array(seed, shape, dtype, layout):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    axis, order = draw.randrange(len(shape)), draw.sample(range(len(shape)), len(shape))

    def values(extents):
        return rng.integers(0 if dtype is np.uint8 else -4, 5, extents, np.int8).astype(dtype)

    def with_extent(extent):
        return values([*shape[:axis], extent, *shape[axis + 1 :]])

    match layout:
        case "offset":
            return values(prod(shape) + 3)[draw.randint(1, 3) :][: prod(shape)].reshape(shape)
        case "inset":
            return part(with_extent(shape[axis] + draw.choice([3, 8])), axis, 1, shape[axis] + 1)
        case "reversed":
            return np.flip(values(shape), axis)
        case "stepped":
            return part(with_extent(2 * shape[axis]), axis, None, None, 2)
        case "permuted":
            return values([shape[each] for each in order]).transpose(np.argsort(order))
        case "repeated":
            return np.broadcast_to(with_extent(1), shape)
    return values(shape)


def check(name, seed, elements):
    """One jitted function at a drawn shape and at a neighbouring one, which may share its kernels."""
    draw = random.Random(f"{name} {seed}")
    shape, dtype, arch = draw_shape(draw, elements), draw.choice(DTYPES), draw.choice([None, None, "sm_75", "sm_80"])
    layouts = [draw.choice(LAYOUTS[: -1 if "in_place" in name else None]), draw.choice(LAYOUTS)]
    axis = draw.choice([len(shape) - 1, draw.randrange(len(shape))])
    function = nv.jit(lambda x, y: PROGRAMS[name](x, y, axis))
    for _ in range(2):
        case = f"{name} {seed}: {np.dtype(dtype)}{shape}, axis {axis}, {layouts}, {arch}"
        ours, theirs = ([make_array(seed + i, shape, dtype, each) for i, each in enumerate(layouts)] for _ in range(2))
        got = function.lower(*ours, arch=arch).simulate(*ours).outputs if arch else function(*ours)
        expected = PROGRAMS[name](*theirs, axis)
        for result, wanted in zip((*as_tuple(got), *ours), (*as_tuple(expected), *theirs), strict=True):
            assert np.array_equal(result, wanted), case
        longest = shape.index(max(shape))
        shape[longest] -= draw.choice([1, 16]) if shape[longest] > 32 else 0


def as_tuple(result):
    return result if isinstance(result, tuple) else () if result is None else (result,)
