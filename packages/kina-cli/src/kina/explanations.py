"""Reads explanations.txt: what each diagnostic code means, with examples that the tests run.

An entry is `== CODE title`, its cause and cure, and then sections. `-- fails` and `-- fixed` hold the text
of example.kina, .kir or .py, and may give a command after a colon; `fixed` takes from `fails` whichever it
leaves out. A command runs `kina` or `python`, and may use `&&` and `NAME=value` as a shell does.
`-- file NAME` holds another file. A code that no example can show has `-- note` instead.
"""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass
from importlib.resources import files

_CHECK = "kina check example.kina"
_WIDTH = 88


@dataclass(frozen=True)
class Example:
    program: str
    command: str


@dataclass(frozen=True)
class Explanation:
    """It has either both examples or a `note`."""

    code: str
    title: str
    cause: str
    files: tuple[tuple[str, str], ...]
    failing: Example | None
    fixed: Example | None
    note: str

    def __str__(self) -> str:
        parts = [
            f"{self.code}: {self.title}",
            *(textwrap.fill(each, _WIDTH) for each in (self.cause, self.note)),
        ]
        for name, text in self.files:
            parts += [f"With {name}:", _indented(text)]
        for heading, example in (("This gives it:", self.failing), ("This does not:", self.fixed)):
            if example:
                command = "" if example.program and example.command == _CHECK else f"$ {example.command}"
                parts += [heading, _indented(example.program), _indented(command)]
        return "\n\n".join(filter(None, parts))


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def explanations() -> dict[str, Explanation]:
    text = files("kina").joinpath("explanations.txt").read_text(encoding="utf-8")
    return {each.code: each for each in map(_entry, re.split(r"(?m)^== ", text)[1:])}


def _entry(text: str) -> Explanation:
    head, *rest = re.split(r"(?m)^-- ", text)
    first, _, cause = head.partition("\n")
    code, _, title = first.partition(" ")
    others, examples, note = [], [], ""
    last = Example("", _CHECK)
    for section in rest:
        line, _, body = section.partition("\n")
        if line == "note":
            note = body.strip()
        elif line.startswith("file "):
            others.append((line.removeprefix("file "), body.strip()))
        else:
            examples.append(
                last := Example(body.strip() or last.program, line.partition(": ")[2] or last.command)
            )
    failing, fixed = examples or (None, None)
    return Explanation(code, title, cause.strip(), tuple(others), failing, fixed, note)
