"""The benchmark of random programs, and what the simulator's sector counts say of their plans."""

import re

import pytest

torch = pytest.importorskip("torch")

import nvfpy as nv  # noqa: E402
from benchmarks import drawn  # noqa: E402
from benchmarks.drawn_cases import Input, Program, draw  # noqa: E402
from nvfpy.gpu import SECTOR_BYTES  # noqa: E402

WORST_WASTE = 3  # Sector bytes for each byte asked for. A float32 transpose with one side strided has 4.5.
# The cases of seed 0 that waste more. Remove a case when its plan is mended.
UNCOALESCED = {
    33: "a flip of short rows, whose loads the L1 cache joins",
    53: "a column sum of bytes in rows of odd length",
}


def test_the_command_lists_the_slowest(capfd, tmp_path):
    file = str(tmp_path / "drawn.json")
    assert drawn.main(["--device", "cpu", "--count", "6", "--json", file]) == 0
    printed = capfd.readouterr().out
    assert "of 6 cases" in printed and f"`{draw(0, 5, drawn.EXPONENTS['cpu'])}`" in printed
    drawn.main(["--show", file])
    assert capfd.readouterr().out == printed


@pytest.mark.parametrize("rounds", [False, True])
def test_one_wrong_element_is_caught(rounds):
    program = Program(Input("x", "bfloat16", (50, 7)))
    program.then("x * 2", rounds=rounds)
    inputs = [program.inputs[0].make("cpu")]
    eager, got = (program.in_torch()(*inputs) for _ in range(2))
    drawn.check(program, inputs, got, eager)
    got[3, 4] += 0.5
    with pytest.raises(AssertionError, match="wrong result"):
        drawn.check(program, inputs, got, eager)


def test_a_norm_may_round_as_numpy_does():
    program = Program(Input("x", "float16", (3000, 2)))
    centred = "(x - x.mean(1, keepdims=True))"
    steps = f"{centred} / (({centred} ** 2).mean(1, keepdims=True) + 1e-3) ** 0.5"
    program.then(steps, "F.layer_norm(x, (2,), eps=1e-3)", rounds=True, unfused=steps)
    torch.manual_seed(0)
    inputs = [program.inputs[0].make("cpu")]
    by_numpy, eager = torch.from_numpy(program.in_numpy()(inputs[0].numpy())), program.in_torch()(*inputs)
    assert (by_numpy - eager).abs().max() > 4 * drawn.TOLERANCES["float16"]
    drawn.check(program, inputs, by_numpy, eager)


def test_drawn_plans_are_coalesced():
    wasteful = {}
    for number in range(60):
        program = draw(0, number, (15, 17))
        if re.search(r"::2|take_along_axis|[ \[][a-k]\]", str(program)):
            continue  # Steps and gathers skip parts of sectors in any plan.
        inputs = [each.make("cpu") for each in program.inputs]
        run = nv.jit(program.in_numpy()).lower(*inputs, arch="sm_90").simulate(*inputs)
        waste = SECTOR_BYTES * sum(kernel.sectors for kernel in run.kernels) / (run.bytes_read + run.bytes_written)
        if waste > WORST_WASTE and number not in UNCOALESCED:
            wasteful[number] = f"{waste:.1f} times: {program}"
    assert not wasteful
