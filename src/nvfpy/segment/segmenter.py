"""Cuts a graph into stages.

Each fusion root starts as a group of its own, in dependence order, and fuses with the groups that it reads from or
shares an array with, while any of them accepts it. Fusing always saves bytes, since roots are never computed twice.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from attrs import evolve, frozen

from nvfpy.gpu import Gpu
from nvfpy.graph import forms
from nvfpy.graph.nodes import (
    Concat,
    Elementwise,
    Graph,
    Input,
    Node,
    Opaque,
    Reduce,
    Result,
    Scan,
    Scatter,
    Sort,
    View,
    uniform_value,
)
from nvfpy.segment.chains import Sections
from nvfpy.segment.fusion_roots import choose_roots
from nvfpy.segment.groups import ColumnsDoNotFit, Group, Refusal, TooLarge, absorb, host_and_guest, producer
from nvfpy.segment.order import Order
from nvfpy.segment.stage import Stage, Structure
from nvfpy.segment.symbolize import symbolize
from nvfpy.segment.tasks import Task, make_task, opaque_task
from nvfpy.segment.tensors import OpaqueMemory, Placement, Tensor, is_opaque_result


@frozen
class Segmentation:
    levels: list[list[Stage]]  # In order. The stages of one dependence level are independent.
    opaque: list[dict[Opaque, OpaqueMemory]]  # What else runs at each level.
    inputs: list[Tensor]
    outputs: list[Tensor]  # One for each graph output; an input's tensor if it is written back.
    cuts: list[tuple[Node, str]]  # What passes through memory from one stage to another, and why.
    tasks: dict[Stage, list[Task]]
    staged: set[Tensor]  # The inputs that could not be overwritten directly, since other threads read them.

    def on(self, tensors: Mapping[Tensor, Tensor]) -> Segmentation:
        """The same work on other tensors, which have the same layouts. It changes the stages."""

        def moved(old: Iterable[Tensor]) -> list[Tensor]:
            return [tensors.get(tensor, tensor) for tensor in old]

        for stage in self.tasks:
            stage.tensors = moved(stage.tensors)
        for memory in [memory for level in self.opaque for memory in level.values()]:
            memory.operands[:], memory.results[:] = moved(memory.operands), moved(memory.results)
        return evolve(self, inputs=moved(self.inputs), outputs=moved(self.outputs), staged=set(moved(self.staged)))


def segment(graph: Graph, gpu: Gpu, static_shapes: bool = False) -> Segmentation:
    inputs = [Tensor.for_input(node) for node in graph.inputs]
    staged: set[Tensor] = set()
    streamed: frozenset[Node] = frozenset()
    sections = Sections(graph)
    while True:
        fuser = _Fuser(Placement(graph, gpu, staged, inputs), gpu, streamed, sections)
        if fuser.read_twice and not streamed:
            streamed = frozenset(fuser.read_twice)
            continue
        if not sections.of and sections.divide_long_chains(fuser.order.graph, gpu):
            continue
        racing = fuser.order_writes_after_reads()
        if not racing:
            return fuser.finish(inputs, staged, static_shapes)
        assert not racing <= staged
        staged |= racing


class _Fuser:
    def __init__(self, placement: Placement, gpu: Gpu, streamed: frozenset[Node], sections: Sections) -> None:
        """Work that needs the result of a reduction in `streamed` goes to a later kernel."""
        self.placement, self.gpu, self.streamed, self.sections = placement, gpu, streamed, sections
        self.read_twice: set[Node] = set()  # Row reductions beside which the column accumulators did not fit.
        self.order, self.piecewise = Order(), placement.piecewise
        self.group_of: dict[Node, Group] = {}
        self.writers: dict[Node, list[Node]] = defaultdict(list)  # The roots that fill a piecewise node.
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        self.parts: dict[Node, list[Node]] = defaultdict(list)
        self.reasons: dict[Node, str] = {}
        self.tasks: list[Task] = []

        nodes = placement.live_nodes()
        required = placement.required | (self.piecewise | sections.stored).intersection(nodes)
        roots = choose_roots(nodes, required, placement.assembled, gpu)
        for node in nodes:
            if isinstance(node, Opaque):
                self._add(opaque_task(node, placement.opaque[node].direct))
            elif isinstance(node, Result):
                self.parts[producer(node)].append(node)
            elif (
                node in roots
                and not isinstance(node, Input)
                and (isinstance(node, Scatter) or node not in self.piecewise)
            ):
                if not isinstance(node, Reduce | Scan | Sort | Scatter):
                    self.parts[node].append(node)
                self._add(make_task(node, roots))

    def _sources(self, node: Node) -> list[Group]:
        root = producer(node)
        roots = self.writers[root] if node in self.piecewise else [] if isinstance(node, Input) else [root]
        return [self.group_of[root] for root in roots]

    def _add(self, task: Task) -> None:
        group = self.group_of[task.node] = Group.of(task, self.placement.homes, self.gpu)
        group.may_wait = task.node not in self.streamed
        group.section = self.sections.of.get(task.node)
        if isinstance(task.node, Concat) and task.node in self.placement.assembled:
            group.assembles = task.node
        self.tasks.append(task)
        if task.node in self.placement.continued:
            self.writers[task.node].append(self.placement.continued[task.node])
        needed = [*group.reads, task.node] if task.node in self.piecewise else group.reads
        self.order.add(group, after=dict.fromkeys([source for node in needed for source in self._sources(node)]))
        if task.node in self.placement.isolated:
            group.closed = "it overwrites an argument that other elements still need"
        if filled := self.placement.fills.get(task.node, task.node if task.node in self.piecewise else None):
            self.writers[filled].append(task.node)

        reads = list(group.reads)
        tried = {group}
        while (other := next((g for g in self._neighbours(task, reads) if g not in tried), None)) is not None:
            tried.add(other)
            group = self._fuse(other, group)
            tried.add(group)
        for node in (*reads, *task.nested):
            self.readers[node].append(task.node)

    def _neighbours(self, task: Task, reads: list[Node]) -> Iterator[Group]:
        yield from (self.group_of[reader] for node in task.nested for reader in self.readers[node])
        for node in sorted(reads, reverse=True):
            if node not in self.piecewise:
                yield from self._sources(node)
        for node in reads:
            if 2 * node.size >= task.rows * task.length:
                latest = self.readers[node][-self.gpu.tuning.stages.siblings_tried :]
                yield from map(self.group_of.__getitem__, reversed(latest))

    def _fuse(self, earlier: Group, latest: Group) -> Group:
        """The group that holds the tasks of `latest` afterwards."""
        host, guest = host_and_guest(earlier, latest)
        try:
            self._check_independent_of_others(earlier, latest)
            self._check_independent_of_others(latest, earlier)
            absorb(host, guest, self.gpu)
        except Refusal as refusal:
            if isinstance(refusal, ColumnsDoNotFit) and host.waits_once:
                self.read_twice.update(node for node in host.tasks if isinstance(node, Reduce))
            passed = [node for node in latest.reads if producer(node) in earlier.tasks]
            self.reasons.update(dict.fromkeys(passed, str(refusal)))
            earlier.is_full |= isinstance(refusal, TooLarge) and bool(passed)
            return latest
        self.order.merge(host, guest)
        self.group_of.update(dict.fromkeys(guest.tasks, host))
        return host

    def _check_independent_of_others(self, first: Group, second: Group) -> None:
        if self.order.has_detour(first, second):
            raise Refusal("another kernel has to run in between")
        if self.order.is_next(first, second) and any(
            first in self._sources(node) for node in second.reads if node in self.piecewise
        ):
            raise Refusal("it is assembled in memory")

    def order_writes_after_reads(self) -> set[Tensor]:
        """Make each write to an argument follow all reads of its old value. Returns those for which that fails."""
        homes = self.placement.homes
        written: list[tuple[Tensor, Task, forms.Form | None]] = []
        for task in self.tasks:
            if isinstance(task.node, Scatter) and homes[task.node].role == "input":
                written.append((homes[task.node], task, task.at if _sets_each_once(task) else None))
            for node in self.parts[task.node]:
                for to in self.placement.destinations.get(node, ()):
                    if to.tensor.role == "input":
                        written.append((to.tensor, task, forms.through(task.at, to.dims, to.offset)))
        arguments = {homes[node]: node for node in self.readers if isinstance(node, Input)} if written else {}
        racing = set()
        for tensor, task, form in written:
            if (argument := arguments.get(tensor)) is None:
                continue
            group = self.group_of[task.node]
            for reader in dict.fromkeys(self.group_of[root] for root in self.readers[argument]):
                if form is not None and all(_apart(form, own) for _, own in reader.reads[argument]):
                    continue
                if reader is group:
                    if not _each_thread_rewrites_its_own(group, task, form, argument):
                        racing.add(tensor)
                elif self.order.is_next(group, reader) or self.order.has_detour(group, reader):
                    racing.add(tensor)
                else:
                    self.order.require(reader, group)
        return racing

    def _is_stored_in_passing(self, node: Node) -> bool:
        """Whether a reduction or scan stores the node as it reads its operands, and no matmul needs it row-major."""
        if not isinstance(producer(node), Elementwise | View | Scan):
            return False
        writer, readers = self.group_of[producer(node)], [self.group_of[reader] for reader in self.readers[node]]
        is_tiled = any(group.is_matmul or group.nested for group in (writer, *readers))
        return writer.length > 1 and node.size == writer.size and not is_tiled

    def finish(self, inputs: list[Tensor], staged: set[Tensor], static_shapes: bool) -> Segmentation:
        passed = dict.fromkeys(
            node
            for group in self.order.graph
            for node in group.reads
            if not (type(node) is Input or is_opaque_result(node))
        )
        cuts = []
        for node in passed:
            self.placement.home_of(node, like_operands=self._is_stored_in_passing(node))
            usual = "it is assembled in memory" if node in self.piecewise else "its users are in different kernels"
            cuts.append((node, self.reasons.get(node, usual)))
        members = defaultdict(list)
        for task in self.tasks:
            members[self.group_of[task.node]].append(task)
        first = {group: position for position, group in enumerate(members)}
        levels, opaque, tasks = [], [], {}
        structures: dict[tuple, Structure] = {}
        for level in self.order.levels():
            level = sorted(level, key=first.__getitem__)
            nodes = [members[group][0].node for group in level]
            opaque.append({node: self.placement.opaque[node] for node in nodes if isinstance(node, Opaque)})
            stages = {
                symbolize(group, members[group], self.parts, self.placement, static_shapes, structures): members[group]
                for group, node in zip(level, nodes)
                if not isinstance(node, Opaque)
            }
            levels.append(list(stages))
            tasks.update(stages)
        return Segmentation(levels, opaque, inputs, self.placement.outputs, cuts, tasks, staged)


def _apart(a: forms.Form, b: forms.Form) -> bool:
    (a_low, a_high), (b_low, b_high) = forms.value_range(a), forms.value_range(b)
    return a_high < b_low or b_high < a_low


def _sets_each_once(task: Task) -> bool:
    """Whether a scatter's threads write different elements, as they do if only single numbers are looked up."""
    assert isinstance(task.node, Scatter)
    looked_up = [digit.base.of[0] for digit in forms.digits_of(task.at, "data")]
    moves = all(stride or extent == 1 for stride, extent in zip(task.node.strides, task.node.operands[1].shape))
    return task.node.mode == "set" and moves and not any(uniform_value(index).shape for index in looked_up)


def _each_thread_rewrites_its_own(group: Group, writer: Task, form: forms.Form | None, argument: Node) -> bool:
    """Whether the thread that overwrites an element of the argument is the only one that reads it."""
    reads = [task.placed[own] for task, own in group.reads[argument]]
    same_place = all(form in (read, forms.unmasked(read)) for read in reads)
    if isinstance(writer.node, Scatter):
        return same_place or group.size == 1
    if not same_place or writer.node.size == group.size:
        return same_place
    # Of the threads that hold the result of a reduction, the one that stores it also loads what it replaces.
    others = [task for task in group.tasks.values() if task.rows * task.length == writer.node.size]
    is_plain = not (group.broadcasts_back or group.nested or group.sort or any(task.indices for task in others))
    is_whole = writer.node.size > 1 or not argument.shape
    if group.column_sums:  # Its blocks load each row one step ahead, which they cannot do for an array that they write.
        return False
    return is_plain and is_whole and all(task in others for task, _ in group.reads[argument])
