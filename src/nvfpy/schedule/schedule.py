"""The scheduling verbs. Heuristics and users' callbacks both see a stage only through a `Schedule`."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod
from typing import Literal, get_args

from attrs import define, field

from nvfpy.dtypes import DType
from nvfpy.errors import ScheduleError
from nvfpy.gpu import MAX_THREADS, VECTOR_BYTES, Gpu
from nvfpy.ir.kernel import GridMethod, Level
from nvfpy.schedule.recipe import TILE, Align, Merge, Role, Split, Transform
from nvfpy.segment.stage import Affine, Compute, Draw, Fold, Number, Part, Read, Stage, Window, Write, affines_of

MAX_UNROLLED = 1024  # Elements that one thread holds at a time.


@define(eq=False, repr=False)
class Axis:
    """A loop of the stage. It runs `along` the rows that are reduced or scanned, or else it counts them."""

    name: str
    extent: int
    along: bool
    role: Role = field(default="serial", init=False)
    _number: int = 0
    _roots: int = 0  # A bit for each of the stage's own axes that this one comes from.
    _constant: bool = False
    _made_by: Transform | None = None
    _used_by: Transform | None = field(default=None, init=False)

    def __repr__(self) -> str:
        return f"{self.name}({self.extent})" + (f":{self.role}" if self.role != "serial" else "")


@define(eq=False, repr=False)
class Access:
    """A load or a store of the stage."""

    name: str
    dtype: DType
    is_store: bool
    bytes: int  # Distinct ones, roughly.
    _value: int
    _at: Affine
    _axes: int
    _offset: int
    _strides: dict[int, int | None]

    def __repr__(self) -> str:
        return f"{'store to' if self.is_store else 'load of'} {self.name}"

    def stride(self, axis: Axis) -> int | None:
        """Elements from one step of the axis to the next: 0 for a broadcast, None if it varies."""
        return self._strides.get(axis._number, 0)

    @property
    def is_plain(self) -> bool:
        """Whether the address is just a stride times each axis: no gather, concat or uneven reshape."""
        return all(isinstance(atom, int) for atom, _ in self._at.terms)

    def alignment(self, axis: Axis) -> int:
        """The greatest power of two, up to 16 elements, that divides the address wherever `axis` is zero."""
        others = [stride for number, stride in self._strides.items() if number != axis._number and stride is not None]
        return gcd(16, self._offset, *others)


@define(eq=False)
class Reduction:
    """A reduction or scan of the stage."""

    name: str
    is_scan: bool
    along: bool  # Whether it runs along the rows, as most do, or across them.
    commutative: bool
    state_bytes: int
    broadcast_back: bool  # Whether work along the row waits for the result.


class Schedule:
    """How one stage's iteration space maps to loops, threads and blocks.

    It starts with one serial loop for each axis. Every verb checks its request at once and raises `ScheduleError`
    with what would be legal.
    """

    def __init__(self, stage: Stage, gpu: Gpu) -> None:
        self.gpu = gpu
        self._stage = stage
        self._describe_accesses()
        self._describe_reductions()
        self.reset()

    def reset(self) -> None:
        """Undo every verb so far."""
        structure = self._stage.structure
        self._all = [
            Axis(
                f"{'j' if along else 'i'}{number}",
                self._stage.concrete(size),
                along,
                number,
                1 << number,
                isinstance(size, int),
            )
            for number, size in enumerate(structure.extents)
            for along in [bool(structure.along >> number & 1)]
        ]
        self._leaves = [axis for axis in self._all if axis.extent > 1]
        self._numbers = list(self._stage.numbers)
        self._transforms: list[Transform] = []
        self._staged: dict[Access, str] = {}
        self._ahead: dict[Access, tuple[Axis, int]] = {}
        self._alternating: list[Axis] = []
        self._factored: list[Axis] = []
        self._grid_method: GridMethod = "last_block"
        self._resident_blocks = 0
        self._requests: set[str] = set()
        self._layouts = {terms: dict(strides) for terms, strides in self._root_strides.items()}
        for access in self.accesses:
            access._strides = self._layouts[access._at.terms]

    # What there is to schedule.

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The current loops, outermost first."""
        return tuple(self._leaves)

    @property
    def loads(self) -> tuple[Access, ...]:
        return tuple(access for access in self.accesses if not access.is_store)

    @property
    def stores(self) -> tuple[Access, ...]:
        return tuple(access for access in self.accesses if access.is_store)

    @property
    def threads(self) -> int:
        return self._extent("thread")

    def __repr__(self) -> str:
        staged = "".join(f"; {access.name} in {memory}" for access, memory in self._staged.items())
        return "[" + ", ".join(map(repr, self._leaves)) + "]" + staged

    def _describe_accesses(self) -> None:
        stage, structure = self._stage, self._stage.structure
        self._root_strides: dict[tuple, dict[int, int | None]] = {}
        self.cost = 0  # Instructions per element, roughly.
        self.draws_random = False
        accesses = []
        everything = sum(1 << number for number, size in enumerate(structure.extents) if size != 1)
        for position, value in enumerate(structure.values):
            if type(value) is Compute:
                self.cost += value.op.cost if value.axes == everything else 0
                continue
            self.draws_random |= isinstance(value, Draw)
            for at in affines_of(value):
                if at.terms not in self._root_strides:
                    self._root_strides[at.terms] = self._strides_of(at, value.axes)[0]
            if isinstance(value, Read | Write):
                tensor = stage.tensors[value.tensor]
                count = prod([stage.concrete(size) for n, size in enumerate(structure.extents) if value.axes >> n & 1])
                size = min(count, prod(tensor.shape)) * value.dtype.itemsize
                offset = self._strides_of(value.at, value.axes)[1]
                is_store = isinstance(value, Write)
                accesses.append(
                    Access(tensor.name, value.dtype, is_store, size, position, value.at, value.axes, offset, {})
                )
        self.accesses = tuple(accesses)

    def _strides_of(self, at: Affine, axes: int) -> tuple[dict[int, int | None], int]:
        """The stride along each axis, and a number with the alignment of all that is not a stride times an axis."""
        strides: dict[int, int | None] = {}
        offset = self._stage.concrete(at.offset)
        for atom, size in at.terms:
            stride = self._stage.concrete(size)
            if isinstance(atom, int | Window):
                inner, shift = ({atom: 1}, 0) if isinstance(atom, int) else self._strides_of(atom.of, axes)
                offset += shift * stride
                for axis, step in inner.items():
                    before = strides.get(axis, 0)
                    strides[axis] = None if step is None or before is None else before + step * stride
            else:
                offset = gcd(offset, stride)
                strides.update(dict.fromkeys(self._axes_in(atom)))
        return strides, offset

    def _axes_in(self, atom: tuple) -> list[int]:
        structure = self._stage.structure
        if hasattr(atom, "of"):
            return list(self._strides_of(atom.of, 0)[0])
        axes = structure.values[structure.lookups[atom.slot]].axes if hasattr(atom, "slot") else 0
        return [number for number in range(axes.bit_length()) if axes >> number & 1]

    def _describe_reductions(self) -> None:
        values, along = self._stage.structure.values, self._stage.structure.along
        folds = {position: value for position, value in enumerate(values) if isinstance(value, Fold)}
        awaited: set[int] = set()
        waits_for: list[frozenset[int]] = []
        for value in values if folds else ():
            own = frozenset(value.operands) if isinstance(value, Part) else frozenset()
            waits_for.append(own.union(*[waits_for[operand] for operand in value.operands]))
            spans = value.axes | (value.over if isinstance(value, Fold) else 0)
            awaited.update(fold for fold in waits_for[-1] if spans & folds[fold].over and not folds[fold].running)
        self.reductions = tuple(
            Reduction(
                fold.combiner.family,
                fold.running,
                fold.over == along,
                fold.combiner.commutative,
                sum(dtype.itemsize for dtype in fold.combiner.dtypes),
                position in awaited,
            )
            for position, fold in folds.items()
        )

    # Shaping the loops.

    def split(
        self, axis: Axis, factor: int | None = None, *, parts: int | None = None, fixed: bool = True
    ) -> tuple[Axis, Axis]:
        """Replace an axis by (outer, inner), the inner of extent `factor` or the outer of extent `parts`.

        It need not divide. With `fixed=False` the number is passed at launch, so one kernel serves all its values.
        """
        return self._split(axis, factor, parts, fixed, axis._constant if isinstance(axis, Axis) else False)

    def _split(
        self, axis: Axis, factor: int | None, parts: int | None, fixed: bool, note_exact: bool
    ) -> tuple[Axis, Axis]:
        self._require_free(axis, "split")
        given = factor if parts is None else parts
        if (factor is None) == (parts is None) or type(given) is not int or given < 1:
            raise ScheduleError(f"cannot split {axis}: give either a factor or parts=, as a positive int")
        size: int | Number = given
        if not fixed:
            size = Number(len(self._numbers))
            self._numbers.append(given)
        number, rest = len(self._all), -(-axis.extent // given)
        exact = fixed and (given == 1 or (note_exact and axis.extent % given == 0))
        split = Split(axis._number, number, number + 1, size, parts is None, exact)
        sized, derived = (given, fixed), (rest, fixed and axis._constant)
        made = [
            self._new_axis(axis.name + suffix, extent, axis.along, axis._roots, constant, split)
            for suffix, (extent, constant) in zip("oi", (derived, sized) if parts is None else (sized, derived))
        ]
        for strides in self._layouts.values():
            if axis._number in strides:
                stride = strides.pop(axis._number)
                strides[number], strides[number + 1] = None if stride is None else stride * made[1].extent, stride
        self._replace([axis], made, split)
        return made[0], made[1]

    def merge(self, *axes: Axis) -> Axis:
        """Replace axes, slowest first, by one. Accesses that are not contiguous across them pay a division."""
        if not axes or len(set(axes)) < len(axes):
            raise ScheduleError(f"cannot merge {list(axes)}: give one or more different axes out of {self._leaves}")
        for axis in axes:
            self._require_free(axis, "merge")
        if len({axis.along for axis in axes}) > 1:
            raise ScheduleError(f"cannot merge {list(axes)}: some run along the reduced rows and some count them")
        slow = axes[0]
        for fast in axes[1:]:
            number, seamless = len(self._all), []
            for terms, strides in self._layouts.items():
                outer, inner = strides.pop(slow._number, 0), strides.pop(fast._number, 0)
                even = inner is not None and outer == inner * fast.extent
                if outer != 0 or inner != 0:
                    strides[number] = inner if even else None
                    seamless += [terms] if even else []
            merge = Merge(number, slow._number, fast._number, tuple(seamless))
            constant = slow._constant and fast._constant
            name = slow.name + fast.name if len(slow.name + fast.name) <= 6 else f"{slow.name[0]}m{number}"
            merged = self._new_axis(
                name, slow.extent * fast.extent, slow.along, slow._roots | fast._roots, constant, merge
            )
            self._replace([slow, fast], [merged], merge)
            slow = merged
        return slow

    def specialize(self, axis: Axis) -> None:
        """Compile an axis for its present extent. Other extents then get kernels of their own."""
        self._require_current(axis, "specialize")
        axis._constant = True

    def pad(self, axis: Axis, extent: int) -> Axis:
        """Replace an axis by one of a fixed, greater extent, the excess masked, so one kernel serves all up to it."""
        self._require_free(axis, "pad")
        if type(extent) is not int or extent < axis.extent:
            raise ScheduleError(f"cannot pad {axis} to {extent!r}: give an int of at least {axis.extent}")
        once, padded = self.split(axis, extent)
        once._constant = True
        self._leaves.remove(once)
        return padded

    def reorder(self, *axes: Axis) -> None:
        """Put these axes in this order, in the places they now hold. Among threads, or blocks, the last is fastest."""
        for axis in axes:
            self._require_current(axis, "reorder")
        if len(set(axes)) < len(axes):
            raise ScheduleError(f"cannot reorder to {list(axes)}: an axis is named twice")
        for place, axis in zip(sorted(map(self._leaves.index, axes)), axes):
            self._leaves[place] = axis

    def align(self, axis: Axis, access: Access, width: int) -> Axis:
        """Shift an axis by each row's misalignment in `access`, and mask the edges, so that vectors are aligned."""
        self._require_free(axis, "align")
        self._require_access(access)
        if axis._made_by or not access.is_plain or access.stride(axis) != 1:
            raise ScheduleError(f"cannot align {axis} to the {access}: it must be an unsplit axis with stride 1 there")
        if any(isinstance(transform, Align) for transform in self._transforms):
            raise ScheduleError(f"cannot align {axis}: a schedule can align only one axis")
        if any(reduction.along != axis.along for reduction in self.reductions):
            raise ScheduleError(f"cannot align {axis}: a reduction runs across it, and needs its rows to line up")
        self._require_width(width, axis)
        align = Align(axis._number, len(self._all), access._at, width)
        shifted = self._new_axis(
            axis.name + "a", axis.extent + width - 1, axis.along, axis._roots, axis._constant, align
        )
        for strides in self._layouts.values():
            if axis._number in strides:
                strides[shifted._number] = strides.pop(axis._number)
        self._replace([axis], [shifted], align)
        return shifted

    # Giving loops their roles.

    def bind(self, axis: Axis, level: Level) -> None:
        """Spread an axis over the "thread"s of a block, the blocks of a "cluster", or "block"s."""
        self._require_free(axis, "bind")
        if level not in get_args(Level):
            raise ScheduleError(f"cannot bind {axis} to {level!r}: the levels are {get_args(Level)}")
        limit = {"thread": MAX_THREADS, "cluster": self.gpu.max_cluster}.get(level)
        if limit is not None:
            self._require_room(axis, f"bind {axis} to {level}s on {self.gpu.arch}", limit, self._extent(level))
            axis._constant = True
        axis.role = level

    def unroll(self, axis: Axis) -> None:
        """Give each thread all steps of an axis at once, in registers, with their loads in flight together."""
        self._require_free(axis, "unroll")
        self._require_room(axis, f"unroll {axis}", MAX_UNROLLED, self._extent(*TILE))
        axis.role, axis._constant = "unroll", True

    def vectorize(self, axis: Axis, width: int) -> Axis:
        """Split off `width` neighbours, moved by one instruction where they are contiguous. Returns the outer axis."""
        self._require_free(axis, "vectorize")
        self._require_width(width, axis)
        if width == 1:
            return axis
        if width * self._extent(*TILE) > MAX_UNROLLED:
            raise ScheduleError(f"cannot vectorize {axis} by {width}: a thread holds at most {MAX_UNROLLED} elements")
        outer, lanes = self._split(axis, width, None, fixed=True, note_exact=True)
        lanes.role = "vector"
        return outer

    def factor(self, axis: Axis) -> None:
        """Keep a separate accumulator for each step of an unrolled or vector axis, and combine them at the end."""
        self._require_current(axis, "factor")
        if axis.role not in TILE or not any(each.along == axis.along and not each.is_scan for each in self.reductions):
            raise ScheduleError(f"cannot factor {axis}: it must be unrolled or a vector, and be reduced")
        self._factored.append(axis)

    # Where values live.

    def stage(self, access: Access, memory: Literal["registers", "shared"]) -> None:
        """Keep a load in "registers" for all passes over a row, or move a block's tile through "shared" memory.

        A shared tile is copied with its own thread mapping, along whichever axis is contiguous in global memory.
        """
        self._require_access(access)
        if memory not in ("registers", "shared"):
            raise ScheduleError(f"cannot stage the {access} in {memory!r}: choose 'registers' or 'shared'")
        if memory == "registers" and access.is_store:
            raise ScheduleError(f"cannot keep the {access} in registers: only loads are used again")
        value = self._stage.structure.values[access._value]
        if memory == "shared" and len(value.operands) > access.is_store:
            raise ScheduleError(f"cannot stage the {access} in shared memory: its addresses depend on data")
        self._staged[access] = memory

    def recompute(self, access: Access) -> None:
        """Undo `stage`: each pass over a row loads afresh, and recomputes what follows."""
        self._require_access(access)
        self._staged.pop(access, None)

    # Overlapping iterations.

    def rotate(self, axis: Axis, *loads: Access) -> None:
        """Issue loads one iteration of a serial axis ahead, into registers of their own. By default, all that can be."""
        self._require_serial(axis, "rotate")
        able = [load for load in self.loads if not self._why_not_ahead(load, axis)]
        for load in loads:
            self._require_access(load)
            if why := self._why_not_ahead(load, axis):
                raise ScheduleError(f"cannot rotate the {load} along {axis}: {why}. The loads that can be are {able}")
        if not able:
            raise ScheduleError(f"cannot rotate {axis}: it is the innermost serial loop of no load that can run ahead")
        self._ahead.update(dict.fromkeys(loads or able, (axis, 1)))
        self._requests.add("loop_rotation")

    def alternate(self, axis: Axis) -> None:
        """Let a serial axis's iterations take turns between two sets of shared buffers, which saves a barrier in each."""
        self._require_serial(axis, "alternate")
        self._alternating.append(axis)
        self._requests.add("alternate_buffers")

    def _touches(self, access: Access) -> int:
        """The stage's axes that the access varies with, counting those that shift an aligned one."""
        axes = access._axes
        for transform in self._transforms:
            if isinstance(transform, Align) and axes >> transform.axis & 1:
                axes |= sum(1 << atom for atom, _ in transform.at.terms if isinstance(atom, int))
        return axes

    def _why_not_ahead(self, load: Access, axis: Axis) -> str:
        values = self._stage.structure.values
        loops = [leaf for leaf in self._leaves if leaf.role == "serial" and leaf._roots & self._touches(load)]
        loops.sort(key=lambda leaf: leaf.along)
        if load.is_store:
            return "only loads run ahead"
        if values[load._value].operands:
            return "its addresses depend on data"
        if any(values[store._value].tensor == values[load._value].tensor for store in self.stores):
            return "the stage also writes that array"
        if loops[-1:] != [axis]:
            return f"its innermost serial loop is {loops[-1]}" if loops else "it is in no serial loop"
        return ""

    # The kernel as a whole.

    def across_blocks(self, method: GridMethod) -> None:
        """How blocks finish a reduction that they share: "last_block", the default, or "second_kernel"."""
        if method not in ("last_block", "second_kernel"):
            raise ScheduleError(f"unknown method {method!r}: choose 'last_block' or 'second_kernel'")
        self._grid_method = method

    def resident(self, blocks: int) -> None:
        """Cap registers so that this many blocks fit on a multiprocessor."""
        if type(blocks) is not int or not 1 <= blocks <= 16:
            raise ScheduleError(f"cannot keep {blocks!r} blocks resident: give an int from 1 to 16")
        self._resident_blocks = blocks

    def magic_zero(self, where: Literal["indices", "values"] = "indices") -> None:
        """Make the CUDA compiler recompute unrolled addresses and guards, or unpack kept values in each pass."""
        if where not in ("indices", "values"):
            raise ScheduleError(f"cannot apply magic zero to {where!r}: choose 'indices' or 'values'")
        self._requests.add(f"magic_zero:{where}")

    # Shared steps.

    def _extent(self, *roles: Role) -> int:
        return prod([axis.extent for axis in self._leaves if axis.role in roles])

    def _new_axis(self, name: str, extent: int, along: bool, roots: int, constant: bool, made_by: Transform) -> Axis:
        self._all.append(Axis(name, extent, along, len(self._all), roots, constant, made_by))
        return self._all[-1]

    def _replace(self, old: Sequence[Axis], new: Sequence[Axis], transform: Transform) -> None:
        self._transforms.append(transform)
        for axis in old:
            axis._used_by = transform
        for axis in old[:-1]:
            self._leaves.remove(axis)
        place = self._leaves.index(old[-1])
        self._leaves[place : place + 1] = new

    def _require_current(self, axis: Axis, verb: str) -> None:
        if axis not in self._leaves:
            raise ScheduleError(f"cannot {verb} {axis!r}: it is not one of the current axes, {self._leaves}")

    def _require_free(self, axis: Axis, verb: str) -> None:
        self._require_serial(axis, verb)
        if axis in self._alternating or any(axis is loop for loop, _ in self._ahead.values()):
            raise ScheduleError(f"cannot {verb} {axis}: its iterations already overlap; shape the loops first")

    def _require_serial(self, axis: Axis, verb: str) -> None:
        self._require_current(axis, verb)
        if axis.role != "serial":
            free = [other for other in self._leaves if other.role == "serial"]
            raise ScheduleError(f"cannot {verb} {axis}: it already has a role. The serial axes are {free}")

    def _require_access(self, access: Access) -> None:
        if access not in self.accesses:
            raise ScheduleError(f"{access!r} is not an access of this stage; those are {list(self.accesses)}")

    def _require_width(self, width: int, axis: Axis) -> None:
        legal = [1 << power for power in range(VECTOR_BYTES.bit_length())]
        if type(width) is not int or width not in legal:
            raise ScheduleError(f"cannot use vectors of {width!r} along {axis}: the widths are {legal}")

    def _require_room(self, axis: Axis, request: str, limit: int, used: int) -> None:
        if axis.extent * used > limit:
            raise ScheduleError(
                f"cannot {request}: that makes {axis.extent * used} and the limit is {limit}. "
                f"Split off at most {limit // used} first"
            )
