"""One GPU: its primary context, its memory and streams, and the kernels loaded on it.

Streams and addresses are plain integers. All methods but `current` need the context to be current.
"""

from __future__ import annotations

import ctypes
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from nvfpy.codegen.interface import Interface
from nvfpy.locks import on_fork
from nvfpy.runtime import driver
from nvfpy.runtime.driver import DEFAULT_STREAM, call
from nvfpy.runtime.memory import Heap, Loans
from nvfpy.runtime.semaphores import Semaphores

_DEFAULT_SHARED_LIMIT = 48 << 10


class Function:
    """A loaded kernel and a pool of parameter buffers. Each launch takes its own, since it releases the GIL."""

    def __init__(self, handle: Any, interface: Interface) -> None:
        self.handle, self._offsets, self._size = handle, interface.offsets, interface.size
        self.shared_limit = _DEFAULT_SHARED_LIMIT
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
        driver.check_versions()
        self.gpu = driver.gpu_of(index)
        self._handle = driver.context_of(index)
        self.context: int | None = int(self._handle)
        # Modules are never unloaded, since a captured graph may still launch them.
        self._functions: dict[bytes, Function] = {}
        self.heap = Heap(self._handle, driver.has_memory_pools(index))
        self.semaphores = Semaphores(self.heap, has_reserve=self.gpu.language == "cuda")

    def current(self) -> AbstractContextManager[None]:
        return driver.pushed(self._handle)

    @cached_property
    def loans(self) -> Loans:
        """Its thread starts with the first borrowed array."""
        return Loans(self.current)

    def load(self, image: bytes, interface: Interface) -> Function:
        if image not in self._functions:
            handle = call("cuModuleGetFunction", call("cuModuleLoadData", image), interface.name.encode())
            self._functions[image] = Function(handle, interface)
        function = self._functions[image]
        if interface.shared_bytes > function.shared_limit:
            driver.allow_shared_memory(function.handle, interface.shared_bytes)
            function.shared_limit = interface.shared_bytes
        return function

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
        return driver.is_capturing(stream)

    def order(self, first: int, then: int) -> None:
        """Let later work on one stream wait for the work now on another."""
        if (first or DEFAULT_STREAM) != (then or DEFAULT_STREAM):
            with driver.temporary_event() as event:
                call("cuEventRecord", event, first)
                call("cuStreamWaitEvent", then, event, 0)


_DEVICES: dict[int, Device] = {}


def device_at(index: int) -> Device:
    return _DEVICES.get(index) or _DEVICES.setdefault(index, Device(index))


def _forget_contexts() -> None:
    """A forked child has no context. Its warm calls then call `current`, whose error names the fork."""
    for device in _DEVICES.values():
        device.context = None


on_fork(after_in_child=_forget_contexts)
