"""`FusionDefinition` beyond single ops: outputs, steps, caches, text and validation."""

import itertools
import os
import random
import subprocess
import sys
from math import inf, nan

import numpy as np
import pytest
from nvfuser_frontend.harness import DEVICE, check, define, from_repr, make, tensor, torch

import nvfpy as nv
from nvfpy import nvfuser
from nvfpy.nvfuser import DataType, FusionDefinition
from nvfpy.nvfuser.nvfuser_direct_version import Version
from nvfpy.nvfuser.pytorch_utils import retry_on_oom_or_skip_test, torch_dtype_to_nvfuser_dtype


def launched(fd, inputs):
    """What a call runs: "kernel", or the name of a library op."""
    with nvfuser.PythonProfiler() as profiler:
        fd.execute(inputs)
    assert profiler.profile.segments == len(profiler.profile.kernel_profiles)
    return ["kernel" if each.grid else each.name for each in profiler.profile.kernel_profiles]


def layer_norm(ops, x, weight, eps):
    x = ops.cast(x, DataType.Float)
    variance, mean = ops.var_mean(x, dims=[1], correction=0)
    mean, scale = (ops.broadcast_in_dim(each, x.shape(), [0]) for each in (mean, ops.rsqrt(ops.add(variance, eps))))
    return ops.cast(ops.mul(ops.mul(ops.sub(x, mean), scale), weight), DataType.BFloat16)


def test_a_layer_norm_is_one_kernel_for_any_size_and_epsilon():
    inputs = [make(8, 64).bfloat16(), make(64).bfloat16(), 1e-5]
    fd = define(layer_norm, inputs)
    assert launched(fd, inputs) == ["kernel"]
    traces = nv.stats().traces
    fd.validate([*inputs[:2], 0.5])
    assert nv.stats().traces == traces
    x, weight = make(3, 40).bfloat16(), make(40).bfloat16()
    assert fd.fec.is_compiled(inputs) and not fd.fec.is_compiled([x, weight, 0.1])
    fd.validate([x, weight, 0.1], [torch.nn.functional.layer_norm(x, [40], weight, eps=0.1)])


def test_arithmetic_on_scalar_inputs_runs_on_the_host_without_a_new_trace():
    build = lambda ops, x, p: ops.mul(x, ops.reciprocal(ops.mul(ops.sub(1.0, p), x.size(0))))
    x = make(8)
    fd = define(build, [x, 0.0])
    fd.execute([x, 0.0])
    traces = nv.stats().traces
    torch.testing.assert_close(fd.execute([x, 0.75]), [x / 2])
    assert nv.stats().traces == traces
    assert "double" not in fd.fec.get_cuda_kernel([x, 0.5])


def test_steps_end_at_library_calls_and_segment_set():
    def build(ops, x, weight):
        wide = ops.cast(x, DataType.Double)
        product = ops.matmul(ops.sin(wide), ops.permute(weight, [1, 0]))
        return ops.add(ops.segment_set(ops.exp(ops.tanh(product))), wide)

    inputs = [make(4, 4), make(4, 4).double()]
    fd = define(build, inputs)
    assert launched(fd, inputs) == ["kernel", "matmul", "kernel", "kernel"]
    assert fd.fec.get_cuda_kernel(inputs).count("__global__") == 3
    check(build, inputs, (inputs[0].double().sin() @ inputs[1].T).tanh().exp() + inputs[0])


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_with_boundaries_and_updates_agree_with_torch(seed):
    choose = random.Random(seed).choice
    inputs = [make(4, 4, dtype=torch.float64, low=-1, high=1, seed=each) for each in range(3)] + [0.5]
    with FusionDefinition() as fd:
        ops, given = fd.ops, [fd.from_pytorch(each) for each in inputs[:3]]
        values, scalar = list(given), fd.define_scalar()
        moves = [
            *(ops.add, ops.mul, ops.matmul, ops.matmul),
            lambda a, b: ops.permute(a, [1, 0]),
            lambda a, b: ops.segment_set(a),
            lambda a, b: ops.sin(a),
            lambda a, b: ops.broadcast_in_dim(ops.sum(a, 0), b.shape(), [0]),
            lambda a, b: ops.div(a, ops.add(scalar, ops.reshape(b, [-1]).size(0))),
            lambda a, b: ops.pad(ops.topk(a, ops.div(ops.reshape(b, [-1]).size(0), 8), sorted=True)[0], [1, 1]),
        ]
        for _ in range(14):
            values.append(choose(moves)(choose(values[-4:]), choose(values)))
        for output in (values[-1], choose(values), choose(values)):
            fd.add_output(output)
        for target in given[: seed % 3]:
            fd.add_output(choose(values), target)
    assert len(fd.validate(inputs)) == 3
    assert from_repr(fd).fusion == fd.fusion


def test_an_update_is_returned_only_on_request_and_never_seen_by_other_outputs():
    x = make(6, 6)[::2, ::2]
    before = x.clone()
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        flipped = fd.ops.permute(t, [1, 0])
        updated = fd.ops.add(flipped, 1.0)
        fd.add_output(updated, alias_input=t)
        for output in (flipped, fd.ops.matmul(updated, t), updated, t):
            fd.add_output(output)
    *fresh, same, also_same = fd.execute([x])
    torch.testing.assert_close([x, *fresh], [before.T + 1, before.T, (before.T + 1) @ before])
    assert same is x and also_same is x


def test_a_fusion_may_only_update():
    with FusionDefinition() as fd:
        x, y = fd.define_tensor([-1]), fd.define_tensor([-1])
        fd.add_output(x, y)
        fd.add_output(y, x)
    inputs = [tensor([1.0]), tensor([2.0])]
    assert fd.execute(inputs) == [] and [each.item() for each in inputs] == [2, 1]
    with pytest.raises(RuntimeError, match="does not fit"):
        fd.execute([make(1), make(3)])
    with pytest.raises(RuntimeError, match="share memory"):
        fd.execute([make(1).expand(3), make(3)])


def test_the_size_of_a_product_is_its_own():
    with FusionDefinition() as fd:
        product = fd.ops.matmul(fd.define_tensor([-1, 2, 2]), fd.define_tensor([-1, 2, 2]))
        fd.add_output(product.size(0))
    assert fd.execute([make(1, 2, 2), make(5, 2, 2)])[0].item() == 5


def test_a_reshaped_input_comes_back_as_a_view():
    x = make(2, 3, 4).requires_grad_()
    (y,) = define(lambda ops, x: ops.reshape(x, [2, 12]), [x]).execute([x])
    assert y.shape == (2, 12) and y.data_ptr() == x.data_ptr()


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_stride_order_sets_strides_and_elementwise_ops_keep_them(order):
    x = make(2, 3, 4)
    (laid,) = from_repr(define(lambda ops, x: ops.stride_order(x, order), [x])).execute([x])
    assert nvfuser.compute_tensor_descriptor(laid.shape, laid.stride()) == ([True] * 3, list(order))
    (result,) = from_repr(define(lambda ops, x, y: ops.add(y, x), [laid, x[0, 0]])).execute([laid, x[0, 0]])
    assert result.stride() == laid.stride() and torch.equal(result, x + x[0, 0])


@pytest.mark.parametrize(
    ("sizes", "strides", "contiguity", "order"),
    [
        ([8, 3, 5, 5], [75, 1, 15, 3], [True] * 4, [3, 0, 2, 1]),
        ([4, 6], [16, 2], [False, False], [1, 0]),
        ([4, 6], [12, 2], [True, False], [1, 0]),
        ([3, 7, 2], [1, 0, 3], [True, None, True], [0, 1, 2]),
        ([3, 1, 2], [2, 9, 1], [None, True, True], [1, 2, 0]),
        ([], [], [], []),
    ],
)
def test_tensor_descriptors(sizes, strides, contiguity, order):
    assert nvfuser.compute_tensor_descriptor(sizes, strides) == (contiguity, order)


def test_vectors_may_be_nested_and_old_spellings_work():
    x = make(2, 6)
    with FusionDefinition() as fd:
        t = fd.ops.reshape(fd.define_tensor([2, 6], [6, 1], static_sizes=True), fd.define_vector(2))
        fd.add_output(fd.ops.reshape(t, fd.define_vector([t.size(1), -1], dtype=DataType.Int)), stride_order=[0, 1])
    for inputs in ([x, (4, 3)], (x, 4, 3)):
        (y,) = fd.execute(inputs)
        assert torch.equal(y, x.reshape(3, 4)) and y.stride() == (1, 3)


@pytest.mark.parametrize(
    "value", [inf, -inf, nan, -0.0, 1 / 3, 3.0, 1e-300, 123456.0, -(2**63), True, complex(inf, 0.1)]
)
def test_repr_keeps_constants_exactly(value):
    with FusionDefinition() as fd:
        fd.add_output(fd.define_scalar(value))
    assert repr(from_repr(fd).execute([])[0].item()) == repr(value)


def test_repr_reads_like_nvfusers():
    fd = define(lambda ops, x: ops.sum(ops.mul(x, 2.0), -1), [make(1, 3)])
    assert repr(fd).splitlines() == [
        "def nvfuser_fusion(fd : FusionDefinition) -> None :",
        "    tv0 = fd.define_tensor(shape=[1, -1], contiguity=[None, True], dtype=DataType.Float, is_cpu=False)",
        "    tv1 = fd.ops.mul(tv0, 2.00000)",
        "    tv2 = fd.ops.sum(tv1, dims=[1], dtype=DataType.Float)",
        "    fd.add_output(tv2)",
    ]


@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_a_repro_script_runs_on_inputs_like_the_real_ones(library):
    inputs = [make(6, 4).T[:, ::2], tensor([2, 0, 3]), make().half(), inf]
    if library == "numpy":
        inputs[:3] = [make(6, 4).cpu().numpy().T[:, ::2], *(each.cpu().numpy() for each in inputs[1:3])]
    fd = define(lambda ops, x, index, y, limit: ops.minimum(ops.add(ops.index_select(x, index, 0), y), limit), inputs)
    fd.execute(inputs, save_repro_inputs=True)
    assert fd.last_repro_script() == fd.repro_script_for(inputs) and "execute" not in fd.repro_script_for()
    names = {}
    exec(fd.last_repro_script(), names)
    facts = lambda x: (x.shape, x.dtype, x.stride() if library == "torch" else x.strides)
    assert list(map(facts, names["inputs"][:3])) == list(map(facts, inputs[:3])) and names["inputs"][3] == inf
    assert names["fd"].fusion == fd.fusion


def test_the_cache_grows_once_for_each_structure_and_forgets_the_oldest():
    x, cache = make(3), nvfuser.LRUCache(max_fusions=2)

    def through_cache(factor, with_dead_code=False):
        fd = define(lambda ops, x: [with_dead_code and ops.exp(x), ops.mul(x, factor)][1], [x])
        fd.fec = cache.cache_compile(fd.fusion)
        del fd._fusion
        assert torch.equal(fd.execute([x])[0], x * factor) and "mul" in repr(fd)
        return fd.fec

    first = through_cache(0.0)
    assert through_cache(0.0, with_dead_code=True) is first and cache.num_fusions() == 1
    second = through_cache(-0.0)
    assert second is not first and through_cache(0.0) is first
    through_cache(2.0)
    assert cache.num_fusions() == 2 and through_cache(0.0) is first and through_cache(-0.0) is not second
    assert "3 hits in 7 lookups" in cache.stats()


def test_the_cache_as_a_decorator():
    cached = nvfuser.LruFusionCache()(lambda op: define(lambda ops, x: getattr(ops, op)(x), [make(3)]))
    assert cached("neg").fec is cached("neg").fec is not cached("abs").fec
    assert cached.num_fusions() == 2 and "1 hits" in cached.stats()


def test_the_graph_and_its_kernels_can_be_inspected():
    inputs = [make(2, 3)]
    fd = define(lambda ops, x: ops.exp(ops.reshape(x, [-1, 2])), inputs)
    (x,), (result,) = fd.fusion.inputs(), fd.fusion.outputs()
    (reshape,) = x.uses()
    assert isinstance(reshape, nvfuser.ReshapeOp) and reshape.output(0) is result.definition().input(0)
    assert (result.ndim, result.dtype()) == (2, DataType.Float)
    assert [size.is_symbolic() for size in result.shape()] == [True, False]
    assert "tv2: Float[?, 2] = exp(tv1" in fd.fusion.print_math() and "expf" in fd.fusion.print_kernel()
    fd.execute(inputs)
    assert "expf" in fd.fec.get_cuda_kernel(inputs)
    given, most_recent = fd.fec.get_scheduled_ir(inputs), fd.fec.get_most_recent_scheduled_ir()
    assert "exp" in given and given == most_recent


def test_a_fusion_can_be_built_without_a_definition():
    fusion = nvfuser.Fusion()
    guard = nvfuser.FusionGuard(fusion)
    x = nvfuser.define_tensor([-1])
    fusion.add_output(nvfuser.ops.mul(x, nvfuser.define_scalar(2.0)))
    del guard
    with pytest.raises(RuntimeError, match="pass it to add_input"):
        nvfuser.FusionExecutorCache(fusion)
    fusion.add_input(x)
    inputs = [make(3)]
    outputs = nvfuser.FusionExecutorCache(fusion).execute(inputs)
    assert torch.equal(outputs[0], inputs[0] * 2) and "ops.mul" in nvfuser.translate_fusion(fusion)
    nvfuser.validate_with_auto_inferred_outputs(fusion, outputs, inputs)
    with pytest.raises(RuntimeError, match="output 0 differs in 3 elements"):
        nvfuser.validate_with_auto_inferred_outputs(fusion, inputs, inputs)
    with pytest.raises(RuntimeError, match="no fusion is being defined"):
        nvfuser.define_tensor([-1])


def test_each_op_rounds_unless_fast_math_is_enabled():
    a = tensor([1 + 2**-12])
    fd = define(lambda ops, a, b: ops.sub(ops.mul(a, a), b), [a, a])
    assert fd.execute([a, a * a])[0].item() == 0
    assert fd.execute([a, a * a], _enable_options=["fast_math"])[0].item() == 2**-24
    assert fd.execute([a, a * a], _enable_options=["fast_math"], _disable_options=["fma"])[0].item() == 0


def test_validate_notices_wrong_results():
    x = make(4, 1024)
    fd = define(lambda ops, x: [ops.sum(x, 1), ops.gt(x, 0.0)], [x])
    (absolute, _), exact = nvfuser.get_val_tolerances(fd.fusion, [x])
    assert 5e-5 < absolute < 8e-5 and exact == (0, 0)
    good = [x.double().sum(1), x > 0]
    fd.validate([x], good)
    for references, message in [
        ([good[0] + 1e-3, good[1]], "output 0 differs in 4 elements"),
        ([good[0] * nan, good[1]], "not nan"),
        ([good[0], x > 0.1], "output 1 differs"),
        ([good[0][:, None], good[1]], "has shape"),
        (good[:1], "2 outputs and 1 references"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            fd.validate([x], references)
    with pytest.raises(RuntimeError, match="pass reference_outputs"):
        define(lambda ops, x: ops.rand_like(x), [x]).validate([x])


def test_a_long_chain_needs_no_deep_recursion():
    def build(ops, x):
        for _ in range(1100):
            x = ops.neg(x)
        return x

    check(build, [make(2)], make(2))


def test_numpy_inputs_give_numpy_results_that_agree_with_torch():
    def build(ops, x, weight):
        hidden = ops.linear(ops.relu(x), weight, ops.full([3], 1.0, DataType.Float))
        tied = ops.argsort(ops.sign(hidden), 1, descending=True, stable=True)
        return ops.matmul(hidden, weight), tied, *ops.topk(hidden, 2, 0, sorted=True), ops.iota(3)

    inputs = [make(5, 4).cpu().numpy(), make(3, 4).cpu().numpy()]
    assert all(type(output) is np.ndarray for output in define(build, inputs).validate(inputs))


def test_torch_is_not_needed():
    script = """
import sys, numpy as np
from nvfpy.nvfuser import FusionDefinition, pytorch_utils
x = np.arange(6, dtype=np.float32).reshape(2, 3)
with FusionDefinition() as fd:
    fd.add_output(fd.ops.sum(fd.ops.mul(fd.from_pytorch(x), 2.0), [1]))
print(fd.validate([x], [np.array([6, 24])])[0], "torch" in sys.modules, "torch" in fd.repro_script_for([x]))
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, check=True)
    assert done.stdout.strip() == "[ 6. 24.] False False"


def test_results_with_no_tensor_input_are_torchs_on_the_device():
    (result,) = define(lambda ops, s: ops.full([2], s, DataType.Float), [1.5]).execute([1.5])
    assert result.device.type == DEVICE and result.tolist() == [1.5, 1.5]


@pytest.mark.gpu
def test_every_spelling_of_a_device():
    x = make(3)
    fd = define(lambda ops, x: ops.neg(x), [x])
    for device in (0, "cuda", "cuda:0", x.device):
        assert torch.equal(fd.execute([x], device=device)[0], -x)
    assert nvfuser.pytorch_utils.get_device_properties()["gpu_peak_bandwidth_gbps"] > 100


def test_helpers():
    assert Version("0.2.9") < nvfuser.version() == nvfuser.__version__ and nvfuser.version() > "0.0.0"
    found = map(torch_dtype_to_nvfuser_dtype, (torch.int64, torch.bfloat16, float))
    assert list(found) == [DataType.Int, DataType.BFloat16, DataType.Double]
    with pytest.raises(nv.Error, match=r"no DataType for torch\.int8"):
        torch_dtype_to_nvfuser_dtype(torch.int8)
    outcomes = [torch.OutOfMemoryError(), None]

    @retry_on_oom_or_skip_test
    def flaky():
        if error := outcomes.pop(0):
            raise error
        return "done"

    assert flaky() == "done"
