"""Finds generics, and the run-time dimensions of an expected type, by matching types against terms.

Inference only proposes. Whatever it finds is substituted, and the terms are then converted as usual, so
soundness does not rest on it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from math import isqrt

from kina_smt import Compare, Dim, Fact, Quotient, isolate, maximum
from kina_types.checker import conversion, facts, shapes
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import (
    Closure,
    Dimension,
    Expected,
    ListOf,
    Operand,
    TupleOf,
    is_flexible,
    own_type,
)
from kina_types.core.display import show
from kina_types.core.ir import Generic, Value
from kina_types.core.kinds import own_argument
from kina_types.core.substitute import Substitution, free_variables
from kina_types.core.types import (
    Argument,
    DType,
    ElementVariable,
    FunctionType,
    Index,
    ListType,
    Pack,
    Shape,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
    unbatched,
)

_UNKNOWN = "?"  # No name in a program starts with this.


class Inference:
    """Patterns mention the unknowns by name. What they are matched with may use those names otherwise."""

    def __init__(self, scope: Scope, unknowns: Iterable[Generic], solved: Mapping[str, Argument]) -> None:
        self._scope = scope
        self._unknowns = tuple(unknowns)
        self.solved = dict(solved)
        self.open = {generic.name for generic in self._unknowns} - self.solved.keys()
        # Dimensions found by solving an equation, and where: they may be negative, or divide by zero.
        self.computed: dict[str, tuple[Type, Operand]] = {}
        self._source: tuple[Type, Operand] | None = None
        self._equations: list[tuple[Dim, Dim, tuple[Type, Operand] | None]] = []
        self._shapes: list[tuple[Shape, Shape]] = []
        self._bounds: dict[Dim, Dim] = {}
        self._literals: dict[str, list[Operand]] = {}
        self._last_resorts: dict[str, Argument] = {}

    def instance(self, pattern: Type) -> Type | None:
        """The pattern with what has been found, if that is all it needs."""
        if self.open and not self.open.isdisjoint(free_variables(pattern)):
            return None
        return Substitution(self.solved).type(pattern)

    def hint(self, pattern: Type) -> Expected:
        """What is known so far of the type that a term should have."""
        blanks = {
            generic.name: replace(generic, name=_UNKNOWN + generic.name)
            for generic in self._unknowns
            if generic.name in self.open
        }
        arguments = {name: own_argument(blank) for name, blank in blanks.items()}
        type_ = Substitution({**self.solved, **arguments}).type(pattern)
        return Expected(
            type_, None, tuple(sorted(free_variables(type_) & {each.name for each in blanks.values()}))
        )

    def bind(self, name: str, argument: Argument) -> None:
        if name in self.open:
            self.open.remove(name)
            self.solved[name] = argument

    def match(self, pattern: Type, operand: Operand) -> bool:
        """Learns what it can from one term. False if no choice of the unknowns could make it fit."""
        self._source = (pattern, operand)
        fits = self._term(pattern, operand)
        self._source = None
        self._settle()
        return fits

    def _term(self, pattern: Type, operand: Operand) -> bool:
        term = operand.term
        match term, pattern:
            case (Value(_, type_) | Closure(value=Value(_, type_)), _):
                return self._argument(pattern, type_)
            case (_, TypeVariable(name, ())):
                self._literals.setdefault(name, []).append(operand)
                return True
            case (TupleOf(items), TupleType(patterns)):
                pairs = zip(patterns, shapes.items(operand), strict=False)
                return len(items) == len(patterns) and all(starmap(self._term, pairs))
            case (ListOf(items), ListType(item, length)):
                self._argument(length, Dim.of(len(items)))
                return all(self._term(item, each) for each in shapes.items(operand))
            case (TupleOf() | ListOf(), TypeVariable()):
                return self._argument(pattern, conversion.natural_type(self._scope, operand))
            case (_, TensorType(element, shape)) if own := own_type(term):
                if not is_flexible(term):
                    return self._argument(pattern, own)
                if isinstance(element, ElementVariable):
                    self._last_resorts[element.name] = DType.F32
                elif isinstance(element, Index) and element.bound.variable and isinstance(term, Dimension):
                    known = self._last_resorts.get(element.bound.variable)
                    least = known if isinstance(known, Dim) else facts.ZERO
                    self._last_resorts[element.bound.variable] = maximum(least, term.dim + 1)
                return self._shape(shape, own.shape)
            case _:
                return isinstance(pattern, FunctionType)

    def _argument(self, pattern: Argument | Pack, actual: Argument | Pack) -> bool:
        match pattern, actual:
            case (Dim(), Dim()):
                if pattern.variable in self.open:
                    self.bind(pattern.variable, actual)
                elif not self.open.isdisjoint(pattern.variables):
                    self._equations.append((pattern, actual, self._source))
                return True
            case (TensorType(), TensorType()):
                fits = self._shape(pattern.shape, actual.shape)
                return self._argument(pattern.element, actual.element) and fits
            case (tuple(), tuple()):
                return self._shape(pattern, actual)
            case (Index(bound), Index(inner)):
                known = self._bounds.get(bound, inner)
                self._bounds[bound] = (
                    known if self._scope.evident(facts.at_most(inner, known)) else maximum(known, inner)
                )
                return True
            case (Index(), DType.I64) | (DType.I64, Index()):
                return True
            case (ElementVariable(wide=True), _):
                return True
            case (TypeVariable(name, (size, *axes)), _) if isinstance(actual, Type):
                sizes: list[Dim] = []
                item = unbatched(actual, sizes)
                rest = TypeVariable(name, tuple(axes))
                return item is not None and self._each([rest, *[size] * len(sizes)], [item, *sizes])
            case (ElementVariable(name) | TypeVariable(name), _) if not isinstance(actual, Pack):
                self.bind(name, actual)
                return True
            case (StructType(), StructType()):
                return pattern.name == actual.name and self._each(pattern.arguments, actual.arguments)
            case (TupleType(), TupleType()):
                return self._each(pattern.items, actual.items)
            case (ListType(), ListType()):
                return self._each((pattern.length, pattern.item), (actual.length, actual.item))
            case (FunctionType(), FunctionType()):
                return self._each((*pattern.parameters, pattern.result), (*actual.parameters, actual.result))
            case _:
                return pattern == actual

    def _each(self, patterns: Sequence[Argument | Pack], actuals: Sequence[Argument | Pack]) -> bool:
        return len(patterns) == len(actuals) and all(map(self._argument, patterns, actuals))

    def _shape(self, pattern: Shape, actual: Shape) -> bool:
        widths = [self._width(axis) for axis in pattern]
        spare = len(actual) - sum(width or 0 for width in widths)
        if widths.count(None) > 1 and spare > 0:
            self._shapes.append((pattern, actual))
            return True
        if spare < 0 or (spare and None not in widths):
            return False
        position = 0
        for axis, width in zip(pattern, widths, strict=True):
            taken = actual[position : position + (spare if width is None else width)]
            position += len(taken)
            if isinstance(axis, Pack):
                self.bind(axis.name, taken)
            elif not self._argument(axis, taken[0]):
                return False
        return True

    def _width(self, axis: Dim | Pack) -> int | None:
        """How many of the actual's axes this one of a pattern stands for, if that is known."""
        if isinstance(axis, Dim):
            return 1
        known = self.solved.get(axis.name)
        return None if axis.name in self.open else len(known) if isinstance(known, tuple) else 1

    def _settle(self) -> None:
        """Retries the shapes that had two open packs."""
        while self._shapes:
            waiting, self._shapes = self._shapes, []
            for pattern, actual in waiting:
                self._shape(pattern, actual)
            if len(self._shapes) == len(waiting):
                return

    def solve(self, stated: Sequence[Fact] = ()) -> None:
        """Uses equations such as `N + 1 == M`, then the bounds of indices, then equalities among `stated`."""
        self._solve_equations()
        for bound, inner in self._bounds.items():
            self._argument(bound, inner)
        self._solve_equations()
        for fact in stated if self.open else ():
            if isinstance(fact, Compare) and fact.op == "==":
                self._equations.append((fact.left - fact.right, facts.ZERO, None))
        # Given `D % H == 0`, the equation `D // H == n` says that `D == n * H`.
        for pattern, actual, source in list(self._equations) if self.open else ():
            atom = pattern.atom
            if isinstance(atom, Quotient) and facts.equal(atom.left % atom.right, facts.ZERO) in stated:
                divisor = self._known(atom.right)
                self._equations += [(atom.left, actual * divisor, source)] if divisor else []
        self._solve_equations()

    def _known(self, pattern: Dim) -> Dim | None:
        return Substitution(self.solved).dim(pattern) if self.open.isdisjoint(pattern.variables) else None

    def _solve_equations(self) -> None:
        progress = True
        while progress and self.open:
            progress = False
            for pattern, actual, source in self._equations:
                missing = pattern.variables & self.open
                if len(missing) != 1:
                    continue
                (name,) = missing
                known = Substitution({**self.solved, name: Dim.var(_UNKNOWN)}).dim(pattern)
                candidate = isolate(known - actual, _UNKNOWN) or _square_root(known, actual)
                if candidate is not None:
                    self.bind(name, self._scope.unit.run.solver.simplify(self._scope.body.facts, candidate))
                    self.computed[name] = source or (TupleType(()), Operand(TupleOf(()), self._scope.span))
                    progress = True

    def follow(self, pattern: Type, binds: Sequence[str], expected: Expected) -> None:
        """Takes what is still open from the type that the context asks for."""
        trial = Inference(self._scope, (*self._unknowns, *map(Generic, binds)), self.solved)
        if trial.match(pattern, Operand(Value("", expected.type), self._scope.span)):
            trial.solve()
            for name in sorted(self.open - trial.open):
                if free_variables(trial.solved[name]).isdisjoint(expected.binds):
                    self.bind(name, trial.solved[name])
                    if name in trial.computed:
                        self.computed[name] = trial.computed[name]
            self.solve()

    def settle_literals(self) -> None:
        """Gives what only literals speak of the types that literals have by themselves."""
        for name, operands in self._literals.items():
            if name in self.open:
                self.bind(name, conversion.common_type(self._scope, operands))
        for name, argument in self._last_resorts.items():
            self.bind(name, argument)
        self.solve()

    def check_computed(self) -> None:
        """Proves that each dimension found by solving is one."""
        for name in self.computed:
            self._check_computed(name)

    def _check_computed(self, name: str) -> None:
        dim, (pattern, operand) = self.solved[name], self.computed[name]
        assert isinstance(dim, Dim)
        scope = self._scope.at(operand.span)
        title, label = f"there may be no {name} that makes this {show(pattern)}", operand.label
        if pattern == TupleType(()):
            title, label = f"there may be no {name} that fits here", ""
        for divisor in facts.divisors(dim):
            goal = facts.at_least(divisor, 1)
            scope.demand(
                goal, Code.DIVISOR, title, label, lambda _: f"{name} would be {dim}, which divides by 0"
            )
        scope.demand(
            facts.at_least(dim, 0), Code.MISMATCH, title, label, lambda at: f"{name} would be {at(dim)}"
        )


def _square_root(pattern: Dim, actual: Dim) -> Dim | None:
    """The unknown, if the pattern is its square and the actual is plainly a square too."""
    if pattern != Dim.var(_UNKNOWN) * Dim.var(_UNKNOWN) or not actual.natural or len(actual.terms) > 1:
        return None
    root = Dim.from_terms((monomial[::2], isqrt(coefficient)) for monomial, coefficient in actual.terms)
    return root if root * root == actual else None


def fulfil(scope: Scope, operand: Operand, expected: Expected) -> tuple[Value, tuple[Dim, ...]]:
    """T-Pack: the operand as a value of the expected type, and the dimensions that make it one."""
    subject = expected.subject or "this"
    if not expected.binds:
        return conversion.convert(scope, operand, expected.type, subject), ()
    inference = Inference(scope, map(Generic, expected.binds), {})
    fits = inference.match(expected.type, operand)
    inference.solve()
    inference.settle_literals()
    if not fits:
        conversion.mismatch(scope, operand, expected.type, subject)
    if inference.open:
        title = f"the value of {min(inference.open)} does not follow from the type of this"
        help = "a run-time dimension must be the size of an axis, as in `f32[?K]`"
        scope.at(operand.span).refuse(Code.UNINFERRED, title, operand.label, help)
    inference.check_computed()
    found = Substitution(inference.solved)
    value = conversion.convert(scope, operand, found.type(expected.type), subject)
    for promise in expected.promises:
        title = f"{subject} may break the promise `{promise}`"
        scope.at(operand.span).demand(found.fact(promise), Code.PROMISE, title, operand.label)
    return value, tuple(found.dim(Dim.var(name)) for name in expected.binds)
