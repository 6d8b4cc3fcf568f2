"""Macros for the Python packages and their tests."""

load("@rules_python//python:defs.bzl", "py_library", "py_test")
load(":files.bzl", "LEFTOVERS", "all_files")

def pytest_files(deps = [], data = []):
    """A test target for each tests/**/test_*.py, which sees the rest of tests/ and the root's documents."""
    support = native.glob(["tests/**"], exclude = LEFTOVERS)
    for file in native.glob(["tests/**/test_*.py"]):
        py_test(
            name = file.removeprefix("tests/").removesuffix(".py"),
            size = "small",
            srcs = ["//tools/rules:pytest_main.py"],
            main = "//tools/rules:pytest_main.py",
            args = ["%s/%s" % (native.package_name(), file)],
            data = support + data + ["//:conftest.py", "//:documents", "//:pyproject.toml"],
            env = {"PYTHONNOUSERSITE": "1"},
            deps = depset(deps + ["@pypi//pytest"]).to_list(),
        )

def kina_package(name, deps, data = [], extras = {}, test_deps = []):
    """A package's library and tests.

    Args:
      name: the distribution's name, which is also the directory's.
      deps: its dependencies, as in its pyproject.toml.
      data: built files that belong in src/.
      extras: the optional dependencies in its pyproject.toml; each extra becomes a target.
      test_deps: what its tests import besides the package, pytest, NumPy and ml_dtypes.
    """
    py_library(
        name = name,
        srcs = native.glob(["src/**/*.py"]),
        data = native.glob(["src/**"], exclude = LEFTOVERS + ["src/**/*.py"]) + data,
        imports = ["src"],
        visibility = ["//visibility:public"],
        deps = deps,
    )
    for extra, more in extras.items():
        py_library(name = extra, visibility = ["//visibility:public"], deps = [":" + name] + more)
    pytest_files(
        data = native.glob(["README.md"]),
        deps = [":" + target for target in [name] + extras.keys()] + ["@pypi//ml_dtypes", "@pypi//numpy"] + test_deps,
    )
    all_files()
