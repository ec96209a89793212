"""A matmul inside the reductions that use it: a block keeps a tile of rows, and walks the columns of the result.

Each tile of the result stays in registers, where it is reduced, or becomes the left operand of a second matmul. On
Hopper a producer warp loads the operands by TMA, and each warp group takes 64 rows. Elsewhere, or if the operands are
not aligned, each warp takes 16. Where the rows are too few to fill the GPU, blocks share them, and a second kernel
combines their states.
"""

from __future__ import annotations

from typing import NamedTuple

from nvfpy.emit.recipe import Instruction
from nvfpy.gpu import REGISTER_BYTES, WARP
from nvfpy.ir.matrices import DEPTH, WARP_GROUP
from nvfpy.schedule.heuristics.layout import across, by_stride, extent, fits_tma, longest_run, moves_along
from nvfpy.schedule.heuristics.moves import give, merged, peel
from nvfpy.schedule.heuristics.work import rows_wait
from nvfpy.schedule.rounding import ceil_div, clamp
from nvfpy.schedule.schedule import Access, Axis, Schedule


class _Shape(NamedTuple):
    """A block's tile of the nested result, the depth of one step of its sum, and the slots of each circular buffer."""

    rows: int
    columns: int
    depth: int
    stages: int


class _Sizes(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    width: int  # Of the second matmuls' results.
    nested: int  # How many matmuls there are of each kind,
    second: int
    copied: int  # and how many of the second need a tile of their own.
    live: float  # The share of the busiest row that its masks leave,
    is_even: bool  # and whether they leave as much of the others.

    @property
    def streamed(self) -> int:
        """The elements of one row's right operands."""
        return self.n * (self.k + self.width)

    @property
    def overlaps(self) -> bool:
        """Whether the second matmul runs a step late. Several matmuls keep the tensor cores busy as they are."""
        return self.nested == self.second == 1


def nested_matmuls(s: Schedule) -> bool:
    nested = [each for each in s.reductions if each.is_nested]
    if not nested:
        return _combine_states(s)
    second = [each for each in s.reductions if each.factors and not each.is_nested]
    walked = [axis for axis in s.axes if axis.along and not axis.is_inner]
    pairs = [sorted(each.factors, key=lambda load: moves_along(load, walked)) for each in nested]
    lefts, rights = [left for left, _ in pairs], [right for _, right in pairs]
    values = list(dict.fromkeys(each.factors[0] for each in second))
    wide = [axis for axis in across(s) if _only(axis, values, lefts + rights)]
    side = longest_run([axis for axis in across(s) if _only(axis, lefts, rights + values)], lefts)
    if not side or bool(wide) != bool(values) or not all(each.suits_tensor_cores for each in nested + second):
        return False
    for page in walked[1:] if rights[0].stride(walked[0]) is None else ():
        s.specialize(page)  # So that finding a page takes no division.
    m, n, d = s.merge(*side), s.merge(*walked), merged(s, wide)
    k = s.merge(*by_stride([axis for axis in s.axes if axis.is_inner], lefts[0]))
    batch = [axis for axis in across(s) if axis not in (m, d)]
    sides = [(lefts, m, k), (rights, n, k), (values, n, d)]
    by_tma = all(fits_tma(s, load, one, other) for loads, one, other in sides for load in loads)
    in_groups = s.gpu.has_wgmma and by_tma
    width = 0 if d is None else ceil_div(d.extent, DEPTH) * DEPTH
    copied = [
        load for load in values if not (in_groups and any(_is_same(load, d, each, k, [n, *batch]) for each in rights))
    ]
    first, last = s.unmasked(m)
    counts = len(nested), len(second), len(copied)
    sizes = _Sizes(
        extent(batch), m.extent, n.extent, k.extent, width, *counts, live=max(first, last), is_even=first == last
    )
    shape = _choose_shape(s, in_groups, sizes)
    if shape is None:
        return False

    (down, rows), (walk, columns) = s.split(m, shape.rows), s.split(n, shape.columns)
    steps, depth = s.split(k, shape.depth) if shape.depth < k.extent else (None, s.pad(k, shape.depth))
    tiles = extent([*batch, down])
    blocks = s.gpu.multiprocessors * (1 if in_groups else _blocks_together(s, shape, width * len(copied)))
    parts = clamp(blocks // tiles, 1, max(walk.extent // s.gpu.tuning.nested_matmuls.min_steps, 1))
    if parts > 1 and rows_wait(s):
        return False  # Blocks cannot share a row that takes two sweeps, and so few rows are cheap to store.
    is_persistent = in_groups and parts == 1 and _is_persistent(s, sizes)
    if last >= first and (batch or not is_persistent):  # The rows with the most work start first.
        s.reverse(down)
    turns = _spread(s, batch, down, sizes.streamed, is_persistent)
    if parts > 1:
        share, walk = s.split(walk, parts=ceil_div(walk.extent, ceil_div(walk.extent, parts)), fixed=False)
        s.across_blocks("second_kernel")
        s.bind(share, "block")
    warps, rows = s.split(rows, 64 if in_groups else 16)
    s.bind(warps, "thread")
    instruction: Instruction = "wgmma" if in_groups else "mma"
    s.tensor_cores(rows, columns, depth, instruction)
    if d is not None:
        if d.extent == width:
            s.specialize(d)  # So that the stores need no guard along it.
        s.tensor_cores(rows, s.pad(d, width), columns, instruction)

    run_ahead = s.specialize_warps if in_groups else s.circular_buffer
    for load in lefts if in_groups else ():
        s.stage(load, "bulk")
    if steps is not None:
        run_ahead(steps, *lefts, *rights, stages=shape.stages)
    elif turns is not None:
        run_ahead(turns, *lefts, stages=2)
    if streamed := values + rights * (steps is None):
        run_ahead(walk, *streamed, stages=shape.stages if steps is None else 2)
    # A narrow matmul is over too soon to repay the peeled steps of a short row, or the registers of a third group.
    is_brief = width <= s.gpu.tuning.nested_matmuls.narrow and (is_persistent or shape.rows > 2 * 64)
    if in_groups and sizes.overlaps and steps is None and not is_brief and not rows_wait(s):
        s.overlap(walk)
    return True


def _only(axis: Axis, these: list[Access], others: list[Access]) -> bool:
    return (
        bool(these) and all(load.stride(axis) != 0 for load in these) and all(load.stride(axis) == 0 for load in others)
    )


def _is_same(values: Access, d: Axis | None, right: Access, k: Axis, others: list[Axis]) -> bool:
    """Whether the two operands are the same matrix."""
    if (
        d is None
        or not values.is_plain
        or (values.start, values.stride(d), d.extent) != (right.start, right.stride(k), k.extent)
    ):
        return False
    return all(values.stride(axis) == right.stride(axis) for axis in others)


def _choose_shape(s: Schedule, in_groups: bool, sizes: _Sizes) -> _Shape | None:
    """The widest tile whose results fit in the registers, and whose operands fit in shared memory."""
    tuning, gpu = s.gpu.tuning.nested_matmuls, s.gpu
    batch, m, n, k, width, nested, second, copied, *_ = sizes
    is_deep = k > tuning.max_whole_depth
    depth = tuning.step_depth if is_deep else ceil_div(k, DEPTH) * DEPTH
    unit, threads = (64, WARP_GROUP) if in_groups else (16, WARP)
    sweeps = 1 + sum(each.broadcast_back for each in s.reductions)
    heights = tuning.group_rows if in_groups else tuning.warp_rows
    is_narrow = sizes.overlaps and max(k, width) <= tuning.narrow and sizes.is_even and m >= tuning.short_row
    rows_in_all = batch * m if is_narrow else m * (not second and not is_deep)
    if in_groups and rows_in_all >= tuning.reduced_rows * gpu.multiprocessors:
        heights = (tuning.reduced_rows, *heights)
    for rows in (each for each in heights if each == heights[-1] or m > each // 2):
        if rows != heights[-1] and 2 * batch * ceil_div(m, rows) <= gpu.multiprocessors and n <= tuning.short_row:
            continue
        widths = tuning.group_columns if in_groups else tuning.warp_columns
        for columns in (each for each in widths if each == widths[-1] or n > each // 2):
            # A result is a float32. If the second matmul runs a step late, its operand is held beside the next.
            held = unit * (columns * (nested + sizes.overlaps / 2) + width * second) / threads
            if held > (tuning.result_registers if second or is_deep else tuning.reduced_registers):
                continue
            left, right, values = (
                REGISTER_BYTES // 2 * each
                for each in (rows * depth * nested, columns * depth * nested, columns * width * copied)
            )
            room = gpu.shared_bytes - gpu.tuning.matmuls.spare_shared_bytes
            room -= 2 * values if is_deep else left * (1 + in_groups * _is_persistent(s, sizes))
            stages = min(
                room // (sweeps * (left + right if is_deep else right + values)), tuning.max_stages if in_groups else 2
            )
            if stages >= 2 + (is_deep and in_groups):
                return _Shape(rows, columns, depth, stages)
    return None


def _blocks_together(s: Schedule, shape: _Shape, width: int) -> int:
    """With no producer warp, it takes several small blocks to keep a multiprocessor's loads in flight."""
    held = REGISTER_BYTES // 2 * (shape.stages * shape.columns * (shape.depth + width) + shape.rows * shape.depth)
    return clamp(s.gpu.shared_bytes // held, 1, max(s.gpu.tuning.nested_matmuls.busy_rows // shape.rows, 1))


def _is_persistent(s: Schedule, sizes: _Sizes) -> bool:
    return sizes.streamed * sizes.live <= s.gpu.tuning.nested_matmuls.max_persistent_elements


def _spread(s: Schedule, batch: list[Axis], down: Axis, streamed: int, persistent: bool) -> Axis | None:
    """Give the tiles of rows to blocks. Returns the serial axis along which a persistent block takes several.

    The rows keep their order within a section of the batch whose right operands stay in the L2 cache together.
    """
    whole, order = merged(s, batch), [down]
    if whole is not None:
        fitting = max(int(s.gpu.l2_bytes * s.gpu.tuning.nested_matmuls.l2_share) // (2 * streamed), 1)
        size = max(size for size in range(1, min(fitting, whole.extent) + 1) if whole.extent % size == 0)
        sections, within = s.split(whole, size, fixed=False)
        order = [sections, down, within]
    tiles = s.merge(*order)
    if not persistent:
        s.bind(tiles, "block")
        return None
    turns, blocks = s.split(tiles, min(tiles.extent, s.gpu.multiprocessors), fixed=False)
    s.bind(blocks, "block")
    return turns


def _combine_states(s: Schedule) -> bool:
    """The second kernel. The blocks that shared a row are few, so each thread walks all their states for one result."""
    if not any(each.is_rescaled for each in s.reductions):
        return False
    give(s, peel(s, merged(s, across(s)), ("thread", s.gpu.tuning.general.small_block)), "block")
    return True
