"""What `kina plan` says about a function: its collectives, its memory and the layouts of its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import kina_shard
from kina.commands import UsageError, choices
from kina.generics import broken_fact
from kina.pipeline import Job
from kina.program import Program
from kina.sharded import meshes, planning
from kina_ad import static_dimensions
from kina_runtime import ArgumentError
from kina_shard import Partition, Transfer
from kina_smt import Dim
from kina_types.core import spelling, types
from kina_types.core.ir import Function
from kina_types.core.refinements import Layout
from kina_types.core.substitute import free_variables

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_MOST_NAMED = 3
_BALANCED = "the bytes of routed rows are for balanced routing"


def choose(
    program: Program, function: Function, bindings: Mapping[str, str], target: str = "host"
) -> tuple[Job, dict[str, int]]:
    """The job that a call with such sizes would have, and the sizes, which stay symbolic in it."""
    assert function.mesh is not None
    bindings, name = dict(bindings), function.mesh.name
    if name in bindings:
        try:
            mesh = meshes.mesh_of(function, {name: meshes.parse(name, bindings.pop(name))})
        except ArgumentError as error:
            raise UsageError(error.message) from None
        bindings |= {axis: str(size) for axis, size in mesh.sizes.items()}
    # The axes of a pack or a tree, such as `A.0`, are dimensions only once the function is staged.
    declared = {each.name for each in function.generics}
    axes = {each: bindings.pop(each) for each in list(bindings) if "." in each and each not in declared}
    sizes = choices.sizes(function, bindings)
    if (fact := broken_fact(function, sizes)) is not None:
        given = ", ".join(f"{each} = {sizes[each]}" for each in sorted(fact.variables))
        raise UsageError(f"{function.name} needs `{fact}`, but {given}")
    open_ = sizes.keys() - static_dimensions(function)
    fixed = {each: text for each, text in bindings.items() if each not in open_}
    job = Job(program, function.name, choices.specialisation(function, fixed), target)
    return job, sizes | choices.sizes(job.after("stage").module.functions[0], axes)


def describe(job: Job, sizes: Mapping[str, int]) -> Report:
    return Report(job, sizes, planning.plan(job, sizes))


def search(job: Job, sizes: Mapping[str, int], memory: int | None) -> Report:
    if missing := _missing(job, sizes):
        raise UsageError(f"--auto compares bytes, so it needs every size; give {', '.join(missing)}")
    # The layers of a list share one annotation.
    groups = [(name, *(key for key in path if not key.isdigit())) for name, path in _leaves(job)]
    labels, hints = [".".join(group) for group in groups], planning.hints(job, sizes)
    found = planning.planned(job, lambda module: kina_shard.search(module, hints, memory, groups=labels))
    return Report(job, sizes, found, searched=True)


def _missing(job: Job, sizes: Mapping[str, int]) -> list[str]:
    staged = job.after("stage")
    generics = staged.module.functions[0].generics
    return [each.name for each in generics if each.name not in sizes and each.name != staged.seed]


def _leaves(job: Job) -> Iterator[tuple[str, tuple[str, ...]]]:
    """For each tensor that the function takes, its parameter and its path there."""
    for name, type_ in job.after("stage").parameters:
        yield from ((name, path) for path in _paths(type_))


def _paths(type_: types.Type) -> list[tuple[str, ...]]:
    members: list[tuple[object, types.Type]]
    match type_:
        case types.StructType(_, _, fields):
            members = list(fields)
        case types.TupleType(items):
            members = list(enumerate(items))
        case types.ListType(item, length):
            members = [(position, item) for position in range(length.offset)]
        case _:
            return [()]
    return [(str(key), *path) for key, member in members for path in _paths(member)]


@dataclass(frozen=True)
class Report:
    """`str()` gives the table. Bytes are those of one device."""

    job: Job
    sizes: Mapping[str, int]
    partition: Partition
    searched: bool = False

    @cached_property
    def _transfers(self) -> list[Transfer]:
        return self.partition.transfers_at(self.sizes)

    def data(self) -> dict[str, object]:
        collectives = [
            {
                "kind": _kind(each),
                "axes": _axes(each),
                "bytes": self._amount(each.bytes),
                "line": each.span and each.span.line,
                "file": each.span and each.span.source.name,
                "repeats": self._amount(each.repeats),
                "tensors": _names(each),
            }
            for each in self._transfers
        ]
        return {
            "version": 1,
            "collectives": collectives,
            "total_bytes": self._amount(self._total()),
            "peak_bytes": self._peak(),
            "parameters": self._parameters(),
            "result": self._result(),
            "where": list(map(str, self.partition.facts)),
        }

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = [("line", "collective", "axes", "bytes", "times", "tensors")]
        for each in self._transfers:
            place = f"{PurePath(each.span.source.name).name}:{each.span.line}" if each.span else "-"
            names = _names(each)[:_MOST_NAMED]
            named = ", ".join(names)
            if names and len(each.tensors) > len(names):
                named += f" and {len(each.tensors) - len(names)} more"
            amounts = (self._amount(each.bytes), self._amount(each.repeats))
            rows.append(
                (
                    place,
                    _kind(each),
                    ",".join(_axes(each)),
                    *("?" if x is None else str(x) for x in amounts),
                    named,
                )
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        total, peak = self._amount(self._total()), self._peak()
        unknown = f"give {', '.join(_missing(self.job, self.sizes))} to see it"
        lines = [
            *(table if self._transfers else ["no collectives"]),
            *([_BALANCED] if any(each.kind == "exchange" for each in self._transfers) else []),
            "",
            f"moved per device: {'depends on run-time counts' if total is None else _readable(total)}",
            f"peak memory per device: {unknown if peak is None else _readable(peak)}",
            "",
            "annotations to paste:" if self.searched else "layouts:",
            *(f"  {name}: {text}," for name, text in self._parameters().items()),
            f"  -> {self._result()}",
        ]
        if self.partition.facts:
            lines.append(f"  where {', '.join(map(str, self.partition.facts))}")
        return "\n".join(lines)

    def _amount(self, amount: Dim | None) -> int | str | None:
        if amount is None:
            return None
        known = amount.substitute({name: Dim.of(size) for name, size in self.sizes.items()})
        return str(known) if known.constant is None else known.constant

    def _total(self) -> Dim | None:
        total = Dim.of(0)
        for each in self._transfers:
            if each.repeats is None:
                return None
            total += each.bytes * each.repeats
        return total

    def _peak(self) -> int | None:
        return None if _missing(self.job, self.sizes) else self.partition.peak(self.sizes)

    def _parameters(self) -> dict[str, str]:
        layouts: dict[str, dict[str, Layout]] = {}
        for (name, path), layout in zip(_leaves(self.job), self.partition.parameters, strict=True):
            layouts.setdefault(name, {})[".".join(path)] = layout
        staged = dict(self.job.after("stage").parameters)
        return {
            each.name: self._spelt(each.type, staged[each.name], layouts[each.name])
            for each in self.job.program.functions[self.job.name].body.parameters
            if each.name in layouts
        }

    def _result(self) -> str:
        staged = self.job.after("stage").result
        layouts = dict(zip(map(".".join, _paths(staged)), self.partition.results, strict=True))
        # A function of a .kir file may have any number of results, which a call gives as a tuple.
        results = self.job.program.functions[self.job.name].result_types
        declared = results[0] if len(results) == 1 else types.TupleType(tuple(results))
        return self._spelt(declared, staged, layouts)

    def _spelt(self, declared: types.Type, staged: types.Type, layouts: Mapping[str, Layout]) -> str:
        """The type as the program's own file would write it, unless that hides axes in a pack or a tree."""
        chosen, function = self.job.specialisation, self.job.program.functions[self.job.name]
        type_ = staged if free_variables(declared) & {*chosen.ranks, *chosen.types} else declared
        text = spelling.laid_out(type_, layouts, (*function.binds, *self.partition.module.functions[0].binds))
        for name in _structs(type_):
            text = text.replace(name, name.rpartition(".")[2])
        return text


def _structs(type_: types.Type) -> Iterator[str]:
    """The names of the structs that the text of a type mentions, which are qualified if they are imported."""
    match type_:
        case types.StructType(name, arguments, _):
            yield name
            for argument in arguments:
                if isinstance(argument, types.StructType | types.TupleType | types.ListType):
                    yield from _structs(argument)
        case types.TupleType(items):
            for item in items:
                yield from _structs(item)
        case types.ListType(item, _):
            yield from _structs(item)


def _kind(transfer: Transfer) -> str:
    return "all-to-all" if transfer.kind == "exchange" else transfer.kind.replace("_", "-")


def _names(transfer: Transfer) -> list[str]:
    return list(filter(None, dict.fromkeys(transfer.tensors)))


def _axes(transfer: Transfer) -> list[str]:
    return [str(axis).rpartition(".")[2] for axis in transfer.mesh]


def _readable(amount: int | str) -> str:
    if isinstance(amount, str) or amount < 1024:
        return f"{amount} bytes"
    power = min((amount.bit_length() - 1) // 10, len(_UNITS) - 1)
    return f"{amount} bytes ({amount / 1024**power:.1f} {_UNITS[power]})"
