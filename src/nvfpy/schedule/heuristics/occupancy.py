"""Keeping the GPU busy: how many blocks fit on it, how they share a reduction, and what they ask for in advance."""

from collections.abc import Sequence

from nvfpy.gpu import REGISTERS_PER_SM, WARP
from nvfpy.schedule.heuristics.common import ceil_div, clamp, extent_of, load_bytes, streams
from nvfpy.schedule.schedule import Access, Axis, Schedule

_GROUP = 16  # Multiprocessors.
_MOST_BYTES_PER_BLOCK = 1 << 18  # With more, the last wave of blocks leaves the GPU idle for long.
_MANY_WAVES = 6
_PREFETCH_BYTES = 4 << 20  # About two microseconds of reading. At four times this, lines are evicted before their use.
_LARGE_L2 = 32 << 20


def warps_that_fit(s: Schedule, registers: int) -> int:
    """On a multiprocessor, each of whose four quarters has whole warps, and gives a thread registers in eights."""
    return min(REGISTERS_PER_SM // 4 // (WARP * 8 * ceil_div(registers, 8)) * 4, s.gpu.threads_per_sm // WARP)


def blocks_that_fit(s: Schedule, registers: int) -> int:
    return clamp(warps_that_fit(s, registers) // ceil_div(s.threads, WARP), 1, 16)


def clusters_that_fit(s: Schedule, resident: int, cluster: int) -> int:
    """On the whole GPU. No cluster can straddle two groups of multiprocessors, and not all groups are whole."""
    if cluster <= 2:
        return s.gpu.multiprocessors * resident // cluster
    return max(s.gpu.multiprocessors * 7 // 8 // _GROUP, 1) * (_GROUP * resident // cluster)


def share_among_blocks(s: Schedule, steps: Axis, results: int, slots: int, step_bytes: int) -> int:
    """Let several blocks stride through a reduction's serial loop, if `results` blocks alone would not fill the GPU."""
    stores = any(access.is_store for access in streams(s))
    most_loaded = _MOST_BYTES_PER_BLOCK // 2 if stores else _MOST_BYTES_PER_BLOCK
    blocks, short_ones = slots // results, ceil_div(steps.extent * step_bytes, most_loaded)
    fills_the_gpu = blocks * results >= (0.85 if stores else 0.7) * slots  # Fewer blocks can keep up with reading.
    # Long-lived blocks drift apart, which slows the memory down if it both reads and writes.
    if not fills_the_gpu or (stores and short_ones * results >= _MANY_WAVES * slots):
        blocks = max(short_ones, blocks)
    blocks = min(blocks, steps.extent // 2)
    if blocks <= 1:
        return 1
    blocks = ceil_div(steps.extent, ceil_div(steps.extent, blocks))  # No block needs to be idle.
    walk, spread = s.split(steps, blocks, fixed=False)
    s.bind(spread, "block")
    # The L2 cache holds the end of what the kernel before wrote, and is left with the start for the one after.
    if all(each.name in ("sum", "dot", "welford", "online_softmax") for each in s.reductions):
        s.reverse(walk)
    return blocks


def prefetch(s: Schedule, big: Sequence[Access], rotated_in: Axis | None = None, lead: float = 1) -> None:
    """Keep the memory busy while blocks compute or wait: ask the L2 cache for the loads of later blocks, or steps."""
    loads = [access for access in big if access.is_plain and not access.is_store]
    if not loads or s.gpu.l2_bytes < _LARGE_L2:
        return
    cluster_bytes = load_bytes(loads) * extent_of(s, "cluster", "thread", "unroll", "vector")
    clusters = ceil_div(int(lead * _PREFETCH_BYTES), cluster_bytes)
    if rotated_in:
        s.prefetch(ceil_div(clusters, extent_of(s, "block")) + 1, *loads, along=rotated_in)
    else:
        s.prefetch(clusters * extent_of(s, "cluster"), *loads)
