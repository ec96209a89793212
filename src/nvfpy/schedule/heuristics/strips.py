"""How the lanes and the blocks of a reduction down columns divide the columns, which may have several axes."""

from nvfpy.gpu import REGISTER_BYTES, SECTOR_BYTES
from nvfpy.schedule.heuristics.layout import across, along, by_stride, extent, is_seamless
from nvfpy.schedule.heuristics.moves import order_threads_like, peel, transpose_uncoalesced
from nvfpy.schedule.heuristics.work import rows_wait
from nvfpy.schedule.rounding import ceil_div, clamp, power_of_two_above
from nvfpy.schedule.schedule import Access, Axis, Schedule


class Strips:
    """The columns, in vectors of `width`.

    There are `in_a_row` side by side in memory, `run` that lanes can follow, and `vectors` in all.
    """

    def __init__(self, s: Schedule, outer: list[Axis], inner: Axis, width: int, big: list[Access]) -> None:
        self._s, self._big, self._outer = s, big, list(outer)
        least = big[0].bytes // s.gpu.tuning.columns.crossing_share
        strided = [each for each in s.accesses if each.bytes >= least and each.spacing(inner) > 1]
        self._crossing = [each for each in strided if 1 in map(each.stride, s.axes)]  # Contiguous along another axis.
        self._beside = next((axis for each in self._crossing for axis in outer if each.stride(axis) == 1), None)
        self.crosses_down = any(each.stride(axis) == 1 for each in self._crossing for axis in along(s))
        # Wide vectors would make a kept tile of both axes lopsided.
        word = ceil_div(REGISTER_BYTES, big[0].dtype.itemsize)
        self.width = min(width, word) if self._beside and rows_wait(s) else width
        is_run = bool(outer) and is_seamless(big[0], outer[-1], inner) and inner.extent % self.width == 0
        self._row = s.vectorize(inner, self.width)
        self.in_a_row, self.vectors = self._row.extent, extent([*outer, self._row])
        # Lanes run on into the next row, so that none idles at a row's end, if they still read whole sectors.
        self._merges = not self._crossing and (is_run or inner.extent * big[0].dtype.itemsize >= 2 * SECTOR_BYTES)
        self.run = self.vectors if self._merges else self.in_a_row

    def bind_lanes(self, lanes: int, is_whole: bool = False) -> int:
        """Give a block this many vectors, or a whole row of them. Returns the number of strips."""
        s, vector_bytes = self._s, self.width * self._big[0].dtype.itemsize
        if is_whole:
            s.bind(self._row, "thread")
        elif self._merges or not self._outer:
            self._outer, self._row = [], peel(s, s.merge(*self._outer, self._row), ("thread", lanes))
        else:
            self._tile(lanes, ceil_div(SECTOR_BYTES, vector_bytes))
        return extent([*self._outer, None if is_whole else self._row])

    def _tile(self, lanes: int, fewest: int) -> None:
        """Lanes take a few rows side by side: along the crossing array's contiguous axis, or else the next ones."""
        beside = by_stride(self._outer, (self._crossing or self._big)[0])[-1]
        rows = min(self._s.gpu.tuning.columns.crossing_rows, power_of_two_above(beside.extent)) if self._beside else 1
        own = clamp(max(lanes // rows, fewest), 1, min(power_of_two_above(self.in_a_row), lanes))
        self._outer[self._outer.index(beside)] = peel(self._s, beside, ("thread", lanes // own))
        self._row = peel(self._s, self._row, ("thread", own))

    def bind_blocks(self) -> None:
        """Give each strip to blocks, and put all loops in order."""
        s, strips = self._s, [self._row] if self._row.role == "serial" else []
        for axis in (*self._outer, *strips):
            s.bind(axis, "block")
        s.reorder(*[axis for axis in (*along(s), *across(s)) if axis.role != "block"])
        s.reorder(*self._outer, *(axis for axis in along(s) if axis.role == "block"), *strips)
        if self._outer:
            order_threads_like(s, self._big[0])
        transpose_uncoalesced(s, self._big[1:])
        for store in self._crossing:
            if store.is_store and store not in self._big and store.is_plain and self._outer:
                s.stage(store, "shared")
