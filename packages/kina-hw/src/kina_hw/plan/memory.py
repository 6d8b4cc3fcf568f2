"""Decides when each buffer is released, which claims can take their source, and what lives on the stack.

A body owns the buffers that it makes, those that a loop carries into it, and those that a branch is the last
to use. It releases each after its last use, or gives it away. Arguments and constants are only borrowed, so a
claim on one copies it: that is why inputs never change. What a `Pick` gives is borrowed too, and a use of it
is a use of every buffer that it may be.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from math import prod

from kina_hw.plan import steps
from kina_hw.plan.steps import Body, Step, is_buffer, shape, tensor
from kina_smt import Dim
from kina_types.core import ir, ops

_LARGEST_ON_STACK = 256
_STACK_PER_FUNCTION = 8192


def plan_memory(plan: steps.Plan) -> steps.Plan:
    return tuple(
        replace(procedure, body=_Planner(procedure.body).body(procedure.body, ())) for procedure in plan
    )


def byte_size(buffer: ir.Value) -> Dim:
    return prod(shape(buffer), start=Dim.of(tensor(buffer).dtype.bytes))


def keeps_its_buffers(body: Body) -> bool:
    """Whether a planned loop's body gives back the very buffers that it was given, each in its place."""
    origins: dict[ir.Value, ir.Value] = {}
    for step in body.steps:
        match step:
            case steps.Claim(buffer, source, move=True):
                origins[buffer] = origins.get(source, source)
            case steps.Perform(statement, operands, (inner,)) if keeps_its_buffers(inner):
                origins.update(zip(statement.results, [origins.get(x, x) for x in operands], strict=True))
            case _:
                pass
    return tuple(origins.get(result) for result in body.results) == body.parameters


def _in_place(
    planned: list[Step], launch: steps.Launch, dying: list[ir.Value]
) -> tuple[Step, list[ir.Value]]:
    """Lets inputs on their last use be outputs, instead of the buffers that were just allocated for those."""
    spent: list[ir.Value] = []
    spare = [
        x for x in dying if x not in launch.outputs and launch.kernel.may_overwrite(launch.slots.index(x))
    ]
    for n in range(max(len(planned) - len(launch.outputs), 0), len(planned)):
        match planned[n]:
            case steps.Allocate(output, span, False) if output in launch.outputs:
                kind = tensor(output).dtype, byte_size(output)
                for source in [
                    x for x in spare if x not in spent and (tensor(x).dtype, byte_size(x)) == kind
                ][:1]:
                    planned[n] = steps.Claim(output, source, span, move=True)
                    launch = launch.replacing(source, output)
                    spent.append(source)
            case _:
                pass
    return launch, spent


class _Planner:
    def __init__(self, body: Body) -> None:
        self.claimed = {step.source for step in steps.every_step(body.steps) if isinstance(step, steps.Claim)}
        self.stack_left = _STACK_PER_FUNCTION
        self.lenders: dict[ir.Value, tuple[ir.Value, ...]] = {}
        for step in steps.every_step(body.steps):
            if isinstance(step, steps.Perform) and isinstance(step.statement.op, ops.Pick):
                buffers = list(filter(is_buffer, step.operands))
                self.lenders[step.statement.results[0]] = (*buffers, *self._lent(buffers))

    def _lent(self, values: Iterable[ir.Value]) -> dict[ir.Value, None]:
        """The buffers that those of the values which are picked may be."""
        return {lender: None for value in values for lender in self.lenders.get(value, ())}

    def body(self, body: Body, given: Iterable[ir.Value]) -> Body:
        needs = [dict.fromkeys(steps.needs(step)) for step in body.steps]
        lent = list(map(self._lent, needs))
        last = {value: n for n in range(len(needs)) for value in needs[n] | lent[n]}
        last.update(dict.fromkeys(body.results, len(body.steps)))
        owned = set(given := [value for value in given if is_buffer(value)])
        planned: list[Step] = [steps.Release(value) for value in given if value not in last]
        for n, step in enumerate(body.steps):
            dying = [value for value in needs[n] | lent[n] if value in owned and last[value] == n]
            decided, taken, made = self._step(step, dying)
            if isinstance(decided, steps.Launch):
                decided, taken = _in_place(planned, decided, [x for x in dying if x not in lent[n]])
            owned.update(made)
            planned.append(decided)
            planned += [steps.Release(value) for value in dying if value not in taken]
            planned += [steps.Release(value) for value in made if value not in last]
        return replace(body, steps=tuple(planned))

    def _step(self, step: Step, dying: list[ir.Value]) -> tuple[Step, Iterable[ir.Value], list[ir.Value]]:
        """The step as it will run, the dying buffers that it takes over, and the buffers that it makes."""
        match step:
            case steps.Allocate(buffer):
                size = byte_size(buffer).constant
                if (
                    size is None
                    or not 0 <= size <= min(_LARGEST_ON_STACK, self.stack_left)
                    or buffer in self.claimed
                ):
                    return step, (), [buffer]
                self.stack_left -= size
                return replace(step, on_stack=True), (), []
            case steps.Claim(buffer, source):
                taken = [source] if source in dying else []
                return replace(step, move=bool(taken)), taken, [buffer]
            case steps.Perform(statement, operands, bodies):
                made = list(filter(is_buffer, statement.results))
                match statement.op:
                    case ops.If():
                        return (
                            replace(step, bodies=tuple(self.body(body, dying) for body in bodies)),
                            dying,
                            made,
                        )
                    case ops.For() | ops.While():
                        *tests, body = bodies
                        planned = (*[self.body(test, ()) for test in tests], self.body(body, body.parameters))
                        return replace(step, bodies=planned), operands, made
                    case ops.Constant() | ops.AsIndex() | ops.Pick():
                        return step, (), []
                    case op:
                        return step, operands if steps.works_in_place(op) else (), made
            case _:
                return step, (), []
