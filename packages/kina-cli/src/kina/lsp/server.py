"""The server: keeps the open files, checks them as they change, and answers requests."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from kina import __version__, checking
from kina.errors import fault, whole_file
from kina.lsp import completion, describing, fixing, names
from kina.lsp.analysis import Analysis, Buffer
from kina.lsp.messages import Document
from kina.lsp.staged import Worker
from kina_syntax import Diagnostic, Source
from kina_syntax.collector import uncollected
from kina_syntax.formatting import formatted

# Long enough to read the edits that queued up during a check, so that only the last is checked.
_GATHERING_SECONDS = 0.002


class _Session:
    """Each request is answered from the text as it is then. Edits only make diagnostics due."""

    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self._documents: dict[str, Document] = {}
        self._layouts: dict[str, Mapping[int, str]] = {}
        self._due: dict[str, None] = {}
        self._due_staged: dict[str, None] = {}
        self._checking: asyncio.Task[None] | None = None
        self._staging: asyncio.Task[None] | None = None
        self._worker = Worker()

    def _document(self, uri: str) -> Document:
        if uri not in self._documents:
            workspace = self._server.workspace
            texts = {each.uri: _unmarked(each.source) for each in workspace.text_documents.values()}
            unsaved = {os.path.realpath(path): text for key, text in texts.items() if (path := _path(key))}
            held, path = workspace.get_text_document(uri), _path(uri)
            source = Source(str(path or uri), _unmarked(held.source))
            document = Document(
                uri, held.version, Analysis(Buffer(source, path, unsaved)), workspace.position_codec
            )
            if held.uri not in texts:
                return document
            self._documents[uri] = document
        return self._documents[uri]

    # Diagnostics.

    def changed(
        self,
        params: types.DidOpenTextDocumentParams
        | types.DidChangeTextDocumentParams
        | types.DidSaveTextDocumentParams,
    ) -> None:
        uri = params.text_document.uri
        self._invalidate([uri, *self._importers(uri)])

    def closed(self, params: types.DidCloseTextDocumentParams) -> None:
        uri = params.text_document.uri
        for held in (self._documents, self._layouts, self._due, self._due_staged):
            held.pop(uri, None)
        self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        self._invalidate(self._importers(uri))

    def changed_on_disk(self, params: types.DidChangeWatchedFilesParams) -> None:
        self._invalidate([uri for change in params.changes for uri in self._importers(change.uri)])

    def _importers(self, uri: str) -> list[str]:
        path = os.path.realpath(_path(uri) or uri)
        return [key for key, each in self._documents.items() if key != uri and path in each.analysis.asked]

    def _invalidate(self, uris: Sequence[str]) -> None:
        for uri in uris:
            for held in (self._documents, self._layouts, self._due_staged):
                held.pop(uri, None)
        self._due = dict.fromkeys([*uris, *self._due])
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check())

    async def _check(self) -> None:
        while True:
            await asyncio.sleep(_GATHERING_SECONDS)
            if not self._due:
                return
            uri = next(iter(self._due))
            del self._due[uri]
            document = self._document(uri)
            try:
                with uncollected():
                    self._publish(document, document.analysis.checked.diagnostics)
                if not checking.is_complete(document.analysis.checked):
                    self._due_staged[uri] = None
            except Exception as error:
                self._publish(document, [fault(error, "checking", whole_file(document.analysis.source.name))])
            if self._due_staged and (self._staging is None or self._staging.done()):
                self._staging = asyncio.create_task(self._stage())

    async def _stage(self) -> None:
        while self._due_staged:
            document = self._document(self._due_staged.popitem()[0])
            analysis = document.analysis
            try:
                found = await self._worker.findings(analysis.buffer)
                diagnostics, layouts = found.diagnostics, found.layouts
            except (EOFError, OSError) as error:
                died = fault(error, "staging", whole_file(analysis.source.name))
                diagnostics, layouts = [*analysis.checked.diagnostics, died], {}
            if self._documents.get(document.uri) is document:
                self._layouts[document.uri] = layouts
                self._publish(document, diagnostics)
                workspace = self._server.client_capabilities.workspace
                if layouts and workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
                    self._server.workspace_inlay_hint_refresh(None)

    def _publish(self, document: Document, diagnostics: Sequence[Diagnostic]) -> None:
        listed = list(map(document.diagnostic, diagnostics))
        self._server.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(document.uri, listed, document.version)
        )

    # Requests.

    def hover(self, params: types.HoverParams) -> types.Hover | None:
        document = self._document(params.text_document.uri)
        layouts = self._layouts.get(document.uri, {})
        found = describing.hover(document.analysis, document.offset(params.position), layouts)
        if found is None:
            return None
        text = f"```kina\n{found.code}\n```" + (f"\n\n{found.doc}" if found.doc else "")
        return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), document.range(found.span))

    def hints(self, params: types.InlayHintParams) -> list[types.InlayHint]:
        document = self._document(params.text_document.uri)
        start, end = document.offset(params.range.start), document.offset(params.range.end)
        source = document.analysis.source
        return [
            types.InlayHint(document.position(source, offset), label, types.InlayHintKind.Type)
            for offset, label in sorted(
                describing.hints(document.analysis, self._layouts.get(document.uri, {}))
            )
            if start <= offset <= end
        ]

    def definition(self, params: types.DefinitionParams) -> types.Location | None:
        document = self._document(params.text_document.uri)
        span = names.definition(document.analysis, document.offset(params.position))
        return None if span is None else document.location(span)

    def completions(self, params: types.CompletionParams) -> list[types.CompletionItem]:
        document = self._document(params.text_document.uri)
        found = completion.candidates(document.analysis, document.offset(params.position))
        return [document.completion(each, rank) for rank, each in enumerate(found)]

    def formatting(self, params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
        document = self._document(params.text_document.uri)
        source = document.analysis.source
        if not isinstance(text := formatted(source), str):
            return None
        return [] if text == source.text else [document.edit(fixing.difference("Format", source, text))]

    def actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        document = self._document(params.text_document.uri)
        analysis = document.analysis
        start, end = document.offset(params.range.start), document.offset(params.range.end)
        return [
            types.CodeAction(
                fix.title,
                types.CodeActionKind.QuickFix,
                [document.diagnostic(each)],
                is_preferred=rank == 0,
                edit=types.WorkspaceEdit({document.uri: [document.edit(fix)]}),
            )
            for each in analysis.checked.diagnostics
            if each.span.source == analysis.source and each.span.start <= end and start <= each.span.end
            for rank, fix in enumerate(fixing.cures(analysis, each))
        ]


def _unmarked(text: str) -> str:
    """A client that sends a byte-order mark counts it as a column, and Source would drop it."""
    return f" {text[1:]}" if text.startswith("\ufeff") else text


def _path(uri: str) -> Path | None:
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return None if path is None else Path(path)


def serve() -> None:
    # pygls would apply a partial edit by Python's lines, which also end at form feeds and U+2028.
    server = LanguageServer("kina", __version__, types.TextDocumentSyncKind.Full)
    session = _Session(server)
    quick_fixes = types.CodeActionOptions([types.CodeActionKind.QuickFix])
    for method, handler, options in (
        (types.TEXT_DOCUMENT_DID_OPEN, session.changed, None),
        (types.TEXT_DOCUMENT_DID_CHANGE, session.changed, None),
        (types.TEXT_DOCUMENT_DID_SAVE, session.changed, None),
        (types.TEXT_DOCUMENT_DID_CLOSE, session.closed, None),
        (types.WORKSPACE_DID_CHANGE_WATCHED_FILES, session.changed_on_disk, None),
        (types.TEXT_DOCUMENT_HOVER, session.hover, None),
        (types.TEXT_DOCUMENT_INLAY_HINT, session.hints, None),
        (types.TEXT_DOCUMENT_DEFINITION, session.definition, None),
        (types.TEXT_DOCUMENT_COMPLETION, session.completions, types.CompletionOptions(["."])),
        (types.TEXT_DOCUMENT_FORMATTING, session.formatting, None),
        (types.TEXT_DOCUMENT_CODE_ACTION, session.actions, quick_fixes),
    ):
        # pygls sets attributes on a handler, which a bound method does not allow.
        server.feature(method, options)(partial(handler))
    server.start_io()
