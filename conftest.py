"""What every test can rely on, under Bazel and under plain pytest alike."""

import sys
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config: pytest.Config) -> None:
    # A package's tests import their shared code by its module name.
    sys.path.extend(map(str, sorted(config.rootpath.glob("packages/*/tests"))))

    # Tests neither see nor fill the user's caches, even with code that runs during collection.
    caches = tempfile.TemporaryDirectory(prefix="kina-test-")
    environment = pytest.MonkeyPatch()
    environment.setenv("KINA_CACHE_DIR", str(Path(caches.name, "kina")))
    environment.setenv("XDG_CACHE_HOME", caches.name)
    config.add_cleanup(caches.cleanup)
    config.add_cleanup(environment.undo)
