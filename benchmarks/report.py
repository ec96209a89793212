"""What the commands share: their options, progress, Markdown tables and JSON files."""

import argparse
import json
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.cases import Case, select, shrunk

TITLES = {
    "nvfpy": "nvfpy",
    "eager": "eager",
    "xla": "XLA",
    "inductor": "torch.compile",
    "tuned": "torch.compile, tuned",
}
_START = time.monotonic()


def command_line(module: str, description: str, contestants: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    if contestants:
        help = f"any of {', '.join(TITLES)} (default: {' '.join(contestants)})"
        parser.add_argument("--contestants", nargs="+", choices=TITLES, default=contestants, metavar="NAME", help=help)
    help = "cpu runs tiny sizes, nvfpy on its simulator: it tries out the benchmark, and its figures mean nothing"
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help=help)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the measurements here")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for one measurement")
    return parser


def add_cases(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cases", nargs="+", default=[], metavar="NAME", help="names, patterns or families")


def chosen_cases(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Case]:
    try:
        cases = select(options.cases)
    except ValueError as error:
        parser.error(str(error))
    return cases if options.device == "cuda" else [shrunk(case) for case in cases]


def progress(text: str) -> None:
    sys.stderr.write(f"[{time.monotonic() - _START:4.0f} s] {text}\n")
    sys.stderr.flush()


def save(record: dict, path: Path | None) -> None:
    """Replace the file whole, so that a run that is cut short leaves what it had measured."""
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(record, indent=1) + "\n")
        partial.replace(path)


def describe(machine: dict[str, str]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine.items() if name != "device")
    return f"{machine.get('device', 'No device')}; {versions}."


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


def one_line(text: str) -> str:
    return " ".join(text.split())[:300]
