"""Checks that a plan uses only the buffers that it has, and that planned memory is freed exactly once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from kina_hw.plan import steps
from kina_hw.plan.expressions import Argument, Read, nodes
from kina_hw.plan.steps import is_buffer
from kina_hw.tile.verify import MalformedError
from kina_types.core import ir, ops


def verify(plan: steps.Plan, owns: bool) -> None:
    """`owns` says that memory has been planned. Raises MalformedError."""
    for procedure in plan:
        scope = _Scope(procedure.function.name, owns)
        scope.body(procedure.body, given=False)
        scope.leave_nothing(scope.owned)


@dataclass(slots=True)
class _Scope:
    """`live` has what may be used, with the buffers that each borrows. Arguments are never `writable`."""

    function: str
    owns: bool
    live: dict[ir.Value, tuple[ir.Value, ...]] = field(default_factory=dict)
    writable: set[ir.Value] = field(default_factory=set)
    owned: set[ir.Value] = field(default_factory=set)

    def _need(self, holds: bool, value: ir.Value, fault: str) -> None:
        if not holds:
            raise MalformedError(
                f"in {self.function}, {f'`{value.name}`' if value.name else 'a value'} {fault}"
            )

    def _inner(self, owned: Iterable[ir.Value] = ()) -> _Scope:
        return _Scope(self.function, self.owns, dict(self.live), set(self.writable), set(owned))

    def _define(self, values: Iterable[ir.Value], owned: bool) -> None:
        for value in values:
            self._need(value not in self.live, value, "is defined twice")
            self.live[value] = ()
            if owned and is_buffer(value):
                self.writable.add(value)
                self.owned.add(value)

    def _use(self, values: Iterable[ir.Value]) -> None:
        for value in values:
            self._need(value in self.live, value, "is used before it is defined, or after it is released")
            self._use(self.live[value])

    def _give(self, values: Iterable[ir.Value]) -> None:
        for value in values:
            self._use([value])
            if is_buffer(value):
                self._need(value in self.owned, value, "is released or given away, but only borrowed")
                self.owned.remove(value)
                del self.live[value]

    def leave_nothing(self, left: Iterable[ir.Value]) -> None:
        for value in left if self.owns else ():
            self._need(False, value, "is not released on every path")

    def body(self, body: steps.Body, given: bool) -> None:
        self._define(body.parameters, given)
        for step in body.steps:
            self._step(step)
        self._give(body.results)

    def _step(self, step: steps.Step) -> None:
        match step:
            case steps.Allocate(buffer, _, on_stack):
                self._define([buffer], owned=not on_stack)
                self.writable.add(buffer)
            case steps.Claim(buffer, source, _, move):
                (self._give if move else self._use)([source])
                self._define([buffer], owned=True)
            case steps.Release(buffer):
                self._give([buffer])
            case steps.Evaluate(result, _, inputs):
                self._use(inputs)
                self._define([result], owned=False)
            case steps.Launch(kernel, slots):
                self._use(slots)
                for node in nodes(kernel.expressions):
                    if isinstance(node, Read | Argument):
                        value = slots[node.slot]
                        fits = (is_buffer(value), steps.tensor(value).dtype) == (
                            isinstance(node, Read),
                            node.dtype,
                        )
                        self._need(fits, value, "is read or written at another type")
                for output in step.outputs:
                    self._need(
                        output in self.writable, output, "is written, but is an argument or a constant"
                    )
            case steps.Perform():
                self._perform(step)

    def _perform(self, step: steps.Perform) -> None:
        op, results = step.statement.op, step.statement.results
        (self._give if steps.works_in_place(op) else self._use)(step.operands)
        if isinstance(op, ops.If):
            # A branch may finish with buffers from outside, if the other does too.
            then, otherwise = branches = [self._inner(self.owned) for _ in step.bodies]
            for branch, body in zip(branches, step.bodies, strict=True):
                branch.body(body, given=False)
                self.leave_nothing(branch.owned - self.owned)
            self.leave_nothing(then.owned ^ otherwise.owned)
            self._give(self.owned - then.owned)
        else:
            for body in step.bodies:
                inner = self._inner()
                inner.body(body, given=body is step.bodies[-1])
                self.leave_nothing(inner.owned)
        self._define(results, owned=not isinstance(op, ops.Constant | ops.AsIndex | ops.Pick))
        if isinstance(op, ops.Pick):
            self.live[results[0]] = tuple(filter(is_buffer, step.operands))
