"""Locks are hashed, name no host, and agree with what they were made from."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PYPI = sorted(ROOT.glob("third_party/pypi/*.lock"))
CONDA = sorted([*ROOT.glob("third_party/conda/*.lock"), *ROOT.glob("packages/**/locks/*.lock")])


def entries(path):
    lines = (line.strip() for line in path.read_text().replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def pins(name):
    return dict(entry.split()[0].split("==") for entry in entries(ROOT / f"third_party/pypi/{name}.lock"))


def assert_locked(requirements, name):
    for requirement in map(Requirement, requirements):
        assert pins(name)[requirement.name] in requirement.specifier


@pytest.mark.parametrize("lock", PYPI + CONDA, ids=lambda lock: lock.name)
def test_every_entry_is_a_version_and_hashes(lock):
    pypi = r"[\w-]+==[\w.]+( ; [^/]+?)?( +--hash=sha256:[0-9a-f]{64})+"
    conda = r"[\w.-]+==\S+ \S+ (linux-64|noarch) [0-9a-f]{64}"
    assert entries(lock)
    assert [
        entry for entry in entries(lock) if not re.fullmatch(pypi if lock in PYPI else conda, entry)
    ] == []
    assert "://" not in lock.read_text()


@pytest.mark.parametrize("lock", PYPI, ids=lambda lock: lock.name)
def test_lock_has_what_its_input_asks_for(lock):
    assert_locked(entries(lock.with_suffix(".in")), lock.stem)


def test_locks_have_what_the_project_asks_for():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert_locked(pyproject["project"]["dependencies"], "runtime")
    assert_locked(pyproject["build-system"]["requires"], "development")


def test_tests_run_on_the_versions_that_tools_kina_installs():
    assert pins("runtime").items() <= pins("development").items()
