"""From recipes to code. Each step happens on first use, and once for all launches that have the same key."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache

from nvfpy.codegen.interface import Interface
from nvfpy.codegen.nvrtc import Binary, compile_cuda
from nvfpy.codegen.printer import print_cuda
from nvfpy.counters import COUNTERS
from nvfpy.ir.kernel import KernelIR
from nvfpy.passes.manager import Pipeline, Step, run_passes
from nvfpy.schedule.launches import emit_launch
from nvfpy.schedule.recipe import Recipe

verify_every_pass = False  # The test suite turns this on.


class Code:
    """The code of one kernel: `count` pieces of each recipe, lowered by a pipeline."""

    def __init__(self, runs: tuple[tuple[Recipe, int], ...], name: str, pipeline: Pipeline) -> None:
        self.runs, self.name, self.pipeline = runs, name, pipeline

    def steps(self, check: bool = False) -> Iterator[Step]:
        """Lower afresh, and give the IR after each pass."""
        return run_passes(self.pipeline, emit_launch(self.runs, self.name), check or verify_every_pass)

    @cached_property
    def ir(self) -> KernelIR:
        COUNTERS.lowerings += 1
        *_, last = self.steps()
        return last.kernel

    @cached_property
    def _printed(self) -> tuple[str, Interface]:
        return print_cuda(self.ir)

    @property
    def source(self) -> str:
        return self._printed[0]

    @property
    def interface(self) -> Interface:
        return self._printed[1]

    @cached_property
    def binary(self) -> Binary:
        return compile_cuda(self.source, self.interface.name, self.runs[0][0].gpu.arch)


code_for = lru_cache(maxsize=1024)(Code)
