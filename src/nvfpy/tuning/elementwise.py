"""Tuning of the kernel families that have no reduction."""

from typing import NamedTuple


class Pointwise(NamedTuple):
    bytes_in_flight: int = 32  # For each thread. These kernels need few registers, so many threads are resident.
    max_unroll: int = 4  # Vectors for each thread, however narrow its loads are.
    max_paired_width: int = 4  # A heavy body takes two vectors this narrow, which share the setting up of constants.
    rows_sharing: int = 4  # Rows that share one load of the operands that repeat in every row.
    max_known_length: int = 256  # Of the rows that a vector spans. So few lengths can each have a kernel.
    max_realigning_loads: int = 4  # With more, realigning them needs more registers than `General.registers`.


class Concats(NamedTuple):
    """Concatenations that are not inlined, most of all those whose rows a block assembles in shared memory."""

    max_row_length: int = 4096  # So that a tile holds two rows. Longer pieces share few sectors with a neighbour.
    tile_elements: int = 8192  # With more for each thread, its loads take too many registers.
    tile_bytes: int = 32768  # Several blocks stay resident, so that some load while others store.
    min_aligned_bytes: int = 64  # Pieces this wide, if whole sectors, are as fast alone, and can join their producers.
    code: int = 4000  # Instructions, over all unrolled copies of the work on the pieces or on the result.
    max_arrays: int = 128  # That the pieces read. Each adds its own code to compile.
    min_elements: int = 1 << 18  # Fewer are quicker piece by piece, since the L2 cache joins their sectors.
    min_few_elements: int = 1 << 22  # A result this large is not inlined, even if its pieces are few. It is assembled
    min_few_pieces: int = 3  # if it has this many,
    max_few_length: int = 512  # in rows no longer than this,
    long_piece: int = 1 << 14  # and written piece by piece, without masks, if each adds this much to a row.


class Stencils(NamedTuple):
    min_side: int = 128  # Rows, and elements in a row. In a smaller array, too many tiles are at an edge.
    rows: int = 4  # Of threads in a block, or twice as many in a block that loops over planes.
    planes: int = 4  # That a block loops over, so that it finds the planes before in its L1 cache.
    load_bytes: int = 80  # That a thread loads for each element of a pair, over all of its rows,
    max_unroll: int = 4  # of which it takes at most this many.


class Transposes(NamedTuple):
    tile_bytes: int = 8192  # Small enough for many resident blocks, with cache lines along both sides.
    small_elements: int = 1 << 19  # With fewer, a kernel is bound by latency, and needs many blocks:
    small_tile: int = 512  # so a tile of short rows has only these elements.
    good_alignment: int = 8  # Elements. Narrow ones that start at such multiples lose more to a shift than they gain.
    min_side: int = 16  # A shorter axis cannot fill one side of a tile, so its arrays count as interleaved.
    max_odd_side: int = 256  # So do rows up to this long,
    max_odd_bytes: int = 1024  # and this large,
    conflicts_per_byte: int = 2  # unless more lanes than this share a bank, for each byte of an element.
    odd_tile_bytes: int = 16384  # Of a tile of such rows.
    near_bytes: int = 4096  # The L1 cache transposes an operand this small, or two short axes that span no more.
    long_side: int = 512  # Along such a side, few tiles are at an edge.
    min_interleaved_length: int = 128  # Of the long axis of interleaved arrays, to occupy a block.
    interleaved_bytes: int = 12  # The least that each thread has in flight of an interleaved array.
