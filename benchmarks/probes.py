"""The measurements of host time and memory that `latency` and `soak` make in their workers."""

import gc
import os
import statistics
import time
from pathlib import Path

import torch

from benchmarks.data import check, make_inputs
from benchmarks.measure import contestant, timed
from benchmarks.torch_forms import DEDICATED


def warm_call(name, case, device):
    """Host seconds for one call. The batches are short, so the launch queue never fills."""
    player, inputs = contestant(name, device), make_inputs(case, device)
    compiled = DEDICATED[case.fn] if name == "eager" else player.prepare(case.fn)  # Eager's one op, with no wrapper.
    arguments = player.arguments(inputs)
    check(case, inputs, player.tensors(compiled(*arguments)), player.is_lenient(case.fn))
    batches, calls = (41, 200) if device == "cuda" else (1, 2)
    times = []
    for _ in range(batches):
        start = time.perf_counter()
        for _ in range(calls):
            result = compiled(*arguments)
        times.append((time.perf_counter() - start) / calls)
        player.wait(result)
    return statistics.median(times)


def new_shapes(name, cases, device, budget_seconds):
    """Call one function with each case's shapes in turn, until the budget is spent. torch.compile may go dynamic."""
    player = contestant(name, device)
    compiled, compiles_before, times = player.prepare(cases[0].fn, dynamic=None), player.compiles(), []
    for case in cases:
        inputs = make_inputs(case, device)
        arguments = player.arguments(inputs)
        result, seconds = timed(lambda: compiled(*arguments))  # noqa: B023
        check(case, inputs, player.tensors(player.wait(result)), player.is_lenient(case.fn))
        times.append(seconds)
        if sum(times) > budget_seconds:
            break
    return {"seconds": times, "compiles": None if compiles_before is None else player.compiles() - compiles_before}


def compile_stages(case, device):
    """nvfpy's seconds from the trace to CUDA text, and NVRTC's seconds for that text, in one thread."""
    from nvfpy.codegen.nvrtc import compile_cuda

    player = contestant("nvfpy", device)
    specs = [player.nv.spec(shape, dtype) for dtype, shape, *_ in case.inputs]
    jitted = player.prepare(case.fn)
    codes, ours = timed(lambda: [kernel.code for kernel in jitted.lower(*specs).kernels if kernel.source])
    _, theirs = timed(lambda: [compile_cuda.__wrapped__(code.source, code.name, code.arch) for code in codes])
    return {"python": ours, "nvrtc": theirs}


def soak(cases, calls_each, device, samples=10):
    """Call nvfpy `calls_each` times with each case's shapes. Gives the memory in use after each tenth of the calls."""
    player = contestant("nvfpy", device)
    compiled, total, done, found = player.prepare(cases[0].fn), len(cases) * calls_each, 0, []
    for case in cases:
        inputs = make_inputs(case, device)
        for _ in range(calls_each):
            result = compiled(*inputs)
            done += 1
            if done * samples >= total * (len(found) + 1):
                check(case, inputs, player.tensors(result))
                found.append({"calls": done, "compiles": player.compiles(), **_memory_in_use(device)})
    return found


def _memory_in_use(device):
    gc.collect()
    host = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    if device != "cuda":
        return {"host_bytes": host, "device_bytes": 0}
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    free, size = torch.cuda.mem_get_info()
    return {"host_bytes": host, "device_bytes": size - free}
