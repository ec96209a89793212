"""Random shapes, layouts and compositions beside eager PyTorch. It finds the cliffs that nobody thought of."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import torch

import nvfpy as nv
from benchmarks import one_process, report, timing
from benchmarks.contestants import from_numpy
from benchmarks.drawn_cases import draw

EXPONENTS = {"cuda": (15, 25), "cpu": (6, 10)}
TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 1e-4, "float64": 1e-11}
FLOOR_FROM_US = 10  # A shorter floor says more about the launch and the L2 cache than about the kernel.
LISTED = 15


def check(program, inputs, got, eager):
    """Against float64, a result may be a few times as far off as unfused eager's, plus one rounding of the largest."""
    assert (got.shape, got.dtype) == (eager.shape, eager.dtype), f"wrong result: {got.dtype}{list(got.shape)}"
    if program.is_exact:
        assert torch.equal(got, eager), f"wrong result: {(got != eager).sum()} of {got.numel()} elements differ"
        return
    exact = program.in_torch(widened=True)(*(each.double() if each.is_floating_point() else each for each in inputs))
    eager = program.in_torch(unfused=True)(*inputs)
    in_range = eager.isfinite()  # float16 may overflow.
    error, eager_error, largest = (
        torch.where(in_range, each, 0).abs().max().item() for each in (got - exact, eager - exact, exact)
    )
    allowed = 4 * eager_error + max(TOLERANCES.get(dtype, 0) for dtype in program.dtypes) * largest
    assert error <= allowed, f"wrong result: off by {error:.3g}, where {allowed:.3g} is allowed"


def measure(program, device, copy_rate):
    inputs = [each.make(device) for each in program.inputs]
    ours, eager = nv.jit(program.in_numpy(), device=None if device == "cuda" else "sim"), program.in_torch()
    launches = nv.stats().launches
    got = ours(*inputs) if device == "cuda" else from_numpy(ours(*inputs))
    kernels = nv.stats().launches - launches
    check(program, inputs, got, eager(*inputs))
    seconds = timing.replay_seconds if device == "cuda" else lambda call: timing.batch_on_host(call, 1)
    return {
        "kernels": kernels,
        "us": 1e6 * seconds(lambda: ours(*inputs)),
        "eager_us": 1e6 * seconds(lambda: eager(*inputs)),
        "floor_us": 1e6 * sum(each.nbytes for each in (*inputs, got)) / copy_rate,
    }


def loses_to_eager(row):
    return row["us"] > max(1.1 * row["eager_us"], row["eager_us"] + 1)


def markdown(record):
    def listing(rows):
        cells = [
            [str(row["number"]), *(f"{row[key]:.1f}" for key in ("us", "eager_us", "floor_us")), str(row["kernels"])]
            + [f"`{row['program']}`"]
            for row in rows[:LISTED]
        ]
        return report.table(["case", "nvfpy, µs", "eager, µs", "floor, µs", "kernels", "program"], cells)

    timed = sorted((row for row in record["rows"] if "us" in row), key=lambda row: row["eager_us"] / row["us"])
    parts = [f"{report.describe(record['machine'])} Seed {record['seed']}."]
    if timed:
        losses, speed = sum(map(loses_to_eager, timed)), geometric_mean(row["eager_us"] / row["us"] for row in timed)
        parts += [
            f"{losses} of {len(timed)} cases ({losses / len(timed):.1%}) are more than 10% and 1 µs slower than eager. "
            f"nvfpy is {speed:.2f} times as fast, geometric mean. The slowest against eager:",
            listing(timed),
        ]
    if large := [row for row in timed if row["floor_us"] >= FLOOR_FROM_US]:
        share = geometric_mean(row["floor_us"] / row["us"] for row in large)
        parts += [
            f"The {len(large)} cases with a floor of {FLOOR_FROM_US} µs or more reach {share:.0%} of it. The slowest:",
            listing(sorted(large, key=lambda row: row["floor_us"] / row["us"])),
        ]
    failed = [row for row in record["rows"] if "error" in row]
    return "\n\n".join([*parts, *(f"Case {row['number']}, `{row['program']}`: {row['error']}" for row in failed)])


def _run(options):
    record = {"machine": one_process.machine(options.device), "seed": options.seed, "rows": []}
    copy_rate = timing.copy_rate(options.device)
    for number in options.cases or range(options.count):
        program = draw(options.seed, number, EXPONENTS[options.device])
        torch.manual_seed(number)
        try:
            outcome = measure(program, options.device, copy_rate)
            summary = f"{outcome['us']:.1f} µs, eager {outcome['eager_us']:.1f}, floor {outcome['floor_us']:.1f}"
        except (AssertionError, nv.Error, RuntimeError) as error:
            outcome = {"error": (summary := report.one_line(str(error)))}
        report.progress(f"{number}: {summary}: {program}")
        record["rows"].append({"number": number, "program": str(program), **outcome})
        report.save(record, options.json)
        torch.cuda.empty_cache()  # Each CUDA graph leaves a pool behind.
    return record


def main(arguments: Sequence[str] | None = None) -> int:
    parser = report.command_line("benchmarks.drawn", __doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300, help="how many cases to draw")
    parser.add_argument("--cases", type=int, nargs="+", metavar="NUMBER", help="only these cases of the seed")
    parser.add_argument("--show", type=Path, metavar="FILE", help="print saved measurements")
    options = parser.parse_args(arguments)
    if options.count < 1:
        parser.error("--count must be positive")
    if not options.show and options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --device cpu tries the benchmark out without one")
    record = json.loads(options.show.read_text()) if options.show else _run(options)
    print(markdown(record))
    return int(any("error" in row for row in record["rows"]))


if __name__ == "__main__":
    raise SystemExit(main())
