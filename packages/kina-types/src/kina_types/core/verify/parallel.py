"""What a parallel loop must meet besides the rule of any loop."""

from __future__ import annotations

from kina_types.core import ops
from kina_types.core.parallel import Ordered, Race, hazard
from kina_types.core.verify.scope import REFUTED, UNDECIDED, Rejected, Scope, need


def disjoint(scope: Scope, op: ops.Parallel) -> None:
    """T-Parallel, of a loop whose body is well typed."""
    need(op.start.constant == 0, "a parallel loop starts at 0")
    match hazard(scope.solver, scope.facts, op):
        case Ordered(None):
            raise Rejected("a pass performs an effect")
        case Ordered(output):
            assert output is not None
            raise Rejected(f"a pass replaces the whole of `{output.name}`")
        case Race(write, point=None):
            raise Rejected(
                f"the solver could not decide whether passes meet in `{write.output.name}`", UNDECIDED
            )
        case Race(write, point=point):
            why = f"no pass may touch an element of `{write.output.name}` that another writes"
            raise Rejected(why, REFUTED, dict(point or {}))
