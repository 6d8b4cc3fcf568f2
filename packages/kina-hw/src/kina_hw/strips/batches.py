"""Finds the axes, such as attention's heads, along which a group is so many separate computations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from kina_hw.plan.steps import shape
from kina_hw.strips.groups import Group, Member
from kina_hw.strips.notation import Labels, axis_of
from kina_types.core import ir

# The label that an axis has in each member that it runs through.
Batch: TypeAlias = Mapping[ir.Value, int]


def find_batches(group: Group) -> list[Batch]:
    """In the order of the seed's axes. Every output has each of them."""
    seed = group.seed
    labels = zip(seed.notation.result, shape(seed.value), strict=True)
    own = [label for label, n in labels if label is not None and label not in seed.labels and n.constant != 1]
    return [batch for label in own if (batch := _follow(group, label))]


def _follow(group: Group, label: int) -> Batch | None:
    """None if some member sums over the axis, or mixes it with another."""
    found = {group.seed.value: label}
    edges = [
        (source, user, labels)
        for user in group.members.values()
        for operand, labels in zip(user.statement.operands, user.notation.operands, strict=True)
        if (source := group.inner(operand))
    ]

    def sides(source: Member, user: Member, labels: Labels) -> tuple[int | None, int | None]:
        """The axis of an operand, as the member that makes it and the one that uses it see it."""
        return axis_of(found.get(source.value), source.notation.result), axis_of(
            found.get(user.value), labels
        )

    known = 0
    while known < len(found):
        known = len(found)
        for source, user, labels in edges:
            made, used = sides(source, user, labels)
            if made is not None and (forwards := labels[made]) is not None:
                found.setdefault(user.value, forwards)
            if used is not None and (backwards := source.notation.result[used]) is not None:
                found.setdefault(source.value, backwards)
    members = [group.members[value] for value in found]
    kept = all(found[x.value] in x.notation.result and found[x.value] not in x.labels for x in members)
    agreed = all(made == used for made, used in (sides(*edge) for edge in edges))
    return found if kept and agreed and all(output.value in found for output in group.outputs) else None
