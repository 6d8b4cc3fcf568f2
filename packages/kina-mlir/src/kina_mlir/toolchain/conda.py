"""Locks or installs a conda-forge environment with py-rattler. This is a script, for a process of its own.

conda.py lock SPEC... > FILE             a SPEC of `-name` leaves that dependency out
conda.py install FILE PREFIX DOWNLOADS   DOWNLOADS keeps each finished package for another try

A line of the lock is `name==version build subdir sha256`. Packages are found by hash, so it names no host.
Progress goes to standard error, and the reason for a failure to standard output.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler

_CHANNELS = ["conda-forge"]


class _Progress(rattler.InstallerReporter):
    """One line that counts up on a terminal, and elsewhere a line for each quarter."""

    def __init__(self, name: str, sizes: dict[str, int]) -> None:
        self._name = name
        self._sizes = sizes
        self._packages = list(sizes)
        self._received = dict.fromkeys(sizes, 0)
        self._terminal = sys.stderr.isatty()
        self._shown = 0

    # Each `_start` returns the number that later calls about that package get.
    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return self._packages.index(package_name)

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._update(self._packages[download_idx], progress)

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        package = self._packages[cache_entry]
        self._update(package, self._sizes[package])

    def _update(self, package: str, count: int) -> None:
        self._received[package] = count
        received, total = sum(self._received.values()), sum(self._sizes.values())
        step = received * (100 if self._terminal else 4) // total
        if step > self._shown:
            self._shown = step
            end = "\r" if self._terminal and received < total else "\n"
            sys.stderr.write(f"  {self._name}: {received // 10**6} of {total // 10**6} MB{end}")
            sys.stderr.flush()


async def _lock(*specs: str) -> None:
    wanted = [spec for spec in specs if not spec.startswith("-")]
    records = await rattler.solve(_CHANNELS, wanted, virtual_packages=rattler.VirtualPackage.detect())
    for record in sorted(records, key=lambda record: record.name.normalized):
        name = record.name.normalized
        if record.sha256 is None:
            raise LookupError(f"conda-forge gives no hash for {name}")
        if f"-{name}" not in specs:
            print(f"{name}=={record.version}", record.build, record.subdir, record.sha256.hex())


async def _install(lock_file: str, prefix: str, downloads: str) -> None:
    rows = [line.split() for line in Path(lock_file).read_text().splitlines()]
    found = await rattler.Gateway(cache_dir=Path(downloads, "index")).query(
        _CHANNELS,
        [rattler.Subdir(name) for name in {row[2] for row in rows}],
        [row[0] for row in rows],
        recursive=False,
    )
    by_hash = {record.sha256.hex(): record for group in found for record in group if record.sha256}
    missing = [" ".join(row) for row in rows if row[3] not in by_hash]
    if missing:
        raise LookupError("conda-forge has no package with this hash:\n" + "\n".join(missing))
    records = [by_hash[row[3]] for row in rows]
    sizes = {record.name.normalized: record.size or 1 for record in records}
    # The methods that _Progress inherits do nothing, which mypy takes for their being abstract.
    progress = _Progress(Path(lock_file).name.partition(".")[0], sizes)  # type: ignore[abstract]
    await rattler.install(records, prefix, Path(downloads), show_progress=False, reporter=progress)


if __name__ == "__main__":
    # Ctrl-C ends this process at once and in silence; the one that started it does the talking.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    command, *arguments = sys.argv[1:]
    status = 0
    try:
        asyncio.run(_lock(*arguments) if command == "lock" else _install(*arguments))
    except Exception as error:  # rattler's errors share no other base class.
        print(error)
        status = 1
    # rattler's worker threads race with interpreter shutdown and sometimes crash it, so skip shutdown.
    sys.stdout.flush()
    os._exit(status)
