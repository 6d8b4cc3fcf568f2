"""Settles the obligations of a program, and sums them up for each of its accesses."""

from __future__ import annotations

import time
from dataclasses import dataclass
from itertools import islice
from math import inf

from kina_hw.bounds.execution import Obligation, obligations
from kina_hw.bounds.prover import Prover
from kina_hw.bounds.symbols import Symbols, at_most
from kina_hw.tile import ir
from kina_hw.tile.printer import show_instruction
from kina_smt import Dim
from kina_syntax import Span

_UNTRACED = "their pointers come from memory or from a loop"
_DATA = "their positions depend on data or on a loop's state"
_UNDECIDED = "Z3 found neither a proof nor a counterexample"
_LATE = "there was no time left"
_NOTE = "a note that they rest on was not proved"
# Looking for a counterexample is slow, and one fault tends to show in many accesses.
_MOST_SEARCHES = 6


@dataclass(frozen=True, slots=True)
class Fault:
    """At these sizes an instruction touches the bytes `start..stop` of a block that has only `size`."""

    function: str
    instruction: str
    span: Span | None
    sizes: dict[str, int]
    start: int
    stop: int
    size: int


@dataclass(frozen=True, slots=True)
class Gap:
    """An access that is neither proved nor refuted."""

    function: str
    instruction: str
    reason: str


@dataclass(frozen=True, slots=True)
class Verdict:
    """`accesses` counts instructions. One is `proved` if it is in bounds in every call that reaches it."""

    accesses: int
    proved: int
    gaps: tuple[Gap, ...]
    fault: Fault | None


def prove(program: ir.Program, seconds: float = inf) -> Verdict:
    """It stops at the first fault. What is not settled when the time is up is a gap."""
    deadline, prover = time.monotonic() + seconds, Prover(Symbols())
    listed = obligations(program, prover)
    every = [
        instruction
        for function in program.functions
        for instruction in ir.walk(function.body)
        if isinstance(instruction.op, ir.Load | ir.Store | ir.Copy)
    ]
    reasons: dict[Obligation, str] = {each: _UNTRACED for each in listed if each.goals is None}
    # Of goals that differ only in a constant, as those of a register tile do, the first implies the rest.
    goals = sorted(((x, goal) for x in listed for goal in x.goals or ()), key=lambda pair: pair[1].offset)
    # A sample shows most faults at once, and spares the search for proofs that do not exist.
    broken = (
        _fault(prover, each, goal)
        for each, goal in goals
        if each.extent
        and prover.samples.breaking(goal, each.path) is not None
        and _is_exact(prover.symbols, each, goal)
    )
    searches, fault = _MOST_SEARCHES, next(filter(None, islice(broken, _MOST_SEARCHES)), None)
    for obligation, goal in goals:
        if obligation in reasons:
            continue
        if fault or time.monotonic() > deadline:
            reasons[obligation] = _LATE
        elif not prover.proves(goal, obligation.path):
            exact = _is_exact(prover.symbols, obligation, goal)
            reasons[obligation] = _UNDECIDED if exact else _DATA
            if exact and obligation.extent and (searches := searches - 1) >= 0:
                fault = _fault(prover, obligation, goal)
    _withdraw(prover.symbols, listed, reasons)
    gaps = {
        x.access: Gap(x.function, show_instruction(x.access), why) for x, why in reasons.items() if x.access
    }
    reached = {obligation.access for obligation in listed}
    assert reached >= set(every)
    return Verdict(len(every), len(every) - len(gaps), () if fault else tuple(gaps.values()), fault)


def _is_exact(symbols: Symbols, obligation: Obligation, goal: Dim) -> bool:
    names = goal.variables.union(*[node.fact.variables for node in obligation.path])
    return all(symbol.exact for symbol in symbols.cone(names))


def _fault(prover: Prover, obligation: Obligation, goal: Dim) -> Fault | None:
    shown = [*obligation.extent, *obligation.sizes.values()]
    sample, found = prover.samples.breaking(goal, obligation.path), None
    if sample is not None:
        found = sample.values_of(shown)
    found = found or prover.oracle.counterexample(at_most(0, goal), obligation.path, shown)
    if found is None or (found[0] >= 0 and found[1] <= found[2]):
        return None
    text = show_instruction(obligation.access) if obligation.access else "a part of a block"
    sizes = dict(zip(obligation.sizes, found[3:], strict=True))
    return Fault(obligation.function, text, obligation.span, sizes, *found[:3])


def _withdraw(symbols: Symbols, listed: list[Obligation], reasons: dict[Obligation, str]) -> None:
    """A proof that may have used an unproved note is no proof. One about a block may be behind any."""
    unproved = [each for each in reasons if each.access is None]
    doubtful = frozenset().union(*[each.supports for each in unproved])
    for obligation in listed if unproved else ():
        names = frozenset().union(*[x.variables for x in obligation.goals or ()])
        names = names.union(*[node.fact.variables for node in obligation.path])
        if not all(x.supports for x in unproved) or doubtful & {x.name for x in symbols.cone(names)}:
            reasons.setdefault(obligation, _NOTE)
