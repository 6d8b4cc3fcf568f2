"""What is known inside each block that is left for run time: facts, constants and the contents of cells."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from kina_ad.exits import Boundary, Exit, Left
from kina_ad.exits import Unreachable as Unreachable
from kina_ad.machine import Computation, Handle, descend
from kina_ad.refinements import Declarations
from kina_ad.relaxing import relax_signature
from kina_ad.residual import Close, Open, zeros
from kina_ad.values import Cell, Condition, Outcome, Signature, Static, build, combine, fresh, tensors
from kina_smt import Dim, Fact, Not, Solver
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.facts import at_least
from kina_types.core.ir import Statement, Value
from kina_types.core.refinements import Mesh
from kina_types.core.substitute import Substitution
from kina_types.core.types import TensorType, Type


class Names:
    """The names of the dimensions of one flat function, each of which is bound once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        # Each name, with how many were taken before it.
        self.taken = {name: place for place, name in enumerate(taken)}
        self._suffixes: dict[str, count[int]] = {}

    def fresh(self, hint: str) -> str:
        name = hint
        while name in self.taken:
            name = f"{hint}.{next(self._suffixes.setdefault(hint, count(1)))}"
        self.taken[name] = len(self.taken)
        return name


@dataclass(eq=False)
class Region:
    """A block of flat core while it is being staged."""

    names: Names
    facts: tuple[Fact, ...] = ()
    parent: Region | None = None
    repeats: bool = False
    # Whether it has found dimensions or facts of its own, which mean nothing outside it.
    learned: bool = False
    # The cells that it has made or written, and in a loop those that it has read.
    contents: dict[Cell, Static] = field(default_factory=dict)
    # In a loop, what each cell from outside holds when an iteration starts.
    entered: dict[Cell, Static] = field(default_factory=dict)
    # In a `for` loop, its index, start and stop.
    counts: tuple[str, Dim, Dim] | None = None
    # The exits that may have been taken since the last guard, in a fixed order.
    leaving: dict[Exit, None] = field(default_factory=dict)
    # What blocks inside it need staged here, ahead of the statement that holds them.
    owed: list[Computation[None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._names_before = len(self.names.taken)

    def is_older_than(self, name: str) -> bool:
        return self.names.taken[name] >= self._names_before

    def inner(self, facts: Iterable[Fact], repeats: bool = False) -> Region:
        return Region(self.names, (*self.facts, *facts), self, repeats)

    def learn(self, facts: Iterable[Fact]) -> None:
        self.facts = (*self.facts, *facts)
        self.learned = True

    def new_cell(self, name: str, type_: Type, content: Static) -> Cell:
        cell = Cell(name, type_, self)
        self.contents[cell] = content
        return cell

    def load(self, cell: Cell) -> Static:
        """What a cell holds. A loop carries a cell from its first use, so its body is staged only once."""
        loops = []
        region = self
        while cell not in region.contents:
            if region.repeats:
                loops.append(region)
            assert region.parent is not None
            region = region.parent
        content = region.contents[cell]

        def parameter(type_: Type, leaf: Static) -> Static:
            return Value(cell.name, type_) if isinstance(type_, TensorType) else leaf

        for loop in reversed(loops):
            content = loop.contents[cell] = loop.entered[cell] = combine(cell.type, [content], parameter)
        return content

    def store(self, cell: Cell, content: Static) -> None:
        self.load(cell)
        self.contents[cell] = content


class Finished(NamedTuple):
    """A region that has been staged to its end."""

    region: Region
    statements: tuple[Statement, ...]
    outcome: Outcome


class Context:
    """Where staging has got to."""

    def __init__(self, region: Region, mesh: Mesh | None = None) -> None:
        self.region = region
        # The entry point's. Its axes have the same names in every flat function.
        self.mesh = mesh
        self.declarations = Declarations()
        self._solver = Solver()
        # The bool scalars that are constants, and the integer scalars that are dimensions.
        self.truths: dict[Value, bool] = {}
        self.sizes: dict[Value, Dim] = {}

    def evident(self, *facts: Fact) -> bool:
        return all(self._solver.evident(self.region.facts, fact) for fact in facts)

    def proves(self, *facts: Fact, region: Region) -> bool:
        """As `evident`, but complete: for where the other answer would refuse the program."""
        return all(self._solver.proves(region.facts, fact) for fact in facts)

    def decide(self, condition: Condition) -> bool | None:
        """The value of a condition, if it is plain at compile time."""
        if isinstance(condition, Value):
            return self.truths.get(condition)
        if not condition.variables:
            return condition.evaluate({})
        return True if self.evident(condition) else False if self.evident(Not(condition)) else None

    def note_scalar(self, statement: Statement) -> None:
        """Remembers a scalar whose value may decide a branch or choose an item of a list."""
        truths, sizes = self.truths, self.sizes
        match statement.op, statement.results:
            case ops.Size(dim), [result]:
                sizes[result] = dim
            case ops.Constant([bool(truth)]), [Value(type=TensorType(shape=())) as result]:
                truths[result] = truth
            case ops.Constant([int(number)]), [Value(type=TensorType(shape=())) as result]:
                sizes[result] = Dim.of(number)
            case ops.Map("not"), [result] if statement.operands[0] in truths:
                truths[result] = not truths[statement.operands[0]]
            case ops.Map("and" | "or" as connective), [result]:
                known, decisive = set(map(truths.get, statement.operands)), connective == "or"
                if decisive in known or None not in known:
                    truths[result] = decisive if decisive in known else not decisive

    def is_dimension(self, scalar: Value) -> bool:
        size = self.sizes.get(scalar)
        return size is not None and self.evident(at_least(size, 0))

    def rename(self, signature: Signature, substitution: Substitution) -> Signature:
        """A signature of typed core as one of the flat function in hand."""
        return signature.under(substitution, tuple(map(self.region.names.fresh, signature.binds)))

    def within(
        self, region: Region, body: Computation[Outcome], signature: Signature, span: Span | None
    ) -> Computation[Finished]:
        """Stages `body` as a block of its own. If that may be left early, its outcome is relaxed."""
        outer, self.region = self.region, region
        yield Open()
        try:
            outcome = yield from self.delimit(body, signature, span)
        except Unreachable:
            outcome = yield from placeholder(signature, span)
        statements = yield Close()
        self.region = outer
        if region.parent:
            outer.leaving |= region.leaving
        while outer.owed:
            yield from outer.owed.pop(0)
        return Finished(region, statements, outcome)

    def delimit(
        self, body: Computation[Outcome], signature: Signature, span: Span | None, only: Exit | None = None
    ) -> Computation[Outcome]:
        """Runs `body` so that its guards end where it does. The region notes the exits that it may take.

        Given `only`, this is the end of that exit's `handle`, and other exits and their guards go past.
        """

        def leave(exit: Exit) -> Computation[Outcome]:
            if exit is only:
                return Outcome([self.region.load(exit.result)])
            self.region.leaving[exit] = None
            return (yield from placeholder(relax_signature(self, signature), span))

        def catching() -> Computation[Outcome]:
            try:
                return (yield from descend(body))
            except Left as left:
                if only not in (None, left.exit):
                    raise
                return (yield from leave(left.exit))

        outcome: Outcome = yield Handle(Boundary(signature, only, leave), catching())
        return outcome


def placeholder(signature: Signature, span: Span | None) -> Computation[Outcome]:
    """Results that nothing will look at.

    The signature is relaxed, or else the facts contradict each other.
    """
    witnesses = dict.fromkeys(signature.binds, Dim.of(0))
    types = list(map(Substitution(witnesses).type, signature.types))
    made = []
    for leaf in tensors(fresh(type_, "") for type_ in types):
        assert isinstance(leaf.type, TensorType)
        made.append((yield from zeros(leaf.type, span)))
    supply = iter(made)
    values = [
        build(type_, "", lambda leaf, _: next(supply) if isinstance(leaf, TensorType) else None)
        for type_ in types
    ]
    return Outcome(values, tuple(witnesses.values()))
