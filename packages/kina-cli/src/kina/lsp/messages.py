"""Kina's places, diagnostics and edits in the protocol's terms."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from kina.lsp import fixing
from kina.lsp.analysis import Analysis
from kina.lsp.completion import Candidate
from kina_syntax import Diagnostic, Source, Span, ast
from kina_syntax.diagnostic import Fix
from kina_types.checker import library


@dataclass(frozen=True)
class Document:
    """One version of an open file. A column counts the units that the client chose, UTF-16 by default."""

    uri: str
    version: int | None
    analysis: Analysis
    codec: PositionCodec

    def offset(self, position: types.Position) -> int:
        """A position beyond its line or the file is at the end of it."""
        source = self.analysis.source
        lines = source.text.split("\n")
        if position.line >= len(lines):
            return len(source.text)
        offset, units = sum(map(len, lines[: position.line])) + position.line, 0
        for character in lines[position.line]:
            units += self.codec.client_num_units(character)
            offset += units <= position.character
        return offset

    def position(self, source: Source, offset: int) -> types.Position:
        line, column = source.position(offset)
        return types.Position(
            line - 1, self.codec.client_num_units(source.text[offset - column + 1 : offset])
        )

    def range(self, span: Span) -> types.Range:
        return types.Range(self.position(span.source, span.start), self.position(span.source, span.end))

    def location(self, span: Span) -> types.Location:
        if self._is_here(span):
            return types.Location(self.uri, self.range(span))
        path = library.path(span.source) or Path(os.path.normpath(span.source.name)).absolute()
        return types.Location(path.as_uri(), self.range(span))

    def edit(self, fix: Fix) -> types.TextEdit:
        return types.TextEdit(self.range(fix.span), fix.text)

    def diagnostic(self, diagnostic: Diagnostic) -> types.Diagnostic:
        message, related, span = diagnostic.message, list(diagnostic.related), diagnostic.span
        if not self._is_here(span):
            message = f"in {Path(diagnostic.file).name}:{diagnostic.line}: {message}"
            related.insert(0, (span, diagnostic.title))
            span = next((each for each, _ in related if self._is_here(each)), None) or self._import_of(span)
        is_error = diagnostic.severity == "error"
        return types.Diagnostic(
            self.range(span),
            message,
            types.DiagnosticSeverity.Error if is_error else types.DiagnosticSeverity.Warning,
            diagnostic.code,
            source="kina",
            related_information=[
                types.DiagnosticRelatedInformation(self.location(each), label) for each, label in related
            ],
        )

    def completion(self, candidate: Candidate, rank: int) -> types.CompletionItem:
        module, label = candidate.imports, candidate.label
        imports = [self.edit(fixing.importing(self.analysis.tree, module, label))] if module else None
        return types.CompletionItem(
            label,
            types.CompletionItemLabelDetails(description=module) if module else None,
            types.CompletionItemKind[candidate.kind],
            detail=candidate.detail,
            documentation=candidate.doc,
            sort_text=f"{rank:05}",
            additional_text_edits=imports,
        )

    def _is_here(self, span: Span) -> bool:
        return span.source.name == self.analysis.source.name

    def _import_of(self, span: Span) -> Span:
        """The import that leads to another file, or else the start of this one."""
        analysis = self.analysis
        for node in analysis.tree.declarations:
            pending, seen = [node], set()
            while pending and isinstance(node, ast.Import):
                each = pending.pop()
                module = analysis.imported(each) if isinstance(each, ast.Import) else None
                if module is None or (path := os.path.realpath(module.span.source.name)) in seen:
                    continue
                if module.span.source.name == span.source.name:
                    return node.path_span
                seen.add(path)
                pending += module.declarations
        return Span(analysis.source, 0, 0)
