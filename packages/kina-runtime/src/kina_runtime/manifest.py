"""What a built library says about itself, in an ELF note that is read without loading the library.

docs/libraries.md has the layout. The note's digest covers all that the system would map.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from kina_runtime.errors import LibraryError
from kina_runtime.signature import Signature

ABI_VERSION = 1

ELF_MAGIC = b"\x7fELF"
_OWNER = b"Kina\0\0\0\0"
_NOTE_TYPE = 1
_DIGEST_BYTES = 32
_LITTLE_64_BIT = b"\x02\x01"
_LOAD, _NOTE = 1, 4
_ARCHITECTURES = {62: "x86_64", 183: "aarch64"}
# Where the ELF header describes the table of sections, which is never mapped and which `strip` rewrites.
_SECTION_FIELDS = (slice(40, 48), slice(58, 64))


@dataclass(frozen=True, slots=True)
class Compiled:
    """A function, with the element types and the ranks of packs that it was compiled for."""

    signature: Signature
    elements: Mapping[str, str]
    ranks: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Manifest:
    """The library's symbols begin `kina_{name}_`, and its entries are in the order of `functions`."""

    name: str
    target: str
    functions: tuple[Compiled, ...]

    def note(self) -> bytes:
        """The ELF note, with room for the digest that `seal` fills in."""
        functions = [
            {"signature": each.signature.to_json(), "elements": each.elements, "ranks": each.ranks}
            for each in self.functions
        ]
        text = json.dumps({"name": self.name, "target": self.target, "functions": functions})
        content = struct.pack("<I", ABI_VERSION) + bytes(_DIGEST_BYTES) + text.encode()
        start = struct.pack("<III", len(b"Kina\0"), len(content), _NOTE_TYPE)
        return start + _OWNER + content + bytes(-len(content) % 4)


def seal(image: bytes) -> bytes:
    """The linked library with its digest."""
    layout = _layout(image)
    return image[: layout.digest.start] + _digest(image, layout) + image[layout.digest.stop :]


def read(image: bytes) -> tuple[str, Manifest]:
    """The library's architecture and manifest. Raises LibraryError, whose message calls the file "it"."""
    layout = _layout(image)
    [version] = struct.unpack_from("<I", image, layout.content.start)
    if version > ABI_VERSION:
        raise LibraryError(
            "K7320",
            f"it has ABI version {version}, and this runtime reads up to version {ABI_VERSION}; "
            "upgrade kina-runtime",
        )
    if image[layout.digest] != _digest(image, layout):
        raise _refusal("it is damaged, or was changed after `kina build` wrote it")
    try:
        record = json.loads(image[layout.digest.stop : layout.content.stop])
        functions = tuple(
            Compiled(Signature.from_json(each["signature"]), each["elements"], each["ranks"])
            for each in record["functions"]
        )
        return _ARCHITECTURES[layout.machine], Manifest(record["name"], record["target"], functions)
    except (KeyError, TypeError, ValueError) as error:
        raise _refusal(f"this runtime cannot read its manifest ({error}); upgrade kina-runtime") from None


@dataclass(frozen=True, slots=True)
class _Layout:
    machine: int
    mapped: list[slice]
    content: slice

    @property
    def digest(self) -> slice:
        return slice(self.content.start + 4, self.content.start + 4 + _DIGEST_BYTES)


def _layout(image: bytes) -> _Layout:
    if not image.startswith(ELF_MAGIC):
        raise _refusal(f"it is {'not a shared library' if image else 'empty'}; `kina build` makes one")
    _require_length(image, 64)
    if image[4:6] != _LITTLE_64_BIT:
        raise _foreign()
    machine, headers_at, sections_at, headers, section_bytes, sections = struct.unpack_from(
        "<18xH12xQQ8xHHH", image
    )
    _require_length(image, max(headers_at + 56 * headers, sections_at + section_bytes * sections))
    segments: dict[int, list[slice]] = {_LOAD: [], _NOTE: []}
    for kind, offset, size in struct.iter_unpack("<I4xQ16xQ16x", image[headers_at:][: 56 * headers]):
        if kind in segments and size:
            _require_length(image, offset + size)
            segments[kind].append(slice(offset, offset + size))
    for notes in segments[_NOTE]:
        if (content := _find_note(image, notes)) is not None:
            return _Layout(machine, segments[_LOAD], content)
    raise _foreign()


def _find_note(image: bytes, notes: slice) -> slice | None:
    start = notes.start
    while start + 12 <= notes.stop:
        owner_bytes, content_bytes, kind = struct.unpack_from("<III", image, start)
        content = start + 12 + owner_bytes + -owner_bytes % 4
        end = content + content_bytes
        if (image[start + 12 : content], kind) == (_OWNER, _NOTE_TYPE) and content + 4 <= end <= notes.stop:
            return slice(content, end)
        start = end + -content_bytes % 4
    return None


def _digest(image: bytes, layout: _Layout) -> bytes:
    blanked = bytearray(image)
    for part in (*_SECTION_FIELDS, layout.digest):
        blanked[part] = bytes(len(blanked[part]))
    return hashlib.sha256(b"".join(blanked[segment] for segment in layout.mapped)).digest()


def _require_length(image: bytes, length: int) -> None:
    if len(image) < length:
        raise _refusal(f"it is truncated or damaged: it has {len(image)} bytes, and needs {length}")


def _foreign() -> LibraryError:
    return _refusal("it is not a library that `kina build` made")


def _refusal(why: str) -> LibraryError:
    return LibraryError("K7300", why)
