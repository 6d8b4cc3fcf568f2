"""What `kina repl` knows: the declarations and values so far. An input that fails changes nothing.

Each statement is compiled as a function of the earlier values that it names, so nothing runs twice.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import PurePath
from typing import Any

from kina import checking
from kina.backends import Backend
from kina.commands.output import print_diagnostics
from kina.commands.values import show as shown_value
from kina.entry import declaration, entry_for
from kina.errors import CompileError
from kina.program import Program, accept
from kina_runtime.values import is_sparse
from kina_syntax import Diagnostic, Source, Span, ast, parse
from kina_syntax.layout import DECLARATIONS
from kina_types.core import types
from kina_types.core.display import show

_NAME = "<repl>"
_OWN = "repl__"
_DECLARATION = re.compile(rf"(?:\s*#.*\n)*\s*({'|'.join(DECLARATIONS)})\s+\w")
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*"|#.*')
_OPEN_END = re.compile(r"(?:[-+*/%@,=<>]|\b(?:and|or|not|else))$")


def is_complete(text: str) -> bool:
    """Whether an input can end here."""
    code = _STRING_OR_COMMENT.sub('""', re.sub(r"(?m)^\s*#.*", "", text)).removesuffix('""').rstrip()
    if (depth := sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))) != 0:
        return depth < 0
    if text.endswith("\n\n"):
        return True
    lacks_body = (
        re.match(r"\s*(?:(?:fn|kernel|struct|effect)\s+\w|(?:for|while|if)\b)", code) and "{" not in code
    )
    is_comment = not code and "#" in text
    return not (lacks_body or is_comment or (_OPEN_END.search(code) and not text.rstrip().endswith('"')))


@dataclass(frozen=True)
class _Binding:
    """`statement` brings a name into scope, from `inputs`: the types and values of hidden parameters."""

    statement: str
    inputs: Mapping[str, tuple[str, object]]
    is_mutable: bool = False
    is_arithmetic: bool = False


@dataclass
class Session:
    backend: Backend
    _declarations: dict[str, str] = field(default_factory=dict)
    _bindings: dict[str, _Binding] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=count)

    def enter(self, text: str) -> None:
        """Takes declarations, or runs statements and prints the value of each expression."""
        text = unicodedata.normalize("NFC", text.strip())
        if _DECLARATION.match(text):
            self._declare(text)
            return
        before = dict(self._bindings)
        try:
            for statement in _statements(text):
                self._run(statement)
        except BaseException:
            self._bindings = before
            raise

    def type_of(self, text: str) -> str:
        """The type of an expression, or the signature of a function. Nothing is run."""
        text = unicodedata.normalize("NFC", text.strip())
        if text in self._declarations and text not in self._bindings:
            program = self._check("", "", "")
            if text in program.functions:
                return declaration(program.functions[text])
            if header := _imported_header(self._declarations[text], program):
                return header
        function = self._function(self._named(text), "", text, "").functions[_OWN]
        return show(function.result_types[0])

    def _declare(self, text: str) -> None:
        module, errors = parse(Source(_NAME, text))
        if errors:
            raise CompileError(errors)
        new: dict[str, str] = {}
        for node in module.declarations:
            if isinstance(node, ast.Import):
                new |= {each.name: f"import {'.'.join(node.path)} {{ {each.name} }}" for each in node.names}
            elif not isinstance(node, ast.Broken):
                new[node.name] = node.span.text
        kept = {name: each for name, each in self._declarations.items() if name not in new}
        replace(self, _declarations=kept)._check("", text, "")
        self._declarations = kept | new
        self._bindings = {name: each for name, each in self._bindings.items() if name not in new}

    def _run(self, statement: ast.Statement) -> None:
        text = statement.span.text
        used = self._named(text)
        mutable = {name: True for name, each in used.items() if each.is_mutable}
        bound, (before, after) = {}, (f"let {_OWN}value = {{", "}")
        if isinstance(statement, ast.Let):
            bound = dict.fromkeys(_names(statement.pattern), statement.mutable)
            before, after = f"let {_OWN}value = ()", ""
        kept = mutable | bound
        results = "".join(f"{name}, " for name in (f"{_OWN}value", *kept))
        try:
            program = self._function(used, before, text, f"{after}\n({results})")
        except CompileError as error:
            if any(each.file == _NAME for each in error.diagnostics):
                raise
            # The statement is right, but its value cannot be returned: a generic function, say.
            self._function(used, before, text, f"{after}\n()")
            self._keep_as_text(statement, used)
            return
        result = program.functions[_OWN].result_types[0]
        assert isinstance(result, types.TupleType)
        if _has_function(result) or (isinstance(statement, ast.Let) and _is_arithmetic(statement, used)):
            self._keep_as_text(statement, used)
            return
        try:
            value, *values = entry_for(program, _OWN, self.backend)(
                **{name: value for name, (_, value) in _inputs(used).items()}
            )
        except CompileError as error:
            raise CompileError(_moved(error.diagnostics, program.sources[0].text.rfind(text), text)) from None
        for name, type_, each in zip(kept, result.items[1:], values, strict=True):
            hidden = f"{_OWN}{next(self._numbers)}"
            self._bindings[name] = _Binding(
                f"{'var' if kept[name] else 'let'} {name} = {hidden}",
                {hidden: (_concrete(type_, each), each)},
                kept[name],
            )
        print(*shown_value(value), sep="", end="")

    def _keep_as_text(self, statement: ast.Statement, used: Mapping[str, _Binding]) -> None:
        """Neither a function nor a dimension can be passed from outside, so each use has its definition."""
        if not isinstance(statement, ast.Let):
            print(self.type_of(statement.span.text))
            return
        scope = "".join(f"{each.statement}\n" for each in used.values())
        for name in _names(statement.pattern):
            self._bindings[name] = _Binding(
                f"let {name} = {{\n{scope}{statement.span.text}\n{name}\n}}",
                _inputs(used),
                is_arithmetic=_is_arithmetic(statement, used),
            )

    def _named(self, text: str) -> dict[str, _Binding]:
        words = set(re.findall(r"\w+", text))
        return {name: each for name, each in self._bindings.items() if name in words}

    def _function(self, used: Mapping[str, _Binding], before: str, text: str, after: str) -> Program:
        parameters = ", ".join(f"{name}: {type_}" for name, (type_, _) in _inputs(used).items())
        scope = "".join(f"{each.statement}\n" for each in used.values())
        return self._check(f"fn {_OWN}({parameters}) {{\n{scope}{before}\n", text, f"\n{after}\n}}")

    def _check(self, before: str, text: str, after: str) -> Program:
        """Checks the user's `text` in its surroundings, which diagnostics do not show."""
        before = "".join(f"{each}\n" for each in self._declarations.values()) + before
        checked = checking.check(f"{before}{text}{after}")
        diagnostics = _moved(checked.diagnostics, len(before), text)
        program = accept(replace(checked, diagnostics=diagnostics))
        print_diagnostics(each for each in diagnostics if each.file == _NAME)
        return program


def _statements(text: str) -> tuple[ast.Statement, ...]:
    before = f"fn {_OWN}() {{\n"
    module, errors = parse(Source("<input>", f"{before}{text}\n}}"))
    if not errors and len(module.declarations) > 1:
        errors = parse(Source(_NAME, text))[1]
    if errors:
        raise CompileError(_moved(errors[:1], len(before), text, clamp=True))
    function = module.declarations[0]
    assert isinstance(function, ast.Function)
    return function.body.statements if function.body else ()


def _moved(diagnostics: Iterable[Diagnostic], start: int, text: str, clamp: bool = False) -> list[Diagnostic]:
    """The diagnostics, with those about `text`, which stands at `start`, placed in it alone."""
    source = Source(_NAME, text)

    def move(span: Span) -> Span:
        if span.source.name != "<input>" or not (clamp or start <= span.start < start + len(text)):
            return span
        first, last = (max(0, min(each - start, len(text))) for each in (span.start, span.end))
        return Span(source, first, last)

    return [
        replace(each, span=move(each.span), related=tuple((move(span), why) for span, why in each.related))
        for each in diagnostics
    ]


def _imported_header(declared: str, program: Program) -> str | None:
    """The signature of an imported function as its file has it, since core holds only those that are used."""
    node = parse(Source(_NAME, declared))[0].declarations[0]
    if not isinstance(node, ast.Import):
        return None
    for source in (each for each in program.sources if PurePath(each.name).stem == node.path[-1]):
        for each in parse(source)[0].declarations:
            if isinstance(each, ast.Function) and each.body and each.name == node.names[0].name:
                return source.text[each.span.start : each.body.span.start].strip()
    return None


def _inputs(bindings: Mapping[str, _Binding]) -> dict[str, tuple[str, object]]:
    return {name: each for binding in bindings.values() for name, each in binding.inputs.items()}


def _names(pattern: ast.Pattern) -> list[str]:
    if isinstance(pattern, ast.TuplePattern):
        return [name for item in pattern.items for name in _names(item)]
    return [pattern.name] if isinstance(pattern, ast.NamePattern) else []


def _is_arithmetic(statement: ast.Let, used: Mapping[str, _Binding]) -> bool:
    """Whether the value is only numbers and sizes, and so may be a dimension or take any element type."""
    text = re.sub(r"\w+\.shape(?:\[-?\d+\])?", "0", statement.value.span.text)
    for name in (name for name, each in used.items() if each.is_arithmetic):
        text = re.sub(rf"\b{name}\b(?!\s*[(\[])", "0", text)
    return (
        not statement.mutable
        and re.fullmatch(r"[-+*/%()\[\],\s\d._e]*", text) is not None
        and "\n" not in text
    )


def _has_function(type_: types.Type) -> bool:
    match type_:
        case types.TupleType(items):
            return any(map(_has_function, items))
        case types.StructType(_, _, fields):
            return any(_has_function(item) for _, item in fields)
        case types.ListType(item):
            return _has_function(item)
        case _:
            return isinstance(type_, types.FunctionType)


def _concrete(type_: types.Type, value: Any) -> str:
    """The type with the sizes and the format that were found at run time."""
    match type_:
        case types.TensorType(element, shape) if shape:
            storage = f" is {value.format}" if is_sparse(value) else ""
            return f"{show(types.TensorType(element, ()))}{list(value.shape)}{storage}"
        case types.TupleType(items):
            return f"({''.join(f'{_concrete(*each)}, ' for each in zip(items, value, strict=True))})"
        case _:
            return show(type_)
