"""Repositories for the locks: @python, @gcc, @lean, @llvm, @wheelhouse, and @pypi//NAME for each wheel."""

# Targets besides the Python library, for the wheels that have C++ in them.
_CC_BUILD = {"nanobind": Label("//third_party:nanobind.BUILD")}

_TOOLCHAIN_LOCK = "//packages/kina-mlir:src/kina_mlir/toolchain/locks/%s.linux-64.lock"

_WHEEL_BUILD = """
load("@rules_python//python:defs.bzl", "py_library")

py_library(
    name = "lib",
    data = glob(["site/**"], exclude = ["**/* *", "site/*.dist-info/RECORD"], allow_empty = True),
    imports = ["site"],
    deps = %r,
)
"""

def _launch(rctx, *arguments):
    """Runs tools/launch, which does the installing."""
    tools = rctx.workspace_root.get_child("tools")
    command = ["python3", "-m", "launch"] + list(arguments)
    result = rctx.execute(command, environment = {"PYTHONPATH": str(tools)}, timeout = 1800)
    if result.return_code:
        fail(result.stderr)
    return result.stdout.strip()

def _install(rctx):
    """Fills a directory of the user's cache, which appears as env/ and as PREFIX in prefix.bzl."""
    rctx.file("lock.txt", "".join([rctx.read(lock) for lock in rctx.attr.locks]))
    build = rctx.read(rctx.attr.build) if rctx.attr.build else ""
    prefix = _launch(rctx, *rctx.attr.command)
    rctx.watch(prefix + "/.complete")  # Install it again if the user has removed it.
    rctx.symlink(prefix, "env")
    rctx.file("prefix.bzl", "PREFIX = %r\n" % prefix)
    rctx.file("BUILD.bazel", build)
    return prefix

_INSTALL_ATTRS = {"build": attr.label(), "command": attr.string_list(), "locks": attr.label_list()}

def _cached_repository(rctx):
    _install(rctx)

cached_repository = repository_rule(_cached_repository, attrs = _INSTALL_ATTRS)

def _gcc_repository(rctx):
    prefix = _install(rctx)
    [release] = rctx.path(prefix + "/lib/gcc/x86_64-conda-linux-gnu").readdir()

    # conda has gcc write the prefix into all that it links, as a place to look for libraries.
    rctx.file("relocatable.specs", rctx.read(release.get_child("specs")).replace("-rpath " + prefix, "-L" + prefix))

    # For the tests that compile something themselves.
    for name in ["cc", "c++"]:
        rctx.symlink("%s/bin/x86_64-conda-linux-gnu-%s" % (prefix, name), "bin/" + name)
    rctx.file("path.bzl", "BIN = %r\n" % str(rctx.path("bin")))

gcc_repository = repository_rule(_gcc_repository, attrs = _INSTALL_ATTRS)

def _wheel_repository(rctx):
    rctx.read(rctx.attr.python)  # Install again when the interpreter's lock changes.
    rctx.file("requirement.txt", rctx.attr.requirement)

    # pip also compiles the bytecode, which a sandboxed test could not keep for the next one.
    # A wheel's programs and shared libraries go in site/bin and site/lib.
    _launch(rctx, "wheels", "requirement.txt", "site")
    package = '\npackage(default_visibility = ["//visibility:public"])\n'
    rctx.file("BUILD.bazel", package + _WHEEL_BUILD % rctx.attr.deps + rctx.attr.cc_build)

wheel_repository = repository_rule(_wheel_repository, attrs = {
    "cc_build": attr.string(),
    "deps": attr.string_list(),
    "python": attr.label(),
    "requirement": attr.string(),
})

def _hub_repository(rctx):
    for name in rctx.attr.names:
        targets = {name: "lib", "cc": "cc"} if name in _CC_BUILD else {name: "lib"}
        rctx.file(name + "/BUILD.bazel", "".join([
            "alias(name = %r, actual = '@pypi_%s//:%s', visibility = ['//visibility:public'])\n" % (alias, name, actual)
            for alias, actual in targets.items()
        ]))

hub_repository = repository_rule(_hub_repository, attrs = {"names": attr.string_list()})

def _parse(lock):
    """Each package's requirement and dependencies, from a lock that tools/relock wrote."""
    pins, deps, name = {}, {}, None
    for line in lock.replace("\\\n", " ").splitlines():
        pin, _, via = line.partition("# via ")
        if "==" in pin:
            name = pin.partition("==")[0].replace("-", "_")
            pins[name] = pin
        for parent in via.split(", "):
            deps.setdefault(parent.replace("-", "_"), []).append(name)
    return pins, deps

def _third_party(mctx):
    python = Label("//third_party:conda/python.linux-64.lock")
    development = Label("//third_party:pypi/development.lock")
    cached_repository(
        name = "python",
        build = Label("//third_party:python.BUILD"),
        command = ["conda", "python"],
        locks = [python],
    )
    gcc_repository(
        name = "gcc",
        build = Label("//third_party:gcc.BUILD"),
        command = ["conda", "gcc"],
        locks = [Label("//third_party:conda/gcc.linux-64.lock")],
    )
    cached_repository(
        name = "lean",
        build = Label("//third_party:lean.BUILD"),
        command = ["conda", "lean"],
        locks = [Label("//third_party:conda/lean.linux-64.lock")],
    )
    cached_repository(
        name = "llvm",
        command = ["toolchain"],
        locks = [Label(_TOOLCHAIN_LOCK % prefix) for prefix in ["mlir", "llvm"]],
    )
    cached_repository(name = "wheelhouse", command = ["wheelhouse"], locks = [python, development])
    pins, deps = _parse(mctx.read(development))
    for name, pin in pins.items():
        wheel_repository(
            name = "pypi_" + name,
            cc_build = mctx.read(_CC_BUILD[name]) if name in _CC_BUILD else "",
            deps = ["@pypi_%s//:lib" % dependency for dependency in deps.get(name, [])],
            python = "@python//:lock.txt",
            requirement = pin,
        )
    hub_repository(name = "pypi", names = pins.keys())

third_party = module_extension(_third_party)
