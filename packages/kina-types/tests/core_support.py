"""Core programs for tests, written as `.kir`."""

from pathlib import Path

from kina_syntax import Source
from kina_types.core import kir
from kina_types.core.verify import verify

FIXTURE = (Path(__file__).parent / "data" / "version1.kir").read_text(encoding="utf-8")


def read(text):
    module, diagnostics = kir.read(Source("test.kir", text if "(kir 1)" in text else f"(kir 1)\n{text}"))
    assert not diagnostics, "\n".join(map(str, diagnostics))
    return module


def verified(text, flat=False):
    module = read(text)
    diagnostics = verify(module, flat=flat)
    assert not diagnostics, "\n".join(map(str, diagnostics))
    return module
