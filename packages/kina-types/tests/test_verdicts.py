"""Each file in programs/ gets exactly the verdicts marked in it, and what passes elaborates to valid core.

A mark is a comment on the line of the diagnostic: `#~ error K2200`, where the code may be cut short, then any
text that the message must hold.
"""

import re
from pathlib import Path

import pytest

from kina_syntax import Source, ast, parse
from kina_types import check, check_file
from kina_types.checker.codes import Code
from kina_types.core import kir
from kina_types.core.verify import verify

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.kina"))
MARK = re.compile(r"#~ (error|warning) (K\d*) ?(.*)")


def marks(text):
    lines = enumerate(text.splitlines(), 1)
    return {number: found.groups() for number, line in lines if (found := MARK.search(line))}


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_verdicts(path):
    expected, wrong = marks(path.read_text()), []
    for diagnostic in check_file(path).diagnostics:
        severity, code, text = expected.pop(diagnostic.line, (None, "", ""))
        if (
            diagnostic.severity != severity
            or not diagnostic.code.startswith(code)
            or text not in diagnostic.message
        ):
            wrong.append(str(diagnostic))
    wrong += [f"line {line} lacks its {severity} {code}" for line, (severity, code, _) in expected.items()]
    assert not wrong, "\n".join(wrong)


def without_errors(text):
    """The program with every declaration that is marked as wrong blanked out."""
    lines, marked = text.splitlines(), marks(text)
    for declaration in parse(Source("", text))[0].declarations:
        first, last = declaration.span.line, declaration.span.source.position(declaration.span.end)[0]
        if any(marked.get(line, [None])[0] == "error" for line in range(first, last + 1)):
            lines[first - 1 : last] = [""] * (last - first + 1)
    return "\n".join(lines)


@pytest.mark.parametrize(
    "path", [path for path in PROGRAMS if path.stem != "recovery"], ids=lambda path: path.stem
)
def test_what_passes_is_valid_core(path):
    text = without_errors(path.read_text())
    checked = check(text, path)
    assert checked.ok, "\n".join(map(str, checked.diagnostics))
    declared = [
        node.name for node in parse(Source("", text))[0].declarations if isinstance(node, ast.Function)
    ]
    assert [function.name for function in checked.module.functions if "." not in function.name] == declared
    assert not (faults := verify(checked.module)), "\n".join(map(str, faults))
    written = kir.write(checked.module)
    assert kir.write(check(written, "again.kir").module) == written


def test_every_code_is_documented():
    root = Path(__file__).parents[3]
    pages = ["docs/diagnostics.md", "specs/routing.md", "specs/hardware.md", "specs/kernels.md"]
    page = "".join((root / each).read_text() for each in pages)
    assert [code for code in Code if f"| {code} |" not in page] == []
