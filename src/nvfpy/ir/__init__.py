"""Scalar expressions and the kernel IR: the ground floor that every pass stands on."""

from nvfpy.ir import expr as expr  # First, since it and `algebra` import each other.
