"""Writes the flat core that stands for a structure: masks of indices, and the choice of the largest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from kina_smt import And, Atom, Compare, Dim, Fact, Maximum, Minimum, Not, Or, Quotient, Remainder, Variable
from kina_sparse.structure.elementwise import COMPARISONS
from kina_sparse.structure.knowledge import shape, tensor
from kina_sparse.structure.regions import index_name
from kina_types.core import ops
from kina_types.core.ir import Statement, Value
from kina_types.core.refinements import INDEX
from kina_types.core.types import DType, Element, Index, TensorType

_FUNCTIONS: dict[object, ops.Elementwise] = {
    Quotient: "floor_divide",
    Remainder: "remainder",
    Minimum: "minimum",
    Maximum: "maximum",
    **{symbol: function for function, symbol in COMPARISONS.items()},
}


class Writer:
    """Statements that take the place of `origin`, and have its span and its bound on communication."""

    def __init__(self, origin: Statement) -> None:
        self.origin = origin
        self.statements: list[Statement] = []

    def emit(self, op: ops.Op, operands: Sequence[Value], element: Element, extents: Sequence[Dim]) -> Value:
        value = Value("", TensorType(element, tuple(extents)))
        self.define(value, op, operands)
        return value

    def define(self, value: Value, op: ops.Op, operands: Sequence[Value]) -> None:
        self.statements.append(replace(self.origin, op=op, operands=tuple(operands), results=(value,)))

    def map(self, function: ops.Elementwise, *operands: Value, element: Element | None = None) -> Value:
        return self.emit(
            ops.Map(function), operands, element or tensor(operands[-1]).dtype, shape(operands[0])
        )

    def full(self, number: int, element: Element, extents: Sequence[Dim]) -> Value:
        literal = bool(number) if element is DType.BOOL else number
        return self.emit(
            ops.Broadcast(()), [self.emit(ops.Constant((literal,)), (), element, ())], element, extents
        )

    def window(self, value: Value, starts: Sequence[Dim], extents: Sequence[Dim]) -> Value:
        if tuple(extents) == shape(value):
            return value
        op = ops.Slice(tuple(starts), (Dim.of(1),) * len(starts))
        return self.emit(op, [value], tensor(value).element, extents)

    def only(self, mask: Value, value: Value) -> Value:
        """The value where the mask is true, and zero elsewhere."""
        element, extents = tensor(value).element, shape(value)
        if not isinstance(element, Index):
            return self.map("select", mask, value, self.full(0, element, extents))
        # Zero is an Index only if the bound is positive, which an entry of the value shows.
        kept = self.map("select", mask, value, self.full(0, DType.I64, extents))
        return self.emit(ops.AsIndex(), [kept], element, extents)

    def non_zero(self, value: Value) -> Value:
        return self.map(
            "not_equal", value, self.full(0, tensor(value).dtype, shape(value)), element=DType.BOOL
        )

    def truth(self, fact: Fact, extents: Sequence[Dim]) -> Value:
        """The fact at each tuple of indices."""
        match fact:
            case Compare(op, left, right):
                sides = (self.number(left, extents), self.number(right, extents))
                return self.map(_FUNCTIONS[op], *sides, element=DType.BOOL)
            case Not(inner):
                return self.map("not", self.truth(inner, extents))
            case And(parts) | Or(parts):
                if not parts:
                    return self.full(isinstance(fact, And), DType.BOOL, extents)
                function: ops.Elementwise = "and" if isinstance(fact, And) else "or"
                return reduce(lambda a, b: self.map(function, a, b), [self.truth(x, extents) for x in parts])

    def number(self, dim: Dim, extents: Sequence[Dim]) -> Value:
        """The dimension at each tuple of indices."""
        placed = [
            term for term in dim.terms if any(x.startswith(INDEX) for x in Dim.from_terms([term]).variables)
        ]
        rest, parts = dim - Dim.from_terms(placed), []
        if rest.constant != 0 or not placed:
            size = self.emit(ops.Size(rest), (), DType.I64, ())
            parts.append(self.emit(ops.Broadcast(()), [size], DType.I64, extents))
        for monomial, coefficient in placed:
            factors = [self._atom(atom, extents) for atom in monomial]
            factors += [self.full(coefficient, DType.I64, extents)] if coefficient != 1 else []
            parts.append(reduce(lambda a, b: self.map("multiply", a, b), factors))
        return reduce(lambda a, b: self.map("add", a, b), parts)

    def _atom(self, atom: Atom, extents: Sequence[Dim]) -> Value:
        if not isinstance(atom, Variable):
            return self.map(
                _FUNCTIONS[type(atom)], self.number(atom.left, extents), self.number(atom.right, extents)
            )
        for axis, extent in enumerate(extents):
            if atom.name == index_name(axis):
                iota = self.emit(ops.Iota(), (), Index(extent), (extent,))
                return self.emit(ops.Broadcast((axis,)), [iota], Index(extent), extents)
        return self.number(Dim.of_atom(atom), extents)

    def largest(self, value: Value, most: int, group: int) -> Value:
        """Whether each entry is among the `most` largest in magnitude of its group. Ties go to the first."""
        *outer, length = shape(value)
        groups, axis = (length + group - 1) // group, len(outer)
        size = self.map("cast", value, element=DType.F64) if not tensor(value).dtype.is_float else value
        size, dtype = self.map("abs", size), tensor(size).dtype
        whole, cut = (*outer, groups * group), (*outer, groups, Dim.of(group))
        padding = self.full(0, dtype, (*outer, groups * group - length))
        padded = self.emit(ops.Concat(axis), [size, padding], dtype, whole)
        ranks = self.emit(ops.Reshape(), [padded], dtype, cut)
        for descending in (True, False):  # Sorting the order inverts it.
            ranks = self.emit(ops.Sort(axis + 1, descending), [ranks], Index(Dim.of(group)), cut)
        chosen = self.map("less", ranks, self.full(most, DType.I64, cut), element=DType.BOOL)
        return self.window(
            self.emit(ops.Reshape(), [chosen], DType.BOOL, whole), [Dim.of(0)] * len(whole), shape(value)
        )
