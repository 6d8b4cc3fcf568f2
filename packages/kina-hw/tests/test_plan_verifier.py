"""The verifier of plans accepts those of the planner, and refuses them once they are damaged."""

from dataclasses import replace

import pytest
from hw_support import flat

from kina_hw.plan import steps
from kina_hw.plan.fusion import fuse
from kina_hw.plan.memory import plan_memory
from kina_hw.plan.verify import verify
from kina_hw.tile.verify import MalformedError

CHAIN = "fn f[N](a: f32[N, N]) -> f32[N, N] { (a @ a) @ a }"
BRANCHES = """fn f[N](a: f32[N, N], c: bool) -> f32[N, N] {
  var x = a @ a
  for i in 0..N { x = if c { x @ a } else { a } }
  x
}"""


@pytest.mark.parametrize("source", [CHAIN, BRANCHES])
def test_plans_are_accepted(source):
    plan = fuse(flat(source))
    verify(plan, owns=False)
    verify(plan_memory(plan), owns=True)


def _is_release(step):
    return isinstance(step, steps.Release)


def _early(listed, argument):
    place = next(n for n, step in enumerate(listed) if _is_release(step))
    return [*listed[: place - 1], listed[place], listed[place - 1], *listed[place + 1 :]]


def _into_argument(listed, argument):
    return [x.replacing(x.outputs[0], argument) if isinstance(x, steps.Launch) else x for x in listed]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda listed, _: [x for x in listed if not _is_release(x)], "is not released"),
        (lambda listed, _: [*listed, *filter(_is_release, listed)], "after it is released"),
        (lambda listed, _: listed[1:], "before it is defined"),
        (lambda listed, argument: [*listed, steps.Release(argument)], "only borrowed"),
        (_early, "after it is released"),
        (_into_argument, "is written, but is an argument"),
    ],
)
def test_damage_is_refused(damage, message):
    (procedure,) = plan_memory(fuse(flat(CHAIN)))
    body = procedure.body
    damaged = replace(body, steps=tuple(damage(body.steps, body.parameters[0])))
    with pytest.raises(MalformedError, match=message):
        verify((replace(procedure, body=damaged),), owns=True)
