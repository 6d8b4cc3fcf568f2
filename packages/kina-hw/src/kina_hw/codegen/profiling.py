"""Host code that times and counts each kernel, and returns the counters as one more result.

That result is a vector of i64: the nanoseconds of the whole call, then `COUNTERS` for each of
`Program.sites`.
"""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kina_hw.codegen import tasks
from kina_hw.codegen.counts import count
from kina_hw.codegen.host import Host, generate
from kina_hw.codegen.products import find_contraction
from kina_hw.plan import steps
from kina_hw.plan.expressions import Literal, Read, nodes
from kina_hw.plan.memory import byte_size
from kina_hw.plan.placement import is_tiled
from kina_hw.targets import Target
from kina_hw.tile import ir
from kina_hw.tile.ir import CallField, Scalar, Site
from kina_hw.tile.term import Term
from kina_types.core import ops

COUNTERS = ("nanoseconds", "calls", "operations", "bytes")

# Where every function finds the counters: details mean nothing until a failure ends the call.
_COUNTERS_FIELD = CallField.DETAILS.value


def generate_profiled(plan: steps.Plan, target: Target) -> ir.Program:
    numbers: dict[Hashable, int] = {}
    rows: dict[int, int] = {}
    sites: dict[int, Site] = {}
    for step in steps.every_step(step for procedure in plan for step in procedure.body.steps):
        if site := _site(step):
            line = site.span and (site.span.source.name, site.span.line)
            rows[id(step)] = numbers.setdefault((site.kind, line, _formula(step)), len(numbers))
            sites.setdefault(rows[id(step)], site)
    program = generate(plan, target, partial(_ProfiledHost, rows))
    return replace(program, sites=tuple(sites.values()))


def _site(step: steps.Step) -> Site | None:
    match step:
        case steps.Claim(span=span, move=False):
            return Site("copy", span)
        case steps.Perform(statement) if isinstance(statement.op, ops.Sort):
            return Site("sort", statement.span)
        case steps.Perform(statement) if isinstance(statement.op, ops.Loops):
            return Site("sparse", statement.span)
        case steps.Launch(kernel, span=span, folds=()):
            return Site(_kind(kernel), span)
        case steps.Launch(kernel, folds=folds):
            main = max(folds, key=lambda fold: (is_tiled(fold), isinstance(fold.op, ops.Contract)))
            product = isinstance(main.op, ops.Contract) or find_contraction(kernel)
            return Site("product" if product else "reduction", main.span)
        case _:
            return None


def _kind(kernel: steps.Kernel) -> str:
    if kernel.scan:
        return "scan"
    if kernel.position.lookups:
        return "scatter"
    if all(isinstance(value, Literal) for value in kernel.values):
        return "fill"
    looks_up = any(isinstance(node, Read) and node.position.lookups for node in nodes(kernel.values))
    return "gather" if looks_up else "elementwise"


def _formula(step: steps.Step) -> steps.Kernel | None:
    """The kernel without its slots, which differ when only one of two launches can work in place."""
    if not isinstance(step, steps.Launch):
        return None
    return step.kernel.with_expressions(steps.renumbered(step.kernel.expressions, [0] * len(step.slots)))


class _ProfiledHost(Host):
    """`rows` has the number of each timed step's site, by the step's identity."""

    def __init__(self, rows: Mapping[int, int], call: Term, names: dict[str, str]) -> None:
        super().__init__(call, names)
        self.rows = rows
        self.length = self.builder.index(1 + len(set(rows.values())) * len(COUNTERS))

    def entry(self, procedure: steps.Procedure, parameters: Sequence[Term]) -> None:
        builder, length, threads = self.builder, self.length, tasks.thread_count(self.call)
        # The workers of independent loops count apart, each after the caller's counters.
        counters = self._allocate(length * (threads + 1) * 8)
        with builder.range(0, length * (threads + 1)) as i:
            counters.store(builder.index(0), i)
        self.call.store(counters, _COUNTERS_FIELD)
        start = self._now()
        super().entry(procedure, parameters)
        counters.store(self._now() - start)
        with builder.range(1, threads + 1) as worker, builder.range(1, length) as i:
            amount = counters.load(Scalar.I64, worker * length + i)
            share = ((i - 1) % len(COUNTERS)).equals(0).select(amount // threads, amount)
            counters.store(counters.load(Scalar.I64, i) + share, i)
        *_, results, extents = parameters
        results.store(counters, len(procedure.body.results))
        extents.store(length, sum(len(steps.shape(value)) for value in procedure.body.results))

    def _move_to(self, call: Term, worker: Term) -> None:
        counters = self.call.load(Scalar.POINTER, _COUNTERS_FIELD)
        with self.builder.when(worker >= 0):
            call.store(counters.offset((worker + 1) * self.length * 8), _COUNTERS_FIELD)
        super()._move_to(call, worker)

    def run(self, step: steps.Step) -> None:
        if id(step) not in self.rows:
            super().run(step)
            return
        start = self._now()
        super().run(step)
        amounts = (self._now() - start, self.builder.index(1), *self._work(step))
        counters = self.call.load(Scalar.POINTER, _COUNTERS_FIELD)
        for n, amount in enumerate(amounts, 1 + self.rows[id(step)] * len(COUNTERS)):
            counters.store(counters.load(Scalar.I64, n) + amount, n)

    def _work(self, step: steps.Step) -> tuple[Term, Term]:
        if isinstance(step, steps.Launch):
            return count(step, self.dims)
        assert isinstance(step, steps.Claim | steps.Perform)
        made = (step.buffer,) if isinstance(step, steps.Claim) else step.statement.results
        zero = self.builder.index(0)
        return zero, sum((self.dims.value(byte_size(value)) for value in (*steps.needs(step), *made)), zero)

    def _now(self) -> Term:
        clock, timespec = self.builder.constant(time.CLOCK_MONOTONIC, Scalar.I32), self.builder.stack(16)
        self.builder.value(ir.Clock(), (clock, timespec), clock.type)
        return timespec.load(Scalar.I64) * 10**9 + timespec.load(Scalar.I64, 1)
