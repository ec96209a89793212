"""A status line for long waits. It appears only on a terminal, and only once the wait is noticeable."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Gives a function that replaces the line's text. The line is erased at the end."""
    stream, start, width = sys.stderr, time.monotonic(), 0

    def show(text: str) -> None:
        nonlocal width
        seconds = time.monotonic() - start
        if seconds >= QUIET_SECONDS and stream is not None and stream.isatty():
            line = f"nvfpy: {text} ({seconds:.0f} s)"
            width = max(width, len(line))
            print("\r" + line.ljust(width), end="", file=stream, flush=True)

    try:
        yield show
    finally:
        if width:
            print("\r" + " " * width + "\r", end="", file=stream, flush=True)
