"""Runs printed CUDA on the host: compiled by g++ behind a short shim, one thread after another.

That suits kernels with no barrier or shuffle, and checks what the simulator cannot: spellings, literals and helpers.
"""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

SHIM = r"""
#include <math.h>
#include <utility>
#define __device__
#define __global__
#define __launch_bounds__(...)
static struct { unsigned x; } threadIdx, blockIdx;
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __umulhi(a, b) (unsigned)((unsigned long long)(unsigned)(a) * (b) >> 32)
#define __fdividef(a, b) ((float)(a) / (b))
#define rsqrt(x) (1 / sqrt(x))
#define rsqrtf(x) (1 / sqrtf(x))
#define erfinvf(x) (float)erfinv(x)
static double erfinv(double y) {
  if (!(fabs(y) < 1)) return fabs(y) == 1 ? y * INFINITY : NAN;
  long double x = 0;
  for (int step = 0; step < 100; step++) x -= (erfl(x) - y) * expl(x * x) * 0.886226925452758L;
  return copysign((double)x, y);
}
template <class... A, size_t... I>
void launch(void (*kernel)(A...), char* data, int* at, unsigned blocks, unsigned threads, std::index_sequence<I...>) {
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) kernel(*(A*)(data + at[I])...);
}
#define ENTRY(name, kernel, count) extern "C" void name(char* data, int* at, unsigned blocks, unsigned threads) { \
  launch(kernel, data, at, blocks, threads, std::make_index_sequence<count>()); }
#define __grid_constant__
"""


def one_element_per_thread(schedule):
    """A schedule for pointwise stages that keeps the code short."""
    blocks, threads = schedule.split(schedule.merge(*schedule.axes), 64)
    schedule.bind(blocks, "block")
    schedule.bind(threads, "thread")


class HostLibrary:
    """The kernels of several programs, from one run of the compiler."""

    def __init__(self, programs, directory):
        if not shutil.which("g++") or int(subprocess.check_output(["g++", "-dumpversion"]).split(b".")[0]) < 12:
            pytest.skip("needs g++ 12 or later, for _Float16")
        kernels = [kernel for program in programs for kernel in program.kernels]
        self.names = {kernel: f"run{number}" for number, kernel in enumerate(kernels)}
        parts = [SHIM]
        for kernel, name in self.names.items():
            parts.append(f"namespace {name}_code {{\n" + kernel.source.replace('extern "C"', "static") + "}")
            parts.append(f"ENTRY({name}, {name}_code::{kernel.name}, {len(kernel.code.interface.offsets)})")
        (directory / "kernels.cpp").write_text("\n".join(parts))
        flags = ["-std=c++17", "-O1", "-w", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC"]
        subprocess.run(["g++", *flags, "kernels.cpp", "-o", "kernels.so"], cwd=directory, check=True)
        self.library = ctypes.CDLL(str(directory / "kernels.so"))

    def run(self, program, *arrays, scalars=()):
        """The program's outputs, in order, for contiguous arrays."""
        plan = program._plan
        memory = {
            tensor: arrays[tensor.position] if tensor.role == "input" else np.zeros(tensor.shape, tensor.dtype.numpy)
            for tensor in plan.tensors
        }
        for kernel in program.kernels:
            data, offsets = bytearray(kernel.arguments.packed), kernel.code.interface.offsets
            for at, tensor in kernel.arguments.tensors:
                address = memory[tensor].ctypes.data - tensor.offset * tensor.dtype.itemsize
                data[at : at + 8] = address.to_bytes(8, "little")
            for at, position, dtype in kernel.arguments.scalars:
                data[at : at + dtype.itemsize] = np.array(scalars[position], dtype.numpy).tobytes()
            entry = getattr(self.library, self.names[kernel])
            entry(bytes(data), (ctypes.c_int * len(offsets))(*offsets), kernel.grid[0], kernel.block[0])
        return [memory[tensor] for tensor in plan.outputs]
