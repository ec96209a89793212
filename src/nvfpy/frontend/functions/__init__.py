"""The NumPy-style functions."""

from nvfpy.frontend.array import astype

__all__ = ["astype"]
