"""Looking inside a compile: dumps and bisection."""

from nvfpy.inspection.bisection import bisect

__all__ = ["bisect"]
