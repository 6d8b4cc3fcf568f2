"""The checks that need staging, and the layouts that they infer.

They can take seconds, so they run in a process of their own while the server goes on answering.
"""

from __future__ import annotations

import asyncio
import multiprocessing
import os
import signal
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from multiprocessing.connection import Connection
from typing import TypeAlias

from kina import checking
from kina.errors import fault, whole_file
from kina.lsp import names
from kina.lsp.analysis import Analysis, Buffer, type_of
from kina_syntax import Diagnostic, Span, ast
from kina_types.checker.nodes import descendants, tail
from kina_types.checker.terms import Declared
from kina_types.core import ops
from kina_types.core.ir import Module
from kina_types.core.refinements import Layout
from kina_types.core.spelling import refined
from kina_types.core.types import Pack, TensorType
from kina_types.core.walk import nested

_Layouts: TypeAlias = Mapping[Span, set[tuple[Layout, int]]]
# An expression, and the positions that lead through its tuples to one item.
_Part: TypeAlias = tuple[ast.Expr, tuple[int, ...]]


@dataclass(frozen=True)
class Findings:
    """The diagnostics of `kina check`, and each `let`'s type with its layout, by where its name starts."""

    diagnostics: Sequence[Diagnostic]
    layouts: Mapping[int, str]


class Worker:
    """It takes one text at a time, and starts its process when it first needs one."""

    def __init__(self) -> None:
        self._pipe: Connection | None = None

    async def findings(self, buffer: Buffer) -> Findings:
        """Raises `EOFError` or `OSError` if the process has died. The next call starts another."""
        pipe, self._pipe = self._pipe or _started(), None
        loop, answered = asyncio.get_running_loop(), asyncio.Event()
        pipe.send(buffer)
        loop.add_reader(pipe.fileno(), answered.set)
        try:
            await answered.wait()
        finally:
            loop.remove_reader(pipe.fileno())
        found: Findings = pipe.recv()
        self._pipe = pipe
        return found


def _started() -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with theirs:
        context.Process(target=_work, args=(theirs,), daemon=True).start()
    return ours


def _work(pipe: Connection) -> None:
    os.dup2(2, 1)  # standard output is the protocol's
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_findings(Analysis(pipe.recv())))


def _findings(analysis: Analysis) -> Findings:
    diagnostics = analysis.checked.diagnostics
    try:
        diagnostics = checking.completed(analysis.checked).diagnostics
        module = analysis.checked.intact
        return Findings(diagnostics, _lets(analysis, _layouts(module)) if module else {})
    except Exception as error:
        # An error elsewhere may have left a gap in a function.
        faults = [fault(error, "staging", whole_file(analysis.source.name))] if analysis.checked.ok else []
        return Findings([*diagnostics, *faults], {})


def _layouts(module: Module) -> _Layouts:
    """For each expression, the layouts and ranks that its value has in the functions with a mesh."""
    found: dict[Span, set[tuple[Layout, int]]] = defaultdict(set)
    for function in module.functions:
        if function.mesh is None:
            continue
        import kina_shard
        from kina.generics import is_first_order
        from kina.inferring import representative
        from kina_ad import StageError, stage
        from kina_sparse import SparseError, structure

        if not is_first_order(function):
            continue
        try:
            flat = stage(module, function.name, representative(function)).module
            partition = kina_shard.partition(structure.resolve(flat))
        except (StageError, SparseError, kina_shard.ShardingError):
            continue
        # The first part of a value is the one that is computed; the others are conversions of it.
        computed = dict(reversed(list(partition.origins.values())))
        statements = nested(partition.original.functions[0].body)
        for span, run in groupby(statements, lambda statement: statement.span):
            for value in list(run)[-1].results:
                if span is not None and value in computed and isinstance(value.type, TensorType):
                    found[span].add((computed[value], len(value.type.shape)))
    return found


def _lets(analysis: Analysis, layouts: _Layouts) -> dict[int, str]:
    """A name that has several layouts, as one in a function with two callers may, is left out."""
    found = {}
    lets = [node for node in descendants(analysis.tree) if isinstance(node, ast.Let) and not node.mutable]
    aliased = _parts(let for let in lets if let.type is None)
    for span, part in _parts(lets).items():
        types = set(map(type_of, analysis.terms(span)))
        type_ = types.pop() if len(types) == 1 else None
        if not isinstance(type_, TensorType) or any(isinstance(axis, Pack) for axis in type_.shape):
            continue
        computing = _computing(analysis, part, aliased, layouts)
        every = layouts.get(computing, ()) if computing else ()
        if len(fitting := [layout for layout, rank in every if rank == len(type_.shape)]) == 1:
            placed = ops.Annotated((), ops.Placed(fitting[0]))
            found[span.start] = analysis.spelt(span, refined(type_, [placed]))
    return found


def _parts(lets: Iterable[ast.Let]) -> dict[Span, _Part]:
    return {name.span: (let.value, items) for let in lets for name, items in _bound(let.pattern, ())}


def _bound(pattern: ast.Pattern, items: tuple[int, ...]) -> Iterator[tuple[ast.NamePattern, tuple[int, ...]]]:
    if isinstance(pattern, ast.NamePattern):
        yield pattern, items
    elif isinstance(pattern, ast.TuplePattern):
        for at, item in enumerate(pattern.items):
            yield from _bound(item, (*items, at))


def _computing(
    analysis: Analysis, part: _Part, aliased: Mapping[Span, _Part], layouts: _Layouts
) -> Span | None:
    """Where a value is computed. Staging leaves nothing of a tuple, nor of a call but the callee's body.

    `aliased` has what each name stands for, unless its `let` has a type, which may change the layout.
    """
    value, items = part
    followed: set[Span] = set()
    while (items or tail(value) not in layouts) and value.span not in followed:
        followed.add(value.span)
        match value:
            case ast.Block() if value.result is not None:
                value = value.result
            case ast.Tuple() if items and items[0] < len(value.items):
                value, items = value.items[items[0]], items[1:]
            case ast.TupleItem(whole, index):
                value, items = whole, (index, *items)
            case ast.Name() if value.span.source == analysis.source:
                bound = names.declaration_of(analysis, names.enclosing(analysis.tree, value.span.end))
                if bound is not None and bound.span in aliased:
                    value, outer = aliased[bound.span]
                    items = (*outer, *items)
            case ast.Call(callee):
                for term in analysis.terms(callee.span)[:1]:
                    if isinstance(term, Declared) and isinstance(term.item.node, ast.Function):
                        value = term.item.node.body or value
    return None if items else tail(value)
