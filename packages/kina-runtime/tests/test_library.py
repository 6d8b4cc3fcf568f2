"""Loading, tried on a library of ABI version 1, which every later release must open."""

import ctypes
import gc
import platform
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kina_runtime
from kina_runtime import ArgumentError, LibraryError, RunError, _native, library, manifest

FIXTURE = Path(__file__).parent / "data/version1.bin"
IMAGE = FIXTURE.read_bytes()
LINE = {"slopes": [[1, 2, 3], [10, 20, 30]], "offset": 5}

runs_here = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the library is for x86-64 Linux"
)


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_open", lambda _: pytest.fail("the file was mapped"))

    def refuse(image):
        (tmp_path / "model.so").write_bytes(image)
        with pytest.raises(LibraryError, match=r"cannot load .*model\.so: ") as caught:
            kina_runtime.load(tmp_path / "model.so")
        return str(caught.value)

    return refuse


def patched(at, data):
    return IMAGE[:at] + data + IMAGE[at + len(data) :]


def test_the_manifest_is_read_on_any_machine():
    architecture, described = manifest.read(IMAGE)
    assert (architecture, described.name, described.target) == ("x86_64", "version1", "x86-64-v3")
    [rows] = described.functions
    assert (rows.signature.name, rows.elements, rows.ranks) == ("rows", {"T": "f32"}, {"A": 1})


@runs_here
def test_version_1_runs_on_the_heap_of_the_process():
    rows = kina_runtime.load(FIXTURE).rows
    assert isinstance(rows, _native.Dispatcher)
    gc.collect()
    before = kina_runtime.memory().live
    heads, scaled = rows(LINE, 1, np.ones(1 << 18, np.float32), H=2)
    assert kina_runtime.memory().live >= before + (1 << 20)
    assert heads.tolist() == [25, 45]
    assert (scaled == 2).all()
    assert rows(LINE, 0, [1, 2], scale=3, H=0, T=np.float32, A=(2,))[1].tolist() == [3, 6]
    with pytest.raises(RunError) as caught:
        rows({"slopes": [[0] * 5] * 2, "offset": 0}, 0, [], H=1)
    assert (caught.value.code, caught.value.file, caught.value.line) == ("K7110", "version1.kina", 8)


@runs_here
def test_version_1_checks_a_call_from_c_with_its_own_table(tmp_path):
    code, error = ctypes.CDLL(shutil.copy(FIXTURE, tmp_path)), library._Error()
    none = (None, ctypes.c_size_t(0))
    assert code.kina_version1_rows(*none, *none, *none, ctypes.byref(error)) == 7010
    assert error.message == b"rows has 2 result tensors, got 0"


@runs_here
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"H": 4}, "needs `H <= N`"),
        ({}, "pass it by keyword"),
        ({"H": 1, "T": "f64"}, "expected f32, which the library was built for, got 'f64'"),
        ({"H": 1, "A": (1, 1)}, "expected a shape of rank 1"),
        ({"H": 1, "A": (2,)}, "needs `A.0 == 2`"),
        ({"H": 1, "G": 1}, "no parameter or generic `G`; it has line, at, x, scale, N, H, T, A"),
    ],
)
def test_wrong_keywords(keywords, message):
    with pytest.raises(ArgumentError, match=message):
        kina_runtime.load(FIXTURE).rows(LINE, 0, [1], **keywords)


@runs_here
def test_a_library_is_unloaded_when_dropped_and_its_results_stay():
    def held():
        gc.collect()
        mappings = Path("/proc/self/maps").read_text().count("kina-library")
        return mappings, len(list(Path("/proc/self/fd").iterdir()))

    before = held()
    rows = kina_runtime.load(FIXTURE).rows
    assert held()[0] > before[0]
    heads, _ = rows(LINE, 1, [], H=1)
    del rows
    assert held() == before
    assert heads.tolist() == [25]


@runs_here
@pytest.mark.skipif(not shutil.which("strip"), reason="binutils is not installed")
def test_a_stripped_library_loads(tmp_path):
    subprocess.run(["strip", FIXTURE, "-o", tmp_path / "stripped.so"], check=True)
    assert kina_runtime.load(tmp_path / "stripped.so").rows(LINE, 1, [], H=1)[0].tolist() == [25]


def test_truncated_files(refusal):
    assert "empty" in refusal(b"")
    for length in (4, 63, 64, 100, *range(700, len(IMAGE), 997), len(IMAGE) - 1):
        assert "truncated" in refusal(IMAGE[:length])


def test_damaged_files(refusal):
    text = IMAGE.index(b'{"name"')
    assert "damaged" in refusal(patched(text + 2, b"N"))
    # The last kilobytes describe sections, which are never loaded.
    for at in (*range(40), *range(48, 58), *range(64, text), *range(text, len(IMAGE) - 2500, 211)):
        refusal(patched(at, bytes([IMAGE[at] ^ 0x81])))


def test_foreign_files(refusal, tmp_path):
    assert "not a shared library" in refusal(b"fn main() { 1 }")
    if sys.platform == "linux":
        assert "not a library that `kina build` made" in refusal(Path(_native.__file__).read_bytes())
    assert "not a library that `kina build` made" in refusal(patched(4, b"\x01"))
    for path, cause in ((tmp_path / "absent.so", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(LibraryError, match=f"K7300: .*{cause}"):
            kina_runtime.load(path)


def test_a_newer_abi(refusal):
    message = refusal(patched(IMAGE.index(b"Kina\0") + 8, struct.pack("<I", manifest.ABI_VERSION + 1)))
    assert message.startswith("K7320")
    assert "upgrade kina-runtime" in message


def test_another_architecture(refusal, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert refusal(IMAGE).startswith("K7310")
