"""Where graphs are cut and why, and that large ones stay within bounds."""

import numpy as np
import pytest

import nvfpy as nv
from nvfpy.gpu import MAX_PARAMETER_BYTES
from nvfpy.graph import builder
from nvfpy.tuning import NVIDIA

SQUARE = nv.spec((4096, 4096), "float32")


def whole_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape)


def stages(program):
    return [stage for kernel in program.kernels for stage in kernel.stages]


def size_of(program):
    return sum(len(stage.recipe.structure.values) for stage in stages(program))


def centre(x, axis):
    return x - nv.mean(x, axis=axis, keepdims=True)


def smooth(x):
    return x[:-2] + x[1:-1] + x[2:]


def shift_in_place(x):
    x[1:] += x[:-1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: centre(nv.exp(centre(x, 1)), 1),
        lambda x: nv.sum(nv.concat([x[:, ::-1], nv.pad(x * x, ((0, 0), (1, 2)))], axis=1), axis=1),
        lambda x: centre(nv.take(x, nv.arange(100) * 3, axis=0), 1),
        lambda x: centre((x + 1).reshape(4096, 32, 128), 2).reshape(-1) * 2,
        lambda x: (nv.max(x, axis=1), nv.argmin(x, axis=1), nv.var(x, axis=1), x + 1),
        lambda x: nv.cumulative_sum(nv.exp(x), axis=1) * x,
        lambda x: nv.concat([nv.sin(angle := 1000**x), nv.cos(angle)], axis=1),
        lambda x: nv.tanh(nv.sin(x))[:, :2048] * nv.tanh(nv.sin(x))[:, 2048:],
    ],
)
def test_views_gathers_and_joins_fuse_with_reductions(function):
    assert len(stages(nv.jit(function).lower(SQUARE))) == 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: smooth(smooth(nv.tanh(nv.sin(x)))), "it is used at other indices"),
        (lambda x: centre(x.reshape(-1), 0), "too long to stay on chip"),
        (lambda x: nv.cumulative_sum(x, axis=1) / nv.sum(x, axis=1, keepdims=True), "scans and reductions"),
        (lambda x: nv.exp(nv.concat([x + k for k in range(6)])), "it is assembled in memory"),
        (shift_in_place, "overwrites an argument"),
    ],
)
def test_explain_gives_the_reason_for_a_cut(function, reason):
    assert reason in nv.jit(function).lower(SQUARE).explain()


def scatter_twice(x, at, y):
    x[at] = y
    np.add.at(x, at[::-1] // 2, 3.0)
    x[at[:2]] = -1


def scatter_old_values(x, at, y):
    old = x[at + 1]
    x[at] = y
    x[at + 2] = old
    return x[at + 2] + 1


@pytest.mark.parametrize("function", [scatter_twice, scatter_old_values])
def test_a_run_of_scatters_shares_one_array(function):
    x, at, y = np.arange(5000.0), np.array([7, 6, 90, 5]), np.arange(4.0)
    expected, jitted = x.copy(), nv.jit(function)
    assert np.array_equal(jitted(x, at, y), function(expected, at, y)) and np.array_equal(x, expected)
    if function is scatter_twice:
        assert jitted.lower(x, at, y).simulate(x, at, y).bytes_written < 200


def add_product(c, a, b):
    c += a @ b


@pytest.mark.parametrize(
    "shapes",
    [
        [(40,), (40, 300), (300,)],
        [(2,), (2, 70_000), (70_000,)],
        [(64,), (2000,), (2000, 64)],
        [(), (300,), (300,)],
        [(64, 64), (64, 64), (64, 64)],
    ],
)
def test_a_reduction_adds_to_an_argument_in_place(shapes):
    c, a, b = (np.random.default_rng(at).integers(-3, 4, shape).astype(np.float32) for at, shape in enumerate(shapes))
    c, jitted = np.array(c), nv.jit(add_product)
    expected = c + a @ b
    jitted(c, a, b)
    np.testing.assert_array_equal(c, expected)
    assert "overwrites an argument" not in jitted.lower(c, a, b).explain()


def forces(points, centres):
    gaps = points[:, None] - centres
    return (gaps * ((gaps * gaps).sum(axis=-1, keepdims=True) % 7)).sum(axis=1)


def nearest(points, centres):
    return ((points[:, None] - centres) ** 2).sum(axis=-1).argmin(axis=1)


@pytest.mark.parametrize(("function", "dimensions"), [(forces, 3), (nearest, 16)])
def test_pairwise_distances_never_reach_memory(function, dimensions):
    points, centres = whole_numbers(90, dimensions), whole_numbers(70, dimensions, seed=1)
    assert "cut at" not in nv.jit(function).lower(*[nv.spec((8192, dimensions), "int64")] * 2).explain()
    np.testing.assert_array_equal(nv.jit(function)(points, centres), function(points, centres))


@pytest.mark.parametrize("in_place", [False, True])
def test_an_optimizer_step_over_100_tensors_takes_a_handful_of_launches(in_place):
    def step(weights, gradients, velocities):
        if not in_place:
            weights, velocities = [w.copy() for w in weights], [v.copy() for v in velocities]
        for weight, gradient, velocity in zip(weights, gradients, velocities):
            velocity *= 0.5
            velocity += gradient
            weight -= 0.25 * velocity
        return weights, velocities

    def state():
        shapes = [[(64,), (33, 7), (40, 64), (3, 3, 8, 5), (1001,)][k % 5] for k in range(100)]
        return [[whole_numbers(*shape, seed=seed).astype(np.float32) for shape in shapes] for seed in range(3)]

    before = nv.stats().launches
    results = nv.jit(step)(*state())
    assert nv.stats().launches - before <= 4
    np.testing.assert_equal(results, step(*state()))


@pytest.mark.parametrize("position", [2, 6])
def test_appending_keys_and_values_at_a_traced_position_is_one_launch(position):
    def append(keys, values, key, value, length):
        n = length[0]
        keys[:, n : n + 1], values[:, n : n + 1] = key, value

    got, want = ([np.zeros((3, 6, 8), np.float32) for _ in range(2)] for _ in range(2))
    rest = *np.arange(48, dtype=np.float32).reshape(2, 3, 1, 8), np.array([position])
    assert len(nv.jit(append).lower(*got, *rest).simulate(*got, *rest).kernels) == 1
    append(*want, *rest)
    np.testing.assert_array_equal(got, want)


def test_stages_that_differ_only_in_names_share_their_code():
    def function(a, b):
        first = a * 3
        second = b * 3
        return first, second

    (kernel,) = nv.jit(function).lower(nv.spec((100,), "float32"), nv.spec((200,), "float32")).kernels
    assert [len(run) for run in kernel.runs] == [2]


def test_600_inputs_and_300_outputs_stay_within_the_parameter_limit():
    def function(xs):
        total = sum(xs)
        return [total * x for x in xs[:300]]

    xs = [whole_numbers(5, seed=seed) for seed in range(600)]
    program = nv.jit(function).lower(xs)
    assert len(program.kernels) < 50
    assert all(len(kernel.arguments.packed) <= MAX_PARAMETER_BYTES for kernel in program.kernels)
    np.testing.assert_equal(list(program.simulate(xs).outputs), function(xs))


def stencil(x, steps):
    for _ in list(range(steps)):  # A loop over a list unrolls.
        x[1:-1] = smooth(x) % 1001
    return x


def residual(x, steps):
    for _ in list(range(steps)):
        x = (x + x * x.max(axis=1, keepdims=True)) % 1001
    return x


def recurrence(x, steps):
    for k in list(range(1, steps)):
        x[k, 1:] += x[k - 1, 1:] % 7
    return x


@pytest.mark.parametrize("function", [stencil, residual, recurrence])
def test_long_chains_grow_linearly(function):
    jitted, x = nv.jit(function), whole_numbers(120, 9)
    assert size_of(jitted.lower(x, 120)) < 5 * size_of(jitted.lower(x, 30))
    np.testing.assert_array_equal(jitted(x.copy(), 30), function(x.copy(), 30))


def test_each_step_of_a_stencil_is_one_pass_over_one_array():
    program = nv.jit(lambda x: stencil(x + 1, 30)).lower(nv.spec((4096, 64), "int32"))
    assert len(program.kernels) <= 30
    assert {len(stage.tensors) for stage in stages(program)} == {2}


def test_a_loop_of_slice_assignments_does_not_copy_the_array_at_each_step():
    x = whole_numbers(60, 512)
    assert nv.jit(recurrence).lower(x, 60).simulate(x, 60).bytes_written <= 3 * x.nbytes


def test_a_boundary_is_set_in_place_without_touching_the_rest():
    def function(u):
        u[0], u[-1] = u[1], 0

    u = whole_numbers(50, 64)
    program = nv.jit(function).lower(u)
    assert len(program.kernels) == 1
    assert program.simulate(u).bytes_written == 2 * u[0].nbytes


@pytest.mark.parametrize(("shift", "kernels"), [(0, 1), (1, 2)])
def test_a_padded_value_goes_straight_into_its_source_unless_it_moves(shift, kernels):
    def double_and_pad(x):
        x[...] = np.pad(2 * x[:, :13], [(0, 0), (shift, 3 - shift)])

    got, want = (np.arange(4800, dtype=np.float32).reshape(-1, 16) for _ in range(2))
    assert len(nv.jit(double_and_pad).lower(got).simulate(got).kernels) == kernels
    double_and_pad(want)
    np.testing.assert_array_equal(got, want)


def test_a_trace_past_the_limit_is_refused(monkeypatch):
    def endless(x):
        while True:
            x = x + 1

    monkeypatch.setattr(builder, "MAX_NODES", 1000)
    with pytest.raises(nv.Error, match=r"past 1,000 operations, at .*test_segmenter"):
        nv.jit(endless)(np.ones(3))


def softmax_parts(xp, x, axis):
    top = xp.max(x, axis=axis, keepdims=True)
    total = xp.sum(xp.exp(x - top), axis=axis, keepdims=True)
    return top, total, xp.exp(x - top) / total


def test_a_softmax_too_long_for_the_chip_reads_its_input_twice():
    x = np.random.default_rng(0).standard_normal(NVIDIA.stages.on_chip_elements * 8 + 64, np.float32)
    simulation = nv.jit(lambda x: softmax_parts(nv, x, 0)).lower(x).simulate(x)
    assert sum(kernel.read_from["x"] for kernel in simulation.kernels) == 2 * x.nbytes
    for got, want in zip(simulation.outputs, softmax_parts(np, x.astype(float), 0), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_online_softmax_keeps_infinities_and_nan(axis, tune):
    tune("stages", on_chip_elements=1)
    x = whole_numbers(6, 300).astype(np.float32)
    x[0, :250], x[1], x[2, 7], x[3, 299], x[4, ::2] = -np.inf, -np.inf, np.inf, np.nan, -3e38
    x = x if axis else x.T.copy()
    function = nv.jit(lambda x: softmax_parts(nv, x, axis))
    assert "online_softmax" in repr(stages(function.lower(x))[0].recipe.structure)
    with np.errstate(all="ignore"):
        for got, want in zip(function(x), softmax_parts(np, x, axis), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize(
    "shift", [lambda x: x.max(axis=1), lambda x: x.max(axis=0)[:, None], lambda x: (x + 1).max(axis=1, keepdims=True)]
)
def test_only_the_rows_own_maximum_makes_an_online_softmax(shift, tune):
    tune("stages", on_chip_elements=1)
    x = np.random.default_rng(0).standard_normal((40, 40))
    result = nv.jit(lambda x: nv.sum(nv.exp(x - shift(x)), axis=1))(x)
    np.testing.assert_allclose(result, np.exp(x - shift(x)).sum(axis=1))


def test_rows_too_wide_for_column_sums_are_read_twice_and_no_more():
    def backward(grad, x):
        return grad - x * nv.sum(grad * x, axis=1, keepdims=True), nv.sum(grad * x, axis=0), nv.sum(grad, axis=0)

    wide = nv.spec((128, 1 << 20), "float32")
    program = nv.jit(backward).lower(wide, wide, arch="sm_90")
    assert sum(stage.bytes_moved for stage in stages(program)) < 5.1 * 128 * 2**22
    assert "need a second reading anyway" in program.explain()
    grad, x = (whole_numbers(3, 70_001, seed=seed) for seed in range(2))
    expected = grad - x * (grad * x).sum(1, keepdims=True), (grad * x).sum(0), grad.sum(0)
    for got, wanted in zip(nv.jit(backward)(grad, x), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_a_computed_array_has_the_layout_of_its_operands():
    def centre_the_sum(a, b, c, d):
        total = np.maximum(a + b, c * d)  # Stored once, since that moves fewer bytes than reading all four twice.
        return np.sum(total, axis=(0, 2)), np.max(total - np.mean(total, axis=(0, 2), keepdims=True), axis=0)

    channels_last = nv.spec((64, 32, 4096), "float32", (4096 * 32, 1, 32))
    tensors = {each for stage in stages(nv.jit(centre_the_sum).lower(*[channels_last] * 4)) for each in stage.tensors}
    assert [each.strides for each in tensors if each.role == "temporary" and each.span == 2**23] == [(4096 * 32, 1, 32)]
    arrays = [whole_numbers(4, 4200, 16, seed=seed).astype(np.float32).transpose(0, 2, 1) for seed in range(4)]
    for actual, expected in zip(nv.jit(centre_the_sum)(*arrays), centre_the_sum(*arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
