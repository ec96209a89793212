"""Seeded programs at the sizes where the heuristics use clusters, tiles, look-back and second kernels.

The data are small integers, so every result is exact in any order and must equal NumPy's.
"""

import random

import numpy as np
import pytest
from large_programs import DTYPES, PROGRAMS, check, draw_shape, make_array

import nvfpy as nv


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
