"""Calling: `jit` and what it takes and returns."""

from nvfpy.frontend.arguments import spec
from nvfpy.frontend.jit import jit
from nvfpy.frontend.program import Program
from nvfpy.plan import Kernel
from nvfpy.runtime.transfer import to_device

__all__ = ["Kernel", "Program", "jit", "spec", "to_device"]
