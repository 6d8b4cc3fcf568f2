"""Every kernel that test_triton.py runs compiles for each GPU, with no GPU present.

Triton cannot compile in a process where it interprets, so this runs the command in another.
"""

import json
import re
import subprocess

import pytest
import random_programs
from cli_support import ROOT, python
from triton_support import PROGRAMS, SEEDS

_EMIT = """
import contextlib, io, json, sys, triton
from kina import gpu
from kina.cli import main
plain = triton.compiler.ASTSource

def source(function, types, constants, aligned):
    if sizes == "ones":  # A launch makes a constant of each size that is 1.
        constants = constants | {name: 1 for name in types if types[name] == "i32"}
    if sizes == "wide":
        constants = constants | {"INDEX": triton.language.int64}
    return plain(function, types | dict.fromkeys(constants, "constexpr"), constants, {} if sizes else aligned)

triton.compiler.ASTSource = source
for line in sys.stdin:
    gpu._LARGE, sizes, *words = json.loads(line)
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        status = main(["emit", *words])
    print(json.dumps([status, out.getvalue()]), flush=True)
"""
FUNCTIONS = re.findall(r"^fn (\w+)", PROGRAMS.read_text(), re.MULTILINE)
each_gpu = pytest.mark.parametrize("target", ["sm_80", "sm_90"])


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    environment = {"TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton")), "TRITON_INTERPRET": "0"}
    with python("-c", _EMIT, env=environment, stdin=subprocess.PIPE) as process:

        def emit(size, sizes, *words):
            print(json.dumps([size, sizes, *map(str, words)]), file=process.stdin, flush=True)
            status, text = json.loads(process.stdout.readline())
            assert status == 0, text
            return text

        def compiled(target, *words, size=16, sizes=""):
            """Large tiles of f32 take seconds to compile."""
            text, source = (emit(size, sizes, form, *words, "--target", target) for form in ("ptx", "triton"))
            launched = set(re.findall(r"launch\(device, (\w+), \[", source))
            assert set(re.findall(r"\.entry (\w+)", text)) == launched
            assert text.count(f".target {target}") >= len(launched)
            return text

        yield compiled


@each_gpu
@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_kernel_compiles(ptx, function, target):
    assert "tf32" not in ptx(target, PROGRAMS, function, *(["E=3"] if function == "listed" else []))


@each_gpu
@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_compile(ptx, seed, target, tmp_path):
    (tmp_path / "random.kina").write_text(random_programs.generate(seed).source)
    ptx(target, tmp_path / "random.kina", "main")


@each_gpu
def test_gpt2_compiles(ptx, target):
    assert ".entry attention" in ptx(target, ROOT / "examples/gpt2.kina", "forward")


@pytest.mark.parametrize(("target", "instruction"), [("sm_80", "mma.sync"), ("sm_90", "wgmma")])
@pytest.mark.parametrize("function", ["product", "attend"])
def test_bf16_is_multiplied_on_tensor_cores(ptx, function, target, instruction):
    kernels = ptx(target, PROGRAMS, function, "T=bf16", size=4096).split(".entry ")
    products = [kernel for kernel in kernels if kernel.startswith(("product", "attention"))]
    assert products
    for kernel in products:
        assert re.search(f"{instruction}.*bf16", kernel)
        assert "cp.async" in kernel  # The loads are pipelined.


@each_gpu
@pytest.mark.parametrize("words", ["product T=f16", "product T=f64", "attend_back T=bf16"])
def test_other_element_types_compile(ptx, words, target):
    ptx(target, PROGRAMS, *words.split())


@pytest.mark.parametrize("sizes", ["ones", "wide"])
@pytest.mark.parametrize("function", ["rearrange", "attend", "long"])
def test_sizes_of_one_and_of_64_bits_compile(ptx, function, sizes):
    ptx("sm_80", PROGRAMS, function, sizes=sizes)


def test_without_triton_there_is_source_but_no_ptx():
    script = (
        "import sys; sys.modules['triton'] = None; from kina.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    assert "@triton.jit" in python("-c", script, "emit", "triton", PROGRAMS, "product").communicate()[0]
    assert "K8210" in python("-c", script, "emit", "ptx", PROGRAMS, "product").communicate()[1]
