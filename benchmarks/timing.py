"""Timing on the device, and the copy rate that sets a case's floor."""

import statistics
import time

import torch

BATCHES, CALLS = 7, 20
SLOW_SECONDS = 0.02  # A call this slow is timed alone: batching would add only waiting.
COPY_BYTES = {"cuda": 512 << 20, "cpu": 8 << 20}


def batch_on_stream(call, count):
    """Seconds for `count` calls on torch's CUDA stream. One more call goes ahead, so the GPU is busy at the start."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    call()
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def batch_on_host(call, count):
    """Seconds for `count` calls that finish before they return."""
    start = time.perf_counter()
    for _ in range(count):
        call()
    return time.perf_counter() - start


def seconds_per_call(call, batch=batch_on_stream, batches=BATCHES, calls=CALLS):
    """The median over batches of back-to-back calls, after a warm-up."""
    if batch(call, 2) / 2 > SLOW_SECONDS:
        batches, calls = min(batches, 3), 1
    return statistics.median(batch(call, calls) / calls for _ in range(batches))


def copy_rate(device="cuda"):
    """Bytes per second of a copy within the device, counting both reads and writes."""
    source = torch.rand(COPY_BYTES[device] // 4, device=device)
    target = torch.empty_like(source)
    batch = batch_on_stream if device == "cuda" else batch_on_host
    batch(
        lambda: target.copy_(source), 200 if device == "cuda" else 1
    )  # An idle GPU needs a moment to raise its clocks.
    return 2 * source.nbytes / seconds_per_call(lambda: target.copy_(source), batch)
