"""Defines, runs and cross-checks small fusions."""

import os

import pytest

from nvfpy.nvfuser import DataType, FusionDefinition
from nvfpy.nvfuser.pytorch_utils import python_scalar_to_nvfuser_dtype

torch = pytest.importorskip("torch")

DEVICE = "cuda" if os.environ.get("NVFPY_DEVICE") == "cuda" else "cpu"


def make(*shape, dtype=torch.float32, low=-4, high=4, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    if dtype.is_complex:
        parts = [make(*shape, dtype=dtype.to_real(), low=low, high=high, seed=seed + part) for part in (7, 8)]
        return torch.complex(*parts)
    values = torch.rand(shape, generator=generator, dtype=torch.float64) * (high - low) + low
    return (values > 0 if dtype is torch.bool else values if dtype.is_floating_point else values.floor()).to(
        DEVICE, dtype
    )


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def define(build, inputs):
    """`build` takes `fd.ops` and a value for each input, and returns the outputs."""
    with FusionDefinition() as fd:
        values = [
            fd.from_pytorch(item) if hasattr(item, "shape") else fd.define_scalar(python_scalar_to_nvfuser_dtype(item))
            for item in inputs
        ]
        outputs = build(fd.ops, *values)
        for output in outputs if isinstance(outputs, tuple | list) else [outputs]:
            if output is not None:
                fd.add_output(output)
    return fd


def from_repr(fd):
    names = {"FusionDefinition": FusionDefinition, "DataType": DataType}
    exec(repr(fd), names)
    with FusionDefinition() as again:
        names["nvfuser_fusion"](again)
    return again


def check(build, inputs, expected, **tolerances):
    """The compiled fusion and the torch evaluator give `expected`, and `repr` gives the fusion back."""
    fd = define(build, inputs)
    assert from_repr(fd).fusion == fd.fusion
    expected = list(expected) if isinstance(expected, tuple | list) else [expected]
    torch.testing.assert_close(fd.validate(inputs), expected, equal_nan=True, **tolerances)
