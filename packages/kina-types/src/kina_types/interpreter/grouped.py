"""E-Grouped: what each group's run of the body takes, and where its results go."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from kina_types.core import ops
from kina_types.core.types import DType
from kina_types.interpreter.elements import Array, apply, storage


class Groups:
    """`results` start as zeros, of the shapes and element types in `forms`."""

    def __init__(
        self, op: ops.Grouped, operands: Sequence[Array], forms: Sequence[tuple[tuple[int, ...], DType]]
    ) -> None:
        self._op = op
        self._assignment, *self._inputs = operands
        self._dtypes = [dtype for _, dtype in forms]
        self.results: list[Array] = [np.zeros(shape, storage(dtype)) for shape, dtype in forms]

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Each group that has rows, and how many."""
        groups, counts = np.unique(self._assignment, return_counts=True)
        return zip(map(int, groups), map(int, counts), strict=True)

    def _place(self, group: int, share: ops.Share) -> Array | int:
        return np.asarray(self._assignment == group) if share == "row" else group

    def arguments(self, group: int) -> list[Array]:
        pairs = zip(self._inputs, self._op.takes, strict=True)
        return [np.asarray(whole[self._place(group, share)]) for whole, share in pairs]

    def collect(self, group: int, parts: Sequence[Array]) -> None:
        for whole, part, share, dtype in zip(self.results, parts, self._op.gives, self._dtypes, strict=True):
            if share == "total":
                whole[...] = apply("add", [whole, part], dtype)
            else:
                whole[self._place(group, share)] = part
