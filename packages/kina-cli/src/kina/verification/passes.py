"""Checks what each pass makes, with a checker that shares nothing with the pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import kina_hw
from kina.pipeline import Job, ungrouped
from kina.verification.report import Item, place_of
from kina_hw import bounds
from kina_hw.plan import verify as plans
from kina_hw.tile import verify as tiles
from kina_types.core.ir import Module
from kina_types.core.verify import verify

_TYPED = "well typed for all sizes"
# Whatever is unsettled by then is reported as not covered.
_PROOF_SECONDS = 600


def check_core(job: Job, device: Job) -> Iterator[Item]:
    """A pass that changes nothing has no item."""
    yield _core("typed core", job.program.module, flat=False)
    stages = {
        "stage": job.after("stage").module,
        "structure": job.after("structure").module,
        "shard": device.after("structure").module,
        "sparse": device.after("sparse").module,
    }
    stages["route"] = ungrouped(stages["sparse"])
    last = None
    for name, module in stages.items():
        if module is not last:
            yield _core(name, last := module)


def check_lowering(job: Job) -> Iterator[Item]:
    product: Any = ungrouped(job.after("sparse").module)
    owns = False
    for step in kina_hw.PASSES[:-1]:
        before, product = product, step.run(product, job.target)
        owns |= step.name == "plan-memory"
        if not isinstance(product, Module):
            claim = (
                "each buffer is released once, after its last use"
                if owns
                else "values are defined before use"
            )
            item = _formed(
                step.name, partial(plans.verify, product, owns), f"{claim}; no argument is written"
            )
        elif product is not before:
            item = _core(step.name, product)
        else:
            continue
        yield item
        if item.status == "failed":
            return
    yield _formed("tile", partial(tiles.verify, job.after("lower")), "well scoped and well typed")


def check_bounds(program: kina_hw.Program) -> Iterator[Item]:
    verdict = bounds.prove(program, _PROOF_SECONDS)
    if fault := verdict.fault:
        touched = f"bytes {fault.start}..{fault.stop} of a block of {fault.size}"
        detail = f"`{fault.instruction}` in {fault.function} touches {touched}"
        yield Item("bounds", "failed", detail, place_of(fault.span), fault.sizes)
        return
    total = verdict.accesses
    if verdict.proved or not total:
        share = f"all {total}" if verdict.proved == total else f"{verdict.proved} of {total}"
        counts = {"accesses": verdict.proved, "of": total}
        yield Item("bounds", "proved", f"{share} loads and stores are in bounds for all sizes", counts=counts)
    for reason, count in Counter(gap.reason for gap in verdict.gaps).items():
        functions = dict.fromkeys(gap.function for gap in verdict.gaps if gap.reason == reason)
        named = ", ".join(list(functions)[:3]) + ", ..." * (len(functions) > 3)
        detail = f"{count} of {total}, in {named}: {reason}"
        yield Item("bounds", "not covered", detail, counts={"accesses": count, "of": total})


def _core(name: str, module: Module, flat: bool = True) -> Item:
    solver = bounds.SurveyingSolver()
    match verify(module, solver, flat):
        case [fault, *_]:
            return Item(
                name, "failed", f"{fault.code}: {fault.message}".replace("\n", ": "), place_of(fault.span)
            )
        case _ if solver.undecided:
            return Item(name, "not covered", f"the solver could not decide whether {solver.undecided[0]}")
        case _:
            return Item(name, "proved", _TYPED)


def _formed(name: str, check: Callable[[], None], claim: str) -> Item:
    try:
        check()
    except tiles.MalformedError as error:
        return Item(name, "failed", str(error))
    return Item(name, "proved", claim)
