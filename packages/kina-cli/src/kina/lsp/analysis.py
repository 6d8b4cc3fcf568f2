"""What the checker finds in one version of an editor's text."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from kina_syntax import Diagnostic, Source, Span, ast, parse, read_source
from kina_types import Checked
from kina_types.checker import library
from kina_types.checker.terms import Term, TupleOf, Variable, own_type
from kina_types.checker.units import Watch
from kina_types.checking import check_watched
from kina_types.core.ir import Value
from kina_types.core.types import CellType, TupleType, Type

_LOCAL_DIMENSION = re.compile(r"(\w+)'\d+")

# An edit leaves the imported files as they were.
_parse = lru_cache(maxsize=64)(parse)


@dataclass(frozen=True)
class Buffer:
    """A text in an editor. `unsaved` has the other open files, by their real paths."""

    source: Source
    path: Path | None
    unsaved: Mapping[str, str]

    def holding(self, text: str) -> Buffer:
        return replace(self, source=Source(self.source.name, text))


class Analysis:
    """Each part is worked out when first needed. `asked` has the real paths of the files that it read."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.source = buffer, buffer.source
        self.asked: set[str] = set()
        self._watch = Watch(self._read, _parse)

    def _read(self, path: Path) -> Source | Diagnostic:
        self.asked.add(real := os.path.realpath(path))
        text = self.buffer.unsaved.get(real)
        return read_source(path) if text is None else Source(str(path), text)

    @property
    def tree(self) -> ast.Module:
        return _parse(self.source)[0]

    @cached_property
    def checked(self) -> Checked:
        return check_watched(self.source, self.buffer.path, self._watch)

    def terms(self, span: Span) -> list[Term]:
        """What an expression or a bound name is, each time that it is checked."""
        return [term for term, _ in self._watch.seen.get(span, ())] if self.checked.sources else []

    def spelt(self, span: Span, text: str) -> str:
        """A text about the terms at `span`, with the user's names for its local dimensions."""
        names = {key: name for _, each in self._watch.seen.get(span, ()) for key, name in each.items()}
        return _LOCAL_DIMENSION.sub(lambda found: names.get(found[0], found[1]), text)

    def imported(self, node: ast.Import) -> ast.Module | None:
        name = ".".join(node.path)
        if node.path[0] == "std":
            return library.module(name) if name in library.names() else None
        directory = (
            Path()
            if self.buffer.path is None and node.span.source == self.source
            else Path(node.span.source.name).parent
        )
        source = self._read(directory.joinpath(*node.path[:-1], f"{node.path[-1]}.kina"))
        return None if isinstance(source, Diagnostic) else _parse(source)[0]

    def modules(self) -> list[ast.Module]:
        """The file's tree, and then those of all that it imports."""
        return [_parse(source)[0] for source in self.checked.sources]


def type_of(term: Term) -> Type | None:
    match term:
        case Variable(Value(_, CellType(content))):
            return content
        case Value(_, type_):
            return type_
        case TupleOf(items):
            types = [each for item in items if (each := type_of(item))]
            return TupleType(tuple(types)) if len(types) == len(items) else None
    return own_type(term)
