"""No reduction, but large accesses that are contiguous along different axes: tiles transposed in shared memory."""

from nvfpy.gpu import BANK_BYTES, LINE_BYTES, SECTOR_BYTES
from nvfpy.schedule.heuristics.layout import by_stride, extent, is_seamless, streams
from nvfpy.schedule.heuristics.moves import join_seamless, peel
from nvfpy.schedule.heuristics.vectors import natural_width, vector_width
from nvfpy.schedule.heuristics.work import fills_gpu
from nvfpy.schedule.rounding import clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule


def transposes(s: Schedule) -> bool:
    if s.reductions or len(s.axes) < 2:
        return False
    tuning = s.gpu.tuning.transposes
    runs = {access: axis for access in streams(s, tuning.max_repeats) for axis in _run(s, access)}
    output = next((access for access in runs if access.is_store), None)
    if output is None:
        return False
    main = runs[output]
    runs = {access: axis for access, axis in runs.items() if access.stride(main) != 0}
    if (other := next((axis for axis in runs.values() if axis is not main), None)) is None:
        return False
    lying = {axis: [access for access, run in runs.items() if run is axis] for axis in (main, other)}
    is_short = main.extent < tuning.min_side or _is_interleaved(s, other, main, lying[main])
    if is_short or any(access.is_gathered for access in lying[other]):
        main, other = other, main
    direct, staged = lying[main], lying[other]
    if len(staged) > s.gpu.tuning.general.max_staged or any(access.is_gathered for access in staged):
        return False
    is_interleaved = _is_interleaved(s, main, other, staged)
    if other.extent < tuning.min_side and not is_interleaved:
        sides = _sides(s, (main, direct), (other, staged))
        reach = max(a.spacing(axis) * axis.extent * a.dtype.itemsize for a in runs for axis in (main, other))
        if min(map(extent, sides)) >= tuning.min_side:
            main, other = (s.merge(*side) for side in sides)
        elif reach > tuning.near_bytes and extent(s.axes) >= other.extent * tuning.min_interleaved_length:
            main, is_interleaved = s.merge(*by_stride([axis for axis in s.axes if axis is not other], direct[0])), True
        else:
            return False

    is_mirrored = main.extent == other.extent and any(a.start == b.start for a in direct for b in staged)
    is_mirrored = is_mirrored and not is_interleaved and fills_gpu(s, extent(s.axes))
    rest = join_seamless(s, by_stride([axis for axis in s.axes if axis not in (main, other)], output))
    width = vector_width(s, direct, main)
    width = min([natural_width(access, main, width) for access in direct if access.is_store], default=width)
    is_ragged = natural_width(direct[0], main, width) == width > 1 == natural_width(staged[0], other, width)
    if is_interleaved:
        tiles = _interleaved(s, main, other, width, [access.dtype.itemsize for access in staged])
    else:
        itemsizes = (max(access.dtype.itemsize for access in side) for side in (direct, staged))
        tiles = _square(s, main, other, width, is_mirrored, *itemsizes)
    if is_ragged:  # Tiles that share the sectors at their edges then run together.
        tiles.reverse()
    for axis in (*rest, *tiles):
        s.bind(axis, "block")
    s.reorder(*rest, *tiles)
    if is_mirrored:  # As in `x + x.T`, whose second read of each tile then comes from the L2 cache.
        s.mirror(*tiles)
    for access in staged:
        s.stage(access, "shared")
    return True


def _run(s: Schedule, access: Access) -> list[Axis]:
    """The axis along which the access's elements share sectors, if there is one."""
    least = min(filter(None, map(access.spacing, s.axes)), default=0)
    near = [
        axis for axis in s.axes if access.spacing(axis) == least and 0 < least * access.dtype.itemsize < SECTOR_BYTES
    ]
    even = [axis for axis in near if access.stride(axis)]
    return even[-1:] or (near if len(near) == 1 else [])


def _is_interleaved(s: Schedule, long: Axis, short: Axis, accesses: list[Access]) -> bool:
    """Whether a tile should take the accesses' short rows whole, since square ones would cut them awkwardly."""
    tuning = s.gpu.tuning.transposes
    row_bytes = short.extent * sum(access.dtype.itemsize for access in accesses)
    is_awkward = short.extent <= tuning.max_odd_side and row_bytes <= tuning.max_odd_bytes and row_bytes % LINE_BYTES
    is_long = long.extent >= max(tuning.min_interleaved_length, short.extent + 1)
    is_short = short.extent < tuning.min_side or bool(is_awkward)
    return is_short and is_long and all(is_seamless(access, long, short) for access in accesses)


def _sides(s: Schedule, *starts: tuple[Axis, list[Access]]) -> list[list[Axis]]:
    """Lengthen each side of the tile by the axes that continue it in its arrays. The shorter side chooses first."""
    sides = [[axis] for axis, _ in starts]
    while True:
        free = [axis for axis in s.axes if not any(axis in side for side in sides)]
        choices = [
            (side, axis)
            for side, (_, accesses) in zip(sides, starts)
            for axis in free
            if extent(side) < s.gpu.tuning.transposes.long_side and all(is_seamless(a, axis, side[0]) for a in accesses)
        ]
        if not choices:
            return sides
        side, axis = min(choices, key=lambda choice: extent(choice[0]))
        side.insert(0, axis)


def _square(
    s: Schedule, main: Axis, other: Axis, width: int, is_mirrored: bool, itemsize: int, staged_itemsize: int
) -> list[Axis]:
    """A warp covers one cache line in each of a few rows of the tile. Returns the axes that count tiles."""
    lanes = min(
        clamp(LINE_BYTES // (width * itemsize), 2, s.gpu.warp), max(power_of_two_above(main.extent) // width, 1)
    )
    # Odd rows get two lines, since a misaligned one shares a sector with each neighbour.
    lines = 2 if width == 1 and main.extent >= s.gpu.tuning.transposes.long_side else 1
    rows = max(s.gpu.tuning.transposes.tile_bytes // (lines * lanes * width), LINE_BYTES) // staged_itemsize
    rows = lines * lanes * width if is_mirrored else min(rows, power_of_two_above(other.extent))
    down, side = s.split(other, rows)
    side, row_threads = s.split(side, min(s.gpu.tuning.general.medium_block // lanes, side.extent))
    along, run = s.split(s.vectorize(main, width), lanes)
    along = peel(s, along, ("unroll", lines))
    s.unroll(side)
    s.bind(row_threads, "thread")
    s.bind(run, "thread")
    s.reorder(row_threads, run)
    return [down, along]


def _interleaved(s: Schedule, main: Axis, short: Axis, width: int, itemsizes: list[int]) -> list[Axis]:
    """A tile has all of the short axis, and so is often one contiguous run. A thread takes all of a tiny axis."""
    tuning, itemsize, threads = s.gpu.tuning.transposes, max(itemsizes), s.gpu.tuning.general.medium_block
    s.specialize(short)
    if short.extent % 2 or short.extent >= tuning.min_side:  # Lanes an odd number of words apart have no conflicts.
        width = min(width, max(BANK_BYTES // itemsize, 1))
    if short.extent < tuning.min_side:
        s.unroll(s.vectorize(short, short.extent & -short.extent))
        each = max(width, power_of_two_above(tuning.interleaved_bytes // (short.extent * itemsize)))
        while 2 * threads * each * short.extent * sum(itemsizes) > s.gpu.shared_bytes:  # Half leaves room to pad.
            threads, each = (threads, each // 2) if each > 1 else (threads // 2, 1)
    else:
        length = power_of_two_below(tuning.odd_tile_bytes // (short.extent * sum(itemsizes)))
        length = clamp(length, LINE_BYTES // itemsize, power_of_two_above(main.extent))
        lanes = min(length // width, s.gpu.warp)
        s.unroll(peel(s, short, ("thread", threads // lanes)))
        threads, each = lanes, length // lanes
    before = [axis for axis in s.axes if axis.role == "thread"]
    tiles, run = s.split(main, threads * each)
    s.unroll(peel(s, s.vectorize(run, min(width, each)), ("thread", threads)))
    s.reorder(*sorted((axis for axis in s.axes if axis.role == "thread"), key=lambda axis: axis not in before))
    return [tiles]
