"""No reduction, but large accesses that are contiguous along different axes: tiles transposed in shared memory."""

from collections.abc import Sequence
from math import gcd

from nvfpy.gpu import BANK_BYTES, BANKS, LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES
from nvfpy.schedule.heuristics.layout import by_stride, extent, is_seamless, streams
from nvfpy.schedule.heuristics.moves import join_seamless, peel
from nvfpy.schedule.heuristics.vectors import can_align, natural_width, vector_width
from nvfpy.schedule.rounding import clamp, power_of_two_above, power_of_two_below
from nvfpy.schedule.schedule import Access, Axis, Schedule

_Side = tuple[Axis, list[Access]]  # One side of a tile, and the accesses that are contiguous along it.


def transposes(s: Schedule) -> bool:
    if s.reductions or len(s.axes) < 2:
        return False
    tuning, original = s.gpu.tuning.transposes, s.axes
    runs = {access: axis for access in streams(s) for axis in _run(s, access)}
    output = next((access for access in runs if access.is_store), None)
    if output is None:
        return False
    main = runs[output]
    # A broadcast operand stays in cache, but each lane would still take a line of its own.
    operands = [load for load in s.loads if load.bytes > tuning.near_bytes and not load.is_gathered]
    runs |= {load: axis for load in operands for axis in _run(s, load) if axis is not main}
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
        is_long = extent(s.axes) >= other.extent * tuning.min_interleaved_length
        if min(map(extent, sides)) >= tuning.min_side:
            main, other = (s.merge(*side) for side in sides)
        elif reach > tuning.near_bytes and is_long and (output not in staged or len(staged) == 1):
            main, is_interleaved = s.merge(*by_stride([axis for axis in s.axes if axis is not other], direct[0])), True
        else:
            return False
    _in_tiles(s, (main, direct), (other, staged), output, is_interleaved, original)
    for access in staged:
        s.stage(access, "shared")
    return True


def _in_tiles(
    s: Schedule, along: _Side, down: _Side, output: Access, is_interleaved: bool, original: Sequence[Axis]
) -> None:
    """Give each block a tile, and let the lanes of a warp follow the side `along`."""
    (main, direct), (other, staged) = along, down
    tuning = s.gpu.tuning.transposes
    is_large = extent(s.axes) >= tuning.small_elements
    is_mirrored = main.extent == other.extent and any(a.start == b.start for a in direct for b in staged)
    is_mirrored = is_mirrored and is_large and not is_interleaved
    rest = join_seamless(s, by_stride([axis for axis in s.axes if axis not in (main, other)], output))
    width = vector_width(s, direct, main) if is_large or not is_interleaved else 1
    # Memory must first read a sector that is written in part. So each row of a tile starts at a whole one.
    sector = min(SECTOR_BYTES // output.dtype.itemsize, VECTOR_BYTES)
    has_short_vectors = other.extent < tuning.min_side and other.extent % 2 == 0  # Shifts would take these apart.
    may_shift = is_large and not has_short_vectors and not any(access.is_store for access in staged)
    is_misaligned = output.alignment(main) < min(sector, tuning.good_alignment)
    if is_shifted := may_shift and is_misaligned and can_align(s, main, output, original, sector):
        main = s.align(main, output, sector)
    else:
        width = min([natural_width(access, main, width) for access in direct if access.is_store], default=width)
    is_ragged = natural_width(direct[0], main, width) == width > 1 == natural_width(staged[0], other, width)
    if is_interleaved:
        tiles = _interleaved(s, main, other, width, is_large, [access.dtype.itemsize for access in staged])
    else:
        itemsizes = (max(access.dtype.itemsize for access in side) for side in (direct, staged))
        lanes, length, rows = _square_sides(s, main, width, *itemsizes)
        tiles = [_down(s, other, length if is_mirrored else rows, lanes)]
        if not is_shifted:  # Vectors that are cut from the whole axis need no masks of their own.
            main, length, width = s.vectorize(main, width), length // width, 1
        tiles.append(_along(s, main, length, width, lanes))
    if is_mirrored and tiles[0].extent < tiles[1].extent:  # The shift added a column of tiles.
        once, tiles[0] = s.split(tiles[0], tiles[1].extent, fixed=False)
        rest.append(once)
    if is_ragged:  # Tiles that share the sectors at their edges then run together.
        tiles.reverse()
    for axis in (*rest, *tiles):
        s.bind(axis, "block")
    s.reorder(*rest, *tiles)
    if is_mirrored:  # As in `x + x.T`, whose second read of each tile then comes from the L2 cache.
        s.mirror(*tiles)


def _run(s: Schedule, access: Access) -> list[Axis]:
    """The axis along which the access's elements share sectors, if there is one."""
    least = min(filter(None, map(access.spacing, s.axes)), default=0)
    if not 0 < least * access.dtype.itemsize < SECTOR_BYTES:
        return []
    near = [axis for axis in s.axes if access.spacing(axis) == least]
    even = [axis for axis in near if access.stride(axis)]
    return even[-1:] or (near if len(near) == 1 else [])


def _is_interleaved(s: Schedule, long: Axis, short: Axis, accesses: list[Access]) -> bool:
    """Whether a tile should take the accesses' short rows whole, since square ones would cut them awkwardly."""
    tuning = s.gpu.tuning.transposes
    itemsizes = [access.dtype.itemsize for access in accesses]
    fits = short.extent <= tuning.max_odd_side and short.extent * sum(itemsizes) <= tuning.max_odd_bytes
    # Such a tile cannot be padded, so this many lanes share a bank. It matters more if each moves fewer bytes.
    is_odd = gcd(short.extent, BANKS) <= tuning.conflicts_per_byte * min(*itemsizes, BANK_BYTES)
    is_long = long.extent >= max(tuning.min_interleaved_length, short.extent + 1)
    is_short = short.extent < tuning.min_side or (fits and is_odd and extent(s.axes) >= tuning.small_elements)
    return is_short and is_long and all(is_seamless(access, long, short) for access in accesses)


def _sides(s: Schedule, *starts: _Side) -> list[list[Axis]]:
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


def _square_sides(s: Schedule, main: Axis, width: int, itemsize: int, staged_itemsize: int) -> tuple[int, int, int]:
    """The lanes that cover one cache line in a row of the tile, that row's length, and the tile's rows."""
    tuning = s.gpu.tuning.transposes
    lanes = clamp(LINE_BYTES // (width * itemsize), 2, s.gpu.warp)
    lanes = min(lanes, max(power_of_two_above(main.extent) // width, 1))
    # Odd rows get two lines, since a misaligned one shares a sector with each neighbour.
    length = lanes * (2 if width == 1 and main.extent >= tuning.long_side else width)
    return lanes, length, max(tuning.tile_bytes // length, LINE_BYTES) // staged_itemsize


def _down(s: Schedule, other: Axis, rows: int, lanes: int) -> Axis:
    """A warp covers one cache line in each of a few rows of the tile. Returns the axis that counts tiles."""
    down, side = s.split(other, min(rows, power_of_two_above(other.extent)))
    s.unroll(peel(s, side, ("thread", min(s.gpu.tuning.general.medium_block // lanes, side.extent))))
    return down


def _interleaved(s: Schedule, main: Axis, short: Axis, width: int, is_large: bool, itemsizes: list[int]) -> list[Axis]:
    """A tile has all of the short axis, and so is often one contiguous run. A thread takes all of a tiny axis."""
    tuning, itemsize, threads = s.gpu.tuning.transposes, max(itemsizes), s.gpu.tuning.general.medium_block
    s.specialize(short)
    width = min(width, max(BANK_BYTES // itemsize, 1))  # Wider vectors would put more lanes on each bank.
    if short.extent < tuning.min_side and is_large:
        s.unroll(s.vectorize(short, short.extent & -short.extent))
        each = max(width, power_of_two_above(tuning.interleaved_bytes // (short.extent * itemsize)))
        while 2 * threads * each * short.extent * sum(itemsizes) > s.gpu.shared_bytes:  # Half leaves room to pad.
            threads, each = (threads, each // 2) if each > 1 else (threads // 2, 1)
        return [_along(s, main, threads * each, min(width, each), threads)]
    elements = tuning.odd_tile_bytes // sum(itemsizes) if is_large else tuning.small_tile
    length = clamp(
        power_of_two_below(elements // short.extent), LINE_BYTES // itemsize, power_of_two_above(main.extent)
    )
    lanes = min(length // width, s.gpu.warp if is_large else threads)
    s.unroll(peel(s, short, ("thread", min(threads // lanes, short.extent))))
    return [_along(s, main, length, width, lanes)]


def _along(s: Schedule, main: Axis, length: int, width: int, lanes: int) -> Axis:
    """Spread runs of this length over the fastest threads. Returns the axis that counts the runs."""
    slower = [axis for axis in s.axes if axis.role == "thread"]
    tiles, run = s.split(main, length)
    steps, fastest = s.split(s.vectorize(run, width), lanes)
    s.unroll(steps)
    s.bind(fastest, "thread")
    s.reorder(*slower, fastest)
    return tiles
