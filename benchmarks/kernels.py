"""Kernel speed: each case under each contestant, as a share of the floor that the memory's copy rate sets."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.cases import Case
from benchmarks.report import TITLES
from benchmarks.workers import Failed, Worker


def main(arguments: Sequence[str] | None = None) -> int:
    parser = report.command_line("benchmarks", __doc__, ["nvfpy", "eager", "xla", "inductor"])
    report.add_cases(parser)
    parser.add_argument("--show", type=Path, metavar="FILE", help="measure nothing: print the tables of a JSON file")
    parser.set_defaults(timeout=60)
    options = parser.parse_args(arguments)
    if options.show:
        print(markdown(json.loads(options.show.read_text())))
        return 0
    cases = report.chosen_cases(parser, options)
    with TemporaryDirectory(ignore_cleanup_errors=True) as caches, ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker(name, options.device, Path(caches, name)))
            for name in dict.fromkeys(options.contestants)
        }
        record = run(workers, cases, options)
    print(markdown(record))
    return exit_status(record)


def run(workers: Mapping[str, Worker], cases: Sequence[Case], options, count_kernels: bool = True) -> dict:
    """Give each contestant the GPU in turn. `record["results"][contestant][case]` is what `measure` returned."""
    record: dict = {"machine": {}, "copy_rate": None, "results": {name: {} for name in workers}}
    started = []
    report.progress(f"starting {', '.join(workers)}")
    for name, worker in workers.items():  # Setting up uses the GPU, so all of it ends before any timing.
        try:
            record["machine"] |= worker.ready()
            started.append(worker)
        except Failed as error:
            report.progress(f"{name} did not start: {error}")
    if not started:
        raise SystemExit("no contestant could start")
    record["copy_rate"] = started[0].call("benchmarks.timing:copy_rate", options.device, timeout=options.timeout)
    for name, worker in workers.items():
        counts = count_kernels
        for number, case in enumerate(cases, 1):
            result = _measure(worker, name, case, options, counts)
            if result["status"] == "failed" and counts and name != "nvfpy" and not worker.is_running():
                counts = False  # Counting a peer's kernels takes the profiler, which some machines do not survive.
                result = _measure(worker, name, case, options, counts)
            record["results"][name][case.name] = result
            report.progress(f"{name} {number}/{len(cases)} {case.name}: {_outcome(record, result)}")
            report.save(record, options.json)
        worker.close()
    return record


def _measure(worker: Worker, name: str, case: Case, options, count_kernels: bool) -> dict:
    try:
        arguments = (name, case, options.device, count_kernels)
        return worker.call("benchmarks.measure:measure", *arguments, timeout=options.timeout)
    except Failed as error:
        return {"status": "failed", "reason": str(error)}


def exit_status(record: dict) -> int:
    """1 if any result was wrong, or if nvfpy failed other than by refusing a case."""
    found = [(name, each["status"]) for name, results in record["results"].items() for each in results.values()]
    return int(any(status == "wrong" or (name, status) == ("nvfpy", "failed") for name, status in found))


def share(record: dict, result: dict) -> float:
    return result["bytes"] / record["copy_rate"] / result["seconds"]


def _outcome(record: dict, result: dict) -> str:
    if result["status"] != "ok":
        return f"{result['status']}: {report.one_line(result['reason'])}"
    return f"{share(record, result):.1%}, {result['seconds'] * 1e6:.0f} µs"


def problems(record: dict) -> list[str]:
    """A list item for each reason why a contestant has no figure for some cases."""
    cases: dict[tuple[str, str, str], list[str]] = {}
    for name, results in record["results"].items():
        for case, result in results.items():
            if result["status"] != "ok":
                cases.setdefault((TITLES[name], result["status"], report.one_line(result["reason"])), []).append(case)
    return [f"- {title}, {status}: {', '.join(names)}. {why}" for (title, status, why), names in cases.items()]


def markdown(record: dict) -> str:
    results = record["results"]
    cases = list(dict.fromkeys(case for each in results.values() for case in each))
    timed = {name: {case: r for case, r in each.items() if r["status"] == "ok"} for name, each in results.items()}
    titles = [TITLES[name] for name in results]

    def cells(case: str, show: Callable[[dict], str]) -> list[str]:
        found = [each.get(case, {"status": "not run"}) for each in results.values()]
        return [show(result) if result["status"] == "ok" else result["status"] for result in found]

    def floor(case: str) -> str:
        moved = [each[case]["bytes"] for each in timed.values() if case in each]
        return f"{moved[0] / record['copy_rate'] * 1e6:.0f}" if moved else "-"

    speed = [[case, floor(case), *cells(case, lambda result: f"{share(record, result):.0%}")] for case in cases]
    parts = [
        f"{report.describe(record['machine'])} Copy rate {record['copy_rate'] / 1e12:.3g} TB/s.",
        "Share of the floor:",
        report.table(["case", "floor, µs", *titles], speed + _summary(record, timed)),
        "Kernels / device memory beyond inputs and outputs / first call with empty caches:",
        report.table(["case", *titles], [[case, *cells(case, _costs)] for case in cases]),
        "\n".join(problems(record)),
    ]
    return "\n\n".join(part for part in parts if part)


def _costs(result: dict) -> str:
    extra = "-" if result["extra_bytes"] is None else f"{result['extra_bytes'] / result['bytes']:.1%}"
    return f"{result['kernels'] or '-'} / {extra} / {result['first_call_seconds']:.2f} s"


def _summary(record: dict, timed: dict[str, dict[str, dict]]) -> list[list[str]]:
    ours = timed.get("nvfpy", {})

    def shares(results: dict) -> list[float]:
        return [share(record, result) for result in results.values()]

    def speedups(results: dict) -> list[float]:
        shared = results.keys() & ours.keys() if results is not ours else ()
        return [results[case]["seconds"] / ours[case]["seconds"] for case in shared]

    def first_calls(results: dict) -> list[float]:
        return [result["first_call_seconds"] for result in results.values()]

    rows = [
        ("**geometric mean**", shares, lambda values: f"**{geometric_mean(values):.1%}**"),
        ("cases under 80%", shares, lambda values: f"{sum(value < 0.8 for value in values)} of {len(values)}"),
        ("nvfpy's speed-up, geometric mean", speedups, lambda values: f"{geometric_mean(values):.2f}x"),
        ("cases where nvfpy is over 3% slower", speedups, lambda values: str(sum(1 / v > 1.03 for v in values))),
        ("median first call, s", first_calls, lambda values: f"{median(values):.2f}"),
    ]
    found = [(title, [values(each) for each in timed.values()], show) for title, values, show in rows]
    return [[title, "", *(show(each) if each else "" for each in lists)] for title, lists, show in found if any(lists)]
