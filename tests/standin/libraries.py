"""Array libraries for the stand-in driver: as much of CuPy as nvfpy uses, and producers of the two protocols."""

import threading
import types
from contextlib import contextmanager

import numpy as np

from nvfpy.dtypes import dtype_of
from nvfpy.runtime import dlpack
from nvfpy.runtime.layout import Layout
from standin.driver import bytes_at


def make_cupy(driver):
    state = threading.local()

    class Memory:
        def __init__(self, size, device):
            self.address = driver.allocate(-(-max(size, 1) // 512) * 512, device)
            if not self.address:
                raise MemoryError(f"cannot allocate {size} bytes")

        def __del__(self):
            if driver.captured:  # As in a graph's private pool.
                return
            driver.allocations.pop(self.address, None)

    class Pointer:
        def __init__(self, memory, ptr, device_id):
            self.memory, self.ptr, self.device_id = memory, ptr, device_id

        def __add__(self, distance):
            return Pointer(self.memory, self.ptr + distance, self.device_id)

    def alloc(size, device=None):
        device = driver.current_device or 0 if device is None else device
        memory = Memory(size, device)
        return Pointer(memory, memory.address, device)

    class ndarray:
        def __init__(self, shape, dtype, memptr=None, strides=None):
            self.shape, self.dtype = shape, np.dtype(dtype)
            self.data = memptr or alloc(int(np.prod(shape)) * self.dtype.itemsize)
            self.strides = np.empty(shape, dtype).strides if strides is None else strides

        def host(self):
            """A NumPy view of the same memory."""
            memory = self.data.memory
            whole = bytes_at(memory.address, len(driver.rest_of(memory.address)))
            return np.ndarray(self.shape, self.dtype, whole, self.data.ptr - memory.address, self.strides)

        def get(self):
            return self.host().copy()

    def asarray(values, device=0):
        array = ndarray(values.shape, values.dtype, alloc(values.nbytes, device))
        array.host()[...] = values
        return array

    @contextmanager
    def stream(handle):
        state.stream = handle
        try:
            yield
        finally:
            state.stream = 0

    def get_current_stream(device=-1):
        return types.SimpleNamespace(ptr=getattr(state, "stream", 0))

    cuda = types.SimpleNamespace(alloc=alloc, get_current_stream=get_current_stream)
    cupy = types.ModuleType("cupy")
    vars(cupy).update(ndarray=ndarray, asarray=asarray, stream=stream, cuda=cuda)
    return cupy


class Lender:
    """Offers a stand-in CuPy array through DLPack alone, in capsules without flags, as JAX does."""

    CONSUMER_STREAM = 77

    def __init__(self, array=None, capsule=None):
        self.array, self.capsule, self.streams = array, capsule, []

    def __dlpack_device__(self):
        return dlpack.CUDA, self.array.data.device_id

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        array = self.array
        strides = tuple(stride // array.dtype.itemsize for stride in array.strides)
        layout = Layout(array.shape, strides, dtype_of(array.dtype), device=array.data.device_id)
        return dlpack.lend(array.data.ptr, layout, array)

    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=lambda x: Lender(capsule=x.__dlpack__(stream=Lender.CONSUMER_STREAM)))

    def get(self):
        tensor, _ = dlpack._open(self.capsule)
        assert (tensor.device_type, tensor.code, tensor.bits) == (dlpack.CUDA, 2, 32)
        shape = tensor.shape[: tensor.ndim]
        return bytes_at(tensor.data, 4 * int(np.prod(shape))).view(np.float32).reshape(shape).copy()


class Described:
    """Offers a stand-in CuPy array through `__cuda_array_interface__` alone."""

    def __init__(self, array, stream=None, read_only=False):
        self.array, self.stream, self.read_only = array, stream, read_only

    @property
    def __cuda_array_interface__(self):
        array = self.array
        described = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str, "version": 3}
        return {**described, "data": (array.data.ptr, self.read_only), "stream": self.stream}
