"""Questions about a stage's axes, and how its accesses lie along them."""

from collections.abc import Iterable, Sequence
from math import prod

from nvfpy.gpu import LINE_BYTES
from nvfpy.ir.tiles import SWIZZLE_ROWS
from nvfpy.schedule.schedule import Access, Axis, Schedule


def extent(axes: Iterable[Axis | None]) -> int:
    return prod([axis.extent for axis in axes if axis is not None])


def extent_of(s: Schedule, *roles: str) -> int:
    return extent(axis for axis in s.axes if axis.role in roles)


def along(s: Schedule) -> list[Axis]:
    return [axis for axis in s.axes if axis.along]


def across(s: Schedule) -> list[Axis]:
    return [axis for axis in s.axes if not axis.along]


def serial_axis(s: Schedule) -> Axis:
    return next(axis for axis in s.axes if axis.role == "serial")


def across_like_output(s: Schedule) -> list[Axis]:
    """The axes across the rows, in the order in which they lie in the largest result."""
    return by_stride(across(s), max(s.stores, key=lambda store: store.bytes))


def moves_along(access: Access, axes: Iterable[Axis]) -> bool:
    return any(access.stride(axis) != 0 for axis in axes)


def streams(s: Schedule) -> list[Access]:
    """The accesses that make up the traffic, largest first. Broadcast operands stay in cache, and are left out."""
    axes = s.axes
    counts = {access: prod([axis.extent for axis in axes if access.stride(axis) != 0]) for access in s.accesses}
    most = max(counts.values())
    return sorted([access for access, count in counts.items() if 2 * count > most], key=lambda access: -access.bytes)


def element_bytes(accesses: Iterable[Access]) -> int:
    """Of one element of each access."""
    return sum(access.dtype.itemsize for access in accesses)


def load_bytes(accesses: Iterable[Access]) -> int:
    """What one element costs in loads."""
    return max(element_bytes(access for access in accesses if not access.is_store), 1)


def by_stride(axes: Sequence[Axis], access: Access) -> list[Axis]:
    """The axes in the order in which they lie in the access's memory, slowest first."""
    return sorted(axes, key=lambda axis: -(access.spacing(axis) or 1 << 62))


def is_seamless(access: Access, slow: Axis, fast: Axis) -> bool:
    step = access.stride(fast)
    return step is not None and access.stride(slow) == step * fast.extent


def longest_run(axes: Sequence[Axis], loads: Sequence[Access]) -> list[Axis]:
    """The neighbours that make the longest side of all these loads. Beside a gather's jumps, a seam costs nothing."""
    runs: list[list[Axis]] = []
    for axis in by_stride(axes, loads[0]):
        if runs and all(load.stride(runs[-1][-1]) is None or is_seamless(load, runs[-1][-1], axis) for load in loads):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return max(runs, key=extent, default=[])


def mean_stride(s: Schedule, access: Access, axes: Sequence[Axis]) -> float:
    """The cache lines that a warp's access touches, as the stride in elements that would touch as many.

    Its lanes count through `axes`, whose last axis is the fastest.
    """
    steps = [
        (prod(axis.extent for axis in axes[at + 1 :]), axis.extent, access.stride(axis) or 0)
        for at, axis in enumerate(axes)
    ]
    places = [sum(lane // every % count * stride for every, count, stride in steps) for lane in range(s.gpu.warp)]
    per_line = LINE_BYTES // access.dtype.itemsize
    return len({place // per_line for place in places}) * per_line / s.gpu.warp


def fits_tma(s: Schedule, load: Access, one: Axis, other: Axis | None) -> bool:
    """Whether TMA can copy tiles that span these axes."""
    axes = [axis for axis in (one, other) if axis is not None]
    pages = [s.page_rows(axis, load) for axis in axes if not load.stride(axis)]
    has_boxes = all(rows and rows % SWIZZLE_ROWS == 0 for rows in pages)
    return load in s.bulk_accesses and 1 in map(load.stride, axes) and has_boxes
