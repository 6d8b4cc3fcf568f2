"""Runs the steps of a setup, and reports their failures."""

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from kina_mlir.toolchain.store import SetupError

Command = Sequence[str | Path]


def run(command: Command, environment: Mapping[str, str] | None = None) -> str:
    """Runs one step of a setup and returns its output. Its errors are shown only if it fails."""
    result = subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        close_fds=False,
    )
    if result.returncode:
        raise SetupError(
            f"this command failed: {' '.join(map(str, command))}\n{(result.stdout + result.stderr).strip()}"
        )
    return result.stdout


def launch(main: Callable[[], None]) -> NoReturn:
    """Runs a tool, turning the failures that a user can cause into messages."""
    try:
        main()
    except (SetupError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
