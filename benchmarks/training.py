"""A bfloat16 training step under nvfpy, PyTorch eager and Inductor: `python -m benchmarks.training`.

A step is the forward pass, the loss, the backward pass and torch's fused AdamW, which is the same for all. Each model
and contestant gets a process of its own with empty caches. They take their first steps side by side, unless told
otherwise. Once all have, the warm steps are timed one process at a time. A step's GPU time is the sum of its kernels'
times, which leaves out the waits for the host that a shallow model has.
"""

import argparse
import compileall
import importlib.util
import json
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path

from benchmarks.workers import environment_for

MODELS = ("gpt2", "llama", "bert", "t5", "qwen-moe", "whisper", "vit", "convnext", "resnet", "swin")
CONTESTANTS = {
    "eager": None,
    "inductor": {"backend": "inductor"},
    "nvfpy": {"backend": "nvfpy"},
    "nvfpy-static": {"backend": "nvfpy", "options": {"static_shapes": True}},
    "inductor-graphs": {"backend": "inductor", "mode": "reduce-overhead"},
    "nvfpy-graphs": {"backend": "nvfpy", "mode": "reduce-overhead"},
}
COLUMNS = {
    "gpu_ms": "GPU ms",
    "step_ms": "step ms",
    "host_ms": "host ms",
    "cold_s": "cold s",
    "peak_gib": "peak GiB",
    "loss": "loss",
}
LOSS_TOLERANCE = 0.02  # Relative to eager's, in the fifth step. Contestants draw different dropout masks.
TIMING_SECONDS = 4  # Of the time limit, this much for each process is kept for its warm steps.


def _serve(pipe, environment, *setting):
    os.environ.update(environment)
    os.dup2(2, 1)  # Standard output is for the report.
    try:
        from benchmarks.training_step import Trainer

        trainer = Trainer(*setting)
        while True:
            method, arguments = pipe.recv()
            answer = getattr(trainer, method)(*arguments)
            trainer.release()
            pipe.send(answer)
    except Exception as error:
        traceback.print_exc()
        pipe.send({"error": f"{type(error).__name__}: {error}".splitlines()[0]})


class Entry:
    """One contestant's process for one model, and what it has measured."""

    def __init__(self, model, contestant, device, layers, caches):
        self.model, self.contestant = model, contestant
        self.result = {"model": model, "contestant": contestant}
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        environment = environment_for(device, caches / f"{model}-{contestant}")
        self.process = context.Process(target=_serve, args=(theirs, environment, model, device, layers))
        self.process.start()
        theirs.close()

    def __str__(self):
        return f"{self.model:8} {self.contestant:16}"

    def send(self, method, arguments):
        try:
            self.pipe.send((method, (CONTESTANTS[self.contestant],) if method == "first_step" else arguments))
        except OSError:
            self.process.kill()  # The next `receive` reports it.

    def receive(self):
        try:
            self.result |= self.pipe.recv()
        except (EOFError, OSError):
            self.result["error"] = "the process died"


class Contest:
    def __init__(self, entries, path):
        self.entries, self.path, self.start = entries, path, time.monotonic()

    def elapsed(self):
        return time.monotonic() - self.start

    def ask(self, entries, method, *arguments, until):
        """Has these processes do one thing at the same time. Those that fail, or take too long, drop out."""
        waiting, asked = {entry.pipe: entry for entry in entries if "error" not in entry.result}, self.elapsed()
        for entry in waiting.values():
            entry.send(method, arguments)
        while waiting:
            ready = wait(list(waiting), max(until - self.elapsed(), 0))
            for entry in [waiting.pop(pipe) for pipe in ready or list(waiting)]:
                if ready:
                    entry.receive()
                else:
                    entry.result["error"] = f"the time limit ended {method} after {self.elapsed() - asked:.1f} s"
                if "error" in entry.result:
                    entry.process.kill()
                self.record(entry, method)

    def record(self, entry, method):
        figures = [f"{title} {entry.result[key]:.2f}" for key, title in COLUMNS.items() if key in entry.result]
        news = entry.result.get("error") or ", ".join(figures)
        print(f"[{self.elapsed():5.1f} s] {entry} {method:12} {news}", file=sys.stderr, flush=True)
        self.save()

    def save(self):
        if self.path:
            self.path.write_text(json.dumps([entry.result for entry in self.entries]))

    def run(self, options):
        limit = options.limit
        timing_starts = limit - TIMING_SECONDS * len(self.entries)
        compilers = [entry for entry in self.entries if CONTESTANTS[entry.contestant]]
        if options.one_at_a_time:
            for entry in self.entries:
                self.ask([entry], "first_step", until=timing_starts)
        else:
            # Eager warms up later, while the others are capturing: all the activations would not fit at once.
            self.ask(compilers, "warm_up", until=timing_starts)
            self.ask(self.entries, "first_step", until=timing_starts)
        for entry in self.entries:
            self.ask([entry], "time_steps", options.batches, options.steps, until=limit)
            self.ask([entry], "list_kernels", until=limit)
        check_losses([entry.result for entry in self.entries])
        self.save()
        print_table(self.entries)
        print_means([entry.result for entry in self.entries])
        for entry in compilers if options.profile else ():
            if "launches" in entry.result:
                print_profile(entry, options.profile)


def check_losses(results):
    eager = {each["model"]: each["loss"] for each in results if each["contestant"] == "eager" and "loss" in each}
    for result in results:
        if "loss" in result and (expected := eager.get(result["model"])) is not None:
            is_close = math.isclose(result["loss"], expected, rel_tol=LOSS_TOLERANCE, abs_tol=LOSS_TOLERANCE)
            result |= {} if is_close else {"wrong": f"its loss is {result['loss']:.4f} and eager's {expected:.4f}"}


def print_table(entries):
    print(f"{'':25}" + "".join(f"{title:>10}" for title in COLUMNS.values()))
    for entry in entries:
        result = entry.result
        figures = "".join(f"{result[key]:10.2f}" if key in result else f"{'-':>10}" for key in COLUMNS)
        fault = result.get("error") or result.get("wrong")
        print(f"{entry}{figures}", f"FAILED: {fault}" if fault else result.get("counters", ""))
    print(*{entry.result["machine"] for entry in entries if "machine" in entry.result}, flush=True)


def print_means(results):
    """Compares each contestant with Inductor, over the models that both trained correctly."""
    good = [each for each in results if "gpu_ms" in each and not each.keys() & {"error", "wrong"}]
    peers = {each["model"]: each for each in good if each["contestant"] == "inductor"}
    for contestant in CONTESTANTS:
        own = {each["model"]: each for each in good if each["contestant"] == contestant and each["model"] in peers}
        if own and contestant != "inductor":
            speeds = {model: peers[model]["gpu_ms"] / each["gpu_ms"] for model, each in own.items()}
            print(f"{contestant} over Inductor, speed on the GPU: {_summary(speeds)}")
            if all(each["peak_gib"] for each in own.values()):
                peaks = {model: each["peak_gib"] / peers[model]["peak_gib"] for model, each in own.items()}
                print(f"{contestant} over Inductor, peak memory: {_summary(peaks)}")
    sys.stdout.flush()


def _summary(ratios):
    each = ", ".join(f"{model} {ratio:.2f}" for model, ratio in ratios.items())
    return f"geometric mean {statistics.geometric_mean(ratios.values()):.3f} ({each})"


def print_profile(entry, count):
    microseconds, launches = Counter(), Counter()
    for duration, name in entry.result.get("launches", ()):
        microseconds[name] += duration
        launches[name] += 1
    generated = sum(total for name, total in microseconds.items() if name.startswith(("nvfpy_", "triton_")))
    totals = f"{launches.total()} launches take {microseconds.total() / 1e3:.2f} ms"
    print(f"\n{entry} {totals}, of which its own kernels take {generated / 1e3:.2f} ms")
    for name, total in microseconds.most_common(count):
        print(f"  {total / 1e3:8.3f} ms {launches[name]:4} x {name[:90]}")
    sys.stdout.flush()


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS[:2])
    parser.add_argument("--layers", type=int, metavar="N", help="at most this many in each stack or stage")
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=["eager", "inductor", "nvfpy"])
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu: tiny models on the simulator")
    parser.add_argument("--batches", type=int, default=3, help="timed batches; the median counts")
    parser.add_argument("--steps", type=int, default=5, help="steps in a batch")
    parser.add_argument("--one-at-a-time", action="store_true", help="for few cores or little GPU memory")
    parser.add_argument("--profile", type=int, default=0, metavar="N", help="list the N kernels that take longest")
    parser.add_argument("--limit", type=float, default=900, help="seconds for the whole run")
    parser.add_argument("--json", type=Path, help="also write the results to this file, as they come")
    options = parser.parse_args(argv)
    if min(options.batches, options.steps, 1 if options.layers is None else options.layers) < 1:
        parser.error("--batches, --steps and --layers must be at least 1")
    if (package := importlib.util.find_spec("nvfpy")) is None:
        parser.error("nvfpy is not installed; in a checkout, set PYTHONPATH=src")
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)

    pairs = [(model, each) for model in MODELS for each in CONTESTANTS]
    pairs = [(model, each) for model, each in pairs if model in options.models and each in options.contestants]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        entries = [
            Entry(model, contestant, options.device, options.layers, Path(caches)) for model, contestant in pairs
        ]
        try:
            contest = Contest(entries, options.json)
            compileall.compile_dir(Path(package.origin).parent, quiet=2)  # As installing does, and torch's has had.
            contest.run(options)
        finally:
            for entry in entries:
                entry.process.kill()
    return int(any(entry.result.keys() & {"error", "wrong"} for entry in entries))


if __name__ == "__main__":
    sys.exit(main())
