"""Tuning of the kernel families that reduce or scan."""

from typing import NamedTuple


class Contractions(NamedTuple):
    min_uses: int = 8  # Of each element. With fewer, the L1 cache keeps up with a load for every use.
    max_components: int = 4  # Along an axis that one thread takes whole.
    state_bytes: int = 48  # Of a thread's results. More would save few loads, and cost occupancy.
    threads_per_sm: int = 1024  # That keep its arithmetic units busy.
    min_tile: int = 4  # If threads can each have this many results, they share no rows.
    min_steps: int = 8  # For each thread that shares a row, to pay for their exchange.
    max_steps: int = 128  # For each thread, if the GPU is not full.
    max_instructions: int = 1024  # Of the unrolled body,
    max_unroll: int = 80  # and its steps along the row, whose loads take a register each.
    looped_unroll: int = 16  # Steps in each turn of a loop along the row,
    shared_unroll: int = 2  # and if threads share the row.


class Points(NamedTuple):
    max_stride: int = 12  # Between a warp's lanes, on average. Beyond it the L1 cache is slower than the memory.
    tiled_stride: int = 6  # Beyond this, a tile in shared memory is faster. For stores it always is.
    tile_bytes: int = 24 << 10  # That such tiles should take in a block. They may take twice as much.
    max_tiled_length: int = 128  # Of a row that is unrolled over a tile,
    max_tiled_instructions: int = 4096  # and of its work.
    max_length: int = 80  # Of a row that is unrolled. Its loads take a register each,
    max_instructions: int = 1024  # and its work is copied for each element.
    min_overlap: int = 2  # Uses of each element, from which rows count as overlapping windows.
    rows_per_element: int = 8  # With fewer rows than this many times their length, threads must share them.
    max_rows: int = 4  # For each thread, to keep its loads in flight and to share a filter's weights.


class Rows(NamedTuple):
    max_kept_bytes: int = 256  # Of a row in one thread's registers. More would spill.
    unpacked: int = 16  # Elements that a thread can keep as floats without losing occupancy.
    spare_registers: int = 16  # That a light body needs beside the row itself,
    edge_registers: int = 8  # and more if the row is ragged, or the GPU is not a Hopper.
    spare_shared_bytes: int = 4096  # For the reduction's exchange, beside a row that is kept in shared memory.
    max_crossed_length: int = 256  # Of kept rows, of which a block takes enough to transpose another array. Else half.
    max_padded: int = 4  # Up to so many vectors for each thread, a small stage's idle steps cost less than a compile.
    max_welford_width: int = 4  # Wider vectors get an accumulator for each element, and those share one count.
    gathered_length: int = 1 << 12  # Rows this long, whose elements are all gathered, get a warp each,
    gathered_rows_per_sm: int = 32  # if that gives each multiprocessor this many warps,
    gathered_unroll: int = 2  # whose threads take this many elements in a step.


class RowTimes(NamedTuple):
    """The estimate that chooses a long row's blocks. Times are in cycles."""

    wait: int = 2000  # For a block's loads and exchanges, while it holds its registers.
    lockstep: float = 0.5  # How much longer that is for a block alone on its multiprocessor, which nothing overlaps,
    cluster_wait: float = 1.15  # and the factor for a cluster, which goes at the pace of its slowest block.
    cluster_start: int = 300  # Once for the kernel, which also can share no launch.
    registers: int = 28  # Of a thread, beside the row itself.
    per_element: int = 10  # Instructions to load, unpack, accumulate and store an element,
    per_reduction: int = 40  # and for a warp's part in an exchange.


class ShortRows(NamedTuple):
    row_per_lane: int = 128  # Up to this length, the lanes of a warp may take different rows,
    elements: int = 16  # with so many elements of a row for each thread.
    whole_row_bytes: int = 100  # One thread reads a row this short, if it is not needed again, in wide pieces.
    max_length: int = 512  # Misaligned rows shorter than this are mostly edge.
    max_elements: int = 32  # For each of the lanes that share a row, so that they stay in its registers.
    even_row_cost: int = 3  # In bank conflicts, if lanes take rows that are an even number of words apart.
    shuffle_cost: int = 16  # What a row costs each of those lanes beside its elements, in accesses to the tile,
    exchange_cost: int = 32  # and each thread, if they are in different warps.
    state_bytes: int = 8  # The most for each column's accumulators, of which a thread keeps many.
    min_elements: int = 1 << 16  # Each row length needs a kernel of its own, which smaller stages do not repay.
    min_step_elements: int = 1 << 14  # In each step of a loop over segments, to fill several tiles.
    min_tiles: int = 2  # Shared memory must have room for this many tiles, so that two blocks are resident,
    min_looped_tiles: int = 8  # and for more in a loop, which has two tiles and barriers to hide.
    min_interleaved_length: int = 1024  # Of rows that interleave in memory, to give a block several steps.


class Columns(NamedTuple):
    short: int = 1024  # Rows. One block takes all of a column this short, if the GPU is full and it has
    few_steps: int = 8  # no more steps than this.
    narrow_strip_bytes: int = 256  # Across the widest strip that a large block takes alone.
    sharing_bytes: int = 64 << 10  # A block reads these in the time that blocks take to finish a column together.
    few_vectors: int = 1024  # Across the array. With no more, threads are plenty, and idle ones cost nothing.
    crossing_share: int = 16  # An array that is smaller than the largest by this factor may be uncoalesced.
    crossing_rows: int = 16  # Of a tile, along the axis that another array is contiguous along.
    few_strips: int = 10  # With fewer, a last strip that is nearly empty costs enough to even them out.
    large_bytes: int = 32 << 20  # Reading these takes several times as long as a launch.
    cyclic_store_ratio: int = 5  # Cyclic rows must outweigh their partial results by this, if they align stores,
    cyclic_load_ratio: int = 64  # and by this if they align only loads, which do nearly as well realigned.
    exchange_bytes: int = 40 << 10  # Of shared memory, in which a block's threads combine their accumulators.
    exchange_share: float = 15 / 32  # Of all shared memory: the last block's gathering takes as much again.
    last_block_bytes: int = 160 << 10  # Of partial results. One block takes longer over more than a second kernel.
    read_per_state: int = 32  # A block that shares a column reads at least so many times the state that it stores.
    welford_cost: int = 4  # How many plain states one Welford state counts for there, in time and in registers.
    tiny_state_bytes: int = 8  # Of a thread's accumulators. Up to this, it needs half of `General.registers`.
    small_state_bytes: int = 32  # With more, only one large block would be resident.
    max_state_bytes: int = 160  # Vectors narrow to stay below this, or registers would spill.
    wide_strip_discount: int = 4  # Kept strips are wide, not many, from `General.worth_tailoring` divided by this.
    wide_strip_lines: int = 2  # Cache lines across such a strip. Twice as many if its vectors are narrow.
    max_strip_lanes: int = 128  # Across such a strip, so that threads are left for its rows.


class Persistent(NamedTuple):
    """The rows-and-columns family, whose resident blocks loop over the rows."""

    registers: int = 128  # For each thread, where no shape is fitted to the row.
    min_registers: int = 96  # The range that a fitted shape may assume: below it the estimate is too low,
    max_registers: int = 224  # and above it the kernel spills.
    spare_registers: int = 56  # Beside those that hold the rows, the weights and the sums,
    min_spare_registers: int = 20  # and what a light body with no edges can make do with.
    columns: int = 16  # For each thread, if their sums and their loads
    column_bytes: int = 128  # each fit in this many bytes of registers.
    vectors: tuple[int, ...] = (2, 3, 4)  # For each thread, in the shapes that are tried.
    max_rows_at_once: int = 4  # For each thread, if rows are too short to keep its loads in flight.
    min_cyclic_rows: int = 256  # To pay for the partial sums that cyclic rows add.
    idle_one_in: int = 5  # Vectors narrow while more than one in this many clusters would idle.
    enough_bytes: int = 30 << 10  # In flight for each multiprocessor. More gain nothing,
    alike_bytes: int = 2048  # and shapes within this of each other count as equally full.
    latency: int = 1000  # Nanoseconds for a load from busy memory.
    sums_share: float = 7 / 8  # Of shared memory, for the final exchange of a block's sums.
    min_shared_bytes: int = 160 << 10  # That the circular buffer of short odd rows needs,
    max_tiled_bytes: int = 12  # if an element of every array together takes no more than this.


class Scans(NamedTuple):
    short: int = 32  # Odd rows up to this length go through shared memory, so that few threads share each.
    max_unroll: int = 4  # Vectors for each thread in a block that scans a row alone.
    custom_bytes: int = 128  # That a thread loads at once for a user's combiner, whose exchanges cost more.
    min_steps: int = 4  # A row of fewer is not worth sharing among blocks,
    rows_per_sm: int = 8  # and with this many rows, the GPU is full without sharing any.
    look_back_bytes: int = 160  # That a thread holds while its block waits for others: all that fit in the registers
    resident: int = 4  # of this many medium blocks on a multiprocessor.
    wide_state_bytes: int = 64  # Of those, what states of over 4 bytes need beside the elements,
    scatter_bytes: int = 32  # what a scatter at the results needs for its places,
    edge_bytes: int = 32  # and what ragged edges need.
    max_look_back_unroll: int = 10  # Vectors, however narrow they are.
    prefetch_lead: float = 1.5  # Further than usual, since a late load holds up every block after its own.
    tall: int = 1 << 12  # Rows. Down longer columns, one block is slower than several that wait for each other.
    max_tall_unroll: int = 32  # Rows for each thread there, to stay within its registers.
    strip_bytes: int = 256  # Across a strip of misaligned columns, so that few of its sectors are shared,
    strips_per_sm: float = 2 / 3  # if that leaves this many strips for each multiprocessor.
    wide_depth: int = 16  # Threads that share a column of such a strip.
    max_column_threads: int = 32  # That share a column in one block, so that a large block still spans two lines.
