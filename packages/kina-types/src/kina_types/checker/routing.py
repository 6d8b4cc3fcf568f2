"""`route x to experts where gates top K`, which `specs/routing.md` defines."""

from __future__ import annotations

from dataclasses import replace

from kina_smt import Dim
from kina_syntax import ast
from kina_types.checker import (
    calls,
    closures,
    conversion,
    expressions,
    facts,
    integers,
    nodes,
    shapes,
    type_forms,
)
from kina_types.checker.builtins import lookup
from kina_types.checker.codes import Code
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import (
    FAILED,
    Closure,
    Dimension,
    Operand,
    element_of,
    is_float,
    own_type,
    plural,
    shape_of,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.substitute import free_variables
from kina_types.core.types import Index, TensorType


def route(scope: Scope, node: ast.Route) -> Value:
    """T-Route."""
    written = [node.rows, node.experts, node.gates, *([node.count] if node.count else [])]
    rows, experts, gates, *top = expressions.operands(scope, written)
    help = "`reshape` a batch of sequences to `[B * S, D]` first"
    x, tokens, width = _matrix(scope, rows, Code.ROUTED_ROWS, "route needs a matrix of rows", help)
    help = "give each row a gate for each expert, as `softmax(x @ w)` does"
    scores, gated, groups = _matrix(scope, gates, Code.GATES, "the gates of route must be a matrix", help)
    if not is_float(element_of(scores)):
        help = f"cast them: `f32({gates.code})`"
        scope.at(gates.span).refuse(Code.GATES, "the gates of route must be floats", gates.label, help)
    scope.at(gates.span).demand(
        facts.equal(gated, tokens),
        Code.GATES,
        "route needs one row of gates for each row",
        f"{rows.label} and {gates.label}",
        lambda at: f"there are {plural(at(tokens), 'row')} and gates for {at(gated)}",
    )
    count = _count(scope, top[0] if top else None, gates, groups)
    weights, chosen = lookup.top_k(scope, gates.holding(scores), gates.holding(Dimension(count)), None).items
    assert isinstance(weights, Value)
    assert isinstance(chosen, Value)

    op, output = _experts(scope, experts, TensorType(element_of(x), (width,)), groups)
    copies = shapes.rearranged(scope, ops.Broadcast((0, 2)), x, (tokens, count, width))
    every = TensorType(output.element, (tokens, count, *output.shape))
    outputs = scope.emit(op, (chosen, copies), every)
    weights = shapes.spread(scope, conversion.cast(scope, weights, output.element), every.shape, 0)
    weighted = scope.emit(ops.Map("multiply"), (weights, outputs), every)
    return scope.emit(
        ops.Reduce("sum", (1,), False), (weighted,), TensorType(output.element, (tokens, *output.shape))
    )


def _matrix(scope: Scope, operand: Operand, code: Code, title: str, help: str) -> tuple[Value, Dim, Dim]:
    match own_type(operand.term):
        case TensorType(_, (Dim() as height, Dim() as width)):
            return conversion.value(scope, operand), height, width
    if calls.is_callable(operand.term):
        help = f"call it, as in `{operand.code}(x)`"
    scope.at(operand.span).refuse(code, title, operand.label, help)


def _count(scope: Scope, top: Operand | None, gates: Operand, groups: Dim) -> Dim:
    count = integers.dimension(scope, top, "the number after `top`") if top else facts.ONE
    here = scope.at((top or gates).span)
    here.demand(
        facts.at_least(count, 1),
        Code.TOP,
        "route must send each row to at least one expert",
        detail=lambda at: f"it asks for {at(count)}",
    )
    here.demand(
        facts.at_most(count, groups),
        Code.TOP,
        "route may ask for more experts than there are",
        gates.label,
        lambda at: f"it asks for {at(count)} of {plural(at(groups), 'expert')}",
    )
    return count


def _experts(scope: Scope, experts: Operand, row: TensorType, groups: Dim) -> tuple[ops.Grouped, TensorType]:
    """Checks the experts on any number of rows. Gives the operation, and the type of a row of its result."""
    help = "write `fn(e, rows) { ... }`, where `e` is the expert and `rows` are those that it is given"
    if not calls.is_callable(experts.term):
        scope.at(experts.span).refuse(
            Code.EXPERTS, "the experts of route must be a function", experts.label, help
        )
    span = experts.span
    if isinstance(experts.term, Closure):
        parameters = experts.term.node.parameters
        if not sum(each.default is None for each in parameters) <= 2 <= len(parameters):
            label = f"{experts.text} has {plural(len(parameters), 'parameter')}"
            scope.at(span).refuse(Code.EXPERTS, "the experts of route take two arguments", label, help)
        span = nodes.tail(experts.term.node.body) if experts.term.node.span == span else span
    index, count = scope.fresh("e", is_position=True), scope.fresh("n")
    inner = scope.at(experts.span).nested(facts.below(Dim.var(index), groups))
    inner.body.bound += (index, count)
    expert = inner.emit(ops.Size(Dim.var(index)), (), TensorType(Index(groups), ()), "e")
    inner.body.measured[expert] = Dim.var(index)
    rows = Value("rows", TensorType(row.element, (Dim.var(count), *row.shape)))
    if isinstance(closure := experts.term, Closure) and (name := closures.row_count(scope, closure)):
        names = type_forms.with_run_time(scope.seeing(closure.names.items()), {name: count}).names
        experts = experts.holding(replace(closure, names=dict(names)))
    term = calls.apply(
        inner, experts, calls.Arguments([experts.holding(expert), experts.holding(rows)]), None
    )
    if term is FAILED:
        raise RefusedError
    result = conversion.value(inner, Operand(term, span))
    output = _output(inner.at(span), result, Dim.var(count))
    return ops.Grouped(
        index, count, groups, ("row",), ("row",), False, inner.finish([result], [rows])
    ), output


def _output(scope: Scope, result: Value, count: Dim) -> TensorType:
    label = f"given {count} rows, it gives {show(result.type)}"
    match result.type:
        case TensorType(element, (Dim() as height, Dim() as width)) if is_float(element):
            pass
        case _:
            help = "give one row of floats for each row, as `rows @ w[e]` does"
            scope.refuse(Code.EXPERT_RESULT, "an expert must give a matrix of floats", label, help)
    scope.demand(
        facts.equal(height, count),
        Code.EXPERT_RESULT,
        "an expert must give one row for each row that it is given",
        label,
        lambda at: f"it is given {plural(at(count), 'row')} and gives {at(height)}",
        "how many rows an expert gets is known only at run time",
    )
    if not free_variables(width).isdisjoint(scope.body.bound):
        help = "their outputs are added, so all must have one width"
        scope.refuse(Code.EXPERT_RESULT, "the width of an expert's result may vary", label, help)
    return TensorType(element_of(result), shape_of(result)[1:])
