"""Macros for the Python packages and their tests."""

load("@gcc//:path.bzl", "BIN")
load("@llvm//:prefix.bzl", TOOLCHAIN = "PREFIX")
load("@rules_python//python:defs.bzl", "py_library", "py_test")
load(":files.bzl", "LEFTOVERS", "all_files")

_VERSION = "0.1.0"

# The names of the pinned tools' directories hold their locks' hashes, so a new pin runs the tests again.
_ENVIRONMENT = {
    "KINA_TOOLCHAIN": TOOLCHAIN,
    "PATH": BIN + ":/usr/local/bin:/usr/bin:/bin",
    "PYTHONNOUSERSITE": "1",
}

def pytest_files(deps = [], data = [], env = {}, tests = "tests/**/test_*.py", exclude = []):
    """A test target for each tests/**/test_*.py, which sees the rest of tests/ and the root's documents."""
    support = native.glob(["tests/**"], exclude = LEFTOVERS)
    for file in native.glob([tests], exclude = exclude):
        py_test(
            name = file.removeprefix("tests/").removesuffix(".py"),
            size = "small",
            srcs = ["//tools/rules:pytest_main.py"],
            main = "//tools/rules:pytest_main.py",
            args = ["%s/%s" % (native.package_name(), file)],
            data = support + data + ["//:conftest.py", "//:documents", "//:pyproject.toml", "@gcc//:lock.txt"],
            env = _ENVIRONMENT | env,
            deps = depset(deps + ["@pypi//pytest"]).to_list(),
        )

def wheel(distribution, srcs, extension = None):
    """The target `wheel`: what hatchling makes of this directory's pyproject.toml."""
    tag = "cp311-cp311-linux_x86_64" if extension else "py3-none-any"
    native.genrule(
        name = "wheel",
        srcs = srcs + ([extension] if extension else []),
        outs = ["%s-%s-%s.whl" % (distribution.replace("-", "_"), _VERSION, tag)],
        cmd = "$(execpath //tools/rules:build_wheel) ./%s $@ $(SRCS)" % native.package_name() +
              (" --extension $(execpath %s)" % extension if extension else ""),
        tools = ["//tools/rules:build_wheel"],
        visibility = ["//visibility:public"],
    )

def _bytecode(sources):
    """The target `bytecode`, which each sandboxed test would otherwise compile again."""
    places = [source.removesuffix(".py").rpartition("/") for source in sources]
    native.genrule(
        name = "bytecode",
        srcs = sources,
        outs = ["%s/__pycache__/%s.cpython-311.pyc" % (folder, stem) for folder, _, stem in places],
        cmd = "$(execpath //tools/rules:byte_compile) $(SRCS) $(OUTS)",
        tools = ["//tools/rules:byte_compile"],
    )

def kina_package(name, deps, data = [], extras = {}, test_deps = [], wheel_srcs = [], extension = None):
    """A package's library, wheel and tests.

    Args:
      name: the distribution's name, which is also the directory's.
      deps: its dependencies, as in its pyproject.toml.
      data: files that it needs besides those in src/.
      extras: the optional dependencies in its pyproject.toml; each extra becomes a target.
      test_deps: what its tests import besides the package, pytest, NumPy and ml_dtypes.
      wheel_srcs: what its build hook reads outside this directory.
      extension: the extension module for its wheel.
    """
    sources = native.glob(["src/**/*.py"])
    _bytecode(sources)
    py_library(
        name = name,
        srcs = sources,
        data = native.glob(["src/**"], exclude = LEFTOVERS + ["src/**/*.py"]) + data + [":bytecode"],
        imports = ["src"],
        visibility = ["//visibility:public"],
        deps = deps,
    )
    for extra, more in extras.items():
        py_library(name = extra, visibility = ["//visibility:public"], deps = [":" + name] + more)
    native.filegroup(
        name = "sources",
        srcs = native.glob(["*.md", "*.py", "pyproject.toml", "src/**"], exclude = LEFTOVERS) + wheel_srcs,
        visibility = ["//:__pkg__"],
    )
    wheel(name, [":sources"], extension)
    pytest_files(
        data = native.glob(["README.md"]),
        deps = [":" + target for target in [name] + extras.keys()] + ["@pypi//ml_dtypes", "@pypi//numpy"] + test_deps,
    )
    all_files()
