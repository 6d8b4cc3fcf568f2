"""Compiles each source to bytecode. The arguments are the sources, and then as many outputs."""

import py_compile
import sys

if __name__ == "__main__":
    paths = sys.argv[1:]
    count = len(paths) // 2
    for source, output in zip(paths[:count], paths[count:], strict=True):
        # By its hash, since a file's time differs between sandboxes.
        py_compile.compile(
            source, output, doraise=True, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH
        )
