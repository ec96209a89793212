"""Chooses the shape of the shared tile through which an access is staged."""

from math import gcd, prod

from nvfpy.emit.recipe import TILE, Align, Merge, SharedTile, Split
from nvfpy.errors import ScheduleError
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.schedule.handles import Access, Axis
from nvfpy.schedule.state import State
from nvfpy.segment.stage import Lookup, Size


def _is_innermost_part(state: State, axis: Axis, access: Access) -> bool:
    """Whether a step of the axis is a step forward along the one it was split from, so bounds are linear in it."""
    whole = state.axes[state.tree.innermost_of(state.number[axis])[-1]]
    if isinstance(state.made_by(whole), Split | Align):
        return False
    return (access.stride(state.leaves_of(whole)[-1]) or 0) > 0


def _is_shifted(state: State, axis: Axis, access: Access) -> bool:
    """Whether the axis is a run of the aligned one, along which a load's tile can start earlier."""
    split, aligned = state.made_by(axis), state.tree.aligned
    if access.is_store or state.reductions or state.backwards or not aligned or not isinstance(split, Split):
        return False
    is_forwards = (access.stride(state.leaves_of(axis)[-1]) or 0) > 0
    return is_forwards and (split.axis, split.inner) == (aligned.shifted, state.number[axis])


def map_strides(state: State, access: Access) -> dict[int | Lookup, Size]:
    """The axes and gather indices of a tensor map, with their strides. Axes merged seamlessly count as one."""
    at = state.sites[access].at
    strides: dict = {axis: stride for axis, stride in at.terms if isinstance(axis, int | Lookup)}
    for merge in state.tree.seamless_merges(at):
        merge.join(strides)
    return strides


def fits_a_map(state: State, access: Access) -> bool:
    """Whether the address is a stride times each axis, and times each index that is read straight from an array."""
    site = state.sites[access]
    kinds = (int, Lookup) if state.structure.tables(site.position) else (int,)
    return all(isinstance(atom, kinds) for atom, _ in site.at.terms)


def page_of(state: State, axis: Axis, access: Access) -> Axis | None:
    """If a load jumps now and then along a merged axis, or a part of one: the axis that it follows between jumps."""
    merge, site = state.tree.made_by.get(state.tree.innermost_of(state.number[axis])[-1]), state.sites[access]
    is_reversed = any(state.roots(each) & state.roots(axis) for each in state.backwards)
    if not isinstance(merge, Merge) or access.is_store or is_reversed or state.roots(axis) & ~site.roots:
        return None
    page, tables = state.axes[merge.fast], state.structure.tables(site.position).values()
    is_gathered = any(table.axes & state.roots(page) for table in tables)
    return page if merge.fast in map_strides(state, access) and not is_gathered else None


def moving_axis(state: State, axis: Axis, access: Access) -> tuple[int, int]:
    """The axis that the access moves along as this one runs, and how many steps of this one a step of that takes.

    They are several if axes that the access lacks were merged in, as the two halves of a byte are for packed weights.
    A tile then holds each element once. The operands of a matmul are the exception, since it needs them whole.
    """
    whole, repeats = state.tree.innermost_of(state.number[axis])[-1], 1
    is_factor = any(access in reduction.factors for reduction in state.reductions)
    while isinstance(merge := state.tree.made_by.get(whole), Merge) and not (access.is_store or is_factor):
        fast = state.axes[merge.fast]
        is_lacked = not state.roots(fast) & state.sites[access].roots and fast in state.constant
        if not is_lacked or state.backwards or axis.extent % (repeats * fast.extent):
            break
        whole, repeats = merge.slow, repeats * fast.extent
    return whole, repeats


def plan_tile(state: State, access: Access) -> SharedTile:
    """The tile's axes are the largest ones that lie wholly within a block."""
    site, around = state.sites[access], state.loops_around(access)

    def is_local(axis: Axis) -> bool:
        """Whether splits alone lead from the axis to leaves, all within a block."""
        if isinstance(split := state.used_by(axis), Split):
            return is_local(state.axes[split.outer]) and is_local(state.axes[split.inner])
        return split is None and (axis.role in ("thread", "matrix", *TILE) or axis not in state.leaves)

    spans: dict[Axis, list[Axis]] = {}
    for leaf in around:
        if is_local(leaf):
            top = axis = leaf
            while isinstance(split := state.made_by(axis), Split) and is_local(axis := state.axes[split.axis]):
                top = axis if axis in state.constant else top
            spans.setdefault(top, []).append(leaf)
    if any(state.roots(axis) & ~site.roots for axis in spans) and access.is_store:
        raise ScheduleError(f"cannot stage the {access} in shared memory: several threads hold each of its elements")

    repeats = {axis: moving_axis(state, axis, access)[1] if fits_a_map(state, access) else 1 for axis in spans}

    def stride(axis: Axis) -> float:
        found = access.stride(state.leaves_of(axis)[-1])
        if repeats[axis] > 1:
            found = state.stage.concrete(map_strides(state, access).get(moving_axis(state, axis, access)[0], 0))
        return abs(found) if found else float("inf")

    axes = sorted(spans, key=stride, reverse=True)
    steps = [prod(inner.extent for inner in axes[place + 1 :]) for place in range(len(axes))]
    # A run is only contiguous if each of its rows is whole.
    flat = len(axes) > 1 and access.is_plain and max(repeats.values()) == 1 and list(map(stride, axes)) == steps
    flat = flat and all(state.made_by(axis) is None and access.stride(spans[axis][-1]) > 0 for axis in axes[1:])  # type: ignore[operator]
    shifted = next((axis for axis in axes[:-1] if repeats[axis] == 1 and _is_shifted(state, axis, access)), None)
    flat = flat and (axes[0] is shifted or _is_innermost_part(state, axes[0], access))
    width, halo = 1, state.tree.aligned.width if state.tree.aligned else 0
    if axes and stride(axes[-1]) == 1 and access.stride(state.leaves_of(axes[-1])[-1]) != -1:
        run = axes if flat else axes[-1:]
        inner = [leaf for axis in run for leaf in state.leaves_of(axis)]
        others = [site.offset, *(access.stride(leaf) or 0 for leaf in state.leaves if leaf not in inner)]
        # Loads can be realigned; stores cannot.
        length = prod(axis.extent // repeats[axis] + halo * (axis is shifted) for axis in run)
        width = gcd(VECTOR_BYTES // access.dtype.itemsize, length, *others * access.is_store)
    lanes = [leaf for leaf in around if leaf.role == "thread"][-1:]
    across = next((axis for axis in axes[:-1] if lanes and lanes[0] in spans[axis]), None)
    step = 0
    if across is not None:
        chain = state.leaves_of(across)
        step = prod(leaf.extent for leaf in chain[chain.index(lanes[0]) + 1 :])
    tile = SharedTile(site.position, state.numbers(axes), width, state.number[across] if across else None, step, flat)
    return tile._replace(
        repeats=tuple(map(repeats.__getitem__, axes)), shifted=state.number[shifted] if shifted else None
    )
