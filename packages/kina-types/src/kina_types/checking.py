"""Checks source text or a file, and gives its diagnostics and its typed core."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from kina_syntax import Diagnostic, Source, read_source
from kina_syntax.reading import MAX_SIZE, too_large
from kina_types.checker.program import check_program
from kina_types.checker.units import Watch
from kina_types.core.ir import Module
from kina_types.core.tiles import with_tile_sizes


@dataclass(frozen=True, slots=True)
class Checked:
    """Every error and warning, by file and place, and the typed core if there is no error.

    `sources` has the file that was checked, then every file that it imports, std's too. `intact` is the
    typed core of the functions that have no error and call none that has, for later checks to go on with.
    """

    diagnostics: list[Diagnostic]
    module: Module | None
    sources: tuple[Source, ...]
    intact: Module | None = None

    @property
    def ok(self) -> bool:
        return self.module is not None


def check(text: str, path: str | os.PathLike[str] | None = None) -> Checked:
    """Checks a program for all sizes.

    `path` names it in diagnostics, and its imports are found beside it, or without one in the working
    directory. If the path ends in `.kir` the text is typed core.
    """
    return _check(
        Source("<input>" if path is None else os.fspath(path), text), None if path is None else Path(path)
    )


def check_file(path: str | os.PathLike[str]) -> Checked:
    """Checks a `.kina` or `.kir` file. One that cannot be read gives a diagnostic too."""
    source = read_source(path)
    return Checked([source], None, ()) if isinstance(source, Diagnostic) else _check(source, Path(path))


def check_watched(source: Source, path: Path | None, watch: Watch) -> Checked:
    """Checks an editor's text, and fills `watch.seen`."""
    return _check(source, path, watch)


def _check(source: Source, path: Path | None, watch: Watch | None = None) -> Checked:
    if len(source.text) > MAX_SIZE:
        return Checked([too_large(source.name)], None, ())
    if path is None or path.suffix != ".kir":
        diagnostics, module, sources, intact = check_program(source, path, watch)
        return Checked(
            diagnostics, module and with_tile_sizes(module), sources, intact and with_tile_sizes(intact)
        )
    # Surface programs never need the reader or the verifier, and so do not pay for importing them.
    from kina_types.core import kir
    from kina_types.core.verify import verify

    module, unreadable = kir.read(source)
    diagnostics = [*unreadable, *(verify(module) if module else ())]
    is_refused = any(diagnostic.severity == "error" for diagnostic in diagnostics)
    module = None if is_refused else module and with_tile_sizes(module)
    return Checked(diagnostics, module, (source,), module)
