"""What the text of a clause says about where it resumes, and which effects a block may perform."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from kina_types.core import ops
from kina_types.core.ir import Block, Function, Statement, Value
from kina_types.core.types import TupleType
from kina_types.core.walk import blocks_of, free_values, nested


@dataclass(frozen=True, slots=True)
class Point:
    """A place in a clause: before a statement of a block, which is a side of the `If` at `outer`, if any."""

    block: Block
    position: int = 0
    outer: Point | None = None

    @property
    def statement(self) -> Statement:
        return self.block.statements[self.position]

    @property
    def following(self) -> Point:
        return replace(self, position=self.position + 1)

    def remainders(self) -> Iterator[Block]:
        """What is left of this block, and then of each block around it."""
        yield replace(self.block, parameters=(), statements=self.block.statements[self.position :])
        if self.outer:
            yield from self.outer.following.remainders()

    def needs(self) -> set[Value]:
        """The values that the rest of the clause may use."""
        return {value for remainder in self.remainders() for value in free_values(remainder)}


def may_resume(statement: Statement) -> bool:
    if isinstance(statement.op, ops.If):
        return any(may_resume(inner) for side in blocks_of(statement.op) for inner in side.statements)
    return isinstance(statement.op, ops.Resume)


def always_resumes(block: Block) -> bool:
    return any(
        all(map(always_resumes, blocks_of(each.op))) if isinstance(each.op, ops.If) else may_resume(each)
        for each in block.statements
    )


def is_last(resume: Point) -> bool:
    """Whether the clause does nothing after this `Resume` but give its result."""
    (result,) = resume.statement.results
    if result.type == TupleType(()):
        rest = (each for block in resume.following.remainders() for each in block.statements)
        if all(isinstance(each.op, ops.Build) for each in rest):
            return True
    if resume.following.position < len(resume.block.statements) or resume.block.results != (result,):
        return False
    return resume.outer is None or (len(resume.outer.statement.results) == 1 and is_last(resume.outer))


def effects_named(blocks: Iterable[Block], functions: Mapping[str, Function]) -> set[str]:
    """The effects that are performed in the blocks or in functions that they call, handled there or not."""
    pending = list(blocks)
    seen = set(pending)
    names = set()
    while pending:
        for statement in nested(pending.pop()):
            match statement.op:
                case ops.Perform(effect):
                    names.add(effect.name)
                case ops.Call(function) if (body := functions[function].body) not in seen:
                    seen.add(body)
                    pending.append(body)
    return names
