"""Puts a partition to the plan checker that is proved in Lean. `verification/Tool/Plan.lean` has the format.

judge(partition, the line that `kina-lean plan` prints for request(partition))
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from kina_shard.partitioning import Partition
from kina_smt import Compare, Discharged, Refuted, Solver
from kina_syntax import Source, sexpr
from kina_types.core import kir, ops
from kina_types.core.ir import Module, Value
from kina_types.core.kir import terms
from kina_types.core.refinements import Layout


@dataclass(frozen=True, slots=True)
class Verdict:
    """`proved` holds for every size, of the tensors and of the mesh, that meets the entry point's facts."""

    status: Literal["proved", "rejected", "not covered"]
    reason: str = ""


def request(partition: Partition) -> str:
    """Both programs as `.kir`, with what the planner claims of each value of a device, which Lean checks."""
    numbers = {value: number for number, value in enumerate(_values(partition.original))}
    origins = _origins(partition)

    def layout(layout: Layout) -> str:
        *splits, partial = (
            _list(map(partition.mesh.index, axes)) for axes in (*layout.splits, layout.partial)
        )
        return _list([_list(splits), partial])

    def claim(value: Value) -> str:
        return _list([numbers[origins[value][0]], layout(origins[value][1])]) if value in origins else "_"

    clauses: dict[str, Iterable[str]] = {
        "mesh": (json.dumps(str(axis), ensure_ascii=False) for axis in partition.mesh),
        "coordinates": (json.dumps(name, ensure_ascii=False) for name in partition.coordinates),
        "parameters": map(layout, partition.parameters),
        "results": map(layout, partition.results),
        "claims": map(claim, _values(partition.module)),
    }
    programs = (f"({kir.write(module)})" for module in (partition.original, partition.module))
    return _list([*(_list([head, *items]) for head, items in clauses.items()), *programs])


def judge(partition: Partition, answer: str, solver: Solver | None = None) -> Verdict:
    """Lean accepts a plan under equations between dimensions, which the entry point's facts must imply."""
    forms, _ = sexpr.parse(Source("kina-lean", answer))
    match [terms.split(form) for form in forms]:
        case [("rejected", [reason])]:
            return Verdict("rejected", terms.text(reason))
        case [("not-covered", [reason])]:
            return Verdict("not covered", terms.text(reason))
        case [("accepted", equations)]:
            solver, facts = solver or Solver(), partition.module.functions[0].facts
            for left, right in dict.fromkeys(terms.each(terms.dim, each) for each in equations):
                outcome = solver.discharge(facts, Compare("==", left, right))
                if isinstance(outcome, Refuted):
                    return Verdict("rejected", f"it needs {left} == {right}, which may be false")
                if not isinstance(outcome, Discharged):
                    return Verdict("not covered", f"it needs {left} == {right}, which is undecided")
            return Verdict("proved")
    return Verdict("not covered", f"the plan checker answered {answer!r}")


def _list(items: Iterable[object]) -> str:
    return f"({' '.join(map(str, items))})"


def _values(module: Module) -> list[Value]:
    body = module.functions[0].body
    return [*body.parameters, *(value for statement in body.statements for value in statement.results)]


def _origins(partition: Partition) -> dict[Value, tuple[Value, Layout]]:
    """Adds the values from which a device makes its own block of an iota or of a broadcast."""
    origins = dict(partition.origins)
    makers = {
        value: each for each in partition.original.functions[0].body.statements for value in each.results
    }
    for statement in reversed(partition.module.functions[0].body.statements):
        op = statement.op
        if not isinstance(op, ops.Broadcast | ops.Slice):
            continue
        (source,), (result,) = statement.operands, statement.results
        if source in origins or result not in origins:
            continue
        origin, layout = origins[result]
        if isinstance(op, ops.Slice):
            used = {name for start in op.starts for name in start.variables}
            cut = {axis for axis, at in zip(partition.mesh, partition.coordinates, strict=True) if at in used}
            splits = tuple(tuple(axis for axis in axes if axis not in cut) for axes in layout.splits)
            origins[source] = origin, Layout(splits, layout.partial)
            continue
        maker = makers.get(origin)
        while maker and isinstance(maker.op, ops.Placed | ops.Like):
            maker = makers.get(maker.operands[0])
        if maker and isinstance(maker.op, ops.Broadcast):
            splits = tuple(() if axis is None else layout.splits[axis] for axis in op.axes)
            origins[source] = maker.operands[0], Layout(splits, layout.partial)
    return origins
