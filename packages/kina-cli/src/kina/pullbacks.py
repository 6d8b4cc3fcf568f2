"""The reverse derivative of a loaded function, for a framework that keeps its own tape.

It is a Kina function that calls `vjp`, written after the program's own source and checked with it.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Mapping
from itertools import count

from kina import checking
from kina.commands.values import flatten
from kina.entry import Entry
from kina.program import accept
from kina_runtime import ArgumentError, members
from kina_syntax import ast, parse
from kina_types.core import types
from kina_types.core.display import show
from kina_types.core.ir import Function, Kind
from kina_types.core.substitute import free_variables

Path = tuple[str, ...]


class Pullback:
    """Takes the cotangent of a function's result back to its arguments. Each call runs the function again."""

    def __init__(self, entry: Entry) -> None:
        function, self._source = entry.function, entry.program.sources[0]
        if self._source.name.endswith(".kir"):
            raise ValueError(f"{function.name} is differentiated from its source, so load the .kina file")
        if function.binds:
            raise ValueError(
                f"the result of {function.name} has a size found at run time, which its cotangent cannot "
                "have; wrap a function that reduces or pads it"
            )
        self._entry = entry
        self._parts = dict(_float_parts(function, function.result_types[0], ()))
        self._parameters = {each.name: each.type for each in function.body.parameters}
        # No name of the program starts with it, so none is hidden.
        self._prefix = next(name for n in count() if (name := f"pull{n}_") not in self._source.text)
        self._derived: dict[tuple[str, ...], Entry] = {}
        self._lock = threading.Lock()

    def gives(self, path: str) -> bool:
        """Whether the tensor of the result at this dotted path has a cotangent."""
        return any(tuple(path.split("."))[: len(part)] == part for part in self._parts)

    def admit(self, by: Collection[str]) -> None:
        """Raises ArgumentError unless there is a derivative by each of these parameters."""
        function = self._entry.function
        for name in by:
            if name in self._parameters and not _is_tree(function, self._parameters[name]):
                raise ArgumentError(
                    f"argument `{name}` of {function.name} needs a gradient, but "
                    f"{show(self._parameters[name])} is not made of floats only; pass its floats apart"
                )

    def __call__(
        self, arguments: Mapping[str, object], cotangent: object, by: Collection[str]
    ) -> dict[str, object]:
        """The gradient of each tensor of the parameters `by`, under its dotted path, such as `p.bias`.

        `arguments` are the call's, by name, and `cotangent` is a nest like its result.
        """
        self.admit(by)
        names = tuple(name for name in self._parameters if name in by)
        with self._lock:
            if names not in self._derived:
                self._derived[names] = self._derive(names)
        seeds = {f"{self._prefix}{n}": _part(cotangent, path) for n, path in enumerate(self._parts)}
        gradients = self._derived[names](**arguments, **seeds)
        return dict(flatten(dict(zip(names, gradients, strict=True)), ""))

    def _derive(self, by: tuple[str, ...]) -> Entry:
        text = f"{self._source.text}\n{self._text(by)}"
        path = None if self._source.name == "<input>" else self._source.name
        return self._entry.sibling(accept(checking.check(text, path)), f"{self._prefix}back")

    def _text(self, by: tuple[str, ...]) -> str:
        function, own = self._entry.function, self._prefix
        node = next(
            each
            for each in parse(self._source)[0].declarations
            if isinstance(each, ast.Function) and each.name == function.name
        )
        generics = ", ".join(each.span.text for each in node.generics)
        seeds = [f"{own}{n}: {show(type_)}" for n, type_ in enumerate(self._parts.values())]
        parameters = ", ".join([*seeds, *(each.span.text for each in node.parameters)])
        facts = ", ".join(f"({each.span.text})" for each in node.where)
        passed = {each.name: each.name for each in node.parameters}
        passed |= {name: f"{own}x.{n}" for n, name in enumerate(by)}
        declared = {each.name for each in node.generics}
        inferred = free_variables(*self._parameters.values())
        for each in function.generics:
            if each.name in declared and (each.kind is Kind.DIM or each.name not in inferred):
                passed[each.name] = f"[*{each.name}]" if each.kind is Kind.PACK else each.name
        call = f"{function.name}({', '.join(f'{name} = {value}' for name, value in passed.items())})"
        floats = "".join(".".join((f"{own}y", *path)) + ", " for path in self._parts)
        return (
            f"fn {own}back{generics and f'[{generics}]'}({parameters}){facts and f' where {facts}'} {{\n"
            f"  let {own}f = fn({own}x) {{ let {own}y = {call}; ({floats}) }}\n"
            f"  vjp({own}f, ({', '.join(by)},)).1(({''.join(f'{own}{n}, ' for n in range(len(seeds)))}))\n"
            "}\n"
        )


def _part(nest: object, path: Path) -> object:
    for key in path:
        nest = (members(nest) or {})[key]
    return nest


def _float_parts(function: Function, type_: types.Type, path: Path) -> Iterator[tuple[Path, types.Type]]:
    """Structs are taken apart, as their names need not be in scope, and only some fields may be floats."""
    match type_:
        case types.TupleType(items):
            for position, item in enumerate(items):
                yield from _float_parts(function, item, (*path, str(position)))
        case types.StructType(_, _, fields):
            for name, item in fields:
                yield from _float_parts(function, item, (*path, name))
        case _ if _is_tree(function, type_):
            yield path, type_
        case types.ListType() | types.TypeVariable():
            raise ValueError(
                f"{function.name} gives {show(type_)}, whose floats cannot be told from the rest; "
                "give the floats apart, or as a `Tree`"
            )


def _is_tree(function: Function, type_: types.Type) -> bool:
    match type_:
        case types.TensorType(types.ElementVariable()):
            return True
        case types.TensorType():
            return type_.dtype.is_float
        case types.TupleType(items):
            return all(_is_tree(function, item) for item in items)
        case types.StructType(_, _, fields):
            return all(_is_tree(function, item) for _, item in fields)
        case types.ListType(item):
            return _is_tree(function, item)
        case types.TypeVariable(name):
            return any(each.name == name and each.kind is Kind.TREE for each in function.generics)
        case _:
            return False
