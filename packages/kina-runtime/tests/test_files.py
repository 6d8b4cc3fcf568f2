"""Data files, against NumPy's and safetensors' own readers and writers."""

import json
import os
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest
from runtime_support import f32
from safetensors.numpy import load_file, save_file

from kina_runtime import ELEMENTS, DataError, read, write

SUFFIXES = [".npy", ".npz", ".safetensors"]
ARRAYS = {
    f"{element}.{len(shape)}": f32(*shape).astype(dtype)
    for element, dtype in ELEMENTS.items()
    for shape in [(), (3,), (2, 0), (2, 3, 1)]
}


def contents(arrays):
    return {key: (array.dtype, array.shape, array.tobytes()) for key, array in arrays.items()}


def failure(action, path, *arguments):
    with pytest.raises(DataError) as caught:
        action(path, *arguments)
    assert caught.value.code == "K7020"
    assert str(path) in caught.value.message
    return caught.value.message.replace(str(path), "")


def test_safetensors_agrees_with_the_reference(tmp_path):
    theirs, ours = tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors"
    arrays = {**ARRAYS, "tokens": np.arange(3, dtype=np.uint16)}
    save_file(arrays, theirs, metadata={"format": "np"})
    assert contents(read(theirs)) == contents(arrays)
    write(ours, arrays)
    assert contents(load_file(ours)) == contents(arrays)
    assert all(array.flags.aligned for array in read(ours).values())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_agrees_with_numpy(tmp_path, save):
    save(tmp_path / "theirs.npz", **ARRAYS)
    assert contents(read(tmp_path / "theirs.npz")) == contents(ARRAYS)
    write(tmp_path / "ours.npz", ARRAYS)
    with np.load(tmp_path / "ours.npz") as ours, np.load(tmp_path / "theirs.npz") as theirs:
        assert contents(ours) == contents(theirs)


@pytest.mark.parametrize("array", [f32(2, 3).T, f32(4).astype(">f4"), f32(6)[::2], f32()])
def test_any_layout_is_stored(tmp_path, array):
    np.save(tmp_path / "theirs.npy", array)
    assert np.array_equal(read(str(tmp_path / "theirs.npy")), array)
    write(tmp_path / "ours.npy", array)
    assert np.array_equal(np.load(tmp_path / "ours.npy"), array)
    write(tmp_path / "ours.safetensors", array)
    assert np.array_equal(load_file(tmp_path / "ours.safetensors")["result"], array)


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_a_tree_gets_dotted_keys(tmp_path, suffix):
    path = tmp_path / f"tree{suffix}"
    write(path, {"h": [{"file": f32(2)}, (f32(), 3)], "é": f32(1)})
    assert list(read(path)) == ["h.0.file", "h.1.0", "h.1.1", "é"]
    write(path, ())
    assert read(path) == {}


def safetensors_file(path, header, data):
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(begin=0, end=8, **changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [begin, end], **changes}


def test_safetensors_is_mapped_even_when_unaligned(tmp_path):
    path = safetensors_file(tmp_path / "a.safetensors", {"x": entry()}, f32(2).tobytes())
    array = read(path)["x"]
    assert not array.flags.aligned
    assert not array.flags.writeable
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(9).tobytes())
    assert array.tolist() == [0, 9]
    write(path, {"x": array + 1, "old": array})
    assert array.tolist() == read(path)["old"].tolist() == [0, 9]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ([], "not a JSON object"),
        ({"x": 3}, "entry for `x` is malformed"),
        ({"x": entry(shape=[-2, -1])}, "entry for `x` is malformed"),
        ({"x": entry(shape=[2.0])}, "entry for `x` is malformed"),
        ({"x": entry(dtype="F99")}, "unknown element type F99"),
        ({"x": entry(shape=[3])}, "needs 12 bytes, and has 8"),
        ({"x": entry(), "y": entry()}, "`y` starts at byte 0"),
        ({"x": entry(8, 16)}, "`x` starts at byte 8"),
        ({"x": entry(), "y": entry(8, 16)}, "truncated: the tensors need 16 bytes, and there are 8"),
        ({}, "too long"),
    ],
)
def test_a_malformed_safetensors_header(tmp_path, header, cause):
    assert cause in failure(read, safetensors_file(tmp_path / "a.safetensors", header, bytes(8)))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_truncation_is_named(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write(path, f32(5))
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        assert ("truncated" if length else "empty") in failure(read, path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damage_raises_nothing_but_data_error(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write(path, f32(2, 3))
    whole, generator, refused = path.read_bytes(), random.Random(3), 0
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] = generator.choice([generator.randrange(256), *b"9-,("])
        path.write_bytes(damaged)
        try:
            read(path)
        except DataError:
            refused += 1
    assert refused > 100


def test_an_archive_that_claims_another_compression(tmp_path):
    write(tmp_path / "a.npz", f32(2, 3))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[data.rindex(b"PK\x01\x02") + 10] = 14  # LZMA
    (tmp_path / "a.npz").write_bytes(data)
    assert "damaged, or compressed" in failure(read, tmp_path / "a.npz")


def test_a_header_cannot_ask_for_more_than_the_file_has(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}
        )
    assert "truncated" in failure(read, tmp_path / "a.npy")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pickle.dumps([1, 2, 3]), "looks like a pickle"),
        (b"version https://git-lfs.example/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"1,2,3\n4,5,6\n", "does not start as|damaged zip"),
    ],
)
def test_a_foreign_file_is_recognised(tmp_path, suffix, data, cause):
    path = tmp_path / f"a{suffix}"
    path.write_bytes(data)
    assert re.search(cause, failure(read, path))


def test_pickled_arrays_are_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    np.savez(tmp_path / "a.npz", x=np.array([{}]))
    assert "pickled Python objects" in failure(read, tmp_path / "a.npy")
    assert "in `x.npy`, it holds pickled" in failure(read, tmp_path / "a.npz")


def test_paths_that_cannot_work(tmp_path):
    assert "No such file" in failure(read, tmp_path / "absent.npy")
    assert "No such file" in failure(write, tmp_path / "absent" / "a.npy", f32(1))
    assert ".npy, .npz, .safetensors" in failure(read, tmp_path / "model.pt")


@pytest.mark.parametrize(
    ("name", "tree", "cause"),
    [
        ("a.npy", (f32(1), f32(1)), "holds one tensor, and there are 2"),
        ("a.npz", {"a": f32(1), "b": np.array([{}])}, "Object arrays"),
        ("a.npz", {"a": {"b": 1}, "a.b": 2}, "two tensors would have the key `a.b`"),
        ("a.safetensors", {"a": [None]}, "`a.0` must be a tensor"),
        ("a.safetensors", {"a": np.array(["text"])}, "which the format lacks"),
        ("a.safetensors", {"__metadata__": 1}, "reserves the key"),
    ],
)
def test_a_failed_write_leaves_the_old_file(tmp_path, name, tree, cause):
    path = tmp_path / name
    path.write_bytes(b"old")
    assert cause in failure(write, path, tree)
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target.npy", tmp_path / "link.npy"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write(link, f32(2))
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert np.load(target).tolist() == [0, 1]


def test_the_readme_example(tmp_path, monkeypatch):
    code, message = re.findall(
        r"```\w*\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.S
    )
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    with pytest.raises(ValueError, match=re.escape(message.strip())):
        names["add"]([1, 2], [1, 2, 3])
