"""The passes that lower a schedule to printable kernel IR, and the means to add one."""

from nvfpy.passes.manager import Pass, Pipeline
from nvfpy.passes.pipeline import default

__all__ = ["Pass", "Pipeline", "default"]
