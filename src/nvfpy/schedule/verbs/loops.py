"""The verbs that shape a stage's loops and give them their roles."""

from __future__ import annotations

from typing import get_args

from nvfpy.emit.recipe import TILE, Align, Merge, Split
from nvfpy.errors import ScheduleError
from nvfpy.gpu import MAX_BLOCKS, MAX_THREADS, VECTOR_BYTES
from nvfpy.ir.kernel import Level
from nvfpy.schedule import rules
from nvfpy.schedule.handles import Access, Axis
from nvfpy.schedule.state import State
from nvfpy.schedule.verbs.checks import require_access, require_current, require_free, require_serial
from nvfpy.segment.stage import Number

_MAX_UNROLLED = 1024  # Elements that one thread holds at a time.


# Shaping the loops.


def split(
    state: State,
    axis: Axis,
    factor: int | None = None,
    *,
    parts: int | None = None,
    fixed: bool = True,
    exact: bool = False,
) -> tuple[Axis, Axis]:
    """Replace an axis by (outer, inner), the inner of extent `factor` or the outer of extent `parts`.

    It need not divide. With `fixed=False` the number is passed at launch, so one kernel serves all its values.
    With `exact`, the extents that it does divide get a kernel of their own, which has no guard for it.
    """
    require_free(state, axis, "split")
    given = factor if parts is None else parts
    if (factor is None) == (parts is None) or type(given) is not int or given < 1:
        raise ScheduleError(f"cannot split {axis}: give either a factor or parts=, as a positive int")
    size: int | Number = given
    if not fixed:
        size = Number(len(state.stage.numbers))
        state.stage.numbers.append(given)
    number, is_constant = len(state.axes), axis in state.constant
    divides = fixed and (given == 1 or ((bool(exact) or is_constant) and axis.extent % given == 0))
    transform = Split(state.number[axis], number, number + 1, size, parts is None, divides)
    outer, inner = state.transform(transform, [axis], axis.name + "o", axis.name + "i")
    if fixed:
        state.constant.update((outer, inner) if is_constant else (inner if parts is None else outer,))
    for strides in state.strides.values():
        if axis in strides:
            stride = strides.pop(axis)
            strides[outer], strides[inner] = None if stride is None else stride * inner.extent, stride
    return outer, inner


def merge(state: State, *axes: Axis) -> Axis:
    """Replace axes, slowest first, by one. Accesses that are not contiguous across them pay a division."""
    for axis in axes:
        require_free(state, axis, "merge", keeps_order=True)
    if not axes or len(set(axes)) < len(axes):
        raise ScheduleError(f"cannot merge {list(axes)}: give one or more different axes out of {state.leaves}")
    if len({axis.along for axis in axes}) > 1:
        raise ScheduleError(f"cannot merge {list(axes)}: some run along the reduced rows and some across them")
    if len({axis.is_inner for axis in axes}) > 1:
        raise ScheduleError(f"cannot merge {list(axes)}: a nested matmul sums some of them, and not the others")
    rules.check_merge(state, axes)
    slow = axes[0]
    for fast in axes[1:]:
        steps: dict[tuple, int | None] = {}  # Of each index that moves along the merged axis.
        for terms, strides in state.strides.items():
            outer, inner = strides.pop(slow, 0), strides.pop(fast, 0)
            if outer != 0 or inner != 0:
                is_forwards = slow not in state.backwards and fast not in state.backwards
                steps[terms] = inner if is_forwards and inner is not None and outer == inner * fast.extent else None
        number, seamless = len(state.axes), tuple(terms for terms, step in steps.items() if step is not None)
        name = slow.name + fast.name if len(slow.name + fast.name) <= 6 else f"{slow.name[0]}m{number}"
        (merged,) = state.transform(Merge(number, state.number[slow], state.number[fast], seamless), [slow, fast], name)
        for terms, step in steps.items():
            state.strides[terms][merged] = step
        if {slow, fast} <= state.constant:
            state.constant.add(merged)
        slow = merged
    return slow


def specialize(state: State, axis: Axis) -> None:
    """Compile an axis for its present extent. Other extents then get kernels of their own."""
    require_current(state, axis, "specialize")
    state.constant.add(axis)


def pad(state: State, axis: Axis, extent: int, *, tight: bool = False) -> Axis:
    """Give an axis a fixed, greater extent and mask the excess, so that one kernel serves every extent up to it.

    With `tight`, the kernel serves only the extents that need every step, and so masks nothing but the last step.
    """
    require_free(state, axis, "pad")
    if type(extent) is not int or extent < axis.extent:
        raise ScheduleError(f"cannot pad {axis} to {extent!r}: give an int of at least {axis.extent}")
    if tight and extent != axis.extent:
        raise ScheduleError(f"cannot pad {axis} tightly to {extent}: only {axis.extent} leaves no step idle")
    once, padded = split(state, axis, extent)
    if tight:
        state.tight.append(axis)
    state.constant.add(once)
    state.leaves.remove(once)
    return padded


def reorder(state: State, *axes: Axis) -> None:
    """Put these axes in this order, in the places they now hold. Among threads, or blocks, the last is fastest."""
    for axis in axes:
        require_current(state, axis, "reorder")
    if len(set(axes)) < len(axes):
        raise ScheduleError(f"cannot reorder to {list(axes)}: an axis is named twice")
    for place, axis in zip(sorted(map(state.leaves.index, axes)), axes):
        state.leaves[place] = axis


def reverse(state: State, axis: Axis) -> None:
    """Run a serial axis from its last step to its first. One that counts rows may then be merged or bound."""
    require_serial(state, axis, "reverse")
    if ordered := rules.takes_elements_in_order(state, axis.along):
        raise ScheduleError(f"cannot reverse {axis}: a {ordered.name} takes its elements in order")
    state.backwards.append(axis)


def mirror(state: State, down: Axis, across: Axis) -> None:
    """Number the blocks so that the one at (i, j) of two equally long block axes runs next to the one at (j, i)."""
    for axis in (down, across):
        require_current(state, axis, "mirror")
    if down is across or down.extent != across.extent or {down.role, across.role} != {"block"}:
        raise ScheduleError(f"cannot mirror {down} and {across}: give two axes of one extent that are bound to blocks")
    moves = all(axis in state.loops_around(store) for store in state.stores for axis in (down, across))
    if state.reductions or state.mirrored or not moves:
        raise ScheduleError("cannot mirror: it is done once, in a stage with no reduction whose stores move along both")
    state.mirrored = [down, across]


def align(state: State, axis: Axis, access: Access, width: int) -> Axis:
    """Shift an axis by each row's misalignment in `access`, and mask the edges, so that vectors are aligned."""
    require_free(state, axis, "align")
    require_access(state, access)
    if state.made_by(axis) or not access.is_plain or access.stride(axis) != 1:
        raise ScheduleError(f"cannot align {axis} to the {access}: it must be an unsplit axis with stride 1 there")
    if any(isinstance(transform, Align) for transform in state.tree.transforms):
        raise ScheduleError(f"cannot align {axis}: a schedule can align only one axis")
    _require_width(width, axis)
    at = state.sites[access].at
    others = [state.axes[atom] for atom, _ in at.terms if isinstance(atom, int) and atom != state.number[axis]]
    moving = [other for other in others if other.role != "block"]
    by_block = all(_is_cyclic_over_blocks(state, other, width) for other in moving)
    if rules.is_crossed(state, axis):
        refusal = f"cannot align {axis}: a reduction runs across it, and needs its rows to line up. First"
        if not by_block:
            raise ScheduleError(f"{refusal} split {moving} by a fixed multiple of {width}, the inner for blocks")
        if state.grid_method != "second_kernel":
            raise ScheduleError(f"{refusal} call across_blocks('second_kernel')")
    transform = Align(
        state.number[axis], len(state.axes), at, width, by_block, state.numbers(moving if by_block else ())
    )
    (shifted,) = state.transform(transform, [axis], axis.name + "a")
    if axis in state.constant:
        state.constant.add(shifted)
    for strides in state.strides.values():
        if axis in strides:
            strides[shifted] = strides.pop(axis)
    return shifted


def _is_cyclic_over_blocks(state: State, axis: Axis, width: int) -> bool:
    """Whether the steps that a block takes along the axis are all a multiple of `width` apart."""
    match state.used_by(axis):
        case Split(_, _, inner, int(size), True):
            return size % width == 0 and state.axes[inner].role == "block"
    return False


# Giving loops their roles.


def bind(state: State, axis: Axis, level: Level) -> None:
    """Spread an axis over the "thread"s of a block, the blocks of a "cluster", or "block"s."""
    require_free(state, axis, "bind", keeps_order=level == "block")
    if level not in get_args(Level):
        raise ScheduleError(f"cannot bind {axis} to {level!r}: the levels are {get_args(Level)}")
    request = f"bind {axis} to {level}s on {state.gpu.arch}"
    if level != "block":
        limit = MAX_THREADS if level == "thread" else state.gpu.max_cluster
        _require_room(axis, request, limit, state.extent(level))
    if level != "thread":
        _require_room(axis, request, MAX_BLOCKS, state.extent("block", "cluster"))
    rules.check_change(state, request, axis, "role", level)
    axis.role = level
    if level != "block":
        state.constant.add(axis)


def unroll(state: State, axis: Axis) -> None:
    """Give each thread all steps of an axis at once, in registers, with their loads in flight together."""
    require_free(state, axis, "unroll")
    _require_room(axis, f"unroll {axis}", _MAX_UNROLLED, state.extent(*TILE))
    rules.check_change(state, f"unroll {axis}", axis, "role", "unroll")
    axis.role = "unroll"
    state.constant.add(axis)


def vectorize(state: State, axis: Axis, width: int) -> Axis:
    """Split off `width` neighbours, moved by one instruction where they are contiguous. Returns the outer axis."""
    require_free(state, axis, "vectorize")
    _require_width(width, axis)
    if width == 1:
        return axis
    if width * state.extent(*TILE) > _MAX_UNROLLED:
        raise ScheduleError(f"cannot vectorize {axis} by {width}: a thread holds at most {_MAX_UNROLLED} elements")
    rules.check_change(state, f"vectorize {axis}", axis, "role", "vector")  # The lanes take its place in the order.
    outer, lanes = split(state, axis, width, exact=True)
    lanes.role = "vector"
    return outer


def factor(state: State, axis: Axis) -> None:
    """Keep a separate accumulator for each step of an unrolled or vector axis, and combine them at the end."""
    require_current(state, axis, "factor")
    if axis.role not in TILE or not any(each.along == axis.along and not each.is_scan for each in state.reductions):
        raise ScheduleError(f"cannot factor {axis}: it must be unrolled or a vector, and be reduced")
    if ordered := rules.takes_elements_in_order(state, axis.along, scans=False):
        raise ScheduleError(f"cannot factor {axis}: a {ordered.name} takes its elements in order")
    state.factored.append(axis)


def _require_width(width: int, axis: Axis) -> None:
    legal = [1 << power for power in range(VECTOR_BYTES.bit_length())]
    if type(width) is not int or width not in legal:
        raise ScheduleError(f"cannot use vectors of {width!r} along {axis}: the widths are {legal}")


def _require_room(axis: Axis, request: str, limit: int, used: int) -> None:
    if axis.extent * used > limit:
        raise ScheduleError(
            f"cannot {request}: that makes {axis.extent * used} and the limit is {limit}. "
            f"Split off at most {limit // used} first"
        )
