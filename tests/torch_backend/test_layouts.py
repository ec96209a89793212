"""Convolutions and attention run in the layouts that suit them, and nothing of that shows outside the graph."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_kit import compiled


def small_integers(place, *shape):
    """Their products and sums are exact in float16."""
    return torch.randint(-2, 3, shape, device=place).half().requires_grad_()


def with_gradients(function, inputs):
    result = function(*inputs)
    seed = torch.empty_like(result).copy_(torch.arange(result.numel()).reshape(result.shape) % 3 - 1)
    return result, *torch.autograd.grad(result, inputs, seed)


def library_ops(graphs):
    return [step for parts in graphs for step in parts.steps if hasattr(getattr(step, "target", None), "_schema")]


def stored(graphs):
    return [output.meta["val"] for region in graphs.regions for output in region.outputs]


CONVOLUTIONS = {  # The input's shape, the weight's, the settings, and the library ops that remain.
    "plain": ((2, 8, 5, 4), (3, 8, 3, 2), {"padding": 1, "dilation": (2, 1)}, {"convolution", "convolution_backward"}),
    "patches": ((2, 3, 7, 9), (4, 3, 2, 3), {"stride": (2, 3)}, {"mm"}),
    "wide patches": ((2, 8, 5), (4, 8, 2), {"stride": 2}, {"mm"}),
    "depthwise": (
        (2, 4, 5, 6),
        (4, 1, 3, 3),
        {"groups": 4, "padding": (2, 0)},
        {"convolution", "convolution_backward"},
    ),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_a_restated_convolution_has_eagers_values_and_strides(case, graphs, place):
    x, w, settings, expected_ops = CONVOLUTIONS[case]
    inputs = [small_integers(place, *shape) for shape in (x, w, w[:1])]
    convolve = lambda *inputs: (F.conv2d if len(x) == 4 else F.conv1d)(*inputs, **settings)
    actual, expected = with_gradients(compiled(convolve), inputs), with_gradients(convolve, inputs)
    assert_close(actual, expected, rtol=0, atol=0, check_stride=True)
    assert {step.target.__name__.split(".")[0] for step in library_ops(graphs)} == expected_ops


def test_what_lies_between_convolutions_is_channels_last(graphs, place):
    def block(x, w):
        h = F.conv2d(x, w, padding=1).relu()
        h = F.conv2d(F.max_pool2d(h, 2), w, padding=1)
        return h.flatten(1) * 2

    fused = compiled(block)
    for size in (2, 3):  # The second is traced with a symbolic batch.
        inputs = [small_integers(place, size, 8, 4, 6), small_integers(place, 8, 8, 3, 3)]
        assert_close(with_gradients(fused, inputs), with_gradients(block, inputs), rtol=2e-3, atol=1, check_stride=True)
        if size == 2:
            images = [each for each in stored(graphs) if each.ndim == 4 and each.is_floating_point()]
            assert {each.shape for each in images if each.is_contiguous()} == {each.shape for each in inputs}


def test_the_gradient_of_a_mean_takes_the_layout_of_what_it_meets(graphs, randn):
    pool = lambda x, w: (x @ w).permute(0, 2, 1).sin().mean(-1)
    inputs = [randn(2, 5, 4, requires_grad=True), randn(4, 3, requires_grad=True)]
    assert_close(with_gradients(compiled(pool), inputs), with_gradients(pool, inputs), check_stride=True)
    assert {node.meta["val"].stride() for node in graphs[1].kinds if node.name.startswith("mul")} == {(15, 1, 3)}


def test_results_of_convolutions_alias_as_in_eager(graphs, place):
    def twice(x, w):
        y = F.conv2d(x, w)
        return y, y[:, 1:], y.as_strided((2, 3), (1, 5)), F.conv2d(x, w)

    x, w = small_integers(place, 2, 8, 3, 3).detach(), small_integers(place, 4, 8, 1, 1).detach()
    for layout in (torch.contiguous_format, torch.channels_last):
        actual, expected = (f(x.contiguous(memory_format=layout), w) for f in (compiled(twice), twice))
        actual[0].add_(1), expected[0].add_(1)
        assert_close(actual, expected, check_stride=True)


def test_a_copy_that_only_reorders_rows_is_skipped(graphs, randn):
    def scale(x, w):
        heads = (x @ w).view(4, 2, 3).transpose(0, 1).contiguous()
        return (heads * 2).transpose(0, 1).reshape(4, 6) @ w.t(), heads.view(-1).sum()

    x, w = randn(4, 5), randn(5, 6)
    assert_close(compiled(scale)(x, w), scale(x, w))
    assert [node.meta["val"].stride() for node in graphs[0].kinds if "mul" in node.name] == [(3, 6, 1)]


def test_a_copy_of_a_tensor_that_the_caller_overwrites_is_not_skipped(graphs, randn):
    def update(x, w):
        old = x.clone()
        x.mul_(2)
        return old @ w

    x, w = randn(4, 5), randn(5, 6, requires_grad=True)
    assert_close(*[with_gradients(lambda w, f=f: f(x.clone(), w), [w]) for f in (compiled(update), update)])


@pytest.mark.parametrize("kind", ["expanded", "transposed", "floats"])
def test_attention_with_a_strided_mask_matches_eager_on_masked_rows(kind, graphs, randn, place):
    q, is_seen = randn(2, 2, 8, 8, requires_grad=True), torch.arange(8, device=place) != 2
    mask = {
        "expanded": is_seen[:, None].expand(2, 1, 8, 8),
        "transposed": ((randn(8, 8) < 1) & is_seen).t(),
        "floats": randn(8, 8).masked_fill(~is_seen, -1e9).t(),
    }[kind]
    attend = lambda q: F.scaled_dot_product_attention(q, q * 0.5, q + 1, mask)
    actual, expected = with_gradients(compiled(attend), [q]), with_gradients(attend, [q])
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert actual[0].stride() == expected[0].stride()
    if kind != "floats":
        operands = [each.meta["val"] for step in library_ops(graphs) for each in step.all_input_nodes]
        assert "bmm.default" not in graphs.in_torch
        assert all(each.stride(-1) == 1 for each in operands if each.shape[-2:] == (8, 8))


@pytest.mark.parametrize(("first", "selects"), [(0, False), (1, True)])
def test_a_constant_mask_is_dropped_if_it_is_all_true(first, selects, graphs, randn, place):
    select = lambda x: torch.where(torch.arange(4, device=place) >= first, x.sin(), 0)
    x = randn(3, 4)
    assert_close(compiled(select)(x), select(x))
    assert ("where.self" in graphs.fused) == selects


def test_what_eager_does_not_save_may_be_updated_before_the_backward(graphs, randn, place):
    def layer(w, x, bias):
        selected = torch.where(torch.arange(3, device=place) >= 0, x, 0).clone()
        return F.gelu(F.conv2d(selected, w, bias))

    w, x, bias = small_integers(place, 4, 8, 1, 1), *(small_integers(place, *s).detach() for s in [(2, 8, 3, 3), (4,)])
    gradients = []
    for function in (compiled(layer), layer):
        inputs = x.contiguous(memory_format=torch.channels_last), bias.clone()
        result = function(w, *inputs)
        for each in inputs:
            each.add_(1)
        gradients.append(torch.autograd.grad(result.sum(), w))
    assert_close(*gradients, rtol=4e-3, atol=1e-2)


def test_a_result_that_is_a_view_only_inside_the_graph_may_be_updated(graphs, place):
    layers = lambda x, w: (F.conv2d(x, w), F.linear(x[:, 0].contiguous(), w[:, :3, 0, 0]))
    x = small_integers(place, 2, 8, 3, 3).contiguous(memory_format=torch.channels_last)
    w = small_integers(place, 8, 8, 1, 1)
    updated = lambda f: sum(each.relu_().sum() for each in f(x, w))
    assert_close(*[torch.autograd.grad(updated(f), w) for f in (compiled(layers), layers)])


def test_a_nan_reaches_only_the_windows_that_hold_it(graphs, place):
    convolve = lambda x, w: (F.conv2d(x, w, stride=2), F.conv2d(x, w, stride=3))
    x, w = small_integers(place, 1, 3, 7, 7).detach(), small_integers(place, 2, 3, 3, 3).detach()
    x[0, 0, 3, 3] = x[0, 1, 6, 6] = torch.nan
    assert_close(compiled(convolve)(x, w), convolve(x, w), equal_nan=True)
