"""One GPU: its primary context, its memory and streams, and the kernels loaded on it.

Streams and addresses are plain integers. All methods but `current` need the context to be current.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nvfpy.codegen.interface import Interface
from nvfpy.codegen.nvrtc import check_driver
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.runtime import driver
from nvfpy.runtime.driver import call, cuda

DEFAULT_STREAM = 1  # The legacy default stream. The driver also takes 0 for it, but the exchange protocols do not.

_SHARED_WITHOUT_ASKING = 48 << 10
_NOT_READY = 600
_SEMAPHORE_BYTES = 64 << 10
_MAX_SEMAPHORE_STREAMS = 128


class Function:
    """A loaded kernel, and spare parameter buffers. A launch takes one, since it releases the GIL while it reads."""

    def __init__(self, handle: Any, interface: Interface) -> None:
        self.handle, self._offsets, self._size = handle, interface.offsets, interface.size
        self.shared_limit = _SHARED_WITHOUT_ASKING
        self.spare: list[tuple[Any, int]] = []

    def new_parameters(self) -> tuple[Any, int]:
        """A buffer for the parameters, and the address of the pointers to them, which follow in the same buffer."""
        offsets, words = self._offsets, -(-self._size // 8)
        buffer = (ctypes.c_uint64 * (words + len(offsets) + 1))()
        start = ctypes.addressof(buffer)
        buffer[words:-1] = [start + offset for offset in offsets]
        return buffer, start + 8 * words


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self.gpu = driver.gpu_of(index)
        check_driver(driver.driver_version())
        self._handle = call("cuDevicePrimaryCtxRetain", driver.handle_of(index))
        self.context: int | None = int(self._handle)
        # Modules are never unloaded, since a captured graph may still launch them.
        self._functions: dict[bytes, Function] = {}
        self._semaphores: dict[int, int] = {}
        self._held: deque[tuple[Any, object]] = deque()
        self._returned: deque[int] = deque()
        self._lock = threading.Lock()

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._handle)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def load(self, image: bytes, interface: Interface) -> Function:
        if image not in self._functions:
            handle = call("cuModuleGetFunction", call("cuModuleLoadData", image), interface.name.encode())
            self._functions[image] = Function(handle, interface)
        function = self._functions[image]
        if interface.shared_bytes > function.shared_limit:
            attribute = cuda().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call("cuFuncSetAttribute", function.handle, attribute, interface.shared_bytes)
            function.shared_limit = interface.shared_bytes
        return function

    def allocate(self, size: int, stream: int = DEFAULT_STREAM) -> int:
        """Whole vectors, since a kernel may read all of the vector around a valid element."""
        if self._returned:
            self._free_returned()
        return int(call("cuMemAllocAsync", -(-max(size, 1) // VECTOR_BYTES) * VECTOR_BYTES, stream))

    def free(self, address: int, was_lent: bool) -> None:
        """Memory that another library held may be in use on any stream, so it waits for the next allocation."""
        if was_lent:
            self._returned.append(address)
        elif self.context:
            with self.current():
                call("cuMemFreeAsync", address, DEFAULT_STREAM)

    def _free_returned(self) -> None:
        with self._lock:
            addresses = [self._returned.popleft() for _ in range(len(self._returned))]
        event = self._event()
        call("cuCtxRecordEvent", self._handle, event)
        self._wait_once(DEFAULT_STREAM, event)
        for address in addresses:
            call("cuMemFreeAsync", address, DEFAULT_STREAM)

    def semaphores(self, size: int, stream: int) -> int | None:
        """Zeroed memory that only launches on this stream use, and leave zeroed. None if there can be none."""
        if size > _SEMAPHORE_BYTES or self.is_capturing(stream):
            return None
        identity = int(call("cuStreamGetId", stream))  # Unlike a handle, this is never reused.
        if identity not in self._semaphores:
            if len(self._semaphores) >= _MAX_SEMAPHORE_STREAMS:
                return None
            address = self.allocate(_SEMAPHORE_BYTES, stream)
            self.zero(address, _SEMAPHORE_BYTES, stream)
            self._semaphores.setdefault(identity, address)
        return self._semaphores[identity]

    def zero(self, address: int, size: int, stream: int) -> None:
        call("cuMemsetD8Async", address, 0, size, stream)

    def upload(self, address: int, host_address: int, size: int, stream: int) -> None:
        if size:
            call("cuMemcpyHtoDAsync", address, host_address, size, stream)

    def download(self, host_address: int, address: int, size: int, stream: int) -> None:
        if size:
            call("cuMemcpyDtoHAsync", host_address, address, size, stream)

    def synchronize(self, stream: int) -> None:
        call("cuStreamSynchronize", stream)

    def is_capturing(self, stream: int) -> bool:
        return stream > DEFAULT_STREAM and bool(call("cuStreamIsCapturing", stream))

    def order(self, first: int, then: int) -> None:
        """Let later work on one stream wait for the work now on another."""
        if (first or DEFAULT_STREAM) != (then or DEFAULT_STREAM):
            event = self._event()
            call("cuEventRecord", event, first)
            self._wait_once(then, event)

    def hold(self, things: object, stream: int) -> None:
        """Keep things alive until the work now on the stream has ended, and let go of those from earlier calls."""
        event, finished = self._event(), []
        call("cuEventRecord", event, stream)
        with self._lock:
            self._held.append((event, things))
            while self._held and cuda().cuEventQuery(self._held[0][0])[0] != _NOT_READY:
                finished.append(self._held.popleft())
        for event, _ in finished:
            call("cuEventDestroy", event)

    def _event(self) -> Any:
        return call("cuEventCreate", int(cuda().CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def _wait_once(self, stream: int, event: Any) -> None:
        try:
            call("cuStreamWaitEvent", stream, event, 0)
        finally:
            call("cuEventDestroy", event)


_DEVICES: dict[int, Device] = {}


def device_at(index: int) -> Device:
    return _DEVICES.get(index) or _DEVICES.setdefault(index, Device(index))


def _forget_contexts() -> None:
    """A forked child has none. Its warm calls then go through `current`, which explains that."""
    for device in _DEVICES.values():
        device.context = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_contexts)
