"""What every test can rely on, under Bazel and under plain pytest alike."""

import importlib.util
import sys
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config: pytest.Config) -> None:
    # A package's tests import their shared code by its module name.
    sys.path.extend(map(str, sorted(config.rootpath.glob("packages/*/tests"))))
    sys.path.append(str(config.rootpath / "tools/tests"))
    sys.path.append(str(config.rootpath / "verification/tests"))

    environment = pytest.MonkeyPatch()
    if importlib.util.find_spec("kina_mlir"):
        from kina_mlir import toolchain

        environment.setenv(toolchain.VARIABLE, str(toolchain.directory()))

    # But for the toolchain, tests neither see nor fill the user's caches, even during collection.
    caches = tempfile.TemporaryDirectory(prefix="kina-test-")
    environment.setenv("KINA_CACHE_DIR", str(Path(caches.name, "kina")))
    environment.setenv("XDG_CACHE_HOME", caches.name)
    config.add_cleanup(caches.cleanup)
    config.add_cleanup(environment.undo)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("toolchain"):
        from kina_mlir.toolchain.store import platform_is_pinned

        if not platform_is_pinned():
            pytest.skip("the pinned MLIR and LLVM tools exist only for linux-64")
