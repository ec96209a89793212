"""What matters of a matmul for its tiling, and the tiles that could serve it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product as pairs_of
from math import gcd
from typing import Literal, NamedTuple

from nvfpy.gpu import LINE_BYTES, REGISTER_BYTES, VECTOR_BYTES
from nvfpy.ir.matrices import DEPTH
from nvfpy.schedule.rounding import ceil_div, power_of_two_above, power_of_two_below
from nvfpy.tuning.matmuls import Matmuls, Tile, Unit

Epilogue = Literal["in_place", "regroup", "bulk"]  # On the results as they lie, after `regroup`, or stored by TMA.


class Side(NamedTuple):
    """The rows or the columns of the results, and the operands that run along them."""

    extent: int
    operands: int
    is_contiguous: bool  # Otherwise the operands are contiguous along the summed axis, if at all.


class Product(NamedTuple):
    batch: int
    rows: Side
    columns: Side
    length: int  # Of the summed axis.
    itemsize: int
    alignment: int  # Of the operands' rows, in bytes.
    state_bytes: int  # Of one result, over all the matmuls of the stage.
    pair_cost: int  # Instructions for each pair of elements, beside the one that sums them.
    is_symmetric: bool  # Whether the two operands are one matrix.

    def line_bytes(self, rows: int, columns: int) -> int:
        """What a tile of these sides copies for each step of the summed axis."""
        if self.is_symmetric and rows == columns >= self.rows.extent:
            return rows * self.itemsize
        return (rows * self.rows.operands + columns * self.columns.operands) * self.itemsize

    def is_whole(self, unit: Unit, tile: Tile) -> bool:
        """Whether threads without tensor cores have exactly all of the results."""
        return unit.instruction == "fma" and (tile.rows, tile.columns) == (self.rows.extent, self.columns.extent)

    def vector_widths(self, tuning: Matmuls, tile: Tile) -> tuple[int, int, int]:
        """In which such threads read shared memory: along the rows, the columns and the summed axis."""
        widest, m, n = min(VECTOR_BYTES // self.itemsize, tuning.max_fma_width), self.rows, self.columns
        return (
            gcd(widest, tile.rows, tile.own_rows) if m.is_contiguous else 1,
            gcd(widest, tile.columns, tile.own_columns) if n.is_contiguous else 1,
            1 if m.is_contiguous and n.is_contiguous else min(widest, tile.depth // tile.slices),
        )

    def held_ahead(self, tuning: Matmuls, tile: Tile) -> int:
        """The elements that such a thread holds in vectors along the summed axis."""
        lines = tile.own_rows * (not self.rows.is_contiguous) + tile.own_columns * (not self.columns.is_contiguous)
        return lines * self.vector_widths(tuning, tile)[2]


class Offer(NamedTuple):
    """A unit that can take a product, and on what terms."""

    unit: Unit
    tiles: Sequence[Tile]
    most_results: int  # In one thread.
    epilogue: Epilogue
    result_bytes: int  # Of shared memory, for each result that passes through there.


def fitted_tiles(product: Product, offer: Offer) -> list[Tile]:
    """Those of the offer that a thread can hold, without the depth and the columns that the product cannot fill."""
    unit, n, fitted = offer.unit, product.columns.extent, []
    needed = max(power_of_two_above(product.length), unit.min_depth)
    has_panels = product.columns.is_contiguous or offer.epilogue == "bulk"
    grain = LINE_BYTES // min(product.itemsize, 2) if has_panels else DEPTH
    for tile in (tile for tile in offer.tiles if needed >= min(tile.depth, tile.slices * unit.min_depth)):
        if unit.instruction == "wgmma":  # It takes any number of columns, so they are shared out evenly.
            columns = min(ceil_div(n, ceil_div(n, tile.columns) * grain) * grain, tile.columns)
            tile = tile._replace(columns=columns, own_columns=columns)
        if tile.own_rows * tile.own_columns <= offer.most_results * unit.threads:
            fitted.append(tile._replace(depth=min(tile.depth, needed)))
    return list(dict.fromkeys(fitted))


def listed_fma_tiles(tuning: Matmuls, product: Product) -> Iterator[Tile]:
    """They are shallower for wide elements, and where the work on a pair is copied for each step."""
    for tile in tuning.fma.tiles:
        depth = tile.depth * REGISTER_BYTES // product.itemsize
        yield tile._replace(depth=min(tuning.fma.min_depth * tile.slices if product.pair_cost else depth, tile.depth))


def has_few_results(tuning: Matmuls, m: int, n: int, length: int) -> bool:
    return length >= tuning.long_sum and m + n <= tuning.max_whole_sides


def whole_tiles(tuning: Matmuls, product: Product, most_results: int) -> Iterator[Tile]:
    """Tiles of exactly all the results, if those are few. The threads that they leave over take more slices."""
    m, n = product.rows.extent, product.columns.extent
    if not has_few_results(tuning, m, n, product.length):
        return
    deepest = tuning.whole_step_bytes // product.line_bytes(m, n)
    for (down, own_rows), (side, own_columns) in pairs_of(_shares(tuning, m), _shares(tuning, n)):
        slices, results = tuning.whole_threads // (down * side), own_rows * own_columns
        if slices:
            steps = min(deepest // slices, tuning.max_unrolled // (results * (1 + product.pair_cost)), tuning.max_steps)
            tile = Tile(m, n, own_rows, own_columns, slices * power_of_two_below(steps), slices)
            if results + product.held_ahead(tuning, tile) <= most_results:
                yield tile


def _shares(tuning: Matmuls, extent: int) -> list[tuple[int, int]]:
    """Threads along a side, and what each takes of it. Only a power of two of them lets slices meet by shuffles."""
    least = power_of_two_above(ceil_div(extent, tuning.max_own_side))
    shares = [(count, ceil_div(extent, count)) for count in (least, 2 * least, 4 * least)]
    return [(count, own) for count, own in shares if ceil_div(extent, own) == count]
