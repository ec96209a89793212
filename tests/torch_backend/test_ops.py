"""Each family of ops against eager, forward and backward. A family is one graph, since tracing is the slow part."""

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch_kit import compiled

from nvfpy.interop.torch_backend.lowerings.sorting import _beats_torch

UNARY = "abs neg exp expm1 erf erfc sin cos tan sinh cosh tanh atan asinh sigmoid relu floor ceil trunc round sign exp2"
POSITIVE = "sqrt rsqrt log log2 log10 log1p reciprocal asin acos atanh erfinv"


def unary(x, y):
    inside = x.abs() / (x.abs() + 1) * 0.8 + 0.1
    return [getattr(torch, name)(x) for name in UNARY.split()] + [getattr(torch, n)(inside) for n in POSITIVE.split()]


def binary(x, y):
    return [
        *(torch.add(x, y, alpha=3), torch.sub(x, y, alpha=0.5), 2 - x, x / y, x / 3, 3 / y, x * (y > 0)),
        *(x**2, x**3, x.abs() ** 0.5, x.abs() ** y, 2**x, x.abs() ** -1.5, torch.atan2(x, y), torch.hypot(x, y)),
        *(torch.maximum(x, y), torch.minimum(x, y), x.clamp(-0.5, 0.5), x.clamp(min=y), x.clamp_max(0.1)),
        *(torch.lerp(x, y, 0.3), torch.lerp(x, y, y.sigmoid()), x.addcmul(x, y, value=2), x.addcdiv(x, y, value=-1)),
        *(torch.where(x > y, x, 0.25), x.masked_fill(y <= 0, -7), x % 0.7, torch.fmod(x, y), torch.copysign(x, y)),
        *(torch.div(x, y, rounding_mode="floor"), torch.div(x, y, rounding_mode="trunc")),
        *(torch.fmax(x.detach().log(), y), torch.fmin(y, x.detach().log()), (x * 0).signbit()),
    ]


def activations(x, y):
    return [
        *(F.gelu(x), F.gelu(y, approximate="tanh"), F.silu(x), F.leaky_relu(x), F.elu(x), F.softplus(x)),
        *(F.hardtanh(x), F.hardswish(y), F.mish(x), F.logsigmoid(y), F.glu(x), F.mse_loss(x, y)),
    ]


def reductions(x, y):
    return [
        *(x.sum(), x.sum(0), x.sum((0, 2), keepdim=True), x.mean(-1), y.mean(), x.amax(1), x.amin((0, 1)), y.max()),
        *(*x.max(1), *y.min(-1, keepdim=True), x.argmax(), x.argmin(0), x.var(1), x.std(), *torch.var_mean(y, (0, 2))),
        *((x > 1).any(1), (x > -2).all(), x.norm(), y.norm(1, 0), x.logsumexp(2), x.cumsum(1), x.sum().sum()),
    ]


def normalizations(x, y):
    weight, bias = y[0, 0], y[1, 1]
    return [
        *(F.layer_norm(x, (6,), weight, bias), F.layer_norm(x, (4, 6)), F.rms_norm(x, (6,), weight)),
        *(F.group_norm(x, 2, weight[:4], bias[:4]), x.softmax(-1), x.softmax(0), y.log_softmax(1), F.normalize(x)),
    ]


def views(x, y):
    return [
        *(x.permute(2, 0, 1) * 2, x.transpose(0, 1).reshape(4, -1) + 1, x[:, 1:, ::2] * 2, x[-1] - y[0], x[..., 0] * 2),
        *(x[:, None].expand(-1, 2, -1, -1) * 3, x[:1].squeeze() + 1, *(piece * 2 for piece in x.split(4, -1))),
        *(torch.cat([x, y[:, :2]], 1), torch.stack([x, y], -1), x.flip(0, 2), x.repeat(2, 1, 2), sum(y.unbind(1))),
        *(F.pad(x, (1, 2, -1, 1), value=3), x.tril(), torch.slice_scatter(x, y[:, ::2], 1, 1, None, 2)),
    ]


def indexing(x, y):
    rows = torch.arange(5, device=x.device) * 2 % 3
    picks = (torch.arange(24, device=x.device) * 5 % 6).view(3, 4, 2)
    labels = picks[:, :, 0].flatten() - 1
    return [
        *(x[rows], x[:, rows, -1 - rows], x.gather(2, picks), x.gather(2, picks[:2, :3]), x.index_select(1, rows)),
        *(F.embedding(rows, x[:, 0], padding_idx=1), x.scatter(2, picks, y[..., :2]), x.scatter(2, picks, 1.5)),
        *(x.scatter_add(2, picks // 3, y[..., :2]), x.index_add(2, rows, y[..., :5], alpha=2), x.roll(1, 2)),
        *(x.index_put((rows[:2],), y[0]), x.index_put((rows,), y[0], accumulate=True)),
        *(x.index_put((rows, rows), y[0, 0], accumulate=True), x[:, torch.stack([rows, rows - 1])]),
        F.cross_entropy(x.flatten(0, 1), labels, ignore_index=-1, label_smoothing=0.1),
    ]


@pytest.mark.parametrize("family", [unary, binary, activations, reductions, normalizations, views, indexing])
def test_values_strides_and_gradients_match_eager(family, graphs, randn):
    x, y = randn(3, 4, 6, requires_grad=True), randn(3, 4, 6, requires_grad=True)
    expected, actual = family(x, y), compiled(family, fullgraph=True)(x, y)
    assert_close(actual, expected, rtol=1e-5, atol=1e-5)
    assert [each.is_contiguous() for each in actual] == [each.is_contiguous() for each in expected]

    seeds = [torch.randn_like(each) for each in expected if each.requires_grad]
    gradients = [
        torch.autograd.grad([each for each in results if each.requires_grad], (x, y), seeds, materialize_grads=True)
        for results in (actual, expected)
    ]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert graphs.in_torch == []


def test_integers_and_promotion_follow_torch(graphs, place):
    def mix(i, small, half, flags):
        return [
            *(i // -3, i % -3, torch.fmod(i, -3), torch.div(i, 4, rounding_mode="trunc"), i / 2, i * 0.5, i**2),
            *(small + 200, small - 1, small * small, small + i, small.sum(), small.cumsum(0), small > 100, ~small),
            *(i & 6, i | small, i ^ 3, i << 2, i >> 1, i.sign(), i.abs(), i.sqrt().isnan(), i.clamp(-2, 2.5)),
            *(flags + flags, flags * 2, flags & (i > 0), ~flags, flags.sum(), flags.logical_xor(i), i.logical_not()),
            *(half * i, half + torch.tensor(2.0, dtype=torch.float64), half == 0.1, half.double(), half.long()),
            *(half.bool(), half.sum(dtype=torch.float32), torch.where(flags, half, i), torch.cat([half, i])),
            *(torch.arange(9, 2, -2, device=place), torch.full_like(half, 0.1), i.new_ones(2, 3), i.int().amax()),
        ]

    i = torch.arange(-7, 9, device=place)
    half = torch.linspace(0.1, 6, 16, device=place).bfloat16()
    arguments = i, (i * 15).to(torch.uint8), half, i % 3 == 0
    assert_close(compiled(mix, fullgraph=True)(*arguments), mix(*arguments))
    assert graphs.in_torch == []


def test_half_arithmetic_stays_in_float32_until_it_is_stored_or_compared(graphs, place):
    def chain(x):
        stored = x * 300
        return x * 200 / 400, stored, stored / 400, (x * 100).isinf()

    x = torch.full((4,), 700.0, dtype=torch.float16, device=place)
    carried, stored, after_storing, overflowed = compiled(chain)(x)
    assert carried.tolist() == [350] * 4
    assert stored.isinf().all() and after_storing.isinf().all() and overflowed.all()


def test_sorts_and_scans(graphs, randn):
    def ordered(x, ties):
        picked = [*x.topk(3), *x.topk(2, 0, largest=False), *x.sort(0, True), *ties.sort(stable=True, descending=True)]
        return [*picked, ties.argsort(dim=0, stable=True), *ties.cummax(1), *ties.cummin(0), x.logcumsumexp(-1)]

    x = randn(4, 9)
    ties = x.round().where(x < 1, torch.nan)
    torch.testing.assert_close(compiled(ordered, fullgraph=True)(x, ties), ordered(x, ties), equal_nan=True)
    assert {"topk.default", "sort.stable", "cummax.default", "logcumsumexp.default"} <= set(graphs.fused)


def test_a_long_sort_runs_in_torch(graphs, randn):
    x = randn(9000)
    assert_close(compiled(lambda x: (x * 2).sort().values, fullgraph=True)(x), (x * 2).sort().values)
    assert graphs.fused == ["mul.Tensor"]


@pytest.mark.parametrize(
    ("shape", "k", "is_ours"),
    [((64, 2**16), None, True), ((1, 2**22), None, False), ((8, 2**16), 1024, True), ((64, 2**16), 4096, False)],
)
def test_long_rows_go_to_the_faster_sort(shape, k, is_ours):
    graph = make_fx(lambda x: x.topk(k) if k else x.sort(), tracing_mode="fake")(torch.empty(shape)).graph
    assert _beats_torch(list(graph.nodes)[1]) == is_ours


def test_unknown_ops_and_dtypes_run_in_torch(graphs, randn):
    def mixed(x):
        spectrum = torch.fft.rfft(x * 2)
        return (spectrum * 1j).abs().median(-1).values + 1, x.to(torch.float8_e4m3fn).float()

    x = randn(3, 8)
    assert_close(compiled(mixed, fullgraph=True)(x), mixed(x))
    assert graphs.fused == ["mul.Tensor", "add.Tensor"]


def test_max_pooling_chooses_the_elements_that_torch_does(graphs, randn):
    def pools(x):
        settings = [(3, 2, 1), (2,), ((2, 3), (3, 1), (1, 0)), (5, 2)]
        found = [F.max_pool2d(x, *each, return_indices=True) for each in settings]
        return [*found, F.max_pool2d(x[0], 3, 1, 1, return_indices=True)]

    x = randn(2, 3, 8, 11).round().contiguous(memory_format=torch.channels_last)
    x[0, 0, :3], x[0, 1, 2, 3:5] = -torch.inf, torch.nan
    x.requires_grad_()
    got, want = compiled(pools)(x), pools(x.cpu())  # On a GPU, torch gives a channels-last window of -inf index 0.
    assert_close(got, want, equal_nan=True, check_stride=True, check_device=False)
    assert_close(*[torch.autograd.grad(sum((y * (1 + at)).sum() for y, at in each), x) for each in (got, want)])
    assert sum(op.startswith("max_pool") for op in graphs.in_torch) == 2  # The large window, there and back.


def test_empty_tensors(graphs, randn):
    def on_nothing(x):
        return x + 1, x.sum(0), x.softmax(1), torch.cat([x, x.new_ones(2, 3)]), F.layer_norm(x, (3,))

    x = randn(0, 3)
    assert_close(compiled(on_nothing, fullgraph=True)(x), on_nothing(x))


def test_dropout_has_the_right_rate_in_bfloat16_and_follows_the_seed(graphs, place):
    drop = compiled(lambda x: F.dropout(x, 0.001))
    x = torch.ones(200_000, dtype=torch.bfloat16, device=place, requires_grad=True)
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first) and not torch.equal(first, second)
    assert 140 < (first == 0).sum() < 260  # A 16-bit draw would drop about 600.
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    assert graphs.in_torch == []


def test_random_tensors_are_independent(graphs, place):
    def draw(x):
        return torch.rand_like(x), torch.rand(x.shape, device=x.device), torch.randn_like(x), x.bernoulli(0.25)

    samples = torch.stack(compiled(draw)(torch.zeros(20_000, device=place))).cpu()
    assert_close(samples.mean(1), torch.tensor([0.5, 0.5, 0, 0.25]), atol=0.03, rtol=0)
    assert_close(samples.corrcoef(), torch.eye(4), atol=0.04, rtol=0)
    assert graphs.in_torch == []


@pytest.mark.parametrize(("foreach", "capturable"), [(True, True), (True, False), (False, True)])
def test_adamw_is_one_region(foreach, capturable, graphs, randn):
    start = [randn(*shape) for shape in [(5, 3), (7,), (2, 2, 2)]]
    gradients = [[torch.randn_like(each) for each in start] for _ in range(3)]

    def train(wrap, capturable):
        parameters = [each.clone().requires_grad_() for each in start]
        step = wrap(torch.optim.AdamW(parameters, lr=0.1, foreach=foreach, capturable=capturable).step)
        for each in gradients:
            for parameter, gradient in zip(parameters, each):
                parameter.grad = gradient.clone()
            step()
        return parameters

    assert_close(train(compiled, capturable), train(lambda step: step, False), rtol=1e-4, atol=1e-5)
    assert graphs.in_torch == [] and len(graphs.regions) == len(graphs)
