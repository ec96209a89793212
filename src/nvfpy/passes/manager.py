"""The pass manager: passes, pipelines, and the check that a pipeline's order is sound."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import networkx as nx
from attrs import evolve, field, frozen

from nvfpy.errors import Error, PassError
from nvfpy.ir.kernel import KernelIR
from nvfpy.ir.verify import verify


@frozen(eq=False)
class Pass:
    """A named, pure function from kernel IR to kernel IR.

    `after` and `before` map the names of other passes to the reason for the order. An `optional` pass can be left out
    without changing any result. `promises` names a property that holds from this pass on.
    """

    name: str
    run: Callable[[KernelIR], KernelIR]
    after: Mapping[str, str] = field(factory=dict, kw_only=True)
    before: Mapping[str, str] = field(factory=dict, kw_only=True)
    optional: bool = field(default=False, kw_only=True)
    promises: str = field(default="", kw_only=True)


class Step(NamedTuple):
    """What one pass left, and how long it took."""

    name: str
    kernel: KernelIR
    seconds: float


@frozen(eq=False)
class Pipeline:
    """An immutable sequence of passes. Methods return a new pipeline."""

    passes: tuple[Pass, ...]
    _left_out: tuple[Pass, ...] = field(default=(), repr=False)  # Their constraints still order the others.

    def __attrs_post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise PassError(f"a pipeline cannot hold two passes of one name: {list(self.names)}")
        order = nx.DiGraph()
        for each in self.passes + self._left_out:
            order.add_edges_from((other, each.name, {"why": why}) for other, why in each.after.items())
            order.add_edges_from((each.name, other, {"why": why}) for other, why in each.before.items())
        for position, name in enumerate(self.names):
            for early in (
                sorted(nx.descendants(order, name).intersection(self.names[:position])) if name in order else ()
            ):
                path = nx.shortest_path(order, name, early)
                reasons = "; ".join(order.edges[pair]["why"] for pair in zip(path, path[1:]))
                raise PassError(f"{name} must run before {early}: {reasons}")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.passes)

    def without(self, name: str) -> Pipeline:
        return self._spliced(self._position(name), 1)

    def replace(self, name: str, new: Pass) -> Pipeline:
        return self._spliced(self._position(name), 1, new)

    def insert_before(self, name: str, new: Pass) -> Pipeline:
        return self._spliced(self._position(name), 0, new)

    def insert_after(self, name: str, new: Pass) -> Pipeline:
        return self._spliced(self._position(name) + 1, 0, new)

    def _position(self, name: str) -> int:
        if name not in self.names:
            raise PassError(f"there is no pass called {name!r}; the passes are {', '.join(self.names)}")
        return self.names.index(name)

    def _spliced(self, start: int, count: int, *new: Pass) -> Pipeline:
        passes = (*self.passes[:start], *new, *self.passes[start + count :])
        return Pipeline(passes, self._left_out + self.passes[start : start + count])


def run_passes(pipeline: Pipeline, kernel: KernelIR, check: bool = False) -> Iterator[Step]:
    """Run each pass in turn. With `check`, the verifier runs after each and the error names the pass at fault."""
    for each in pipeline.passes:
        start = time.perf_counter()
        try:
            kernel = each.run(kernel)
        except Error:
            raise
        except Exception as error:
            raise PassError(f"pass {each.name} failed: {error!r}") from error
        if not isinstance(kernel, KernelIR):
            raise PassError(f"pass {each.name} returned {type(kernel).__name__}, not kernel IR")
        if each.promises:
            kernel = evolve(kernel, promises=kernel.promises | {each.promises})
        seconds = time.perf_counter() - start
        if check:
            try:
                verify(kernel)
            except PassError as error:
                raise PassError(f"pass {each.name} broke the kernel IR: {error}") from None
        yield Step(each.name, kernel, seconds)
