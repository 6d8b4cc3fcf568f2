"""The wheels that Bazel builds are reproducible, and work in environments that have nothing else."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from install_support import PROGRAM, ROOT, Environment, copy_of_checkout, needs_bazel, wheels

pytestmark = needs_bazel


@pytest.fixture(scope="module")
def compiler(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("compiler"), "kina-cli")


@pytest.fixture(scope="module")
def extension():
    with zipfile.ZipFile(next(ROOT.glob("packages/kina-runtime/*.whl"))) as wheel:
        [name] = (name for name in wheel.namelist() if name.endswith(".so"))
        return wheel.read(name)


def test_the_checker_installs_alone(tmp_path):
    checker = Environment(tmp_path, "kina-types")
    assert checker.distributions() == {"kina-types", "kina-syntax", "kina-smt", "lark", "z3-solver"}
    (tmp_path / "good.kina").write_text(PROGRAM)
    (tmp_path / "bad.kina").write_text(PROGRAM.replace("-> f32[N]", "-> f32[N + 1]"))
    script = "from kina_types import check_file as check; print(check('good.kina').ok, check('bad.kina').ok)"
    assert checker.run("python", "-c", script) == "True False\n"


def test_the_packages_run_an_example(compiler):
    compiler.assert_runs_an_example()


def test_explanations_and_the_lexer_are_installed(compiler):
    assert "where D % H == 0" in compiler.run("kina", "explain", "K2110")
    (compiler.directory / "soft.kina").write_text(PROGRAM)
    assert "Token.Keyword\t'fn'" in compiler.run("pygmentize", "-f", "raw", "soft.kina")


def test_a_built_library_runs_with_the_runtime_alone(compiler, tmp_path):
    (compiler.directory / "soft.kina").write_text(PROGRAM)
    compiler.run("kina", "build", "soft.kina", "-o", "libsoft.so")
    deployment = Environment(tmp_path, "kina-runtime")
    assert deployment.distributions() == {"kina-runtime", "ml-dtypes", "numpy"}
    shutil.move(compiler.directory / "libsoft.so", tmp_path)
    script = "import kina_runtime; print(kina_runtime.load('libsoft.so').main([1.0, 1.0]).tolist())"
    assert deployment.run("python", "-c", script) == "[0.5, 0.5]\n"


def test_the_extension_names_no_place_on_this_machine(extension):
    assert re.findall(rb"kina-tools|execroot|/sandbox/", extension) == []


def test_the_extension_needs_only_an_old_glibc(extension):
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", extension))) <= 17
    assert b"libstdc++.so" not in extension


def test_another_directory_time_umask_and_hash_seed_give_the_same_wheels(extension, tmp_path):
    checkout = copy_of_checkout(tmp_path / "somewhere else")
    for path in checkout.rglob("*"):
        os.utime(path, (10**9, 10**9))
    (tmp_path / "extension").write_bytes(extension)
    environment = {**os.environ, "KINA_NATIVE_MODULE": str(tmp_path / "extension"), "PYTHONHASHSEED": "7"}
    assert len(wheels()) == len(list(ROOT.glob("packages/*/src"))) + 1
    for wheel in wheels():
        script = f"import hatchling.build; hatchling.build.build_wheel({str(tmp_path)!r})"
        project = checkout / wheel.parent.relative_to(ROOT)
        subprocess.run([sys.executable, "-c", script], cwd=project, env=environment, umask=0o077, check=True)
        assert (tmp_path / wheel.name).read_bytes() == wheel.read_bytes(), wheel.name
