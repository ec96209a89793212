"""Any sequence of verbs is either refused or gives NumPy's answer, with no report from the simulator."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_schedules import Draws, Program, Scheduler, assert_matches_numpy, jitted

import nvfpy as nv


def check(random):
    program, scheduler = Program(random), Scheduler(random)
    passes = nv.passes.default()
    if random.random() < 0.25:
        passes = passes.without(random.choice([each.name for each in passes.passes if each.optional]))
    try:
        assert_matches_numpy(program, jitted(program, scheduler, passes=passes))
    except Exception as error:
        raise AssertionError(f"{program}\n{scheduler}\n{passes}") from error


@pytest.mark.parametrize("shard", range(2))
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_a_random_schedule_gives_numpys_answer(shard, data):
    check(Draws(data))


@pytest.mark.parametrize("seed", range(32))
def test_sample_for_the_sanitizer(seed):
    """Uniform draws, few enough to run under `compute-sanitizer --tool memcheck` and `--tool racecheck`."""
    check(Random(seed))


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90"])
def test_random_schedules_compile(arch):
    for seed in range(3):
        random = Random(f"{arch} {seed}")
        program = Program(random)
        kernels = jitted(program, Scheduler(random)).lower(*program.arrays, arch=arch).kernels
        assert all(kernel.cubin.startswith(b"\x7fELF") for kernel in kernels)


def test_the_draws_reach_every_verb_and_method():
    calls = ""
    for seed in range(25):
        random = Random(seed)
        program, scheduler = Program(random), Scheduler(random)
        jitted(program, scheduler).lower(*program.arrays, arch="sm_90")
        calls += repr(scheduler)
    verbs = {name for name in dir(nv.Schedule) if not name.startswith("_") and callable(getattr(nv.Schedule, name))}
    # These need a product, aligned arrays or a scatter: see products/ and sorting/.
    verbs -= {"tensor_cores", "regroup", "specialize_warps", "overlap", "privatize", "bins", "page_rows", "unmasked"}
    verbs -= {"assemble", "mirror"}  # These need many pieces, or a square: see kernels/test_data_movement.py.
    wanted = [f"{verb}(" for verb in verbs - {"automatic", "reset", "recompute", "loads_ahead", "instrument"}]
    wanted += ["'cluster'", "'shared'", "'registers'", "last_block", "second_kernel", "in_turn", "'barrier'"]
    assert [word for word in wanted if word not in calls] == []
