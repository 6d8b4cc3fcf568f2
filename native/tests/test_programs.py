"""Runs the C++ tests under plain pytest. Bazel has a cc_test for each instead."""

import subprocess

import native_build
import pytest


@pytest.mark.parametrize("source", native_build.sources("TEST"), ids=lambda source: source.stem)
def test_program_passes(source, tmp_path):
    native_build.build_program(source, tmp_path / source.stem)
    assert subprocess.run([tmp_path / source.stem], cwd=tmp_path, timeout=300).returncode == 0
