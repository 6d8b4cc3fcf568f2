"""pygls's own client, talking to `kina lsp` in another process."""

import asyncio
import os
import sys
from collections import defaultdict

from lsprotocol import types
from pygls.lsp.client import LanguageClient

CURSOR = "‸"
PATIENCE = 50


def position(text, offset):
    before = text[:offset]
    return types.Position(before.count("\n"), len(before.rpartition("\n")[2].encode("utf-16-le")) // 2)


def offset(text, position):
    lines = text.split("\n")
    before = lines[position.line].encode("utf-16-le")[: 2 * position.character].decode("utf-16-le")
    return sum(len(line) + 1 for line in lines[: position.line]) + len(before)


def covered(text, range_):
    return text[offset(text, range_.start) : offset(text, range_.end)]


def edited(text, edits):
    [edit] = edits
    return text[: offset(text, edit.range.start)] + edit.new_text + text[offset(text, edit.range.end) :]


class Editor:
    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self.client = LanguageClient("tests", "1")
        self.published = defaultdict(asyncio.Queue)
        self.texts, self.version = {}, 0
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self.published[params.uri].put_nowait(params)
        )
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        self.wait(self.client.start_io(sys.executable, "-m", "kina", "lsp", env=environment))
        self.wait(self.client.initialize_async(types.InitializeParams(types.ClientCapabilities())))
        self.notify("initialized", types.InitializedParams())

    def wait(self, work):
        return self.loop.run_until_complete(asyncio.wait_for(work, PATIENCE))

    def notify(self, method, params):
        async def send():
            getattr(self.client, method)(params)

        self.wait(send())

    def write(self, uri, text):
        self.version += 1
        if uri in self.texts:
            name = types.VersionedTextDocumentIdentifier(self.version, uri)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.notify("text_document_did_change", types.DidChangeTextDocumentParams(name, [change]))
        else:
            item = types.TextDocumentItem(uri, "kina", self.version, text)
            self.notify("text_document_did_open", types.DidOpenTextDocumentParams(item))
        self.texts[uri] = text

    def diagnostics(self, uri):
        """The next that are published."""
        return self.wait(self.published[uri].get()).diagnostics

    def check(self, uri, text):
        self.write(uri, text)
        while (published := self.wait(self.published[uri].get())).version != self.version:
            pass
        return published.diagnostics

    def ask(self, method, kind, uri, **arguments):
        params = kind(text_document=types.TextDocumentIdentifier(uri), **arguments)
        return self.wait(getattr(self.client, f"text_document_{method}_async")(params))

    def at_cursor(self, method, kind, uri, text):
        self.write(uri, text.replace(CURSOR, ""))
        return self.ask(method, kind, uri, position=position(text, text.index(CURSOR)))

    def close(self, uri):
        del self.texts[uri]
        params = types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        self.notify("text_document_did_close", params)

    def quit(self):
        self.wait(self.client.shutdown_async(None))
        self.notify("exit", None)
        self.wait(self.client.stop())
        self.loop.close()
