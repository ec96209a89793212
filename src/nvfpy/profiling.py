"""Prints what an instrumented kernel measured."""

import sys
from collections.abc import Sequence

import numpy as np


def print_profile(kernel: str, labels: Sequence[str], values: np.ndarray) -> None:
    """`values` holds (cycles, runs) for each label, summed over warps. The simulator measures no cycles."""
    rows = [(kernel, "runs", "cycles", "cycles/run")]
    for label, (cycles, runs) in zip(labels, np.reshape(values, (-1, 2)).tolist(), strict=True):
        times = (f"{cycles:,}", f"{cycles / runs:,.1f}") if cycles else ("-", "-")
        rows.append((f"  {label}", f"{runs:,}", *times))
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    for label, *cells in rows:
        print(label.ljust(first), *map(str.rjust, cells, widths), sep="  ", file=sys.stderr)
