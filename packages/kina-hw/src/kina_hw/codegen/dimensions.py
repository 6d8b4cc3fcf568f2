"""Evaluates dimensions and facts in host code.

The checker reasons about unbounded integers, so its proofs hold only while nothing overflows. Every step here
is therefore checked; kernels then get the values and may trust them.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from kina_hw.numerics.arithmetic import floor_divmod
from kina_hw.tile import ir, notes
from kina_hw.tile.term import Term
from kina_smt import And, Atom, Compare, Dim, Fact, Maximum, Minimum, Not, Or, Quotient, Variable
from kina_syntax import Span

_COMPARISONS: dict[str, ir.Primitive] = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_LIMIT = 1 << 63


class Dimensions:
    """`span` is where an overflow is reported."""

    def __init__(self, call: Term) -> None:
        self.call, self.builder = call, call.builder
        self.span: Span | None = None
        self._known: ChainMap[Dim, Term] = ChainMap()

    @contextmanager
    def region(self) -> Iterator[None]:
        """What is computed inside a region is forgotten after it."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def bind(self, name: str, value: Term) -> None:
        self._known[Dim.var(name)] = value
        self.builder.note(notes.Means(value, Variable(name)))

    def value(self, dim: Dim) -> Term:
        if dim not in self._known:
            total = self.builder.index(0)
            for monomial, coefficient in dim.terms:
                if not -_LIMIT <= coefficient < _LIMIT:
                    self._overflows(self.builder.constant(1, ir.Scalar.I1))
                factors = [*map(self.atom, monomial), self.builder.index(coefficient)]
                total = self._add(total, reduce(self.multiply, factors))
            self._known[dim] = total
        return self._known[dim]

    def atom(self, atom: Atom) -> Term:
        dim = Dim.of_atom(atom)
        if dim not in self._known:
            assert not isinstance(atom, Variable), f"{atom.name} is not bound"
            left, right = self.value(atom.left), self.value(atom.right)
            if isinstance(atom, Minimum | Maximum):
                self._known[dim] = left.at_most(right) if isinstance(atom, Minimum) else left.at_least(right)
            else:
                # A divisor is below 1 only in a part of a fact that another part makes irrelevant.
                quotient, remainder = floor_divmod(left, right.at_least(1))
                self._known[dim] = quotient if isinstance(atom, Quotient) else remainder
            self.builder.note(notes.Means(self._known[dim], atom))
        return self._known[dim]

    def holds(self, fact: Fact) -> Term:
        match fact:
            case Compare(op, left, right):
                return self.value(left).compare(_COMPARISONS[op], self.value(right))
            case And(parts):
                return reduce(Term.__and__, map(self.holds, parts), self.builder.constant(1, ir.Scalar.I1))
            case Or(parts):
                return reduce(Term.__or__, map(self.holds, parts), self.builder.constant(0, ir.Scalar.I1))
            case Not(inner):
                return ~self.holds(inner)

    def multiply(self, left: Term, right: Term) -> Term:
        if 1 not in (left.constant, right.constant):
            self._overflows(left.compare("mul_overflows", right))
        return left * right

    def _add(self, left: Term, right: Term) -> Term:
        if left.constant != 0:
            self._overflows(left.compare("add_overflows", right))
        return left + right

    def _overflows(self, condition: Term) -> None:
        failure = ir.Failure("K7210", "a size computed here does not fit in 64 bits", self.span)
        self.builder.fail_if(condition, self.call, failure)
