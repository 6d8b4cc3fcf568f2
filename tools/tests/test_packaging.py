"""Each project builds the way pip builds it, from an sdist, and the result holds every file."""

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


def expected_files(checkout, package):
    expected = files(checkout / "packages" / package / "src")
    if package == "kina-mlir":
        native = (
            path for path in files(checkout / "native") if path.parts[0] in {"core", "include", "library"}
        )
        expected |= {"kina_mlir/library/native" / path for path in native}
    return expected


def has_notices(site):
    text = "".join(path.read_text() for path in site.glob("*.dist-info/*/THIRD_PARTY_NOTICES.txt"))
    return "Wenzel Jakob" in text and "Thibaut Goetghebuer-Planchon" in text


@pytest.fixture(autouse=True)
def nothing_is_compiled(monkeypatch, tmp_path):
    """test_install_git.py has pip compile the extension, which takes most of a minute."""
    (tmp_path / "compiled").touch()
    monkeypatch.setenv("KINA_NATIVE_MODULE", str(tmp_path / "compiled"))


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_builds_alone(checkout, package, tmp_path):
    site = unpacked_wheel(checkout / "packages" / package, tmp_path)
    assert files(site) == expected_files(checkout, package)
    assert len(list(site.glob("*/py.typed"))) == 1
    assert len(list(site.glob("*/_native.*.so"))) == (package == "kina-runtime")
    assert has_notices(site) == (package == "kina-runtime")


def test_the_runtimes_sdist_has_the_sources_of_its_extension(checkout, tmp_path):
    with tarfile.open(build("sdist", checkout / "packages/kina-runtime", tmp_path)) as sdist:
        held = {Path(*Path(name).parts[1:]) for name in sdist.getnames()}
    assert {"native" / path for path in files(checkout / "native")} <= held


def test_the_root_project_holds_every_package(checkout, tmp_path):
    site = unpacked_wheel(checkout, tmp_path)
    assert files(site) == {path for package in PACKAGES for path in expected_files(checkout, package)}
    assert has_notices(site)
    [points] = site.glob("*.dist-info/entry_points.txt")
    assert "[pygments.lexers]\nkina = " in points.read_text()
