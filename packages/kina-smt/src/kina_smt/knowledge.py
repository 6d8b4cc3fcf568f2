"""Assumptions, digested into a form in which most goals are plain.

An equation becomes a substitution where it can. Divisibility is one such case: `D % H == 0` becomes
`D = H * q`, after which `(D * S) % H` and `H * (D // H) - D` both normalise to 0. Everything here holds
under `Dim.evaluate`, zero divisors included: a division is simplified only once its divisor is proved >= 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import gcd
from zlib import crc32

from kina_smt.bounds import Bounds, Fuel, tighten
from kina_smt.dims import (
    ZERO,
    Atom,
    Dim,
    Maximum,
    Minimum,
    Quotient,
    Remainder,
    Variable,
    long_division,
    operations,
    without,
)
from kina_smt.facts import Compare, Or, sides
from kina_smt.search import Point, Search

_SAMPLES = 6
_SAMPLE_EFFORT = 1500
_MAX_REWRITES = 24
_MANY_BOUNDS = 16


class _Sample(dict[str, int]):
    """Values that satisfy the assumptions, extended on demand to every other variable."""

    def __init__(self, point: Point, seed: int, named: Mapping[str, Atom]) -> None:
        super().__init__(point)
        self._seed = seed
        self._named = named

    def __missing__(self, name: str) -> int:
        if name in self._named:
            self[name] = self._named[name].evaluate(self)
        else:
            self[name] = crc32(name.encode(errors="replace") * self._seed) % (1 + self._seed**2)
        return self[name]


class Knowledge:
    """What follows from some assumptions. `bounds` are >= 0 and `equations` are 0; all are normalised."""

    def __init__(self, facts: Sequence[Compare | Or], fuel: Fuel) -> None:
        self.facts = facts
        self.bounds: dict[Dim, None] = {}
        self.equations: list[Dim] = []
        self._fuel = fuel
        self._rules: dict[str, Dim] = {}
        self._named: dict[str, Atom] = {}
        self._forget()
        # Plain facts go first, because they say which divisors in the others are positive.
        ordered = sorted((fact for fact in facts if isinstance(fact, Compare)), key=_difficulty)
        # A later fact may settle an atom of an earlier one, and goals will be in that settled form.
        again = [fact for fact in ordered if fact.op != "==" and _difficulty(fact)[0]]
        for fact in ordered + again:
            self._assume(fact)

    @cached_property
    def samples(self) -> list[Mapping[str, int]]:
        """A few varied solutions of the assumptions; none if they are hard to satisfy."""
        search = Search(self.facts)
        points = [(seed, search.sample(seed, _SAMPLE_EFFORT)) for seed in range(_SAMPLES)]
        return [_Sample(point, seed, self._named) for seed, point in points if point is not None]

    def contradictory(self) -> bool:
        if self.samples:
            return False
        unequal = [fact for fact in self.facts if isinstance(fact, Compare) and fact.op == "!="]
        return any(self.natural(-bound - 1) for bound in reversed(self.bounds)) or any(
            self._zero(self.normalise(fact.left - fact.right)) for fact in unequal
        )

    def shows(self, goal: Compare) -> bool:
        gap = self.normalise(goal.left - goal.right)
        match goal.op:
            case "==":
                return self._zero(gap)
            case "!=":
                return _never_zero(gap) or self.natural(gap - 1) or self.natural(-gap - 1)
            case _:
                return self.natural(_as_bound(goal.op, gap))

    def normalise(self, dim: Dim) -> Dim:
        """An equal dimension with no remainder and no substituted variable. It may have new variables."""
        self._fuel.spend(dim.size)
        return dim.map_atoms(self._normal_atom)

    def natural(self, dim: Dim) -> bool:
        """Whether a normalised dimension is shown to be >= 0."""
        if dim.natural:
            return True
        if dim not in self._verdicts:
            lemmas = [lemma for atom in operations([dim]) for lemma in self._lemmas(atom)]
            known = list(dict.fromkeys([*self.bounds, *lemmas]))
            if len(known) > _MANY_BOUNDS:
                known = _strongest(known, dim)
            bounds = Bounds(
                known, frozenset(self._naturals), frozenset(self._quotients), lambda: self.samples, self._fuel
            )
            self._verdicts[dim] = (
                any(self.natural(rest) for _, rest in _factorings(dim))
                or bounds.imply(dim)
                or self._natural_either_way(dim)
            )
        return self._verdicts[dim]

    def _natural_either_way(self, dim: Dim) -> bool:
        """A minimum or maximum is one of its two operands, so what holds of both holds of it."""
        choice = next((atom for atom in dim.atoms if isinstance(atom, Minimum | Maximum)), None)
        if choice is None:
            return False

        def taking(side: Dim) -> Dim:
            self._fuel.spend(dim.size + 8)
            return dim.map_atoms(lambda atom: side if atom == choice else Dim.of_atom(atom))

        return self.natural(taking(choice.left)) and self.natural(taking(choice.right))

    def _forget(self) -> None:
        self._naturals: set[Atom] = set()
        self._quotients: set[Atom] = set()
        self._forget_answers()

    def _forget_answers(self) -> None:
        """Drop what more assumptions may improve on."""
        self._normal: dict[Atom, Dim] = {}
        self._verdicts: dict[Dim, bool] = {}
        self._known_lemmas: dict[Atom, list[Dim]] = {}

    def _assume(self, fact: Compare) -> None:
        gap = self.normalise(fact.left - fact.right)
        if fact.op == "==":
            self._add_equation(gap)
        elif fact.op != "!=":
            self._add_bound(_as_bound(fact.op, gap))
        elif self.natural(gap):
            self._add_bound(gap - 1)
        elif self.natural(-gap):
            self._add_bound(-gap - 1)

    def _add_bound(self, bound: Dim) -> None:
        bound = tighten(bound)
        if bound.natural or bound in self.bounds:
            return
        for atom in operations([bound]):
            self.bounds.update(dict.fromkeys(self._lemmas(atom)))
        self.bounds[bound] = None
        self._forget_answers()
        # A positive product has positive factors: `f < H * E` gives `H >= 1` and `E >= 1`.
        if bound.offset < 0:
            growing = Dim(tuple([(m, c) for m, c in bound.terms if c > 0 or not all(a.natural for a in m)]))
            for part in (bound - bound.offset, growing):
                for factor, rest in _factorings(part):
                    self._add_bound(factor - 1)
                    self._add_bound(rest - 1)
        elif bound.offset == 0:
            for factor, rest in _factorings(bound):
                if self.natural(factor - 1):
                    self._add_bound(rest)

    def _add_equation(self, equation: Dim) -> None:
        if not equation.terms:
            return
        equation //= gcd(*[coefficient for _, coefficient in equation.terms])
        for factor, rest in _factorings(equation):
            if self.natural(factor - 1):
                self._add_equation(rest)
                return
        named = equation.map_atoms(self._name)
        for candidate in (equation, named):
            solutions = list(_solutions(candidate))
            if solutions:
                name, value = max(solutions, key=lambda solution: solution[1].natural)
                self._add_rule(name, value, equation)
                return
        for candidate in dict.fromkeys((equation, named)):
            if candidate not in self.equations:
                self.equations.append(candidate)
            self._add_bound(candidate)
            self._add_bound(-candidate)

    def _name(self, atom: Atom) -> Dim:
        """A variable to stand for a quotient that is >= 0, so that its dividend can be solved for."""
        dim = Dim.of_atom(atom)
        if not isinstance(atom, Quotient) or not self.natural(dim):
            return dim
        # The newline keeps the name apart from any in a program.
        name = f"\n{len(self._named)}"
        self._named[name] = atom
        return Dim.var(name)

    def _add_rule(self, name: str, value: Dim, origin: Dim) -> None:
        bounds, equations = [*self.bounds, value, origin, -origin], self.equations
        self.bounds, self.equations = {}, []
        self._rules[name] = value
        self._forget()
        for bound in bounds:
            self._add_bound(self.normalise(bound))
        self._rules = {name: self.normalise(value) for name, value in self._rules.items()}
        for equation in equations:
            self._add_equation(self.normalise(equation))

    def _zero(self, dim: Dim) -> bool:
        if any(not form.terms for form in self._rewritings(dim)):
            return True
        return self.natural(dim) and self.natural(-dim)

    def _rewritings(self, dim: Dim) -> Iterator[Dim]:
        """Equal forms, by the equations that could not become substitutions (`B * S == P * q`)."""
        forms = [dim]
        for form in forms:
            yield form
            for equation in self.equations:
                for term in equation.terms:
                    if term[0] and len(forms) < _MAX_REWRITES:
                        self._fuel.spend(form.size)
                        rewritten = form - long_division(form, Dim((term,)))[0] * equation
                        if rewritten not in forms:
                            forms.append(rewritten)

    def _normal_atom(self, atom: Atom) -> Dim:
        if isinstance(atom, Variable):
            return self.normalise(self._rules[atom.name]) if atom.name in self._rules else Dim.of_atom(atom)
        if atom not in self._normal:
            left, right = self.normalise(atom.left), self.normalise(atom.right)
            match atom:
                case Quotient():
                    result = self._quotient(left, right)
                case Remainder():
                    result = left - right * self._quotient(left, right)
                case Minimum() | Maximum() if self.natural(right - left):
                    result = left if isinstance(atom, Minimum) else right
                case Minimum() | Maximum() if self.natural(left - right):
                    result = right if isinstance(atom, Minimum) else left
                case _:
                    result = atom.build(left, right)
            self._normal[atom] = result
        return self._normal[atom]

    def _quotient(self, left: Dim, right: Dim) -> Dim:
        if not left.terms or not right.terms:
            return ZERO
        if right.constant is None and not self.natural(right - 1):
            return Dim.of_atom(Quotient(left, right))
        for form in self._rewritings(left):
            whole, rest = long_division(form, right)
            if not rest.terms:
                return whole
        for whole in dict.fromkeys([long_division(left, right)[0] + step for step in (0, -1)]):
            rest = left - whole * right
            if self.natural(right - 1 - rest) and self.natural(rest):
                return whole
        return left // right

    def _lemmas(self, atom: Quotient | Remainder | Minimum | Maximum) -> list[Dim]:
        """The bounds that define an atom."""
        if atom in self._known_lemmas:
            return self._known_lemmas[atom]
        value, left, right = Dim.of_atom(atom), atom.left, atom.right
        natural = atom.natural
        match atom:
            case Quotient() if self.natural(right - 1):
                lemmas = [left - right * value, right * value + right - 1 - left]
                natural = natural or self.natural(left)
                self._quotients.add(atom)
            case Quotient() if self.natural(left) and self.natural(right):
                lemmas, natural = [left - right * value, left - value], True
            case Minimum():
                lemmas = [left - value, right - value]
                natural = natural or (self.natural(left) and self.natural(right))
            case Maximum():
                lemmas = [value - left, value - right]
                natural = natural or self.natural(left) or self.natural(right)
            case _:
                lemmas = []
        if natural:
            self._naturals.add(atom)
        self._known_lemmas[atom] = [tighten(lemma) for lemma in lemmas]
        return self._known_lemmas[atom]


def _strongest(bounds: Sequence[Dim], goal: Dim) -> list[Dim]:
    """Without those that another implies, as `N - 9` does `N - 8`: each one widens the search for a proof."""
    kept: dict[Dim, Dim] = {}
    for bound in bounds:
        varying = bound - bound.offset
        kept[varying] = min(kept.get(varying, bound), bound, key=lambda each: each.offset)
    goal = tighten(goal)
    like_goal = kept.get(goal - goal.offset)
    return [goal] if like_goal is not None and like_goal.offset <= goal.offset else list(kept.values())


def _difficulty(fact: Compare) -> tuple[int, int]:
    depth = max((atom.depth for side in sides([fact]) for atom in side.atoms), default=0)
    return depth, {"==": 1, "!=": 2}.get(fact.op, 0)


def _as_bound(op: str, gap: Dim) -> Dim:
    """What is >= 0 exactly where `gap op 0`, for an ordering `op`."""
    return (gap if op[0] == ">" else -gap) - (0 if op.endswith("=") else 1)


def _never_zero(dim: Dim) -> bool:
    common = gcd(*[coefficient for monomial, coefficient in dim.terms if monomial])
    return common > 1 and dim.offset % common != 0


def _factorings(dim: Dim) -> Iterator[tuple[Dim, Dim]]:
    """Ways to write a dimension as an atom that is >= 0 times something that is not a constant."""
    if dim.terms and len(dim.terms[0][0]) > 1:
        for atom in dict.fromkeys(dim.terms[0][0]):
            if atom.natural and all(without(monomial, (atom,)) is not None for monomial, _ in dim.terms):
                yield Dim.of_atom(atom), long_division(dim, Dim.of_atom(atom))[0]
                return


def _solutions(equation: Dim) -> Iterator[tuple[str, Dim]]:
    """Each variable that `equation == 0` gives outright, with its value."""
    for monomial, coefficient in equation.terms:
        match monomial:
            case (Variable(name),) if abs(coefficient) == 1:
                value = Dim.var(name) - coefficient * equation
                if name not in value.variables:
                    yield name, value
