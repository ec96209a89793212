"""Questions and moves that several heuristics share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod

from nvfpy.gpu import VECTOR_BYTES, WARP
from nvfpy.schedule.schedule import Access, Axis, Schedule


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def power_of_two_below(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


def extent(axes: Iterable[Axis]) -> int:
    return prod([axis.extent for axis in axes])


def along(s: Schedule) -> list[Axis]:
    return [axis for axis in s.axes if axis.along]


def across(s: Schedule) -> list[Axis]:
    return [axis for axis in s.axes if not axis.along]


def streams(s: Schedule) -> list[Access]:
    """The accesses that make up the traffic: not the broadcast operands, which stay in cache."""
    most = max(access.bytes // access.dtype.itemsize for access in s.accesses)
    return [
        access for access in s.accesses if access.bytes // access.dtype.itemsize * 2 > most or _is_gathered(s, access)
    ]


def _is_gathered(s: Schedule, access: Access) -> bool:
    strides = [access.stride(axis) for axis in s.axes]
    return None in strides and 0 not in strides


def by_stride(axes: Sequence[Axis], access: Access) -> list[Axis]:
    """The axes in the order in which they lie in the access's memory, slowest first."""
    return sorted(axes, key=lambda axis: -abs(access.stride(axis) or 1 << 62))


def join_seamless(s: Schedule, axes: Sequence[Axis]) -> list[Axis]:
    """Merge the neighbours across which every access is contiguous."""
    joined: list[Axis] = []
    for axis in axes:
        if joined and all(is_seamless(access, joined[-1], axis) for access in s.accesses):
            axis = s.merge(joined.pop(), axis)
        joined.append(axis)
    return joined


def is_seamless(access: Access, slow: Axis, fast: Axis) -> bool:
    step = access.stride(fast)
    return step is not None and access.stride(slow) == step * fast.extent


def vector_width(accesses: Sequence[Access], axis: Axis) -> int:
    """As many elements as make 16 bytes of the widest dtype that is contiguous along the axis."""
    sizes = [access.dtype.itemsize for access in accesses if access.stride(axis) == 1]
    return VECTOR_BYTES // max(sizes, default=VECTOR_BYTES)


def natural_width(access: Access, axis: Axis, width: int) -> int:
    """The widest vector, up to `width`, that is aligned in every row of the access and divides it."""
    return min(width, access.alignment(axis), axis.extent & -axis.extent)


def can_align(s: Schedule, axis: Axis, access: Access, original: Sequence[Axis], width: int) -> bool:
    """Whether `align` applies, and rows are long enough that their ragged edges are rare."""
    return axis in original and access.stride(axis) == 1 and access.is_plain and axis.extent >= WARP // 2 * width


def peel(s: Schedule, axis: Axis | None, factor: int, role: str) -> Axis | None:
    """Split off the innermost `factor` steps of an axis and give them a role. Returns the rest."""
    if axis is None or factor == 1:
        return axis
    outer, inner = s.split(axis, factor)
    give(s, inner, role)
    return outer


def give(s: Schedule, axis: Axis | None, role: str) -> None:
    if axis is None:
        return
    if role == "unroll":
        s.unroll(axis)
    else:
        s.bind(axis, role)  # type: ignore[arg-type]


def merged(s: Schedule, axes: Sequence[Axis | None]) -> Axis | None:
    present = [axis for axis in axes if axis is not None]
    return s.merge(*present) if present else None


def share_among_blocks(s: Schedule, axis: Axis, blocks: int) -> Axis:
    """Let `blocks` blocks stride through an axis together. Returns the serial loop that each runs."""
    steps, spread = s.split(axis, blocks, fixed=False)
    s.bind(spread, "block")
    return steps


def cover(s: Schedule, axis: Axis, *roles: tuple[str, int]) -> None:
    """Spread a whole axis over (role, extent) pairs, outermost first, that together are at least as long."""
    wanted = [(role, size) for role, size in roles if size > 1] or [("unroll", 1)]
    for role, size in reversed(wanted[1:]):
        axis, inner = s.split(axis, size)
        give(s, inner, role)
    give(s, s.pad(axis, wanted[0][1]), wanted[0][0])
