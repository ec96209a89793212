"""The way from a graph to a plan. Kernel IR, CUDA and cubins follow on first use; see `lowering`."""

from nvfpy.codegen.spelling import identifier
from nvfpy.gpu import Gpu
from nvfpy.graph.nodes import Graph
from nvfpy.graph.rewrites import apply_math_mode
from nvfpy.lowering import code_for
from nvfpy.options import Options
from nvfpy.plan import Kernel, Plan
from nvfpy.schedule.finish import ScheduledStage, finish
from nvfpy.schedule.heuristics import choose
from nvfpy.schedule.launches import pack
from nvfpy.schedule.schedule import Schedule
from nvfpy.segment.segmenter import segment
from nvfpy.segment.stage import Stage


def compile_graph(graph: Graph, gpu: Gpu, options: Options) -> Plan:
    graph = apply_math_mode(graph, options.math)
    segments = segment(graph, gpu, options.static_shapes)
    kernels = []
    for stages in segments.waves:
        scheduled = [_schedule(stage, gpu, options) for stage in stages]
        finishing = [_schedule(stage.follow_up, gpu, Options()) for stage in scheduled if stage.follow_up]
        for launch in pack(scheduled) + pack(finishing):
            name = f"nvfpy_{identifier(graph.name)}_{launch[0][0].family}"
            code = code_for(tuple([(run[0].recipe, len(run)) for run in launch]), name, options.passes)
            kernels.append(Kernel(code, launch))
    return Plan(graph, gpu, tuple(kernels), segments.inputs, segments.outputs, segments.cuts)


def _schedule(stage: Stage, gpu: Gpu, options: Options) -> ScheduledStage:
    schedule = Schedule(stage, gpu)
    if options.schedule is None:
        return finish(schedule, choose(schedule))
    options.schedule(schedule)
    return finish(schedule, "manual")
