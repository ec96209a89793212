"""One program at full size for each family of kernels, and for each instruction that a toolchain might lack."""

from functools import partial

import numpy as np

import nvfpy as nv
from benchmarks import tensor_workloads, workloads

WORKLOADS = [
    *("bias_gelu", "dropout_add", "complex_fma", "scale_shift_odd", "quantize_blocks", "embedding", "stencil_2d"),
    *("transpose_add", "sum_all", "sum_rows_of_3", "sum_cols", "argmax_vocab", "cumsum_long", "softmax_128"),
    *("softmax_32k", "softmax_256k", "softmax_cols", "layer_norm_768", "rms_norm_backward"),
]


def scatter_maximum(x, bins):
    out = nv.zeros(1000, dtype=x.dtype)
    np.maximum.at(out, bins, x)
    return out


def diffuse(x):
    for _ in range(100):
        x = (nv.roll(x, 1) + nv.roll(x, -1)) / 2
    return x


def escape_time(x):
    steps = nv.zeros_like(x)
    for _ in range(200):
        x, steps = x * x + 0.25, steps + (x < 2)
    return steps


def halve_until_small(x):
    while nv.max(x) > 1:
        x = x / 2
    return x


def quantised_product(x, weights, scales):
    return x @ (((weights & 15).astype(x.dtype) - 8) * scales).T


def bump_each(*arrays):
    return [x + 1 for x in arrays]


ROWS = ("float32", (4096, 1024))
FAMILIES = {
    **{name: (partial(workloads.CASES[name][1], nv), workloads.CASES[name][2]) for name in WORKLOADS},
    **{
        name: (partial(tensor_workloads.CASES[name][0], nv), tensor_workloads.CASES[name][1])
        for name in ("causal_64_short", "deep_product", "product_f32")
    },
    "product": (nv.matmul, [("bfloat16", (8192, 8192))] * 2),
    "float64 product": (nv.matmul, [("float64", (2048, 2048))] * 2),
    "int8 product": (lambda a, b: a.astype("int32") @ b.astype("int32").T, [("int8", (4096, 4096))] * 2),
    "float8 product": (lambda a, b: a.astype("float32") @ b.astype("float32").T, [("float8_e4m3fn", (4096, 4096))] * 2),
    "computed operand": (
        quantised_product,
        [("bfloat16", (16, 4096)), ("uint8", (4096, 4096)), ("bfloat16", (4096, 1))],
    ),
    "gathered operand": (
        lambda x, w, expert: x @ w[expert],
        [("bfloat16", (64, 128, 1024)), ("bfloat16", (8, 1024, 1024)), ("int32", (64,))],
    ),
    "pooling": (lambda x: x.reshape(2048, 2, 512, 2).max((1, 3)), [ROWS]),
    "distances": (lambda x: ((x[:, None] - x) ** 2).sum(-1), [("float32", (1024, 64))]),
    "sort": (nv.sort, [ROWS]),
    "counting sort": (nv.argsort, [("uint8", (4096, 4096))]),
    "long sort": (nv.sort, [("int32", (1 << 20,))]),
    "top k": (lambda x: nv.top_k(x, 8), [ROWS]),
    "histogram": (lambda x: np.histogram(x, 256, (0, 1))[0], [ROWS]),
    "scatter": (scatter_maximum, [("float32", (1 << 20,)), ("int32", (1 << 20,))]),
    "selection": (lambda x: nv.sum(x[x > 0]), [ROWS]),
    "compaction": (lambda x: x[x > 0], [ROWS]),
    "tested loop": (halve_until_small, [ROWS]),
    "resident loop": (diffuse, [("float32", (1024,))]),
    "repeated launches": (diffuse, [("float32", (1 << 22,))]),
    "loop in a kernel": (escape_time, [ROWS]),
    "around a library call": (lambda x: nv.abs(nv.fft.rfft(x * 2)), [ROWS]),
    "assembled rows": (lambda *x: nv.stack(x, axis=-1), [ROWS] * 6),
    "horizontal fusion": (bump_each, [("float16", (1000 + 8 * n,)) for n in range(300)]),
}


def lowered(name, arch):
    function, inputs = FAMILIES[name]
    return nv.jit(function).lower(*[nv.spec(shape, dtype) for dtype, shape, *_ in inputs], arch=arch)
