"""Infers effect rows, by following every closure to its calls, and checks them against handlers and bounds.

A function whose arguments hold no function has one row. Any other is worked out again for each call, which
makes it polymorphic in their effects. A recursive call joins the activation that is under way, and so the
fixed point is reached.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache

from kina_smt import Solver
from kina_syntax import Diagnostic
from kina_types.core.effects.activations import (
    Activation,
    Closure,
    Flow,
    function_types,
)
from kina_types.core.effects.rules import Walk
from kina_types.core.effects.uses import Use
from kina_types.core.ir import Block, Effect, Function, Generic, Module, Statement, Value
from kina_types.core.kinds import own_argument
from kina_types.core.types import (
    Argument,
    CellType,
    EffectType,
    FunctionType,
    Type,
)
from kina_types.core.walk import free_values

# With more activations than this under one root, the further calls of each body share one.
_MOST_ACTIVATIONS = 2000


def rows(module: Module) -> dict[str, tuple[Use, ...]]:
    """What each function of a checked module leaves to its caller, given arguments that perform nothing."""
    inference = _of_module(module, Solver())
    return {each.name: tuple(inference.root(each).row.values()) for each in module.functions}


def faults(module: Module, solver: Solver) -> list[Diagnostic]:
    """The errors of effects in a module that is well typed otherwise.

    It may lack functions that are called.
    """
    found = (fault for each in _of_module(module, solver).activations for fault in each.faults)
    return list({(fault.code, fault.span): fault for fault in reversed(list(found))}.values())[::-1]


def performed(
    generics: Sequence[Generic],
    before: Sequence[Statement],
    block: Block,
    functions: Callable[[str], Function | None],
    effects: Callable[[str], Effect | None],
) -> list[EffectType]:
    """The effects of a block that comes after those statements, in a function that is not yet whole."""
    parameters = free_values(Block((), (*before, *block.statements), block.results))
    inference = Inference(functions, effects, Solver())
    root = inference.root(Function("", tuple(generics), (), Block(parameters, tuple(before), ()), ()))
    inference.settle()
    activation = inference.enter_closure(root, None, Closure(block, root), ())
    inference.settle()
    return [use.effect for use in activation.row.values()]


def _of_module(module: Module, solver: Solver) -> Inference:
    functions = {function.name: function for function in module.functions}
    inference = Inference(functions.get, {effect.name: effect for effect in module.effects}.get, solver)
    for function in module.functions:
        inference.root(function)
    inference.settle()
    return inference


class Inference:
    """The activations, and which of them are still to be worked out."""

    def __init__(
        self,
        functions: Callable[[str], Function | None],
        effects: Callable[[str], Effect | None],
        solver: Solver,
    ) -> None:
        self.function, self.effect, self.solver = functions, effects, solver
        self.activations: list[Activation] = []
        self._roots: dict[Function, Activation] = {}
        self._counts: dict[Activation, int] = {}
        self._waiting: dict[Activation, None] = {}
        self._captured = cache(free_values)
        self._function_types: dict[int, tuple[Type, list[tuple[tuple[int, ...], FunctionType]]]] = {}

    def settle(self) -> None:
        while self._waiting:
            self.walk(self._waiting.popitem()[0]).run()

    def walk(self, activation: Activation) -> Walk:
        return Walk(self, activation)

    def changed(self, activation: Activation) -> None:
        self._waiting.update(activation.readers)

    def join(self, activation: Activation, value: Value, flow: Flow) -> None:
        known = activation.flow(value)
        joined = tuple(dict.fromkeys((*known, *flow)))
        if len(joined) > len(known):
            activation.flows[value] = joined
            self._waiting[activation] = None
            self.changed(activation)

    def function_types(self, type_: Type) -> list[tuple[tuple[int, ...], FunctionType]]:
        """Remembered by identity, since to hash a large struct is to walk it."""
        if id(type_) not in self._function_types:
            self._function_types[id(type_)] = (type_, list(function_types(type_)))
        return self._function_types[id(type_)][1]

    def root(self, function: Function, fixed: dict[str, Argument] | None = None) -> Activation:
        if function not in self._roots:
            arguments = {generic.name: own_argument(generic) for generic in function.generics} | (fixed or {})
            self._roots[function] = self._started(Activation(function, function.body, arguments))
        return self._roots[function]

    def _started(self, activation: Activation) -> Activation:
        self.activations.append(activation)
        self._waiting[activation] = None
        return activation

    def enter(self, site: Hashable, new: Activation, inputs: Sequence[Flow]) -> Activation:
        """The activation of a call at `site`: `new`, or one that the call shares."""
        assert new.caller is not None
        owner, root = new.caller, new.caller.root
        key = (site, new.body)
        found = owner.callees.get(key) or next(
            (each for each in owner.callers() if each.body is new.body), None
        )
        if found is None and self._counts.get(root, 0) >= _MOST_ACTIVATIONS:
            owner, key = root, (root, new.body)
            found = owner.callees.get(key)
        if found is None:
            self._counts[root] = self._counts.get(root, 0) + 1
            found = owner.callees[key] = self._started(new)
        same = {name: each for name, each in found.arguments.items() if new.arguments.get(name) == each}
        if len(same) < len(found.arguments):
            found.arguments = same
            self._waiting[found] = None
            self.changed(found)
        for parameter, flow in zip(found.body.parameters, inputs, strict=False):
            self.join(found, parameter, flow)
        return found

    def enter_closure(
        self, caller: Activation, site: Hashable, closure: Closure, inputs: Sequence[Flow]
    ) -> Activation:
        maker = closure.maker
        # The calls that pass no function are all alike.
        owner, key = (caller, (site, maker)) if any(inputs) else (maker, None)
        new = Activation(maker.function, closure.body, maker.arguments, owner, maker.home or maker)
        activation = self.enter(key, new, inputs)
        for value in self._captured(closure.body):
            self.join(activation, value, maker.flow(value))
            if isinstance(value.type, CellType):
                self.join(maker, value, activation.flow(value))
        maker.readers[caller] = activation.readers[caller] = None
        return activation
