import ctypes
import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import nvfpy as nv

X = nv.spec((64, 256), "float32")


def normalised(x, scale):
    return x / nv.sum(x * x, axis=1, keepdims=True) * scale + 3.5


def exported(fn, folder, *arguments):
    program = nv.jit(fn).lower(*arguments, arch="sm_90")
    return program, json.loads(program.export(folder)[-1].read_text())


def contents(folder):
    return {path.name: path.is_dir() or path.read_bytes() for path in folder.iterdir()}


def test_the_description_says_how_to_launch(tmp_path):
    program, description = exported(normalised, tmp_path / "new" / "folder", X, 2.0)
    (kernel,), (launch,) = program.kernels, description["kernels"]
    assert (description["format"], description["arch"]) == (1, "sm_90")
    assert (launch["name"], tuple(launch["grid"]), tuple(launch["block"])) == (kernel.name, kernel.grid, kernel.block)
    assert (tmp_path / "new" / "folder" / launch["file"]).read_text().endswith(kernel.source)
    tensors = [description["tensors"][number] for number in description["inputs"] + description["outputs"]]
    assert [(each["role"], each["shape"], each["bytes"]) for each in tensors] == [
        (role, [64, 256], 65536) for role in ("input", "output")
    ]
    arguments = launch["arguments"]
    assert [each["offset"] for each in arguments] == launch["parameter_offsets"]
    assert all(f" {each['name']}" in kernel.source for each in arguments)
    assert sorted(each["kind"] for each in arguments if each["kind"] != "value") == ["scalar", "tensor", "tensor"]
    assert 3.5 in [each.get("value") for each in arguments]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    ("fn", "arguments"),
    [
        (lambda x, y, z: (nv.exp(x) + 1, nv.exp(y) + 1, nv.argmax(z)), [nv.spec((5,), "float16")] * 2 + [X]),
        (lambda x: nv.cumulative_sum(x / nv.sum(x, axis=1, keepdims=True), axis=0), [nv.spec((9, 2**18), "bfloat16")]),
        (lambda x: nv.cuda_function("__device__ int64_t next(int64_t x) { return x + 1; }")(x), [X]),
    ],
    ids=["tables", "two kernels", "a user's function"],
)
def test_nvcc_builds_the_files(fn, arguments, tmp_path):
    _, description = exported(fn, tmp_path, *arguments)
    for launch in description["kernels"]:
        command = ["nvcc", *description["nvcc_options"], "-cubin", launch["file"], "-o", "built.cubin"]
        subprocess.run(command, cwd=tmp_path, check=True)
        assert launch["name"].encode() in (tmp_path / "built.cubin").read_bytes()


def test_any_name_stays_inside_the_folder(tmp_path):
    def fn(x):
        return x + x

    fn.__name__ = "../../a\n/b" + "c" * 300
    _, description = exported(fn, tmp_path / "out", X)
    assert description["name"] == fn.__name__
    assert sorted(path.suffix for path in tmp_path.rglob("*.*")) == [".cu", ".json"]
    assert {path.parent for path in tmp_path.rglob("*.*")} == {tmp_path / "out"}


@pytest.mark.parametrize("failing_rename", range(4))
def test_a_failure_leaves_an_earlier_export_as_it_was(failing_rename, tmp_path, monkeypatch):
    exported(normalised, tmp_path, X, 2.0)
    (tmp_path / "notes.txt").write_text("mine")
    before, renames, replace = contents(tmp_path), [], os.replace

    def fail_once(source, target):
        renames.append(source)
        if len(renames) == failing_rename + 1:
            raise OSError("No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_once)
    with pytest.raises(nv.Error, match=r"cannot export to .*No space"):
        exported(normalised, tmp_path, nv.spec((3, 5), "float64"), 2.0)
    assert contents(tmp_path) == before
    exported(normalised, tmp_path, nv.spec((3, 5), "float64"), 2.0)
    assert contents(tmp_path).keys() == before.keys() and contents(tmp_path) != before


def test_a_failure_leaves_no_new_folder(tmp_path, monkeypatch):
    def refuse(source, target):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(nv.Error, match="No space"):
        exported(normalised, tmp_path / "a" / "b", X, 2.0)
    assert not contents(tmp_path)


def test_unusable_places_are_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "normalised.json").mkdir()
    before = contents(tmp_path)
    for place in (tmp_path / "file", tmp_path / "file" / "below", tmp_path, tmp_path / "a\0b", "", None, 3):
        with pytest.raises(nv.Error, match="export"):
            exported(normalised, place, X, 2.0)
    assert contents(tmp_path) == before


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_description_alone_is_enough_to_run_the_program(tmp_path):
    torch = pytest.importorskip("torch")
    from cuda.bindings import driver

    x = torch.rand(4096, 300, device="cuda")
    description = json.loads(nv.jit(lambda x: nv.sum(x + 3.5, axis=0)).lower(x).export(tmp_path)[-1].read_text())
    memory = [torch.zeros(each["bytes"], dtype=torch.uint8, device="cuda") for each in description["tensors"]]
    memory[description["inputs"][0]] = x
    for launch in description["kernels"]:
        command = ["nvcc", *description["nvcc_options"], "-cubin", launch["file"], "-o", "built.cubin"]
        subprocess.run(command, cwd=tmp_path, check=True)
        _, module = driver.cuModuleLoadData((tmp_path / "built.cubin").read_bytes())
        _, function = driver.cuModuleGetFunction(module, launch["name"].encode())
        packed = np.frombuffer(bytearray.fromhex(launch["parameter_bytes"]), np.uint8)
        for each in (each for each in launch["arguments"] if each["kind"] != "value"):
            if each["kind"] != "tensor":
                memory.append(torch.zeros(each["bytes"], dtype=torch.uint8, device="cuda"))
            packed[each["offset"] :][:8].view(np.uint64)[0] = memory[each.get("tensor", -1)].data_ptr()
        offsets = launch["parameter_offsets"]
        pointers = (ctypes.c_uint64 * len(offsets))(*[packed.ctypes.data + offset for offset in offsets])
        sizes = (*launch["grid"], *launch["block"], launch["shared_bytes"])
        assert driver.cuLaunchKernel(function, *sizes, 0, ctypes.addressof(pointers), 0) == (0,)
    result = memory[description["outputs"][0]].view(torch.float32)[:300]
    torch.testing.assert_close(result, (x + 3.5).sum(0), rtol=1e-5, atol=0)
