"""A bfloat16 training step under nvfpy, PyTorch eager and Inductor: `python -m benchmarks.training`.

A step is the forward pass, the loss, the backward pass and torch's fused AdamW, which is the same for all. Each model
and contestant gets a process of its own with empty caches. Processes import and build their model side by side, and
are then measured one at a time.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.workers import environment_for

MODELS = ("gpt2", "llama")
CONTESTANTS = {
    "eager": None,
    "inductor": {"backend": "inductor"},
    "nvfpy": {"backend": "nvfpy"},
    "nvfpy-static": {"backend": "nvfpy", "options": {"static_shapes": True}},
    "inductor-graphs": {"backend": "inductor", "mode": "reduce-overhead"},
    "nvfpy-graphs": {"backend": "nvfpy", "mode": "reduce-overhead"},
}
LOSS_TOLERANCE = 0.02  # Relative to eager's, in the fifth step. Contestants draw different dropout masks.


def build(name, device):
    """The model in bfloat16 with random weights, and a batch of tokens. On the CPU both are tiny."""
    import torch
    import transformers

    tiny = device == "cpu"
    if name == "gpt2":
        sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "vocab_size": 101, "bos_token_id": 0, "eos_token_id": 0}
        config, batch = transformers.GPT2Config(**(sizes if tiny else {})), (8, 1024)
    else:  # The layers of Llama 2 7B.
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 96}
        config, batch = (
            transformers.LlamaConfig(num_hidden_layers=1 if tiny else 4, **(sizes if tiny else {})),
            (2, 2048),
        )
    config.use_cache = False
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
        model.loss_type = "ForCausalLM"  # GPT-2 would otherwise log a warning, which breaks the graph.
        return model, torch.randint(config.vocab_size, (2, 16) if tiny else batch)


def measure(name, contestant, arguments, wait_for_turn):
    import torch
    import torch._dynamo

    device = arguments.device
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    model, tokens = build(name, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def loss_of(tokens):
        return model(input_ids=tokens, labels=tokens).loss

    def step():
        optimizer.zero_grad()
        loss = forward(tokens)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def release():
        if device == "cuda":
            finish()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    forward = loss_of
    loss_of(tokens[:1, :8]).backward()  # Loading cuBLAS and the attention kernels is no compiler's doing.
    optimizer.zero_grad()
    release()
    wait_for_turn()
    step()
    release()

    start = time.perf_counter()
    if choices := CONTESTANTS[contestant]:
        if choices["backend"] == "nvfpy":  # The function works where the package is not installed.
            from nvfpy.interop.torch_backend import backend

            choices = choices | {"backend": backend}
        forward = torch.compile(loss_of, **choices)
    step()
    finish()
    result = {"cold_s": time.perf_counter() - start}
    result["loss"] = [step().item() for _ in range(3)][-1]
    steps, issuing = [], []
    for _ in range(arguments.batches):
        finish()
        start = time.perf_counter()
        step()
        issuing.append(time.perf_counter() - start)
        for _ in range(arguments.steps - 1):
            step()
        finish()
        steps.append((time.perf_counter() - start) / arguments.steps)
    result |= {"step_ms": 1e3 * statistics.median(steps), "host_ms": 1e3 * statistics.median(issuing)}
    result["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30 if device == "cuda" else 0
    result["machine"] = f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, torch {torch.__version__}"
    if nv := sys.modules.get("nvfpy"):
        result["counters"] = str(nv.stats())
    if arguments.profile:
        result["kernels"] = top_kernels(step, finish, device)[: arguments.profile]
    return result


def top_kernels(step, finish, device):
    """(milliseconds, launches, name) in one step, the longest first."""
    from torch.autograd import DeviceType
    from torch.profiler import ProfilerActivity, profile

    on_gpu = device == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as profiler:
        step()
        finish()
    events = [e for e in profiler.key_averages() if e.device_type == (DeviceType.CUDA if on_gpu else DeviceType.CPU)]
    rows = [((e.self_device_time_total if on_gpu else e.self_cpu_time_total) / 1e3, e.count, e.key) for e in events]
    return sorted(rows, reverse=True)


def _serve(pipe, environment, name, contestant, arguments):
    os.environ.update(environment)
    os.dup2(2, 1)  # Standard output is for the report.

    def wait_for_turn():
        pipe.send("ready")
        pipe.recv()

    try:
        pipe.send(measure(name, contestant, arguments, wait_for_turn))
    except Exception as error:
        traceback.print_exc()
        pipe.send({"error": f"{type(error).__name__}: {error}".splitlines()[0]})


class Entry:
    """One contestant's process for one model."""

    def __init__(self, name, contestant, arguments, caches):
        self.name, self.contestant, self.timeout = name, contestant, arguments.timeout
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        environment = environment_for(arguments.device, caches / f"{name}-{contestant}")
        self.process = context.Process(target=_serve, args=(theirs, environment, name, contestant, arguments))
        self.process.start()
        theirs.close()

    def receive(self):
        try:
            return self.pipe.recv() if self.pipe.poll(self.timeout) else {"error": f"over {self.timeout} s"}
        except EOFError:
            return {"error": "the process died"}

    def take_turn(self, state):
        if state == "ready":
            self.pipe.send("go")
            state = self.receive()
        self.process.join(1)
        self.process.kill()
        return {"model": self.name, "contestant": self.contestant} | state


def report(result, eager):
    label = f"{result['model']:6} {result['contestant']:16}"
    if "loss" in result and eager and not abs(result["loss"] - eager["loss"]) <= LOSS_TOLERANCE * max(eager["loss"], 1):
        result["error"] = f"its loss is {result['loss']:.4f} and eager's {eager['loss']:.4f}"
    if "step_ms" in result:
        figures = (result[key] for key in ("step_ms", "host_ms", "cold_s", "peak_gib", "loss"))
        print(label + "".join(f"{figure:10.2f}" for figure in figures), result.get("counters", ""))
    if "error" in result:
        print(f"{label} FAILED: {result['error']}")
    for milliseconds, launches, kernel in result.get("kernels", ()):
        print(f"    {milliseconds:8.3f} ms {launches:5} x {kernel[:110]}")
    sys.stdout.flush()


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=["eager", "inductor", "nvfpy"])
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu: tiny models on the simulator")
    parser.add_argument("--batches", type=int, default=3, help="timed batches; the median counts")
    parser.add_argument("--steps", type=int, default=5, help="steps in a batch")
    parser.add_argument("--profile", type=int, default=0, metavar="N", help="list the N kernels that take longest")
    parser.add_argument("--timeout", type=int, default=300, help="seconds for one contestant")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args(argv)
    if min(arguments.batches, arguments.steps) < 1:
        parser.error("--batches and --steps must be at least 1")

    results = []
    contestants = sorted(set(arguments.contestants), key=list(CONTESTANTS).index)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        entries = [Entry(name, each, arguments, Path(caches)) for name in arguments.models for each in contestants]
        states = [entry.receive() for entry in entries]
        print(f"{'':23}" + "".join(f"{title:>10}" for title in ("step ms", "host ms", "cold s", "peak GiB", "loss")))
        for entry, state in zip(entries, states):
            results.append(entry.take_turn(state))
            eager = [r for r in results if (r["model"], r["contestant"]) == (entry.name, "eager") and "loss" in r]
            report(results[-1], eager[0] if eager else None)
    print(*{result["machine"] for result in results if "machine" in result})
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    return int(any("error" in result for result in results))


if __name__ == "__main__":
    sys.exit(main())
