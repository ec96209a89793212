"""What makes each kernel family fast, pinned without a GPU: kernel count, wide accesses, spills and traffic."""

import functools
import re

import numpy as np
import pytest
from sass import sass_of

import nvfpy as nv
from benchmarks.workloads import CASES
from nvfpy.dtypes import dtype_of

# A small second kernel adds up the blocks' column sums. A batch norm also applies its statistics in a third.
KERNELS = {"layer_norm_backward": 2, "rms_norm_backward": 2, "batch_norm_relu": 3}
# These move 8 bytes at a time: the other side is wider, the rows are 30 floats long, or a stencil takes pairs.
NARROW_LOADS = {"sum_cols_narrow", "stencil_2d"}
NARROW_STORES = {"quantize_blocks", "stencil_2d"}
ARCHES = ["sm_75", "sm_80", "sm_89", "sm_100", "sm_120"]


def jitted(name):
    return nv.jit(functools.partial(CASES[name][1], nv))


@functools.cache
def at_full_size(name, arch="sm_90"):
    return jitted(name).lower(*[nv.spec(shape, dtype) for dtype, shape, *_ in CASES[name][2]], arch=arch)


def global_accesses(kernel, directory):
    """The global loads and stores in the SASS, such as "LDG.E.128"."""
    return set(re.findall(r"\b(?:LDG|STG)\.E(?:\.\w+)*", sass_of(kernel, directory)))


@pytest.mark.parametrize("name", CASES)
def test_each_workload_is_one_kernel_with_wide_accesses_and_no_spills(name, tmp_path):
    kernels = at_full_size(name).kernels
    assert len(kernels) == KERNELS.get(name, 1)
    assert [kernel.spill_bytes for kernel in kernels] == [0] * len(kernels)
    assert "plain" not in at_full_size(name).explain()
    found = " ".join(global_accesses(kernels[0], tmp_path))
    assert f"LDG.E.{64 if name in NARROW_LOADS else 128}" in found
    if CASES[name][0] != "reduction" and name != "batch_norm_relu":
        assert f"STG.E.{64 if name in NARROW_STORES else 128}" in found


@pytest.mark.parametrize("name", ["scale_shift_odd", "softmax_50257", "concat_uneven"])
def test_beside_ragged_edges_whole_vectors_are_stored_whole(name, tmp_path):
    stores = {each for each in global_accesses(at_full_size(name).kernels[0], tmp_path) if each.startswith("STG")}
    assert stores <= {"STG.E.128", "STG.E.U16"}


@pytest.mark.parametrize("arch", ARCHES)
def test_every_workload_gets_a_tuned_schedule_on_other_gpus(arch):
    for name in CASES:
        program = at_full_size(name, arch)
        assert "plain" not in program.explain(), name
        assert all(kernel.source for kernel in program.kernels)


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize(
    "name", ["bias_gelu", "to_channels_last", "sum_cols", "cumsum_long", "softmax_32k", "rms_norm_backward"]
)
def test_each_family_compiles_without_spills_on_other_gpus(name, arch):
    assert {kernel.spill_bytes for kernel in at_full_size(name, arch).kernels} == {0}


def simulate(name, *shapes):
    """Run a workload at other shapes. Returns its arguments and what the simulator counted."""
    rng = np.random.default_rng(0)
    arrays = []
    for (dtype, own, *bounds), shape in zip(CASES[name][2], [*shapes, *[None] * 9], strict=False):
        values = rng.uniform(*bounds or (-1, 1), shape or own).astype(dtype_of(dtype).numpy)
        arrays.append(aligned(values))
    return arrays, jitted(name).lower(*arrays, arch="sm_90").simulate(*arrays)


def aligned(values):
    """A copy that starts on a 16-byte boundary, as device memory does."""
    raw = np.empty(values.nbytes + 16, np.uint8)
    copy = raw[-raw.ctypes.data % 16 :][: values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


# Workloads with fewer rows, and how many of their arguments are large.
SMALLER = {
    "add": ([(2**16,)] * 2, 2),
    "bias_gelu": ([(8, 8192)], 1),
    "swiglu": ([(4, 14336)] * 2, 2),
    "adamw": ([(2**15,)] * 4, 4),
    "complex_fma": ([(2**15,)] * 2, 2),
    "transpose_add": ([(256, 192), (192, 256)], 2),
    "to_channels_last": ([(1, 128, 16, 16)], 1),
    "image_to_float": ([(2, 64, 64, 3)], 1),
    "sum_all": ([(2**18,)], 1),
    "sum_rows": ([(16, 8192)], 1),
    "sum_rows_of_3": ([(2**15, 3)], 1),
    "sum_cols": ([(512, 1024)], 1),
    "argmax_vocab": ([(2, 128256)], 1),
    "channel_stats": ([(16, 4, 56, 56)], 1),
    "silu_backward_bias": ([(128, 1024)] * 2, 2),
    "cumsum_rows": ([(8, 8192)], 1),
    "cumsum_long": ([(2**16,)], 1),
    "softmax_128": ([(256, 128)], 1),
    "softmax_4k": ([(8, 4096)], 1),
    "softmax_256k": ([(1, 262144)], 1),
    "softmax_cols": ([(2048, 64)], 1),
    "layer_norm_768": ([(64, 768)], 1),
    "add_rms_norm": ([(8, 5120)] * 2, 2),
    "group_norm_silu": ([(1, 512, 16, 16)], 1),
    "quantize_blocks": ([(8, 7168)], 1),
}


@pytest.mark.parametrize("name", SMALLER)
def test_large_inputs_are_read_once_in_whole_sectors_without_bank_conflicts(name):
    shapes, large = SMALLER[name]
    arrays, run = simulate(name, *shapes)
    first = run.kernels[0]
    assert sorted(first.read_from.values(), reverse=True).count(arrays[0].nbytes) >= large
    assert max(first.read_from.values()) <= max(arrays[0].nbytes, 2 * arrays[0].size * 4)
    assert first.sectors * 32 <= 1.1 * (first.bytes_read + first.bytes_written)
    assert first.bank_conflicts == 0


@pytest.mark.parametrize(
    ("name", "shape", "loads"), [("stencil_2d", (1026, 1026), 5), ("stencil_3d", (66, 130, 130), 7)]
)
def test_stencils_load_neighbours_in_runs_of_whole_sectors(name, shape, loads):
    """The L1 cache serves the repeats. Each load of a misaligned pair's half touches all of the warp's sectors."""
    _, run = simulate(name, shape)
    (only,) = run.kernels
    assert only.bytes_read == loads * only.bytes_written and only.bytes_written == run.outputs[0].nbytes
    aligned_loads, store = 2, 1  # A warp's run of at least 8 sectors may straddle one more.
    runs = aligned_loads + 2 * (loads - aligned_loads) + store
    assert only.sectors * 32 <= 9 / 8 * runs * only.bytes_written and only.bank_conflicts == 0


def test_row_and_column_sums_share_one_reading_of_their_inputs():
    (grad, x, *_), run = simulate("layer_norm_backward", (32, 4096), (32, 4096), (32, 1), (32, 1))
    walk, finish = run.kernels
    assert (walk.read_from["grad"], walk.read_from["x"]) == (grad.nbytes, x.nbytes)
    assert set(finish.read_from) == {"partials"}
    assert walk.bank_conflicts == 0


@pytest.mark.parametrize("name", ["bias_gelu", "sum_all", "sum_rows", "sum_cols", "softmax_4k", "layer_norm_backward"])
def test_new_row_counts_share_two_kernels(name):
    function, sources = jitted(name), set()
    for rows in [50, 77, 130, 256, 700, 1024, 1025, 2000, 5003, 8192, 15000]:
        specs = [
            nv.spec((1024,) if len(shape) == 1 and position else (rows, 1 if shape[-1] == 1 else 1024), dtype)
            for position, (dtype, shape, *_) in enumerate(CASES[name][2])
        ]
        sources.update(kernel.source for kernel in function.lower(*specs, arch="sm_90").kernels)
    assert len(sources) <= 2


def test_a_threads_variances_share_one_count(tmp_path):
    """Each count takes a reciprocal. A step of the walk has 32 elements, in 4 rows."""
    assert sass_of(at_full_size("batch_norm_relu").kernels[0], tmp_path).count("MUFU") < 32


def test_a_rows_own_result_is_stored_before_its_elements_are_computed():
    source = at_full_size("cross_entropy_with_grad").kernels[0].source
    assert source.index("loss[row_tile] =") < source.rindex("exp_approx(")


def test_a_maximum_of_packed_values_needs_no_magic_zero_after_it():
    assert at_full_size("softmax_4k").kernels[0].source.count("disguise<sizeof") == 1


def test_tall_columns_are_not_read_twice_in_narrow_strips():
    program = jitted("softmax_cols").lower(nv.spec((65536, 1024), "float32"), arch="sm_90")
    assert [kernel.name.rpartition("_")[2] for kernel in program.kernels] == ["columns", "pointwise"]
