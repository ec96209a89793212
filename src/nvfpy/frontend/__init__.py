"""Calling: `jit` and what it returns."""

from nvfpy.frontend.jit import jit

__all__ = ["jit"]
