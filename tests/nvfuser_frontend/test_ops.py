"""Every other op against torch."""

from math import inf, nan

import pytest
from nvfuser_frontend.harness import DEVICE, check, define, from_repr, make, tensor, torch

from nvfpy.nvfuser import DataType

F = torch.nn.functional

X, MATRIX, INTEGERS = make(3, 4, 5), make(4, 6), make(3, 5, dtype=torch.int32)
COMPLEX, HALVES = make(3, 5, dtype=torch.complex64), make(3, 40, dtype=torch.float16)
EXPANDED, ROWS = make(3, 1).expand(3, 4), make(4, 6, dtype=torch.int64, low=0, high=4)
UNIQUE = make(4, 6).argsort(0)[:2, :5]

CASES = {
    "sum": (
        lambda o, x: [
            o.sum(x),
            o.sum(x, -1),
            o.sum(x, dim=1, keepdim=True),
            o.sum(x, [2, 0]),
            o.sum(x, DataType.Double),
        ],
        [X],
        lambda x: [x.sum(), x.sum(-1), x.sum(1, True), x.sum((0, 2)), x.double().sum()],
    ),
    "sum-types": (
        lambda o, i, h, z: [
            o.sum(i, 0),
            o.sum(o.gt(i, 0)),
            o.sum(i, [1], False, DataType.Int32),
            o.sum(h, 1),
            o.sum(z, 1),
        ],
        [INTEGERS, HALVES, COMPLEX],
        lambda i, h, z: [i.sum(0), (i > 0).sum(), i.sum(1).int(), h.sum(1), z.sum(1)],
    ),
    "prod": (
        lambda o, x, i, e: [o.prod(x, 1), o.prod(i, [-1], True), o.prod(e, 1), o.sum(e, 1)],
        [X / 2, INTEGERS, EXPANDED / 1],
        lambda x, i, e: [x.prod(1), i.prod(-1, True), e.prod(1), e.sum(1)],
    ),
    "reduce-expanded": (lambda o, e: [o.sum(e, 1), o.prod(e, 1)], [EXPANDED], lambda e: [e.sum(1), e.prod(1)]),
    "max-min": (
        lambda o, x, i: [o.max(x, 1), o.min(x, [0], True), o.max(i), o.min(i, 1)],
        [tensor([[1, nan], [2, 3]]), INTEGERS],
        lambda x, i: [x.amax(1), x.amin(0, True), i.max(), i.amin(1)],
    ),
    "reduce-nothing": (
        lambda o, x: [o.sum(x, 1), o.prod(x, 1), o.max(x, 1), o.min(x, 1)],
        [make(2, 0)],
        lambda x: [x.new_full((2,), identity) for identity in (0, 1, -inf, inf)],
    ),
    "reduce-rank-0": (lambda o, x: [o.sum(x), o.max(x, [])], [make()], lambda x: [x, x]),
    "var": (
        lambda o, x, z: [o.var(x, [1]), o.var(x, [0, -1], 0, True), o.var(x, [0], 5), o.var(z, [1])],
        [X, COMPLEX],
        lambda x, z: [x.var(1), x.var((0, 2), correction=0, keepdim=True), x.new_full((4, 5), inf), z.var(1)],
    ),
    "var_mean": (
        lambda o, x, z: [*o.var_mean(x, [2], correction=0, keepdim=True), *o.var_mean(z, [0])],
        [X, COMPLEX],
        lambda x, z: [*torch.var_mean(x, 2, correction=0, keepdim=True), *torch.var_mean(z, 0)],
    ),
    "welford": (
        lambda o, x: o.welford(x, [-1]),
        [MATRIX],
        lambda x: [x.mean(1), x.var(1) * 5, torch.full((4,), 6, device=DEVICE)],
    ),
    "cumsum": (
        lambda o, x, i: [o.cumsum(x, 1), o.cumsum(i, -1), o.cumsum(x, 0, 2.0)],
        [X, INTEGERS],
        lambda x, i: [x.cumsum(1), i.cumsum(-1).int(), x.cumsum(0) + 2],
    ),
    "cumprod": (
        lambda o, x: [o.cumprod(x, 0), o.cumprod(x, 1, 0.5)],
        [MATRIX],
        lambda x: [x.cumprod(0), x.cumprod(1) / 2],
    ),
    "cummax-cummin": (
        lambda o, x, h: [o.cummax(x, 1), o.cummin(h, 1), o.cummax(x, 0, 1.0)],
        [MATRIX, HALVES],
        lambda x, h: [x.cummax(1).values, h.cummin(1).values, x.cummax(0).values.clamp(min=1)],
    ),
    "argsort": (
        lambda o, i: [o.argsort(i, 1, False, True), o.argsort(o.neg(i), 0, descending=True, stable=True)],
        [INTEGERS],
        lambda i: [i.argsort(dim=1, stable=True), i.argsort(dim=0, stable=True)],
    ),
    "topk": (
        lambda o, x, k: [*o.topk(x, k, sorted=True), *o.topk(x, 1, 0, False)],
        [X, 3],
        lambda x, k: [*x.topk(k), *x.topk(1, 0, False)],
    ),
    "broadcast": (lambda o, x: o.broadcast(x, [True, False, True, False]), [MATRIX], lambda x: x[None, :, None]),
    "broadcast_in_dim": (
        lambda o, x, y: [o.broadcast_in_dim(y, x.shape(), [1, 2]), o.broadcast_in_dim(y, [4, 2, 0], [0, -1])],
        [X, make(4, 1)],
        lambda x, y: [y.expand(3, 4, 5), y[:, None].expand(4, 2, 0)],
    ),
    "expand": (lambda o, x, n: o.expand(x, [2, -1, n]), [make(4, 1), 3], lambda x, n: x.expand(2, -1, n)),
    "reshape": (
        lambda o, x, n: [o.reshape(x, [-1, 10]), o.reshape(o.neg(x), [o.size(x, 0), n, o.div(20, n)])],
        [X, 2],
        lambda x, n: [x.reshape(-1, 10), -x.reshape(3, 2, 10)],
    ),
    "reshape-empty": (lambda o, x: o.reshape(x, [5, 0]), [make(0, 3)], lambda x: x.reshape(5, 0)),
    "permute": (lambda o, x: o.permute(x, [1, -1, 0]), [X], lambda x: x.permute(1, 2, 0)),
    "squeeze": (
        lambda o, x, e: [o.squeeze(x, [0, -1]), o.squeeze(x, []), o.squeeze(e, [1], squeeze_expanded=True)],
        [make(1, 4, 1), EXPANDED],
        lambda x, e: [x[0, :, 0], x, e[:, 0]],
    ),
    "slice": (
        lambda o, x, n: [
            o.slice(x, [1, 2], [3, 99], [1, 1]),
            o.slice(x, [n, 0], o.shape(x)),
            o.slice(x, [7, 0], [8, 1]),
        ],
        [MATRIX, -3],
        lambda x, n: [x[1:3, 2:], x[n:], x[7:, :1]],
    ),
    "slice-to-a-broadcast": (lambda o, x: o.add(o.slice(x, [0, 2], [4, 3]), x), [MATRIX], lambda x: x[:, 2:3] + x),
    "pad": (
        lambda o, x, s, n: [o.pad(x, [1, 2]), o.pad(x, [-1, n, 2, -3], s), o.pad(x, [0, 0, -4, 2], inf)],
        [MATRIX, 2.5, 3],
        lambda x, s, n: [F.pad(x, [1, 2]), F.pad(x, [-1, n, 2, -3], value=s), x.new_full((2, 6), inf)],
    ),
    "pad-types": (
        lambda o, z, b, e: [o.pad(z, [1, 0], 2j), o.pad(b, [0, 1], True), o.pad(e, [1, 1])],
        [COMPLEX, MATRIX > 0, make(2, 0)],
        lambda z, b, e: [torch.constant_pad_nd(z, [1, 0], 2j), F.pad(b, [0, 1], value=1), e.new_zeros(2, 2)],
    ),
    "cat": (
        lambda o, x, y, e: [o.cat([x, y, e], -1), o.cat([x, x]), o.cat([y])],
        [MATRIX, make(4, 1), make(4, 0)],
        lambda x, y, e: [torch.cat([x, y], 1), torch.cat([x, x]), y],
    ),
    "cat-padded": (
        lambda o, x, y: o.cat([o.pad(x, [0, 2]), o.pad(y, [6, 0])], 1, manual_padding=True),
        [MATRIX, make(4, 2)],
        lambda x, y: torch.cat([x, y], 1),
    ),
    "stride_order": (lambda o, x: o.stride_order(x, [0, 2, 1]), [X], lambda x: x),
    "triu": (lambda o, x: [o.triu(x), o.triu(x, -1), o.triu(x, 99)], [X], lambda x: [x.triu(), x.triu(-1), x * 0]),
    "index_select": (
        lambda o, x, i, j: [o.index_select(x, i, 1), o.index_select(x, j, -1)],
        [X, tensor([3, 0, 3], torch.int32), tensor(2)],
        lambda x, i, j: [x[:, i], x[..., 2:3]],
    ),
    "select": (lambda o, x, n: [o.select(x, n, 1), o.select(x, -1, 2)], [X, 2], lambda x, n: [x[:, n], x[..., -1]]),
    "gather": (
        lambda o, x, i: [o.gather(x, i, 0), o.gather(x, i, -1)],
        [MATRIX, ROWS[:3, :5]],
        lambda x, i: [x.gather(0, i), x.gather(1, i)],
    ),
    "take_along_axis": (
        lambda o, x, i: o.take_along_axis(x, i, 0),
        [MATRIX, ROWS[:, :1]],
        lambda x, i: x.take_along_dim(i, 0),
    ),
    "scatter": (
        lambda o, x, i, src, s: [o.scatter(x, i, src, 0), o.neg(o.scatter(x, i, s, 0))],
        [MATRIX, UNIQUE, make(3, 5), 1.5],
        lambda x, i, src, s: [x.scatter(0, i, src), -x.scatter(0, i, s)],
    ),
    "embedding_fwd": (
        lambda o, i, w, s: [o.embedding_fwd(i, w), o.embedding_fwd(i, w, -2, s, 1.0, True, False)],
        [ROWS, MATRIX, 11.0],
        lambda i, w, s: [w[i], F.embedding(i, w.clone(), -2, s, 1.0)],
    ),
    "full": (
        lambda o, n, s: [
            o.full([2, n], s, DataType.Half),
            o.full([], s, DataType.Int),
            o.full([1], True, DataType.Bool),
        ],
        [3, 2.5],
        lambda n, s: [tensor([[s] * n] * 2, torch.float16), tensor(2), tensor([True])],
    ),
    "iota": (
        lambda o, n: [o.iota(n), o.iota(3, n, -2, DataType.Int32), o.iota(2, 0.5, 0.25, DataType.Double), o.iota(0)],
        [4],
        lambda n: [tensor([0, 1, 2, 3]), tensor([4, 2, 0]).int(), tensor([0.5, 0.75]).double(), tensor([]).long()],
    ),
    "matmul": (
        lambda o, x, m, v: [o.relu(o.matmul(o.neg(x), m)), o.matmul(v, m), o.matmul(x, v), o.matmul(v, v)],
        [X, make(5, 2), make(5)],
        lambda x, m, v: [(-x @ m).relu(), v @ m, x @ v, v @ v],
    ),
    "linear": (
        lambda o, x, w, b: [o.linear(x, w), o.linear(x, w, bias=b)],
        [X.bfloat16(), make(2, 5).bfloat16(), make(2).bfloat16()],
        lambda x, w, b: [F.linear(x, w), F.linear(x, w, b)],
    ),
    "grouped_mm": (
        lambda o, a, b, a3, b3, ends: [o.grouped_mm(a, b, ends), o.grouped_mm(a, b3, ends), o.grouped_mm(a3, b, ends)],
        [
            *(make(*shape, dtype=torch.float64) for shape in [(5, 5), (5, 5), (2, 3, 5), (2, 5, 3)]),
            tensor([2, 5]).int(),
        ],
        lambda a, b, a3, b3, ends: [
            torch.stack([a[:, :2] @ b[:2], a[:, 2:] @ b[2:]]),
            torch.cat([a[:2] @ b3[0], a[2:] @ b3[1]]),
            torch.cat([a3[0] @ b[:, :2], a3[1] @ b[:, 2:]], 1),
        ],
    ),
    "grouped_mm-scaled": (
        lambda o, a, b, ends, s, t: o.grouped_mm(a, b, ends, s, t, dtype=DataType.Float),
        [make(4, 6), make(6, 3), tensor([2, 6]).int(), make(2, 4, 1) / 4, make(2, 1, 3) / 4],
        lambda a, b, ends, s, t: torch.stack([a[:, :2] @ b[:2], a[:, 2:] @ b[2:]]) * s * t,
    ),
    "scaled_mm": (
        lambda o, a, b, s, t, bias: o.scaled_mm(a, b, s, t, None, bias, None, DataType.Float),
        [MATRIX.to(torch.float8_e4m3fn), make(6, 3).to(torch.float8_e4m3fn), make(4, 1) / 4, make() / 4, make(3)],
        lambda a, b, s, t, bias: a.float() @ b.float() * s * t + bias,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_op(case):
    build, inputs, reference = CASES[case]
    check(build, inputs, reference(*inputs))


ATTENTION = [(torch.float32, 1e-4), pytest.param(torch.bfloat16, 4e-2, marks=pytest.mark.gpu)]


@pytest.mark.parametrize(("dtype", "tolerance"), ATTENTION)
@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_and_its_gradients(is_causal, dtype, tolerance):
    def build(ops, q, k, v, grad, causal):
        output, logsumexp, seed, offset = ops.sdpfa_fwd(q, k, v, is_causal=causal, scale=0.3)
        return output, logsumexp, *ops.sdpfa_bwd(grad, q, k, v, output, logsumexp, None, causal, seed, offset, 0.3)

    inputs = [make(2, 3, 5, 4, dtype=dtype, low=-1, high=1, seed=seed) for seed in range(4)]
    q, k, v, grad = (x.double().requires_grad_() for x in inputs)
    scores = q @ k.mT * 0.3
    scores = scores.masked_fill(torch.ones_like(scores).triu(1).bool(), -inf) if is_causal else scores
    output = scores.softmax(-1) @ v
    expected = [output, scores.logsumexp(-1), *torch.autograd.grad(output, (q, k, v), grad)]
    found = from_repr(define(build, [*inputs, is_causal])).execute([*inputs, is_causal])
    torch.testing.assert_close(found, expected, check_dtype=False, atol=tolerance, rtol=0)


def test_attention_with_a_bias_and_a_mask():
    q, k, v = (make(2, 2, 3, 5, 4, low=-1, high=1, seed=seed) for seed in range(3))
    bias, mask = make(2, 1, 3, 5, 5), tensor([True, False, True, True, False]).expand(1, 1, 1, 1, 5)
    expected = (q @ k.mT / 2 + bias).masked_fill(~mask, -inf).softmax(-1) @ v
    check(lambda ops, *xs: ops.sdpfa_fwd(*xs)[0], [q, k, v, bias, mask], expected)


@pytest.mark.parametrize(("dtype", "tolerance"), ATTENTION)
def test_attention_drops_the_same_weights_forward_and_backward(dtype, tolerance):
    def build(ops, q, identity):
        weights, logsumexp, seed, offset = ops.sdpfa_fwd(q, q, identity, dropout_p=0.5)
        return weights, ops.sdpfa_bwd(identity, q, q, identity, weights, logsumexp, 0.5, None, seed, offset, None)[2]

    inputs = [make(1, 1, 16, 16, dtype=dtype, low=-1, high=1), torch.eye(16, dtype=dtype, device=DEVICE)[None, None]]
    weights, grad_value = define(build, inputs).execute(inputs)
    assert 0.3 < (weights == 0).float().mean() < 0.7
    torch.testing.assert_close(grad_value, weights.mT, atol=tolerance, rtol=0)


def test_random_distributions():
    def build(ops, x, low):
        drawn = ops.uniform(low, 5.0, x.shape(), dtype=DataType.Double), ops.normal(3.0, 2.0, [4096])
        return *drawn, ops.rand_like(x), ops.rand_like(x), ops.randn_like(x)

    inputs = [make(4096), 1.0]
    fd = define(build, inputs)
    torch.manual_seed(0)
    drawn, later = fd.execute(inputs), fd.execute(inputs)
    assert [x.dtype for x in drawn] == [torch.float64] + [torch.float32] * 4
    for x, (mean, deviation) in zip(drawn, [(3, 4 / 12**0.5), (3, 2), (0.5, 12**-0.5), (0.5, 12**-0.5), (0, 1)]):
        assert abs(x.mean() - mean) < deviation / 16 and abs(x.std() / deviation - 1) < 1 / 16
    assert drawn[0].min() >= 1 and drawn[0].max() < 5
    assert not torch.equal(drawn[2], drawn[3]) and not torch.equal(drawn[2], later[2])
    torch.manual_seed(0)
    torch.testing.assert_close(from_repr(fd).execute(inputs), drawn, atol=0, rtol=0)


def test_uniform_stays_below_its_upper_bound_after_rounding():
    (drawn,) = define(lambda ops: ops.uniform(100.0, 102.0, [512], dtype=DataType.BFloat16), []).execute([])
    assert drawn.unique().tolist() == [100, 100.5, 101, 101.5]


@pytest.mark.parametrize("op", ["uniform", "normal"])
def test_a_given_seed_and_offset_fix_the_numbers(op):
    fd = define(lambda ops, seed, at: getattr(ops, op)(0.0, 1.0, [64], rng_seed=seed, rng_offset=at), [1, 0])
    first, again, moved, reseeded = (fd.execute(state)[0] for state in ([1, 0], [1, 0], [1, 1], [2, 0]))
    assert torch.equal(first, again) and not torch.equal(first, moved) and not torch.equal(first, reseeded)


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["uniform", "normal"])
def test_offsets_count_the_draws_from_torchs_generator(op):
    given = define(lambda ops, seed, at: getattr(ops, op)(0.0, 1.0, [64], rng_seed=seed, rng_offset=at), [1, 0])
    implicit = define(lambda ops: getattr(ops, op)(0.0, 1.0, [64]), [])
    torch.manual_seed(7)
    for offset in range(3):
        assert torch.equal(implicit.execute([])[0], given.execute([7, offset])[0])
