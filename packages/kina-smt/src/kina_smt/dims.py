"""Dimensions: integer polynomials over variables, quotients, remainders, minima and maxima.

Every operation returns the normal form, so `N + M` and `M + N` are the same object to `==`.
Division floors. Simplification may assume that a symbolic divisor is not zero; nothing else is assumed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from math import gcd
from operator import attrgetter
from typing import Any, ClassVar, TypeAlias

# Repeated multiplication grows a normal form exponentially. No real shape comes near these limits.
MAX_SIZE = 10_000
MAX_DEPTH = 64
MAX_BITS = 1024

_NO_VARIABLES: frozenset[str] = frozenset()
_by_key = attrgetter("key")


class TooComplexError(ArithmeticError):
    """The normal form of a dimension would be too large to work with."""

    def __init__(self) -> None:
        super().__init__("this dimension is too large or too deeply nested to reason about")


class _Atom:
    """A factor of a monomial. `key` orders atoms in the same way in every process."""

    __slots__ = ("_hash", "depth", "key", "natural", "size", "variables")
    _hash: int
    depth: int
    key: tuple[Any, ...]
    natural: bool
    size: int
    variables: frozenset[str]

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Atom) and self._hash == other._hash and self.key == other.key


class Variable(_Atom):
    """A natural number, known by name."""

    __slots__ = ("name",)
    __match_args__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name
        self.key = (0, name)
        self._hash = hash(name)
        self.variables = frozenset((name,))
        self.natural = True
        self.size = 1
        self.depth = 0

    def evaluate(self, values: Mapping[str, int]) -> int:
        return values[self.name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self.name,)

    def __repr__(self) -> str:
        return f"Variable({self.name!r})"


class _Operation(_Atom):
    __slots__ = ("left", "right")
    __match_args__ = ("left", "right")
    _rank: ClassVar[int]

    def __init__(self, left: Dim, right: Dim) -> None:
        self.left = left
        self.right = right
        self.size = 1 + left.size + right.size
        self.depth = 1 + max((atom.depth for side in (left, right) for atom in side.atoms), default=0)
        if self.size > MAX_SIZE or self.depth > MAX_DEPTH:
            raise TooComplexError
        self.key = (self._rank, left.key, right.key)
        self._hash = hash((self._rank, left, right))
        self.variables = left.variables | right.variables
        self.natural = self._is_natural()

    def _is_natural(self) -> bool:
        return self.left.natural and self.right.natural

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.left, self.right)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.left!r}, {self.right!r})"


class Quotient(_Operation):
    """`left // right`, which is 0 where `right` is."""

    __slots__ = ()
    _rank = 1

    def evaluate(self, values: Mapping[str, int]) -> int:
        divisor = self.right.evaluate(values)
        return self.left.evaluate(values) // divisor if divisor else 0

    @staticmethod
    def build(left: Dim, right: Dim) -> Dim:
        return left // right


class Remainder(_Operation):
    """`left % right`, which is `left` where `right` is 0."""

    __slots__ = ()
    _rank = 2

    def _is_natural(self) -> bool:
        return self.right.natural and (self.left.natural or self.right.offset > 0)

    def evaluate(self, values: Mapping[str, int]) -> int:
        dividend, divisor = self.left.evaluate(values), self.right.evaluate(values)
        return dividend % divisor if divisor else dividend

    @staticmethod
    def build(left: Dim, right: Dim) -> Dim:
        return left % right


class Minimum(_Operation):
    __slots__ = ()
    _rank = 3

    def evaluate(self, values: Mapping[str, int]) -> int:
        return min(self.left.evaluate(values), self.right.evaluate(values))

    @staticmethod
    def build(left: Dim, right: Dim) -> Dim:
        return minimum(left, right)


class Maximum(_Operation):
    __slots__ = ()
    _rank = 4

    def _is_natural(self) -> bool:
        return self.left.natural or self.right.natural

    def evaluate(self, values: Mapping[str, int]) -> int:
        return max(self.left.evaluate(values), self.right.evaluate(values))

    @staticmethod
    def build(left: Dim, right: Dim) -> Dim:
        return maximum(left, right)


Atom: TypeAlias = Variable | Quotient | Remainder | Minimum | Maximum
Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


class Dim:
    """An immutable polynomial in normal form. Build one with `of`, `var`, `from_terms` and arithmetic.

    `terms` holds (monomial, coefficient) pairs, highest degree first and the constant last.
    `constant` is the value if there is no variable, else None.
    """

    __slots__ = ("_hash", "_key", "_variables", "constant", "terms")

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms
        self.constant: int | None = 0 if not terms else None if terms[0][0] else terms[0][1]
        self._hash: int | None = None
        self._key: tuple[Any, ...] | None = None
        self._variables: frozenset[str] | None = None

    @staticmethod
    def of(value: int | Dim) -> Dim:
        if isinstance(value, Dim):
            return value
        known = _SMALL.get(value)
        if known is not None:
            return known
        value = value.__index__()
        if value.bit_length() > MAX_BITS:
            raise TooComplexError
        return Dim((((), value),))

    @staticmethod
    def var(name: str) -> Dim:
        return Dim.of_atom(Variable(name))

    @staticmethod
    def of_atom(atom: Atom) -> Dim:
        return Dim((((atom,), 1),))

    @staticmethod
    def from_terms(terms: Iterable[Term]) -> Dim:
        """The sum of the terms, which may repeat and come in any order."""
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            ordered = tuple(sorted(monomial, key=_by_key)) if len(monomial) > 1 else monomial
            sums[ordered] = sums.get(ordered, 0) + coefficient
        return _collect(sums)

    @property
    def variable(self) -> str | None:
        """The name, if this is one bare variable."""
        atom = self.atom
        return atom.name if isinstance(atom, Variable) else None

    @property
    def atom(self) -> Atom | None:
        """The atom, if this is one bare atom."""
        if len(self.terms) != 1:
            return None
        monomial, coefficient = self.terms[0]
        return monomial[0] if coefficient == 1 and len(monomial) == 1 else None

    @property
    def atoms(self) -> list[Atom]:
        """The distinct outermost atoms, in order of appearance."""
        return list(dict.fromkeys([atom for monomial, _ in self.terms for atom in monomial]))

    @property
    def variables(self) -> frozenset[str]:
        if self._variables is None:
            self._variables = _NO_VARIABLES.union(*[a.variables for m, _ in self.terms for a in m])
        return self._variables

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms[-1][1] if self.terms and not self.terms[-1][0] else 0

    @property
    def natural(self) -> bool:
        """Whether the form alone shows that this is never negative."""
        return all(c > 0 and all(atom.natural for atom in monomial) for monomial, c in self.terms)

    @property
    def size(self) -> int:
        """How many symbols it takes to write."""
        return len(self.terms) + sum([atom.size for monomial, _ in self.terms for atom in monomial])

    @property
    def key(self) -> tuple[Any, ...]:
        """Sorts dimensions in the same way in every process."""
        if self._key is None:
            self._key = tuple([(_term_order(term), term[1]) for term in self.terms])
        return self._key

    def substitute(self, values: Mapping[str, Dim]) -> Dim:
        """Replace variables, all at once."""
        if values.keys().isdisjoint(self.variables):
            return self

        def replace(atom: Atom) -> Dim:
            if values.keys().isdisjoint(atom.variables):
                return Dim.of_atom(atom)
            if isinstance(atom, Variable):
                return values[atom.name]
            return atom.build(atom.left.substitute(values), atom.right.substitute(values))

        return self.map_atoms(replace)

    def map_atoms(self, replace: Callable[[Atom], Dim]) -> Dim:
        """Replace each outermost atom."""
        images = {atom: replace(atom) for atom in self.atoms}
        if all(image.atom == atom for atom, image in images.items()):
            return self
        result: list[Term] = []
        for monomial, coefficient in self.terms:
            product = Dim.of(coefficient)
            for atom in monomial:
                product *= images[atom]
            result += product.terms
            if len(result) > MAX_SIZE:
                raise TooComplexError
        return product if len(self.terms) == 1 else Dim.from_terms(result)

    def evaluate(self, values: Mapping[str, int]) -> int:
        total = 0
        for monomial, product in self.terms:
            for atom in monomial:
                product *= atom.evaluate(values)
            total += product
        return total

    def __add__(self, other: int | Dim) -> Dim:
        other = Dim.of(other)
        if self.constant is not None:
            self, other = other, self
        if other.constant is not None:
            if not other.constant:
                return self
            offset = self.offset
            return Dim((self.terms[:-1] if offset else self.terms) + Dim.of(offset + other.constant).terms)
        sums = dict(self.terms)
        for monomial, coefficient in other.terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        return _collect(sums)

    __radd__ = __add__

    def __neg__(self) -> Dim:
        return Dim(tuple([(monomial, -coefficient) for monomial, coefficient in self.terms]))

    def __sub__(self, other: int | Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __mul__(self, other: int | Dim) -> Dim:
        other = Dim.of(other)
        if self.constant is not None:
            self, other = other, self
        scale = other.constant
        if scale is not None:
            if scale in (0, 1):
                return self if scale else other
            return _checked([(monomial, coefficient * scale) for monomial, coefficient in self.terms])
        if len(self.terms) * len(other.terms) > MAX_SIZE:
            raise TooComplexError
        return Dim.from_terms([(m + n, c * d) for m, c in self.terms for n, d in other.terms])

    __rmul__ = __mul__

    def __floordiv__(self, other: int | Dim) -> Dim:
        return _divide(self, Dim.of(other))

    def __rfloordiv__(self, other: int) -> Dim:
        return _divide(Dim.of(other), self)

    def __mod__(self, other: int | Dim) -> Dim:
        return _remainder(self, Dim.of(other))

    def __rmod__(self, other: int) -> Dim:
        return _remainder(Dim.of(other), self)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Dim) and self.terms == other.terms)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self.terms)
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)

    def __str__(self) -> str:
        return _spell_sum(_fold_into_quotient(self.terms))

    def __repr__(self) -> str:
        return f"Dim({self})"


_SMALL = {value: Dim((((), value),) if value else ()) for value in range(-8, 257)}
ZERO, ONE = _SMALL[0], _SMALL[1]


def minimum(left: int | Dim, right: int | Dim) -> Dim:
    return _extremum(Minimum, Dim.of(left), Dim.of(right))


def maximum(left: int | Dim, right: int | Dim) -> Dim:
    return _extremum(Maximum, Dim.of(left), Dim.of(right))


def _extremum(kind: type[Minimum | Maximum], left: Dim, right: Dim) -> Dim:
    for low, high in ((left, right), (right, left)):
        if (high - low).natural:
            return low if kind is Minimum else high
        inner = low.atom
        if isinstance(inner, kind) and high in (inner.left, inner.right):
            return low
    first, second = sorted((left, right), key=lambda side: (side.constant is not None, side.key))
    return Dim.of_atom(kind(first, second))


def _term_order(term: Term) -> tuple[Any, ...]:
    return (-len(term[0]), *map(_by_key, term[0]))


def _collect(sums: Mapping[Monomial, int]) -> Dim:
    terms = [term for term in sums.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=_term_order)
    return _checked(terms)


def _checked(terms: list[Term]) -> Dim:
    size = 0
    for monomial, coefficient in terms:
        for atom in monomial:
            size += atom.size
        if size > MAX_SIZE or coefficient.bit_length() > MAX_BITS:
            raise TooComplexError
    return Dim(tuple(terms))


def operations(dims: Iterable[Dim]) -> list[Quotient | Remainder | Minimum | Maximum]:
    """The distinct atoms other than variables, at any depth, inner ones first."""
    found: dict[Quotient | Remainder | Minimum | Maximum, None] = {}
    for dim in dims:
        for atom in dim.atoms:
            if not isinstance(atom, Variable) and atom not in found:
                found.update(dict.fromkeys([*operations((atom.left, atom.right)), atom]))
    return list(found)


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """The monomial divided by the factors, if it has them all."""
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def long_division(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """A `whole` and a `rest` with `dividend == whole * divisor + rest`, for a divisor other than 0."""
    leading, scale = divisor.terms[0]
    whole, rest = ZERO, dividend
    while True:
        parts = [(without(m, leading), c // scale) for m, c in rest.terms if c % scale == 0]
        step = Dim.from_terms([(m, c) for m, c in parts if m is not None])
        if not step.terms:
            return whole, rest
        whole, rest = whole + step, rest - step * divisor
        if len(divisor.terms) == 1:
            return whole, rest


def _reduce(left: Dim, right: Dim) -> tuple[Dim, Dim, Dim, Dim, int]:
    """Split a division as `left == whole * right + factor * rest + spare` and `right == factor * divisor`.

    The result is (whole, rest, divisor, factor, spare), and `left // right == whole + rest // divisor`.
    """
    modulus = right.constant
    if modulus is not None:
        whole = Dim(tuple([(m, c // modulus) for m, c in left.terms if c // modulus]))
        rest = [(m, c % modulus) for m, c in left.terms if c % modulus]
        common = gcd(modulus, *[c for m, c in rest if m]) * (1 if modulus > 0 else -1)
        reduced = Dim(tuple([(m, c // common) for m, c in rest if c // common]))
        return whole, reduced, Dim.of(modulus // common), Dim.of(common), left.offset % common
    whole, remaining = long_division(left, right)
    if len(remaining.terms) >= len(left.terms):
        whole, remaining = ZERO, left
    terms = remaining.terms + right.terms
    shared: Monomial = ()
    for atom in right.terms[0][0]:
        if atom.natural and all(without(m, (*shared, atom)) is not None for m, _ in terms):
            shared = (*shared, atom)
    factor = Dim(((shared, gcd(*[c for _, c in terms])),))
    if factor == ONE:
        return whole, remaining, right, ONE, 0
    return whole, long_division(remaining, factor)[0], long_division(right, factor)[0], factor, 0


def _divide(left: Dim, right: Dim) -> Dim:
    if right.constant in (0, 1):
        return left * right
    if left.constant is not None and right.constant is not None:
        return Dim.of(left.constant // right.constant)
    whole, rest, divisor, _, _ = _reduce(left, right)
    if not rest.terms:
        return whole
    if divisor.constant is not None:
        if right.constant is None:
            return whole + rest // divisor
        for monomial, coefficient in rest.terms:
            match monomial:
                case (Quotient(inner, step),) if coefficient == 1 and step.constant is not None:
                    others = rest - Dim.of_atom(monomial[0])
                    return whole + (inner + step * others) // (step * divisor)
    return whole + Dim.of_atom(Quotient(rest, divisor))


def _remainder(left: Dim, right: Dim) -> Dim:
    if right.constant == 0:
        return left
    if left.constant is not None and right.constant is not None:
        return Dim.of(left.constant % right.constant)
    _, rest, divisor, factor, spare = _reduce(left, right)
    if not rest.terms:
        return Dim.of(spare)
    if divisor.constant is not None and right.constant is None:
        return factor * (rest % divisor)
    inner = rest.atom
    if isinstance(inner, Remainder) and not long_division(inner.right, divisor)[1].terms:
        return factor * (inner.left % divisor) + spare
    return factor * Dim.of_atom(Remainder(rest, divisor)) + spare


def _fold_into_quotient(terms: tuple[Term, ...]) -> list[Term]:
    """Undo the normal form where it reads badly: `(H + 1) // 2 - 1` is written `(H - 1) // 2`."""
    for monomial, coefficient in terms:
        match monomial:
            case (Quotient(left, right),) if coefficient == 1 and right.constant is not None:
                inside = dict(left.terms)
                moved = [(m, c) for m, c in terms if c < 0 and m in inside]
                folded = Quotient(left + right * Dim(tuple(moved)), right)
                return [((folded,) if m == monomial else m, c) for m, c in terms if (m, c) not in moved]
    return list(terms)


def _spell_sum(terms: Iterable[Term]) -> str:
    text = ""
    for monomial, coefficient in sorted(terms, key=lambda term: term[1] < 0):
        bare = len(monomial) == 1 and (coefficient == 1 or (coefficient == -1 and bool(text)))
        factors = [_spell_atom(atom, bare) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[coefficient < 0] + " * ".join(factors)
    return text or "0"


def _spell_atom(atom: Atom, bare: bool) -> str:
    match atom:
        case Variable(name):
            return name
        case Minimum(left, right) | Maximum(left, right):
            return f"{type(atom).__name__.lower()}({left}, {right})"
        case Quotient(left, right) | Remainder(left, right):
            symbol = "//" if isinstance(atom, Quotient) else "%"
            text = f"{_spell_operand(left)} {symbol} {_spell_operand(right)}"
            return text if bare else f"({text})"


def _spell_operand(dim: Dim) -> str:
    simple = isinstance(dim.atom, Variable | Minimum | Maximum) or (dim.constant is not None and dim.natural)
    return str(dim) if simple else f"({dim})"
