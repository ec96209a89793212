"""Latency: the warm call, first calls with empty and with warm caches, and the cost of new shapes."""

import os
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import report, workloads
from benchmarks.cases import Case
from benchmarks.report import TITLES
from benchmarks.workers import Failed, Worker


def layer_norm(rows: int, length: int) -> Case:
    inputs = tuple(workloads._norm_inputs(rows, length, 1, 0, 2))
    return Case(f"layer_norm {rows} x {length}", "", workloads.layer_norm, inputs)


def _new_row_counts(device: str) -> list[Case]:
    """Softmax, so that nothing compiled here can serve the layer norms."""
    counts = random.Random(0).sample(range(2, 8193), 200) if device == "cuda" else [5, 7]
    return [Case("", "", workloads.softmax, (("bfloat16", (rows, 1024)),)) for rows in counts]


def _new_shapes(device: str) -> list[Case]:
    draw = random.Random(1)
    shapes = zip(draw.sample(range(16, 8193), 40), draw.sample(range(256, 8193, 64), 40), strict=True)
    return [layer_norm(*shape) for shape in (shapes if device == "cuda" else [(3, 64), (5, 96)])]


class _Run:
    """The measurements of one run. `results[contestant][what]` is missing if it failed; `failures` then says why."""

    def __init__(self, cases: Sequence[Case], options) -> None:
        self.cases, self.options, self.device = cases, options, options.device
        self.record: dict = {"machine": {}, "results": {name: {} for name in options.contestants}, "failures": []}

    def measure(self, worker: Worker, name: str, what: str, function: str, *arguments: object):
        try:
            self.record["machine"] |= worker.ready()
            return worker.call(f"benchmarks.{function}", *arguments, timeout=self.options.timeout)
        except Failed as error:
            self.record["failures"].append(f"{TITLES[name]}, {what}: {report.one_line(str(error))}")
            return None
        finally:
            report.progress(f"{name}: {what}")

    def first_calls(self, worker: Worker, name: str, cache: str) -> None:
        """The process has compiled nothing, so its first call also pays for loading the compiler."""
        found = self.record["results"][name][cache] = {}
        for title, case in (("process", layer_norm(8, 1024)), *((case.name, case) for case in self.cases)):
            found[title] = self.measure(
                worker, name, f"{cache} {case.name}", "measure:first_call", name, case, self.device
            )
        worker.close()

    def shapes(self, worker: Worker, name: str) -> None:
        for what, cases, budget in (("row counts", _new_row_counts, 8), ("shapes", _new_shapes, 30)):
            arguments = (name, cases(self.device), self.device, budget)
            self.record["results"][name][what] = self.measure(worker, name, what, "probes:new_shapes", *arguments)

    def stages(self, worker: Worker) -> None:
        self.record["results"]["nvfpy"]["stages"] = {
            case.name: self.measure(
                worker, "nvfpy", f"stages of {case.name}", "probes:compile_stages", case, self.device
            )
            for case in self.cases
        }

    def warm_call(self, worker: Worker, name: str) -> None:
        arguments = (name, layer_norm(8, 1024), self.device)
        self.record["results"][name]["warm call"] = self.measure(
            worker, name, "warm call", "probes:warm_call", *arguments
        )

    def all(self, caches: Path, stack: ExitStack) -> dict:
        def worker(name: str, folder: str, **settings) -> Worker:
            return stack.enter_context(Worker(name, self.device, caches / name / folder, **settings))

        names = list(self.record["results"])
        compilers = [name for name in names if name != "eager"]
        busy = {name: worker(name, "shapes") for name in names}
        restarted = {name: worker(name, "cases", warm_up=False) for name in compilers}
        # Compiling is mostly the host's work, so with cores to spare these run side by side.
        lanes = [partial(self.first_calls, worker(name, "cases", warm_up=False), name, "cold") for name in compilers]
        lanes += [partial(self.shapes, busy[name], name) for name in compilers]
        if "nvfpy" in names:
            lanes.append(partial(self.stages, worker("nvfpy", "stages", NVFPY_CACHE="0")))
        with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
            list(pool.map(lambda lane: lane(), lanes))
        report.save(self.record, self.options.json)
        for name in names:  # Short times need a quiet machine.
            self.warm_call(busy[name], name)
        for name in compilers:
            self.first_calls(restarted[name], name, "warm disk")
        report.save(self.record, self.options.json)
        return self.record


def main(arguments: Sequence[str] | None = None) -> int:
    parser = report.command_line("benchmarks.latency", __doc__, ["nvfpy", "eager", "xla", "inductor"])
    report.add_cases(parser)
    options = parser.parse_args(arguments)
    run = _Run(report.chosen_cases(parser, options), options)
    with TemporaryDirectory(ignore_cleanup_errors=True) as caches, ExitStack() as stack:
        record = run.all(Path(caches), stack)
    print(markdown(record))
    return int(bool(record["failures"]))


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _of_cases(times: dict) -> dict:
    return {case: seconds for case, seconds in times.items() if case != "process" and seconds is not None}


def _median_first_call(times: dict) -> str:
    return _duration(median(_of_cases(times).values())) if _of_cases(times) else "failed"


def _first_of_process(times: dict) -> str:
    return "failed" if times["process"] is None else _duration(times["process"])


def _stages(stages: dict) -> str:
    if not (found := list(_of_cases(stages).values())):
        return "failed"
    ours, theirs = (_duration(median(each[stage] for each in found)) for stage in ("python", "nvrtc"))
    return f"{ours} / {theirs}; at or under in {sum(each['python'] <= each['nvrtc'] for each in found)} of {len(found)}"


def _series(series: dict) -> str:
    times, compiles = series["seconds"], "" if series["compiles"] is None else f", {series['compiles']} compiles"
    return f"{_duration(sum(times))} for {len(times)}, median {_duration(median(times))}{compiles}"


_ROWS: list[tuple[str, str, Callable]] = [
    ("Warm call, layer norm on 8 x 1024, host time", "warm call", _duration),
    ("First call with an empty cache, median over the cases", "cold", _median_first_call),
    ("The same in a new process with a warm disk cache", "warm disk", _median_first_call),
    ("The very first call of a process, with an empty cache", "cold", _first_of_process),
    ("The same with a warm disk cache", "warm disk", _first_of_process),
    ("Python from trace to CUDA text / NVRTC, medians", "stages", _stages),
    ("New row counts at one row length", "row counts", _series),
    ("Layer-norm shapes, rows and lengths both changing", "shapes", _series),
]


def markdown(record: dict) -> str:
    def cell(found: dict, what: str, show: Callable) -> str:
        return "" if what not in found else "failed" if found[what] is None else show(found[what])

    results = record["results"]
    rows = [[title, *(cell(found, what, show) for found in results.values())] for title, what, show in _ROWS]
    parts = [report.describe(record["machine"]), report.table(["", *(TITLES[name] for name in results)], rows)]
    return "\n\n".join([*parts, "\n".join(f"- {failure}" for failure in record["failures"])]).rstrip()


if __name__ == "__main__":
    raise SystemExit(main())
