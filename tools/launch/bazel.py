"""tools/bazel: runs the pinned Bazel."""

import os
import sys

from kina_mlir.toolchain.store import SetupError, platform_is_pinned
from launch import locks

ELSEWHERE = """\
the pinned Bazel runs only on Linux on x86-64 with glibc.
Run the same tests and linters with pytest (Python 3.11 or newer), from the repository's root:
    python3 -m venv .venv
    .venv/bin/pip install -r third_party/pypi/development.lock
    .venv/bin/pip install --no-deps --no-build-isolation -e .
    .venv/bin/pytest"""


def main() -> None:
    if not platform_is_pinned():
        raise SetupError(ELSEWHERE)
    prefix = locks.conda("bazel")
    # conda's own wrapper splits arguments at spaces and leaves the JDK to chance.
    program = str(prefix / "bin/bazel-real")
    startup = [f"--output_user_root={prefix}/share/bazel", f"--server_javabase={prefix}/lib/jvm"]
    arguments = sys.argv[1:]
    os.execv(program, [program, *([] if arguments == ["--version"] else startup), *arguments])
