"""Stages annotations, leaf by leaf, and remembers which of them each tensor has been given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from kina_ad.machine import Computation
from kina_ad.residual import emit
from kina_ad.values import Static, leaves
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.refinements import Format, Layout, Structure
from kina_types.core.types import TensorType

# An annotation that is not `given`, and the tensor whose pattern it names.
_Claim: TypeAlias = tuple[ops.Annotation, Value | None]


class Declarations:
    """An annotation that a tensor already has is not staged again, however many signatures repeat it."""

    def __init__(self) -> None:
        self._claims: dict[Value, tuple[_Claim, ...]] = {}
        self._origins: dict[Value, Value] = {}

    def layout(self, value: Value) -> Layout | None:
        return next((op.layout for op in self._of(value) if isinstance(op, ops.Placed)), None)

    def structures(self, value: Value) -> list[Structure]:
        return [op.structure for op in self._of(value) if isinstance(op, ops.Structured)]

    def inherit(self, copy: Value, original: Value) -> None:
        """A copy has the structures that were declared of its original."""
        claims = self._claims.get(original, ())
        if kept := tuple(claim for claim in claims if isinstance(claim[0], ops.Structured)):
            self._claims[copy] = kept

    def any_stored(self, static: Static) -> bool:
        tensors = (leaf for leaf in leaves(static) if isinstance(leaf, Value))
        return bool(self._claims) and any(isinstance(op, ops.Stored) for x in tensors for op in self._of(x))

    def _of(self, value: Value) -> list[ops.Annotation]:
        return [op for op, _ in self._claims.get(value, ())]

    def annotate(
        self,
        whole: Static,
        path: Sequence[int | None],
        op: ops.Annotation,
        pattern: Value | None,
        span: Span | None,
    ) -> Computation[Static]:
        """E-Annotated."""
        if isinstance(whole, Value):
            return (yield from self._leaf(whole, op, pattern, span))
        if not isinstance(whole, tuple):
            return whole
        parts = list(whole)
        for place, part in enumerate(whole):
            if not path or path[0] in (None, place):
                parts[place] = yield from self.annotate(part, path[1:], op, pattern, span)
        return tuple(parts)

    def store(self, whole: Static, formats: Mapping[str, Format]) -> Computation[Static]:
        """Assumes of a parameter's tensors the formats that its caller has, and its type does not say."""
        stored = {path: ops.Stored(format_, given=True) for path, format_ in formats.items()}
        return self._stored(whole, whole, lambda model: stored.get(model.name))

    def store_like(self, zeros: Static, model: Static) -> Computation[Static]:
        """`zeros_like` of a tree is sparse where that is."""
        return self._stored(
            zeros, model, lambda x: next((op for op in self._of(x) if isinstance(op, ops.Stored)), None)
        )

    def _stored(
        self, whole: Static, model: Static, storage: Callable[[Value], ops.Stored | None]
    ) -> Computation[Static]:
        if isinstance(whole, Value) and isinstance(model, Value) and (op := storage(model)):
            return (yield from self._leaf(whole, op, None, None))
        if not isinstance(whole, tuple) or not isinstance(model, tuple):
            return whole
        parts = []
        for part, its in zip(whole, model, strict=True):
            parts.append((yield from self._stored(part, its, storage)))
        return tuple(parts)

    def settle(self, whole: Static, span: Span | None) -> Computation[Static]:
        """Ends each tensor whose layout is left to inference in a statement that can be charged for it."""
        if isinstance(whole, Value) and self.layout(whole) is None:
            assert isinstance(whole.type, TensorType)
            return (yield from emit(ops.Placed(None), [whole], whole.type, span, whole.name))
        if not isinstance(whole, tuple):
            return whole
        parts = []
        for part in whole:
            parts.append((yield from self.settle(part, span)))
        return tuple(parts)

    def _leaf(
        self, value: Value, op: ops.Annotation, pattern: Value | None, span: Span | None
    ) -> Computation[Value]:
        assert isinstance(value.type, TensorType)
        if isinstance(op, ops.Placed) and op.layout and not op.layout.splits:
            op = replace(op, layout=replace(op.layout, splits=((),) * len(value.type.shape)))
        origin, claims = self._origins.get(value, value), self._claims.get(value, ())
        if pattern and self._origins.get(pattern, pattern) is origin:
            pattern = None
        plain = replace(op, given=False)
        claim = (plain, pattern and self._origins.get(pattern, pattern))
        if claim in claims or (pattern is None and plain in self._of(value)):
            return value
        result = yield from emit(op, [value, *filter(None, [pattern])], value.type, span, value.name)
        # A tensor has one layout at a time.
        kept = (
            each for each in claims if not isinstance(op, ops.Placed) or not isinstance(each[0], ops.Placed)
        )
        self._claims[result], self._origins[result] = (*kept, claim), origin
        return result
