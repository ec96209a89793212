"""The workloads as records that can be selected, shrunk and sent to another process."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from benchmarks import workloads


class Case(NamedTuple):
    name: str
    family: str
    fn: Callable
    inputs: tuple  # Each is (dtype, shape) or (dtype, shape, low, high), as in `workloads`.


CASES = {name: Case(name, *rest) for name, rest in workloads.CASES.items()}


def select(patterns: Sequence[str]) -> list[Case]:
    """The cases whose name or family matches a shell pattern, or all of them if there is no pattern."""

    def matches(case: Case, pattern: str) -> bool:
        return fnmatchcase(case.name, pattern) or case.family == pattern

    for pattern in patterns:
        if not any(matches(case, pattern) for case in CASES.values()):
            families = ", ".join(dict.fromkeys(case.family for case in CASES.values()))
            raise ValueError(f"no case matches {pattern!r}; the families are {families}; the cases {', '.join(CASES)}")
    return [case for case in CASES.values() if any(matches(case, pattern) for pattern in patterns or ["*"])]


def shrunk(case: Case) -> Case:
    """The case at a size that the simulator runs in a moment. Equal sizes stay equal, and groups stay whole."""
    row = case.inputs[0][1][-1]

    def small(size: int) -> int:
        if size == row and size % 128 == 0:
            return 128
        return size if size <= 8 else 32 if size % 32 == 0 else 3 + size % 5

    inputs = []
    for dtype, shape, *bounds in case.inputs:
        indexes = dtype == "int64"
        inputs.append((dtype, tuple(map(small, shape)), *(map(small, bounds) if indexes else bounds)))
    return case._replace(inputs=tuple(inputs))
