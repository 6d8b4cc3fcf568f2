"""What Bazel's repository rules call, so that Bazel and tools/kina install things in the same way.

python3 -m launch python               prints the prefix of the pinned Python
python3 -m launch wheels LOCK TARGET   installs a lock's wheels for that Python
"""

import sys
from pathlib import Path

from launch import locks
from launch.store import SetupError, launch


def main() -> None:
    match sys.argv[1:]:
        case ["python"]:
            print(locks.conda("python"))
        case ["wheels", lock, target]:
            locks.install_wheels(locks.pinned_python(), Path(lock), Path(target))
        case _:
            raise SetupError(__doc__)


launch(main)
