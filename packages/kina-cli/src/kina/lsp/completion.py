"""What can be typed at a place. The text there is seldom whole, so it is first mended until it parses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kina.lsp import describing, names
from kina.lsp.analysis import Analysis, type_of
from kina_syntax import Source, ast, layout
from kina_syntax.lexer import RESERVED, tokenize
from kina_types.checker import library
from kina_types.checker.builtins.table import prelude
from kina_types.checker.terms import Builtin, MeshOf, Term
from kina_types.core.display import show
from kina_types.core.types import StructType, TensorType, TupleType

Kind = Literal["Variable", "Function", "Struct", "Field", "Constant", "Module", "Keyword"]

_HOLE = "completed_here"
_CLOSERS = {"LPAR": ")", "LBRACKET": "]", "LBRACE": "}"}
_IMPORTING = re.compile(r"^[ \t]*import[ \t]+(?P<path>[\w.]*)(?P<names>\s*\{[\w\s,]*)?\Z", re.MULTILINE)
_NEXT_DECLARATION = re.compile(rf"^(?:{'|'.join(layout.DECLARATIONS)})[ \t]+\w|\Z", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Candidate:
    """`imports` is the module of std that the name must first be imported from."""

    label: str
    kind: Kind
    detail: str | None = None
    doc: str | None = None
    imports: str | None = None


def candidates(analysis: Analysis, offset: int) -> list[Candidate]:
    """The nearest come first."""
    text, start, end = analysis.source.text, offset, offset
    while start and f"_{text[start - 1]}".isidentifier():
        start -= 1
    while end < len(text) and f"_{text[end]}".isidentifier():
        end += 1
    tokens, comments = tokenize(Source("", text[text.rfind("\n", 0, start) + 1 : offset]))
    if comments or (tokens and (tokens[-1].type == "ERROR" or isinstance(tokens[-1].value, int | float))):
        return []
    if importing := _IMPORTING.search(text, 0, start):
        return list(_importable(analysis, importing["path"].split("."), bool(importing["names"])))
    path: Sequence[ast.Node] = ()
    for attempt in _mendings(text[:start], text[end:]):
        mended = Analysis(analysis.buffer.holding(attempt))
        found = names.enclosing(mended.tree, start + 1)
        if names.name_span(found[-1]).text.strip("() ") == _HOLE:
            analysis, path = mended, found
            break
    if text.endswith(".", 0, start) and not text.endswith("..", 0, start):
        return (
            list(_members(analysis, path[-1].value)) if path and isinstance(path[-1], ast.Attribute) else []
        )
    unique: dict[str, Candidate] = {}
    for each in _in_sight(analysis, path):
        unique.setdefault(each.label, each)
    return [each for each in unique.values() if each.label != _HOLE]


def _mendings(before: str, after: str) -> Iterator[str]:
    """Texts with a name at the cursor, which keep less and less of the declaration after it."""
    yield before + _HOLE + after
    opened: list[str] = []
    chunks = layout.split(tokenize(Source("", before + _HOLE))[0])
    for token in chunks[-1].tokens:
        if token.type in _CLOSERS:
            opened.append(_CLOSERS[token.type])
        elif token.type in layout.OPENER and opened:
            opened.pop()
    following = _NEXT_DECLARATION.search(after)
    assert following is not None
    closers, rest = "".join(reversed(opened)), after[following.start() :]
    # An `if`, a loop or a function may still lack its body, inside any of the brackets.
    yield f"{before}{_HOLE}{closers}\n{rest}"
    for depth in range(len(closers) + 1):
        yield f"{before}{_HOLE}{closers[:depth]} {{}}{closers[depth:]}\n{rest}"


def _importable(analysis: Analysis, path: Sequence[str], wants_names: bool) -> Iterator[Candidate]:
    whole = analysis.tree.span
    if wants_names:
        module = analysis.imported(ast.Import(tuple(path), (), span=whole, path_span=whole))
        offered = names.declarations(module).values()
        yield from (_declared(each) for each in offered if path[0] != "std" or not each.name.startswith("_"))
    elif path[0] == "std":
        yield from (Candidate(name.removeprefix("std."), "Module") for name in library.names())
    else:
        own = analysis.buffer.path
        directory = (own.parent if own else Path()).joinpath(*path)
        files = [each.stem for each in directory.glob("*.kina") if each != own]
        folders = [each.parent.name for each in directory.glob("*/*.kina")]
        found = {*files, *folders, *(() if path[0] else ("std",))}
        yield from (Candidate(name, "Module") for name in sorted(found) if name.isidentifier())


def _members(analysis: Analysis, value: ast.Expr) -> Iterator[Candidate]:
    for term in analysis.terms(value.span)[:1]:
        if isinstance(term, MeshOf):
            yield from (Candidate(name, "Field", f"an axis of {term.name}") for name, _ in term.axes)
        match type_of(term):
            case StructType(_, _, fields):
                docs = {name: each.doc for name, each in names.fields_of(analysis, value).items()}
                for name, type_ in fields:
                    yield Candidate(name, "Field", analysis.spelt(value.span, show(type_)), docs.get(name))
            case TupleType(items):
                for position, type_ in enumerate(items):
                    yield Candidate(str(position), "Field", analysis.spelt(value.span, show(type_)))
            case TensorType():
                yield from (Candidate(name, "Field") for name in ("shape", "dtype"))


def _in_sight(analysis: Analysis, path: Sequence[ast.Node]) -> Iterator[Candidate]:
    for name, node in reversed(names.locals_at(path).items()):
        span = names.name_span(node)
        types = (analysis.spelt(span, describing.term_text(term)) for term in analysis.terms(span))
        yield Candidate(name, "Variable", next(types, None) or describing.signature(node))
    if len(path) > 1 and isinstance(call := path[-2], ast.Call) and call.callee is not path[-1]:
        for name, node in names.keywords_of(analysis, [*path[:-1], call.callee]).items():
            yield Candidate(f"{name} = ", "Field", describing.signature(node))
    yield from map(_declared, names.globals_of(analysis).values())
    yield from (_built_in(name, term) for name, term in prelude().items())
    yield from (Candidate(word, "Keyword") for word in (*RESERVED, *layout.CONTEXTUAL))
    for module in library.names():
        offered = names.declarations(library.module(module)).values()
        yield from (_declared(each, module) for each in offered if not each.name.startswith("_"))


def _declared(node: ast.Named, module: str | None = None) -> Candidate:
    is_function = isinstance(node, ast.Function | ast.Operation)
    kind: Kind = "Function" if is_function else "Constant" if isinstance(node, ast.Const) else "Struct"
    return Candidate(node.name, kind, " ".join(describing.signature(node).split()), node.doc, module)


def _built_in(name: str, term: Term) -> Candidate:
    kind: Kind = "Function" if isinstance(term, Builtin) else "Constant" if type_of(term) else "Struct"
    return Candidate(name, kind, describing.term_text(term))
