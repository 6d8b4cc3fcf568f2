"""A disk cache of compiled code that many processes may use at once.

An entry appears by an atomic rename and carries a digest of its key and content, so a reader sees all of it
or nothing. The cache is only ever an aid: what cannot be read is a miss, and what cannot be written is
skipped.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

_HEADER = b"kina-cache 1\n"
_SUFFIX = ".kobj"


def default_directory() -> Path:
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("KINA_CACHE_DIR") or Path(users, "kina"), "objects")


@dataclass(frozen=True, slots=True)
class Cache:
    """Beyond `capacity` bytes, the entries that were used longest ago are removed."""

    directory: Path
    capacity: int = 1 << 29

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        content = stored[len(_HEADER) + hashlib.sha256().digest_size :]
        if stored != _entry(key, content):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return content

    def put(self, key: str, content: bytes) -> None:
        with contextlib.suppress(OSError):
            # Entries are code that will be run, so other users must not be able to write them.
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, temporary = tempfile.mkstemp(dir=self.directory, prefix="partial-", suffix=_SUFFIX)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(_entry(key, content))
                Path(temporary).replace(self._path(key))
            finally:
                Path(temporary).unlink(missing_ok=True)
            self._trim()

    def _path(self, key: str) -> Path:
        return self.directory / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)

    def _trim(self) -> None:
        entries = [(path.stat(), path) for path in self.directory.glob("*" + _SUFFIX)]
        excess = sum(status.st_size for status, _ in entries) - self.capacity
        for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            excess -= status.st_size


def _entry(key: str, content: bytes) -> bytes:
    return _HEADER + hashlib.sha256(key.encode() + b"\0" + content).digest() + content
