"""Writes the lines that enqueue one launch or library call, with its scratch memory and its parameters."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

from nvfpy.codegen.interface import TENSOR_MAP_BYTES, Interface
from nvfpy.compiler.plan import Kernel, LibraryCall
from nvfpy.counters import COUNTERS
from nvfpy.dtypes import INT64, UINT8, DType
from nvfpy.errors import DeviceError
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.profiling import print_profile
from nvfpy.runtime.device import Device
from nvfpy.runtime.device_array import download
from nvfpy.runtime.driver import cuda, failure
from nvfpy.runtime.layout import Layout
from nvfpy.runtime.libraries import Library
from nvfpy.runtime.libraries.base import Allocator
from nvfpy.runtime.memory import whole_vectors
from nvfpy.runtime.routines import prepare
from nvfpy.runtime.tensor_maps import encoder
from nvfpy.runtime.timing import timed
from nvfpy.runtime.writer import FunctionWriter
from nvfpy.segment.tensors import Tensor

_STRUCT_CODES = {
    "bool": "?",
    **{"int8": "b", "int16": "h", "int32": "i", "int64": "q", "uint8": "B", "uint16": "H", "uint32": "I"},
    **{"uint64": "Q", "float16": "e", "float32": "f", "float64": "d"},
}


class StepWriter(FunctionWriter):
    """The function must define `stream`, `scalars` and `intervals`. `_addresses` has an expression for each tensor."""

    def __init__(self, name: str, parameters: str, library: Library, device: Device, **names: Any) -> None:
        super().__init__(name, parameters, device=device, timed=timed, failure=failure, counters=COUNTERS, **names)
        self._library, self._device = library, device
        self._addresses: dict[Tensor, str] = {}

    def add_leaf(self, step: Kernel | LibraryCall) -> None:
        self._add_launch(step) if isinstance(step, Kernel) else self._add_library_call(step)

    def _bytes_allocator(self, size: int) -> Allocator:
        return self._library.allocator(Layout((whole_vectors(size),), (1,), UINT8, 0, self._device.index), self._device)

    def _scratch_memory(self, kind: str, size: int) -> str:
        """An expression for the memory and its address."""
        allocate = self._bytes_allocator(size)
        if kind == "work":
            return f"{self.name(allocate)}()"
        zeroed = partial(_semaphores if kind == "semaphore" else _profile, self._device, size, allocate)
        return f"{self.name(zeroed)}(stream)"

    def _add_library_call(self, call: LibraryCall) -> None:
        if not self._device.gpu.has_math_libraries:
            raise DeviceError(
                f"{call.node.routine.name}, called at {call.node.origin}, needs NVIDIA's math libraries, so it cannot "
                f"run on {self._device.gpu.arch}; call torch or CuPy for it, outside the jitted function"
            )
        run, workspace_bytes = prepare(call.node.routine, self._device)
        addresses = ", ".join(self._addresses[tensor] for tensor in call.tensors)
        allocation = self._scratch_memory("work", workspace_bytes) if workspace_bytes else "None, 0"
        if call.node.routine.waits:
            self.lines.append(f"{self.name(partial(_refuse_capture, call, self._device))}(stream)")
        enqueue = f"{self.name(run)}(stream, work_address, {addresses})"
        self.lines += [f"work, work_address = {allocation}", *timed_on_request(enqueue), "del work"]

    def _add_launch(self, kernel: Kernel) -> None:
        arguments, interface = kernel.arguments, kernel.code.interface
        holes = [(offset, "Q", self._addresses[tensor]) for offset, tensor in arguments.tensors]
        holes += [(offset, *_scalar(position, dtype)) for offset, position, dtype in arguments.scalars]
        for offset, tensor, tiling in arguments.maps:
            encoded = f"{self.name(encoder(tiling))}({self._addresses[tensor]})"
            holes.append((offset, f"{TENSOR_MAP_BYTES}s", encoded))
        kinds = sorted({kind for _, kind, _ in arguments.scratch})
        scratch = {kind: self._scratch(arguments.scratch, kind, holes) for kind in kinds}
        function = self._device.load(kernel.code.binary.image, interface)
        spare, blocks, threads = self.name(function.spare), self.name(arguments.blocks), self.name(interface.threads)
        sizes = f"{self.name(function.handle)}, {blocks}, 1, 1, {threads}, 1, 1, {self.name(interface.shared_bytes)}"
        if interface.cooperative:
            launch = f"{self.name(cuda().cuLaunchCooperativeKernel)}({sizes}, stream, parameters[1])"
        else:
            launch = f"{self.name(cuda().cuLaunchKernel)}({sizes}, stream, parameters[1], 0)"
        if arguments.blocks:
            self.lines += [
                "try:",
                f"    parameters = {spare}.pop()",
                "except IndexError:",
                f"    parameters = {self.name(function.new_parameters)}()",
                self._packing(arguments.packed, holes),
                *timed_on_request(f"(status,) = {launch}"),
                f"{spare}.append(parameters)",
                "if status:",
                f"    raise failure(status, {self.name(f'launching {kernel.name}')})",
                "counters.launches += 1",
            ]
        if "profile" in scratch:
            report = partial(_report_profile, self._device, interface, scratch["profile"])
            self.lines.append(f"{self.name(report)}(profile_address, stream)")
        self.lines += [f"del {kind}" for kind in scratch]

    def _scratch(self, scratch: Sequence[tuple[int, str, int]], kind: str, holes: list[tuple[int, str, str]]) -> int:
        """One allocation holds all of a launch's scratch memory of one kind. Gives the bytes that it uses."""
        total = 0
        for offset, size in [(offset, size) for offset, each, size in scratch if each == kind]:
            total = -(-total // VECTOR_BYTES) * VECTOR_BYTES
            holes.append((offset, "Q", f"{kind}_address + {self.name(total)}"))
            total += size
        self.lines.append(f"{kind}, {kind}_address = {self._scratch_memory(kind, total)}")
        return total

    def _packing(self, packed: bytes, holes: list[tuple[int, str, str]]) -> str:
        """One `pack_into` for all parameters. `holes` are (offset, struct code, expression); the rest is `packed`."""
        codes, values, end = ["<"], [], 0
        for offset, code, value in [*sorted(holes), (len(packed), "", "")]:
            if offset > end:
                codes.append(f"{offset - end}s")
                values.append(self.name(packed[end:offset]))
            codes.append(code)
            values.append(value)
            end = offset + struct.calcsize(f"<{code}")
        return f"{self.name(struct.Struct(''.join(codes)).pack_into)}(parameters[0], 0, {', '.join(values)})"


def timed_on_request(line: str) -> list[str]:
    return [
        "if intervals is None:",
        f"    {line}",
        "else:",
        "    with timed(intervals, device, stream):",
        f"        {line}",
    ]


def _refuse_capture(call: LibraryCall, device: Device, stream: int) -> None:
    if device.is_capturing(stream):
        raise DeviceError(
            f"{call.node.routine.name}, called at {call.node.origin}, waits for the GPU, so it cannot be captured in a "
            "CUDA graph; call it outside the capture"
        )


def _scalar(position: int, dtype: DType) -> tuple[str, str]:
    if dtype.name in _STRUCT_CODES:
        return _STRUCT_CODES[dtype.name], f"scalars[{position}]"
    return f"{dtype.itemsize}s", f"scalars[{position}].tobytes()"


def _semaphores(device: Device, size: int, allocate: Allocator, stream: int) -> tuple[Any, int]:
    address = device.semaphores.address(size, stream)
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
    print_profile(interface.name, interface.watched, values)
