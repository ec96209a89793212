"""Questions and moves that several heuristics share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, TypeVar

from nvfpy.gpu import REGISTERS_PER_SM, VECTOR_BYTES, WARP
from nvfpy.schedule.schedule import Access, Axis, Schedule

MaybeAxis = TypeVar("MaybeAxis", Axis, Axis | None)

FILLS_THE_GPU = 1 << 20  # Elements. Below this a kernel is bound by latency, and wants threads more than work for each.
WORTH_TAILORING = 1 << 25  # Elements. Below this, fitting a kernel to its sizes gains less than sharing one saves.
LONG_BODY = 200  # Instructions per element past which copies of the body cost more compile time than they gain.
_MIN_ALIGNED_VECTORS = 16  # In a row, for its two ragged ones to be rare.
_MOST_BYTES_PER_BLOCK = 1 << 18  # With more, the last wave of blocks leaves the GPU idle for long.


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def clamp(number: int, low: int, high: int) -> int:
    return max(low, min(number, high))


def power_of_two_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def power_of_two_below(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


def extent(axes: Iterable[Axis | None]) -> int:
    return prod([axis.extent for axis in axes if axis is not None])


def along(s: Schedule) -> list[Axis]:
    return [axis for axis in s.axes if axis.along]


def across(s: Schedule) -> list[Axis]:
    return [axis for axis in s.axes if not axis.along]


def streams(s: Schedule) -> list[Access]:
    """The accesses that make up the traffic, largest first: not broadcast operands, which stay in cache."""

    def varies(access: Access) -> int:
        return extent(axis for axis in s.axes if access.stride(axis) != 0)

    most = max(map(varies, s.accesses))
    return sorted((access for access in s.accesses if 2 * varies(access) > most), key=lambda access: -access.bytes)


def load_bytes(accesses: Iterable[Access]) -> int:
    """What one element costs in loads."""
    return max(sum(access.dtype.itemsize for access in accesses if not access.is_store), 1)


def by_stride(axes: Sequence[Axis], access: Access) -> list[Axis]:
    """The axes in the order in which they lie in the access's memory, slowest first."""
    return sorted(axes, key=lambda axis: -abs(access.stride(axis) or 1 << 62))


def is_seamless(access: Access, slow: Axis, fast: Axis) -> bool:
    step = access.stride(fast)
    return step is not None and access.stride(slow) == step * fast.extent


def join_seamless(s: Schedule, axes: Sequence[Axis]) -> list[Axis]:
    """Merge the neighbours across which every access is contiguous.

    The stage's own neighbours stay apart: it would have joined them itself, had not some index told them apart.
    """
    apart = set(zip(s.axes, s.axes[1:]))
    joined: list[Axis] = []
    for slower, axis in zip([None, *axes], axes):
        if joined and (slower, axis) not in apart and all(is_seamless(each, joined[-1], axis) for each in s.accesses):
            axis = s.merge(joined.pop(), axis)
        joined.append(axis)
    return joined


def merged(s: Schedule, axes: Sequence[Axis | None]) -> Axis | None:
    present = [axis for axis in axes if axis is not None]
    return s.merge(*present) if present else None


def vector_width(s: Schedule, accesses: Sequence[Access], axis: Axis) -> int:
    """As many elements as make 16 bytes of the widest dtype that is contiguous along the axis."""
    sizes = [access.dtype.itemsize for access in accesses if access.stride(axis) == 1]
    return VECTOR_BYTES // max(sizes) if sizes and s.cost < LONG_BODY else 1


def natural_width(access: Access, axis: Axis, width: int) -> int:
    """The widest vector, up to `width`, that is aligned in every row of the access and divides it."""
    return min(width, access.alignment(axis), axis.extent & -axis.extent)


def can_align(axis: Axis, access: Access, original: Sequence[Axis], width: int) -> bool:
    long_enough = axis.extent >= _MIN_ALIGNED_VECTORS * width
    return long_enough and axis in original and access.stride(axis) == 1 and access.is_plain


def vectors_along(s: Schedule, axis: Axis, big: Sequence[Access], original: Sequence[Axis]) -> tuple[Axis, int]:
    """Cut the contiguous axis of the rows into aligned vectors. Returns the axis that counts them, and their width."""
    width = vector_width(s, big, axis)
    # Loads can be realigned, so it is a store that must be aligned if there is one.
    main = next((access for access in big if access.is_store and access.stride(axis) == 1), big[0])
    if natural_width(main, axis, width) < width:
        if can_align(axis, main, original, width):
            axis = s.align(axis, main, width) if main.alignment(axis) < width else axis
        else:
            width = natural_width(main, axis, width)
    return s.vectorize(axis, width), width


def give(s: Schedule, axis: Axis | None, role: Any) -> None:
    if axis is not None and role == "unroll":
        s.unroll(axis)
    elif axis is not None:
        s.bind(axis, role)


def peel(s: Schedule, axis: MaybeAxis, *roles: tuple[str, int]) -> MaybeAxis:
    """Split (role, extent) pairs, outermost first, off the inside of an axis. Returns the rest."""
    for role, size in reversed(roles):
        if axis is not None and size > 1:
            axis, inner = s.split(axis, size)
            give(s, inner, role)
    return axis


def cover(s: Schedule, axis: Axis, *roles: tuple[str, int], tight: bool = False) -> None:
    """Spread a whole axis over (role, extent) pairs, outermost first, that together are at least as long."""
    (role, size), *inner = [pair for pair in roles if pair[1] > 1] or [("unroll", 1)]
    outermost = peel(s, axis, *inner)
    give(s, s.pad(outermost, size, tight=tight and outermost.extent == size), role)


def blocks_that_fit(s: Schedule, registers: int) -> int:
    """On a multiprocessor, each of whose four quarters has whole warps, and gives a thread registers in eights."""
    warps = REGISTERS_PER_SM // 4 // (WARP * 8 * ceil_div(registers, 8)) * 4
    return clamp(min(warps, s.gpu.threads_per_sm // WARP) // ceil_div(s.threads, WARP), 1, 16)


def share_among_blocks(s: Schedule, steps: Axis, results: int, slots: int, step_bytes: int) -> int:
    """Let several blocks stride through a reduction's serial loop, if `results` blocks alone would not fill the GPU."""
    blocks = slots // results
    if blocks * results < 0.7 * slots:  # No single wave fills the GPU, so make many.
        blocks = max(ceil_div(steps.extent * step_bytes, _MOST_BYTES_PER_BLOCK), blocks)
    blocks = min(blocks, steps.extent // 2)
    if blocks <= 1:
        return 1
    blocks = ceil_div(steps.extent, ceil_div(steps.extent, blocks))  # No block needs to be idle.
    walk, spread = s.split(steps, blocks, fixed=False)
    s.bind(spread, "block")
    # The L2 cache holds the end of what the kernel before wrote, and is left with the start for the one after.
    if all(each.name in ("sum", "dot", "welford", "online_softmax") for each in s.reductions):
        s.reverse(walk)
    return blocks
