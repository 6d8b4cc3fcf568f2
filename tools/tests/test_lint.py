"""The linters, over the whole repository."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", ["ruff check", "ruff format --diff", "mypy"])
def test_linter_is_content(command, monkeypatch):
    monkeypatch.setenv("RUFF_NO_CACHE", "true")
    monkeypatch.setenv("MYPY_CACHE_DIR", os.devnull)
    status = subprocess.run([sys.executable, "-m", *command.split()], cwd=ROOT).returncode
    assert status == 0
