"""A matmul whose larger operand is computed, as unpacked weights are: each warp computes its rows of it in registers.

Such an operand has few uses, so the kernel is bound by reading what it is computed from, and by that computation. A
block takes all the columns of its rows, and so computes each element once. The arrays pass through a circular buffer.
Those that change seldom along the summed axis, such as scales, go straight to registers, one step ahead.
"""

from __future__ import annotations

from itertools import pairwise
from math import prod

from nvfpy.gpu import VECTOR_BYTES
from nvfpy.ir.matrices import DEPTH, WARP_GROUP
from nvfpy.schedule.heuristics.layout import across, along, by_stride, extent, fits_tma, is_seamless, moves_along
from nvfpy.schedule.heuristics.moves import give, merged
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above
from nvfpy.schedule.schedule import Access, Axis, Schedule


def computed_operands(s: Schedule) -> bool:
    if [len(each.factors) for each in s.reductions] != [1] or not (s.stores and s.gpu.has_mma):
        return False
    (right,), tuning = s.reductions[0].factors, s.gpu.tuning.computed_operands
    summed = by_stride(along(s), right)
    sources = [load for load in s.loads if load is not right and moves_along(load, summed)]
    own = by_stride([axis for axis in across(s) if right.stride(axis) == 0 and axis.extent > 1], s.stores[0])
    side = [axis for axis in across(s) if axis not in own and all(load.stride(axis) == 0 for load in sources)]
    if not own or not side or not sources:
        return False
    if not all(is_seamless(right, *pair) for pair in pairwise(side)):
        side = [max(side, key=lambda axis: axis.extent)]
    repeats = {load: (_repeats(load, own), _repeats(load, summed)) for load in sources}
    for axis in (*own[1:], *summed[1:]):
        s.specialize(axis)  # So that no index needs a division at run time.
    m, n, k = s.merge(*own), s.merge(*side), s.merge(*summed)
    batch = [axis for axis in across(s) if axis not in (m, n)]

    width = clamp(ceil_div(n.extent, DEPTH) * DEPTH, DEPTH, tuning.max_columns)
    depth = _choose_depth(s, [load.dtype.itemsize / max(deep, 1) for load, (_, deep) in repeats.items()], width, k)
    tiles = extent(batch) * ceil_div(n.extent, width)
    height, parts, together = _choose_blocks(s, tiles, m.extent, width, ceil_div(k.extent, depth))
    able = s.loads_ahead(k)
    sizes = {
        load: size for load in sources if load in able and (size := _tile_bytes(load, repeats[load], (height, depth)))
    }
    room = s.gpu.shared_bytes // together - 2 * s.gpu.tuning.matmuls.spare_shared_bytes
    sizes = sizes if tuning.min_stages * sum(sizes.values()) <= room else {}
    sizes[right] = width * depth * right.dtype.itemsize
    by_tma = all(load in s.bulk_accesses for load in sizes) and fits_tma(s, right, n, k)
    in_groups = by_tma and s.gpu.has_wgmma and height in tuning.rows
    warp_rows = tuning.warp_rows if height in tuning.rows else tuning.narrow_warp_rows

    down, rows = s.split(m, height, exact=True)
    (beside, columns), (walk, deep) = s.split(n, width), s.split(k, depth, exact=True)
    give(s, merged(s, [*batch, down, beside]), "block")
    if parts > 1:
        share, walk = s.split(walk, parts=parts, fixed=False)
        s.across_blocks("last_block")
        s.bind(share, "block")
    warps, rows = s.split(rows, 64 if in_groups else warp_rows)
    s.bind(warps, "thread")
    s.tensor_cores(rows, columns, deep, "wgmma" if in_groups else "mma")

    if staged := [load for load in sizes if load in able]:
        stages = clamp(room // sum(sizes.values()), 2, tuning.max_stages)
        (s.specialize_warps if by_tma else s.circular_buffer)(walk, *staged, stages=stages)
    if seldom := [load for load in sources if load in able and load not in sizes and repeats[load][1] >= DEPTH]:
        s.rotate(walk, *seldom)
    if together > 1:
        s.resident(together)
    return True


def _tile_bytes(load: Access, repeats: tuple[int, int], tile: tuple[int, int]) -> int:
    """What a tile of the operand takes from a source. 0 if that is no rectangle that is worth staging."""
    if any(not count or side % count for side, count in zip(tile, repeats)):
        return 0
    shape = [side // count for side, count in zip(tile, repeats)]
    return prod(shape) * load.dtype.itemsize * (min(shape) * load.dtype.itemsize >= VECTOR_BYTES)


def _repeats(load: Access, axes: list[Axis]) -> int:
    """For how many steps of these axes, merged, the load reads one element. 0 unless it then moves on evenly."""
    moving = list(axes)
    while moving and load.stride(moving[-1]) == 0:
        moving.pop()
    is_even = bool(moving and load.stride(moving[-1])) and all(is_seamless(load, *pair) for pair in pairwise(moving))
    return extent(axes[len(moving) :]) * is_even


def _choose_depth(s: Schedule, densities: list[float], width: int, k: Axis) -> int:
    """`densities` are the bytes that each source gives to one element of the operand."""
    tuning = s.gpu.tuning.computed_operands
    rows = min(tuning.rows_in_flight, tuning.max_results // width)
    fitting = s.gpu.shared_bytes // (tuning.min_stages * int(rows * sum(densities) + 2 * width))
    deepest = min(tuning.max_depth, tuning.max_right_elements // width, fitting)
    wanted = power_of_two_above(min(int(tuning.row_bytes / max(densities)), k.extent))
    return clamp(wanted, DEPTH, max(power_of_two_above(deepest + 1) // 2, DEPTH))


def _choose_blocks(s: Schedule, tiles: int, m: int, width: int, steps: int) -> tuple[int, int, int]:
    """The rows of a block, how many blocks share the summed axis, and how many share a multiprocessor."""
    tuning, multiprocessors = s.gpu.tuning.computed_operands, s.gpu.multiprocessors
    most_rows = min(tuning.rows_in_flight, tuning.max_results // width)

    def plan(height: int) -> tuple[int, int, int, int]:
        registers = (2 * height + WARP_GROUP) * (width // 2 + tuning.spare_registers)  # With a producer.
        blocks, fitting = (
            tiles * ceil_div(m, height),
            clamp(s.gpu.registers_per_sm // registers, 1, most_rows // height),
        )
        most_parts = clamp(steps // tuning.min_steps, 1, tuning.max_parts)
        own_steps = ceil_div(steps, clamp(multiprocessors * fitting // blocks, 1, most_parts))
        parts = ceil_div(steps, own_steps)
        each = ceil_div(blocks * parts, multiprocessors)
        return each * height * own_steps, parts, -height, min(each, fitting)

    heights = tuning.rows + tuning.narrow_rows * (width == DEPTH)
    _, parts, height, together = min(plan(height) for height in heights if height <= most_rows)
    return -height, parts, together
