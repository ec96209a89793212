"""Assembles a block's rows of a concatenation in a shared tile.

All threads compute one piece after another, each in the piece's own order, so that its loads are coalesced. No element
has to choose among the pieces.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate

from nvfpy.emit import accesses
from nvfpy.emit.coordinates import Coordinates
from nvfpy.emit.placement import Held, Placement
from nvfpy.gpu import VECTOR_BYTES
from nvfpy.ir.kernel import Load, Mask, Store
from nvfpy.ir.placed import LOADS, STORES, Step, new_step
from nvfpy.ir.tiles import Tile
from nvfpy.scalar import algebra
from nvfpy.scalar.expr import ZERO, Expr, Ref, Var, constant
from nvfpy.segment import stage as s


class _Piece(Placement):
    """Places values at `place` along the axis `run`, for each step of `loops`, where the `guards` hold."""

    def __init__(
        self, p: Placement, run: int, place: Expr, loops: list[Step], guards: Mask, held: dict[int, Held]
    ) -> None:
        vars(self).update(vars(p))
        self.held, self.at = held, Coordinates(p.space, self.atom, {run: place})
        self.region, self._loops, self._guards = p.root, loops, guards

    def thread_tile(self, axes: int) -> list[Step]:
        return self._loops if axes else []

    def mask(self, axes: int, at: s.Affine) -> Mask:
        return algebra.conditions(self._guards * bool(axes) + self.at.windows(at))


def assemble(p: Placement, run: int, compute: Callable[[Placement, list[int]], None]) -> None:
    """Fill the tile that the axis `run` spans, and hold the concatenation's value as loaded from it."""
    assert p.structure.concat
    position, pieces, lengths = p.structure.concat
    value, row_length, size = p.values[position], sum(lengths), constant(p.space.extents[run])
    dtype, rows, threads = value.dtype, size // row_length, constant(p.extent("thread"))
    width = VECTOR_BYTES // dtype.itemsize
    if row_length % width:  # Vectors span rows, so those cannot be padded.
        tile = Tile.of("rows", dtype, (size,))
    else:
        tile = Tile.of("rows", dtype, (rows, row_length), width=width, across=0, lane_step=1)

    def element(place: Expr) -> Ref:
        if len(tile.extents) == 1:
            return tile.at([place])
        vector, in_row = place // width, row_length // width  # Shows that a vector stays within its row.
        return tile.at([vector // in_row, vector % in_row * width + place % width])

    thread, level = p.number(p.steps(p.leaves("thread"))), 0
    steps = {length: new_step("part", -(-rows * length // threads)) for length in lengths}
    # What two pieces have in common does not depend on their columns. Those of one length walk their rows alike.
    known: dict[int, dict[int, Held]] = {length: {} for length in lengths}
    for piece, start, length in zip(pieces, accumulate(lengths, initial=0), lengths):
        loops = [steps[length]] if rows * length > threads else []
        own = (loops[0].var if loops else ZERO) * threads + thread
        row, column = own // length, start + own % length
        in_tile = algebra.conditions([algebra.less(own, rows * length)])
        guards = in_tile + Coordinates(p.space, p.atom, {run: row * row_length}).bounds(p.all_axes)
        compute(_Piece(p, run, row * row_length + column, loops, guards, known[length]), [piece])
        target = tile.at([row, column] if len(tile.extents) > 1 else [row * row_length + column])
        held = known[length][piece]
        p.root.add(Store(target, held.expr, in_tile, origin=value.origin), loops, held.level, STORES)
        level = max(level, held.level + 1)

    (place,), joined = p.at.in_tile([run]), Var(value.origin.name or "joined", dtype)
    load = Load(joined, element(place), algebra.conditions([algebra.less(place, size)]), origin=value.origin)
    p.region.add(load, accesses.loops_for(p, value.axes, tile[place]), level, LOADS)
    p.held[position] = Held(joined, p.region, level)
