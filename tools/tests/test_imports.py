"""Imports point one way, and every list of dependencies says what the code really imports."""

import ast
import re
import sys
import tomllib
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = sorted(path.parent.name for path in ROOT.glob("packages/*/src"))

# All the packages that each one may reach, directly or through others.
CHECKER = {"kina-smt", "kina-syntax", "kina-types"}
MAY_REACH = {
    "kina-smt": set(),
    "kina-syntax": set(),
    "kina-types": CHECKER,
    "kina-ad": CHECKER,
    "kina-shard": CHECKER,
    "kina-sparse": CHECKER,
    "kina-hw": CHECKER,
    "kina-mlir": {*CHECKER, "kina-hw", "kina-mlir"},
    "kina-runtime": set(),
    "kina-cli": set(PACKAGES),
}

# The modules that need an extra: nothing else in their package may import them.
EXTRAS = {"kina_types.interpreter": ("kina-types", "interpreter")}

# What only `kina_runtime.devices.mpi` loads, on first use. No package requires it.
MPI = {"mpi4py", "mpich"}

# What each extra of kina-runtime adds. It loads SciPy only to make a sparse array, and PyTorch for a GPU.
OPTIONAL = {"gpu": {"torch", "triton"}, "mpi": MPI, "sparse": {"scipy"}}
UNREQUIRED = set().union(*OPTIONAL.values())

# The distributions whose names are not their modules'.
DISTRIBUTIONS = {"kina": "kina-cli", "rattler": "py-rattler", "z3": "z3-solver"}


def imported_modules(text, package):
    """The modules that source text may import: at the top, in functions, for types, or by a literal name."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                base = [
                    *(package[: len(package) - level + 1] if level else ()),
                    *([module] if module else ()),
                ]
                yield from (".".join([*base, alias.name]) for alias in names)
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name


def distribution(module):
    """The requirement that gives `module`, such as `numpy` or `kina-types[interpreter]`."""
    for prefix, (package, extra) in EXTRAS.items():
        if f"{module}.".startswith(f"{prefix}."):
            return f"{package}[{extra}]"
    top = module.partition(".")[0]
    return DISTRIBUTIONS.get(top, top.replace("_", "-"))


@cache
def import_graph():
    """For each package and each extra, the requirements that its modules import."""
    graph = {}
    for source in ROOT.glob("packages/*/src"):
        for file in source.rglob("*.py"):
            parts = file.relative_to(source).with_suffix("").parts
            graph.setdefault(distribution(".".join(parts)), set()).update(
                distribution(module)
                for module in imported_modules(file.read_text(encoding="utf-8"), parts[:-1])
                if module.partition(".")[0] not in sys.stdlib_module_names
            )
    return {owner: imports - {owner} - UNREQUIRED for owner, imports in graph.items()}


def reachable(graph, start):
    found, waiting = set(), [start]
    while waiting:
        fresh = graph.get(waiting.pop(), set()) - found
        found |= fresh
        waiting += fresh
    return found


def without_extra(requirement):
    return requirement.partition("[")[0]


def names(requirements):
    return {re.match(r"[\w\[\]-]+", requirement)[0] for requirement in requirements}


def pyproject(directory):
    return tomllib.loads((directory / "pyproject.toml").read_text())


def project(package):
    return pyproject(ROOT / "packages" / package)["project"]


def requirements(package):
    extras = project(package).get("optional-dependencies", {})
    listed = [*project(package)["dependencies"], *(item for extra in extras.values() for item in extra)]
    return [item for item in listed if not names([item]) & UNREQUIRED]


def test_every_way_to_import_is_seen():
    text = """
import a.b, c
from d import e
from . import f
from ..g import h
def later():
    import i
    importlib.import_module("j")
"""
    assert set(imported_modules(text, ("p", "q"))) == {"a.b", "c", "d.e", "p.q.f", "p.g.h", "i", "j"}


def test_reach_goes_through_other_packages():
    assert reachable({"a": {"b"}, "b": {"c"}, "c": {"b"}, "d": {"a"}}, "a") == {"b", "c"}


@pytest.mark.parametrize("owner", sorted(import_graph()))
def test_imports_point_one_way(owner):
    reached = {without_extra(name) for name in reachable(import_graph(), owner)}
    assert reached & set(PACKAGES) <= MAY_REACH[without_extra(owner)]


def test_the_checker_needs_only_a_parser_and_a_solver():
    assert reachable(import_graph(), "kina-types") == {"kina-smt", "kina-syntax", "lark", "z3-solver"}


@pytest.mark.parametrize("package", PACKAGES)
def test_pyproject_lists_what_is_imported(package):
    graph = import_graph()
    implied = {without_extra(name) for name in graph[package] if "[" in name}
    assert names(project(package)["dependencies"]) == graph[package] - implied
    for extra, listed in project(package).get("optional-dependencies", {}).items():
        needed = OPTIONAL.get(extra) or graph[f"{package}[{extra}]"] - graph[package] - {package}
        assert names(listed) == needed


def test_only_its_own_package_imports_mpi():
    files = [
        file
        for file in ROOT.glob("packages/*/src/**/*.py")
        if "import mpi4py" in (text := file.read_text("utf-8")) or "from mpi4py" in text
    ]
    assert {file.parent.parts[-3:] for file in files} == {("kina_runtime", "devices", "mpi")}
    assert (
        pyproject(ROOT)["project"]["optional-dependencies"]["mpi"]
        == project("kina-runtime")["optional-dependencies"]["mpi"]
    )


@pytest.mark.parametrize("package", PACKAGES)
def test_build_file_lists_what_pyproject_does(package):
    def label(name):
        if name.startswith("kina-"):
            return "//packages/" + name.replace("[", ":").removesuffix("]")
        return "@pypi//" + name.replace("-", "_")

    [call] = (
        node
        for node in ast.walk(ast.parse((ROOT / "packages" / package / "BUILD.bazel").read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "kina_package"
    )
    [deps] = (ast.literal_eval(keyword.value) for keyword in call.keywords if keyword.arg == "deps")
    assert set(deps) == set(map(label, names(project(package)["dependencies"])))


@pytest.mark.parametrize("package", PACKAGES)
def test_siblings_are_pinned_to_their_versions(package):
    assert project(package)["version"] == pyproject(ROOT)["project"]["version"]
    for requirement in requirements(package):
        [name] = names([requirement])
        if name.startswith("kina"):  # The name `kina` on PyPI is not ours, and is no package here.
            assert requirement == f"{name}=={project(without_extra(name))['version']}"


def test_the_root_project_needs_what_the_packages_need():
    needed = {item for package in PACKAGES for item in requirements(package) if not item.startswith("kina-")}
    assert set(pyproject(ROOT)["project"]["dependencies"]) == needed
