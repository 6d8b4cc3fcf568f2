"""The rules of effect rows, as one walk of a body. `inference` repeats it until nothing changes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.effects.activations import (
    Activation,
    Closure,
    Flow,
    Promised,
    Row,
    function_types,
    part,
    placed,
    varies,
)
from kina_types.core.effects.declared import IO, operation_type
from kina_types.core.effects.uses import Use
from kina_types.core.ir import NOWHERE, Block, Generic, Statement, Value
from kina_types.core.kinds import own_argument
from kina_types.core.substitute import Substitution, components
from kina_types.core.subtyping import same_effect
from kina_types.core.types import (
    Argument,
    EffectType,
    FunctionType,
    ListType,
    TensorType,
    Type,
    TypeVariable,
)
from kina_types.core.walk import blocks_of

if TYPE_CHECKING:
    from kina_types.core.effects.inference import Inference

_UNHANDLED, _INSTANCES, _VARYING = "K3010", "K3030", "K3040"
_FOREIGN: Flow = (((), Promised((), foreign=True)),)


class Walk:
    """One walk of an activation's body, with what is known so far."""

    def __init__(self, inference: Inference, here: Activation) -> None:
        self._inference, self._here = inference, here
        self._span = here.function.span or NOWHERE
        # For each clause that the walk is in: the type that it resumes with, and the result of its `Handle`.
        self._clauses: list[tuple[Type, Value]] = []

    def run(self) -> None:
        here, row = self._here, Row()
        here.faults.clear()
        self._block(here.body, row, [here.flow(each) for each in here.body.parameters])
        if here.home is None:
            self._span = here.function.span or NOWHERE
            for value, type_ in zip(here.body.results, here.function.result_types, strict=False):
                self._bounded(type_, here.flow(value))
            if here.function.effects is not None:
                row = self._declared(row, here.function.effects)
        if not row.keys() <= here.row.keys():
            here.row = row | here.row
            self._inference.changed(here)

    def _declared(self, row: Row, bound: Sequence[EffectType]) -> Row:
        """R-Bound. Callers go by the bound, so that what they may do does not hang on the body."""
        here, name = self._here, self._here.function.name
        allowed = list(map(here.effect, bound))
        self._confine(row.values(), allowed, name, f"{name} is declared here")
        kept = Row()
        for effect in allowed:
            use = row.get(effect.name)
            if use is None or use.effect != effect:
                use = Use(effect, here, self._span, f"is declared `with {effect.name}`")
            self._add(kept, use)
        return kept

    # Statements.

    def _block(self, block: Block, row: Row, inputs: Sequence[Flow] = ()) -> list[Flow]:
        for parameter, flow in zip(block.parameters, inputs, strict=False):
            self._define(parameter, flow)
        outer = self._span
        for statement in block.statements:
            self._span = statement.span or outer
            flows = self._statement(statement, row)
            for position, result in enumerate(statement.results):
                if not isinstance(result.type, TensorType):
                    self._define(result, flows[position] if position < len(flows) else ())
        self._span = outer
        return list(map(self._here.flow, block.results))

    def _define(self, value: Value, flow: Flow) -> None:
        self._inference.join(self._here, value, self._bounded(value.type, flow))

    def _statement(self, statement: Statement, row: Row) -> Sequence[Flow]:
        """Adds its effects to the row, and gives what its results may hold."""
        here, op = self._here, statement.op
        inputs = list(map(here.flow, statement.operands))
        match op:
            case ops.Call():
                return self._call(statement, op, inputs, row)
            case ops.Lambda(body):
                return [(((), Closure(body, here)),)]
            case ops.Apply() | ops.Checkpoint():
                return [self._apply(statement, statement.operands[0], inputs[1:], row)]
            case ops.Vjp() | ops.Jvp() | ops.Vmap() | ops.CustomVjp() | ops.CustomJvp():
                for function in statement.operands:
                    self._apply(statement, function, (), row)
            case ops.Print():
                self._add(row, Use(IO, here, self._span, "prints"))
            case ops.Perform():
                return [self._perform(op, inputs, row)]
            case ops.Handle():
                return [self._handle(op, statement.results[0], row)]
            case ops.Resume() if self._clauses:
                type_, answer = self._clauses[-1]
                self._seal(type_, inputs[0])
                return [here.flow(answer)]
            case ops.If(_, then, otherwise):
                pairs = zip(self._block(then, row), self._block(otherwise, row), strict=False)
                return [one + other for one, other in pairs]
            case ops.For() | ops.While():
                carried = [
                    flow + here.flow(each) for flow, each in zip(inputs, statement.results, strict=True)
                ]
                *_, outputs = [self._block(block, row, carried) for block in blocks_of(op)]
                return [one + other for one, other in zip(inputs, outputs, strict=True)]
            case ops.Grouped():
                self._block(op.body, row)
            case ops.Store():
                self._define(statement.operands[0], inputs[1])
            case _ if any(inputs):
                return [_moved(statement, inputs)]
        return ()

    def _call(self, statement: Statement, op: ops.Call, inputs: Sequence[Flow], row: Row) -> Sequence[Flow]:
        inference, here = self._inference, self._here
        callee = inference.function(op.function)
        if callee is None:
            return ()
        is_alone = not any(inputs) and not any(map(inference.function_types, callee.result_types))
        activation = inference.root(callee) if is_alone else None
        arguments: dict[str, Argument] = {}
        if activation is None or activation.row:
            pairs = zip(callee.generics, op.arguments, strict=True)
            arguments = {generic.name: here.argument(argument) for generic, argument in pairs}
        activation = activation or inference.enter(
            statement, Activation(callee, callee.body, arguments, here), inputs
        )
        activation.readers[here] = None
        for use in list(activation.row.values()):
            effect = Substitution(arguments).effect(use.effect) if is_alone else use.effect
            self._add(row, Use(effect, here, self._span, f"calls {callee.name}", use))
        results = list(map(activation.flow, callee.body.results))
        # All that a root can give is what an operation gave it.
        return [_FOREIGN if flow else () for flow in results] if is_alone else results

    def _apply(self, site: Hashable, function: Value, inputs: Sequence[Flow], row: Row) -> Flow:
        result: Flow = ()
        for _, callee in self._here.flow(function) if isinstance(function.type, FunctionType) else ():
            uses, gives = self._invoke(site, callee, inputs)
            result += gives
            for use in uses:
                is_direct = use.activation is self._here and use.span == self._span
                self._add(
                    row,
                    use if is_direct else Use(use.effect, self._here, self._span, "calls a function", use),
                )
            if isinstance(callee, Promised) and callee.foreign and isinstance(function.type, FunctionType):
                for type_, flow in zip(function.type.parameters, inputs, strict=False):
                    self._seal(type_, flow)
        return result

    def _invoke(
        self, site: Hashable, callee: Closure | Promised, inputs: Sequence[Flow]
    ) -> tuple[list[Use], Flow]:
        """The effects of calling it, and what its result may hold."""
        if isinstance(callee, Promised):
            deed = "uses a function whose type lists it"
            uses = [Use(effect, self._here, self._span, deed) for effect in callee.effects]
            return uses, _FOREIGN if callee.foreign else ()
        activation = self._inference.enter_closure(self._here, site, callee, inputs)
        return list(activation.row.values()), activation.flow(callee.body.results[0])

    # Operations and handlers.

    def _operation(
        self, effect: EffectType, name: str, own: Sequence[Argument] | Sequence[str]
    ) -> FunctionType | None:
        """The type of an operation, given its own generics' arguments or the names that they have."""
        declared = self._inference.effect(effect.name)
        if declared is None:
            return None
        operation = next(each for each in declared.operations if each.name == name)
        arguments = (
            own_argument(Generic(each, generic.kind)) if isinstance(each, str) else each
            for generic, each in zip(operation.generics, own, strict=True)
        )
        return operation_type(declared, operation, (*effect.arguments, *arguments))[0]

    def _perform(self, op: ops.Perform, inputs: Sequence[Flow], row: Row) -> Flow:
        self._add(
            row, Use(self._here.effect(op.effect), self._here, self._span, f"performs `{op.operation}`")
        )
        type_ = self._operation(op.effect, op.operation, op.arguments)
        if type_ is None:
            return ()
        for parameter, flow in zip(type_.parameters, inputs, strict=True):
            self._seal(parameter, flow)
        return self._received(type_.result)

    def _handle(self, op: ops.Handle, answer: Value, row: Row) -> Flow:
        """R-Handle."""
        inside = Row()
        outputs = self._block(op.body, inside)
        self._handled(op, inside)
        for use in inside.values():
            self._add(row, use)
        (result,) = self._block(op.returns, row, outputs)
        for clause in op.clauses:
            if type_ := self._operation(clause.effect, clause.operation, clause.generics):
                self._clauses.append((type_.result, answer))
                result += self._block(clause.body, row, list(map(self._received, type_.parameters)))[0]
                self._clauses.pop()
        return result

    def _handled(self, op: ops.Handle, inside: Row) -> None:
        """Takes from the row of its body what a handler gets."""
        for effect in dict.fromkeys(self._here.effect(clause.effect) for clause in op.clauses):
            use = inside.pop(effect.name, None)
            if use and not self._same(use.effect, effect):
                title = (
                    f"this performs {show(use.effect)}, but the handler that gets it is for another instance"
                )
                related = (
                    (self._span, "this is the handler" if varies(effect) else f"this handles {show(effect)}"),
                )
                self._fault(use, _INSTANCES, title, None, related)

    def _received(self, type_: Type) -> Flow:
        """What a value that comes through an operation may hold."""
        if isinstance(type_, TensorType):
            return ()
        holds = any(isinstance(each, FunctionType | TypeVariable) for each in components(type_))
        return self._bounded(type_, _FOREIGN) if holds else ()

    # Rows and bounds.

    def _add(self, row: Row, use: Use) -> None:
        """R-Row: a row has one instance of each effect, since one handler gets them all."""
        first = row.get(use.effect.name)
        if varies(use.effect):
            title = f"the generic arguments of {use.effect.name} here may change while its handler runs"
            help = "they may use only the generics of a function: move the handler into one that has them"
            self._fault(use, _VARYING, title, help)
        elif first is None:
            row[use.effect.name] = use
        elif not self._same(use.effect, first.effect):
            title = f"this performs {show(use.effect)}, and the same handler would get {show(first.effect)}"
            help = "handle one of them first, or declare a second effect"
            self._fault(use, _INSTANCES, title, help, ((first.span, f"this has {show(first.effect)}"),))

    def _same(self, one: EffectType, other: EffectType) -> bool:
        if one == other:
            return True
        # Subtyping does not look at bounds.
        if any(isinstance(part, FunctionType) for each in one.arguments for part in components(each)):
            return False
        conditions, known = same_effect(one, other), self._here.root.function.facts
        return conditions is not None and all(
            self._inference.solver.proves(known, each) for each in conditions
        )

    def _bounded(self, type_: Type, flow: Flow) -> Flow:
        """R-Bound for each function type in a type. Gives what a value of it may be taken to hold."""
        promised: Flow = ()
        for path, function in self._inference.function_types(type_):
            if function.effects is not None:
                allowed = tuple(map(self._here.effect, function.effects))
                for _, callee in part(flow, path):
                    uses, _ = self._invoke(None, callee, ())
                    self._confine(
                        uses, allowed, "its function type", f"a `{show(function)}` is asked for here"
                    )
                promised += ((path, Promised(allowed)),)
        return flow + promised

    def _seal(self, type_: Type, flow: Flow) -> None:
        """R-Seal: what passes through an operation is lost from sight, so no `with` means `Pure`."""
        pending = [(self._here.type(type_), flow)] if flow else []
        while pending:
            whole, held = pending.pop()
            for path, function in function_types(whole):
                for _, callee in part(held, path):
                    uses, gives = self._invoke(self._span, callee, [_FOREIGN] * len(function.parameters))
                    self._sealed(uses, function)
                    pending += [(function.result, gives)] if gives else []

    def _sealed(self, uses: Iterable[Use], function: FunctionType) -> None:
        role = "a function passes through an operation here, so its type must list its effects"
        self._confine(uses, function.effects or (), "its function type", role)

    def _confine(self, uses: Iterable[Use], allowed: Sequence[EffectType], owner: str, role: str) -> None:
        for use in uses:
            listed = [effect for effect in allowed if effect.name == use.effect.name]
            if not any(self._same(use.effect, effect) for effect in listed):
                names = (effect.name if varies(effect) else show(effect) for effect in allowed)
                only = f"only {', '.join(names)}" if allowed else "no effect"
                title = f"the effect {show(use.effect)} is not handled, and {owner} allows {only}"
                help = (
                    "list it after `with`"
                    if use.effect == IO
                    else "`handle` it, or in a function list it after `with`"
                )
                self._fault(use, _UNHANDLED, title, help, ((self._span, role),))

    def _fault(
        self, use: Use, code: str, title: str, help: str | None, related: tuple[tuple[Span, str], ...] = ()
    ) -> None:
        """An effect that a caller's closure brought in is that closure's fault."""
        here, root = self._here, self._here.root
        blamed = (
            each
            for each in use.chain()
            if (home := each.activation.home)
            and home.root is root
            and (here.home or here) not in home.callers()
        )
        here.faults.append(next(blamed, use).diagnostic(code, title, help, related))


def _moved(statement: Statement, inputs: Sequence[Flow]) -> Flow:
    """What the result holds, of an operation that only moves values about."""
    whole = (statement.operands if isinstance(statement.op, ops.Part) else statement.results)[0].type
    match statement.op:
        case _ if isinstance(whole, ListType):
            pass
        case ops.Build():
            inputs = [placed(flow, position) for position, flow in enumerate(inputs)]
        case ops.Part(position) if position.constant is not None:
            return part(inputs[0], (position.constant,))
        case ops.WithPart(position) if position.constant is not None:
            inputs = [inputs[0], placed(inputs[1], position.constant)]
    return tuple(entry for flow in inputs for entry in flow)
