"""R-Once: a clause resumes at most once on every path through it."""

from __future__ import annotations

from kina_syntax import Diagnostic
from kina_types.core import ops
from kina_types.core.ir import NOWHERE, Block, Statement
from kina_types.core.walk import blocks_of

_TWICE, _MISPLACED = "K3100", "K3110"
_ONCE = "a handler resumes at most once: keep the result of `resume` with `let`, and use that"


def misplaced_resumes(clause: ops.Clause) -> list[Diagnostic]:
    """The errors of this clause's own `Resume` statements. Those of the clauses inside it are their own."""
    found: list[Diagnostic] = []

    def walk(block: Block, first: Statement | None, inside: Statement | None) -> Statement | None:
        """Gives a `Resume` that may have run by the end. `inside` is what no `Resume` may stand in."""
        for statement in block.statements:
            match op := statement.op:
                case ops.Resume():
                    if inside or first:
                        found.append(_error(clause, statement, first, inside))
                    first = first or statement
                case ops.If(_, then, otherwise):
                    ends = walk(then, first, inside), walk(otherwise, first, inside)
                    first = ends[0] or ends[1]
                case ops.Handle(body, _, returns):
                    walk(body, None, statement)
                    first = walk(returns, first, inside)
                case _:
                    for inner in blocks_of(op):
                        walk(inner, None, statement)
        return first

    walk(clause.body, None, None)
    return found


def _error(
    clause: ops.Clause, resume: Statement, first: Statement | None, inside: Statement | None
) -> Diagnostic:
    code, help = _TWICE, _ONCE
    match inside and inside.op:
        case None:
            title, cause, role = "may resume a second time here", first, "it first resumes here"
        case ops.For() | ops.While() | ops.Grouped():
            title, cause, role = "resumes in a loop, so it may resume twice", inside, "this is the loop"
        case _:
            what = "another `handle`" if inside and isinstance(inside.op, ops.Handle) else "a closure"
            title, cause, role = f"resumes inside {what}", inside, f"this is {what}"
            code, help = _MISPLACED, "resume in the clause itself, and keep the result with `let`"
    related = ((cause.span, role),) if cause and cause.span and cause.span != resume.span else ()
    title = f"the clause for `{clause.operation}` {title}"
    return Diagnostic("error", code, title, resume.span or NOWHERE, help=help, related=related)
