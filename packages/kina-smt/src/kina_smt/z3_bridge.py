"""Asking Z3 whether facts can hold together. Z3 is imported on first use, which most runs never reach."""

from collections.abc import Sequence
from typing import Any

from kina_smt.dims import Atom, Dim, Maximum, Minimum, Quotient, Remainder, Variable, operations
from kina_smt.facts import COMPARISONS, And, Compare, Fact, Not, Or, names_in, sides
from kina_smt.outcomes import Discharged, Outcome, Refuted, Timeout

# On non-linear arithmetic this much takes Z3 well under the clock's limit, so load does not change a verdict.
_RESOURCE_LIMIT = 2_000_000
# Beyond these, Z3 can spend longer than its limits allow inside one step.
_MAX_DEGREE = 24
_MAX_SIZE = 4000


class Z3Bridge:
    """Holds the one Z3 context of a checking run."""

    def __init__(self) -> None:
        self._context: Any = None
        self._solvers: dict[tuple[int, float], Any] = {}

    def solve(self, script: str, work: int, seconds: float, names: Sequence[str] = ()) -> Outcome:
        """As `falsify`, for declarations and assertions in SMT-LIB. It reports the integers `names`."""
        import z3

        if self._context is None:
            self._context = z3.Context()
        if (work, seconds) not in self._solvers:  # A new solver costs more than most questions do.
            self._solvers[work, seconds] = z3.SimpleSolver(ctx=self._context)
            self._solvers[work, seconds].set(timeout=int(1000 * seconds), rlimit=work)
        solver = self._solvers[work, seconds]
        solver.push()
        try:
            solver.add(z3.parse_smt2_string(script, ctx=self._context))
            if (verdict := solver.check()) != z3.sat:
                return Discharged() if verdict == z3.unsat else Timeout()
            return Refuted({x: solver.model().eval(z3.Int(x, self._context), True).as_long() for x in names})
        except z3.Z3Exception:
            return Timeout()
        finally:
            solver.pop()

    def falsify(self, facts: Sequence[Fact], seconds: float) -> Outcome:
        """Values at which all the facts hold (`Refuted`), or a proof that there are none (`Discharged`)."""
        dims = sides(facts)
        inner = [side for atom in operations(dims) for side in (atom.left, atom.right)]
        degree = max((len(dim.terms[0][0]) for dim in dims + inner if dim.terms), default=0)
        if seconds <= 0 or degree > _MAX_DEGREE or sum(dim.size for dim in dims) > _MAX_SIZE:
            return Timeout()
        import z3

        if self._context is None:
            self._context = z3.Context()
        encoder = _Encoder(z3, self._context)
        solver = z3.SimpleSolver(ctx=self._context)
        solver.set(timeout=max(1, int(1000 * seconds)), rlimit=_RESOURCE_LIMIT)
        solver.add(*[encoder.fact(fact) for fact in facts])
        solver.add(*encoder.definitions)
        try:
            verdict = solver.check()
        except z3.Z3Exception:
            return Timeout()
        if verdict != z3.sat:
            return Discharged() if verdict == z3.unsat else Timeout()
        model = solver.model()
        variables = {name: encoder.atom(Variable(name)) for name in sorted(names_in(facts))}
        return Refuted({name: model.eval(term, True).as_long() for name, term in variables.items()})


class _Encoder:
    def __init__(self, z3: Any, context: Any) -> None:
        self._z3 = z3
        self._context = context
        self._atoms: dict[Atom, Any] = {}
        self.definitions: list[Any] = []

    def fact(self, fact: Fact) -> Any:
        match fact:
            case Compare(op, left, right):
                return COMPARISONS[op](self._dim(left), self._dim(right))
            case And(parts):
                return self._z3.And(*map(self.fact, parts), self._context)
            case Or(parts):
                return self._z3.Or(*map(self.fact, parts), self._context)
            case Not(inner):
                return self._z3.Not(self.fact(inner))

    def atom(self, atom: Atom) -> Any:
        if atom not in self._atoms:
            self._atoms[atom] = self._define(atom)
        return self._atoms[atom]

    def _dim(self, dim: Dim) -> Any:
        products = [
            self._z3.Product(self._z3.IntVal(coefficient, self._context), *map(self.atom, monomial))
            for monomial, coefficient in dim.terms
        ]
        return self._z3.Sum(self._z3.IntVal(0, self._context), *products)

    def _unknown(self) -> Any:
        return self._z3.Int(len(self.definitions), self._context)

    def _define(self, atom: Atom) -> Any:
        z3 = self._z3
        if isinstance(atom, Variable):
            variable = self._unknown()
            self.definitions.append(variable >= 0)
            return variable
        left, right = self._dim(atom.left), self._dim(atom.right)
        match atom:
            case Minimum():
                return z3.If(left <= right, left, right)
            case Maximum():
                return z3.If(left >= right, left, right)
            case Remainder():
                return left - right * self.atom(Quotient(atom.left, atom.right))
            case Quotient():
                # Z3's own division is Euclidean, and unspecified at zero.
                quotient = self._unknown()
                rest = left - right * quotient
                negative = z3.If(right == 0, quotient == 0, z3.And(right < rest, rest <= 0))
                self.definitions.append(z3.If(right > 0, z3.And(rest >= 0, rest < right), negative))
                return quotient
