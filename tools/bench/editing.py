"""Measures how long `kina lsp` takes from an edit of GPT-2's source to its diagnostics."""

import asyncio
import statistics
import sys
import time

from .cases import GPT2_SOURCE
from .comparison import Run
from .figures import Figure
from .workers import WorkerError

NAME = "gpt2-edit"

_SECONDS = 0.15
_EDITS_IN_A_ROUND = 4


def measure(run: Run) -> list[Figure]:
    samples = asyncio.run(_edits(run.rounds * _EDITS_IN_A_ROUND))
    return [
        Figure(NAME, "an edit to its diagnostics, median", statistics.median(samples), "s", _SECONDS),
        Figure(NAME, "the slowest edit", max(samples), "s"),
    ]


async def _edits(count: int) -> list[float]:
    """Each text is new, and every other one has an error that takes the solver to find."""
    from lsprotocol import types
    from pygls.lsp.client import LanguageClient

    client, uri, text = LanguageClient("bench", "1"), GPT2_SOURCE.as_uri(), GPT2_SOURCE.read_text("utf-8")
    published: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()
    client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params))
    await client.start_io(sys.executable, "-m", "kina", "lsp")
    await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    client.text_document_did_open(
        types.DidOpenTextDocumentParams(types.TextDocumentItem(uri, "kina", 0, text))
    )
    samples, wrong = [], 0
    await published.get()
    for version in range(1, count + 1):
        is_broken = version % 2 == 1
        edited = f"# {version}\n" + (text.replace("where S <= C, ", "where ") if is_broken else text)
        name = types.VersionedTextDocumentIdentifier(version, uri)
        change = types.TextDocumentContentChangeWholeDocument(edited)
        start = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(name, [change]))
        answer = await published.get()
        samples.append(time.perf_counter() - start)
        wrong += (answer.version, bool(answer.diagnostics)) != (version, is_broken)
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()  # type: ignore[no-untyped-call]
    if wrong:
        raise WorkerError(f"kina lsp gave the wrong diagnostics for {wrong} edits")
    return samples
