"""Finds or builds the Lean project, and talks to its executable."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]


def tool(name):
    """`lean` or `lake`. Bazel names the pinned one."""
    found = os.environ.get(f"KINA_TEST_{name.upper()}") or shutil.which(name)
    if not found:
        pytest.skip(f"Lean is not installed: `{name}` is not on PATH")
    return Path(found).absolute()


@cache
def build():
    """Lake's build directory, brought up to date."""
    subprocess.run([tool("lake"), "build", "--wfail"], cwd=PROJECT, check=True)
    return PROJECT / ".lake/build"


def executable():
    return Path(os.environ.get("KINA_LEAN") or build() / "bin/kina-lean").absolute()


def ask(command, requests):
    """The line that answers each request, which is the text of one list."""
    done = subprocess.run(
        [executable(), command], input="\n".join(requests), stdout=subprocess.PIPE, text=True, check=True
    )
    answers = done.stdout.splitlines()
    assert len(answers) == len(requests)
    return answers
