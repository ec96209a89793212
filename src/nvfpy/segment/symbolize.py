"""Turns a finished group into a `Stage`: names its axes, shares equal values, and moves numbers out of the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any

from nvfpy.dtypes import BOOL, INDEX, UINT8, DType
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.graph import forms
from nvfpy.graph import nodes as n
from nvfpy.graph.forms import ALONG, COLUMN, INNER, ROW, Base, Digit, Form, Use
from nvfpy.graph.matmuls import summed_product
from nvfpy.scalar.expr import Const
from nvfpy.scalar.ops import OPS
from nvfpy.scalar.origin import NOWHERE, Origin
from nvfpy.segment import stage as s
from nvfpy.segment.concats import row_lengths
from nvfpy.segment.groups import Group, producer
from nvfpy.segment.tasks import Entry, Task
from nvfpy.segment.tensors import Placement, Tensor
from nvfpy.segment.unit_axis import lacks_columns, with_unit_axis

_PHILOX_WORDS = 4
_BYTE_VALUES = 256


def symbolize(
    group: Group,
    tasks: Sequence[Task],
    parts: dict[n.Node, list[n.Node]],
    placement: Placement,
    static: bool,
    structures: dict[tuple, s.Structure],
) -> s.Stage:
    """`tasks` are the group's, in dependence order; `parts` lists the nodes that each task's root provides.

    A stage that differs from one in `structures` only by the user's names takes that one's, and so shares its code.
    """
    addresses: dict[tuple[Tensor, Form], Form] = {}

    def address(tensor: Tensor, form: Form) -> Form:
        if (tensor, form) not in addresses:
            addresses[tensor, form] = forms.through(form, tensor.dims, tensor.offset)
        return addresses[tensor, form]

    writes = {
        node: [(to.tensor, address(to.tensor, forms.through(task.at, to.dims, to.offset))) for to in destinations]
        for task in tasks
        for node in parts[task.node]
        if (destinations := placement.destinations.get(node))
    }
    for node, uses in group.reads.items():
        for task, form in uses:
            address(placement.homes[node], task.placed[form])
    others = [task.placed[form] for task in tasks for form in task.indices]
    others += [address(placement.homes[task.node], task.at) for task in tasks if isinstance(task.node, n.Scatter)]
    widest = max([VECTOR_BYTES // tensor.dtype.itemsize for tensor, _ in addresses], default=1)
    if any(isinstance(node, n.Random) for task in tasks if task.indices for node, _ in task.entries):
        widest = max(widest, _PHILOX_WORDS)
    builder = _StageBuilder(group, [*addresses.values(), *others], static, widest)
    for task in tasks:
        builder.add_task(task, parts[task.node], placement.homes, address)
        for node in parts[task.node]:
            for tensor, form in writes.get(node, ()):
                is_piece = type(placement.fills.get(node)) is n.Concat
                builder.write(tensor, form, [builder.defined[node]], node.origin, is_piece=is_piece)
    stage = builder.finish(structures)
    stage.rows, stage.length = group.rows, group.length
    stage.accesses = [(builder.tensors[tensor], form) for tensor, form in addresses if tensor in builder.tensors]
    return stage


def _cuts(extent: int, digits: list[Digit]) -> list[int]:
    """Where to split a variable into axes, largest first. Each cut divides the next, so some digits may miss out."""
    cuts = {1, extent}
    for digit in digits:
        for cut in (digit.div, digit.div * digit.size):
            if cut not in cuts and cut < extent and all(cut % other == 0 or other % cut == 0 for other in cuts):
                cuts.add(cut)
    return sorted(cuts, reverse=True)


def _direct_gathers(task: Task) -> list[Entry]:
    """The gathers that read one array at indices that they read from others. The copy of a tile can do that."""

    def is_read(use: Use) -> bool:
        entry = task.entries.get(use)
        return entry is None or (type(entry.node) is n.View and is_read(entry.operands[0]))

    gathers = [entry for entry in task.entries.values() if type(entry.node) is n.Gather]
    return [
        entry
        for entry in gathers
        if all(map(is_read, entry.operands))
        and not any(forms.digits_of(entry.form, "window"))
        and {digit.base.of for digit in forms.digits_of(entry.operands[0][1], "data")} == set(entry.operands[1:])
    ]


class _StageBuilder:
    def __init__(self, group: Group, used: list[Form], static: bool, widest_vector: int) -> None:
        self.static = static
        # A kernel knows how many elements its sort keeps, so that it has no code for the others.
        self.literal_widths = [group.sort.keep] if group.sort else []
        # Unpacking an operand is the bound of its matmul, so the code knows its masks, zero points and stacked pieces.
        self.computes_operand = group.computes_operand
        self.literal_widths += [1] * group.computes_operand
        self.has_tiles = group.is_matmul or bool(group.nested)
        self.assembles = group.assembles
        self.literal_strides = (1, -1, *(row_lengths(group.assembles) if group.assembles else ()))
        self.concat: s.Concat | None = None
        self.widest_vector = widest_vector  # Divisibility beyond it is of no use, and would only split the cache.
        self.numbers: list[Any] = []
        self.values: list[s.Value] = []
        self.known: dict[tuple, int] = {}
        self.defined: dict[n.Node, int] = {}
        self.tensors: dict[Tensor, int] = {}
        self.lookups: dict[tuple[int, int], s.Lookup] = {}
        self.multiplied: dict[int, tuple[int, ...]] = {}  # For each fold that is a matmul, its two operands.
        self.symbols: dict[Any, Any] = {}
        self.local: dict[Use, int] = {}  # The values of the task in hand,
        self.tables: dict[Use, Origin] = {}  # and the indices that are checked before their gather, with its line.

        used = list(dict.fromkeys(used))
        digits = [digit for form in used for digit in forms.digits_of(form, "variable")]
        digits += [digit for form in used for digit in forms.slides(form)]
        self.extents: list[s.Size] = []
        self.variables: dict[int, Form] = {}
        self.axes_of = [0] * 4
        depth = max([matmul.length for matmul in group.nested], default=1)
        nested = [(COLUMN, group.width), (ALONG, group.length), (INNER, depth)]
        for number, extent in [(ROW, group.rows), *(nested if group.nested else nested[1:2])]:
            cuts, parts = _cuts(extent, [digit for digit in digits if digit.base.of == number]), []
            for above, below in zip(cuts, cuts[1:]):
                parts.append((forms.variable(len(self.extents), above // below), below))
                self.axes_of[number] |= 1 << len(self.extents)
                self.extents.append(self.number(above // below, 1))
            self.variables[number] = forms.combine(parts)

    def finish(self, structures: dict[tuple, s.Structure]) -> s.Stage:
        slots = tuple(
            s.TensorSlot(s.kernel_name(tensor), s.in_memory(tensor.dtype), self.number(tensor.span, 1))
            for tensor in self.tensors
        )
        lookups = tuple(value for value, _ in self.lookups)
        matmuls = tuple(s.Matmul(fold, operands, self.result_of(fold)) for fold, operands in self.multiplied.items())
        _, along, inner, columns = self.axes_of
        structure = s.Structure(
            tuple(self.extents), along, tuple(self.values), slots, lookups, matmuls, inner, columns, concat=self.concat
        )
        if self.computes_operand and lacks_columns(structure):
            structure = with_unit_axis(structure, VECTOR_BYTES)
        lines = [value.origin for value in self.values if isinstance(value, s.Checked)]  # An error cites these.
        key = (
            structure.extents,
            structure.unit,
            structure.concat,
            *self.axes_of,
            lookups,
            matmuls,
            *self.known,
            *[slot[1:] for slot in slots],
            *lines,
        )
        return s.Stage(structures.setdefault(key, structure), self.numbers, list(self.tensors))

    def result_of(self, fold: int) -> int:
        total = self.known[s.Part, self.values[fold].dtype, (fold,), (0,)]
        users = [at for at, value in enumerate(self.values) if total in value.operands]
        is_rounded = len(users) == 1 and self.is_cast(users[0]) and self.values[users[0]].dtype.is_narrow_float
        return users[0] if is_rounded else total

    def is_cast(self, position: int) -> bool:
        return isinstance(value := self.values[position], s.Compute) and value.op.name == "cast"

    def before_casts(self, position: int) -> int:
        return self.before_casts(self.values[position].operands[0]) if self.is_cast(position) else position

    def number(self, value: int, multiple: int) -> s.Size:
        if self.static:
            return value
        self.numbers.append(value)
        return s.Number(len(self.numbers) - 1, multiple)

    def size(self, value: int, literals: Sequence[int] = ()) -> s.Size:
        return value if value in literals else self.number(value, gcd(value, self.widest_vector))

    def value(self, cls: type, dtype: DType, operands: Sequence[int], axes: int, origin: Origin, *details: Any) -> int:
        key = (cls, dtype, tuple(operands), details)
        position = self.known.get(key)
        if position is None:
            if cls is not s.Fold:
                for operand in operands:
                    axes |= self.values[operand].axes
            position = self.known[key] = len(self.values)
            self.values.append(cls(dtype, key[2], axes, origin, *details))
        return position

    def compute(self, name: str, dtype: DType, operands: Sequence[int], origin: Origin = NOWHERE) -> int:
        return self.value(s.Compute, dtype, operands, 0, origin, OPS[name])

    # Indices. Each comes with the axes it runs over and the values it looks up.

    def index(self, form: Form) -> tuple[s.Affine, int, list[int]]:
        """`form` is in the group's variables."""
        key = ("index", form)
        if key in self.symbols:
            return self.symbols[key]
        axes: list[int] = []
        looked_up: list[int] = []
        at = self.affine(forms.substitute(form, self.variables), axes, looked_up)
        found = at, sum({1 << axis for axis in axes}), looked_up
        if not looked_up:  # A look-up names a value of one task.
            self.symbols[key] = found
        return found

    def shared(self, key: tuple, make: Callable[[], Any]) -> Any:
        if key not in self.symbols:
            self.symbols[key] = make()
        return self.symbols[key]

    def affine(self, form: Form, axes: list[int], looked_up: list[int]) -> s.Affine:
        """Accesses with the same strides share their parameters."""
        weights: dict[s.Atom, int] = {}
        for digit, weight in form.terms:  # Two index nodes may turn out to be one value, as in `a[i][i]`.
            atom = self.atom(digit, axes, looked_up)
            weights[atom] = weights.get(atom, 0) + weight
        concrete = tuple([term for term in weights.items() if term[1]])
        terms = self.shared(("terms", concrete), lambda: self.strides(concrete))
        return self.shared(("affine", concrete, form.offset), lambda: s.Affine(terms, self.size(form.offset, (0,))))

    def strides(self, terms: tuple[tuple[s.Atom, int], ...]) -> tuple[tuple[s.Atom, s.Size], ...]:
        """Equal strides are one parameter, so that a kernel can tell that its windows overlap."""
        distinct = dict.fromkeys([stride for _, stride in terms])
        sizes = {stride: self.size(stride, self.literal_strides) for stride in distinct}
        return tuple([(atom, sizes[stride]) for atom, stride in terms])

    def atom(self, digit: Digit, axes: list[int], looked_up: list[int]) -> s.Atom:
        base = digit.base
        of: s.Affine
        if base.kind == "form":
            of = self.affine(base.of, axes, looked_up)
        else:
            if base.kind == "variable":
                axes.append(atom := base.of)
            elif base.kind == "window":
                atom = self.window(self.affine(base.of, axes, looked_up), base)
            else:
                looked_up.append(self.local[base.of])
                if base.of in self.tables:
                    details = self.tables[base.of], s.Affine((), 0), self.extent(base.size)
                    looked_up[-1] = self.value(s.Checked, base.of[0].dtype, looked_up[-1:] * 2, 0, *details)
                atom = self.lookup(looked_up[-1], base.size)
            if digit.div == 1 and digit.is_leading:
                return atom
            of = s.Affine(((atom, 1),), 0)
        small = range(1, 9)
        return self.shared(
            ("quotient", of, digit.div, digit.size, digit.is_leading),
            lambda: s.Quotient(
                of, self.size(digit.div, small), None if digit.is_leading else self.size(digit.size, small)
            ),
        )

    def window(self, of: s.Affine, base: Base) -> s.Window:
        low, high = forms.value_range(base.of)
        if self.assembles:  # Within a piece, its masks then fold away.
            offset = of.offset if isinstance(of.offset, int) else self.numbers[of.offset.slot]
            return s.Window(of._replace(offset=offset), base.size, low < 0, high >= base.size)
        return self.shared(
            ("window", of, base.size),
            lambda: s.Window(of, self.size(base.size, self.literal_widths), low < 0, high >= base.size),
        )

    def lookup(self, value: int, extent: int) -> s.Lookup:
        if (value, extent) not in self.lookups:
            self.lookups[value, extent] = s.Lookup(len(self.lookups), self.extent(extent))
        return self.lookups[value, extent]

    def extent(self, extent: int) -> s.Size:
        if extent == _BYTE_VALUES:  # The CUDA compiler then sees that a byte needs no range check as an index.
            return extent
        return self.shared(("extent", extent), lambda: self.number(extent, 1))

    # Values.

    def add_task(
        self, task: Task, parts: list[n.Node], homes: dict[n.Node, Tensor], address: Callable[..., Form]
    ) -> None:
        self.local = {}
        looks_up = any(isinstance(node, n.Gather | n.Scatter) for node, _ in task.entries)
        direct = _direct_gathers(task) if looks_up and self.has_tiles and task.length > 1 else []
        self.tables = {index: gather.node.origin for gather in direct for index in gather.operands[1:]}
        stack = [(task.node, task.root.form)]
        while stack:
            node, form = use = stack[-1]
            entry = task.entries.get(use)
            needed = entry.operands if entry else ()
            if looks_up:
                needed += tuple(digit.base.of for digit in forms.digits_of(form, "data"))
            if missing := [operand for operand in needed if operand not in self.local]:
                stack += reversed(missing)
                continue
            stack.pop()
            if use in self.local:
                continue
            if entry is None:
                inside = producer(node) in self.defined
                self.local[use] = self.defined[node] if inside else self.read(homes[node], task, form, address)
            elif isinstance(node, n.Scatter):
                return self.scatter(task, node, homes[node], address(homes[node], task.at))
            elif entry in direct:
                self.local[use] = self.local[entry.operands[0]]
            else:
                self.local[use] = self.entry(task, entry, [self.local[operand] for operand in entry.operands])
        result = self.defined[task.node] = self.local[task.node, task.root.form]
        if product := summed_product(task.node):
            for entry in task.entries.values():
                if entry.node is product:  # Unless another task computes the products.
                    self.multiplied[result] = tuple(self.before_casts(self.local[use]) for use in entry.operands)
        for part in parts:
            if isinstance(part, n.Result):
                self.defined[part] = self.value(s.Part, part.dtype, [result], 0, part.origin, part.part)

    def checked(self, node: n.Gather | n.Scatter, form: Form, operands: list[int]) -> int:
        at, axes, looked_up = self.index(form)
        value = operands[0]
        for index, (extent, _) in zip(operands[1:], node.picks):
            value = self.value(
                s.Checked, node.dtype, [value, index, *looked_up], axes, node.origin, at, self.extent(extent)
            )
        return value

    def scatter(self, task: Task, node: n.Scatter, tensor: Tensor, form: Form) -> None:
        operands = [self.local[operand] for operand in task.root.operands]
        valid = operands[-1] if node.guard else self.value(s.Fixed, BOOL, (), 0, NOWHERE, Const(True, BOOL))
        for index, (extent, _) in zip(operands[1:], () if node.mode == "permute" else node.picks):
            limit = self.value(s.Index, INDEX, (), 0, NOWHERE, s.Affine((), self.extent(extent)))
            valid = self.compute("bitwise_and", BOOL, [valid, self.compute("index_in_range", BOOL, [index, limit])])
        for at in range(1, len(operands) - 1) if node.guard else ():  # The simulator checks only guarded indices.
            dtype = self.values[operands[at]].dtype
            zero = self.value(s.Fixed, dtype, (), 0, NOWHERE, Const(0, dtype))
            operands[at] = self.compute("where", dtype, [operands[-1], operands[at], zero])
        value = self.checked(node, task.placed[task.indices[0]], operands)
        self.write(
            tensor, form, [value, valid], node.origin, "set" if node.guard and node.mode == "permute" else node.mode
        )

    def read(self, tensor: Tensor, task: Task, form: Form, address: Callable[..., Form]) -> int:
        at, axes, looked_up = self.index(address(tensor, task.placed[form]))
        slot = self.tensors.setdefault(tensor, len(self.tensors))
        origin = task.node.origin._replace(name=s.kernel_name(tensor))
        loaded = self.value(s.Read, s.in_memory(tensor.dtype), looked_up, axes, origin, slot, at)
        return self.compute("cast", BOOL, [loaded]) if tensor.dtype is BOOL else loaded  # Any non-zero byte is true.

    def write(
        self,
        tensor: Tensor,
        form: Form,
        operands: list[int],
        origin: Origin,
        mode: str = "store",
        is_piece: bool = False,
    ) -> None:
        at, axes, looked_up = self.index(form)
        if is_piece and at.offset == 0:  # The first piece of a concatenation then shares the others' code.
            at = at._replace(offset=self.size(0))
        if tensor.dtype is BOOL:
            operands = [self.compute("cast", UINT8, operands[:1]), *operands[1:]]
        if mode != "store":
            axes = self.axes_of[ROW] | self.axes_of[ALONG]
        slot = self.tensors.setdefault(tensor, len(self.tensors))
        origin = origin._replace(name=s.kernel_name(tensor))
        self.value(s.Write, s.in_memory(tensor.dtype), operands + looked_up, axes, origin, slot, at, mode)

    def entry(self, task: Task, entry: Entry, operands: list[int]) -> int:
        node, origin = entry.node, entry.node.origin
        match node:
            case n.Elementwise():
                return (
                    operands[0]
                    if node.op is OPS["copy"]
                    else self.value(s.Compute, node.dtype, operands, 0, origin, node.op)
                )
            case n.View():
                return operands[0]
            case n.Constant() if node.literal or self.static or self.unpacks_with(task, node):
                return self.value(s.Fixed, node.dtype, (), 0, origin, Const(node.value, node.dtype))
            case n.Constant() | n.Scalar():
                if node not in self.symbols:
                    self.symbols[node] = len(self.numbers)
                    self.numbers.append(s.PerCall(node.position) if isinstance(node, n.Scalar) else node.value)
                return self.value(s.Argument, node.dtype, (), 0, origin, self.symbols[node])
            case n.Iota():
                at, axes, looked_up = self.index(task.placed[entry.form])
                return self.compute(
                    "cast", node.dtype, [self.value(s.Index, INDEX, looked_up, axes, NOWHERE, at)], origin
                )
            case n.Random():
                at, axes, looked_up = self.index(task.placed[entry.form])
                return self.value(s.Draw, node.dtype, operands + looked_up, axes, origin, at)
            case n.Result():
                return self.value(s.Part, node.dtype, operands, 0, origin, node.part)
            case n.Reduce(is_nested=True):
                kept, over = self.axes_of[ROW] | self.axes_of[ALONG], self.axes_of[INNER]
                fold = self.value(s.Fold, node.dtype, operands, kept, origin, node.combiner, over, False)
                self.multiplied[fold] = tuple(map(self.before_casts, operands))
                return fold
            case n.Reduce() | n.Scan():
                everything = self.axes_of[ROW] | self.axes_of[ALONG]
                running = isinstance(node, n.Scan)
                kept = (
                    everything
                    if running
                    else sum(self.axes_of[number] for number in forms.counts_through(task.at) or ())
                )
                over = self.axes_of[ALONG] if running else everything & ~kept
                along = task.placed[forms.variable(ALONG, task.length)]
                windows = [digit.base for digit, _ in along.terms if digit.base.kind == "window"]
                within = tuple(self.window(self.index(base.of)[0], base) for base in windows)
                return self.value(s.Fold, node.dtype, operands, kept, origin, node.combiner, over, running, within)
            case n.Sort():
                at, everything = self.index(forms.variable(ALONG, node.length))[0], sum(self.axes_of)
                covering = None if node.keep == node.length else 1 << (node.keep - 1).bit_length()
                length = self.size(node.length, [1 << node.length.bit_length() - 1])  # Then no padding is tested for.
                details = at, node.order, length, covering, node.dtypes
                return self.value(s.Sorted, node.dtype, operands, everything, origin, *details)
            case n.Gather():
                return self.checked(node, task.placed[entry.form], operands)
        result = operands[-1]
        for bases, chosen in reversed(list(zip(entry.conditions, operands))):
            result = self.compute("where", node.dtype, [self.inside(task, bases), chosen, result], origin)
        if node is self.assembles:
            self.concat = s.Concat(result, tuple(operands), row_lengths(self.assembles))
        return result

    def unpacks_with(self, task: Task, constant: n.Constant) -> bool:
        return self.computes_operand and task.length > 1 and constant.value in range(-_BYTE_VALUES, _BYTE_VALUES)

    def inside(self, task: Task, bases: tuple[Base, ...]) -> int:
        windows, axes = [], 0
        operands: list[int] = []
        for base in bases:
            at, own_axes, looked_up = self.index(task.placed[base.of])
            windows.append(self.window(at, base))
            axes, operands = axes | own_axes, operands + looked_up
        return self.value(s.Inside, BOOL, operands, axes, NOWHERE, tuple(windows))
