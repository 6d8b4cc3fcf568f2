"""The typing rules of effect declarations, operations, handlers and transformations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.effects import misplaced_resumes, operation_type
from kina_types.core.ir import Block, Effect, Generic, Kind, Operation, Value
from kina_types.core.kinds import has_kind, is_batchable, own_argument
from kina_types.core.types import EffectType, FunctionType, Type, batched
from kina_types.core.verify.scope import MISNAMED, Rejected, Scope, count, need


def declaration(scope: Scope, effect: Effect) -> None:
    """T-Effect."""
    need(scope.effects[effect.name] is effect, "another effect has this name", MISNAMED)
    names = [operation.name for operation in effect.operations]
    need(len(set(names)) == len(names), "two operations have one name", MISNAMED)
    scope = scope.declare(effect.generics)
    for operation in effect.operations:
        inner = scope.declare(operation.generics).given(operation.facts)
        inner.argument(FunctionType(operation.parameters, operation.result))


def _operation(scope: Scope, effect: EffectType, name: str) -> tuple[Effect, Operation]:
    declared = scope.effect(effect)
    for operation in declared.operations:
        if operation.name == name:
            return declared, operation
    raise Rejected(f"{effect.name} has no operation {name}", MISNAMED)


def perform(scope: Scope, op: ops.Perform, operands: Sequence[Value], result: Type) -> None:
    effect, operation = _operation(scope, op.effect, op.operation)
    scope.instantiate(operation.generics, op.arguments)
    type_, facts = operation_type(effect, operation, (*op.effect.arguments, *op.arguments))
    scope.prove_all(facts, f"{op.operation} is performed")
    scope.supply(operands, type_.parameters, "operands")
    scope.subtype(type_.result, result)


def handle(
    scope: Scope,
    op: ops.Handle,
    result: Type,
    block: Callable[[Scope, Block, Sequence[Type], Sequence[Type]], None],
) -> None:
    """`block` checks that a block takes and gives these types."""
    count(op.returns.parameters, 1, "parameters of the last block")
    inner = op.returns.parameters[0].type
    scope.argument(inner)
    block(scope, op.body, (), [inner])
    block(scope, op.returns, [inner], [result])
    for instance in {clause.effect.name: clause.effect for clause in op.clauses}.values():
        own = [clause for clause in op.clauses if clause.effect.name == instance.name]
        need(all(clause.effect == instance for clause in own), f"the clauses of {instance.name} must agree")
        wanted = sorted(operation.name for operation in scope.effect(instance).operations)
        found = sorted(clause.operation for clause in own)
        need(found == wanted, f"there must be one clause for each operation of {instance.name}")
    for clause in op.clauses:
        effect, operation = _operation(scope, clause.effect, clause.operation)
        count(clause.generics, len(operation.generics), "generics of the clause")
        pairs = zip(clause.generics, operation.generics, strict=True)
        generics = [Generic(name, generic.kind) for name, generic in pairs]
        arguments = (*clause.effect.arguments, *map(own_argument, generics))
        type_, facts = operation_type(effect, operation, arguments)
        inside = replace(
            scope.declare(generics).assume(facts), resumption=FunctionType((type_.result,), result)
        )
        block(inside, clause.body, type_.parameters, [result])
        for fault in misplaced_resumes(clause):
            raise Rejected(fault.title)


def resume(scope: Scope, _: ops.Resume, operands: Sequence[Value], result: Type) -> None:
    if scope.resumption is None:
        raise Rejected("this is in no clause")
    scope.supply(operands, scope.resumption.parameters, "operands")
    scope.subtype(scope.resumption.result, result)


def transformation(scope: Scope, op: ops.Transformation, operands: Sequence[Value]) -> Sequence[Type]:
    """The types of its results."""
    if isinstance(op, ops.StopGradient):
        count(operands, 1, "operands")
        scope.argument(operands[0].type)
        return [operands[0].type]
    function = operands[0].type if operands else None
    if not isinstance(function, FunctionType):
        raise Rejected("the first operand must be a function")
    rest, y = operands[1:], function.result
    if isinstance(op, ops.Checkpoint):
        count((*function.parameters, *rest), 0, "parameters and further operands")
        return [y]
    if isinstance(op, ops.Vmap):
        scope.argument(op.size)
        for type_ in (*function.parameters, y):
            need(is_batchable(type_, scope.kinds), f"{show(type_)} is not a nest of tensors")
        scope.supply(rest, [batched(each, op.size) for each in function.parameters], "batches")
        return [batched(y, op.size)]
    count(function.parameters, 1, "parameters of the function")
    (x,) = function.parameters
    for type_ in (x, y):
        need(has_kind(type_, Kind.TREE, scope.kinds), f"{show(type_)} is not a Tree")
    wanted: list[Type]
    results: list[Type]
    match op:
        case ops.Vjp():
            wanted, results = [x], [y, FunctionType((y,), x)]
        case ops.Jvp():
            wanted, results = [x, x], [y, y]
        case ops.CustomVjp():
            wanted, results = [FunctionType((x, y, y), x), x], [y]
        case ops.CustomJvp():
            wanted, results = [FunctionType((x, y, x), y), x], [y]
    scope.supply(rest, wanted, "further operands")
    return results
