"""Concatenations, transposes and scatters at odd sizes: their results, and the sectors that they touch."""

from random import Random

import numpy as np
import pytest
from random_schedules import Scheduler

import nvfpy as nv
from nvfpy.gpu import SECTOR_BYTES


def random(shape, dtype="float32"):
    return np.random.default_rng(list(shape)).integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)


def check(function, *arrays, schedule=None):
    """Compares with NumPy. Returns the families, and the bytes of the sectors touched for each byte asked for."""
    jitted = nv.jit(function, schedule=schedule)
    np.testing.assert_array_equal(jitted(*arrays), function(*arrays), strict=True)
    program = jitted.lower(*arrays, arch="sm_90")
    run = program.simulate(*arrays)
    waste = SECTOR_BYTES * sum(kernel.sectors for kernel in run.kernels) / (run.bytes_read + run.bytes_written)
    return [kernel.name.rpartition("_")[2] for kernel in program.kernels], waste


@pytest.fixture
def small_concats(tune):
    tune("concats", min_elements=0)


@pytest.fixture
def large_transposes(tune):
    tune("transposes", small_elements=0)


@pytest.mark.parametrize(
    ("dtype", "widths", "rest"),
    [
        ("float32", [5] * 8, ()),
        ("float32", [1, 7, 2, 40, 1, 2], ()),
        ("float16", [1] * 16, ()),
        ("float64", [1, 2, 1, 3, 2], (3,)),
        ("bool", [9, 8, 7, 6, 11], ()),
    ],
)
def test_narrow_pieces_are_assembled(small_concats, dtype, widths, rest):
    pieces = [
        random((301, width, *rest), dtype)[::-1] if width == 7 else random((301, width, *rest), dtype)
        for width in widths
    ]
    families, waste = check(lambda *x: np.concatenate(x, 1), *pieces)
    assert families == ["concats"] and waste < 1.5


def test_work_before_and_after_shares_the_assembling_kernel(small_concats):
    def function(x, y, rows, scale, bias):
        pieces = [x * scale, y[rows], np.ones_like(x), np.pad(x, [(0, 0), (1, 0)]), -x[:, ::2], scale]
        return np.maximum(np.concatenate(pieces, 1) + bias, 70)

    arrays = random((77, 3)), random((100, 2)), random((77,), "int64"), random((77, 1)), random((15,))
    assert check(function, *arrays)[0] == ["concats"]


def test_stacked_pieces_compute_what_they_share_once(small_concats):
    def function(x):
        return np.stack([np.rint(np.cos(x) * k) for k in range(6)], -1)

    x = random((100,))
    check(function, x)
    assert nv.jit(function).lower(x).kernels[0].dumps["validate"].count("cos") == 1


def test_three_pieces_are_assembled_only_where_that_costs_no_fusion(tune):
    tune("concats", min_elements=0, min_few_elements=0)
    pieces = [random((101, width)) for width in (7, 2, 1)]
    assert check(lambda *x: np.hstack(x), *pieces)[0] == ["concats"]
    assert len(check(lambda *x: np.hstack(x).sum(1), *pieces)[0]) == 1


def test_a_few_long_pieces_of_a_result_are_each_read_once(tune):
    tune("concats", min_few_elements=0, long_piece=1000)
    x, y = random((31, 41)), random((31, 41)) + 1
    check(lambda x, y: np.stack([x, y]), x, y)
    assert nv.jit(lambda x, y: np.stack([x, y])).lower(x, y).simulate(x, y).bytes_read == x.nbytes + y.nbytes


def test_more_pieces_than_a_stage_takes_are_assembled_in_strips(tune):
    tune("concats", min_elements=0, max_arrays=6)
    families, _ = check(lambda *x: np.stack(x, -1), *[random((9, 11)) + k for k in range(13)])
    assert "concats" in families


def test_pieces_that_read_too_many_arrays_are_stored_first(tune):
    tune("concats", min_elements=0, max_arrays=6)
    arrays = [random((33, 2)) + k for k in range(10)]
    assert check(lambda *x: np.hstack([a - b for a, b in zip(x[:5], x[5:])]), *arrays)[0] == ["pointwise", "concats"]


@pytest.mark.parametrize("after", [lambda y: y.sum(1), lambda y: y.T.copy(), lambda y: y[1:] - y[:-1]])
def test_other_users_of_an_assembled_array_get_their_own_kernel(small_concats, after):
    families, _ = check(lambda x: after(np.stack([x + k for k in range(6)], -1)), random((50,)))
    assert families[0] == "concats" and len(families) == 2


def test_an_argument_is_assembled_from_its_own_columns(small_concats):
    def shuffle(x):
        x[...] = np.hstack([x[:, 2 * k : 2 * k + 2] + k for k in (3, 1, 0, 4, 2)])

    got, want = random((150, 10)), random((150, 10))
    nv.jit(shuffle)(got), shuffle(want)
    np.testing.assert_array_equal(got, want)


def test_assembling_by_hand(small_concats):
    def function(x):
        return np.hstack([x + k for k in range(5)])

    def three_rows(s):
        _, lanes = s.split(s.assemble(3), 7)
        s.bind(lanes, "thread")

    x = random((20, 4))
    check(function, x, schedule=three_rows)
    with pytest.raises(nv.ScheduleError, match="can be bound only to threads"):
        nv.jit(function, schedule=lambda s: s.bind(s.assemble(3), "block"))(x)
    with pytest.raises(nv.ScheduleError, match="has no `pieces`"):
        nv.jit(lambda x: x + 1, schedule=three_rows)(x)


class Assembler(Scheduler):
    def shape_loops(self, s):
        if self.chance(0.8):
            self.attempt(s, "assemble", self.random.randint(1, 9))
        return super().shape_loops(s)


@pytest.mark.parametrize("seed", range(6))
def test_random_schedules_of_many_pieces(small_concats, seed):
    def function(x, y):
        return np.hstack([x[:, :1], x + 1, x[::-1, 1:], x, y[:, : 1 + seed % 2]]) * y[:, :1]

    x, y = random((23, 4)), random((23, 3))
    np.testing.assert_array_equal(nv.jit(function, schedule=Assembler(Random(seed)))(x, y), function(x, y))


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_borders_along_two_axes_take_one_load(small_concats, mode):
    def function(x):
        return np.pad(x.mT, [(0, 0), (3, 1), (2, 4)], mode)

    x, loads = random((2, 9, 7)), []
    check(function, x)
    nv.jit(function, schedule=lambda s: loads.extend(s.loads)).lower(x)
    assert len(loads) == 1


def test_equal_long_pieces_share_their_code():
    (kernel,) = nv.jit(lambda *x: nv.concat(x)).lower(*[nv.spec((4096,), "float32")] * 9).kernels
    assert len(kernel.runs) == 1


@pytest.mark.parametrize("shape", [(97, 97), (2, 65, 65), (128, 128), (159, 159)])
def test_mirrored_tiles_cover_the_result(large_transposes, shape):
    function, x = lambda x: x + 2 * x.mT, random(shape)
    assert nv.jit(function).lower(x).kernels[0].stages[0].recipe.mirrored
    check(function, x)


def test_only_equal_block_axes_are_mirrored():
    def uneven(s):
        for axis in s.axes:
            s.bind(axis, "block")
        s.mirror(*s.axes)

    with pytest.raises(nv.ScheduleError, match="two axes of one extent"):
        nv.jit(lambda x: x.T.copy(), schedule=uneven)(random((3, 4)))


TRANSPOSES = {
    "into odd rows": (lambda x: x.T.copy(), (21, 301), "float64"),
    "out of odd rows": (lambda x: x.T.copy(), (401, 65), "uint8"),
    "out of even rows": (lambda x: x.T.copy(), (260, 100), "float16"),
    "padded": (lambda x: np.pad(x, [(0, 0), (2, 1), (0, 0)]).transpose(2, 0, 1).copy(), (2, 150, 19), "float32"),
    "padded both ways": (lambda x: np.pad(x, 2).T.copy(), (70, 45), "float32"),
    "joined": (lambda x: np.hstack([x, x[:, 3:] + 1]).T.copy(), (70, 45), "float32"),
    "repeated": (lambda x: x.mT.repeat(2, 0)[1:].copy(), (2, 70, 45), "float32"),
    "gathered": (lambda x: x.T[np.arange(70) * 7 % 45], (40, 45), "float32"),
    "stepped": (lambda x: x[:, ::2].T.copy(), (70, 90), "float32"),
    "cropped short rows": (lambda x: x[:, :7].T.copy(), (1101, 8), "float32"),
    "padded short rows": (lambda x: np.pad(x.T, [(0, 0), (1, 2)]), (8, 1101), "float32"),
    "broadcast": (lambda x: x + x[0].reshape(45, 70).T, (20, 70, 45), "float32"),
    "flipped": (lambda x: x[::-1, ::-1].T.copy(), (70, 45), "float32"),
}


@pytest.mark.parametrize("name", TRANSPOSES)
def test_transposes_are_coalesced(large_transposes, name):
    function, shape, dtype = TRANSPOSES[name]
    families, waste = check(function, random(shape, dtype))
    assert families == ["transposes"] and waste < 2.5


@pytest.mark.parametrize(("columns", "dtype"), [(270, "float32"), (21, "float16"), (3, "float64")])
def test_a_tile_holds_the_elements_of_all_its_shifted_rows(large_transposes, columns, dtype):
    x = random((301, columns), dtype)
    check(lambda x: x.T.copy(), x)
    (tile,) = nv.jit(lambda x: x.T.copy()).lower(x).kernels[0].stages[0].recipe.tiles
    assert tile.shifted is not None


@pytest.mark.parametrize(("shape", "dtype"), [((2051, 8), "float16"), ((512, 96), "float16"), ((2048, 4), "uint8")])
def test_even_short_rows_meet_few_bank_conflicts(large_transposes, shape, dtype):
    x = random(shape, dtype)
    (kernel,) = nv.jit(lambda x: x.T.copy()).lower(x, arch="sm_90").simulate(x).kernels
    assert kernel.bank_conflicts < x.nbytes / 16


@pytest.mark.parametrize(("shape", "dtype"), [((9, 128), "float16"), ((1003,), "uint8"), ((7, 301), "float32")])
def test_a_flipped_row_is_loaded_in_vectors(shape, dtype):
    assert check(lambda x: x[..., ::-1] + x, random(shape, dtype))[1] < 2
    check(lambda x: np.pad(x[..., ::-1], 3), random(shape, dtype))


def test_lanes_follow_a_gather_within_rows():
    families, waste = check(
        lambda x, picks: x[:, :, picks].max(1), random((9, 64, 100), "float64"), random((96,), "int64")
    )
    assert families == ["columns"] and waste < 3


def test_a_source_of_several_arrays_is_stored_before_a_scattered_gather():
    x, picks = nv.spec((2048, 1024), "float32"), nv.spec((2048, 1024), "int64")
    pick = nv.jit(lambda a, b, picks, axis: np.take_along_axis(a * b, picks, axis))
    assert [len(pick.lower(x, x, picks, axis).kernels) for axis in (0, 1)] == [2, 1]


def test_odd_rows_of_three_axes_are_stored_in_vectors():
    assert check(lambda x: np.pad(x, [(0, 0), (0, 1), (0, 2)]), random((3, 4, 301), "float16"))[1] < 2


def test_a_scatter_of_rows_updates_whole_sectors():
    def gradient(table, ids, rows):
        table = table.copy()
        np.add.at(table, ids, rows)
        return table

    assert check(gradient, random((100, 64)), random((200,), "int64"), random((200, 64)))[1] < 1.3
