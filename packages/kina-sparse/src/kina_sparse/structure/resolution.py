"""The pass: proves a module's structures, and rewrites it to one that has none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from kina_smt import Fact, Solver, TooComplexError
from kina_sparse.errors import SparseError
from kina_sparse.structure.demand import between_contractions, demands, near_storage
from kina_sparse.structure.elementwise import QUOTIENTS
from kina_sparse.structure.inference import Inference, infer
from kina_sparse.structure.knowledge import fact_of, shape
from kina_sparse.structure.obligations import failures
from kina_sparse.structure.regions import EVERYWHERE, Region
from kina_sparse.structure.skipping import skip_zeros
from kina_sparse.structure.writing import Writer
from kina_syntax import Diagnostic
from kina_types.core import ops
from kina_types.core.ir import Block, Module, Statement, Value
from kina_types.core.refinements import Structure
from kina_types.core.walk import nested, with_blocks


def check(module: Module, solver: Solver | None = None) -> list[Diagnostic]:
    """An error for each structure that a flat module declares and that is not proved."""
    return _failures(infer(module, solver or Solver())) if _has_structure(module) else []


def resolve(module: Module, solver: Solver | None = None) -> Module:
    """The same program without `Structured` or `Keep`. Raises SparseError."""
    if not _has_structure(module):
        return module
    inference = infer(module, solver or Solver())
    if errors := _failures(inference):
        raise SparseError(*errors)
    rewriter = _Rewriter(module, inference)
    return replace(module, functions=tuple(replace(x, body=rewriter.block(x.body)) for x in module.functions))


def _has_structure(module: Module) -> bool:
    statements = (each for function in module.functions for each in nested(function.body))
    return any(isinstance(each.op, ops.Structured | ops.Keep) for each in statements)


def _failures(inference: Inference) -> list[Diagnostic]:
    # Inlining repeats an annotation, and once is enough to report it.
    return list({(each.span, each.code, each.title): each for each in failures(inference)}.values())


class _Rewriter:
    def __init__(self, module: Module, inference: Inference) -> None:
        self.inference, self.stored, self.loops = inference, near_storage(module), count()
        # Strips of a split axis would have to be gathered.
        self.skips = not any(isinstance(x.op, ops.Placed) and x.op.layout for x in inference.facts)
        self.names: dict[Value, Value] = {}

    def block(self, block: Block) -> Block:
        wanted = demands(block, self.inference) if self.skips else {}
        whole = between_contractions(block, self.inference, wanted)
        statements = [
            replace(new, operands=self._named(new.operands))
            for statement in block.statements
            for new in ([statement] if statement in whole else self._statement(statement, wanted))
        ]
        return replace(block, statements=tuple(statements), results=self._named(block.results))

    def _named(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self.names.get(each, each) for each in values)

    def _statement(self, statement: Statement, wanted: Mapping[Value, Region]) -> list[Statement]:
        known, operands, writer = self.inference.of, statement.operands, Writer(statement)
        match op := statement.op:
            case ops.Structured(structure):
                value = self._cleaned(writer, operands[0], structure)
            case ops.Keep(structure):
                value = _masked(writer, operands[0], fact_of(structure, len(shape(operands[0]))))
                value = (
                    writer.only(writer.largest(value, *structure.most), value) if structure.most else value
                )
            case ops.Map(function) if function == "multiply" or function in QUOTIENTS:
                # No mask of indices could later remove a NaN from the zeros of `nm`, so none may arise.
                thin = [each for each in operands[: 1 + (function == "multiply")] if known(each).thin]
                if known(statement.results[0]).exact or not thin:
                    return [statement]
                value = writer.map(function, *operands)
                for each in thin:
                    value = writer.only(writer.non_zero(each), value)
            case ops.Call():
                given = {value: value for value in operands}
                for _, structure, value in self.inference.expected(statement):
                    given[value] = self._cleaned(writer, given[value], structure, value)
                return [
                    *writer.statements,
                    replace(statement, operands=tuple(map(given.__getitem__, operands))),
                ]
            case ops.Contract() if self.skips and self.stored.isdisjoint((*operands, *statement.results)):
                return self._contraction(statement, wanted.get(statement.results[0], EVERYWHERE))
            case _:
                return [replace(statement, op=with_blocks(op, self.block))]
        [self.names[statement.results[0]]] = self._named([value])
        return writer.statements

    def _cleaned(
        self, writer: Writer, value: Value, structure: Structure, origin: Value | None = None
    ) -> Value:
        """Without a NaN where the structure, which `origin` or the value is proved to have, needs a zero."""
        known = self.inference.of(origin or value)
        if known.exact:
            return value
        # If only the region shows that there are few enough non-zeros, it is the region that must hold.
        own = known.region.as_fact() if structure.most else None
        return _masked(writer, value, own or fact_of(structure, len(shape(value))))

    def _contraction(self, statement: Statement, wanted: Region) -> list[Statement]:
        try:
            found = skip_zeros(statement, wanted, self.inference, f"band'{next(self.loops)}")
        except TooComplexError:
            return [statement]
        return [replace(each, op=with_blocks(each.op, self._renamed)) for each in found]

    def _renamed(self, block: Block) -> Block:
        return replace(
            block, statements=tuple(replace(x, operands=self._named(x.operands)) for x in block.statements)
        )


def _masked(writer: Writer, value: Value, fact: Fact) -> Value:
    return value if Region.where(fact).is_everywhere else writer.only(writer.truth(fact, shape(value)), value)
