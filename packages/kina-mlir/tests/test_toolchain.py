"""Installing, checking and running the tools. Nothing here downloads anything."""

import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from kina_mlir import toolchain
from kina_mlir.toolchain import ToolchainError, pins, store

pytestmark = pytest.mark.toolchain


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Client:
    """Stands in for conda.py. Its tools log their arguments."""

    def __init__(self, log):
        self.log = log
        self.calls = 0

    def __call__(self, arguments):
        self.calls += 1
        root = arguments[2].parent
        for tool in pins.TOOLS.values():
            script(root / tool.file, f'echo "$@" >> {self.log}; echo version {tool.version}')
        headers = [f"{sysroot}/usr/include/math.h" for sysroot in pins.SYSROOTS.values()]
        for name in [*headers, "llvm/lib/libLLVM.so.18.1", "llvm/lib/libLLVMCore.a"]:
            script(root / name, "")
        return ""


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.delenv(toolchain.VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return Client(tmp_path / "log")


def refusal(function, *arguments):
    with pytest.raises(ToolchainError) as caught:
        function(*arguments)
    return f"{caught.value.code}: {caught.value}"


@pytest.mark.parametrize("name", pins.TOOLS)
def test_each_real_tool_is_of_its_pinned_version(name):
    assert f" {pins.TOOLS[name].version}".encode() in toolchain.run(name, ["--version"])


def test_a_tool_that_refuses_its_input_is_a_fault_with_its_words():
    message = refusal(toolchain.run, "mlir-opt", ["--cse"], b"func.func @f() { nonsense }")
    assert message.startswith("K9020: `mlir-opt --cse` failed")
    assert "custom op 'nonsense' is unknown" in message


def test_the_users_environment_does_not_reach_a_tool(tmp_path, monkeypatch):
    (tmp_path / "stddef.h").write_text("#error the user's header\n")
    monkeypatch.setenv("CPATH", str(tmp_path))
    assert b"size_t" in toolchain.run("clang", ["-E", "-"], b"#include <stddef.h>")


def test_a_missing_tool_gives_the_command(client):
    for message in [refusal(toolchain.run, "llc", []), refusal(toolchain.sysroot, "aarch64")]:
        assert message.startswith("K8120")
        assert message.endswith("run `kina toolchain install`")


def test_an_install_is_made_once_pruned_and_then_trusted(client):
    root = toolchain.install(client)
    assert (root / "llvm/lib/libLLVM.so.18.1").exists()
    assert not (root / "llvm/lib/libLLVMCore.a").exists()
    assert toolchain.install(client) == root
    assert client.calls == len(pins.LOCKS)
    toolchain.run("opt", ["-S"])
    assert client.log.read_text() == "-S\n"


def test_a_tool_that_was_touched_is_asked_for_its_version(client):
    root = toolchain.install(client)
    os.utime(root / pins.TOOLS["opt"].file, (0, 0))
    toolchain.run("opt", ["-S"])
    assert client.log.read_text() == "--version\n-S\n"
    script(root / pins.TOOLS["opt"].file, "echo LLVM version 17.0.6")
    message = refusal(toolchain.run, "opt", [])
    assert message.startswith("K8130: opt must be version 18.1.8")
    assert message.endswith("is 17.0.6; run `kina toolchain install`")


@pytest.mark.parametrize(
    "name", ["llvm/bin/llc-18", "llvm/lib/libLLVM.so.18.1", ".files.json", ".tools.json"]
)
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes().upper())])
def test_damage_is_repaired(client, name, harm):
    path = toolchain.install(client) / name
    before = path.read_bytes()
    harm(path)
    toolchain.install(client)
    assert client.calls == 2 * len(pins.LOCKS)
    assert path.read_bytes()[:9] == before[:9]


@pytest.mark.parametrize("harm", [lambda path: path.chmod(0o644), lambda path: path.write_bytes(b"\x7fELF")])
def test_a_tool_that_cannot_start_is_damage(client, harm):
    harm(toolchain.install(client) / pins.TOOLS["llc"].file)
    assert refusal(toolchain.run, "llc", []).startswith("K8140")


def test_a_crash_is_kinas_fault_only_if_the_install_is_whole(client):
    def crashing(arguments):
        client(arguments)
        script(arguments[2].parent / pins.TOOLS["llc"].file, "kill -SEGV $$")

    root = toolchain.install(crashing)
    assert refusal(toolchain.run, "llc", []).startswith("K9020: `llc` failed on Kina's output: signal 11")
    (root / "llvm/lib/libLLVM.so.18.1").write_text("")
    assert refusal(toolchain.run, "llc", []).startswith("K8140")


def test_a_failed_install_is_not_used_and_keeps_its_downloads(client):
    def failing(arguments):
        client(arguments)
        arguments[3].mkdir()
        raise store.SetupError("no route")

    assert refusal(toolchain.install, failing).startswith("K8150")
    assert refusal(toolchain.run, "opt", []).startswith("K8120")
    assert store.downloads(toolchain.directory()).exists()
    assert not store.downloads(toolchain.install(client)).exists()


def test_a_chosen_directory_is_checked_and_never_changed(client, tmp_path, monkeypatch):
    before = toolchain.fingerprint()
    monkeypatch.setenv(toolchain.VARIABLE, str(tmp_path / "mine"))
    assert "KINA_TOOLCHAIN chose this directory" in refusal(toolchain.install, client)
    assert not (tmp_path / "mine").exists()
    client(["install", None, tmp_path / "mine/llvm"])
    assert toolchain.install(client) == tmp_path / "mine"
    assert (client.calls, toolchain.fingerprint()) == (1, before)


def test_other_platforms_are_told_so(client, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    for message in [refusal(toolchain.install, client), refusal(toolchain.run, "opt", [])]:
        assert message.startswith("K8110: the pinned MLIR and LLVM tools exist only for Linux on x86-64")


# conda.py, with a directory in place of conda-forge.
LOCAL = """
import sys
from pathlib import Path
source, channel = sys.argv[1:3]
del sys.argv[1:3]
exec(Path(source).read_text().replace('["conda-forge"]', repr([channel])))
"""


def local_channel(directory):
    """A channel with one package. Returns that package's hash."""
    record = {
        "name": "tool",
        "version": "1",
        "build": "0",
        "build_number": 0,
        "depends": [],
        "subdir": "noarch",
    }
    paths = {"paths_version": 1, "paths": [{"_path": "tool.txt", "path_type": "hardlink"}]}
    archive = directory / "noarch/tool-1-0.tar.bz2"
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:bz2") as tar:
        for name, value in {"info/index.json": record, "info/paths.json": paths, "tool.txt": 42}.items():
            member = tarfile.TarInfo(name)
            member.size = len(json.dumps(value))
            tar.addfile(member, io.BytesIO(json.dumps(value).encode()))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    listed = {**record, "sha256": digest, "size": archive.stat().st_size}
    archive.with_name("repodata.json").write_text(json.dumps({"packages": {archive.name: listed}}))
    return digest


@pytest.mark.parametrize("pinned", [True, False])
def test_the_client_installs_only_what_has_the_pinned_hash(tmp_path, pinned):
    digest = local_channel(tmp_path / "channel")
    (tmp_path / "a.lock").write_text(f"tool==1 0 noarch {digest if pinned else '0' * 64}\n")
    source, channel = Path(store.__file__).with_name("conda.py"), (tmp_path / "channel").as_uri()
    arguments = ["install", *(tmp_path / name for name in ["a.lock", "prefix", "downloads"])]
    result = subprocess.run(
        [sys.executable, "-c", LOCAL, source, channel, *arguments], capture_output=True, text=True
    )
    assert (result.returncode == 0, (tmp_path / "prefix/tool.txt").exists()) == (pinned, pinned)
    assert ("a: 0 of 0 MB" in result.stderr) if pinned else ("no package with this hash" in result.stdout)
