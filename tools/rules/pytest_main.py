"""Runs pytest as a Bazel test."""

import os
import sys

import pytest

if __name__ == "__main__":
    os.environ["TMPDIR"] = os.environ["TEST_TMPDIR"]
    # Bazel passes --test_filter in this variable.
    selection = os.environ.get("TESTBRIDGE_TEST_ONLY", "")
    report = os.environ["XML_OUTPUT_FILE"]
    sys.exit(pytest.main(["-c", "pyproject.toml", "-k", selection, f"--junitxml={report}", *sys.argv[1:]]))
