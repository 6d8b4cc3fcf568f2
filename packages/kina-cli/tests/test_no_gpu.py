"""Asking for a GPU that cannot be had is an error, and nothing runs on the CPU instead."""

import os
import subprocess
import sys

import pytest

from kina_hw.targets import TargetError, gpu_target

SCRIPT = """
import sys
from types import SimpleNamespace as Fake
from kina.cli import main

def torch(cuda, found=False):
    return Fake(__version__="2.13", version=Fake(cuda=cuda), cuda=Fake(is_available=lambda: found))

triton = Fake(__version__="3.9.0", JITFunction=int, language=Fake(sum=0))
sys.modules.update(triton=triton, torch=None)
sys.modules.update({modules})
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("modules", "mesh", "words"),
    [
        ("triton=None", False, ("K8210", "pip install triton")),
        ("", False, ("K8220", "pip install torch")),
        ("torch=torch(None)", False, ("K8220", "built without CUDA")),
        ("torch=torch('13.0', True)", False, ("K8220", "Triton cannot use it")),
        ("torch=torch('13.0')", True, ("K8220", "CUDA finds none")),
    ],
)
def test_the_error_says_what_is_missing(tmp_path, modules, mesh, words):
    (file := tmp_path / "m.kina").write_text(f"fn main{'[M: Mesh(data)]' * mesh}() {{ print(1) }}")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TRITON_INTERPRET": "0"}
    command = ["run", file, *["M=data:2"] * mesh, "--backend", "triton"]
    script = SCRIPT.format(modules=modules)
    done = subprocess.run(
        [sys.executable, "-c", script, *command], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert all(word in done.stderr for word in words), done.stderr


def test_the_target_of_a_gpu():
    assert [gpu_target(*each).name for each in ((8, 0), (8, 9), (9, 0), (12, 0))] == [
        "sm_80",
        "sm_80",
        "sm_90",
        "sm_80",
    ]
    with pytest.raises(TargetError, match=r"7\.5"):
        gpu_target(7, 5)
