"""Infers the capabilities that a function needs and a target lacks.

They flow from callee to caller as effects do, so this is the inference of effects with other rows: no handler
or `with` takes a capability away, and a branch that the target does not take adds none.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from kina_smt import Solver
from kina_types.core import ops
from kina_types.core.capabilities import has
from kina_types.core.display import spell
from kina_types.core.effects.activations import Activation, Flow, Row, varies
from kina_types.core.effects.inference import Inference
from kina_types.core.effects.rules import Walk
from kina_types.core.effects.uses import Use
from kina_types.core.ir import Block, Function, Module, Statement, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import Argument, Capability, EffectType, FunctionType
from kina_types.core.walk import nested

_Oracle: TypeAlias = Callable[[Capability], bool | None]
# How many definitions of a condition are looked through.
_DEEPEST = 100


class Requirements(Inference):
    """For one module, on a target that has the `offered` capabilities."""

    def __init__(self, module: Module, offered: Collection[str]) -> None:
        functions = {function.name: function for function in module.functions}
        super().__init__(functions.get, {each.name: each for each in module.effects}.get, Solver())
        self.offered = offered
        self._definitions = {
            each.results[0]: each
            for function in module.functions
            for block in (function.body, *(default for _, default in function.defaults))
            for each in nested(block)
            if len(each.results) == 1
        }

    def missing(
        self, function: Function, arguments: dict[str, Argument], omitted: Collection[str]
    ) -> list[Use]:
        """Each with the chain of calls that leads to it. `arguments` fixes some of the generics."""
        bodies = [block for name, block in function.defaults if name in omitted]
        roots = [self.root(replace(function, body=body), arguments) for body in (function.body, *bodies)]
        self.settle()
        found = {key: use for root in roots[::-1] for key, use in root.row.items()}
        return [use for use in found.values() if varies(use.effect) or has(self.offered, use.effect) is False]

    def walk(self, activation: Activation) -> Walk:
        return _Needs(self, activation)

    def truth(self, value: Value, oracle: _Oracle, calling: frozenset[str] = frozenset()) -> bool | None:
        """What a bool is wherever it is used, if the target alone decides that."""

        @cache
        def of(value: Value, depth: int) -> bool | None:
            if depth > _DEEPEST or (statement := self._definitions.get(value)) is None:
                return None
            match statement.op:
                case ops.Has(capability):
                    return oracle(capability)
                case ops.Constant([bool(truth)]):
                    return truth
                case ops.Map("not"):
                    return None if (inner := of(statement.operands[0], depth + 1)) is None else not inner
                case ops.Map("and" | "or" as connective):
                    truths = {of(each, depth + 1) for each in statement.operands}
                    decisive = connective == "or"
                    return decisive if decisive in truths else None if None in truths else not decisive
                case ops.If() as op:
                    decided = of(statement.operands[0], depth + 1) if statement.operands else None
                    truths = {of(block.results[0], depth + 1) for _, block in _sides(op, decided)}
                    return truths.pop() if len(truths) == 1 else None
                case ops.Call(name, arguments) if name not in calling and (callee := self.function(name)):
                    names = (generic.name for generic in callee.generics)
                    given = Substitution(dict(zip(names, arguments, strict=True)))
                    result = callee.body.results[0]
                    return self.truth(result, lambda each: oracle(given.effect(each)), calling | {name})
            return None

        return of(value, 10 * len(calling))


def _sides(op: ops.If, decided: bool | None) -> list[tuple[bool, Block]]:
    """Those that may run."""
    return [(side, op.then if side else op.otherwise) for side in (True, False) if decided in (None, side)]


class _Needs(Walk):
    def __init__(self, inference: Requirements, here: Activation) -> None:
        super().__init__(inference, here)
        self._requirements = inference
        self._escaped = Row()

    def _statement(self, statement: Statement, row: Row) -> Sequence[Flow]:
        match op := statement.op:
            case ops.Needs(capability):
                effect = self._here.effect(capability)
                self._add(row, Use(effect, self._here, self._span, f"requires {spell(capability)}"))
                return ()
            case ops.If() if statement.operands:
                return self._branches(op, statement.operands[0], row)
        flows = super()._statement(statement, row)
        while self._escaped:
            self._add(row, self._escaped.popitem()[1])
        return flows

    def _branches(self, op: ops.If, condition: Value, row: Row) -> Sequence[Flow]:
        """C-If: a side that cannot run without a capability does not need it."""
        requirements, here = self._requirements, self._here

        def truth(value: Value, without: Capability | None = None) -> bool | None:
            def oracle(asked: Capability) -> bool | None:
                asked = here.effect(asked)
                return False if asked == without else has(requirements.offered, asked)

            return requirements.truth(value, oracle)

        outputs = []
        for side, block in _sides(op, truth(condition)):
            inside = Row()
            outputs.append(self._block(block, inside))
            for use in inside.values():
                if truth(condition, use.effect) in (None, side):
                    self._add(row, use)
        return [sum(flows, ()) for flows in zip(*outputs, strict=False)]

    def _add(self, row: Row, use: Use) -> None:
        *_, origin = use.chain()
        if origin.deed.startswith("requires") and not has(self._requirements.offered, use.effect):
            row.setdefault(spell(use.effect), use)

    def _declared(self, row: Row, bound: Sequence[EffectType]) -> Row:
        return row

    def _bounded(self, type_: object, flow: Flow) -> Flow:
        return flow

    def _sealed(self, uses: Iterable[Use], function: FunctionType) -> None:
        """C-Seal: what passes through an operation is lost from sight, so it counts as called here."""
        for use in uses:
            self._add(self._escaped, Use(use.effect, self._here, self._span, "passes a function on", use))

    def _handled(self, op: ops.Handle, inside: Row) -> None:
        pass
