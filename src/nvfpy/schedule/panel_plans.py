"""Completes the plans of the shared tiles that TMA or the tensor cores touch, or says why it cannot."""

from itertools import permutations
from math import gcd, prod

from nvfpy.emit.recipe import Align, Dimension, Merge, SharedTile, Split, Transform
from nvfpy.errors import ScheduleError
from nvfpy.gpu import LINE_BYTES, VECTOR_BYTES
from nvfpy.ir.bulk import MAX_BOX, MAX_DIMENSIONS
from nvfpy.ir.tiles import SWIZZLE_ROWS
from nvfpy.scalar.matrix_formats import FORMATS
from nvfpy.schedule.handles import Access
from nvfpy.schedule.state import State
from nvfpy.schedule.tile_plans import fits_a_map, map_strides, moving_axis, page_of, plan_tile
from nvfpy.segment.stage import Lookup

_MAX_EXTENT, _MAX_STRIDE_BYTES = 2**31 - 2**16, 2**40  # A coordinate is an int32, even past the edge.


def plan_tiles(state: State) -> tuple[SharedTile, ...]:
    tiles = {access: plan_tile(state, access) for access, where in state.staged.items() if where != "registers"}
    operands = list(dict.fromkeys(operand for reduction in state.reductions for operand in reduction.factors))
    are_all_loaded = all(len(reduction.factors) == 2 for reduction in state.reductions)
    # Threads that overshoot a side of the tile only compute results that are never stored.
    are_whole = all(each in tiles and is_whole(state, tiles[each], not state.matmuls) for each in operands)
    if are_whole and (are_all_loaded or state.matmuls):
        tiles.update({operand: tiles[operand]._replace(zeros=True) for operand in operands})
    for operand in operands if state.matmuls else ():
        tiles[operand] = _for_tensor_cores(state, operand, tiles[operand])
    by_tma = [access for access in tiles if state.staged[access] == "bulk"]
    tiles.update({access: _for_tma(state, access, tiles[access]) for access in by_tma})
    for first, second in permutations([access for access in operands if access in by_tma], 2):
        if _serves_second_matmul(state, first, tiles[first], second, tiles[second]):
            tiles[second] = tiles[second]._replace(same_as=tiles[first].value)
    if len(state.reductions) == 1 and len(operands) == 2 and are_whole and _are_one_tile(state, tiles, *operands):
        tiles[operands[1]] = tiles[operands[1]]._replace(same_as=tiles[operands[0]].value)
    return tuple(tiles.values())


def _are_one_tile(state: State, tiles: dict[Access, SharedTile], left: Access, right: Access) -> bool:
    """Whether the two operands of a matmul have the same elements in each block, as in a narrow `x.T @ x`."""

    def describe(operand: Access) -> tuple:
        own = next((axis for axis in tiles[operand].axes if not state.axes[axis].along), None)
        geometry = operand if own is None or not operand.is_plain else _geometry(state, operand, tiles[operand], own)
        return operand.start, geometry, state.staged[operand], state.ahead.get(operand), tiles[operand].panel

    return describe(left) == describe(right)


def _geometry(state: State, access: Access, tile: SharedTile, own: int) -> tuple:
    """Of the array and the tile. The operand's `own` axis counts only by its extent, if one tile covers it."""
    whole = state.tree.innermost_of(own)[-1]
    is_covered = state.axes[own].extent >= state.axes[whole].extent
    names: dict = dict.fromkeys((own, whole), -1) if is_covered else {}
    strides = {(names.get(axis, axis), state.stage.concrete(step)) for axis, step in map_strides(state, access).items()}
    return state.axes[whole].extent, strides, [(names.get(axis, axis), state.axes[axis].extent) for axis in tile.axes]


def _serves_second_matmul(state: State, first: Access, tile: SharedTile, second: Access, other: SharedTile) -> bool:
    """Whether a nested matmul's right operand is also a second matmul's, with the summed axis as the columns."""
    nested = next((each for each in state.matmuls if each.right == tile.value and not each.operand), None)
    using = next((each for each in state.matmuls if each.right == other.value and each.operand), None)
    if not nested or not using or (first.start, tile.panel) != (second.start, other.panel):
        return False
    return _geometry(state, first, tile, nested.depth) == _geometry(state, second, other, using.columns)


def why_not_by_tma(state: State, access: Access) -> str:
    """Why TMA cannot copy the access under any schedule, or "" if it can."""
    stage, site, itemsize = state.stage, state.sites[access], access.dtype.itemsize
    strides = sorted(stage.concrete(stride) for stride in map_strides(state, access).values())
    if not state.gpu.has_tma:
        return f"bulk copies need sm_90, not {state.gpu.arch}"
    if not fits_a_map(state, access) or strides[:1] != [1]:
        return "it must be contiguous along one axis, with positive strides and no concat, uneven reshape or gather"
    if any(step * itemsize % VECTOR_BYTES for step in (stage.concrete(site.at.offset), *strides[1:])):
        return "its start and its strides must be multiples of 16 bytes"
    if access.is_store and any(axis not in state.leaves for axis in state.backwards):
        return "a reversed axis was merged, so a tile could start before the array does"
    if any(state.sites[other].tensor == site.tensor and other.is_store != access.is_store for other in state.accesses):
        return "the stage both reads and writes that array"
    by_stride = sorted(map_strides(state, access).items(), key=lambda each: stage.concrete(each[1]))
    extents = [
        state.axes[axis].extent if isinstance(axis, int) else stage.concrete(axis.extent) for axis, _ in by_stride
    ]
    if len(extents) > MAX_DIMENSIONS or max(extents) > _MAX_EXTENT or strides[-1] * itemsize >= _MAX_STRIDE_BYTES:
        return f"a tensor map has at most {MAX_DIMENSIONS} axes, each shorter than 2**31"
    if access.is_store and extents[0] * itemsize % VECTOR_BYTES:
        return "its rows must be a multiple of 16 bytes long"
    return ""


def is_whole(state: State, tile: SharedTile, only_along: bool = False) -> bool:
    """Whether the loops step through the tile exactly."""
    axes = [state.axes[axis] for axis in tile.axes if state.axes[axis].along or not only_along]
    return all(axis.extent == prod(leaf.extent for leaf in state.leaves_of(axis)) for axis in axes)


def _for_tensor_cores(state: State, operand: Access, tile: SharedTile) -> SharedTile:
    position = state.sites[operand].position
    matrix = next(each for each in state.matmuls if position in (each.left, each.right))
    own = [state.axes[axis] for axis in (matrix.rows if position == matrix.left else matrix.columns, matrix.depth)]
    inner = {top: axis for axis in own for top in state.tree.innermost_of(state.number[axis]) if top in tile.axes}
    if len(tile.axes) != 2 or len(inner) != 2 or not tile.zeros:
        raise ScheduleError(
            f"a block's tile of the {operand} must be one matrix, which its threads cover exactly with tiles of {own}; "
            f"it spans {[state.axes[axis] for axis in tile.axes]}"
        )
    if not FORMATS[operand.dtype].takes_any_layout and inner[tile.axes[-1]] is not own[1]:
        raise ScheduleError(
            f"tensor cores cannot transpose {operand.dtype}, so the {operand} must be contiguous along the summed axis"
        )
    # What one wgmma reads must start a panel.
    side = inner[tile.axes[-1]] if matrix.instruction == "wgmma" else state.axes[tile.axes[-1]]
    panel = gcd(LINE_BYTES // operand.dtype.itemsize, side.extent)
    return tile._replace(panel=panel, flat=False, width=gcd(tile.width, panel))


def _for_tma(state: State, access: Access, tile: SharedTile) -> SharedTile:
    refusal, axes = f"cannot copy the {access} in bulk", [state.axes[axis] for axis in reversed(tile.axes)]
    if why := why_not_by_tma(state, access):  # A later merge may have made an axis too long.
        raise ScheduleError(f"{refusal}: {why}")
    strides = map_strides(state, access)
    wholes = [[*state.tree.innermost_of(state.number[axis]), moving_axis(state, axis, access)[0]] for axis in axes]
    spanned = [top for tops in wholes for top in dict.fromkeys(tops) if top in strides]
    page = page_of(state, axes[1], access) if len(axes) == 2 and tile.repeats[0] == 1 else None
    run = gcd(page.extent, axes[1].extent) if page else 0
    spanned += [state.number[page]] if page else []
    tables = state.structure.tables(tile.value).values()
    is_gathered = any(table.axes & state.tree.roots[axis] for table in tables for axis in spanned)
    if is_gathered or run % SWIZZLE_ROWS:
        raise ScheduleError(f"{refusal}: rows that lie apart must come in pages of a multiple of {SWIZZLE_ROWS}")
    if not 1 <= len(spanned) == len(axes) <= 2 or strides[spanned[0]] != 1 or not is_whole(state, tile):
        raise ScheduleError(
            f"{refusal}: a block's tile must be one run or one rectangle of neighbours that its threads cover exactly, "
            f"contiguous in memory along one side; it spans {axes}"
        )
    if not all(_only_runs_past_the_end(state, access, each) for each in state.tree.transforms):
        raise ScheduleError(
            f"{refusal}: it is masked only at its edges, so do not align it, and let inner splits divide"
        )

    itemsize, columns = access.dtype.itemsize, axes[0].extent // tile.repeats[-1]
    rows = axes[-1].extent // tile.repeats[0]
    panel = tile.panel or gcd(columns, LINE_BYTES // itemsize if len(axes) > 1 else MAX_BOX)
    unit = VECTOR_BYTES if len(axes) > 1 else LINE_BYTES
    if panel * itemsize % unit or (rows > MAX_BOX and rows % SWIZZLE_ROWS):
        raise ScheduleError(
            f"{refusal}: a tile's rows must be a multiple of {unit} bytes, and a side longer than {MAX_BOX} "
            f"a multiple of {SWIZZLE_ROWS}"
        )
    order: list[int | Lookup] = [*spanned, *(axis for axis in strides if axis not in spanned)]
    dimensions = tuple(Dimension(axis, strides[axis]) for axis in order)
    return tile._replace(panel=panel, flat=False, dimensions=dimensions, run=run)


def _only_runs_past_the_end(state: State, access: Access, transform: Transform) -> bool:
    """Whether the steps that a transform masks are also past an edge of the array."""
    roots = state.sites[access].roots
    if isinstance(transform, Merge) or not state.tree.roots[axis := transform.axis] & roots:
        return True
    if isinstance(transform, Align):
        return False
    if transform.exact:
        return True
    made_by = state.tree.made_by.get(axis)
    while isinstance(made_by, Merge) or (isinstance(made_by, Split) and made_by.outer == axis):
        axis = made_by.slow if isinstance(made_by, Merge) else made_by.axis
        made_by = state.tree.made_by.get(axis)
    return made_by is None and (not access.is_store or bool(state.tree.roots[axis] & roots))
