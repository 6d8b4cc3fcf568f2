"""Machine code has the instructions of its target and no others, whatever the machine that builds it."""

import re
import shutil
import subprocess

import pytest

from kina.checking import check
from kina.cli import main
from kina.pipeline import Job
from kina.program import accept
from kina_ad import Specialisation

SOURCE = """
import std.nn { conv2d, gelu_tanh, layer_norm, softmax }

fn main[M, K, N](a: f32[M, K], b: bf16[K, N], at: Index[M][N], image: f32[1, 4, 8, 8], w: f32[4, 4, 3, 3]) {
  let (loss, slope) = value_and_grad(fn(x) { sum(softmax(gelu_tanh(x @ f32(b)))[at] ** 2) })(a)
  let rows = layer_norm(a, sum(a, axis = 0), sum(slope, axis = 0))
  let whole = i64(rows) * i64(a) + 3
  (loss, f16(rows), bf16(sin(f64(whole))), select(a > 0, u8(whole), 1), cumsum(a), conv2d(image, w))
}
"""
ELF_AARCH64 = 183

needs_objdump = pytest.mark.skipif(not shutil.which("objdump"), reason="binutils is not installed")
ways = pytest.mark.parametrize("way", ["jit", pytest.param("build", marks=pytest.mark.toolchain)])


def compiled(directory, way, target):
    output = directory / "m.so"
    if way == "jit":
        output.write_bytes(Job(accept(check(SOURCE)), "main", Specialisation(), target).after("compile"))
    else:
        (directory / "m.kina").write_text(SOURCE)
        assert main(["build", str(directory / "m.kina"), "-o", str(output), "--target", target]) == 0
    return output


@needs_objdump
@ways
@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_only_v4_has_avx512(tmp_path, way, target):
    command = ["objdump", "--disassemble", "--wide", compiled(tmp_path, way, target)]
    done = subprocess.run(command, capture_output=True, text=True)
    if "architecture UNKNOWN" in done.stderr:
        pytest.skip("this objdump does not read x86-64")
    # Every AVX-512 instruction has the EVEX prefix, 62, or works on a mask register.
    found = re.findall(r"(?m)^ *\w+:\t(?:(?:6[457] )*62 |.*%k[0-7]\b).*", done.stdout)
    assert done.stdout.count("vfmadd") > 100
    assert len(found) > 100 if target == "x86-64-v4" else not found


@ways
def test_aarch64_compiles(tmp_path, way):
    image = compiled(tmp_path, way, "aarch64").read_bytes()
    assert int.from_bytes(image[18:20], "little") == ELF_AARCH64
