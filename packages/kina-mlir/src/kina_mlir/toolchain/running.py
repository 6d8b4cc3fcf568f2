"""Finds a tool, makes sure of its version, and runs it."""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kina_mlir.toolchain import receipt, store
from kina_mlir.toolchain.pins import (
    GLIBC,
    SYSROOTS,
    TOOLS,
    ToolchainError,
    chosen,
    directory,
    remedy,
    require_platform,
)

_LOADER_FAILED = 127
_SHOWN_LINES, _SHOWN_COLUMNS = 30, 400


def locate(tool: str) -> Path:
    """The path of a tool that is present and of the pinned version."""
    require_platform()
    root, pin = directory(), TOOLS[tool]
    path = root / pin.file
    if not _present(path):
        raise ToolchainError("K8120", f"{tool} {pin.version} is not installed in {root}; {remedy()}")
    if not receipt.vouches_for(root, pin.file):
        _check_version(tool, path)
    return path


def sysroot(architecture: str) -> Path:
    """The headers and libraries of glibc for `x86_64` or `aarch64`."""
    require_platform()
    path = directory() / SYSROOTS[architecture]
    if not _present(path / "usr/include"):
        raise ToolchainError(
            "K8120", f"glibc for {architecture} is not installed in {directory()}; {remedy()}"
        )
    return path


def survey() -> list[tuple[str, str, Path]]:
    """The name, version and path of each part. The first that is missing or wrong is an error."""
    tools = [(name, tool.version, locate(name)) for name, tool in TOOLS.items()]
    return [*tools, *((f"glibc {name}", GLIBC, sysroot(name)) for name in SYSROOTS)]


def run(
    tool: str,
    arguments: Sequence[str | os.PathLike[str]],
    stdin: bytes = b"",
    cwd: str | os.PathLike[str] | None = None,
) -> bytes:
    """Runs one of TOOLS and returns its standard output."""
    result = _execute(tool, [locate(tool), *arguments], stdin, cwd)
    if not result.returncode:
        return result.stdout
    if result.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    # Before Kina takes the blame: a library that the tool loads may have been damaged.
    if result.returncode == _LOADER_FAILED or receipt.shows_damage(directory()):
        raise _damaged(tool, _said(result))
    command = shlex.join([tool, *map(str, arguments)])
    raise ToolchainError("K9020", f"`{command}` failed on Kina's output: {_said(result)}")


def _present(path: Path) -> bool:
    """What an installation has left unfinished, or is replacing, does not count."""
    finished = bool(chosen()) or os.access(directory() / store.MARK, os.F_OK)
    return finished and os.access(path, os.F_OK)


def _check_version(tool: str, path: Path) -> None:
    result = _execute(tool, [path, "--version"])
    if result.returncode:
        raise _damaged(tool, _said(result))
    found = re.search(rb"\d+\.\d+\.\d+\w*", result.stdout)
    version = found[0].decode() if found else "unknown"
    if version != TOOLS[tool].version:
        raise ToolchainError(
            "K8130", f"{tool} must be version {TOOLS[tool].version}, but {path} is {version}; {remedy()}"
        )


def _execute(
    tool: str,
    command: Sequence[str | os.PathLike[str]],
    stdin: bytes = b"",
    cwd: str | os.PathLike[str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    # CPATH, LD_LIBRARY_PATH and their like would let the machine change what is built.
    environment = {name: os.environ[name] for name in ["TMPDIR"] if name in os.environ}
    try:
        return subprocess.run(command, input=stdin, cwd=cwd, env=environment, capture_output=True)
    except OSError as error:
        raise _damaged(tool, str(error)) from None


def _damaged(tool: str, reason: str) -> ToolchainError:
    return ToolchainError("K8140", f"{tool} in {directory()} is damaged; {remedy()}\n{reason}")


def _said(result: subprocess.CompletedProcess[bytes]) -> str:
    """How a tool ended, and the start of its complaint, which can quote a whole module."""
    status = result.returncode
    ending = f"exit status {status}" if status > 0 else f"signal {-status} ({signal.strsignal(-status)})"
    lines = result.stderr.decode(errors="replace").splitlines()
    shown = [line[:_SHOWN_COLUMNS] for line in lines[:_SHOWN_LINES]]
    rest = [f"({len(lines) - len(shown)} more lines)"] if len(lines) > len(shown) else []
    return "\n".join([ending, *shown, *rest])
