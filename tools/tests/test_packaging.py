"""Each project builds the way pip builds it, from an sdist, and the result holds every file."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = sorted(path.parent.name for path in ROOT.glob("packages/*/src"))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, because a sandbox's files are links, and an sdist would store them as such."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in ["native", "packages"]:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copyfile(file, copy / file.name)
    return copy


def build(kind, project, output):
    script = f"import sys, hatchling.build; print(hatchling.build.build_{kind}(sys.argv[1]))"
    name = subprocess.check_output([sys.executable, "-c", script, output], cwd=project, text=True)
    return output / name.strip()


def unpacked_wheel(project, directory):
    with tarfile.open(build("sdist", project, directory)) as sdist:
        sdist.extractall(directory / "sdist", filter="data")
    [source] = (directory / "sdist").iterdir()
    with zipfile.ZipFile(build("wheel", source, directory)) as wheel:
        wheel.extractall(directory / "site")
    return directory / "site"


def files(*directories):
    found = {path.relative_to(top) for top in directories for path in top.rglob("*") if path.is_file()}
    return {path for path in found if path.suffix != ".so" and not path.parts[0].endswith(".dist-info")}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_builds_alone(checkout, package, tmp_path):
    site = unpacked_wheel(checkout / "packages" / package, tmp_path)
    assert files(site) == files(checkout / "packages" / package / "src")
    assert len(list(site.glob("*/py.typed"))) == 1
    assert len(list(site.glob("*/_native.*.so"))) == (package == "kina-runtime")


def test_the_root_project_gives_a_working_command(checkout, tmp_path):
    site = unpacked_wheel(checkout, tmp_path)
    assert files(site) == files(*checkout.glob("packages/*/src"))
    (tmp_path / "double.kina").write_text("fn main() -> i64 { 21 * 2 }\n")
    script = f"""
import importlib.metadata, kina, kina_runtime._native as native
assert kina.__file__.startswith({str(site)!r}) and native.__file__.startswith({str(site)!r})
command = importlib.metadata.distribution("kina-lang").entry_points["kina"]
raise SystemExit(command.load()())
"""
    path = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    output = subprocess.check_output(
        [sys.executable, "-c", script, "run", "double.kina"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path},
        text=True,
    )
    assert "42" in output
