"""The trace in progress: what the array functions need from the call that is being traced."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from nvfpy.dtypes import DType
from nvfpy.graph.builder import Builder
from nvfpy.graph.nodes import Node
from nvfpy.ir.kernel import Origin

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Trace:
    def __init__(self, widen_halves: bool = False) -> None:
        self.builder = Builder(users_line)
        self.widen_halves = widen_halves

    def as_array(self, value: Any) -> Any:
        """The traced array for a NumPy, torch, CuPy or JAX array that the function got hold of; None if it is not one."""
        return None

    def number_kind(self, value: Any) -> type | None:
        """bool, int, float or complex for a weak Python number, constant or run-time; None for anything else."""
        return type(value) if type(value) in (bool, int, float, complex) else None

    def number_node(self, value: Any, dtype: DType) -> Node:
        """The 0-d node for such a number, as `dtype`."""
        return self.builder.constant(value, dtype)


ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current() -> Trace:
    trace = ACTIVE.get()
    assert trace is not None, "array functions are wrapped in `traceable`"
    return trace


def traceable(function: F) -> F:
    """Outside `jit`, the function runs at once as a program of its own."""

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get() is not None:
            return function(*args, **kwargs)
        from nvfpy.frontend.jit import jit

        return jit(function)(*args, **kwargs)

    return dispatch  # type: ignore[return-value]


def users_line() -> Origin:
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno) if frame else Origin()
