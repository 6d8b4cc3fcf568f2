"""A directory of the cache is filled once, whoever else tries and however they end."""

import signal
import subprocess
import sys

import pytest

# Fills argv[1], adding a line to argv[2] each time, and stops half-way until its input is closed.
FILLER = """
import sys
from pathlib import Path
from kina_mlir.toolchain.store import provide

directory, log = map(Path, sys.argv[1:])

def fill():
    with log.open("a") as file:
        print("filled", file=file)
    (directory / "first").touch(exist_ok=False)
    print("half-way", flush=True)
    sys.stdin.read()
    (directory / "second").touch()

print((provide(directory, "filling", fill) / "second").exists())
"""


def filler(tmp_path):
    return subprocess.Popen(
        [sys.executable, "-c", FILLER, tmp_path / "entry", tmp_path / "log"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_a_second_process_waits_and_uses_the_first_ones_work(tmp_path):
    first = filler(tmp_path)
    assert first.stdout.readline() == "half-way\n"
    second = filler(tmp_path)
    assert second.stderr.readline() == "setup: waiting for another process that is filling\n"
    assert first.communicate() == ("True\n", "setup: filling\n")
    assert second.communicate() == ("True\n", "")
    assert (tmp_path / "log").read_text() == "filled\n"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_setup_starts_afresh(tmp_path, how):
    with filler(tmp_path) as first:
        assert first.stdout.readline() == "half-way\n"
        first.send_signal(how)
        first.wait()
    assert filler(tmp_path).communicate()[0] == "half-way\nTrue\n"
    assert filler(tmp_path).communicate() == ("True\n", "")
