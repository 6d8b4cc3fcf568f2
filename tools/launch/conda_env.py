"""Locks or installs a conda-forge environment with py-rattler.

conda_env.py lock SPEC... > FILE
conda_env.py install FILE PREFIX

A line of the lock is `name==version build subdir sha256`. Packages are found by hash, so it names no host.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler

CHANNELS = ["conda-forge"]


async def lock(*specs: str) -> None:
    records = await rattler.solve(CHANNELS, specs, virtual_packages=rattler.VirtualPackage.detect())
    for record in sorted(records, key=lambda record: record.name.normalized):
        print(f"{record.name.normalized}=={record.version}", record.build, record.subdir, record.sha256.hex())


async def install(lock_file: str, prefix: str) -> None:
    rows = [line.split() for line in Path(lock_file).read_text().splitlines()]
    found = await rattler.Gateway().query(
        CHANNELS, {row[2] for row in rows}, [row[0] for row in rows], recursive=False
    )
    by_hash = {record.sha256.hex(): record for group in found for record in group if record.sha256}
    missing = [" ".join(row) for row in rows if row[3] not in by_hash]
    if missing:
        raise LookupError("conda-forge has no package with this hash:\n" + "\n".join(missing))
    await rattler.install([by_hash[row[3]] for row in rows], prefix, show_progress=False)


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    status = 0
    try:
        asyncio.run(lock(*arguments) if command == "lock" else install(*arguments))
    except Exception as error:  # rattler's errors share no other base class.
        print(error, file=sys.stderr)
        status = 1
    # rattler's worker threads race with interpreter shutdown and sometimes crash it, so skip shutdown.
    sys.stdout.flush()
    os._exit(status)
