"""What Bazel's repository rules call, so that Bazel and tools/kina install things in the same way.

python3 -m launch conda NAME           installs a lock of third_party/conda and prints its prefix
python3 -m launch toolchain            installs kina-mlir's toolchain and prints its directory
python3 -m launch wheelhouse           downloads the development lock's wheels and prints their directory
python3 -m launch wheels LOCK TARGET   installs some of those wheels
"""

import os
import sys
from pathlib import Path

from kina_mlir import toolchain
from kina_mlir.toolchain.store import SetupError
from launch import locks
from launch.steps import launch


def main() -> None:
    match sys.argv[1:]:
        case ["conda", name]:
            print(locks.conda(name))
        case ["toolchain"]:
            os.environ.pop(
                toolchain.VARIABLE, None
            )  # The tests run on the pins, whatever the user's shell says.
            try:
                print(toolchain.install(locks.rattler))
            except toolchain.ToolchainError as error:
                raise SetupError(error.message) from None
        case ["wheelhouse"]:
            print(locks.wheelhouse())
        case ["wheels", lock, target]:
            options = ["--no-index", f"--find-links={locks.wheelhouse()}", f"--target={target}"]
            locks.run_pip(locks.pinned_python(), "install", Path(lock), *options)
            locks.restore_libraries(Path(target))
        case _:
            raise SetupError(__doc__)


launch(main)
