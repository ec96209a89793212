"""The choices that `jit` takes and the compiler acts on."""

from collections.abc import Callable

from attrs import field, frozen

from nvfpy.graph.rewrites import Math
from nvfpy.passes import Pipeline, default
from nvfpy.schedule.schedule import Schedule


@frozen
class Options:
    math: Math = "default"
    static_shapes: bool = False
    schedule: Callable[[Schedule], object] | None = None
    passes: Pipeline = field(factory=default)
    dump: str | None = None
