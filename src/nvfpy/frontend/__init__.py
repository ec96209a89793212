"""Calling: `jit` and what it takes and returns."""

from nvfpy.frontend.arguments import spec
from nvfpy.frontend.jit import jit
from nvfpy.runtime.transfer import to_device

__all__ = ["jit", "spec", "to_device"]
