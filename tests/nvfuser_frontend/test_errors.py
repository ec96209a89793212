"""Bad definitions and bad inputs raise nvFuser's exception classes, which are also `nv.Error`, and say why."""

from math import inf

import pytest
from nvfuser_frontend.harness import define, make, tensor, torch

import nvfpy as nv
from nvfpy import nvfuser
from nvfpy.nvfuser import DataType, FusionDefinition

INPUTS = {
    "x": make(4, 6),
    "y": make(4, 5),
    "v": make(6),
    "s": make(),
    "one": make(4, 1),
    "wide": make(4, 1).expand(4, 6),
    "h": make(4, 6).half(),
    "z": make(4, 6, dtype=torch.complex64),
    "i": make(4, 6, dtype=torch.int64, low=0, high=4),
    "q": make(1, 1, 2, 2),
    "ends": tensor([2, 4]).int(),
    "minus": -5,
}

RUNTIME_ERRORS = [
    *[(f"{op}(z)", "takes bool or int or float") for op in ("erf", "ceil", "relu", "sign", "signbit", "isposinf")],
    *[
        (f"{op}(z, z)", "not DataType.ComplexFloat")
        for op in ("lt", "maximum", "atan2", "fmod", "nextafter", "complex")
    ],
    *[(f"{op}(x, i)", "not DataType.Float") for op in ("bitwise_and", "mod", "gcd", "logical_right_shift")],
    ("bitwise_not(x)", "takes bool or int"),
    ("imag(x)", "takes complex"),
    ("nextafter(h, h)", "needs Float or Double"),
    ("add(x, y)", "axis 1 does not match size 6"),
    ("add(o.reshape(x, [24]), o.reshape(y, [20]))", r"sizes \[20, 24\] do not match"),
    ("where(x, x, x)", "condition must be Bool"),
    ("clamp(x, x, None)", "expected a scalar"),
    ("threshold(x, 0.0, x)", "expected a scalar"),
    ("lerp(x, y, 0.5)", "does not match"),
    ("addcmul(x, x, x, x)", "expected a scalar"),
    ("cast(x, DataType.Null)", "no type is given"),
    ("sum(x, [])", "list of dims is empty"),
    ("sum(x, 2)", "use one from -2 to 1"),
    ("prod(x, [0, -2])", "more than once"),
    ("max(x, 0, dtype=DataType.Float)", "takes no dtype"),
    ("min(z)", "no order"),
    ("var(x, [0], -1)", "correction cannot be negative"),
    ("var_mean(h, [0])", "cast it to Float"),
    ("welford(x, [3])", "out of range"),
    *[(f"{op}(x, -3)", "out of range") for op in ("cumsum", "cumprod", "cummin", "cummax", "argsort", "size")],
    ("topk(x, 7)", "from 0 to 6"),
    ("topk(x, minus)", "from 0 to 6"),
    ("topk(x, 1.0)", "k must be an integer"),
    ("broadcast(x, [True, False])", "one False for each"),
    ("broadcast_in_dim(x, [4], [0])", "fewer axes"),
    ("broadcast_in_dim(x, [4, 6, 2], [0])", "one entry for each"),
    ("broadcast_in_dim(x, [4, 6], [0, 2])", "out of range"),
    ("broadcast_in_dim(x, [4, 6], [1, 1])", "more than once"),
    ("broadcast_in_dim(q, [1, 1, 2, 2], [0, 1, 3, 2])", "must ascend"),
    ("expand(x, [4, 7])", "does not match size 7"),
    ("expand(one, [4, minus])", "cannot be negative"),
    ("reshape(x, [-1, -1])", "only one size can be inferred"),
    ("reshape(x, [5, 5])", "reshape: .*5, 5"),
    ("reshape(x, [minus, 6])", "below -1"),
    ("permute(x, [0])", "one entry for each"),
    ("permute(x, [1, 1])", "more than once"),
    ("squeeze(x, [0])", "not a broadcast"),
    ("squeeze(wide, [1])", "not a broadcast"),
    ("squeeze(o.expand(one, [4, 3]), [1])", "squeeze_expanded=True"),
    ("squeeze(s, [0])", "rank is 0"),
    ("slice(x, [-1, 0], [2, 2])", "starts cannot be negative"),
    ("slice(x, [3, 0], [2, 2])", "must not come before"),
    ("slice(x, [0, 0], [2, 2], [1, 2])", "constant 1"),
    ("slice(x, [0], [2])", "one entry for each"),
    ("pad(x, [1, 1, 1])", "pairs"),
    ("pad(x, [1] * 6)", "at most 2 axes"),
    ("pad(x, [1, 1], 1)", "cannot pad"),
    ("pad(x, [-7, 0])", "crop more"),
    ("cat([])", "at least one"),
    ("cat([x, h])", "differ in dtype or rank"),
    ("cat([x, y], 0)", "does not match"),
    ("cat([x, x], 0, True)", "results of pad"),
    ("stride_order(x, [0, 0])", "more than once"),
    ("triu(v)", "rank 2 or more"),
    ("index_select(x, i, 0)", "rank 0 or 1"),
    ("index_select(x, v, 0)", "indices must be Int"),
    ("select(x, 4, 0)", "select: .*4"),
    ("gather(v, i, 0)", "same rank"),
    ("gather(y, i, 0)", "too large"),
    ("take_along_axis(y, i, 0)", "does not match"),
    ("scatter(x, i, y, 0)", "too large"),
    ("embedding_fwd(i, v)", "rank 2"),
    ("full([2, -2], 0.0, DataType.Float)", "at least 0"),
    ("full([minus], 0.0, DataType.Float)", "cannot be negative"),
    ("iota(2.0)", "length must be an integer"),
    ("iota(2, 0.5)", "start must be int"),
    ("iota(2, 0.0, inf, DataType.Float)", "finite"),
    ("iota(2, 0, 0)", "step cannot be zero"),
    ("uniform(0.0, 1.0, [2], dtype=DataType.Int)", "floats only"),
    ("normal(0.0, 1.0, [2], rng_seed=1)", "together"),
    ("rand_like(i)", "floats only"),
    ("randn_like(z)", "floats only"),
    ("matmul(x, y)", "matmul: "),
    ("matmul(x, h)", "same dtype"),
    ("linear(x, x, v)", "does not fit"),
    ("sdpfa_fwd(x, x, x)", "rank"),
    ("sdpfa_fwd(q, q, q, mask=q)", "mask must be Bool"),
    ("sdpfa_bwd(x, q, q, q, q, q, None, None, s, s, None)", "rank"),
    ("grouped_mm(x, x, i)", "offsets must have rank 1"),
    ("scaled_mm(v, x, s, s)", "rank"),
]
TYPE_ERRORS = [
    ("add(x)", "takes 2 operands"),
    ("add(x, 'one')", "but got str"),
    ("add(x, 2**64)", "64 bits"),
    ("sum(x, 1.0)", "expected an integer"),
    ("sum(3.0)", "expected a TensorView"),
    ("var_mean(x, 1.0)", "list or a tuple"),
    ("permute(x, [0.0, 1.0])", "expected an integer"),
    ("cast(x, 'float32')", "expected a DataType"),
    ("shape(minus)", "expected a TensorView"),
]
OUT_OF_SCOPE = [
    *[(f"{op}(x)", "fp4") for op in ("nv_block_quantize", "nv_grouped_block_quantize", "cutlass_nvfp4_grouped_mm")],
    ("preprocess_grouped_matmul_input_sf(x, i, i)", "fp4"),
    ("cast(x, DataType.Float4_e2m1fn)", "fp4"),
    ("scaled_mm(x, x, s, s, output_block_scale_size=16)", "block-scaled"),
    ("neg(x).split(0, 2)", "schedules whole kernels"),
    ("neg(x).axis(0).parallelize(nvfuser.ParallelType.grid_x)", "schedules whole kernels"),
    ("neg(nvfuser.schedule.inline_most())", "schedule.inline_most is out of scope"),
    ("neg(x).set_device_mesh(None)", "one GPU"),
    ("neg(nvfuser.multidevice.DeviceMesh([0]))", "one GPU"),
    ("neg(nvfuser.CompileParams())", "out of scope"),
]


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [
        (error, *row)
        for error, rows in {
            RuntimeError: RUNTIME_ERRORS,
            TypeError: TYPE_ERRORS,
            NotImplementedError: OUT_OF_SCOPE,
        }.items()
        for row in rows
    ],
)
def test_bad_op(error, call, message):
    def build(ops, *values):
        return eval(
            f"o.{call}", {"o": ops, "DataType": DataType, "nvfuser": nvfuser, "inf": inf, **dict(zip(INPUTS, values))}
        )

    inputs = list(INPUTS.values())
    with pytest.raises(error, match=message) as caught:
        define(build, inputs).execute(inputs)
    assert isinstance(caught.value, nv.Error)


@pytest.mark.parametrize(
    ("error", "keywords", "message"),
    [
        (RuntimeError, {"shape": [-2]}, "at least -1"),
        (RuntimeError, {"shape": [-1, -1], "contiguity": [True]}, "contiguity has 1 entries"),
        (RuntimeError, {"shape": [-1, -1], "stride_order": [1, 1]}, "more than once"),
        (RuntimeError, {"shape": [-1], "is_cpu": True}, "needs rank 0"),
        (RuntimeError, {"sizes": [2], "strides": [-1]}, "cannot be negative"),
        (TypeError, {"shape": [10.0]}, "expected an integer"),
        (TypeError, {"shape": [2**63]}, "64 bits"),
    ],
)
def test_bad_tensor_definition(error, keywords, message):
    with pytest.raises(error, match=message), FusionDefinition() as fd:
        fd.define_tensor(**keywords)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([make(2, 3), make(3)], "has 3 inputs, but got 2"),
        ([1.0, make(3), 1.0], "input 0.* must be a tensor"),
        ([make(2, 3).half(), make(3), 1.0], "expected float32 elements"),
        ([make(3, 3), make(3), 1.0], r"input 0.*shape \[3, 3\]"),
        ([make(2, 3), make(3, 1), 1.0], r"input 1.*shape \[3, 1\]"),
        ([make(2, 3), make(1), 1.0], "only an axis declared as 1 broadcasts"),
        ([make(2, 3), make(3), make()], "input 2.*expected a Python number"),
        ([make(2, 3), make(3), 1j], "is no DataType.Double"),
    ],
)
def test_bad_inputs_are_refused_even_after_good_ones(inputs, message):
    with FusionDefinition() as fd:
        x, y = fd.define_tensor([2, -1]), fd.define_tensor([-1])
        fd.add_output(fd.ops.mul(fd.ops.add(x, y), fd.define_scalar()))
    fd.execute([make(2, 3), make(3), 1.0])
    with pytest.raises(RuntimeError, match=message):
        fd.execute(inputs)


def test_an_error_in_a_call_points_at_the_definition():
    build = lambda ops, x, y: ops.add(x, y)
    inputs = [make(2), make(3)]
    with pytest.raises(RuntimeError) as caught:
        define(build, inputs).execute(inputs)
    assert caught.value.__notes__ == [f"The op was recorded at {__file__}:{build.__code__.co_firstlineno}."]


def test_calls_out_of_order():
    with pytest.raises(NotImplementedError, match="no fusion is defined"):
        FusionDefinition().execute([])
    with FusionDefinition() as empty:
        stranger = empty.define_tensor([-1])
    with pytest.raises(NotImplementedError, match="fusion is empty"):
        empty.execute([make(2)])
    assert empty.validate_definition()[0] is False
    with pytest.raises(RuntimeError, match="no fusion is being defined"):
        empty.ops.neg(stranger)
    with pytest.raises(RuntimeError, match="another fusion"), FusionDefinition() as fd:
        fd.ops.neg(stranger)

    inputs = [make(2)]
    automatic, manual = (define(lambda ops, x: ops.neg(x), inputs) for _ in range(2))
    assert torch.equal(automatic.execute(inputs)[0], manual.manual_validate(inputs)[0])
    assert manual.ke.is_compiled() and manual.validate_definition() == (True, None)
    for call in (lambda: automatic.manual_execute(inputs), lambda: manual.execute(inputs), automatic.last_repro_script):
        with pytest.raises(AssertionError, match="execute"):
            call()
    with pytest.raises(RuntimeError, match="has no 'warp_speed'"):
        automatic.execute(inputs, _enable_options=["warp_speed"])
    with pytest.raises(RuntimeError, match="not a GPU"):
        automatic.execute(inputs, device="cpu")


def test_host_tensors_need_the_simulator(monkeypatch):
    monkeypatch.delenv("NVFPY_DEVICE")
    with pytest.raises(ValueError, match="NVFPY_DEVICE=sim"), FusionDefinition() as fd:
        fd.from_pytorch(torch.ones(2))
