"""Every Kina file of the repository can be formatted, and the result is final."""

from pathlib import Path

import pytest

from kina_syntax import Source, parse, read_source
from kina_syntax.formatting import formatted

ROOT = Path(__file__).parents[2]
FILES = sorted(path for top in ("examples", "packages", "tools") for path in (ROOT / top).rglob("*.kina"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_formatting_keeps_the_tree_and_is_idempotent(path):
    source = read_source(path)
    before, errors = parse(source)
    text = formatted(source)
    if errors:
        assert text == errors
        return
    again = Source(source.name, text)
    assert parse(again)[0] == before
    assert formatted(again) == text
