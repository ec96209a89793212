"""Speed over row lengths from 2 to 2^20, at a constant total size. It shows the cliffs between friendly shapes."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from math import isqrt
from pathlib import Path
from queue import Empty, SimpleQueue
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from benchmarks import kernels, report, workloads
from benchmarks.cases import Case
from benchmarks.report import TITLES
from benchmarks.workers import Failed, Worker

WORKLOADS = {
    "softmax": (workloads.softmax, 1, 0, 0),  # How many inputs are matrices, per-row statistics and weights.
    "layer_norm_backward": (workloads.layer_norm_backward, 2, 2, 1),
    "sum_rows": (workloads.sum_rows, 1, 0, 0),
    "sum_cols": (workloads.sum_cols, 1, 0, 0),
}
# The elements of a matrix, and the exponent of the longest row. 256 MiB of bfloat16 is several times any L2 cache.
SIZES = {"cuda": (2**27, 20), "cpu": (2**10, 6)}

_INDUCTOR = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # The workers fill the cores; they need no pools of their own.


def row_lengths(longest_exponent: int, points: int | None = None) -> list[int]:
    """Powers of two, their neighbours, and a prime halfway to the next. Fewer `points` take the kinds in turn."""

    def prime_from(start: int) -> int:
        return next(n for n in count(start) if all(n % factor for factor in range(2, isqrt(n) + 1)))

    def near(power: int) -> list[int]:
        return [power, power + 1, prime_from(power * 3 // 2), power - 1]

    longest = 2**longest_exponent
    lengths = sorted({n for exponent in range(1, longest_exponent + 1) for n in near(2**exponent) if 2 <= n <= longest})
    if points is None or points >= len(lengths):
        return lengths
    chosen = [2, longest][:points]
    for point in range(1, points - 1):
        wanted = near(2 ** round(1 + point * (longest_exponent - 1) / (points - 1)))[point % 4]
        chosen.append(min((n for n in lengths if n not in chosen), key=lambda n: abs(n - wanted)))
    return sorted(chosen)


def case_for(workload: str, length: int, elements: int) -> Case:
    fn, *inputs = WORKLOADS[workload]
    shapes = workloads._norm_inputs(max(elements // length, 1), length, *inputs)
    return Case(f"{workload}/{length}", workload, fn, tuple(shapes))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = report.command_line("benchmarks.sweep", __doc__, ["nvfpy", "inductor"])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--points", type=int, default=26, help="row lengths for each workload; 0 takes them all")
    parser.add_argument("--lengths", type=int, nargs="+", metavar="N", help="these row lengths instead")
    parser.add_argument(
        "--jobs", type=int, default=min(14, (os.cpu_count() or 1) - 2), help="processes compiling ahead"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the results, as PNG or SVG")
    parser.add_argument("--show", type=Path, metavar="FILE", help="measure nothing: take the results from a JSON file")
    options = parser.parse_args(arguments)
    if options.points < 0 or min(options.lengths or [1]) < 1:
        parser.error("--points cannot be negative, and --lengths must be positive")
    record = json.loads(options.show.read_text()) if options.show else _run(options)
    print(markdown(record))
    if options.plot:
        plot(record, options.plot)
    return kernels.exit_status(record)


def _run(options) -> dict:
    elements, longest_exponent = SIZES[options.device]
    lengths = sorted(options.lengths or row_lengths(longest_exponent, options.points or None))
    cases = [case_for(workload, length, elements) for workload in options.workloads for length in lengths]
    with TemporaryDirectory(ignore_cleanup_errors=True) as caches, ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker(name, options.device, Path(caches), **_INDUCTOR))
            for name in dict.fromkeys(options.contestants)
        }
        _compile_ahead(cases, Path(caches), options)
        return kernels.run(workers, cases, options, count_kernels=False)


def _compile_ahead(cases: Sequence[Case], caches: Path, options) -> None:
    """Fill the compilers' disk caches from many processes. What fails here is reported when it is measured."""
    tasks: SimpleQueue[tuple[str, Case]] = SimpleQueue()
    for name in (name for name in ("tuned", "inductor", "nvfpy") if name in options.contestants):
        for case in cases:
            tasks.put((name, case))

    def work(_: int) -> None:
        with Worker("eager", options.device, caches, warm_up=False, **_INDUCTOR) as worker, suppress(Empty):
            while True:
                name, case = tasks.get_nowait()
                with suppress(Failed):
                    worker.call("benchmarks.measure:first_call", name, case, options.device, timeout=options.timeout)
                report.progress(f"compiled {case.name} for {name}; {tasks.qsize()} to go")

    if (jobs := min(options.jobs, tasks.qsize())) > 0:
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(work, range(jobs)))
    # Inductor times a few launch configurations at a kernel's first call. These workers shared the GPU, so what they
    # found is dropped, and the worker that measures chooses again, alone.
    for choice in caches.rglob("*.best_config"):
        choice.unlink()


def curves(record: dict) -> dict[str, dict[str, dict[int, float]]]:
    """The share of the floor by workload, contestant and row length."""
    found: dict[str, dict[str, dict[int, float]]] = {}
    for name, results in record["results"].items():
        for case, result in results.items():
            workload, length = case.split("/")
            if result["status"] == "ok":
                found.setdefault(workload, {}).setdefault(name, {})[int(length)] = kernels.share(record, result)
    return found


def markdown(record: dict) -> str:
    columns = {
        f"{workload}, {TITLES[name]}": curve
        for workload, each in curves(record).items()
        for name, curve in each.items()
    }
    rows = [
        [str(length), *(f"{curve[length]:.0%}" if length in curve else "-" for curve in columns.values())]
        for length in sorted(set().union(*columns.values()))
    ]
    rows.append(["**geometric mean**", *(f"**{geometric_mean(curve.values()):.0%}**" for curve in columns.values())])
    parts = [report.describe(record["machine"]), "Share of the floor:", report.table(["row length", *columns], rows)]
    return "\n\n".join([*parts, "\n".join(kernels.problems(record))]).rstrip()


def plot(record: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = curves(record)
    figure = Figure(figsize=(11, 7), layout="constrained")
    for position, (workload, each) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(-(-len(panels) // 2), min(len(panels), 2), position)
        axes.axhline(100, color="0.6", linewidth=0.8, linestyle="--")
        for name, curve in each.items():
            percent = [100 * share for share in curve.values()]
            axes.plot(list(curve), percent, marker=".", label=TITLES[name], color=f"C{list(TITLES).index(name)}")
        axes.set_xscale("log", base=2)
        axes.set(title=workload.replace("_", " "), xlabel="row length", ylabel="share of the floor, %", ylim=(0, None))
        axes.grid(alpha=0.25)
        axes.legend()
    figure.suptitle(f"bfloat16 matrices of constant size. {report.describe(record['machine'])}", fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    raise SystemExit(main())
