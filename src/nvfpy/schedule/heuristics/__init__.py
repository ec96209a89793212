"""One module for each kernel family. Each uses only the public verbs, and returns False if a stage is not its kind.

A function's name is its family's public name, which `Schedule.automatic` returns.
"""

from collections.abc import Callable

from nvfpy.schedule.heuristics.columns import columns
from nvfpy.schedule.heuristics.computed_operands import computed_operands
from nvfpy.schedule.heuristics.concats import concats
from nvfpy.schedule.heuristics.contractions import contractions
from nvfpy.schedule.heuristics.histograms import histograms
from nvfpy.schedule.heuristics.matmuls import products
from nvfpy.schedule.heuristics.nested_matmuls import nested_matmuls as nested_matmuls
from nvfpy.schedule.heuristics.plain import plain
from nvfpy.schedule.heuristics.points import points
from nvfpy.schedule.heuristics.pointwise import pointwise
from nvfpy.schedule.heuristics.rows import rows
from nvfpy.schedule.heuristics.rows_and_columns import rows_and_columns
from nvfpy.schedule.heuristics.scans import scans
from nvfpy.schedule.heuristics.sorts import sorts
from nvfpy.schedule.heuristics.stencils import stencils
from nvfpy.schedule.heuristics.transposes import transposes
from nvfpy.schedule.schedule import Schedule

FAMILIES: tuple[Callable[[Schedule], bool], ...] = (
    sorts,
    histograms,
    concats,
    transposes,
    stencils,
    pointwise,
    products,
    computed_operands,
    contractions,
    points,
    scans,
    rows_and_columns,
    rows,
    columns,
    plain,
)
