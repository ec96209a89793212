"""Tensor cores, bulk copies and producers by hand: right with all passes, and reported without one that they need."""

import numpy as np
import pytest
from product_kit import BF16, SCHEDULES, exact_product, groups, matrix, scheduled, tiles, warps
from schedule_kit import block_walks_rows, integers, row_sums, tile_by_tile

import nvfpy as nv
from nvfpy.ir import bulk, matrices
from nvfpy.ir.kernel import AsyncWait, Barrier
from nvfpy.ir.traverse import walk

A, B = matrix(136, 104), matrix(104, 56)


@pytest.mark.parametrize(("dtype", "transposed"), [(BF16, False), (np.float16, True)])
@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule_is_exact_for_the_sanitizer_too(name, dtype, transposed):
    a, b = matrix(136, 104, dtype, transposed), matrix(104, 56, dtype, transposed)
    np.testing.assert_array_equal(scheduled(name)(a, b), exact_product(a, b))


@pytest.mark.parametrize("name", ["wgmma, multicast", "wgmma, regrouped", "mma, cp.async"])
def test_no_optional_pass_changes_the_result(name):
    for optional in ("circular_buffer", "loop_rotation", "indexing", "vectorize", "hoist_scalars"):
        result = scheduled(name, passes=nv.passes.default().without(optional))(A, B)
        np.testing.assert_array_equal(result, exact_product(A, B), optional)


def test_the_simulator_runs_the_kernel_after_every_pass():
    assert str(nv.bisect(scheduled("wgmma, multicast"), A, B)).startswith("no pass is at fault")


@pytest.mark.parametrize(
    ("name", "missing", "report"),
    [
        ("wgmma, producer", "raw_sync", "without a matrix fence"),
        ("wgmma, bulk", "raw_sync", "has no mbarrier"),
        ("mma, producer", "raw_sync", "race on out_tile"),
        ("mma", "war_sync", "race on"),
        ("wgmma, producer", "war_async_wait", "write of a_tile.* while an asynchronous"),
        ("wgmma, cp.async", "war_async_wait", "write of ._tile.* while an asynchronous"),
        ("mma, producer", "war_async_wait", "write of out_tile.* while an asynchronous"),
    ],
)
def test_without_a_pass_the_simulator_reports_the_hazard(name, missing, report):
    program = scheduled(name, passes=nv.passes.default().without(missing)).lower(A, B)
    with pytest.raises(nv.SimulationError, match=report):
        program.simulate(A, B)


def _is_needed_sync(statement):
    kinds = bulk.MbarrierWait | bulk.MbarrierArrive | bulk.MbarrierInit | matrices.MatrixFence | AsyncWait
    return isinstance(statement, kinds) or (isinstance(statement, bulk.ProxyFence) and statement.of == "accesses")


@pytest.mark.parametrize("name", ["wgmma, producer", "wgmma, bulk", "wgmma, cp.async"])
def test_deleting_any_wait_fence_or_arrival_is_reported(name):
    def without(number):
        def run(kernel):
            found[:] = [statement for statement in walk(kernel) if _is_needed_sync(statement)]
            return nv.passes.rewrite(kernel, lambda each: [] if each in found[number : number + 1] else None)

        return nv.passes.default().insert_after("war_async_wait", nv.passes.Pass("delete", run))

    found, unreported = [], []
    scheduled(name, passes=without(1000)).lower(A, B).simulate(A, B)
    assert len(found) >= 5
    for number in range(len(found)):
        try:
            scheduled(name, passes=without(number)).lower(A, B).simulate(A, B)
            unreported.append(repr(found[number]))
        except nv.SimulationError:
            pass
    # With a producer warp, the consumers have waited in each step. The last wait only keeps ptxas from reading early.
    assert unreported == ["async wait pending=0 kind=matrix results=(total[0])"] * ("producer" in name)


def bulk_for_warps(s):
    warps(s)
    for load in s.loads:
        s.stage(load, "bulk")


@pytest.mark.parametrize("schedule", [SCHEDULES["mma, producer"], bulk_for_warps])
def test_tma_overwrites_what_threads_have_read_only_after_a_proxy_fence(schedule):
    def unfence(kernel):
        return nv.passes.rewrite(kernel, lambda each: [] if getattr(each, "of", "") == "accesses" else None)

    def run(passes):
        return nv.jit(lambda a, b: a @ b, schedule=schedule, passes=passes).lower(A, B).simulate(A, B)

    run(nv.passes.default())
    with pytest.raises(nv.SimulationError, match="without a proxy fence after threads have read"):
        run(nv.passes.default().insert_after("war_async_wait", nv.passes.Pass("unfence", unfence)))


def test_an_early_arrival_lets_the_producer_overwrite_what_is_being_read():
    def arrive_first(kernel):
        def move(loop):
            if isinstance(loop, nv.passes.For) and getattr(loop.body[-1], "frees", ()):
                wait, *work, arrive = loop.body
                return type(loop)(loop.index, loop.extent, (wait, arrive, *work))

        return nv.passes.rewrite(kernel, move)

    passes = nv.passes.default().insert_after("circular_buffer", nv.passes.Pass("arrive_first", arrive_first))
    with pytest.raises(nv.SimulationError, match=r"read of a_tile.* while an asynchronous"):
        scheduled("mma, producer", passes=passes).lower(A, B).simulate(A, B)


def test_multicast_halves_the_reads_of_the_common_factor():
    a = matrix(256, 104)
    alone, shared = (scheduled(name).lower(a, B).simulate(a, B) for name in ("wgmma, producer", "wgmma, multicast"))
    assert alone.kernels[0].read_from["b"] == 2 * B.nbytes == 2 * shared.kernels[0].read_from["b"]


@pytest.mark.parametrize("name", SCHEDULES)
def test_each_schedule_compiles_with_the_registers_that_its_consumers_count_on(name):
    (kernel,) = scheduled(name).lower(A, B, arch="sm_90").kernels
    assert kernel.spill_bytes == 0
    if "setmaxnreg" in kernel.source:
        assert kernel.registers == 65536 // (kernel.block[0] * kernel.code.ir.resident_blocks) // 8 * 8


def test_consumers_have_a_barrier_of_their_own():
    kernel = scheduled("wgmma, regrouped").lower(A, B).kernels[0]
    assert kernel.block == (384, 1, 1)
    counts = [each.meaning.threads for each in walk(kernel.code.ir) if isinstance(getattr(each, "meaning", 0), Barrier)]
    assert counts == [256, 256]


def _flat_in_bulk(s):
    blocks, run = s.split(s.merge(*s.axes), 1024)
    s.bind(blocks, "block")
    s.bind(s.vectorize(run, 4), "thread")
    for access in s.accesses:
        s.stage(access, "bulk")


def _transpose_in_bulk(s):
    s.specialize_warps(tile_by_tile(s), stages=2)
    s.stage(s.stores[0], "bulk")


@pytest.mark.parametrize(
    ("function", "schedule"),
    [
        (lambda xp, x: x + 1, _flat_in_bulk),
        (lambda xp, x: x.T + 1, _transpose_in_bulk),
        (row_sums, lambda s: (s.specialize(s.axes[1]), s.specialize_warps(block_walks_rows(s)))),
    ],
)
def test_bulk_copies_serve_other_kernels_too(function, schedule):
    x = integers(20, 256)
    np.testing.assert_array_equal(nv.jit(lambda x: function(nv, x), schedule=schedule)(x), function(np, x))


def test_a_bulk_tile_may_alternate_beside_one_that_threads_copy():
    def schedule(s):
        rows, row = s.axes
        s.specialize(row)
        s.bind(s.vectorize(row, 4), "thread")  # Each tile is then read on its own, and the wait follows the barrier.
        s.stage(s.loads[0], "shared")
        s.stage(s.loads[1], "bulk")
        s.alternate(rows)

    x, y = integers(20, 256), integers(20, 264)[:, 8:]
    np.testing.assert_array_equal(nv.jit(lambda x, y: abs(x) * y, schedule=schedule)(x, y), abs(x) * y)


def _reordered(s):
    warps(s)
    s.reorder(*reversed([axis for axis in s.axes if axis.role == "thread"]))


def _regrouped_and_staged(s):
    groups(s)
    s.stage(s.stores[0], "bulk")
    s.regroup()


def _uneven_shares(s):
    m, n, k = s.axes
    s.across_blocks("in_turn")
    share, k = s.split(k, parts=2)
    walk, deep = s.split(k, 16)
    (down, rows), (side, columns) = s.split(m, 16), s.split(n, 16)
    for axis in (share, down, side):
        s.bind(axis, "block")
    s.tensor_cores(rows, columns, deep)
    s.specialize_warps(walk)


@pytest.mark.parametrize("roles", [("thread", "thread"), ("thread", "unroll"), ("unroll", "thread")])
def test_regroup_takes_axes_that_got_a_role_without_being_split(roles):
    def schedule(s):
        for axis, role in zip(s.axes, roles):
            tiles, inner = s.split(axis, 8)
            s.bind(tiles, "block")
            s.unroll(inner) if role == "unroll" else s.bind(inner, role)
        s.regroup()

    a, b, bias = matrix(20, 16), matrix(16, 24), matrix(1, 24)
    got = nv.jit(lambda a, b, bias: a @ b + bias, schedule=schedule)(a, b, bias)
    np.testing.assert_array_equal(got, exact_product(a, b) + bias)


@pytest.mark.parametrize("serial", [0, 1])
def test_regroup_takes_row_and_column_operands_that_do_not_change_from_tile_to_tile(serial):
    def schedule(s):
        (down, rows), (side, columns), (_, depth) = map(s.split, s.axes, (16, 32, 16))
        s.bind((side, down)[serial], "block")
        s.tensor_cores(rows, columns, depth)
        s.regroup()

    a, b, row, column = matrix(40, 16), matrix(16, 72), matrix(1, 72), matrix(40, 1)
    layer = nv.jit(lambda a, b, row, column: a @ b + row + column, schedule=schedule)
    program = layer.lower(a, b, row, column, arch="sm_80")
    np.testing.assert_array_equal(program.simulate(a, b, row, column).outputs[0], exact_product(a, b) + row + column)


@pytest.mark.parametrize(
    ("schedule", "arrays", "arch", "reason"),
    [
        (groups, (A, B), "sm_100", "'wgmma' needs sm_90"),
        (warps, (A, B), "sm_75", "'mma' needs sm_80"),
        (warps, (matrix(64, 64, np.float32),) * 2, "sm_90", "two float16, two bfloat16"),
        (lambda s: s.tensor_cores(*s.axes), (A, B), "sm_90", "multiples of 16"),
        (lambda s: s.tensor_cores(*s.axes[::-1]), (A, B), "sm_90", "and the summed axis"),
        (lambda s: s.tensor_cores(*s.axes), (matrix(256, 16), matrix(16, 256)), "sm_90", "at most 192 results"),
        (lambda s: s.specialize_warps(warps(s)), (A, B), "sm_80", "bulk copies need sm_90"),
        (lambda s: s.specialize_warps(warps(s)), (matrix(64, 33), matrix(33, 64)), "sm_90", "multiples of 16 bytes"),
        (lambda s: (s.specialize_warps(k := warps(s)), s.rotate(k)), (A, B), "sm_90", "only through specialize_warps"),
        (lambda s: (warps(s), s.recompute(s.loads[0])), (A, B), "sm_90", "both operands from shared memory"),
        (lambda s: (tiles(s, "wgmma", (256, 256), (64, 256)),), (A, B), "sm_90", "154 registers of one wgmma"),
        (_reordered, (A, B), "sm_90", "must stay the fastest"),
        (_regrouped_and_staged, (A, B), "sm_90", "places .* itself"),
        (_uneven_shares, (A, B), "sm_90", "let inner splits divide"),
    ],
)
def test_an_illegal_request_says_why(schedule, arrays, arch, reason):
    with pytest.raises(nv.Error, match=reason):
        nv.jit(lambda a, b: a @ b, schedule=schedule).lower(*arrays, arch=arch)
