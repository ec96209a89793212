"""Tuning that holds for every kernel family."""

from typing import NamedTuple


class Launches(NamedTuple):
    """Horizontal fusion: independent stages that share one launch."""

    parameter_bytes: int = 16384  # By a generous estimate. Launches get slower as their parameters grow.
    small_bytes: int = 32 << 20  # Sharing saves a microsecond, a tenth of such a stage. It may cost occupancy.
    max_recipes: int = 6  # Each adds its own code to compile.


class Costs(NamedTuple):
    """Instructions for each element, as `Schedule.cost` and `Reduction.cost_after` estimate them."""

    draw: int = 20  # What one random draw counts for.
    kept: int = 10  # The result of such an op is worth a register from one sweep over a row to the next.
    light: int = 30  # Up to this, a body needs few registers beside its operands.
    heavy: int = 100  # From this on, arithmetic takes longer than the memory does.
    long: int = 200  # From this on, copies of the body cost more compile time than they gain.


class General(NamedTuple):
    fills_gpu: int = 1 << 20  # Elements. A smaller kernel is bound by latency, and needs threads more than unrolling.
    worth_tailoring: int = 1 << 25  # Elements. Smaller stages gain less from a kernel for their sizes than it costs.
    small_block: int = 128  # Threads, where none need to cooperate across more.
    medium_block: int = 256  # Threads that cooperate, while several blocks still overlap on a multiprocessor.
    large_block: int = 512  # Threads that share a long reduction.
    min_lanes: int = 8  # Side by side in memory. Their vectors make one whole cache line.
    bytes_in_flight: int = 64  # That each thread loads before it uses any, to hide the memory's latency.
    few_elements: int = 8  # For each thread of a stage that cannot fill the GPU, whose time is that of one thread.
    max_unroll: int = 8  # Narrow loads stop short of those bytes, since each also takes registers for its address.
    max_column_unroll: int = 16  # The same down a long column.
    kept_bytes: int = 128  # Of a row that a thread keeps in registers, before the row gets more blocks.
    registers: int = 64  # The most that a streaming kernel is expected to take. With small states, half of this.
    max_staged: int = 4  # Arrays that go through shared memory. More tiles leave room for too few blocks.
    transposing_blocks: int = 3  # That must stay resident beside the tiles which a reduction transposes.
    min_aligned_vectors: int = 16  # In a row that is worth aligning, so that its two ragged vectors are rare.
    half_width_below: int = 128  # Vectors in a row. With fewer, ragged edges cost more than half-width vectors.


class Occupancy(NamedTuple):
    gpc_size: int = 16  # Multiprocessors in a GPC. A cluster cannot straddle two.
    in_whole_gpcs: float = 7 / 8  # The share of multiprocessors to count on for clusters, since some GPCs lack a few.
    max_block_bytes: int = 1 << 18  # That a block moves. With more, the last wave leaves the GPU idle for long.
    full_when_reading: float = 0.7  # The share of the GPU's block slots that saturates the memory with loads,
    full_when_storing: float = 0.85  # and with loads and stores.
    sharing_steps: int = 3  # Of a block's loop. Blocks that share a reduction take as long as these to finish it.
    many_waves: int = 6  # From here on, a partial last wave costs less than long-lived blocks that drift apart.
    uncached_bytes: int = 32 << 20  # Of loads. Fewer may be in the L2 cache already, and are not prefetched.
    prefetch_bytes: int = 4 << 20  # About two microseconds of reading. At four times this, lines are evicted unused.
    min_prefetch_l2: int = 32 << 20  # A smaller L2 cache cannot spare the room.


class Runs(NamedTuple):
    """Schedules in which each thread takes one run of a row: ordered reductions, and the plain family."""

    steps: int = 16  # A thread's share of a row before the row gets another block.
    min_steps: int = 8  # Vectors in a thread's run, so that it reads whole sectors.
    unroll: int = 4  # Vectors of the run in flight.
    blocks_per_sm: int = 4  # Enough to fill the GPU. More would only add states to combine.
