"""CuPy arrays, with CuPy's memory pool and current stream."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from nvfpy.dtypes import dtype_of
from nvfpy.errors import ArgumentError, OutOfMemory
from nvfpy.graph.nodes import Shape, row_major
from nvfpy.runtime.device import Device
from nvfpy.runtime.layout import Layout
from nvfpy.runtime.libraries.base import Allocator, Library, in_elements


class CuPy(Library):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def read(self, array: Any, keep: list[object]) -> tuple[int, Hashable]:
        memory = array.data
        address = memory.ptr
        return address, (self, array.shape, array.strides, array.dtype, memory.device_id, address & 15)

    def layout(self, facts: Any) -> Layout:
        _, shape, strides, described, device, misalignment = facts
        dtype = dtype_of(described)
        if any(stride % dtype.itemsize for stride, extent in zip(strides, shape) if extent > 1):
            raise ArgumentError(f"its strides {strides} are not whole elements; pass a copy")
        return Layout(shape, in_elements(strides, dtype.itemsize), dtype, misalignment, device)

    def stream_getter(self, device: int) -> Callable[[], int]:
        current = self._cupy.cuda.get_current_stream
        return lambda: current(device).ptr

    def allocator(self, layout: Layout, device: Device) -> Allocator:
        """CuPy allocates on the current device, which follows the context that the launch has made current."""
        cupy, shape, dtype = self._cupy, layout.shape, layout.dtype.numpy
        if layout.strides == row_major(shape) or 0 in shape:
            empty: Callable[[], Any] = partial(cupy.ndarray, shape, dtype)
        else:
            empty = lambda: cupy.ndarray(shape, dtype, cupy.cuda.alloc(layout.bounds[1]), _in_bytes(layout))

        def allocate() -> tuple[Any, int]:
            try:
                array = empty()
            except MemoryError as error:
                raise OutOfMemory(f"the GPU is out of memory: {error}") from error
            return array, array.data.ptr

        return allocate

    def can_view(self, strides: Shape) -> bool:
        return True

    def view(self, array: Any, address: int, layout: Layout) -> Any:
        memory = array.data + (address - array.data.ptr)
        return self._cupy.ndarray(layout.shape, layout.dtype.numpy, memory, _in_bytes(layout))


def _in_bytes(layout: Layout) -> Shape:
    return tuple([stride * layout.dtype.itemsize for stride in layout.strides])
