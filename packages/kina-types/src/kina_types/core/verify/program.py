"""The typing rules of functions, blocks, control flow and run-time dimensions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from kina_smt import Compare, Dim, Fact, Not, Solver, TooComplexError
from kina_syntax import Diagnostic, Span
from kina_syntax.stack import deep_stack
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.effects import BUILT_IN, faults
from kina_types.core.facts import in_range
from kina_types.core.ir import NOWHERE, Block, Function, Kind, Module, Statement, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import DType, FunctionType, Index, TensorType, Type
from kina_types.core.verify import effects, refinements, structures, tensors
from kina_types.core.verify.collectives import collective
from kina_types.core.verify.grouped import grouped
from kina_types.core.verify.nests import loops
from kina_types.core.verify.parallel import disjoint
from kina_types.core.verify.scope import MISNAMED, NOT_FLAT, UNDECIDED, Rejected, Scope, count, need
from kina_types.core.walk import nested

_BOOL, _I64 = TensorType(DType.BOOL, ()), TensorType(DType.I64, ())


@deep_stack()
def verify(module: Module, solver: Solver | None = None, flat: bool = False) -> list[Diagnostic]:
    """The errors of a module of typed core or, if `flat`, of flat core."""
    functions = {function.name: function for function in reversed(module.functions)}
    scope = Scope(solver or Solver(), {effect.name: effect for effect in reversed(module.effects)} | BUILT_IN)
    diagnostics: list[Diagnostic] = []
    for effect in module.effects:
        verifier = _Verifier(functions, effect.name, effect.span)
        with verifier.rule("T-Effect", effect.span):
            effects.declaration(scope, effect)
        diagnostics += verifier.diagnostics
    for function in module.functions:
        verifier = _Verifier(functions, function.name, function.span)
        with verifier.rule("T-Function", function.span):
            need(functions[function.name] is function, "an earlier function has this name", MISNAMED)
            verifier.function(scope, function)
        if assumed := refinements.misplaced_given(function, not flat or function is module.functions[0]):
            with verifier.rule("T-Given", assumed.span):
                raise Rejected("only the first statements of an entry point may assume, of its parameters")
        if flat:
            verifier.flatness(function)
        diagnostics += verifier.diagnostics
    # Rows are inferred of what is well typed. Flat core has no handler, closure or bound.
    return diagnostics if diagnostics or flat else faults(module, scope.solver)


class _Verifier:
    """Checks one declaration. Each statement declares its results, so checking goes on after an error."""

    def __init__(self, functions: Mapping[str, Function], name: str, span: Span | None) -> None:
        self._functions = functions
        self._name, self._span = name, span
        self._defined: set[Value] = set()
        self._visible: dict[Value, None] = {}
        self.diagnostics: list[Diagnostic] = []

    @contextmanager
    def rule(self, name: str, span: Span | None) -> Iterator[None]:
        try:
            yield
        except Rejected as rejected:
            self._report(name, span, rejected)
        except (TooComplexError, RecursionError):
            self._report(name, span, Rejected("this is too large or too deeply nested to check", UNDECIDED))

    def _report(self, rule: str, span: Span | None, rejected: Rejected) -> None:
        sizes = ", ".join(f"{name} = {value}" for name, value in (rejected.counterexample or {}).items())
        self.diagnostics.append(
            Diagnostic(
                "error",
                rejected.code,
                f"{self._name} breaks the rule {rule} of core",
                span or self._span or NOWHERE,
                rejected.why,
                (f"it does not with {sizes}",) if sizes else (),
                counterexample=rejected.counterexample,
            )
        )

    def function(self, scope: Scope, function: Function) -> None:
        scope = refinements.mesh(scope.declare(function.generics).given(function.facts), function)
        scope.bound(function.effects)
        for generic in function.generics:
            if generic.default is not None:
                need(generic.kind is Kind.DIM, f"{generic.name} is not a dimension, so it has no default")
                scope.argument(generic.default)
        promised = scope.bind(function.binds).given(function.promises)
        for type_ in function.result_types:
            promised.argument(type_)
        defaults = dict(function.defaults)
        names = Counter(parameter.name for parameter in function.body.parameters)
        for name, uses in Counter(name for name, _ in function.defaults).items():
            need(
                uses == names[name] == 1, f"the default of {name} must be for exactly one parameter", MISNAMED
            )
        for parameter in function.body.parameters:
            scope.argument(parameter.type)
            if parameter.name in defaults:
                self._block(scope, defaults[parameter.name], (), [parameter.type])
            self._define([parameter])
        self._body(scope, function.body, function.result_types, function.binds, function.promises)

    def flatness(self, function: Function) -> None:
        """T-Flat. Where every generic is a dimension, a well-formed tensor has no pack or generic element."""
        names = [generic.name for generic in function.generics]
        with self.rule("T-Flat", function.span):
            need(
                all(each.kind is Kind.DIM for each in function.generics),
                "generics must be dimensions",
                NOT_FLAT,
            )
            need(not function.defaults, "parameters must have no defaults", NOT_FLAT)
            _all_tensors([*(each.type for each in function.body.parameters), *function.result_types])
            for statement in nested(function.body):
                op = statement.op
                need(
                    isinstance(op, ops.FlatOp | ops.Loops),
                    f"{type(op).__name__} is not a flat operation",
                    NOT_FLAT,
                )
                _all_tensors([each.type for each in statement.results])
                names += (*statement.binds, *([op.index] if isinstance(op, ops.For) else []))
                names += (op.index, op.count) if isinstance(op, ops.Grouped) else ()
            for name, uses in Counter(names).items():
                need(uses == 1, f"{name} is bound more than once", NOT_FLAT)

    def _define(self, values: Sequence[Value]) -> None:
        for value in values:
            need(value not in self._defined, f"the value `{value.name}` is defined twice", MISNAMED)
            self._defined.add(value)
            self._visible[value] = None

    def _use(self, values: Sequence[Value]) -> None:
        for value in values:
            need(value in self._visible, f"the value `{value.name}` is not in scope", MISNAMED)

    def _block(
        self,
        scope: Scope,
        block: Block,
        inputs: Sequence[Type],
        outputs: Sequence[Type],
        binds: Sequence[str] = (),
        promises: Sequence[Fact] = (),
    ) -> None:
        outer = len(self._visible)
        try:
            count(block.parameters, len(inputs), "parameters of the block")
            for parameter, type_ in zip(block.parameters, inputs, strict=True):
                scope.argument(parameter.type)
                scope.subtype(type_, parameter.type)
            self._define(block.parameters)
            self._body(scope, block, outputs, binds, promises)
        finally:
            while len(self._visible) > outer:
                self._visible.popitem()

    def _body(
        self,
        scope: Scope,
        block: Block,
        outputs: Sequence[Type],
        binds: Sequence[str],
        promises: Sequence[Fact],
    ) -> None:
        """T-Block: with the witnesses for `binds`, the promises hold and the results are `outputs`."""
        for statement in block.statements:
            scope = self._statement(scope, statement)
        self._use(block.results)
        count(block.witnesses, len(binds), "witnesses")
        for witness in block.witnesses:
            scope.argument(witness)
        found = Substitution(dict(zip(binds, block.witnesses, strict=True)))
        scope.prove_all(map(found.fact, promises), "the block keeps its promises")
        scope.supply(block.results, list(map(found.type, outputs)), "results of the block")

    def _statement(self, scope: Scope, statement: Statement) -> Scope:
        """Checks a statement, and gives the scope after it."""
        op, after = statement.op, scope
        with self.rule(f"T-{type(op).__name__}", statement.span):
            if statement.binds or statement.promises:
                finds = isinstance(op, ops.Positions | ops.Measure | ops.If | ops.Call)
                need(finds, "this operation binds and promises nothing")
                after = scope.bind(statement.binds).given(statement.promises)
            elif isinstance(op, ops.Require) and op.fact is not None:
                after = scope.given([op.fact])
            self._use(statement.operands)
            if statement.communicates:
                scope.mesh_axes(statement.communicates.axes)
            for result in statement.results:
                after.argument(
                    structures.content(result.type) if isinstance(op, ops.NewCell) else result.type
                )
            self._operation(scope, statement)
        self._define(statement.results)
        return after

    def _operation(self, scope: Scope, statement: Statement) -> None:
        operands, types = statement.operands, [result.type for result in statement.results]
        match op := statement.op:
            case ops.Positions():
                count(operands, 1, "operands")
                count(statement.binds, 1, "dimensions bound")
                mask, found = _tensor(operands[0].type), Dim.var(statement.binds[0])
                length = tensors.extent_of(mask.shape, 0)
                scope.subtype(mask, TensorType(DType.BOOL, (length,)))
                _finds(
                    scope, statement, [TensorType(Index(length), (found,))], [Compare("<=", found, length)]
                )
            case ops.Measure():
                scope.supply(operands, [_I64], "operands")
                count(statement.binds, 1, "dimensions bound")
                element, found = _tensor(operands[0].type).element, Dim.var(statement.binds[0])
                _finds(
                    scope,
                    statement,
                    [],
                    [Compare("<", found, element.bound)] if isinstance(element, Index) else [],
                )
            case ops.Loops():
                loops(scope, op, [_tensor(each.type) for each in operands], list(map(_tensor, types)))
            case ops.Collective():
                collective(scope, op, [_tensor(each.type) for each in operands], list(map(_tensor, types)))
            case ops.Call():
                self._call(scope, op, statement)
            case ops.Require(fact, _):
                scope.supply(operands, [_BOOL] if fact is None else [], "operands")
                count(types, 0, "results")
            case ops.Has(capability) | ops.Needs(capability):
                scope.capability(capability)
                count(operands, 0, "operands")
                count(types, int(isinstance(op, ops.Has)), "results")
                for type_ in types:
                    scope.subtype(_BOOL, type_)
            case ops.Print(pieces):
                count(pieces, len(operands) + 1, "pieces of text")
                count(types, 0, "results")
                for operand in operands:
                    _tensor(operand.type)
            case ops.If(fact, then, otherwise):
                scope.supply(operands, [_BOOL] if fact is None else [], "operands")
                for block, known in ((then, fact), (otherwise, fact and Not(fact))):
                    inside = scope.given([known] if known else [])
                    self._block(inside, block, (), types, statement.binds, statement.promises)
            case ops.For(index, start, stop, body):
                scope.supply(operands, types, "operands")
                scope.argument(start)
                scope.dim(stop)
                errors = len(self.diagnostics)
                self._block(
                    scope.bind([index]).assume(in_range(Dim.var(index), start, stop)), body, types, types
                )
                if isinstance(op, ops.Parallel) and len(self.diagnostics) == errors:
                    disjoint(scope, op)
            case ops.While(condition, body):
                scope.supply(operands, types, "operands")
                self._block(scope, condition, types, [_BOOL])
                self._block(scope, body, types, types)
            case ops.Grouped():
                given = [_tensor(operand.type) for operand in operands]
                grouped(scope, op, given, list(map(_tensor, types)), self._block)
            case ops.Lambda(body):
                count(operands, 0, "operands")
                count(types, 1, "results")
                if not isinstance(types[0], FunctionType):
                    raise Rejected(f"{show(types[0])} is not the type of a function")
                self._block(scope, body, types[0].parameters, [types[0].result])
            case ops.Store():
                count(operands, 2, "operands")
                count(types, 0, "results")
                scope.subtype(operands[1].type, structures.content(operands[0].type))
            case ops.Perform():
                effects.perform(scope, op, operands, _only_result(statement, None))
            case ops.Handle():
                effects.handle(scope, op, _only_result(statement, 0), self._block)
            case ops.Resume():
                effects.resume(scope, op, operands, _only_result(statement, None))
            case _ if isinstance(op, ops.Transformation):
                _finds(scope, statement, effects.transformation(scope, op, operands), [])
            case _ if isinstance(op, ops.Refinement | ops.Annotated):
                refinements.refinement(scope, op, operands, _only_result(statement, None))
            case _ if type(op) in structures.RULES:
                structural, arity = structures.RULES[type(op)]
                structural(scope, op, operands, _only_result(statement, arity))
            case _:
                numeric, arity = tensors.RULES[type(op)]
                result = _tensor(_only_result(statement, arity))
                numeric(scope, op, [_tensor(operand.type) for operand in operands], result)

    def _call(self, scope: Scope, op: ops.Call, statement: Statement) -> None:
        need(op.function in self._functions, f"there is no function {op.function}", MISNAMED)
        callee = self._functions[op.function]
        scope.instantiate(callee.generics, op.arguments)
        count(statement.binds, len(callee.binds), "dimensions bound")
        names = (*(generic.name for generic in callee.generics), *callee.binds)
        given = Substitution(dict(zip(names, (*op.arguments, *map(Dim.var, statement.binds)), strict=True)))
        refinements.mesh_arguments(scope, callee, given)
        scope.prove_all(map(given.fact, callee.facts), f"{callee.name} is called")
        scope.supply(
            statement.operands, [given.type(each.type) for each in callee.body.parameters], "operands"
        )
        _finds(
            scope,
            statement,
            list(map(given.type, callee.result_types)),
            list(map(given.fact, callee.promises)),
        )


def _finds(scope: Scope, statement: Statement, types: Sequence[Type], facts: Sequence[Fact]) -> None:
    """The statement declares no more than follows from what its operation gives."""
    after = scope.bind(statement.binds).assume(facts)
    after.prove_all(statement.promises, "the statement keeps its promises")
    count(statement.results, len(types), "results")
    for type_, result in zip(types, statement.results, strict=True):
        after.subtype(type_, result.type)


def _only_result(statement: Statement, arity: int | None) -> Type:
    if arity is not None:
        count(statement.operands, arity, "operands")
    count(statement.results, 1, "results")
    return statement.results[0].type


def _tensor(type_: Type) -> TensorType:
    if not isinstance(type_, TensorType):
        raise Rejected(f"{show(type_)} is not a tensor")
    return type_


def _all_tensors(types: Sequence[Type]) -> None:
    for type_ in types:
        need(isinstance(type_, TensorType), f"{show(type_)} is not a tensor", NOT_FLAT)
