"""Two matmuls with a common operand share a kernel if their results meet."""

import numpy as np
import pytest
from product_kit import BF16, exact_product, matrix

import nvfpy as nv


def gated(xp, g, u):
    return xp.maximum(g, g - g) * u


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("m", "n", "k"), [(136, 72, 128), (30, 50, 37), (16, 16, 4096)])
@pytest.mark.parametrize("common", ["left", "right"])
def test_a_gated_layer_is_one_kernel(arch, m, n, k, common):
    x, gate, up = matrix(m, k), matrix(n, k, seed=1), matrix(n, k, seed=2, transposed=common == "right")

    def layer(xp, product, x, gate, up):
        return gated(xp, *(product(x, w.T) if common == "left" else product(w, x.T) for w in (gate, up)))

    program = nv.jit(lambda *arrays: layer(nv, nv.matmul, *arrays)).lower(x, gate, up, arch=arch)
    is_split = k > 512  # A second kernel then adds up the blocks' sums.
    assert len(program.kernels) == 1 + is_split and "products" in program.kernels[0].name
    np.testing.assert_array_equal(program.simulate(x, gate, up).outputs[0], layer(np, exact_product, x, gate, up))


def test_both_results_can_be_returned_too():
    def layer(xp, product, x, both, bias):
        g, u = product(x, both[:64].T) + bias, product(x, both[64:].T)
        return gated(xp, g, u), g, u

    arrays = matrix(72, 64), matrix(128, 64, seed=1), matrix(1, 64)
    compiled = nv.jit(lambda *arrays: layer(nv, nv.matmul, *arrays))
    assert len(compiled.lower(*arrays).kernels) == 1
    np.testing.assert_array_equal(compiled(*arrays), layer(np, exact_product, *arrays))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x, a, b: (x @ a) * (x @ b), np.float32),
        (lambda x, a, b: (x @ a) * (a @ b), BF16),
        (lambda x, a, b: (x @ a) * (x @ b) + x @ x, BF16),
    ],
)
def test_only_two_matmuls_on_the_tensor_cores_share_a_stage(function, dtype):
    arrays = [np.sign(matrix(16, 16, dtype, seed=seed)) for seed in range(3)]
    compiled, seen = nv.jit(function), []
    nv.jit(function, schedule=lambda s: seen.append(s.automatic())).lower(*arrays)
    assert seen == ["products"] * 2
    expected = function(*(each.astype(np.float64) for each in arrays))
    np.testing.assert_allclose(compiled(*arrays).astype(np.float64), expected, rtol=2**-7)


def test_a_large_gated_layer_keeps_its_results_in_registers():
    def swiglu(x, gate, up):
        g = (x @ gate.T).astype(nv.float32)
        return (g / (1 + nv.exp(-g)) * (x @ up.T).astype(nv.float32)).astype(x.dtype)

    (kernel,) = nv.jit(swiglu).lower(*[nv.spec((4096, 4096), "bfloat16")] * 3, arch="sm_90").kernels
    assert "wgmma" in kernel.source and kernel.spill_bytes == 0
