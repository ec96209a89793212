"""Seeded programs at the sizes where the heuristics use clusters, tiles, look-back and second kernels.

The data are small integers, so every result is exact in any order and must equal NumPy's.
"""

import random
from importlib import import_module
from math import prod

import ml_dtypes
import numpy as np
import pytest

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


def plan(name, seed, elements):
    draw = random.Random(f"{name} {seed}")
    shape, dtype = draw_shape(draw, elements), draw.choice(DTYPES)
    axis, arch = draw.randrange(len(shape)), draw.choice(["sm_75", "sm_80", "sm_90", "sm_120"])
    specs = [nv.spec(tuple(shape), np.dtype(dtype)) for _ in range(2)]
    return nv.jit(lambda x, y: PROGRAMS[name](x, y, axis)).lower(*specs, arch=arch)


@pytest.mark.parametrize("name", PROGRAMS)
def test_large_arrays_equal_numpy(name):
    check(name, 0, 2**20 + 2**16 if name in ("pointwise", "broadcast", "stencil") else 150_000)


@pytest.mark.parametrize("name", PROGRAMS)
def test_billions_of_elements_get_64_bit_indices(name):
    kernels = plan(name, 0, 2**33).kernels
    assert any("typedef long long index_t" in kernel.source for kernel in kernels)


@pytest.mark.parametrize(("rows", "index"), [(5_003, "int"), (20_011, "long long")])
def test_indices_widen_before_a_partial_sum_can_overflow(rows, index):
    """With 20,011 rows every offset fits 32 bits, but the last row's offset plus a thread's position does not."""
    (kernel,) = nv.jit(lambda x: x + x[-1]).lower(nv.spec((rows, 53_657), "int16"), arch="sm_90").kernels
    assert f"typedef {index} index_t" in kernel.source


@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype", "arch"),
    [("argmax", (17_019, 13_711), 0, "int8", "sm_86"), ("sum_others", (341_844, 1_542), 1, "uint8", "sm_75")],
)
def test_columns_with_large_states_fit_a_small_shared_memory(name, shape, axis, dtype, arch):
    x = nv.spec(shape, dtype)
    kernel = nv.jit(lambda x, y: PROGRAMS[name](x, y, axis)).lower(x, x, arch=arch).kernels[0]
    assert kernel.name.endswith("columns") and kernel.cubin.startswith(b"\x7fELF")


def test_a_stencil_whose_short_odd_rows_are_merged():
    def stencil(x):
        return x[1:-1, 1:-1] + x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:]

    x = np.random.default_rng(0).integers(0, 256, (9001, 131), np.uint8)
    np.testing.assert_array_equal(nv.jit(stencil)(x), stencil(x))


@pytest.fixture
def tailored(monkeypatch):
    """Take the forms that only large arrays get."""
    for family in ("rows", "columns", "rows_and_columns"):
        monkeypatch.setattr(import_module(f"nvfpy.schedule.heuristics.{family}"), "WORTH_TAILORING", 1)


@pytest.mark.parametrize("name", ["rows_and_columns", "sum"])
@pytest.mark.parametrize(("length", "dtype"), [(3, np.int16), (17, np.float32), (127, np.int16)])
def test_column_sums_of_short_odd_rows_go_through_shared_memory(name, length, dtype, tailored):
    def function(x):
        sums = np.sum(x, 0, dtype=np.float32)
        return (sums, x - np.max(x, 1, keepdims=True)) if name == "rows_and_columns" else (sums,)

    x = make_array(0, [100_003 // length, length], dtype, "dense")
    program = nv.jit(function).lower(x, arch="sm_90")
    assert "x in shared" in program.explain()
    for got, expected in zip(program.simulate(x).outputs, function(x), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("length", [2053, 12288, 20011, 40000])
@pytest.mark.parametrize("name", ["normalize", "normalize_twice"])
def test_long_rows_in_kernels_fitted_to_them(name, length, tailored):
    x, y = (make_array(seed, [3, length], np.float16, "dense") for seed in range(2))
    np.testing.assert_array_equal(nv.jit(lambda x, y: PROGRAMS[name](x, y, 1))(x, y), PROGRAMS[name](x, y, 1))


@pytest.mark.parametrize(("shape", "axis"), [((5, 20_011), 1), ((5, 300_000), 1), ((1_500, 37), 0)])
def test_a_long_softmax_takes_one_exchange_and_keeps_infinities_and_nan(shape, axis):
    def softmax(x):
        e = np.exp(x - np.max(x, axis, keepdims=True))
        return e / np.sum(e, axis, keepdims=True)

    x = np.random.default_rng(0).standard_normal(shape, np.float32) * 10
    rows = x if axis else x.T
    rows[0, :-3], rows[1], rows[2, 7], rows[3, -1] = -np.inf, -np.inf, np.inf, np.nan
    program = nv.jit(softmax).lower(x, arch="sm_90")
    assert program.kernels[0].source.count("barrier.cluster.arrive.aligned") <= 1
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(program.simulate(x).outputs[0], softmax(x.astype(float)), rtol=2e-5, atol=1e-37)


def test_a_one_hot_row_compares_all_64_bits_of_its_label():
    labels = np.array([0, 5, 1030, 1031, -1, 2**32 + 5, -(2**32) + 5, 2**31, -(2**63), 2**63 - 1])[:, None]
    x = np.ones((len(labels), 1031), np.float32)
    one_hot = nv.jit(lambda x, labels: x * (nv.arange(x.shape[1]) == labels))
    np.testing.assert_array_equal(one_hot(x, labels), np.arange(1031) == labels)


def test_elements_that_share_a_divisor_still_get_exact_quotients():
    rng = np.random.default_rng(0)
    specials = np.float32([0, -0.0, np.inf, np.nan, 1e-45, 3e-39, 3e38, 1, -3, 2 - 2**-23, 2.0**-41, 2.0**41])
    a = np.concatenate([specials, rng.standard_normal(500, np.float32)]) * np.ones((256, 1), np.float32)
    b = np.concatenate([specials, np.exp2(rng.uniform(-140, 127, 244)).astype(np.float32)])[:, None]

    def divide(a, b):
        quotient = np.where(np.any(a == 7, axis=1, keepdims=True), 0, a / b)
        return quotient, quotient.astype(np.float16)

    assert "divide_in_range" in nv.jit(divide).lower(a, b).kernels[0].source
    with np.errstate(all="ignore"):
        got, expected = nv.jit(divide)(a, b)[0], a / b
    np.testing.assert_array_equal(got, expected)
    assert np.array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("reduce", [np.sum, np.argmax, np.cumsum])
def test_a_reversed_loop_gives_the_same_results_or_is_refused(reduce):
    def backwards(s):
        steps, lanes = s.split(s.axes[0], 32)
        s.bind(lanes, "thread")
        s.reverse(steps)
        s.rotate(steps)

    x, function = make_array(0, [1000], np.int32, "dense"), nv.jit(lambda x: reduce(x), schedule=backwards)
    if reduce is np.cumsum:
        with pytest.raises(nv.ScheduleError, match=r"cannot reverse .* takes its elements in order"):
            function(x)
    else:
        assert function(x) == reduce(x)
