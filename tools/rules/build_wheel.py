"""Builds a wheel as a Bazel action, with the same backend and pyproject.toml as pip."""

import argparse
import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import hatchling.build


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("project", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("files", type=Path, nargs="+", help="relative to the root of the repository")
    parser.add_argument("--extension", type=Path, help="kina_runtime._native, already compiled")
    options = parser.parse_args()
    os.environ.pop("SOURCE_DATE_EPOCH", None)
    if options.extension:
        os.environ["KINA_NATIVE_MODULE"] = str(options.extension.absolute())
    with tempfile.TemporaryDirectory() as scratch:
        # A copy has the declared files alone, and none of their permissions.
        for file in set(options.files) - {options.extension}:
            Path(scratch, "tree", file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(scratch, "tree", file))
        with contextlib.chdir(Path(scratch, "tree", options.project)):
            name = hatchling.build.build_wheel(scratch)
        if name != options.output.name:
            raise SystemExit(
                f"hatchling built {name}, but tools/rules/python.bzl expects {options.output.name}"
            )
        shutil.copyfile(Path(scratch, name), options.output)


if __name__ == "__main__":
    main()
