"""A group is a set of tasks that share one space of rows. This module decides whether two groups can become one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from math import prod

from attrs import define

from nvfpy.gpu import Gpu
from nvfpy.graph import forms
from nvfpy.graph.forms import ALONG, COLUMN, ORIGIN, ROW, Base, Digit, Form
from nvfpy.graph.matmuls import computed_operand, suits_tensor_cores, tiled_operands
from nvfpy.graph.nodes import Concat, Node, Opaque, Reduce, Result, Scan, Scatter, Sort
from nvfpy.segment import limits
from nvfpy.segment.tasks import Task, kept
from nvfpy.segment.tensors import Tensor, likely_address

Variables = dict[int, Form]


class Refusal(Exception):
    """Why two groups stay apart, in words for `explain`."""


class ColumnsDoNotFit(Refusal):
    pass


class TooLarge(Refusal):
    """Nothing but their size keeps the two apart."""


_ONLY_ELEMENTWISE = "a matrix product shares its kernel only with elementwise work on its result"
_TOO_LONG = "one kernel would be too long to compile quickly"


def producer(node: Node) -> Node:
    """The fusion root whose task computes `node`."""
    return node.operands[0] if type(node) is Result else node


@define(eq=False)
class Group:
    rows: int
    length: int
    tasks: dict[Node, Task]
    reads: dict[Node, list[tuple[Task, Form]]]  # What it takes from memory: who wants each node, and where.
    ops: int
    rows_are_contiguous: bool
    rows_are_uncoalesced: bool
    closed: str = ""  # Why nothing may join, if so.
    column_sums: int = 0  # Accumulators per column, for reductions across the rows.
    broadcasts_back: bool = False  # Whether work along a row needs a result of that row.
    may_wait: bool = True  # Whether such work may join.
    is_matmul: bool = False
    computes_operand: bool = False  # Whether that matmul does.
    sort: Sort | None = None  # A group has at most one.
    width: int = 1  # The results for each row of a matmul that consumes a nested one.
    nested: frozenset[Reduce] = frozenset()
    assembles: Concat | None = None  # A group has at most one concatenation of many narrow pieces.
    is_row_major: bool = True  # Whether all of its outputs are.
    is_full: bool = False  # Whether it has refused one of its users for size alone.
    section: object = None  # Of a long chain, if the group is part of one.

    @classmethod
    def of(cls, task: Task, homes: Mapping[Node, Tensor], gpu: Gpu) -> Group:
        reads: dict[Node, list[tuple[Task, Form]]] = {}
        for node, form in task.reads:
            reads.setdefault(node, []).append((task, form))
        group = cls(task.rows, task.length, {task.node: task}, reads, len(task.entries), *_layout(task, homes, gpu))
        group.width, group.nested = task.width, frozenset(task.nested)
        group.is_matmul = not task.nested and bool(tiled_operands(task.node, gpu))
        group.computes_operand = bool(computed_operand(task.node, gpu))
        group.sort = task.node if isinstance(task.node, Sort) else None
        group.is_row_major = task.node not in homes or homes[task.node].is_dense
        if isinstance(task.node, Scatter) and task.node.mode != "permute":
            group.closed = "a scatter must finish before anything reads it"
        elif isinstance(task.node, Opaque):
            group.closed = "a library call works on memory"
        return group

    @property
    def size(self) -> int:
        return self.rows * self.length

    @property
    def variables(self) -> Variables:
        return {ROW: forms.variable(ROW, self.rows), ALONG: forms.variable(ALONG, self.length)}

    @property
    def waits_once(self) -> bool:
        """Whether work along contiguous rows waits for reductions, of which none needs another's result."""
        reads = [node for task in self.tasks.values() if isinstance(task.node, Reduce) for node, _ in task.reads]
        return self.broadcasts_back and self.rows_are_contiguous and self.tasks.keys().isdisjoint(map(producer, reads))

    def shortened(self, form: Form) -> Form:
        """The form as if the rows ended where the elements that the group's sort keeps do."""
        if self.sort is None:
            return form
        window, short = kept(self.sort).terms[0][0].base, Base("variable", ALONG, self.sort.keep)
        terms = [
            (digit._replace(base=short) if digit.base == window else digit, weight) for digit, weight in form.terms
        ]
        return Form(tuple(terms), form.offset)

    def varying(self, *variables: int) -> frozenset[int]:
        """Those of the variables that take more than one value."""
        return frozenset(number for number in variables if (self.rows, self.length)[number] > 1)


def _layout(task: Task, homes: Mapping[Node, Tensor], gpu: Gpu) -> tuple[bool, bool]:
    """Whether a row is contiguous in the largest array read, and whether only in runs too short to coalesce."""
    if task.length == 1 or task.rows == 1 or not task.reads:
        return True, False
    node, form = max(task.reads, key=lambda read: read[0].size * read[0].dtype.itemsize)
    form = likely_address(node, form, homes)
    steps = [(abs(weight), digit.base.of, digit.size) for digit, weight in form.terms if digit.base.kind == "variable"]
    _, variable, run = min(steps, default=(1, ALONG, task.length))
    return variable == ALONG, variable == ALONG and limits.is_uncoalesced(run, task.length, node.dtype.itemsize, gpu)


def host_and_guest(a: Group, b: Group) -> tuple[Group, Group]:
    """The group whose space the union takes, and the other."""

    def claim(group: Group) -> tuple:
        return (
            bool(group.nested),
            group.length > 1,
            group.length > 1 and group.rows_are_contiguous,
            group.size,
            group.ops,
        )

    return (b, a) if claim(b) > claim(a) else (a, b)


def absorb(host: Group, guest: Group, gpu: Gpu) -> None:
    """Move the guest's tasks into the host, or raise `Refusal` and change nothing."""
    if host.closed or guest.closed:
        raise Refusal(host.closed or guest.closed)
    if host.section and guest.section and host.section is not guest.section:
        raise Refusal(_TOO_LONG)
    if guest.nested:
        if host.nested.isdisjoint(guest.nested) or (1 < host.width != guest.width > 1):
            raise Refusal(_ONLY_ELEMENTWISE)
        return _join(host, guest, guest.variables, gpu)
    refusal = Refusal("it is used at other indices than it is computed at")
    for guest_form, host_form in islice(_common_points(host, guest), gpu.tuning.stages.alignments_tried):
        variables = _line_up(host, guest, guest_form, host_form)
        if variables is None:
            continue
        try:
            return _join(host, guest, variables, gpu)
        except TooLarge:
            raise
        except Refusal as failure:
            refusal = failure
    raise refusal


def _common_points(host: Group, guest: Group) -> Iterator[tuple[Form, Form]]:
    """Pairs of forms at which the guest and the host meet the same node: the larger nodes first."""
    points = []
    for node, uses in guest.reads.items():
        task, form = uses[0]
        if (source := host.tasks.get(producer(node))) is not None:
            points.append((node.size, 1, task.placed[form], source.at))
        elif node in host.reads and guest.size == host.size:
            other, other_form = host.reads[node][0]
            points.append((node.size, 0, task.placed[form], other.placed[other_form]))
    for node, uses in host.reads.items():
        if (source := guest.tasks.get(producer(node))) is not None:
            points.append((node.size, 1, source.at, uses[0][0].placed[uses[0][1]]))
    points.sort(key=lambda point: point[:2], reverse=True)
    yield from dict.fromkeys(point[2:] for point in points)


def _line_up(host: Group, guest: Group, guest_form: Form, host_form: Form) -> Variables | None:
    """A guess at the guest's variables, in the host's, that makes the two forms equal. `_join` checks it."""
    backwards = {digit for digit, weight in guest_form.terms if weight < 0}
    if guest.length == 1 < host.length:  # Elementwise work may take a row from its end, as after a reversed scan.
        guest_form = _forwards(guest_form)
    terms = guest_form.terms + host.shortened(host_form).terms
    if any(digit.base.kind != "variable" or weight < 0 for digit, weight in terms):
        return None
    if guest_form == host_form and (guest.rows, guest.length) == (host.rows, host.length):
        return host.variables
    values: list[tuple[Digit, Form]] = []
    rest = host_form._replace(offset=0)
    for digit, weight in sorted(guest_form.terms, key=lambda term: -term[1]):
        value, rest = forms.divide(rest, weight)
        values.append((digit, forms.combine([(value, -1)], digit.size - 1) if digit in backwards else value))
    if guest.size == host.size:  # Pair the digits that the guest's form does not use with the host's, in order.
        free, spare = _unused_digits(guest, guest_form), _unused_digits(host, host_form)
        steps = [prod(digit.size for digit in spare[position + 1 :]) for position in range(len(spare))]
        flat = forms.combine((Form(((digit, 1),), 0), step) for digit, step in zip(spare, steps))
        values += zip(free, forms.coordinates(flat, [digit.size for digit in free]))
    return {
        number: forms.combine([(value, digit.div) for digit, value in values if digit.base.of == number])
        for number in (ROW, ALONG)
    }


def _unused_digits(group: Group, form: Form) -> list[Digit]:
    return [digit for variable in group.variables.values() for digit in forms.unused_digits(variable, form)]


def _forwards(form: Form) -> Form:
    """It takes the same values as the form, but rises with every digit."""
    return Form(tuple([(digit, abs(weight)) for digit, weight in form.terms]), forms.value_range(form)[0])


def _covered(form: Form, extent: int) -> frozenset[int] | None:
    return forms.counts_through(_forwards(form)) if forms.value_range(form) == (0, extent - 1) else None


def _join(host: Group, guest: Group, variables: Variables, gpu: Gpu) -> None:
    mismatch = Refusal("it is used at other indices than it is computed at")
    rows, columns, full = host.varying(ROW), host.varying(ALONG), host.varying(ROW, ALONG)
    row, along = host.shortened(variables[ROW]), host.shortened(variables[ALONG])
    spans = _covered(row, guest.rows), _covered(along, guest.length)
    column_sums = host.column_sums + guest.column_sums
    is_beside_matmul = guest.is_matmul or (host.is_matmul and (guest.length > 1 or spans[0] != rows))
    if is_beside_matmul and not (variables == host.variables and _share_an_operand(host, guest, gpu)):
        raise Refusal(_ONLY_ELEMENTWISE)
    assembles = host.assembles or guest.assembles
    if assembles and not (variables == guest.variables and _only_follows_assembly(host, guest)):
        raise Refusal("it is assembled in memory")
    if host.nested and not guest.nested:
        if guest.length > 1 or spans[0] not in (rows, rows | {COLUMN}):
            raise Refusal(_ONLY_ELEMENTWISE)
    elif guest.length == 1:
        if spans[0] not in (rows, columns, full):
            raise mismatch
    elif spans == (columns, rows) and spans != (rows, columns) and not (guest.broadcasts_back or guest.column_sums):
        column_sums += sum(len(node.combiner.identity) for node in guest.tasks if isinstance(node, Reduce))
    elif spans != (rows, columns):
        raise Refusal("the two reduce over different axes") if guest.size == host.size else mismatch

    stays = variables == guest.variables
    moved = {
        task: {own: forms.substitute(form, variables) if form.terms else form for own, form in task.placed.items()}
        for task in (() if stays else guest.tasks.values())
    }
    broadcasts_back = host.broadcasts_back or guest.broadcasts_back
    for reader, writer in ((guest, host), (host, guest)):
        for node, uses in reader.reads.items():
            if (source := writer.tasks.get(producer(node))) is None:
                continue
            at = moved.get(source, source.placed)[source.root.form]
            for task, form in uses:
                if moved.get(task, task.placed)[form] != at:
                    raise mismatch
                if task.rows * task.length > node.size:
                    if forms.counts_through(at) != rows:
                        raise Refusal("each of its elements is needed by many rows")
                    broadcasts_back = not host.nested  # A nest's rows need not stay on chip: it computes them again.

    if guest.length > 1:
        _check_order(host, guest, variables, column_sums)
    if broadcasts_back and not limits.rows_can_wait(
        host.rows, _kept_length(host, guest), host.rows_are_contiguous, gpu
    ):
        raise Refusal("the rows are too long to stay on chip, and too few to fill the GPU one block each")
    if broadcasts_back and host.rows_are_uncoalesced and host.size >= gpu.tuning.stages.uncoalesced_elements:
        raise Refusal("the rows lie in pieces so small that reading them twice, whole, is faster")
    if broadcasts_back and not (host.may_wait and guest.may_wait):
        raise Refusal("sums over columns need a second reading anyway, which can do this work too")
    if column_sums and not (host.rows_are_contiguous and limits.column_sums_fit(host.length, column_sums, gpu)):
        raise ColumnsDoNotFit("the sums over rows and over columns do not fit in registers together")
    most_arrays = gpu.tuning.stages.max_arrays + gpu.tuning.concats.max_arrays * bool(assembles)
    if len(host.reads.keys() | guest.reads.keys()) > most_arrays:
        raise TooLarge("one kernel would take too many arrays")
    if len(host.tasks) + len(guest.tasks) > gpu.tuning.stages.max_roots:
        raise TooLarge(_TOO_LONG)

    for task, placed in moved.items():
        task.placed = placed
    host.tasks.update(guest.tasks)
    for node, uses in guest.reads.items():
        host.reads.setdefault(node, []).extend(uses)
    host.reads = {node: uses for node, uses in host.reads.items() if producer(node) not in host.tasks}
    host.ops += guest.ops
    host.width, host.nested = max(host.width, guest.width), host.nested | guest.nested
    host.section = host.section or guest.section
    host.sort = host.sort or guest.sort
    host.assembles = assembles
    host.is_row_major &= guest.is_row_major
    host.may_wait &= guest.may_wait
    host.is_full |= guest.is_full
    host.column_sums, host.broadcasts_back = column_sums, broadcasts_back


def _only_follows_assembly(host: Group, guest: Group) -> bool:
    """Whether one of the two assembles a concatenation, and the other is elementwise work that is stored like it."""
    are_elementwise = host.rows == guest.rows and host.length == guest.length == 1
    return are_elementwise and host.is_row_major and guest.is_row_major and not (host.assembles and guest.assembles)


def _kept_length(host: Group, guest: Group) -> int:
    """Strided rows stay on chip in strips, which get too narrow for the memory if several arrays must fit."""
    if host.rows_are_contiguous:
        return host.length
    reads = (host.reads.keys() | guest.reads.keys()) - host.tasks.keys() - guest.tasks.keys()
    return host.length * max(sum(node.size >= host.size for node in reads), 1)


def _share_an_operand(host: Group, guest: Group, gpu: Gpu) -> bool:
    """Whether these are two matmuls for the tensor cores whose results meet, and one tile of an operand serves both."""
    matmuls = [task for group in (host, guest) for task in group.tasks.values() if isinstance(task.node, Reduce)]
    if not (host.is_matmul and guest.is_matmul) or len(matmuls) != 2 or host.variables != guest.variables:
        return False
    if host.computes_operand or guest.computes_operand:
        return False
    first, second = (set(task.reads) for task in matmuls)
    are_alike = len(first) == len(second) >= 2 and len({form.terms for _, form in first ^ second}) == 1
    return are_alike and len(first ^ second) == 2 and all(suits_tensor_cores(task.node, gpu) for task in matmuls)


def _check_order(host: Group, guest: Group, variables: Variables, column_sums: int) -> None:
    """Sorts, scans and the reductions that care about order need a row to be walked as they laid it out."""
    nodes = [node for node in (*host.tasks, *guest.tasks) if isinstance(node, Reduce | Scan)]
    if len({type(node) for node in nodes}) > 1:
        raise Refusal("scans and reductions do not share a kernel")
    in_order = (forms.variable(ALONG, host.length), kept(host.sort) if host.sort else ORIGIN, ORIGIN)
    reordered = column_sums or variables[ALONG] not in in_order
    if host.sort and guest.sort:
        raise Refusal("each sort has a kernel of its own")
    in_runs = any(type(node) is Reduce and not node.combiner.commutative for node in nodes)
    if (host.sort or guest.sort) and (reordered or in_runs):
        raise Refusal("the two walk their elements in different orders")
    if reordered and any(isinstance(node, Scan) or not node.combiner.commutative for node in nodes):
        raise Refusal("the two walk their elements in different orders")
