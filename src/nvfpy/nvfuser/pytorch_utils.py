"""nvFuser's helpers for torch users."""

from nvfpy.interop.nvfuser.torch_helpers import (
    get_device_properties,
    python_scalar_to_nvfuser_dtype,
    retry_on_oom_or_skip_test,
    torch_dtype_to_nvfuser_dtype,
)

__all__ = [
    "get_device_properties",
    "python_scalar_to_nvfuser_dtype",
    "retry_on_oom_or_skip_test",
    "torch_dtype_to_nvfuser_dtype",
]
