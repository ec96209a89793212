"""Writes the Python function that launches a plan: its allocations and launches in a line, all else worked out."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from nvfpy.codegen.interface import Interface
from nvfpy.counters import COUNTERS
from nvfpy.dtypes import INT64, UINT8, DType
from nvfpy.errors import DeviceError
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.lowering import compile_all
from nvfpy.plan import Kernel, Plan
from nvfpy.runtime.device import Device
from nvfpy.runtime.device_array import download
from nvfpy.runtime.driver import cuda, failure
from nvfpy.runtime.layout import Layout
from nvfpy.runtime.libraries import Library
from nvfpy.runtime.libraries.base import Allocator
from nvfpy.segment.tensors import Tensor

# Takes the addresses of a call's arrays, its scalars and what its arrays keep alive; gives the fresh results.
Runner = Callable[[Sequence[int], Sequence[Any], list[object]], list[Any]]

_STRUCT_CODES = {
    "bool": "?",
    **{"int8": "b", "int16": "h", "int32": "i", "int64": "q", "uint8": "B", "uint16": "H", "uint32": "I"},
    **{"uint64": "Q", "float16": "e", "float32": "f", "float64": "d"},
}


def launcher(plan: Plan, places: Sequence[tuple[int, int]], library: Library, device: Device) -> Runner:
    """`places` has, for each input, one of the call's addresses and the distance in bytes to its first element."""
    compile_all(kernel.code for kernel in plan.kernels)
    writer = _Writer(plan, places, library, device)
    with device.current():
        for kernel in plan.kernels:
            writer.add_launch(kernel)
    return writer.finish()


def layout_of(tensor: Tensor, device: int) -> Layout:
    return Layout(tensor.shape, tensor.strides, tensor.dtype, device=device)


@lru_cache(maxsize=512)
def _compile(source: str) -> CodeType:
    """Plans of one structure share their text, since all numbers are names in it."""
    module = compile(source, "<nvfpy launch>", "exec")
    return next(each for each in module.co_consts if isinstance(each, CodeType))


class _Writer:
    def __init__(self, plan: Plan, places: Sequence[tuple[int, int]], library: Library, device: Device) -> None:
        self._plan, self._library, self._device = plan, library, device
        self._names: dict[str, Any] = {
            "device": device,
            "get_context": cuda().cuCtxGetCurrent,
            "get_stream": library.stream_getter(device.index),
            "failure": failure,
            "counters": COUNTERS,
        }
        self._lines = [
            "context = get_context()[1]",
            "if context is None or int(context) != (device.context or None):",
            "    with device.current():",
            "        return launch(addresses, scalars, keep)",
            "stream = get_stream()",
        ]
        self._addresses: dict[Tensor, str] = {}
        self._arrays: dict[Tensor, str] = {}
        self._last_use = {tensor: kernel for kernel in plan.kernels for _, tensor in kernel.arguments.tensors}
        for tensor in plan.inputs:
            if tensor in self._last_use:
                index, distance = places[tensor.position]
                shift = distance - tensor.offset * tensor.dtype.itemsize
                self._addresses[tensor] = f"addresses[{index}]" + (f" + {self._name(shift)}" if shift else "")
        # Results come first, so that running out of memory for them leaves the arguments untouched.
        self._results = [tensor for tensor in plan.outputs if tensor.role == "output"]
        for tensor in self._results:
            self._allocate(tensor)

    def _name(self, value: Any) -> str:
        name = f"k{len(self._names)}"
        self._names[name] = value
        return name

    def _allocate(self, tensor: Tensor) -> None:
        layout = layout_of(tensor, self._device.index)
        if tensor.role == "output":
            allocator = self._library.allocator(layout, self._device)
        else:
            allocator = self._bytes_allocator(layout.bounds[1])
        array = self._arrays[tensor] = f"array{len(self._arrays)}"
        self._addresses[tensor] = f"{array}_address"
        self._lines.append(f"{array}, {array}_address = {self._name(allocator)}()")

    def _bytes_allocator(self, size: int) -> Allocator:
        return self._library.allocator(
            Layout((_whole_vectors(size),), (1,), UINT8, 0, self._device.index), self._device
        )

    def add_launch(self, kernel: Kernel) -> None:
        arguments, interface = kernel.arguments, kernel.code.interface
        tensors = dict.fromkeys(tensor for _, tensor in arguments.tensors)
        for tensor in tensors:
            if tensor not in self._addresses:
                self._allocate(tensor)
        holes = [(offset, "Q", self._addresses[tensor]) for offset, tensor in arguments.tensors]
        holes += [(offset, *_scalar(position, dtype)) for offset, position, dtype in arguments.scalars]
        kinds = sorted({kind for _, kind, _ in arguments.scratch})
        scratch = {kind: self._scratch(arguments.scratch, kind, holes) for kind in kinds}
        function = self._device.load(kernel.code.binary.image, interface)
        spare, blocks, threads = self._name(function.spare), self._name(arguments.blocks), self._name(interface.threads)
        sizes = f"{self._name(function.handle)}, {blocks}, 1, 1, {threads}, 1, 1, {self._name(interface.shared_bytes)}"
        if interface.cooperative:
            launch = f"{self._name(cuda().cuLaunchCooperativeKernel)}({sizes}, stream, parameters[1])"
        else:
            launch = f"{self._name(cuda().cuLaunchKernel)}({sizes}, stream, parameters[1], 0)"
        if arguments.blocks:
            self._lines += [
                "try:",
                f"    parameters = {spare}.pop()",
                "except IndexError:",
                f"    parameters = {self._name(function.new_parameters)}()",
                self._packing(arguments.packed, holes),
                f"(status,) = {launch}",
                f"{spare}.append(parameters)",
                "if status:",
                f"    raise failure(status, {self._name(f'launching {kernel.name}')})",
                "counters.launches += 1",
            ]
        if "profile" in scratch:
            report = partial(_report_profile, self._device, interface, scratch["profile"])
            self._lines.append(f"{self._name(report)}(profile_address, stream)")
        dead = [tensor for tensor in tensors if tensor.role == "temporary" and self._last_use[tensor] is kernel]
        self._lines += [f"del {name}" for name in (*map(self._arrays.__getitem__, dead), *scratch)]

    def _scratch(self, scratch: Sequence[tuple[int, str, int]], kind: str, holes: list[tuple[int, str, str]]) -> int:
        """One allocation holds all of a launch's scratch memory of one kind. Gives the bytes that it uses."""
        total = 0
        for offset, size in [(offset, size) for offset, each, size in scratch if each == kind]:
            total = -(-total // VECTOR_BYTES) * VECTOR_BYTES
            holes.append((offset, "Q", f"{kind}_address + {self._name(total)}"))
            total += size
        allocate = self._bytes_allocator(total)
        if kind == "work":
            self._lines.append(f"work, work_address = {self._name(allocate)}()")
        else:
            zeroed = partial(_semaphores if kind == "semaphore" else _profile, self._device, total, allocate)
            self._lines.append(f"{kind}, {kind}_address = {self._name(zeroed)}(stream)")
        return total

    def _packing(self, packed: bytes, holes: list[tuple[int, str, str]]) -> str:
        """One call that writes all parameters: (offset, struct code, expression) holes, and known bytes between."""
        codes, values, end = ["<"], [], 0
        for offset, code, value in [*sorted(holes), (len(packed), "", "")]:
            if offset > end:
                codes.append(f"{offset - end}s")
                values.append(self._name(packed[end:offset]))
            codes.append(code)
            values.append(value)
            end = offset + struct.calcsize(f"<{code}")
        return f"{self._name(struct.Struct(''.join(codes)).pack_into)}(parameters[0], 0, {', '.join(values)})"

    def finish(self) -> Runner:
        self._lines.append(f"return [{', '.join(self._arrays[tensor] for tensor in self._results)}]")
        source = "\n    ".join(["def launch(addresses, scalars, keep):", *self._lines])
        # Each function gets its own code object, because Python specialises one for the globals it last ran with.
        self._names["launch"] = launch = FunctionType(_compile(source).replace(), self._names)
        return launch


def _scalar(position: int, dtype: DType) -> tuple[str, str]:
    if dtype.name in _STRUCT_CODES:
        return _STRUCT_CODES[dtype.name], f"scalars[{position}]"
    return f"{dtype.itemsize}s", f"scalars[{position}].tobytes()"


def _whole_vectors(size: int) -> int:
    return -(-max(size, 1) // VECTOR_BYTES) * VECTOR_BYTES


def _semaphores(device: Device, size: int, allocate: Allocator, stream: int) -> tuple[Any, int]:
    """A captured graph may replay on any stream, so it gets semaphores of its own and zeroes them each time."""
    address = device.semaphores(size, stream)
    return _zeroed(device, size, allocate, stream) if address is None else (None, address)


def _zeroed(device: Device, size: int, allocate: Allocator, stream: int) -> tuple[Any, int]:
    array, address = allocate()
    device.zero(address, size, stream)
    return array, address


def _profile(device: Device, size: int, allocate: Allocator, stream: int) -> tuple[Any, int]:
    if device.is_capturing(stream):
        raise DeviceError("an instrumented kernel reports after each launch, so it cannot be captured in a CUDA graph")
    return _zeroed(device, size, allocate, stream)


def _report_profile(device: Device, interface: Interface, size: int, address: int, stream: int) -> None:
    values = download(address, Layout((size // INT64.itemsize,), (1,), INT64, device=device.index), stream)
    from nvfpy.profiling import print_profile

    print_profile(interface.name, interface.watched, values)
