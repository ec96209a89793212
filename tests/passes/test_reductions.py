import numpy as np
import pytest
from ir_kit import assert_text, bid, kernel, lowered, ramp, registers, run, tensor, tid

import nvfpy as nv
from nvfpy.dtypes import FLOAT32
from nvfpy.ir.kernel import Assign, Atomic, Barrier, Binding, Exchange, Load, Partial, Shuffle, Store
from nvfpy.ir.traverse import walk
from nvfpy.passes.reductions import reductions
from nvfpy.scalar.combiners import simple
from nvfpy.scalar.expr import as_expr, counter

source, out = tensor("source", 0), tensor("out", 1)
SUM = simple("sum", FLOAT32)


def summing(threads, blocks=1, level="block", scan=False):
    """Every thread loads one element, and all of them are summed or scanned."""
    lane, part = counter("lane", threads), counter("part", blocks)
    total, earlier = registers("total"), registers("earlier")
    bindings = (Binding(part, as_expr(blocks), level, True),) * (blocks > 1)
    bindings += (Binding(lane, as_expr(threads), "thread", True),)
    copies = (lane, part) if level == "cluster" else (lane,)
    return kernel(
        Assign(lane, tid),
        Assign(part, bid),
        Load(total[0], source[part * threads + lane]),
        Exchange((Partial(SUM, (total,), (earlier,) * scan),), bindings),
        Store(out[part * threads + lane], earlier[0]) if scan else Store(out[0], total[0], copies=copies),
        threads=threads,
        blocks=blocks,
        cluster=blocks if level == "cluster" else 1,
    )


def kinds(ir):
    return {type(statement) for statement in walk(ir)}


def test_lanes_of_a_warp_combine_by_shuffles_alone():
    lane, total = counter("lane", 4), registers("total")
    row = counter("row", 8)
    bindings = (Binding(row, as_expr(8), "thread", False), Binding(lane, as_expr(4), "thread", True))
    before = kernel(Assign(row, tid // 4), Assign(lane, tid % 4), Exchange((Partial(SUM, (total,)),), bindings))
    assert_text(
        reductions(before),
        """
        row = tid // 4
        lane = tid % 4
        shuffle target=other value=total[0] mode=xor lane=1
        total[0] = total[0] + other
        shuffle target=other_1 value=total[0] mode=xor lane=2
        total[0] = total[0] + other_1
        """,
    )


def test_warps_meet_in_shared_memory_and_barriers_are_left_to_the_sync_passes():
    after = reductions(summing(128))
    assert any(isinstance(each, Store) and each.target.buffer.space == "shared" for each in walk(after))
    assert Shuffle in kinds(after)
    assert kinds(after).isdisjoint({Exchange, Barrier, Atomic})


@pytest.mark.parametrize(
    ("threads", "blocks", "level"),
    [(32, 1, "block"), (7, 1, "block"), (96, 1, "block"), (1024, 1, "block"), (64, 5, "block"), (64, 4, "cluster")],
)
def test_a_sum_takes_every_element_once(threads, blocks, level):
    values = ramp(threads * blocks)
    assert run(lowered(summing(threads, blocks, level)), values, 1, finished=True)[1] == values.sum()


@pytest.mark.parametrize("threads", [32, 7, 96])
def test_a_scan_gives_each_thread_the_sum_of_those_before_it(threads):
    values = ramp(threads)
    result = run(lowered(summing(threads, scan=True)), values, len(values), finished=True)[1]
    np.testing.assert_array_equal(result, np.cumsum(values) - values)


def test_a_kernel_without_an_exchange_is_left_as_it_is():
    before = kernel(Load(registers("x")[0], source[tid]))
    assert reductions(before) is before


@pytest.mark.parametrize(("depth", "lanes", "width", "cluster"), [(64, 7, 2, 1), (48, 5, 1, 1), (40, 3, 4, 2)])
def test_many_threads_states_are_thinned_before_one_thread_combines_them(depth, lanes, width, cluster):
    def schedule(s):
        columns, rows = s.axes
        s.bind(s.vectorize(columns, width), "thread")
        rows, down = s.split(rows, depth)
        s.bind(down, "thread")
        s.bind(s.split(rows, cluster)[1], "cluster")
        s.reorder(*sorted(s.axes, key=lambda axis: not axis.along))

    x = np.random.default_rng(0).standard_normal((131, lanes * width)) + 100
    program = nv.jit(lambda x: (x.var(0), x.argmax(0)), schedule=schedule).lower(x, arch="sm_90")
    variances, places = program.simulate(x).outputs
    np.testing.assert_allclose(variances, x.var(0), rtol=1e-13)
    np.testing.assert_array_equal(places, x.argmax(0))
    assert program.kernels[0].source.count("__syncthreads") == 3
