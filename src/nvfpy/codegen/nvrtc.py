"""Compiles CUDA C++ with NVRTC, which needs no GPU."""

import re
from typing import Any

from attrs import frozen

from nvfpy.counters import COUNTERS
from nvfpy.errors import CompileError

# FMAs are chosen on the graph. NVRTC's own cache would load the driver, and drops the resource report on a hit.
OPTIONS = ("--std=c++17", "--fmad=false", "--minimal", "--no-cache", "--ptxas-options=-v")


@frozen
class Binary:
    cubin: bytes
    ptx: str
    registers: int
    spill_bytes: int


def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise CompileError(f"NVRTC cannot be loaded ({error}); install cuda-python and nvidia-cuda-nvrtc") from error
    return nvrtc


def _fetch(nvrtc: Any, what: str, program: Any) -> bytes:
    _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
    data = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{what}")(program, data)
    return bytes(data)


def compile_cuda(source: str, name: str, arch: str) -> Binary:
    nvrtc = _bindings()
    options = [option.encode() for option in (f"--gpu-architecture={arch}", *OPTIONS)]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), f"{name}.cu".encode(), 0, [], [])
    try:
        COUNTERS.compiles += 1
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _fetch(nvrtc, "ProgramLog", program).rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"NVRTC could not compile {name} for {arch}:\n{log}")
        cubin, ptx = _fetch(nvrtc, "CUBIN", program), _fetch(nvrtc, "PTX", program).rstrip(b"\0").decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    registers = max(map(int, re.findall(r"Used (\d+) registers", log)), default=0)
    return Binary(cubin, ptx, registers, sum(map(int, re.findall(r"(\d+) bytes spill stores", log))))
