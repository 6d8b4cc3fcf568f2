"""Keeps object code on disk with its signature, so that a later process runs no pass at all."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Collection, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kina.pipeline import Job
from kina_ad import Specialisation
from kina_hw.cache import Cache, default_directory
from kina_runtime.signature import Signature
from kina_types.core import kir, types
from kina_types.core.display import show

_HEADER = b"kina-function 1"
_PACKAGES = (
    "kina",
    "kina_ad",
    "kina_hw",
    "kina_mlir",
    "kina_runtime",
    "kina_shard",
    "kina_smt",
    "kina_sparse",
    "kina_syntax",
    "kina_types",
)


def key(job: Job, given: Collection[str], tools: str) -> str:
    """A digest of everything that the code and its signature depend on.

    `tools` is what generates the code.
    """
    sources = [(source.name, source.text) for source in job.program.sources]
    parts = [
        _compiler(),
        tools,
        repr(job.target),
        sources,
        job.name,
        job.device and kir.write(job.device.module),
        specialisation_key(job.specialisation, given),
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def specialisation_key(specialisation: Specialisation, given: Collection[str]) -> str:
    return json.dumps(
        [
            dict(specialisation.ranks),
            {name: str(element) for name, element in specialisation.elements.items()},
            dict(specialisation.sizes),
            {name: _structure(type_) for name, type_ in specialisation.types.items()},
            sorted(specialisation.omitted),
            sorted(given),
            str(specialisation.indices),
            {path: repr(format_) for path, format_ in specialisation.formats.items()},
        ]
    )


def fetch(key: str) -> tuple[Signature, bytes] | None:
    """None if there is no entry, or it is damaged or of another version."""
    try:
        header, signature, code = (Cache(default_directory()).get(key) or b"").split(b"\n", 2)
        return (Signature.from_json(signature), code) if header == _HEADER else None
    except ValueError:
        return None


def store(key: str, signature: Signature, code: bytes) -> None:
    Cache(default_directory()).put(key, b"\n".join((_HEADER, signature.to_json().encode(), code)))


def _structure(type_: types.Type) -> object:
    match type_:
        case types.StructType(name, _, fields):
            return {name: [(field, _structure(content)) for field, content in fields]}
        case types.TupleType(items):
            return list(map(_structure, items))
    return show(type_)


@cache
def _compiler() -> str:
    """A digest of the compiler's own code. A version number would miss an edit in a checkout."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        spec = find_spec(package)  # Importing it would take longer than all of this.
        assert spec
        assert spec.origin
        root = str(Path(spec.origin).parent)
        for name in sorted(_sources(root)):
            digest.update(f"{package}{name.removeprefix(root)}\0".encode() + Path(name).read_bytes() + b"\0")
    return digest.hexdigest()


def _sources(directory: str) -> Iterator[str]:
    for entry in os.scandir(directory):
        if entry.name.endswith((".py", ".lark", ".mlir")):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)
