"""What the derivative of a statement depends on besides the statement."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace

from kina_ad import errors
from kina_ad.derivatives.recomputation import with_blocks
from kina_ad.derivatives.terms import Writer
from kina_ad.marks import Argument, Bracket, Ruled, Stop
from kina_ad.printing import may_print
from kina_ad.regions import Context, Names, Region
from kina_ad.replay import Copier
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Statement, Value


class Library:
    """The recursive functions of the flat module, and versions of them that are made on demand."""

    def __init__(self, functions: list[Function], names: Names) -> None:
        self._functions = functions
        self._names = names
        self._versions: dict[Hashable, str] = {}

    def version(
        self, call: Statement, kind: str, level: int | None, make: Callable[[Function], Function]
    ) -> str:
        """The name of a version of the function that a statement calls. `make` may ask for it again."""
        function = self._callee(call)
        key = (function.name, kind, level)
        if key not in self._versions:
            self._versions[key] = self._names.fresh(f"{function.name}.{kind}")
            self._functions.append(replace(make(function), name=self._versions[key]))
        return self._versions[key]

    def _callee(self, call: Statement) -> Function:
        assert isinstance(call.op, ops.Call)
        for function in self._functions:
            if function.name == call.op.function:
                return function
        raise errors.Refusal(
            "K3710",
            "this function is differentiated inside itself",
            "each level of the recursion would need a derivative of one more order",
            "take the derivative outside the recursive function, or of a function that does not call it",
        ).at(call.span)

    def silent(self, statements: Iterable[Statement]) -> list[Statement]:
        """The statements without their printing, which must happen once however often they run."""

        def block(inner: Block) -> Block:
            return replace(inner, statements=tuple(self.silent(inner.statements)))

        kept = []
        for statement in statements:
            if isinstance(statement.op, ops.Call) and may_print([statement], self._callee):
                name = self.version(statement, "silent", None, lambda f: replace(f, body=block(f.body)))
                kept.append(replace(statement, op=replace(statement.op, function=name)))
            elif not isinstance(statement.op, ops.Print):
                kept.append(with_blocks(statement, block))
        return kept


def names_of(function: Function) -> Names:
    """The names that a copy of a function's body cannot take."""
    return Names([*(generic.name for generic in function.generics), *function.binds])


@dataclass(frozen=True)
class Setting:
    """`level` numbers this derivative. `evident` tells whether facts plainly hold where it is written."""

    level: int
    library: Library
    evident: Callable[..., bool]

    def inside(self, function: Function) -> Setting:
        return replace(self, evident=Context(Region(Names(), function.facts)).evident)

    def by_captures(self, writer: Writer, ruled: Statement) -> tuple[list[Statement], tuple[Value, ...]]:
        """The function of a custom rule again, for its derivative by what it captures, and its results.

        In the first run x is a constant of every derivative. In this one it is a constant of this one only,
        so that outer derivatives see how this one depends on x.
        """
        op = ruled.op
        assert isinstance(op, Ruled)
        earlier = writer.statements
        opening = Bracket(op.tag, True)
        start = next((n for n in reversed(range(len(earlier))) if earlier[n].op == opening), None)
        if start is None:
            raise errors.Refusal(
                "K3720",
                "this custom rule does not cover what its function captures",
                "the function may stop early, and it uses a value that is being differentiated",
                "pass that value in a tuple with the first argument, or wrap it in `stop_gradient`",
            ).at(ruled.span)
        copier = Copier(writer.names)
        statements = [
            copier.statement(
                replace(each, op=Stop(level=self.level)) if each.op == Argument(tag=op.tag) else each
            )
            for each in self.library.silent(earlier[start + 1 :])
        ]
        return statements, copier.use(ruled.operands[op.count : op.count + len(ruled.results)])
