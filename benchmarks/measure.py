"""One contestant on one case, in this process. The commands call these functions in their workers.

A tuning script needs no more than:

    rate = timing.copy_rate()
    result = measure("nvfpy", CASES["softmax_4k"])
    share = result["bytes"] / rate / result["seconds"]
"""

import platform
import time
from functools import cache

import torch

from benchmarks import timing
from benchmarks.cases import Case
from benchmarks.contestants import CONTESTANTS
from benchmarks.data import WrongResult, check, make_inputs, total_bytes


@cache
def contestant(name, device="cuda"):
    return CONTESTANTS[name](device)


def _unrelated(xp, x):
    return xp.sum(xp.tanh(x), axis=-1)


def start(name, device, warm_up=True):
    """Import and initialise. With `warm_up`, also pay what a compiler pays once per process. Describes the machine."""
    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("torch finds no GPU; `--device cpu` tries the benchmark out without one")
    torch.ones(1, device=device).item()
    machine = {"device": torch.cuda.get_device_name() if device == "cuda" else "CPU, at reduced sizes"}
    player = contestant(name, device)
    if not warm_up:
        return machine
    first_call(name, Case("warm_up", "", _unrelated, (("float32", (24, 40)),)), device)
    return machine | {"Python": platform.python_version()} | player.versions()


def is_usable():
    """False once a faulting kernel has ruined this process's CUDA context."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def first_call(name, case, device="cuda"):
    """Seconds until the first result is there."""
    player = contestant(name, device)
    compiled, arguments = player.prepare(case.fn), player.arguments(make_inputs(case, device))
    return timed(lambda: player.wait(compiled(*arguments)))[1]


def measure(name, case, device="cuda", count_kernels=True):
    """Compile, check, then time. A "status" of "wrong" or "refused", rather than "ok", comes with a "reason"."""
    player, inputs = contestant(name, device), make_inputs(case, device)
    compiled, arguments = player.prepare(case.fn), player.arguments(inputs)
    held = player.held_bytes()
    try:
        first, first_seconds = timed(lambda: player.wait(compiled(*arguments)))
    except player.refusals as error:
        return {"status": "refused", "reason": f"{type(error).__name__}: {error}"}
    # The first result is alive and the check comes later, so this one cannot land on memory that holds the answer.
    result, extra_bytes = player.warm_call(compiled, arguments, held)
    outputs = player.tensors(result)
    try:
        check(case, inputs, outputs, player.is_lenient(case.fn))
    except WrongResult as error:
        return {"status": "wrong", "reason": str(error)}
    moved = total_bytes(inputs) + total_bytes(outputs)
    del first, result, outputs
    batches, calls = (timing.BATCHES, timing.CALLS) if device == "cuda" else (1, 2)
    return {
        "status": "ok",
        "seconds": timing.seconds_per_call(lambda: compiled(*arguments), player.batch, batches, calls),
        "bytes": moved,
        "extra_bytes": extra_bytes,
        "first_call_seconds": first_seconds,
        "kernels": _kernel_count(player, lambda: compiled(*arguments)) if count_kernels else None,
    }


def _kernel_count(player, call):
    try:
        return player.kernel_count(call)
    except RuntimeError:  # The profiler is off limits on some machines. That should not cost the timing.
        return None
