"""Explains the collectives that a `with` forbids and that no plan can do without."""

from __future__ import annotations

from collections.abc import Iterator

from kina_shard.errors import FORBIDDEN
from kina_shard.layouts import Axes, listed, spell, tensor
from kina_shard.plan import Plan
from kina_shard.routes import forbids
from kina_syntax import Diagnostic, Span
from kina_types.core import ops
from kina_types.core.ir import NOWHERE, Statement, Value
from kina_types.core.refinements import Allowance


def violations(plan: Plan) -> list[Diagnostic]:
    """L-Bound. One for each place in the source."""
    if plan.within_bounds:
        return []
    found: dict[Span, Diagnostic] = {}
    for diagnostic in _forbidden(plan):
        found.setdefault(diagnostic.span, diagnostic)
    return sorted(found.values(), key=lambda each: (each.file, each.line, each.column))


def _forbidden(plan: Plan) -> Iterator[Diagnostic]:
    graph, grid = plan.graph, plan.graph.grid
    for value, source in graph.sources.items():
        for use in source.uses:
            if use.bound is None:
                continue
            for step in plan.steps(use):
                if step.communicates and forbids(use.router.allowed_for(step), step.mesh):
                    had, wanted = (
                        spell(tensor(value), grid.layout(each)) for each in (plan.of(value), plan.at(use.end))
                    )
                    why = f"{_named(value)} is {had}, and is needed as {wanted}"
                    other = "change a layout so that nothing has to move"
                    if use.statement and isinstance(use.statement.op, ops.Placed):
                        other = f"write the type as {had}"
                    yield _refusal(plan, step.kind, step.mesh, use.span, use.bound, why, other)
    for statement, node in graph.nodes.items():
        site, bound = graph.sites[node], statement.communicates
        settling = site.settling(plan.choices[node])
        if settling and bound and forbids(site.allowed, settling[1]):
            yield _refusal(
                plan, *settling, statement.span, bound, _across(plan, statement), "leave that axis whole"
            )


def _across(plan: Plan, statement: Statement) -> str:
    if isinstance(statement.op, ops.Grouped):
        return "the experts are split, so rows must travel to them and back"
    use = plan.graph.operands[statement][0]
    had = spell(tensor(use.value), plan.graph.grid.layout(plan.at(use.end)))
    doing = f"`{statement.op.kind}`" if isinstance(statement.op, ops.Reduce) else "this"
    return f"{_named(use.value)} is {had}, and {doing} works across the split"


def _named(value: Value) -> str:
    return f"`{value.name}`" if value.name else "a value here"


def _refusal(
    plan: Plan, kind: str, mesh: Axes, span: Span | None, bound: Allowance, why: str, other: str
) -> Diagnostic:
    grid = plan.graph.grid
    needed = grid.named(mesh)
    written = [str(dim) for dim in grid.dims if dim in bound.axes]
    wider = [str(dim) for dim in grid.dims if dim in bound.axes or dim in needed]
    clause = f"with Comm[{', '.join(written)}]" if written else "with Pure"
    owner = bound.function or "its function"
    article = "an" if kind.startswith("a") else "a"
    return Diagnostic(
        "error",
        FORBIDDEN,
        f"this needs {article} {kind.replace('_', '-')} over {listed(needed)}, which {owner} does not allow",
        span or bound.span or NOWHERE,
        why,
        ("no choice of layouts for the unannotated values avoids it",),
        f"give {owner} `with Comm[{', '.join(wider)}]`, or {other}",
        related=((bound.span, f"{owner} allows only what `{clause}` does"),) if bound.span else (),
    )
