"""The way from a graph to a plan. Kernel IR, CUDA and cubins follow on first use; see `lowering`."""

from collections.abc import Callable, Iterator, Sequence

from attrs import evolve

from nvfpy.codegen.spelling import identifier
from nvfpy.compiler.loops.parts import Cycle, InKernel, Part, phases_of
from nvfpy.compiler.loops.ways import Planner
from nvfpy.compiler.lowering import code_for
from nvfpy.compiler.memory_limit import check_stored_sizes
from nvfpy.compiler.options import Options
from nvfpy.compiler.plan import Kernel, LibraryCall, Plan, Step
from nvfpy.gpu import Gpu
from nvfpy.graph.loops import without_dead_parts
from nvfpy.graph.nodes import Graph, Loop, Node
from nvfpy.graph.rewrites.aligned_operands import align_operands
from nvfpy.graph.rewrites.borders import gather_borders
from nvfpy.graph.rewrites.integer_matmuls import sum_bytes_in_int32
from nvfpy.graph.rewrites.long_sorts import split_long_sorts
from nvfpy.graph.rewrites.loop_layouts import transpose_walked_arrays
from nvfpy.graph.rewrites.math_modes import apply_math_mode
from nvfpy.graph.rewrites.nesting import nest_matmuls
from nvfpy.graph.rewrites.online_softmax import use_online_softmax
from nvfpy.graph.rewrites.parallel_loops import run_steps_side_by_side
from nvfpy.graph.rewrites.short_reductions import unroll_short_reductions
from nvfpy.graph.updates import join_updates
from nvfpy.schedule.automatic import NestRefused, schedule_stage
from nvfpy.schedule.finish import ScheduledStage
from nvfpy.schedule.launches import Launch, pack
from nvfpy.segment.segmenter import Segmentation, segment
from nvfpy.segment.tasks import Task

_TRIES_TO_NEST = 3  # Each plans the whole program again, and stores the matmuls of the lines refused so far.


def compile_graph(graph: Graph, gpu: Gpu, options: Options) -> Plan:
    if _has_loops(graph):
        graph = transpose_walked_arrays(run_steps_side_by_side(without_dead_parts(graph), gpu), gpu)
    notes, refused = graph.notes, set[str]()

    def may_nest(line: str) -> bool:
        return line not in refused

    for _ in range(_TRIES_TO_NEST):
        try:
            return _plan(graph, gpu, _Compiler(graph.name, gpu, options, may_nest), notes)
        except NestRefused as refusal:
            notes += (f"a kernel that nests the matmul from {min(refusal.lines)} got no schedule: {refusal}",)
            refused |= refusal.lines
    return _plan(graph, gpu, _Compiler(graph.name, gpu, options, lambda _: False), notes)


def _plan(graph: Graph, gpu: Gpu, compiler: "_Compiler", notes: tuple[str, ...]) -> Plan:
    if _has_loops(graph):
        parts, inputs, outputs = compiler.planner().program(graph)
    else:
        graph = compiler.rewrite(graph)
        parts = [segments := compiler.segment(graph)]
        inputs, outputs = segments.inputs, segments.outputs
    steps = compiler.steps(parts)
    return Plan(evolve(graph, notes=notes), gpu, steps, inputs, outputs, compiler.cuts, compiler.tasks)


def _has_loops(graph: Graph) -> bool:
    return any(type(node) is Loop for node in graph.nodes)


class _Compiler:
    def __init__(self, name: str, gpu: Gpu, options: Options, may_nest: Callable[[str], bool]) -> None:
        self._name, self._gpu, self._options, self._may_nest = name, gpu, options, may_nest
        self.cuts: list[tuple[Node, str]] = []
        self.tasks: dict[ScheduledStage, list[Task]] = {}

    def rewrite(self, graph: Graph) -> Graph:
        graph = nest_matmuls(graph, self._gpu, self._options.math, self._may_nest)
        graph = apply_math_mode(use_online_softmax(graph, self._gpu, self._options.math), self._options.math)
        graph = gather_borders(graph, self._gpu)
        for rewrite in (split_long_sorts, join_updates, unroll_short_reductions, sum_bytes_in_int32, align_operands):
            graph = rewrite(graph, self._gpu)
        return graph

    def segment(self, graph: Graph) -> Segmentation:
        return segment(graph, self._gpu, self._options.static_shapes)

    def planner(self) -> Planner:
        return Planner(self.cut, self._gpu, self._options)

    def cut(self, graph: Graph) -> Segmentation:
        return self.segment(self.rewrite(graph))

    def steps(self, parts: Sequence[Part]) -> tuple[Step, ...]:
        steps: list[Step] = []
        for part in parts:
            if isinstance(part, Cycle):
                steps.append(evolve(part.repeat, steps=self.steps(part.body)))
            elif isinstance(part, InKernel):
                phases = list(phases_of([part]))
                self.tasks[part.stage] = [task for phase in phases for tasks in phase.tasks.values() for task in tasks]
                steps.append(self._kernel([[part.stage]]))
            else:
                steps += self._launches(part)
        return tuple(steps)

    def _launches(self, segments: Segmentation) -> Iterator[Step]:
        self.cuts += segments.cuts
        for stage, tasks in segments.tasks.items():
            check_stored_sizes(stage, tasks)
        for stages, opaque in zip(segments.levels, segments.opaque):
            scheduled = [schedule_stage(stage, self._gpu, self._options.schedule) for stage in stages]
            finishing = [schedule_stage(stage.follow_up, self._gpu) for stage in scheduled if stage.follow_up]
            self.tasks.update(zip(scheduled, map(segments.tasks.__getitem__, stages)))
            yield from map(self._kernel, pack(scheduled) + pack(finishing))
            yield from (LibraryCall(node, memory.operands, memory.results) for node, memory in opaque.items())

    def _kernel(self, launch: Launch) -> Kernel:
        name = f"nvfpy_{identifier(self._name)}_{launch[0][0].family}"
        return Kernel(
            code_for(tuple([(run[0].recipe, len(run)) for run in launch]), name, self._options.passes), launch
        )
