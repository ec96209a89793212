"""Records work as CUDA graphs, with conditional nodes for loops and branches. All of it needs a current context."""

from __future__ import annotations

import ctypes
import struct
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from nvfpy.locks import new_lock
from nvfpy.runtime.device import Device
from nvfpy.runtime.driver import call, cuda, failure, relaxed_capture, relaxed_mode, temporary_stream, with_edge_data

MAX_GRAPHS = 64  # That one GPU keeps, ready to launch.

# Only device code can set a conditional node's value. With a flag, the value is that bool. Otherwise this moves the
# int64 at `start` on by `advance`, or back to 0 if that is 0, and the value is whether it is below `end`.
_SET_CONDITION = b"""\
.version 8.3
.target sm_75
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry nvfpy_set_condition(
    .param .u64 p_handle, .param .u64 p_flag, .param .u64 p_start, .param .u64 p_advance, .param .u64 p_end)
{
    .reg .pred %has_flag, %moves, %is_early;
    .reg .b32 %value;
    .reg .b64 %handle, %flag, %start, %advance, %end, %index;
    ld.param.u64 %handle, [p_handle];
    ld.param.u64 %flag, [p_flag];
    ld.param.u64 %start, [p_start];
    ld.param.u64 %advance, [p_advance];
    ld.param.u64 %end, [p_end];
    setp.ne.u64 %has_flag, %flag, 0;
    setp.ne.u64 %moves, %advance, 0;
    mov.u64 %index, 0;
    @%moves ld.u64 %index, [%start];
    add.s64 %index, %index, %advance;
    @!%has_flag st.u64 [%start], %index;
    setp.lt.s64 %is_early, %index, %end;
    selp.u32 %value, 1, 0, %is_early;
    @%has_flag ld.u8 %value, [%flag];
    {
        .param .b64 first;
        st.param.b64 [first], %handle;
        .param .b32 second;
        st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}
\0"""

Work = Callable[[int], None]  # Enqueues something on a stream.


class Graphs:
    """The graphs of one GPU. Their kernels' parameters are fixed, so each serves one set of addresses and numbers."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._ready: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = new_lock()
        self._setter = call("cuModuleGetFunction", call("cuModuleLoadData", _SET_CONDITION), b"nvfpy_set_condition")

    def launch(self, key: Hashable, work: Work, stream: int) -> None:
        """Runs the work as one graph. It is recorded only if none with this key is at hand."""
        with self._lock:
            if key not in self._ready:
                with relaxed_capture():
                    if len(self._ready) >= MAX_GRAPHS:
                        call("cuGraphExecDestroy", self._ready.popitem(last=False)[1])
                    self._ready[key] = _instantiate(work)
            self._ready.move_to_end(key)
            call("cuGraphLaunch", self._ready[key], stream)

    def add_tested(self, stream: int, body: Work, flag: int, repeats: bool) -> None:
        """Adds to the stream's capture a node that runs the body if, or while, the bool at `flag` holds."""
        self._add_conditional(stream, body, (flag, 0, 0, 0), (flag, 0, 0, 0) if repeats else None)

    def add_counted(self, stream: int, body: Work, start: int, advance: int, end: int) -> None:
        """Adds a node that runs the body for each value of the int64 at `start` in range(0, end, advance)."""
        self._add_conditional(stream, body, (0, start, 0, end), (0, start, advance, end))

    def _add_conditional(self, stream: int, body: Work, before: tuple, after_each: tuple | None) -> None:
        driver, context = cuda(), cuda().CUcontext(self._device.context)
        handle = call("cuGraphConditionalHandleCreate", _capture_of(stream)[0], context, 0, 0)
        self._set_condition(stream, handle, *before)
        parameters, kinds = driver.CUgraphNodeParams(), driver.CUgraphConditionalNodeType
        parameters.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        parameters.conditional.handle, parameters.conditional.ctx, parameters.conditional.size = handle, context, 1
        parameters.conditional.type = kinds.CU_GRAPH_COND_TYPE_WHILE if after_each else kinds.CU_GRAPH_COND_TYPE_IF
        graph, last = _capture_of(stream)
        node = call(with_edge_data("cuGraphAddNode"), graph, last, None, len(last), parameters)
        replace = driver.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        call(with_edge_data("cuStreamUpdateCaptureDependencies"), stream, [node], None, 1, int(replace))
        with _capturing_into(parameters.conditional.phGraph_out[0]) as inner:
            body(inner)
            if after_each:
                self._set_condition(inner, handle, *after_each)

    def _set_condition(self, stream: int, *words: Any) -> None:
        values = ctypes.create_string_buffer(struct.pack("5Q", *map(int, words)))
        pointers = (ctypes.c_uint64 * len(words))(*range(ctypes.addressof(values), 1 << 63, 8)[: len(words)])
        call("cuLaunchKernel", self._setter, 1, 1, 1, 1, 1, 1, 0, stream, ctypes.addressof(pointers), 0)


graphs_of = cache(Graphs)


def _instantiate(work: Work) -> Any:
    graph = call("cuGraphCreate", 0)
    try:
        with _capturing_into(graph) as stream:
            work(stream)
        return call("cuGraphInstantiate", graph, 0)
    finally:
        cuda().cuGraphDestroy(graph)


def _capture_of(stream: int) -> tuple[Any, list[Any]]:
    """The graph that the stream is captured into, and the nodes that the next one follows."""
    status, _, _, graph, last, *_ = cuda().cuStreamGetCaptureInfo(stream)
    if status:
        raise failure(status, "cuStreamGetCaptureInfo")
    return graph, list(last)


@contextmanager
def _capturing_into(graph: Any) -> Iterator[int]:
    """A new stream, whose work becomes the graph's nodes."""
    with temporary_stream() as stream:
        call("cuStreamBeginCaptureToGraph", stream, graph, None, None, 0, relaxed_mode())
        try:
            yield stream
        finally:
            status, _ = cuda().cuStreamEndCapture(stream)
        if status:
            raise failure(status, "recording a loop as a CUDA graph")
