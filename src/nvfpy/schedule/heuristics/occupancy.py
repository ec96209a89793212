"""Keeping the GPU busy: how many blocks fit on it, how they share a reduction, and what they ask for in advance."""

from collections.abc import Sequence

from nvfpy.gpu import MAX_RESIDENT_BLOCKS, PARTITIONS_PER_SM, REGISTER_UNIT
from nvfpy.schedule.heuristics.layout import extent_of, load_bytes, streams
from nvfpy.schedule.rounding import ceil_div, clamp
from nvfpy.schedule.schedule import Access, Axis, Schedule


def warps_that_fit(s: Schedule, registers: int) -> int:
    """On one multiprocessor, if each thread takes this many registers."""
    warp_registers = s.gpu.warp * ceil_div(registers, REGISTER_UNIT) * REGISTER_UNIT
    return min(
        s.gpu.registers_per_sm // PARTITIONS_PER_SM // warp_registers * PARTITIONS_PER_SM,
        s.gpu.threads_per_sm // s.gpu.warp,
    )


def blocks_that_fit(s: Schedule, registers: int) -> int:
    return clamp(warps_that_fit(s, registers) // ceil_div(s.threads, s.gpu.warp), 1, MAX_RESIDENT_BLOCKS)


def block_slots(s: Schedule, registers: int) -> int:
    """The blocks that the whole GPU runs at once."""
    return s.gpu.multiprocessors * blocks_that_fit(s, registers)


def clusters_that_fit(s: Schedule, resident: int, cluster: int) -> int:
    """On the whole GPU, with `resident` blocks on each multiprocessor. A cluster must lie within one GPC."""
    if cluster <= 2:
        return s.gpu.multiprocessors * resident // cluster
    tuning = s.gpu.tuning.occupancy
    gpcs = max(int(s.gpu.multiprocessors * tuning.in_whole_gpcs) // tuning.gpc_size, 1)
    return gpcs * (tuning.gpc_size * resident // cluster)


def share_among_blocks(s: Schedule, steps: Axis, results: int, slots: int, step_bytes: int) -> int:
    """Let several blocks stride through a reduction's serial loop, if `results` blocks alone would not fill the GPU."""
    tuning, stores = s.gpu.tuning.occupancy, any(access.is_store for access in streams(s))
    most_loaded = tuning.max_block_bytes // 2 if stores else tuning.max_block_bytes
    blocks, short_lived = slots // results, ceil_div(steps.extent * step_bytes, most_loaded)
    fills_the_gpu = blocks * results >= (tuning.full_when_storing if stores else tuning.full_when_reading) * slots
    # Long-lived blocks drift apart, which slows the memory down if it both reads and writes.
    if not fills_the_gpu or (stores and short_lived * results >= tuning.many_waves * slots):
        blocks = max(short_lived, blocks)
    blocks = min(blocks, steps.extent)
    if blocks <= 1 or steps.extent - ceil_div(steps.extent, blocks) < tuning.sharing_steps:
        return 1
    blocks = ceil_div(steps.extent, ceil_div(steps.extent, blocks))  # No block needs to be idle.
    walk, spread = s.split(steps, blocks, fixed=False)
    s.bind(spread, "block")
    # Start at the end of the array, which the previous kernel left in L2, and leave its start there for the next one.
    if all(each.name in ("sum", "dot", "welford", "online_softmax") for each in s.reductions):
        s.reverse(walk)
    return blocks


def prefetch(s: Schedule, big: Sequence[Access], rotated_in: Axis | None = None, lead: float = 1) -> None:
    """Keep the memory busy while blocks compute or wait: ask the L2 cache for the loads of later blocks, or steps."""
    loads = [access for access in big if access.is_plain and not access.is_store]
    tuning = s.gpu.tuning.occupancy
    if not loads or not s.gpu.has_ptx or s.gpu.l2_bytes < tuning.min_prefetch_l2:
        return
    cluster_bytes = load_bytes(loads) * extent_of(s, "cluster", "thread", "unroll", "vector")
    clusters = ceil_div(int(lead * tuning.prefetch_bytes), cluster_bytes)
    if rotated_in:
        s.prefetch(ceil_div(clusters, extent_of(s, "block")) + 1, *loads, along=rotated_in)
    else:
        s.prefetch(clusters * extent_of(s, "cluster"), *loads)
