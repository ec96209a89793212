"""`jit`: traces a function for the arrays it is called with, and runs the plan."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nvfpy.compiler import compile_graph
from nvfpy.counters import COUNTERS
from nvfpy.dtypes import dtype_of
from nvfpy.frontend.array import Array
from nvfpy.frontend.context import ACTIVE, Trace
from nvfpy.gpu import typical_gpu
from nvfpy.graph.nodes import Graph, Output
from nvfpy.options import Options
from nvfpy.sim.execute import simulate_plan


def jit(fn: Callable[..., Any], **choices: Any) -> Callable[..., Any]:
    options = Options(**choices)

    def call(*arrays: Any) -> Any:
        trace = Trace()
        traced = []
        for position, array in enumerate(arrays):
            strides = tuple(stride // array.itemsize for stride in array.strides)
            name, misalignment = f"x{position}", array.ctypes.data % 16
            traced.append(Array(trace.builder.input(name, array.shape, dtype_of(array.dtype), strides, misalignment)))
        token = ACTIVE.set(trace)
        try:
            COUNTERS.traces += 1
            result = fn(*traced)
        finally:
            ACTIVE.reset(token)
        outputs = tuple(Output(each.node) for each in (result if isinstance(result, tuple) else (result,)))
        plan = compile_graph(Graph(fn.__name__, tuple(trace.builder.inputs), outputs), typical_gpu("sm_90"), options)
        values = simulate_plan(plan, arrays).outputs
        return values if isinstance(result, tuple) else values[0]

    return call
