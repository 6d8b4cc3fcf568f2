"""What staging reads off the text of typed core before it evaluates any."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.ir import Function, Module, Value
from kina_types.core.substitute import components, free_variables
from kina_types.core.types import ListType, Type
from kina_types.core.walk import callees, nested


def recursive_functions(module: Module) -> frozenset[str]:
    """The functions that may call themselves, directly or through others."""
    calls = {function.name: callees(function.body) for function in module.functions}
    # What a topological sort gets through reaches no cycle, and that is nearly everything.
    sorter = TopologicalSorter(calls)
    with suppress(CycleError):
        sorter.prepare()
    suspects = set(calls)
    while ready := sorter.get_ready():
        suspects.difference_update(ready)
        sorter.done(*ready)

    def calls_itself(name: str) -> bool:
        reached: set[str] = set()
        pending = [name]
        while pending and name not in reached:
            new = (calls[pending.pop()] & suspects) - reached
            reached |= new
            pending += new
        return name in reached

    return frozenset(filter(calls_itself, suspects))


def list_lengths(types: Iterable[Type]) -> set[Dim]:
    return {part.length for type_ in types for part in components(type_) if isinstance(part, ListType)}


def length_variables(types: Iterable[Type]) -> frozenset[str]:
    return free_variables(*list_lengths(types))


def static_names(function: Function) -> frozenset[str]:
    """The dimensions on which the length of any list in a function depends."""
    results = (value for statement in nested(function.body) for value in statement.results)
    return length_variables({value.type for value in (*function.body.parameters, *results)})


def lengths_walked(loop: ops.For) -> set[Dim]:
    """The lengths of the lists in which a loop's index may choose the item."""
    dims = {loop.index}
    scalars: set[Value] = set()
    lengths: set[Dim] = set()
    for statement in nested(loop.body):
        operands = statement.operands
        match statement.op:
            case ops.Size(dim) if dims & dim.variables:
                scalars.update(statement.results)
            case ops.Measure() if operands[0] in scalars:
                dims.update(statement.binds)
            case ops.For(index, start, stop, _) if dims & free_variables(start, stop):
                dims.add(index)
            case ops.Part(position) | ops.WithPart(position) if dims & position.variables:
                if isinstance(operands[0].type, ListType):
                    lengths.add(operands[0].type.length)
            case ops.Call(_, arguments) if dims & free_variables(*arguments) or scalars.intersection(
                operands
            ):
                lengths |= list_lengths(operand.type for operand in operands)
    return lengths
