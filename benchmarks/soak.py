"""Whether host and device memory stay flat over very many calls and very many distinct shapes. Needs Linux."""

import json
import math
import random
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.cases import Case
from benchmarks.latency import layer_norm
from benchmarks.workers import Failed, Worker

MIB = 1 << 20
FLAT_BYTES = 8 * MIB  # The most growth in the second half of a run. The bounded caches fill up during the first.
STEPS = 10  # Memory is sampled after each.
_ROW_LENGTHS = (64, 256, 768, 1024)

Step = tuple[list[Case], int]  # Cases, and the calls with each.


def _steps(calls: int, shapes: int) -> dict[str, list[Step]]:
    def parts(total: int) -> list[tuple[int, int]]:
        return list(pairwise(total * step // STEPS for step in range(STEPS + 1)))

    cases = [layer_norm(2 + number // 4, _ROW_LENGTHS[number % 4]) for number in range(shapes)]
    random.Random(0).shuffle(cases)
    return {
        "one shape": [([layer_norm(8, 1024)], end - start) for start, end in parts(calls)],
        "distinct shapes": [(cases[start:end], 1) for start, end in parts(shapes)],
    }


class _Soak:
    def __init__(self, options) -> None:
        self.options, self.deadline = options, time.monotonic() + options.seconds
        self.steps = _steps(options.calls, options.shapes)
        self.record: dict = {"machine": {}, "results": {title: [] for title in self.steps}, "failures": []}
        self._lock = threading.Lock()

    def keep(self, found: list, value: object) -> None:
        with self._lock:
            found.append(value)
            report.save(self.record, self.options.json)

    def run(self, title: str) -> None:
        with TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            worker = Worker("nvfpy", self.options.device, Path(caches))
            try:
                self.record["machine"] = worker.ready()
                self._take_steps(worker, title)
            except Failed as error:
                self.keep(self.record["failures"], f"With {title}: {report.one_line(str(error))}")
            finally:
                worker.close(patience=0)

    def _take_steps(self, worker: Worker, title: str) -> None:
        def call(probe: str, *arguments: object):
            seconds = max(0, min(self.options.timeout, self.deadline - time.monotonic()))
            return worker.call(f"benchmarks.probes:{probe}", *arguments, self.options.device, timeout=seconds)

        calls = 0
        for cases, calls_each in self.steps[title]:
            calls += len(cases) * calls_each
            sample = {"calls": calls, **call("soak", cases, calls_each)}
            self.keep(self.record["results"][title], sample)
            report.progress(f"{title}: {calls} calls, {' and '.join(_mebibytes(sample))} MiB")
        call("check_after_soak", [cases[0] for cases, _ in self.steps[title]])


def main(arguments: Sequence[str] | None = None) -> int:
    parser = report.command_line("benchmarks.soak", __doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="with one shape")
    parser.add_argument("--shapes", type=int, default=10_000, help="with one call each")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this time, with what there is")
    parser.add_argument("--show", type=Path, metavar="FILE", help="measure nothing: print the tables of a JSON file")
    options = parser.parse_args(arguments)
    if options.show:
        print(markdown(json.loads(options.show.read_text())))
        return 0
    if min(options.calls, options.shapes) < STEPS:
        parser.error(f"--calls and --shapes must be at least {STEPS}")
    soak = _Soak(options)
    with ThreadPoolExecutor() as pool:
        list(pool.map(soak.run, soak.steps))
    print(markdown(soak.record))
    return int(bool(soak.record["failures"]) or not all(map(is_flat, soak.record["results"].values())))


def growth(samples: Sequence[dict], which: str) -> int:
    return samples[-1][which] - samples[(len(samples) - 1) // 2][which]


def is_flat(samples: Sequence[dict]) -> bool:
    return max(growth(samples, "host_bytes"), growth(samples, "device_bytes")) <= FLAT_BYTES


def _mebibytes(sample: dict) -> list[str]:
    return [f"{sample[which] / MIB:.1f}" for which in ("host_bytes", "device_bytes")]


def _verdict(samples: Sequence[dict]) -> str:
    if len(samples) < STEPS:
        return "the run did not finish"
    return "memory stays flat" if is_flat(samples) else "memory GROWS"


def markdown(record: dict) -> str:
    parts = [report.describe(record["machine"])]
    for title, samples in record["results"].items():
        rows = [[str(each["calls"]), str(each["compiles"]), *_mebibytes(each), each["counted_by"]] for each in samples]
        parts.append(f"With {title}, {_verdict(samples)}:")
        parts.append(report.table(["calls", "compiles", "host, MiB", "device, MiB", "counted by"], rows))
    return "\n\n".join([*parts, "\n".join(f"- {failure}" for failure in record["failures"])]).rstrip()


if __name__ == "__main__":
    raise SystemExit(main())
