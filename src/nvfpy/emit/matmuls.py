"""Places the matmuls that the schedule gave to the tensor cores."""

from __future__ import annotations

from nvfpy.emit.accesses import AFTER_COPY, filled_tile
from nvfpy.emit.folds import rescale, within_row
from nvfpy.emit.placement import Placement
from nvfpy.emit.recipe import TILE, Leaf, MatrixTile
from nvfpy.ir.kernel import Assign
from nvfpy.ir.placed import registers
from nvfpy.ir.tiles import TileMatmul
from nvfpy.scalar.expr import ZERO, Ref, constant, substitution, zero_of


def multiply(p: Placement, matrix: MatrixTile) -> None:
    """One statement stands for all of a warp's or warp group's tile, so it is placed at that tile's first element.

    A nested matmul is complete afterwards: the serial loops along its summed axis open and close here.
    """
    fold = p.structure.fold(matrix.fold)
    is_nested = fold.over == p.structure.inner
    depth = p.open(over=p.structure.inner) if is_nested else p.region.depth
    own = _in_order(p, matrix.registers)
    others = [leaf for leaf in p.leaves(*TILE, over=fold.axes | fold.over) if leaf.axis not in matrix.consumed]
    results = [leaf for leaf in others if p.space.roots[leaf.axis] & fold.axes] + own
    (state,) = p.states[matrix.fold] = registers(fold.origin.name or "total", fold.combiner.dtypes, p.steps(results))
    first = substitution({p.space.variables[axis]: ZERO for axis in matrix.consumed})

    def operand(position: int) -> tuple[Ref, bool]:
        """Its first element, and whether the rows of its tile run across the summed axis."""
        if matrix.operand and position == matrix.left:
            element = _in_registers(
                p,
                position,
                [leaf for leaf in others if leaf in p.space.leaves(p.values[position].axes, *TILE)]
                + _in_order(p, matrix.operand),
            )
            return element.buffer[first(element.offset)], False
        axes, tile = p.tiles[position].axes, filled_tile(p, position, p.outermost_for(p.values[position].axes), 0)
        return tile.at([first(p.at.axis(axis)) for axis in axes]), not p.space.roots[axes[-1]] & fold.over

    (left, left_across), (right, right_across) = operand(matrix.left), operand(matrix.right)
    rescale(p, matrix.fold, AFTER_COPY)
    shape = tuple(constant(p.space.extents[axis]) for axis in (matrix.rows, matrix.columns, matrix.depth))
    loops = p.leaves("serial", over=fold.over) + [leaf for leaf in others if leaf not in results]
    over, target = tuple(step.var for step in p.steps(loops)), state.buffer[first(state.offset)]
    in_groups = matrix.instruction == "wgmma"
    matmul = TileMatmul(target, left, right, shape, (left_across, right_across), over, in_groups, fold.origin)
    p.region.add(matmul, p.steps(others), AFTER_COPY)
    if is_nested:
        p.close(depth)
        p.start_afresh()


def _in_order(p: Placement, axes: tuple[int, ...]) -> list[Leaf]:
    return [leaf for axis in axes for leaf in p.recipe.leaves if leaf.axis == axis]


def _in_registers(p: Placement, position: int, loops: list[Leaf]) -> Ref:
    """A computed operand, in the order in which the instruction takes a thread's elements."""
    held, value = p.held[position], p.values[position]
    (element,) = registers(value.origin.name or "operand", [value.dtype], p.steps(loops))
    counted = within_row(p, position, zero_of(value.dtype), p.structure.along)
    p.region.add(
        Assign(element, counted, origin=value.origin), p.thread_tile(value.axes | p.structure.along), held.level
    )
    p.start_afresh()
    return element
