"""Runs a function with a clock and counters around each kernel, and lays the outcome out as a table."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from kina.backends import Built, Native
from kina.entry import Entry
from kina.pipeline import Job
from kina.program import Program
from kina_hw import jit
from kina_hw.codegen.profiling import COUNTERS
from kina_hw.tile.ir import Site
from kina_runtime import signature as rt
from kina_syntax import Span

_HEADINGS = ("share", "ms", "calls", "GFLOP/s", "GB/s", "kind", "line", "")
_NUMERIC_COLUMNS = 5
_MOST_QUOTED = 60


@dataclass(frozen=True)
class Row:
    kind: str
    span: Span | None
    nanoseconds: int
    calls: int
    operations: int
    bytes: int


@dataclass(frozen=True)
class Profile:
    """The rows are those that ran, slowest first. `str()` gives the table."""

    nanoseconds: int
    rows: tuple[Row, ...]

    def __str__(self) -> str:
        outside = self.nanoseconds - sum(row.nanoseconds for row in self.rows)
        table = [
            _HEADINGS,
            *[(*self._time(row.nanoseconds), *_rates(row), row.kind, *_place(row.span)) for row in self.rows],
        ]
        ends = {"outside kernels": self._time(outside), "total": self._time(self.nanoseconds)}
        table += [(*time, "", "", "", "", "", "") for time in ends.values()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            [
                cell.rjust(width) if n < _NUMERIC_COLUMNS else cell.ljust(width)
                for n, (cell, width) in enumerate(zip(cells, widths, strict=True))
            ]
            for cells in table
        ]
        for line, label in zip(lines[-len(ends) :], ends, strict=True):
            line[_NUMERIC_COLUMNS] = label
        return "\n".join("  ".join(line).rstrip() for line in lines)

    def _time(self, nanoseconds: int) -> tuple[str, str]:
        return f"{nanoseconds / max(self.nanoseconds, 1):.1%}", f"{nanoseconds / 1e6:.3f}"


def _rates(row: Row) -> tuple[str, ...]:
    rates = (
        f"{amount / max(row.nanoseconds, 1):.1f}" if amount else "-" for amount in (row.operations, row.bytes)
    )
    return str(row.calls), *rates


def _place(span: Span | None) -> tuple[str, str]:
    if span is None:
        return "-", ""
    text = span.source.text.split("\n")[span.line - 1].strip()
    quoted = text if len(text) <= _MOST_QUOTED else text[: _MOST_QUOTED - 3] + "..."
    return f"{PurePath(span.source.name).name}:{span.line}", quoted


class Profiled:
    """A function that gives its result and a `Profile`. Its code never enters the cache on disk."""

    def __init__(self, program: Program, name: str, backend: Native) -> None:
        self._backend = backend
        self._sites: list[tuple[Site, ...]] = []
        self._entry = Entry(program, name, self._build)

    def _build(self, job: Job, given: Collection[str], _: Callable[[rt.Signature], None]) -> Built:
        job = replace(job, profiled=True)
        signature, code = self._backend.compile(job, given)
        # Each specialisation has its own sites, so the name of the counters' field says whose they are.
        counters = rt.Struct("Counters", ((str(len(self._sites)), rt.Tensor("i64", (None,), "i64[?N]")),))
        self._sites.append(job.after("lower").sites)
        loaded = jit.load_object(code)
        return Built(
            replace(signature, result=rt.Tuple((signature.result, counters))), loaded.address, loaded
        )

    def __call__(self, /, *args: object, **kwargs: object) -> tuple[Any, Profile]:
        result, named = self._entry(*args, **kwargs)
        ((number, counters),) = named.items()
        counts = counters[1:].reshape(-1, len(COUNTERS)).tolist()
        sites = self._sites[int(number)]
        rows = [Row(site.kind, site.span, *own) for site, own in zip(sites, counts, strict=True)]
        ran = sorted((row for row in rows if row.calls), key=lambda row: -row.nanoseconds)
        return result, Profile(int(counters[0]), tuple(ran))
