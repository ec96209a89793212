"""Tuning of the matmul family."""

from typing import Literal, NamedTuple


class Tile(NamedTuple):
    """A block's results, those of each of its warp groups, warps or threads, and one step of the summed axis."""

    rows: int
    columns: int
    own_rows: int
    own_columns: int
    depth: int
    slices: int = 1  # Of that step, each with threads of its own for all the results.


class Unit(NamedTuple):
    """What multiplies, and the tiles to choose from. The rates are one multiprocessor's, and only compare tiles."""

    instruction: Literal["wgmma", "mma", "fma"]
    tiles: tuple[Tile, ...]
    threads: int  # That share one `own_rows` by `own_columns` part of a tile.
    min_depth: int  # Of one slice.
    products_per_cycle: float
    operand_cost: float  # To fetch an element from shared memory, or for "fma" a vector, in multiplications.
    by_tma: bool = False  # Whether that copies the operands. Otherwise the block's own threads do.
    is_persistent: bool = False  # Whether one block on each multiprocessor takes many tiles.
    stages: int = 3  # Of the circular buffer. More would take the room of another block.
    copies_per_cycle: float = 10  # Of up to 16 bytes each, for what they take from the arithmetic.
    step_cycles: float = 350  # That a block waits in each step, for its tiles and at its barrier.
    exposed: float = 0.45  # The share of a block's work that its own waiting does not overlap.
    sums_per_cycle: float = 20  # In bytes, through the epilogue.
    sharing_cycles: float = 1800  # For blocks to add up their sums within the kernel,
    turn_cycles: float = 2900  # and for each further block among them.


def _tiles(*sizes: tuple[int, ...]) -> tuple[Tile, ...]:
    return tuple(Tile(*each) for each in sizes)


def _for_8_bits(tiles: tuple[Tile, ...]) -> tuple[Tile, ...]:
    """The same bytes in each step, as long as a slice stays within the 128 that float8 may sum at once."""
    return tuple(tile._replace(depth=2 * tile.depth) for tile in tiles if tile.depth <= 64 * tile.slices)


_ONE_GROUP = _tiles(*((64, columns, 64, columns, 64) for columns in (256, 192, 128, 64, 32, 16)))
_TWO_GROUPS = tuple(tile._replace(rows=128) for tile in _ONE_GROUP)
_DEEP = _tiles((128, 64, 64, 64, 128), (64, 32, 64, 32, 128))  # Narrow steps are soon done.
_WGMMA = Unit("wgmma", _TWO_GROUPS + _ONE_GROUP + _DEEP, 128, 16, 2048, 3, by_tma=True, is_persistent=True)._replace(
    stages=6, copies_per_cycle=150, step_cycles=200, exposed=0.3, sums_per_cycle=64
)
_INT8 = _WGMMA._replace(tiles=_for_8_bits(_WGMMA.tiles), min_depth=32, products_per_cycle=4096)
_FLOAT8_TILES = Tile(256, 128, 128, 128, 128), *(tile for tile in _INT8.tiles if tile.columns <= 128)

_SMALL = _tiles((32, 32, 16, 16, 32), (16, 64, 16, 16, 32), (64, 16, 16, 16, 32))
_MMA_TILES = _SMALL + _tiles(
    *((128, 128, 64, 32, 32), (64, 64, 32, 32, 32), (16, 16, 16, 16, 32), (16, 64, 16, 16, 128)),
    *((32, 32, 32, 32, 128, 4), (16, 32, 16, 16, 256, 2), (16, 16, 16, 16, 256, 4)),
)
_FLOAT64_TILES = _SMALL + _tiles(
    *((64, 64, 32, 32, 16), (64, 32, 32, 16, 32), (16, 16, 16, 16, 16)),
    *((32, 32, 32, 32, 64, 4), (32, 32, 16, 16, 64, 2), (32, 16, 16, 16, 64, 2), (16, 16, 16, 16, 64, 4)),
)
_FLOAT64 = Unit("mma", (Tile(128, 64, 64, 32, 16), *_FLOAT64_TILES), 32, 16, 128, 0.4)
_FED_FLOAT64_TILES = _tiles((128, 64, 32, 32, 32), (96, 64, 48, 32, 16), (32, 32, 16, 16, 64)) + _FLOAT64_TILES

_MIDDLING = _tiles(
    *((64, 64, 8, 4, 32), (64, 64, 8, 8, 32, 2), (64, 32, 8, 4, 32, 2), (64, 32, 8, 4, 64, 4)),
    *((32, 32, 4, 4, 32, 2), (32, 32, 4, 4, 64, 4)),
)
_FMA_TILES = _MIDDLING + _tiles(
    *((128, 64, 8, 8, 16), (64, 64, 8, 8, 16), (64, 64, 4, 4, 32), (32, 32, 2, 2, 32), (16, 16, 2, 2, 32)),
    *((8, 128, 2, 4, 32), (128, 16, 4, 2, 32), (16, 16, 4, 4, 64, 8)),
)
_FMA = Unit("fma", _FMA_TILES, 1, 8, 136, 3.8, sums_per_cycle=18, sharing_cycles=3400, turn_cycles=15)
_FED_FMA = Unit(
    "fma", _MIDDLING, 1, 8, 114, 1.8, by_tma=True, copies_per_cycle=22, step_cycles=200, exposed=0.25
)._replace(sums_per_cycle=14, sharing_cycles=_FMA.sharing_cycles, turn_cycles=_FMA.turn_cycles)


class Matmuls(NamedTuple):
    """The rates and cycles are rounded from a fit to the times of about 1,900 tilings and sizes on an H200."""

    wgmma: Unit = _WGMMA
    # With a sum of one step, a block is mostly its epilogue. Several small ones overlap theirs.
    wgmma_once: Unit = _WGMMA._replace(tiles=_ONE_GROUP, is_persistent=False, stages=1)
    wgmma_int8: Unit = _INT8
    wgmma_float8: Unit = _INT8._replace(tiles=_FLOAT8_TILES)  # Partial sums take 64 more registers.
    mma: Unit = Unit("mma", _MMA_TILES, 32, 16, 1024, 18, copies_per_cycle=7, step_cycles=150)
    mma_8_bit: Unit = mma._replace(tiles=_for_8_bits(_MMA_TILES), min_depth=32, products_per_cycle=2048)
    mma_float64: Unit = _FLOAT64
    fma: Unit = _FMA
    # TMA feeds these. That spares the threads their copies and guards, and the block its barriers.
    fed_fma: Unit = _FED_FMA
    fed_float64: Unit = _FLOAT64._replace(tiles=_FED_FLOAT64_TILES, by_tma=True, copies_per_cycle=28, exposed=0.25)

    margin_cycles: float = 1000  # Between two units, a smaller gain is within the error of the estimates.
    tile_cycles: float = 800  # To start a tile.
    bytes_per_cycle: float = 64  # From the L2 cache to one multiprocessor.
    misaligned_traffic: float = 1.6  # Times as much, if rows start within sectors.
    missing_traffic: float = 6  # Times as much, for the zeros that TMA fills in past an edge.
    ragged_copies: float = 2  # Times as costly, if each has a guard.
    gigahertz: float = 1.9  # To count the memory's time in cycles.
    memory_cycles: float = 1100  # That a tile takes to arrive from beyond the L2 cache.
    unhidden: float = 0.13  # The share of the shorter of the memory's time and the blocks' that adds to the longer.
    slice_cost: float = 0.45  # To add up one warp's slice of the sums, in epilogues.
    shuffle_cycles: float = 1.75  # For a warp to add up one sum with other lanes' once.
    second_kernel_cycles: float = 3100  # To launch the kernel that adds up the blocks' sums,
    part_cycles: float = 2  # and for each sum of a result that it reads.
    passed_bytes_per_cycle: float = 40  # Of sums, from each multiprocessor to that kernel,
    gathered_bytes_per_cycle: float = 30  # or from block to block.
    registers_per_sum: float = 1.5  # For each register of results, with the operands that go into it,
    spare_registers: int = 32  # and for all else.

    accumulator_bytes: int = 448  # In one thread without tensor cores. More would spill.
    max_results: int = 128  # In one thread with tensor cores, over all the matmuls of a stage.
    max_fma_width: int = 4  # Of its vectors from shared memory, each element of which takes a register.
    min_paired_side: int = 16  # Of a contraction that is no matmul. With less reuse, the L1 cache serves as well.
    min_paired_results: int = 4  # In one thread of such a contraction: those of the smallest tile.
    long_sum: int = 1024  # From here on tiles pay however few the results are, since their copies are whole vectors.
    max_whole_sides: int = 160  # Together, of a tile that is then compiled for a product's own sides.
    max_own_side: int = 16  # Of one thread's part of such a tile.
    whole_threads: int = 128  # Several such blocks share a multiprocessor, and fill each other's waits.
    whole_step_bytes: int = 20 << 10  # So two or three of them keep enough bytes in flight.
    max_steps: int = 16  # That one slice takes at a time,
    max_unrolled: int = 1024  # and the pairs that a thread then has.
    band: int = 16  # Rows of tiles that are taken together, so that the running blocks share operands in L2.
    min_stages: int = 3  # Of the circular buffer, to hide the latency of its copies.
    spare_shared_bytes: int = 1024  # For mbarriers and tickets.
    cluster: int = 2  # Blocks that multicast their common operand,
    min_multicast_columns: int = 128  # if its tile is this wide.
    light_epilogue: int = 6  # Instructions for each result that are not worth a layout conversion.
    epilogue_vectors: int = 4  # That a thread takes in one step of an epilogue that is not heavy.


class NestedMatmuls(NamedTuple):
    group_rows: tuple[int, ...] = (128, 64)  # Of a block with `wgmma`. Two warp groups hide each other's softmax.
    reduced_rows: int = 192  # Where the work on the nested result is the bound, a third group helps:
    narrow: int = 64  # if that result is only reduced, or both matmuls are this narrow.
    group_columns: tuple[int, ...] = (256, 128, 80, 64, 32)
    warp_rows: tuple[int, ...] = (64, 32, 16)  # With `mma`. Small blocks let several share a multiprocessor.
    warp_columns: tuple[int, ...] = (64, 32, 16)
    result_registers: int = 192  # For all the matmuls' results. The rest of a thread's 232 hold the softmax.
    reduced_registers: int = 64  # For a shallow result that is only reduced, whose work needs registers of its own.
    max_whole_depth: int = 256  # Up to here the left operand stays in shared memory for a whole row.
    step_depth: int = 64  # Beyond it both operands pass through in steps this deep: one cache line.
    max_stages: int = 4
    min_steps: int = 4  # For each block that shares a row. Fewer do not pay for the second kernel.
    busy_rows: int = 64  # On one multiprocessor with `mma`: a warp for each of its partitions.
    short_row: int = 1024  # Rows up to this long are spread over more blocks before they are shared.
    max_persistent_elements: int = 1 << 19  # In a row's right operands. Blocks of longer rows hide their own start.
    l2_share: float = 0.6  # Of the L2 cache, for the right operands of the blocks that run together.


class ComputedOperands(NamedTuple):
    rows: tuple[int, ...] = (256, 128, 64)  # Of a block.
    narrow_rows: tuple[int, ...] = (224,)  # With 16 columns `mma` keeps up, so blocks can be cut to fill the GPU.
    rows_in_flight: int = 256  # On one multiprocessor, so that some warps compute while others wait.
    max_columns: int = 256
    max_results: int = 128 * 256  # Of the blocks on one multiprocessor.
    spare_registers: int = 48  # That a thread needs beside its results.
    row_bytes: int = 128  # That one step takes from each row: a cache line,
    max_depth: int = 256  # unless that is deeper than this,
    max_right_elements: int = 1 << 13  # or makes the tile of the loaded operand larger.
    min_stages: int = 3  # Of the circular buffer, to hide the latency of its copies.
    max_stages: int = 4
    min_steps: int = 4  # For each block that shares the summed axis,
    max_parts: int = 8  # which at most so many do.
    warp_rows: int = 16  # With `mma`,
    narrow_warp_rows: int = 32  # and in blocks of `narrow_rows`, where fewer loads of the right operand count.
