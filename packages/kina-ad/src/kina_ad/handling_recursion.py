"""Handlers around a call of a recursive function. It takes their state as it takes that of a closure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kina_ad.abstraction import Abstraction
from kina_ad.bounds import Bound
from kina_ad.exits import Boundary, Exit
from kina_ad.handling import State, UserHandler
from kina_ad.handling_clauses import effects_named
from kina_ad.machine import Handler
from kina_ad.relaxing import relax
from kina_types.core.ir import Block, Function


@dataclass(frozen=True, eq=False)
class _Identity:
    """A handler as part of a key."""

    handler: Handler

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.handler is self.handler

    def __hash__(self) -> int:
        return id(self.handler)


class Loan:
    """Adds to the callee's view the handlers, listed innermost first, that an operation of its may reach.

    Leaving the others out is what lets a function call itself under a `handle` of its own.
    """

    def __init__(
        self,
        view: Abstraction,
        callee: Function,
        handlers: Sequence[Handler],
        functions: Mapping[str, Function],
    ) -> None:
        self._states: dict[UserHandler, State | None] = {}
        # The exits that the call may take, as the caller knows them.
        self.exits: list[Exit] = []
        if not any(isinstance(handler, UserHandler) for handler in handlers):
            return

        def named_since(mark: int) -> set[str]:
            # The key has the body of every closure that the view has met.
            return effects_named((part for part in view.key[mark:] if isinstance(part, Block)), functions)

        wanted = effects_named([callee.body], functions) | named_since(0)
        passed: list[Handler] = []
        for handler in handlers:
            if not isinstance(handler, UserHandler):
                passed += [] if isinstance(handler, Boundary | Bound) else [handler]
            elif handler.state is None or wanted.isdisjoint(handler.effects):
                self._states[handler] = None
            else:
                # A transformation inside the handler treats its clauses as outside, so it shares no code.
                mark = len(view.key)
                view.key += (*map(_Identity, passed), *(clause.body for clause in handler.clauses))
                self._states[handler] = self._copy(view, handler, handler.state)
                wanted = wanted - handler.effects | named_since(mark)

    def _copy(self, view: Abstraction, handler: UserHandler, state: State) -> State:
        environment = view.environment(state.environment)
        if state.exit is None:
            return State(environment, None)
        self.exits.append(state.exit)
        taken = view.cell(state.exit.taken, state.exit.taken.type)
        result = view.cell(state.exit.result, relax(environment.substitution.type(handler.result_type)))
        return State(environment, Exit(taken, result))

    @contextmanager
    def in_callee(self) -> Iterator[None]:
        """Gives each handler the callee's copy of its state, while the callee's body is staged."""
        before = {handler: handler.state for handler in self._states}
        for handler, state in self._states.items():
            handler.state = state
        try:
            yield
        finally:
            for handler, state in before.items():
                handler.state = state
