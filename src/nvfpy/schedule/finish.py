"""Checks what only a whole schedule can get wrong, and freezes it into a `Recipe`."""

from __future__ import annotations

from math import gcd, prod
from typing import Any

from attrs import frozen

from nvfpy.errors import ScheduleError
from nvfpy.gpu import MAX_BLOCKS, VECTOR_BYTES, WARP
from nvfpy.schedule.recipe import TILE, Ahead, Align, Leaf, Merge, Recipe, SharedTile, Split
from nvfpy.schedule.schedule import Access, Axis, Schedule
from nvfpy.schedule.second_kernel import split_at_reductions
from nvfpy.segment.stage import Affine, Lookup, Quotient, Stage, Window, affines_of
from nvfpy.segment.tensors import Tensor

_INT32_MAX = 2**31 - 1


@frozen(eq=False)
class ScheduledStage:
    recipe: Recipe
    numbers: list[Any]
    tensors: list[Tensor]
    blocks: int
    threads: int
    family: str
    summary: str
    bytes_moved: int
    stands_alone: bool  # Whether it needs a launch of its own.
    follow_up: Stage | None  # Finishes its reductions, if a second kernel is to.


def finish(schedule: Schedule, family: str) -> ScheduledStage:
    leaves = schedule._leaves
    _check_reductions(schedule)
    for load, (axis, _) in schedule._ahead.items():
        if why := schedule._why_not_ahead(load, axis):
            raise ScheduleError(f"the {load} can no longer run ahead along {axis}: {why}")
    blocks = schedule._extent("block", "cluster")
    if blocks > MAX_BLOCKS:
        raise ScheduleError(f"{schedule} needs {blocks} blocks and the limit is {MAX_BLOCKS}; leave an axis serial")
    stage, follow_up = Stage(schedule._stage.structure, schedule._numbers, schedule._stage.tensors), None
    shared = _shared_between_blocks(schedule)
    if shared and schedule._grid_method == "second_kernel":
        stage, follow_up = split_at_reductions(stage, shared[0].along, prod(axis.extent for axis in shared))
    recipe = Recipe(
        stage.structure,
        schedule.gpu,
        tuple(schedule._transforms),
        tuple([(axis._number, axis.extent) for axis in schedule._all if axis._constant]),
        tuple([Leaf(axis._number, axis.role) for axis in leaves]),
        32 if _fits_32_bits(schedule, stage) else 64,
        tuple([_kept(schedule, access) for access, memory in schedule._staged.items() if memory == "registers"]),
        tuple([_tile(schedule, access) for access, memory in schedule._staged.items() if memory == "shared"]),
        tuple([axis._number for axis in dict.fromkeys(schedule._factored)]),
        schedule._grid_method if shared else "last_block",
        schedule._resident_blocks,
        frozenset(schedule._requests),
        tuple([Ahead(load._value, axis._number, stages) for load, (axis, stages) in schedule._ahead.items()]),
        tuple([axis._number for axis in dict.fromkeys(schedule._alternating)]),
    )
    alone = bool(schedule.reductions or recipe.tiles or recipe.requests or recipe.resident_blocks)
    alone |= schedule._extent("cluster") > 1
    moved = sum(access.bytes for access in schedule.accesses)
    summary = f"{family} {schedule}"
    return ScheduledStage(
        recipe, stage.numbers, stage.tensors, blocks, schedule.threads, family, summary, moved, alone, follow_up
    )


def _shared_between_blocks(schedule: Schedule) -> list[Axis]:
    directions = {reduction.along for reduction in schedule.reductions}
    return [axis for axis in schedule._leaves if axis.role == "block" and axis.along in directions]


def _check_reductions(schedule: Schedule) -> None:
    shared = _shared_between_blocks(schedule)
    serial = [axis for axis in schedule._leaves if axis.role == "serial"]
    for reduction in schedule.reductions:
        own = [axis for axis in schedule._leaves if axis.along == reduction.along]
        spread = [axis for axis in own if axis.role == "block"]
        if not reduction.along and (loops := [axis for axis in serial if axis.along]):
            raise ScheduleError(f"{loops} cannot stay serial: each column's {reduction.name} is kept in a register")
        if spread and reduction.broadcast_back:
            raise ScheduleError(
                f"{spread} cannot be bound to blocks: the row waits for its {reduction.name}. Use a cluster"
            )
        if (
            spread
            and schedule._grid_method == "last_block"
            and (loops := [a for a in serial if a.along != reduction.along])
        ):
            raise ScheduleError(
                f"{loops} cannot stay serial while blocks share a {reduction.name}, unless a second kernel finishes it"
            )
        if reduction.is_scan:
            _check_scan(schedule, own, spread)
        elif not reduction.commutative:
            _check_order(schedule, own, ["block", "cluster", "thread", "serial", "tile"], reduction.name)
            if schedule._factored:
                raise ScheduleError(f"cannot factor a {reduction.name}: it takes its elements in order")
    if len({axis.along for axis in shared}) > 1:
        raise ScheduleError(f"blocks can share the reductions of rows or of columns, but {shared} asks for both")


def _by_significance(schedule: Schedule, axis: Axis) -> list[Axis]:
    """The leaves that an axis has become, the one that takes the biggest steps first."""
    match axis._used_by:
        case Split(_, outer, inner):
            return _by_significance(schedule, schedule._all[outer]) + _by_significance(schedule, schedule._all[inner])
        case Merge(axis=result) | Align(shifted=result):
            return _by_significance(schedule, schedule._all[result])
    return [axis] if axis in schedule._leaves else []


def _check_order(schedule: Schedule, leaves: list[Axis], pattern: list[str], name: str) -> None:
    """Require the row's leaves, by significance, to have roles in the order of `pattern`, and the loops that order."""
    roots = [axis for axis in schedule._all if axis.along and axis._made_by is None and axis.extent > 1]
    ordered = list(dict.fromkeys(leaf for root in roots for leaf in _by_significance(schedule, root)))
    kinds = ["tile" if axis.role in TILE else axis.role for axis in ordered]
    legal = all(_joins_neighbours(schedule, merge) for merge in schedule._transforms if isinstance(merge, Merge))
    place = 0
    for kind in kinds:
        legal &= kind in pattern[place:]
        place = pattern.index(kind, place) if legal else 0
    for kind in set(kinds):
        same = [axis for axis, other in zip(ordered, kinds) if other == kind]
        legal &= same == [axis for axis in leaves if axis in same]
    if not legal:
        raise ScheduleError(
            f"a {name} takes its elements in order, so from outer to inner its axes must be {' then '.join(pattern)} "
            f"(a tile axis is unrolled or a vector), and not be reordered; they are {ordered}"
        )


def _joins_neighbours(schedule: Schedule, merge: Merge) -> bool:
    slow, fast = schedule._all[merge.slow], schedule._all[merge.fast]
    unsplit = not isinstance(slow._made_by, Split) and not isinstance(fast._made_by, Split)
    return not slow.along or (unsplit and 1 << slow._roots.bit_length() == fast._roots & -fast._roots)


def _check_scan(schedule: Schedule, own: list[Axis], spread: list[Axis]) -> None:
    _check_order(schedule, own, ["block" if spread else "serial", "tile", "thread", "tile"], "scan")
    if spread and (schedule._grid_method != "last_block" or schedule._extent("cluster") > 1):
        raise ScheduleError(
            "a scan across blocks looks back at earlier blocks; it takes no cluster and no other method"
        )
    if spread and (schedule.threads % WARP or any(a.role == "thread" and not a.along for a in schedule._leaves)):
        raise ScheduleError("a scan across blocks needs whole warps, with all of a block's threads along one row")
    if spread and any(
        axis.role == "block" and not axis.along for axis in schedule._leaves[schedule._leaves.index(spread[0]) :]
    ):
        raise ScheduleError(f"in a scan across blocks, {spread} must be the fastest of the block axes")


def _kept(schedule: Schedule, access: Access) -> int:
    loops = [axis for axis in schedule._leaves if axis.role == "serial" and axis.along and axis._roots & access._axes]
    if loops:
        raise ScheduleError(f"cannot keep the {access} in registers: {loops} must be unrolled or bound first")
    return access._value


def _is_innermost_part(schedule: Schedule, axis: Axis, access: Access) -> bool:
    """Whether a step of the axis is a step forward along the axis it was split from, so that bounds are linear in it."""
    while isinstance(made_by := axis._made_by, Split):
        if axis._number != made_by.inner:
            return False
        axis = schedule._all[made_by.axis]
    return not isinstance(made_by, Align) and (access.stride(_by_significance(schedule, axis)[-1]) or 0) > 0


def _tile(schedule: Schedule, access: Access) -> SharedTile:
    """The tile's axes are the largest ones that lie wholly within a block."""
    touched = schedule._touches(access)

    def is_local(axis: Axis) -> bool:
        return all(leaf.role == "thread" or leaf.role in TILE for leaf in _by_significance(schedule, axis))

    spans: dict[Axis, list[Axis]] = {}
    for leaf in schedule._leaves:
        if leaf._roots & touched and is_local(leaf):
            top = leaf
            while (
                isinstance(top._made_by, Split)
                and is_local(parent := schedule._all[top._made_by.axis])
                and parent._constant
            ):
                top = parent
            spans.setdefault(top, []).append(leaf)
    if any(axis._roots & ~access._axes for axis in spans) and access.is_store:
        raise ScheduleError(f"cannot stage the {access} in shared memory: several threads hold each of its elements")

    def stride(axis: Axis) -> float:
        found = access.stride(_by_significance(schedule, axis)[-1])
        return abs(found) if found else float("inf")

    axes = sorted(spans, key=stride, reverse=True)
    steps = [prod(inner.extent for inner in axes[place + 1 :]) for place in range(len(axes))]
    # A run is only contiguous if each of its rows is whole.
    flat = len(axes) > 1 and access.is_plain and list(map(stride, axes)) == steps
    flat = flat and all(axis._made_by is None and access.stride(spans[axis][-1]) > 0 for axis in axes[1:])  # type: ignore[operator]
    flat = flat and _is_innermost_part(schedule, axes[0], access)
    width = 1
    if axes and stride(axes[-1]) == 1:
        run = axes if flat else axes[-1:]
        inner = [leaf for axis in run for leaf in _by_significance(schedule, axis)]
        others = [access._offset, *(access.stride(leaf) or 0 for leaf in schedule._leaves if leaf not in inner)]
        # Loads can be realigned; stores cannot.
        width = gcd(VECTOR_BYTES // access.dtype.itemsize, prod(a.extent for a in run), *others * access.is_store)
    lanes = [leaf for leaf in schedule._leaves if leaf.role == "thread" and leaf._roots & touched][-1:]
    across = next((axis for axis in axes[:-1] if lanes and lanes[0] in spans[axis]), None)
    step = 0
    if across is not None:
        chain = _by_significance(schedule, across)
        step = prod(leaf.extent for leaf in chain[chain.index(lanes[0]) + 1 :])
    return SharedTile(
        access._value, tuple(axis._number for axis in axes), width, across._number if across else None, step, flat
    )


def _fits_32_bits(schedule: Schedule, stage: Stage) -> bool:
    """Whether every count and offset stays within int32, even in the masked steps past the end of an axis."""
    reach = {axis._number: axis.extent for axis in schedule._leaves}
    for loop, stages in schedule._ahead.values():
        reach[loop._number] = loop.extent + stages
    for transform in reversed(schedule._transforms):
        match transform:
            case Split(axis, outer, inner):
                reach[axis] = reach.get(outer, 0) * schedule._all[inner].extent + reach[inner]
            case Merge(axis, slow, fast):
                reach[fast] = schedule._all[fast].extent
                reach[slow] = reach[axis] // reach[fast] + 1
            case Align(axis, shifted):
                reach[axis] = reach[shifted]

    def magnitude(at: Affine) -> int:
        total = abs(stage.concrete(at.offset))
        for atom, stride in at.terms:
            if isinstance(atom, int):
                most = reach[atom]
            elif isinstance(atom, Quotient):
                most = stage.concrete(atom.mod) if atom.mod else magnitude(atom.of) // stage.concrete(atom.div)
            elif isinstance(atom, Window):
                most = magnitude(atom.of)
            else:
                most = stage.concrete(atom.extent) if isinstance(atom, Lookup) else schedule._extent("block")
            total += most * abs(stage.concrete(stride))
        return total

    indices = {at for value in stage.structure.values for at in affines_of(value)}
    sizes = [stage.concrete(slot.span) for slot in stage.structure.tensors]
    sizes += [stage.concrete(value.extent) for value in stage.structure.values if hasattr(value, "extent")]
    work = schedule._extent("block", "cluster", "thread", *TILE) if _shared_between_blocks(schedule) else 0
    return max([*reach.values(), *sizes, *map(magnitude, indices), work]) + 2 * VECTOR_BYTES <= _INT32_MAX
