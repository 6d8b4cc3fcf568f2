"""tools/kina: runs the `kina` command from this checkout's sources, on locked dependencies."""

import os
import sys
from pathlib import Path

from kina_mlir.toolchain.store import SetupError, entry, platform_is_pinned, provide
from launch import ROOT, locks
from launch.steps import run

NATIVE = ROOT / "native"
RUNTIME = ROOT / "packages/kina-runtime/src/kina_runtime"


def interpreter() -> Path:
    """The pinned Python where there is one, since the machine's may be old or lack its headers."""
    if platform_is_pinned():
        return locks.pinned_python()
    if sys.version_info < (3, 11):
        raise SetupError(f"python3 must be 3.11 or newer on this platform, not {sys.version.split()[0]}")
    return locks.HOST_PYTHON


def native_inputs(native: Path) -> list[Path | str]:
    """The name and the contents of each file that the extension module is built from."""
    files = sorted(
        path
        for path in native.rglob("*")
        if path.suffix in {".cc", ".h", ".py", ".bzl"}
        and path.relative_to(native).parts[0] != "tests"
        and not path.name.startswith(".")
    )
    return [item for path in files for item in (str(path.relative_to(native)), path)]


def extension(python: Path, site: Path) -> Path:
    directory = entry("native", [site.name, *native_inputs(NATIVE)])

    def fill() -> None:
        environment = {**os.environ, "CXX": locks.compiler(), "PYTHONPATH": str(site)}
        run([python, "-s", NATIVE / "native_build.py", directory], environment)

    [module] = provide(directory, "compiling native/", fill).glob("*.so")
    return module


def link(module: Path, package: Path) -> None:
    """Makes `module` part of `package`, in one step, since another run may be importing it."""
    target = package / module.name
    if not (target.is_symlink() and target.readlink() == module):
        fresh = package / f".{os.getpid()}.so"
        fresh.symlink_to(module)
        fresh.replace(target)


def main() -> None:
    python = interpreter()
    site = locks.wheels("runtime", python)
    link(extension(python, site), RUNTIME)
    path = os.pathsep.join(map(str, [*sorted(ROOT.glob("packages/*/src")), site]))
    # -P and -s keep the working directory and the user's own packages off the path.
    command = [str(python), "-P", "-s", "-m", "kina", *sys.argv[1:]]
    os.execve(python, command, {**os.environ, "PYTHONPATH": path})
