"""The numbers that steer the compiler's choices, as one table for each target: `gpu.tuning`.

They change speed and compile time, never results. Facts about the hardware are in `nvfpy.gpu` instead. A section's
defaults are the values for NVIDIA's GPUs, and another target's table overrides those that differ.
"""

from typing import NamedTuple

from nvfpy.tuning.elementwise import Concats, Pointwise, Stencils, Transposes
from nvfpy.tuning.graphs import FusionRoots, Loops, Nesting, Operands, Rewrites, Stages
from nvfpy.tuning.kernels import Costs, General, Launches, Occupancy, Runs
from nvfpy.tuning.matmuls import ComputedOperands, Matmuls, NestedMatmuls
from nvfpy.tuning.passes import Passes
from nvfpy.tuning.reductions import Columns, Contractions, Persistent, Points, Rows, RowTimes, Scans, ShortRows
from nvfpy.tuning.sorts import Histograms, Sorts


class Tuning(NamedTuple):
    rewrites: Rewrites = Rewrites()
    operands: Operands = Operands()
    nesting: Nesting = Nesting()
    fusion_roots: FusionRoots = FusionRoots()
    stages: Stages = Stages()
    loops: Loops = Loops()
    launches: Launches = Launches()
    costs: Costs = Costs()
    general: General = General()
    occupancy: Occupancy = Occupancy()
    runs: Runs = Runs()
    pointwise: Pointwise = Pointwise()
    concats: Concats = Concats()
    stencils: Stencils = Stencils()
    transposes: Transposes = Transposes()
    contractions: Contractions = Contractions()
    points: Points = Points()
    rows: Rows = Rows()
    row_times: RowTimes = RowTimes()
    short_rows: ShortRows = ShortRows()
    columns: Columns = Columns()
    persistent: Persistent = Persistent()
    scans: Scans = Scans()
    sorts: Sorts = Sorts()
    histograms: Histograms = Histograms()
    matmuls: Matmuls = Matmuls()
    computed_operands: ComputedOperands = ComputedOperands()
    nested_matmuls: NestedMatmuls = NestedMatmuls()
    passes: Passes = Passes()


NVIDIA = Tuning()
# These keep a kernel's parameters within HIP's limit. Nothing has been tuned on an AMD GPU.
AMD = Tuning(launches=Launches(parameter_bytes=4096), concats=Concats(max_arrays=64))
