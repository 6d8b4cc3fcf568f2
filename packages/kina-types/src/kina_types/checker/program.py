"""A whole program: loads a file and its imports, checks every declaration, and gathers the core module."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from kina_syntax import Diagnostic, Source, Span, ast, parse, read_source
from kina_types.checker import declarations, effects, library, nodes
from kina_types.checker.codes import Code
from kina_types.checker.habits import suggestion
from kina_types.checker.terms import FAILED, Declared, EffectName, Sparsity, Term
from kina_types.checker.units import Item, Run, Unit, Watch
from kina_types.core import ops
from kina_types.core.effects import BUILT_IN, RANDOM, faults
from kina_types.core.ir import Function, Module
from kina_types.core.walk import callees, nested

_DEEPEST_IMPORT = 100
_UNREADABLE = "K1000"


def check_program(
    source: Source, path: Path | None, watch: Watch | None = None
) -> tuple[list[Diagnostic], Module | None, tuple[Source, ...], Module]:
    """Imports are found beside `path`, or without one in the working directory."""
    loader = _Loader(watch)
    loader.load_file(source, path, "")
    run = loader.run
    for unit in loader.own_units:
        for item in _innermost_first(unit):
            declarations.check(item)
    _check_needed(run)
    if any(map(_draws, (*run.needed, *loader.own_units[-1].items.values()))):
        # Staging puts this handler around an entry point that leaves Random unhandled.
        run.needed[run.library("std.random").items["seeded"]] = None
        _check_needed(run)
    own = (item for item in loader.own_units[-1].items.values() if isinstance(item.node, ast.Function))
    functions = tuple(item.function for item in dict.fromkeys([*own, *run.needed]) if item.function)
    declared = tuple(filter(None, map(effects.in_core, list(run.effects.values()))))
    # An imported function that nothing calls is no part of the module, but its errors count.
    imported = (item.function for unit in loader.own_units for item in unit.items.values() if item.function)
    for fault in faults(Module(tuple(dict.fromkeys([*functions, *imported])), declared), run.solver):
        run.report(fault)
    order = {source.name: position for position, source in enumerate(loader.sources)}
    diagnostics = sorted(
        run.diagnostics.values(), key=lambda each: (order.get(each.file, len(order)), each.span.start)
    )
    errors = [diagnostic.span for diagnostic in diagnostics if diagnostic.severity == "error"]
    items = dict.fromkeys([*(item for unit in loader.own_units for item in unit.items.values()), *run.needed])
    intact = Module(_intact(items, errors), declared)
    return diagnostics, None if errors else Module(functions, declared), tuple(loader.sources), intact


def _intact(items: Iterable[Item], errors: Sequence[Span]) -> tuple[Function, ...]:
    def holds(whole: Span, error: Span) -> bool:
        return whole.source == error.source and whole.start <= error.start <= whole.end

    found = [
        item.function
        for item in items
        if item.function and not any(holds(item.node.span, error) for error in errors)
    ]
    while errors:
        names = {function.name for function in found}
        whole = [function for function in found if names.issuperset(callees(function.body))]
        if len(whole) == len(found):
            break
        found = whole
    return tuple(found)


def _check_needed(run: Run) -> None:
    """Only the functions of std that the program reaches are checked."""
    while waiting := [item for item in run.needed if "body" not in item.finished]:
        for item in waiting:
            declarations.check(item)


def _draws(item: Item) -> bool:
    every = (statement.op for statement in nested(item.function.body)) if item.function else ()
    return any(isinstance(op, ops.Perform) and op.effect.name == RANDOM for op in every)


def _innermost_first(unit: Unit) -> Iterator[Item]:
    """Each item after those that it needs the inside of, so that a long chain does not use up the stack."""

    def needs(item: Item) -> Iterator[Item]:
        names = (node.name for node in nodes.descendants(item.node) if isinstance(node, ast.Name))
        return (unit.items[name] for name in names if name in unit.items)

    declared = [
        item for item in unit.items.values() if isinstance(item.node, ast.Function) and item.node.result
    ]
    seen = set(declared)
    for root in unit.items.values():
        stack = [] if root in seen else [(root, needs(root))]
        seen.add(root)
        while stack:
            item = next((item for item in stack[-1][1] if item not in seen), None)
            if item is None:
                yield stack.pop()[0]
            else:
                seen.add(item)
                stack.append((item, needs(item)))
    yield from declared


class _Loader:
    """`own_units` are the files that are not std's, each after those that it imports."""

    def __init__(self, watch: Watch | None) -> None:
        self.run = Run(self._library, watch)
        self._read: Callable[[Path], Source | Diagnostic] = watch.read if watch else read_source
        self._parse = watch.parse if watch else parse
        self.own_units: list[Unit] = []
        self.sources: list[Source] = []
        self._loaded: dict[str, Unit] = {}
        self._loading: dict[str, str] = {}

    def load_file(self, source: Source, path: Path | None, prefix: str) -> Unit:
        key = os.path.realpath(path) if path else ""
        self.sources.append(source)
        self._loading[key] = source.name
        module, diagnostics = self._parse(source)
        for diagnostic in diagnostics:
            self.run.report(diagnostic)
        unit = self._declare(module, path.parent if path else Path(), prefix)
        del self._loading[key]
        self._loaded[key] = unit
        self.own_units.append(unit)
        return unit

    def _declare(self, module: ast.Module, directory: Path, prefix: str) -> Unit:
        unit = Unit(self.run, prefix)
        places: dict[str, Span] = {}

        def claim(name: str, span: Span) -> bool:
            if name in places:
                related = ((places[name], "it is first named here"),)
                title = f"`{name}` is declared or imported twice"
                self.run.report(Diagnostic("error", Code.DUPLICATE.value, title, span, related=related))
                unit.names[name] = FAILED
            return places.setdefault(name, span) is span

        for node in module.declarations:
            if isinstance(node, ast.Broken):
                unit.broken.update(node.names)
            elif isinstance(node, ast.Import):
                other = self._import(node, directory, prefix)
                for name in node.names:
                    term = self._member(other, node, name) if other else FAILED
                    if unit.names.get(name.name) != term and claim(name.name, name.span):
                        unit.names[name.name] = term
            elif isinstance(node, ast.Effect):
                effect = effects.declare(node, unit)
                if node.name in (*BUILT_IN, effects.PURE):
                    self._error(Code.DUPLICATE, f"`{node.name}` is built in", node.name_span)
                elif claim(node.name, node.name_span):
                    unit.effects[node.name] = effect
                    unit.names[node.name] = EffectName(effect)
                    self.run.effects[effect.name] = effect
                for each in node.operations:
                    if claim(each.name, each.name_span):
                        unit.items[each.name] = effect.operations[each.name]
                        is_declared = unit.effects.get(node.name) is effect
                        unit.names[each.name] = Declared(unit.items[each.name]) if is_declared else FAILED
            elif claim(node.name, node.name_span):
                item = unit.items[node.name] = Item(node, unit)
                is_sparsity = isinstance(node, ast.Format | ast.Structure)
                unit.names[node.name] = Sparsity(node.name, item) if is_sparsity else Declared(item)
        unit.names.update(dict.fromkeys(unit.broken - unit.names.keys(), FAILED))
        # An imported effect brings its operations, but for those whose names are taken.
        for term in list(unit.names.values()):
            if isinstance(term, EffectName):
                unit.names = {
                    key: Declared(item) for key, item in term.effect.operations.items()
                } | unit.names
        return unit

    def _member(self, unit: Unit, node: ast.Import, name: ast.Name) -> Term:
        if name.name in unit.effects:
            return EffectName(unit.effects[name.name])
        # What std keeps to itself starts with an underscore.
        offered = [each for each in unit.items if node.path[0] != "std" or not each.startswith("_")]
        if name.name in offered:
            return unit.names[name.name]
        if name.name not in unit.broken:
            title = f"{'.'.join(node.path)} declares nothing named `{name.name}`"
            self._error(Code.NOT_DECLARED, title, name.span, suggestion(name.name, [*offered, *unit.effects]))
        return FAILED

    def _import(self, node: ast.Import, directory: Path, prefix: str) -> Unit | None:
        name, span = ".".join(node.path), node.path_span
        if node.path[0] == "std":
            if name not in library.names():
                self._error(
                    Code.NO_MODULE,
                    f"there is no module {name}",
                    span,
                    f"std has {', '.join(library.names())}",
                )
                return None
            return self._library(name)
        path = directory.joinpath(*node.path[:-1], f"{node.path[-1]}.kina")
        key = os.path.realpath(path)
        if key in self._loaded:
            return self._loaded[key]
        if key in self._loading:
            chain = list(self._loading.values())[list(self._loading).index(key) :]
            title = f"imports form a cycle: {' -> '.join([*chain, chain[0]])}"
            self._error(
                Code.IMPORT_CYCLE, title, span, "move what the files share into one that imports neither"
            )
        elif len(self._loading) >= _DEEPEST_IMPORT:
            self._error(Code.LIMIT, f"imports are nested more than {_DEEPEST_IMPORT} deep", span)
        elif isinstance(source := self._read(path), Diagnostic):
            if source.code == _UNREADABLE:
                self._error(
                    Code.NO_MODULE, f"there is no module {name}: {source.title}", span, _near(name, path)
                )
            else:
                self.run.report(source)
        else:
            package = prefix[:-1].rpartition(".")[0]
            return self.load_file(source, path, f"{package}.{name}." if package else f"{name}.")
        return None

    def _library(self, name: str) -> Unit:
        if name not in self._loaded:
            self.sources.append(library.module(name).span.source)
            self._loaded[name] = self._declare(library.module(name), Path(), f"{name}.")
        return self._loaded[name]

    def _error(self, code: Code, title: str, span: Span, help: str | None = None) -> None:
        self.run.report(Diagnostic("error", code.value, title, span, help=help))


def _near(name: str, path: Path) -> str | None:
    """The help for a module that is not at `path`: one beside it, or in std, with a like name."""
    package = name.removesuffix(path.stem)
    try:
        beside = [package + each.stem for each in path.parent.glob("*.kina") if each != path]
    except OSError:
        beside = []
    return f"did you mean `std.{name}`?" if f"std.{name}" in library.names() else suggestion(name, beside)
