"""The type of `version()`."""

from nvfpy.interop.nvfuser.version import Version

__all__ = ["Version"]
