"""The CUDA device with PyTorch's CPU tensors in a GPU's place, and its collectives with gloo in NCCL's.

Each test is a process of its own, because Triton chooses its interpreter when it is imported.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("torch", "triton", "mpi4py"))),
    reason="PyTorch is not in the development lock",
)

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run(tmp_path, *words, launcher=()):
    settings = {"TRITON_INTERPRET": "1", "GLOO_SOCKET_IFNAME": "lo", "UCX_TLS": "self,sm"}
    paths = {"KINA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    command = [*launcher, sys.executable, *map(str, words)]
    done = subprocess.run(
        command, env=os.environ | settings | paths, cwd=ROOT, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_benchmark_rehearses_and_gives_no_time(tmp_path):
    out = run(tmp_path, "-m", "tools.bench.gpu", "--rehearse")
    assert out.count(": correct") == 5
    assert " ms" not in out


def test_calls(tmp_path):
    run(tmp_path, "-m", "pytest", "-q", HERE / "gpu_calls.py")


def test_collectives(tmp_path):
    launcher = (Path(sys.prefix, "bin", "mpiexec.gforker"), "-n", "4")
    assert run(tmp_path, HERE / "gpu_ranks.py", launcher=launcher).count("agreed") == 4
