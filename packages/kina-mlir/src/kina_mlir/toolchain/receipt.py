"""The record of what was installed: it vouches for a tool without running it, and shows any damage."""

import hashlib
import json
from pathlib import Path

from kina_mlir.toolchain.pins import TOOLS, fingerprint

_VERSION = 1
# Two files, so that a build reads only the short one.
_STAMPS, _CONTENTS = ".tools.json", ".files.json"


def write(directory: Path) -> None:
    _write(directory / _STAMPS, {tool.file: _stamp(directory / tool.file) for tool in TOOLS.values()})
    files = (path for path in sorted(directory.rglob("*")) if path.is_symlink() or path.is_file())
    _write(directory / _CONTENTS, {str(path.relative_to(directory)): _contents(path) for path in files})


def vouches_for(directory: Path, file: str) -> bool:
    """Whether a tool has not been touched since it was installed from today's locks."""
    return _read(directory / _STAMPS).get(file) == _stamp(directory / file)


def intact(directory: Path) -> bool:
    """Whether every file is as it was installed. This reads them all."""
    recorded = _read(directory / _CONTENTS)
    try:
        return bool(recorded) and all(_contents(directory / file) == was for file, was in recorded.items())
    except OSError:
        return False


def shows_damage(directory: Path) -> bool:
    """Whether there is a record, which a toolchain made by hand lacks, and a file differs from it."""
    return bool(_read(directory / _CONTENTS)) and not intact(directory)


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _contents(path: Path) -> str:
    if path.is_symlink():
        return f"-> {path.readlink()}"
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return f"{path.stat().st_mode & 0o500:o} {digest.hexdigest()}"


def _write(path: Path, files: dict[str, str]) -> None:
    path.write_text(json.dumps({"version": _VERSION, "pins": fingerprint(), "files": files}))


def _read(path: Path) -> dict[str, str]:
    """Nothing, if the record is missing, damaged, or of other pins."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    match record:
        case {"version": version, "pins": pins, "files": dict(files)}:
            return files if (version, pins) == (_VERSION, fingerprint()) else {}
    return {}
