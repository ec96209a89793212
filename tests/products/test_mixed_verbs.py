"""Seeded schedules that mix Hopper's verbs with the others. Each is refused, or else exact."""

import random
from contextlib import suppress

import numpy as np
from product_kit import exact_product, matrix, tiles

import nvfpy as nv

SHAPES = [("wgmma", (64, 32), (64, 16)), ("wgmma", (128, 48), (64, 48)), ("mma", (32, 32), (16, 32))]
VERBS = [
    lambda s, walk, access: s.specialize_warps(walk, stages=2),
    lambda s, walk, access: s.specialize_warps(walk, access, stages=3),
    lambda s, walk, access: s.circular_buffer(walk, access, stages=3),
    lambda s, walk, access: s.rotate(walk, access),
    lambda s, walk, access: s.stage(access, "bulk"),
    lambda s, walk, access: s.stage(access, "shared"),
    lambda s, walk, access: s.alternate(walk),
    lambda s, walk, access: s.reverse(walk),
    lambda s, walk, access: s.regroup(),
    lambda s, walk, access: s.reuse_memory(),
    lambda s, walk, access: s.magic_zero(),
    lambda s, walk, access: s.resident(2),
    lambda s, walk, access: s.across_blocks("last_block"),
    lambda s, walk, access: s.across_blocks("barrier"),
]
GRIDS = [{}, {"blocks": 2}, {"cluster": 2}, {"cluster": 2, "blocks": 1}, {"parts": 2}]


def is_accepted(seed):
    draw = random.Random(seed)

    def schedule(s):
        walk = tiles(s, *draw.choice(SHAPES), **draw.choice(GRIDS))
        for verb in draw.sample(VERBS, 4):
            with suppress(nv.ScheduleError):
                verb(s, walk, draw.choice(s.accesses))

    m, n, k = (draw.choice([24, 72, 136]) for _ in "mnk")
    a, b = matrix(m, k, transposed=draw.random() < 0.5), matrix(k, n, transposed=draw.random() < 0.5)
    residual = matrix(m, n, seed=1)
    try:
        program = nv.jit(lambda a, b, residual: a @ b + residual, schedule=schedule).lower(a, b, residual, arch="sm_90")
    except nv.ScheduleError:
        return False
    (result,) = program.simulate(a, b, residual).outputs
    np.testing.assert_array_equal(result, exact_product(a, b) + residual, f"seed {seed}")
    return True


def test_mixed_schedules_are_refused_or_exact():
    assert sum(map(is_accepted, range(12))) >= 8
