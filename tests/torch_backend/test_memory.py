"""What a forward saves, and which tensors a graph overwrites to keep its peak memory low."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_kit import compiled


def overwritten(graphs):
    return [target for region in graphs.regions for target in region.overwrites.values()]


def saved(graphs):
    """The values that the forward made for the backward."""
    arguments = [node for node in graphs[1].kinds if node.op == "placeholder"]
    return [node.meta["val"] for node in arguments if not node.name.startswith(("primals", "tangents"))]


def loss_of_logits(x, w, labels):
    return F.cross_entropy(x @ w, labels)


def test_the_gradient_takes_the_place_of_the_logits_unless_the_graph_is_retained(graphs, randn, place):
    x, w, labels = randn(24, 4, requires_grad=True), randn(4, 40), torch.randint(40, (24,), device=place)
    expected, fused = torch.autograd.grad(loss_of_logits(x, w, labels), x), compiled(loss_of_logits)
    loss = fused(x, w, labels)
    for retains in (True, True, False):
        assert_close(torch.autograd.grad(loss, x, retain_graph=retains), expected)
    assert [(node.op, node.meta["val"].shape) for node in overwritten(graphs)] == [("placeholder", (24, 40))]

    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.t().contiguous().t(), lambda t: t):
        loss = fused(x, w, labels)
    assert_close(torch.autograd.grad(loss, x), expected)


def test_padded_logits_are_saved_as_they_are_and_overwritten(graphs, randn, place):
    def loss_of(x, w, bias, labels):
        return F.cross_entropy(F.linear(x, w, bias).view(-1, 259), labels)

    inputs = [
        randn(*shape, dtype=torch.bfloat16).div(4).requires_grad_() for shape in [(2, 128, 256), (259, 256), (259,)]
    ]
    labels = torch.randint(259, (256,), device=place)
    gradients = [torch.autograd.grad(f(*inputs, labels), inputs) for f in (compiled(loss_of), loss_of)]
    assert_close(*gradients, atol=2e-4, rtol=0.02)
    assert [node.meta["val"].shape for node in overwritten(graphs)] == [(256, 264)]
    assert (256, 259) not in [value.shape for value in saved(graphs)]
    assert [node.args[0].meta["val"].shape for node in graphs[1].kinds if node.name.startswith("sum_dim")] == [
        (256, 264)
    ]


@torch.library.custom_op("nvfpy_tests::remember", mutates_args=())
def remember(x: torch.Tensor) -> torch.Tensor:
    remembered.append(x)
    return x.sum()


remembered = []
remember.register_fake(lambda x: x.new_empty(()))


@pytest.mark.parametrize("holder", ["caller", "custom op"])
def test_what_others_can_reach_is_not_overwritten(holder, graphs, randn):
    def layer(x, w):
        h = x @ w
        return (h.sin() @ w.t()).sum(), h.detach()[1:] if holder == "caller" else remember(h.detach()[1:])

    x, w = randn(24, 4, requires_grad=True), randn(4, 40)
    loss, part = compiled(layer)(x, w)
    assert_close(torch.autograd.grad(loss, x), torch.autograd.grad((x @ w).sin().matmul(w.t()).sum(), x))
    assert_close(part if holder == "caller" else remembered.pop(), (x @ w)[1:])


@pytest.mark.parametrize(("change", "count"), [(torch.sin, 1), (lambda h: h.flip(0) + h, 0)], ids=["own", "others'"])
def test_a_result_overwrites_a_product_if_each_thread_reads_only_its_own_element(change, count, graphs, randn):
    x, w = randn(24, 4), randn(4, 40)
    assert_close(compiled(lambda: change(x @ w) @ w.t())(), change(x @ w) @ w.t())
    assert len(overwritten(graphs)) == count


@pytest.mark.parametrize("first", ["wide", "narrow"])
def test_the_product_that_frees_more_runs_first(first, graphs, randn):
    def products(x, w, h):
        h = h @ h.t() @ h
        return (x @ w, x.t() @ h) if first == "wide" else (x.t() @ h, x @ w)

    inputs = randn(24, 4), randn(4, 40), randn(24, 40)
    assert_close(compiled(products)(*inputs), products(*inputs))
    products = [step.meta["val"].shape for step in graphs[0].steps if "mm" in getattr(step, "name", "")]
    assert products[-2:] == [(4, 40), (24, 40)]


def test_a_max_pool_saves_short_indices_alone(graphs, randn):
    compiled(lambda x: F.max_pool2d(x + 1, 3, 2, 1).sum())(randn(2, 3, 8, 8, requires_grad=True)).backward()
    assert [value.dtype for value in saved(graphs)] == [torch.int16]


def test_a_relu_before_a_dropout_saves_its_sign_alone(graphs, randn):
    compiled(lambda x, w: F.dropout((x @ w).relu()) @ w.t())(
        randn(24, 4, requires_grad=True), randn(4, 40)
    ).sum().backward()
    assert [value.dtype for value in saved(graphs) if value.shape == (24, 40)] == [torch.bool] * 2


def test_a_product_is_saved_in_place_of_what_follows_from_it(graphs, randn):
    def layers(x, w, scale):
        normalized = F.layer_norm(x @ w + scale, (40,), scale)
        return F.batch_norm(normalized @ w.t(), None, None, training=True).relu() @ w

    inputs = [randn(*shape, requires_grad=True) for shape in [(24, 4), (4, 40), (40,)]]
    seed = randn(24, 40)
    gradients = [torch.autograd.grad(f(*inputs), inputs, seed) for f in (compiled(layers), layers)]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)
    names = {node.name for node in graphs[1].kinds if node.op == "placeholder"}
    (test,) = [node for node in graphs[1].kinds if node.target is torch.ops.aten.le.Scalar]
    assert "mm" in names and "add" not in names and test.args[0].op != "placeholder" and "relu" not in test.args[0].name
