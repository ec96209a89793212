"""Whether host and device memory stay flat over very many calls and very many distinct shapes. Needs Linux."""

import random
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from benchmarks.latency import layer_norm
from benchmarks.workers import Failed, Worker

MIB = 1 << 20
FLAT_BYTES = 8 * MIB  # The most growth in the second half of a run. The bounded caches fill up during the first.
_ROW_LENGTHS = (64, 256, 768, 1024)


def growth(samples: Sequence[dict], which: str) -> int:
    return samples[-1][which] - samples[(len(samples) - 1) // 2][which]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = report.command_line("benchmarks.soak", __doc__)
    parser.add_argument("--calls", type=int, default=1_000_000, help="with one shape")
    parser.add_argument("--shapes", type=int, default=10_000, help="with one call each")
    options = parser.parse_args(arguments)
    if min(options.calls, options.shapes) < 1:
        parser.error("--calls and --shapes must be positive")
    shapes = [(2 + number // 4, _ROW_LENGTHS[number % 4]) for number in range(options.shapes)]
    random.Random(0).shuffle(shapes)
    runs = {
        "one shape": ([layer_norm(8, 1024)], options.calls),
        "distinct shapes": ([layer_norm(*shape) for shape in shapes], 1),
    }
    record: dict = {"results": {}}
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as caches,
        Worker("nvfpy", options.device, Path(caches)) as worker,
    ):
        try:
            record["machine"] = worker.ready()
            for title, run in runs.items():
                report.progress(title)
                samples = worker.call("benchmarks.probes:soak", *run, options.device, timeout=options.timeout)
                record["results"][title] = samples
                report.save(record, options.json)
        except Failed as error:
            raise SystemExit(f"the soak failed: {error}") from None
    print(markdown(record))
    return int(not all(map(is_flat, record["results"].values())))


def is_flat(samples: Sequence[dict]) -> bool:
    return max(growth(samples, "host_bytes"), growth(samples, "device_bytes")) <= FLAT_BYTES


def markdown(record: dict) -> str:
    parts = [report.describe(record["machine"])]
    for title, samples in record["results"].items():
        rows = [
            [
                str(each["calls"]),
                str(each["compiles"]),
                *(f"{each[k] / MIB:.1f}" for k in ("host_bytes", "device_bytes")),
            ]
            for each in samples
        ]
        parts.append(f"With {title}, memory {'stays flat' if is_flat(samples) else 'GROWS'}:")
        parts.append(report.table(["calls", "compiles", "host, MiB", "device, MiB"], rows))
    return "\n\n".join(parts)


if __name__ == "__main__":
    raise SystemExit(main())
