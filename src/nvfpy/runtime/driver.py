"""The CUDA driver: loading it, checking its answers, and what it says about each GPU. Import touches no driver.

Beside a ROCm build of torch or CuPy, `hip` takes the driver's place.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any, TypeVar

from nvfpy import rocm
from nvfpy.codegen.nvrtc import check_driver
from nvfpy.errors import DeviceError, OutOfMemory
from nvfpy.gpu import MAX_THREADS, Gpu, typical_gpu
from nvfpy.runtime import dlpack, hip

DEFAULT_STREAM = 1  # The legacy default stream. The driver also takes 0 for it, but the exchange protocols do not.

_OUT_OF_MEMORY = 2
_NO_DEVICE = 100
_DEVICE_ORDINAL = 9
_CUDA_12 = 12000
_CONTEXT_EVENTS_SINCE = 12050
_MOST_GPCS = 12  # Of any GPU with clusters. The blocks of a cluster run on the multiprocessors of one GPC.
_EMPTY_KERNEL = b".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry empty() { ret; }\0"


class NoGpu(DeviceError):
    """The machine has no driver or no GPU, as opposed to a broken one."""


_started_in: int | None = None  # The process that initialised the driver,
_started: Any = None  # and its bindings.

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _bindings() -> Any:
    return _started or (hip.bindings() if rocm.is_imported() else _cuda_bindings())


def _replaceable(function: _Function) -> _Function:
    """Bindings that have a method of the function's name answer in its place."""

    @wraps(function)
    def answer(*arguments: Any) -> Any:
        return getattr(_bindings(), function.__name__, function)(*arguments)

    return answer  # type: ignore[return-value]


@cache
def _cuda_bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise NoGpu(f"the cuda-bindings package cannot be imported ({error})") from error
    return driver


def cuda() -> Any:
    """The driver's bindings, initialised."""
    global _started, _started_in
    if _started_in is None:
        try:
            (status,) = _bindings().cuInit(0)
        except DeviceError:
            raise
        except RuntimeError as error:
            raise NoGpu("no NVIDIA driver is installed (libcuda cannot be loaded)") from error
        if status == _NO_DEVICE:
            raise NoGpu(f"the {_vendor()} driver sees no GPU")
        if status:
            raise DeviceError(
                f"the {_vendor()} driver cannot start ({_name(status)}); check {_vendor().lower()}-smi, and that this "
                "process was not forked from one that had used CUDA. device='sim' runs without it"
            )
        _started, _started_in = _bindings(), os.getpid()
    elif _started_in != os.getpid():
        raise DeviceError(
            "CUDA cannot be used in a process forked after its first use; "
            "fork before the first call, or use multiprocessing's 'spawn' start method"
        )
    return _bindings()


def _vendor() -> str:
    return getattr(_bindings(), "VENDOR", "NVIDIA")


def _name(status: Any) -> str:
    return getattr(status, "name", f"error {status}")


def failure(status: Any, doing: str) -> DeviceError:
    if status == _OUT_OF_MEMORY:
        return OutOfMemory(f"the GPU is out of memory ({doing}); free some arrays, or work in smaller pieces")
    return DeviceError(f"{doing} failed with {_name(status)}")


def call(function: str, *arguments: Any) -> Any:
    """What a driver function returns besides its status, which must be success."""
    status, *results = getattr(cuda(), function)(*arguments)
    if status:
        raise failure(status, function)
    return results[0] if results else None


def create_event(timed: bool = False) -> Any:
    return call("cuEventCreate", 0 if timed else int(cuda().CUevent_flags.CU_EVENT_DISABLE_TIMING))


@contextmanager
def temporary_event() -> Iterator[Any]:
    event = create_event()
    try:
        yield event
    finally:
        call("cuEventDestroy", event)


@contextmanager
def temporary_stream() -> Iterator[int]:
    """One that does not wait for the default stream."""
    stream = call("cuStreamCreate", int(cuda().CUstream_flags.CU_STREAM_NON_BLOCKING))
    try:
        yield int(stream)
    finally:
        cuda().cuStreamDestroy(stream)


def is_capturing(stream: int) -> bool:
    return stream > DEFAULT_STREAM and bool(call("cuStreamIsCapturing", stream))


def relaxed_mode() -> Any:
    return cuda().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


@contextmanager
def relaxed_capture() -> Iterator[None]:
    """In any other mode, allocating, waiting, or making a graph would break a capture that any thread has begun."""
    before = call("cuThreadExchangeStreamCaptureMode", relaxed_mode())
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", before)


@contextmanager
def pushed(context: Any) -> Iterator[None]:
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


@cache
def context_of(index: int) -> Any:
    return call("cuDevicePrimaryCtxRetain", handle_of(index))


def driver_version() -> int:
    """The newest CUDA version that the driver supports, as 1000 * major + 10 * minor."""
    return call("cuDriverGetVersion")


@_replaceable
def describe_driver() -> str:
    version = driver_version()
    return f"supports CUDA {version // 1000}.{version % 1000 // 10}"


@_replaceable
def check_versions() -> None:
    check_driver(driver_version(), _bindings().CUDA_VERSION)


@_replaceable
def has_memory_pools(index: int) -> bool:
    return bool(device_attribute(index, "MEMORY_POOLS_SUPPORTED"))


@_replaceable
def stream_identity(stream: int) -> int | None:
    """Unlike a handle, this is never reused. None if the driver has no such number."""
    return int(call("cuStreamGetId", stream))


@_replaceable
def dlpack_type() -> int:
    return dlpack.CUDA


@_replaceable
def has_context_events() -> bool:
    return driver_version() >= _CONTEXT_EVENTS_SINCE


def with_edge_data(function: str) -> str:
    """The name of a graph function's form that takes edge data. CUDA 13 has no other."""
    return f"{function}_v2" if hasattr(cuda(), f"{function}_v2") else function


def device_count() -> int:
    return call("cuDeviceGetCount")


def handle_of(index: int) -> Any:
    if not 0 <= index < (count := device_count()):
        raise DeviceError(f"there is no GPU cuda:{index}; this process sees {count}")
    return call("cuDeviceGet", index)


def device_name(index: int) -> str:
    return bytes(call("cuDeviceGetName", 256, handle_of(index))).partition(b"\0")[0].decode(errors="replace")


@cache
def _pointer_attribute() -> Any:
    """The driver's own function, because cuda-bindings 13.3 answers 0 for the device of every pointer."""
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.c_int, ctypes.c_uint64)
    return prototype(int(call("cuGetProcAddress", b"cuPointerGetAttribute", _CUDA_12, 0)))


@_replaceable
def device_holding(address: int) -> int:
    index = ctypes.c_int()
    if status := _pointer_attribute()(index, _DEVICE_ORDINAL, address):
        raise failure(cuda().CUresult(status), "finding the GPU that holds it")
    return index.value


def device_attribute(index: int, name: str) -> int:
    which = getattr(cuda().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return call("cuDeviceGetAttribute", which, handle_of(index))


@cache
@_replaceable
def gpu_of(index: int) -> Gpu:
    attribute = partial(device_attribute, index)
    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    try:
        cluster = typical_gpu(f"sm_{capability}").max_cluster
    except ValueError:
        raise DeviceError(
            f"cuda:{index} ({device_name(index)}) is sm_{capability}; nvfpy needs sm_75 or newer"
        ) from None
    multiprocessors = attribute("MULTIPROCESSOR_COUNT")
    # A larger GPU must have a GPC that is large enough, so it is spared the driver's compilation of a kernel.
    if multiprocessors <= (cluster - 1) * _MOST_GPCS:
        cluster = min(cluster, largest_cluster(index))
    return Gpu(
        capability,
        multiprocessors,
        attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        attribute("L2_CACHE_SIZE"),
        2 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") // 8_000_000,  # From kHz and bits.
        cluster,
    )


@_replaceable
def allow_shared_memory(function: Any, size: int) -> None:
    call(
        "cuFuncSetAttribute",
        function,
        cuda().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        size,
    )


def largest_cluster(index: int) -> int:
    """The most blocks in a cluster, as a power of two, if each block fills a multiprocessor."""
    launch = cuda().CUlaunchConfig()
    launch.gridDimX = launch.gridDimY = launch.gridDimZ = launch.blockDimY = launch.blockDimZ = 1
    launch.blockDimX = MAX_THREADS
    launch.sharedMemBytes = device_attribute(index, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    with pushed(context_of(index)):
        function = call("cuModuleGetFunction", call("cuModuleLoadData", _EMPTY_KERNEL), b"empty")
        allow_shared_memory(function, launch.sharedMemBytes)
        blocks = call("cuOccupancyMaxPotentialClusterSize", function, launch)
    return 1 << max(blocks.bit_length() - 1, 0)


@cache
def why_no_gpu() -> str | None:
    """None if there is a GPU. A driver that is present but broken raises."""
    try:
        return None if device_count() else f"the {_vendor()} driver sees no GPU"
    except NoGpu as error:
        return str(error)
