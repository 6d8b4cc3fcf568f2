"""The kernels that run under Triton's interpreter also compile, with no GPU present.

Triton cannot compile in a process where it interprets, so this runs the command in another.
"""

import json
import re
import subprocess
from itertools import cycle

import pytest
import random_programs
from cli_support import ROOT, python
from kernel_support import EXAMPLE, LAUNCHED, OTHERS
from triton_support import PROGRAMS, SEEDS

from kina.cli import main

_EMIT = """
import contextlib, io, json, sys, triton
from kina import gpu
from kina.cli import main
plain, load, texts = triton.compiler.ASTSource, gpu.load, []

def source(function, types, constants, aligned):
    if sizes == "ones":  # A launch makes a constant of each size that is 1.
        constants = constants | {name: 1 for name in types if types[name] == "i32"}
    if sizes == "wide":
        constants = constants | {"INDEX": triton.language.int64}
    return plain(function, types | dict.fromkeys(constants, "constexpr"), constants, {} if sizes else aligned)

triton.compiler.ASTSource, gpu.load = source, lambda text: texts.append(text) or load(text)
for line in sys.stdin:
    gpu._LARGE, sizes, *words = json.loads(line)
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        status = main(["emit", "ptx", *words])
    print(json.dumps([status, out.getvalue(), texts[-1:]]), flush=True)
"""
# Triton's own launcher, as far as it goes without a GPU: it binds the arguments and options, and compiles.
_LAUNCH = """
import sys, triton
from types import SimpleNamespace as Fake
from kina_runtime.gpu.device import load
gpu = triton.backends.compiler.GPUTarget("cuda", 80, 32)
triton.runtime.driver.set_active(
    Fake(get_current_device=int, get_current_stream=int, get_current_target=lambda: gpu)
)

def empty(element, count):
    return Fake(count=count, dtype="float32", data_ptr=lambda: 4)

def launch(kernel, grid, arguments, choices, rewritten):
    compiled = kernel.warmup(*arguments, grid=grid(choices[-1]), debug=True, **choices[-1])
    print(choices[-1]["INDEX"], "assertfail" in compiled.asm["ptx"])

module = load(sys.stdin.read())
for H, S, N, E in [(1, 1, 1, 1), (1 << 26, 3, 5, 7)]:
    buffers = [empty("f32", H * rows * E) for rows in (S, N, N)]
    module.run(Fake(empty=empty, launch=launch), {"H": H, "S": S, "N": N, "E": E}, buffers)
"""
_QUICK = {"TRITON_INTERPRET": "0", "DISABLE_PTXAS_OPT": "1", "TRITON_DISABLE_LINE_INFO": "1"}
# The others have tests of their own here, or only kernels like these.
FUNCTIONS = re.findall(
    r"^fn (?!transformer|product|attend\[|shared)(\w+)", PROGRAMS.read_text(), re.MULTILINE
)
CHOICES = {"listed": ["E=3"], "attend_back": ["T=bf16"]}
GPUS = ["sm_80", "sm_90"]
each_gpu = pytest.mark.parametrize("target", GPUS)


def in_turn(cases):
    """Each case for one GPU, since compiling is dear and the two get the same kernels."""
    return pytest.mark.parametrize(("case", "target"), list(zip(cases, cycle(GPUS))))


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    environment = {"TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton")), **_QUICK}
    with python("-c", _EMIT, env=environment, stdin=subprocess.PIPE) as process:

        def compiled(target, *words, size=16, sizes=""):
            """Large tiles of f32 take seconds to compile."""
            request = [size, sizes, *map(str, words), "--target", target]
            print(json.dumps(request), file=process.stdin, flush=True)
            status, text, sources = json.loads(process.stdout.readline())
            assert status == 0, text
            launched = set(re.findall(r"launch\(device, (\w+), \[", sources[0]))
            assert set(re.findall(r"\.entry (\w+)", text)) == launched
            assert text.count(f".target {target}") >= len(launched)
            return text

        yield compiled


@each_gpu
def test_the_transformer_and_its_gradient_compile(ptx, target):
    assert "tf32" not in ptx(target, PROGRAMS, "transformer")


@in_turn(FUNCTIONS)
def test_every_other_program_compiles(ptx, case, target):
    assert "tf32" not in ptx(target, PROGRAMS, case, *CHOICES.get(case, []))


@in_turn(LAUNCHED)
def test_a_handwritten_kernel_is_one_launch(ptx, case, target):
    assert ptx(target, OTHERS, *case.split()).count(".entry handwritten") == 1


@pytest.mark.parametrize(
    ("words", "target", "instruction"),
    [
        ("mma_matmul", "sm_80", "mma.sync"),
        ("mma_matmul", "sm_90", "wgmma"),
        ("flash_attention T=bf16", "sm_90", "wgmma"),
    ],
)
def test_handwritten_kernels_use_tensor_cores(ptx, words, target, instruction):
    text = ptx(target, EXAMPLE, *words.split())
    assert re.findall(r"\.entry (\w+)", text) == ["handwritten0"]
    assert instruction in text


@each_gpu
@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_compile(ptx, seed, target, tmp_path):
    (tmp_path / "random.kina").write_text(random_programs.generate(seed).source)
    ptx(target, tmp_path / "random.kina", "main")


def test_gpt2_compiles(ptx):
    assert ".entry attention" in ptx("sm_90", ROOT / "examples/gpt2.kina", "forward")


@pytest.mark.parametrize(("target", "instruction"), [("sm_80", "mma.sync"), ("sm_90", "wgmma")])
@pytest.mark.parametrize("function", ["product", "attend"])
def test_bf16_is_multiplied_on_tensor_cores(ptx, function, target, instruction):
    kernels = ptx(target, PROGRAMS, function, "T=bf16", size=4096).split(".entry ")
    products = [kernel for kernel in kernels if kernel.startswith(("product", "attention"))]
    assert products
    for kernel in products:
        assert re.search(f"{instruction}.*bf16", kernel)
        assert "cp.async" in kernel  # The loads are pipelined.


@in_turn(["T=f64", "T=f16"])
def test_other_element_types_compile(ptx, case, target):
    ptx(target, PROGRAMS, "product", case)


@pytest.mark.parametrize("sizes", ["ones", "wide"])
@pytest.mark.parametrize("function", ["rearrange", "long"])
def test_sizes_of_one_and_of_64_bits_compile(ptx, function, sizes):
    ptx("sm_80", PROGRAMS, function, sizes=sizes)


def test_the_launcher_takes_sizes_of_one_and_of_64_bits_and_lets_integers_wrap(tmp_path, capsys):
    assert main(["emit", "triton", str(PROGRAMS), "attend"]) == 0
    process = python("-c", _LAUNCH, env={"TRITON_CACHE_DIR": str(tmp_path), **_QUICK}, stdin=subprocess.PIPE)
    out, errors = process.communicate(capsys.readouterr().out)
    assert out.splitlines() == ["int32 False", "int64 False"], errors


def test_tiles_that_triton_rounds_beyond_shared_memory_are_refused(ptx):
    with pytest.raises(AssertionError, match="K8230.*bytes of shared memory, and sm_80 has 166,912"):
        ptx("sm_80", EXAMPLE, "mma_matmul", "TM=128", "TK=272", "TN=128")


def test_without_triton_there_is_source_but_no_ptx():
    script = (
        "import sys; sys.modules['triton'] = None; from kina.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    assert "@triton.jit" in python("-c", script, "emit", "triton", PROGRAMS, "product").communicate()[0]
    assert "K8210" in python("-c", script, "emit", "ptx", PROGRAMS, "product").communicate()[1]
