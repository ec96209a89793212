"""One contestant's side of the training benchmark. It runs in a process of its own."""

import statistics
import sys
import time

import torch
import torch._dynamo
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from benchmarks.training_models import build


class Trainer:
    def __init__(self, name, device, layers):
        self.on_gpu = device == "cuda"
        model, self.batch = build(name, device, layers)
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        self.loss_of = lambda batch: model(**batch).loss

    def step(self):
        loss = self.loss_of(self.batch)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def finish(self):
        if self.on_gpu:
            torch.cuda.synchronize()

    def release(self):
        """Leaves the memory of activations to the other processes."""
        if self.on_gpu:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def warm_up(self):
        """Loading cuBLAS and the attention kernels, and making the optimizer's state, are no compiler's doing."""
        self.step()
        return {}

    def first_step(self, choices):
        if not self.optimizer.state:
            self.warm_up()
            self.release()
        start = time.perf_counter()
        if choices:
            if choices["backend"] == "nvfpy":  # The function works where the package is not installed.
                from nvfpy.interop.torch_backend import backend

                choices = choices | {"backend": backend}
            self.loss_of = torch.compile(self.loss_of, **choices)
        self.step()
        self.finish()
        result = {"cold_s": time.perf_counter() - start}
        if choices:
            times = torch._dynamo.utils.compilation_time_metrics
            result["phases_s"] = {name: round(sum(each), 2) for name, each in times.items() if sum(each) >= 0.2}
        return result

    def time_steps(self, batches, steps):
        loss = [self.step().item() for _ in range(3)][-1]
        totals, issuing = [], []
        for _ in range(batches):
            self.finish()
            start = time.perf_counter()
            self.step()
            issuing.append(time.perf_counter() - start)
            for _ in range(steps - 1):
                self.step()
            self.finish()
            totals.append((time.perf_counter() - start) / steps)
        return {
            "step_ms": 1e3 * statistics.median(totals),
            "host_ms": 1e3 * statistics.median(issuing),
            "peak_gib": torch.cuda.max_memory_allocated() / 2**30 if self.on_gpu else 0,
            "loss": loss,
            "machine": f"{torch.cuda.get_device_name() if self.on_gpu else 'CPU'}, torch {torch.__version__}",
            "counters": str(sys.modules["nvfpy"].stats()) if "nvfpy" in sys.modules else "",
        }

    def list_kernels(self):
        """(microseconds, name) of each launch in one step, in order. On the CPU, torch's ops stand in for kernels."""
        # A kernel's time includes any slice that the GPU gives to another process, so the median step counts.
        return sorted((self._profile() for _ in range(3)), key=lambda step: step["gpu_ms"])[1]

    def _profile(self):
        self.finish()
        with profile(activities=[ProfilerActivity.CUDA if self.on_gpu else ProfilerActivity.CPU]) as profiler:
            self.step()
            self.finish()
        kind = DeviceType.CUDA if self.on_gpu else DeviceType.CPU
        events = sorted((e for e in profiler.events() if e.device_type == kind), key=lambda e: e.time_range.start)
        launches = [(round(e.time_range.elapsed_us(), 1), e.name[:160]) for e in events if not e.is_user_annotation]
        return {"launches": launches, "gpu_ms": sum(duration for duration, _ in launches) / 1e3}
