"""Writes MLIR text: names, constants, regions, and the helpers and failures that a module collects."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from kina_hw.tile.ir import Failure
from kina_syntax import Span
from kina_types.core.ir import Module

INDEX = "index"


@dataclass(frozen=True, slots=True)
class Value:
    name: str
    type: str

    def __str__(self) -> str:
        return self.name


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def types_of(values: Iterable[Value]) -> str:
    return listed(value.type for value in values)


def typed(values: Sequence[Value]) -> str:
    """`%a, %b : f32, i1`, or nothing for no values."""
    return f"{listed(values)} : {types_of(values)}" if values else ""


def declared(values: Iterable[Value]) -> str:
    return listed(f"{value}: {value.type}" for value in values)


def identifier(name: str) -> str:
    """A name from the user's program, as one that can mean nothing else."""
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name)[:40].strip("_")
    return plain if plain[:1].isalpha() else f"v{plain}"


@cache
def _templates() -> dict[str, str]:
    """Each paragraph of helpers.mlir that has a function, by the function's name without `.$T`."""
    paragraphs = files(__package__).joinpath("helpers.mlir").read_text().strip().split("\n\n")
    return {found[1]: text for text in paragraphs if (found := re.search(r"private @([\w.]*\w)", text))}


class Unit:
    """What the functions of one module share."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.symbols = {
            each.name: f"@fn{n}_{identifier(each.name)}" for n, each in enumerate(module.functions)
        }
        self.failures: dict[Failure, int] = {}
        self._helpers: dict[str, str] = {}
        self._written = 0

    def helper(self, name: str, type_: str = "") -> str:
        """The symbol of a function of helpers.mlir, with `type_` for its `$T`."""
        symbol = f"@{name}.{type_}" if type_ else f"@{name}"
        if symbol not in self._helpers:
            self._helpers[symbol] = _templates()[name].replace("$T", type_) + "\n"
            for callee, generic in re.findall(r"call @([\w.]*\w)(\.\$T)?", _templates()[name]):
                self.helper(callee, generic and type_)
        return symbol

    def new_helpers(self) -> list[str]:
        """The text of the helpers that have come into use since the last call."""
        texts = list(self._helpers.values())[self._written :]
        self._written += len(texts)
        return texts

    def failure(self, code: str, message: str, span: Span | None) -> int:
        return self.failures.setdefault(Failure(code, message, span), len(self.failures))


class Writer:
    """The body of one function. `span` is where a failure is reported."""

    def __init__(self, unit: Unit, span: Span | None) -> None:
        self.unit, self.span = unit, span
        self._lines: list[str] = []
        self._depth = 1
        self._names: Counter[str] = Counter()
        self._constants: dict[str, Value] = {}

    def function(self, head: str, parameters: Sequence[Value], results: Sequence[Value]) -> str:
        """The finished text."""
        self.line(f"return {typed(results)}")
        constants = [f"  {value} = arith.constant {text}" for text, value in self._constants.items()]
        signature = f"func.func {head}({declared(parameters)}) -> ({types_of(results)}) {{"
        return "\n".join([signature, *constants, *self._lines, "}\n"])

    def fresh(self, type_: str, hint: str = "v") -> Value:
        name = identifier(hint)
        self._names[name] += 1
        return Value(f"%{name}" if self._names[name] == 1 else f"%{name}.{self._names[name] - 1}", type_)

    def line(self, text: str, results: Sequence[Value] = ()) -> None:
        self._lines.append(
            ("  " * self._depth + (f"{listed(results)} = {text}" if results else text)).rstrip()
        )

    def comment(self, text: str) -> None:
        self.line("// " + text.encode("unicode_escape").decode())

    def op(self, text: str, type_: str, hint: str = "v") -> Value:
        result = self.fresh(type_, hint)
        self.line(text, [result])
        return result

    @contextmanager
    def region(self, head: str, results: Sequence[Value] = (), tail: str = "}") -> Iterator[None]:
        """Without a `tail`, the head of the next region closes this one."""
        self.line(f"{head} {{", results)
        self._depth += 1
        yield
        self._depth -= 1
        if tail:
            self.line(tail)

    def constant(self, literal: str, type_: str) -> Value:
        text = literal if type_ == "i1" else f"{literal} : {type_}"
        if text not in self._constants:
            hint = f"c{literal.replace('-', 'm')}" + f"_{type_}" * (type_ != INDEX)
            self._constants[text] = self.fresh(type_, literal if type_ == "i1" else hint)
        return self._constants[text]

    def index(self, number: int) -> Value:
        return self.constant(str(number), INDEX)

    def apply(self, name: str, *operands: Value) -> Value:
        """An operation whose operands and result are of one type."""
        return self.op(f"{name} {listed(operands)} : {operands[0].type}", operands[0].type)

    def compare(self, predicate: str, left: Value, right: Value) -> Value:
        name = "arith.cmpf" if left.type.startswith("f") else "arith.cmpi"
        return self.op(f"{name} {predicate}, {left}, {right} : {left.type}", "i1")

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.op(f"arith.select {condition}, {then}, {otherwise} : {then.type}", then.type)

    def invert(self, value: Value) -> Value:
        return self.apply(
            "arith.xori", value, self.constant("true" if value.type == "i1" else "-1", value.type)
        )

    def convert(self, name: str, value: Value, type_: str) -> Value:
        return value if value.type == type_ else self.op(f"{name} {value} : {value.type} to {type_}", type_)

    def index_cast(self, value: Value) -> Value:
        """From index to i64, or back."""
        return self.convert("arith.index_cast", value, "i64" if value.type == INDEX else INDEX)

    def call(self, symbol: str, operands: Sequence[Value], types: Sequence[str]) -> list[Value]:
        results = [self.fresh(type_) for type_ in types]
        self.line(
            f"func.call {symbol}({listed(operands)}) : ({types_of(operands)}) -> ({listed(types)})", results
        )
        return results

    def failure(self, code: str, message: str) -> Value:
        return self.index(self.unit.failure(code, message, self.span))

    def check(self, holds: Value, code: str, message: str, details: Sequence[Value] = ()) -> None:
        """Ends the run unless `holds`. The message may mention two details."""
        self.comment(f"{code}: {message}")
        first, second, *_ = *details, self.index(0), self.index(0)
        self.call(self.unit.helper("runtime.check"), [holds, self.failure(code, message), first, second], [])
