"""Joins kernels that run over the same elements, then joins the loops within each kernel.

Fusion gives a kernel one result. Here a kernel moves down into the first one that reads its result element by
element, and that one gains a second result, unless nothing else needs it. So an optimiser's step becomes the
epilogue of the product that finds the gradient.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from kina_hw.plan import steps
from kina_hw.plan.expressions import Fold, Nest, Read, merge_loops, nodes, outer_folds, rewrite
from kina_hw.plan.steps import Body, Kernel, Launch, Step
from kina_types.core import ir

_MOST_RESULTS = 4
_MOST_NODES = 96


def merge(plan: steps.Plan) -> steps.Plan:
    return tuple(replace(procedure, body=_body(procedure.body)) for procedure in plan)


def _body(body: Body) -> Body:
    """Goes backwards, so that each kernel meets its readers as they will finally be."""
    slots: list[list[Step]] = [[step] for step in body.steps]
    readers: dict[ir.Value, set[int]] = defaultdict(set)
    claimed: dict[ir.Value, int] = {}
    for n, step in reversed(list(enumerate(body.steps))):
        place = n
        if isinstance(step, Launch) and step.whole and (later := readers[step.outputs[0]]):
            first = min(later)
            reader = slots[first][-1]
            # Reading a buffer after it has been claimed would force the claim to copy it.
            movable = all(claimed.get(value, first) >= first for value in step.slots)
            if movable and isinstance(reader, Launch) and (both := _joined(step, reader, len(later) > 1)):
                allocation = slots[n - 1] if step.outputs[0] in both.outputs else []
                slots[first], slots[n], slots[n - 1] = [*allocation, *slots[first][:-1], both], [], []
                place = first
        for value in steps.needs(step):
            readers[value].add(place)
        if isinstance(step, steps.Claim):
            claimed[step.source] = n
    return replace(body, steps=tuple(_finished(step) for slot in slots for step in slot))


def _joined(writer: Launch, reader: Launch, needed_later: bool) -> Launch | None:
    (output,), (target,), (value,) = writer.outputs, writer.kernel.targets, writer.kernel.values
    kernel, slot = reader.kernel, reader.slots.index(output)
    read = Read(target.dtype, slot, kernel.position)
    aligned = reader.whole and kernel.loops == writer.kernel.loops and kernel.reads(slot) == [read]
    if not aligned or not kernel.may_overwrite(slot):
        return None
    if (
        len(kernel.targets) + needed_later > _MOST_RESULTS
        or len(nodes([value, *kernel.values])) > _MOST_NODES
    ):
        return None
    # A contraction's schedule has no room for another fold.
    folds = [outer_folds([value]), outer_folds(kernel.values)]
    if all(folds) and any(node.tiled for node in nodes([value, *kernel.values]) if isinstance(node, Fold)):
        return None
    shift = len(reader.slots)
    moved = steps.renumbered(writer.kernel.expressions, range(shift, shift + len(writer.slots)))
    (target,), value = writer.kernel.with_expressions(moved).targets, moved[-1]
    kernel = replace(kernel, values=tuple(rewrite(kernel.values, lambda node: node, {read: value})))
    if needed_later:
        kernel = replace(kernel, targets=(*kernel.targets, target), values=(*kernel.values, value))
    return replace(reader, kernel=kernel, folds=writer.folds + reader.folds).on(
        (*reader.slots, *writer.slots)
    )


def _finished(step: Step) -> Step:
    match step:
        case Launch(kernel):
            return replace(step, kernel=_with_fewer_loops(kernel))
        case steps.Perform(bodies=bodies):
            return replace(step, bodies=tuple(map(_body, bodies)))
        case _:
            return step


def _with_fewer_loops(kernel: Kernel) -> Kernel:
    # Runs of serial and of independent loops are kept apart, so that a merged loop is one or the other.
    runs: list[Nest] = []
    for loop in kernel.loops:
        joins = runs and (runs[-1][-1].name in kernel.serial) == (loop.name in kernel.serial)
        runs.append((*runs.pop(), loop) if joins else (loop,))
    runs, roots = merge_loops(runs, kernel.expressions)
    return replace(kernel.with_expressions(roots), loops=tuple(loop for run in runs for loop in run))
