"""Sparse tensors through branches, loops and calls, and in and out of functions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial, reduce
from typing import TypeAlias

from kina_smt import Dim
from kina_sparse.errors import SparseError
from kina_sparse.stored import faults
from kina_sparse.stored.building import Emitter, tensor, vector
from kina_sparse.stored.demand import Demand, demands, refuse_dense_derivatives
from kina_sparse.stored.inference import Inference
from kina_sparse.stored.knowledge import Fill
from kina_sparse.stored.merging import merged
from kina_sparse.stored.patterns import Pattern, Sparse, declare
from kina_sparse.stored.rearranging import along_added, takes_entries_whole
from kina_sparse.stored.recursion import as_call
from kina_sparse.stored.sweeping import sweep
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Generic, Statement, Value
from kina_types.core.refinements import Format
from kina_types.core.types import DType, TensorType
from kina_types.core.walk import blocks_of, nested, used_values


class Plain(Enum):
    """A value that passes as it is. Zeros may yet turn out to be the start of a sparse sum."""

    ZERO = 0
    DENSE = 1


# How a value passes into or out of a block: as it is, or as its values in a pattern that both sides see.
Held: TypeAlias = Pattern | Plain


@dataclass(frozen=True, slots=True)
class Passed:
    """A sparse argument: its format, the first argument with its pattern, and the type of its `pos`."""

    format: Format
    owner: int
    pos: DType


Signature: TypeAlias = tuple[Passed | None, ...]
# For each result of a call, the argument under whose pattern alone the caller reads it, if there is one.
Sampled: TypeAlias = tuple[int | None, ...]


@dataclass(slots=True)
class Version:
    """A function for one signature. A result is plain, or has the pattern of one argument, or a new one."""

    name: str
    results: list[Plain | int | Format]
    function: Function | None = None


@dataclass(slots=True)
class Program:
    functions: dict[str, Function]
    index: DType
    versions: dict[tuple[str, Signature, Sampled], Version] = field(default_factory=dict)

    def lowering(self, function: Function, signature: Signature, sampled: Sampled) -> Lowering:
        """Twice, if the first pass shows that what a loop, branch or call gives in full is only sampled."""
        body, earlier = function.body, dict(self.versions)
        models = [None if place is None else body.parameters[place] for place in sampled]
        first = Lowering(self, function, demands(body, models, {})).run_body(signature)
        owners: dict[Pattern, Value] = {}
        patterns = {x: owners.setdefault(sparse.pattern, x) for x, sparse in first.known.sparse.items()}
        more = {x: demand for x, demand in demands(body, models, patterns).items() if x not in patterns}
        passing = (each for each in nested(body) if blocks_of(each.op) or isinstance(each.op, ops.Call))
        asked = (more[x] for each in passing for x in each.results if x in more)
        if not any(all(demand.model in patterns for demand in each) for each in asked):
            return first
        self.versions = earlier
        return Lowering(self, function, {**first.wanted, **more}).run_body(signature)

    def version(self, name: str, signature: Signature, sampled: Sampled) -> Version:
        """Z-Call: recursive calls assume the results found so far, from zeros up, until those settle."""
        key = name, signature, sampled
        if key in self.versions:
            return self.versions[key]
        start = Plain.ZERO if any(signature) else Plain.DENSE
        version = Version(f"{name}'{len(self.versions)}", [start if x is None else x for x in sampled])
        earlier = {**self.versions, key: version}
        while version.function is None:
            self.versions = dict(earlier)
            self.lowering(self.functions[name], signature, sampled).conclude(signature, sampled, version)
        return version


class Lowering(Inference):
    """Of one function."""

    def __init__(
        self, program: Program, function: Function, wanted: Mapping[Value, Sequence[Demand]]
    ) -> None:
        super().__init__(Emitter(program.index))
        self.program, self.function = program, function
        self.wanted = wanted
        self.used = set(function.body.results)
        for each in nested(function.body):
            self.used.update(each.operands, *(block.results for block in blocks_of(each.op)))
        self.parameters: list[Value] = []
        self.lengths: list[str] = []

    # Functions.

    def run_body(self, signature: Signature) -> Lowering:
        """A sparse parameter becomes its index arrays, unless it shares them, and its values."""
        given = self.function.body.parameters
        for place, (parameter, passed) in enumerate(zip(given, signature, strict=True)):
            if passed is None:
                self.parameters.append(parameter)
                continue
            if passed.owner == place:
                pattern = self.declare(
                    passed.format, tensor(parameter), parameter.name, self.lengths, passed.pos
                )
                self.parameters += pattern.indices
            else:
                pattern = self.known.sparse[given[passed.owner]].pattern
            self.parameters.append(self._bind(parameter, pattern))
        self.run(self.function.body.statements)
        return self

    def declare(
        self, format_: Format, type_: TensorType, name: str, lengths: list[str], pos: DType = DType.I64
    ) -> Pattern:
        def length() -> str:
            lengths.append(self.emitter.name("stored"))
            return lengths[-1]

        return declare(format_, type_.dims, name, (pos, self.emitter.index), length)

    def export(self, sparse: Sparse, pos: DType = DType.I64) -> tuple[list[Value], list[Dim]]:
        """The arrays and the lengths that `declare` stands for, and then the values."""
        arrays, lengths = [], []
        for level, own in zip(sparse.pattern.levels, sparse.pattern.arrays, strict=True):
            if level.kind == "compressed":
                arrays.append(self.emitter.cast(own[0], pos))
                lengths.append(tensor(own[1]).dims[0])
            arrays += own[-1:]
        return [*arrays, sparse.values], lengths

    def finish(
        self, results: Sequence[Value], types: Sequence[TensorType], found: dict[str, Dim]
    ) -> Function:
        function = self.function
        witnesses = (*function.body.witnesses, *found.values())
        body = Block(tuple(self.parameters), tuple(self.emitter.statements), tuple(results), witnesses)
        body = sweep(body, self.emitter.generated)
        refuse_dense_derivatives(function.body, body, self.known, self.emitter)
        return replace(
            function,
            generics=(*function.generics, *map(Generic, self.lengths)),
            body=body,
            result_types=tuple(types),
            binds=(*function.binds, *found),
        )

    def conclude(self, signature: Signature, sampled: Sampled, version: Version) -> None:
        """Gives the version its function, or else raises what it assumes of its results."""
        body, span = self.function.body, self.function.span
        patterns = {n: self.known.sparse[x].pattern for n, x in enumerate(body.parameters) if signature[n]}
        places = {pattern: place for place, pattern in reversed(patterns.items())}
        held = [patterns[each] if isinstance(each, int) else each for each in version.results]
        found = [
            self._either(faults.mixed_branches(span), old, value) if fixed is None else old
            for old, value, fixed in zip(held, body.results, sampled, strict=True)
        ]
        settled = [places.get(each, each.format) if isinstance(each, Pattern) else each for each in found]
        if settled != version.results:
            version.results = settled
            return
        results, lengths = self._yield(body.results, held)
        types, names = list[TensorType](), list[str]()
        for type_, how in zip(self.function.result_types, held, strict=True):
            assert isinstance(type_, TensorType)
            pattern = self.declare(how, type_, "", names) if isinstance(how, Format) else how
            types += (
                map(tensor, pattern.indices)
                if isinstance(how, Format) and isinstance(pattern, Pattern)
                else ()
            )
            types.append(vector(type_.dtype, pattern.count) if isinstance(pattern, Pattern) else type_)
        function = self.finish(results, types, dict(zip(names, lengths, strict=True)))
        version.function = replace(function, name=version.name)

    # Statements.

    def run(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            op = statement.op
            self.emitter.span = statement.span or self.emitter.span
            if isinstance(op, ops.Call):
                self._call(statement, op)
            elif isinstance(op, ops.Update) and (stack := self._stack(statement, op)):
                self.known.sparse[statement.results[0]] = stack
            elif not blocks_of(op):
                self.statement(statement)
            elif not self._concerns(statement):
                self.emitter.statements.append(statement)
            elif isinstance(op, ops.If):
                self._branch(statement, op)
            elif isinstance(op, ops.For | ops.While):
                self._loop(statement, op)
            else:
                self._grouped(statement)

    def _concerns(self, statement: Statement) -> bool:
        inside = nested(Block((), (statement,), ()))
        return (
            not all(map(self.known.is_dense, used_values(statement)))
            or any(map(self._wanted, statement.results))
            or any(isinstance(each.op, ops.Stored | ops.Convert | ops.Like | ops.Call) for each in inside)
        )

    def _wanted(self, value: Value) -> Pattern | None:
        """The union of the patterns at which a value is sampled, if they are all made by now."""
        asked, sparse, shape = self.wanted.get(value, ()), self.known.sparse, tensor(value).dims
        if not asked or not all(demand.model in sparse for demand in asked):
            return None
        patterns = dict.fromkeys(demand.pattern(sparse[demand.model].pattern, shape) for demand in asked)
        if len(patterns) > 1 and any(pattern.added for pattern in patterns):
            return None
        return reduce(partial(merged, self.emitter, unite=True), patterns)

    def _stack(self, statement: Statement, op: ops.Update) -> Sparse | None:
        """What a derivative keeps of each turn of a loop, if the backward loop only samples it."""
        (base, part), pattern = statement.operands, self._wanted(statement.results[0])
        if not pattern or not pattern.added or not takes_entries_whole(pattern, op, tensor(part).dims):
            return None
        operands = [self.on(base, pattern), self.on(part, pattern.resized(tensor(part).dims))]
        return along_added(self.emitter, op, operands, pattern)

    def _held(self, value: Value) -> Held:
        if sparse := self.known.sparse.get(value):
            return sparse.pattern
        if self.known.is_zero(value) and tensor(value).shape:
            return Plain.ZERO
        self.known.refuse_filled([value])
        return Plain.DENSE

    def _join(self, held: Held, value: Value) -> Held | None:
        """The least way to hold both, if there is one."""
        found = self._held(value)
        if found is Plain.ZERO or held is Plain.ZERO:
            return held if found is Plain.ZERO else found
        if isinstance(held, Plain) or isinstance(found, Plain):
            return held if held is found else None
        return held if found.inside(held) else found if held.inside(found) else None

    def _bind(self, value: Value, held: Held) -> Value:
        """What stands for a parameter of a block, or a result of its statement."""
        self.known.forget([value])
        if isinstance(held, Plain):
            self.known.fills.update({value: Fill(0)} if held is Plain.ZERO else {})
            return value
        self.known.sparse[value] = Sparse(held, Value(value.name, vector(tensor(value).dtype, held.count)))
        return self.known.sparse[value].values

    def _give(self, values: Sequence[Value], held: Sequence[Held]) -> tuple[Value, ...]:
        pairs = zip(values, held, strict=True)
        return tuple(
            self.densified(x) if isinstance(how, Plain) else self.on(x, how).values for x, how in pairs
        )

    def _enter(self, block: Block, held: Sequence[Held]) -> tuple[Value, ...]:
        """Lowers a block's statements, perhaps once more, and gives its parameters."""
        self.known.forget(result for statement in nested(block) for result in statement.results)
        parameters = tuple(map(self._bind, block.parameters, held))
        self.run(block.statements)
        return parameters

    def _is_local(self, held: Held | None) -> bool:
        """Whether a pattern was made in the open block, so that nothing outside can name it."""
        own = {result for statement in self.emitter.statements for result in statement.results}
        return held is None or (isinstance(held, Pattern) and not own.isdisjoint(held.indices))

    def _loop(self, statement: Statement, op: ops.For | ops.While) -> None:
        """Z-Loop."""
        wanted = list(map(self._wanted, statement.results))
        held = [like or self._held(x) for like, x in zip(wanted, statement.operands, strict=True)]
        while True:
            with self.emitter.block() as statements:
                parameters = self._enter(op.body, held)
                found = [
                    like or self._either(faults.mixed_turns(statement.span), old, value)
                    for like, old, value in zip(wanted, held, op.body.results, strict=True)
                ]
                if found == held:
                    results = self._give(op.body.results, held)
                    break
            held = [each for each in found if not isinstance(each, Format)]
            if len(held) < len(found):
                self._turns(statement, op.body.results, found)
                return
        op = replace(op, body=Block(parameters, tuple(statements), results))
        if isinstance(op, ops.While):
            with self.emitter.block() as statements:
                parameters = self._enter(op.condition, held)
            op = replace(op, condition=Block(parameters, tuple(statements), op.condition.results))
        operands = self._give(statement.operands, held)
        results = tuple(map(self._bind, statement.results, held))
        self.emitter.statements.append(replace(statement, op=op, operands=operands, results=results))

    def _turns(self, loop: Statement, results: Sequence[Value], held: Sequence[Held | Format]) -> None:
        """Z-Turns: the loop makes a new pattern for each value that is held as a format."""
        known, operands = self.known, list(loop.operands)
        for place, (operand, how) in enumerate(zip(loop.operands, held, strict=True)):
            if (
                not isinstance(how, Plain)
                and (end := known.definitions.get(results[place]))
                and isinstance(end.op, ops.Update)
            ):
                raise faults.changing_derivative(loop.span)
            if how is not Plain.DENSE and how is not Plain.ZERO and operand not in known.sparse:
                operands[place] = replace(operand)
                format_ = how if isinstance(how, Format) else how.format
                known.sparse[operands[place]] = self.converted(operand, format_)
        name = f"{self.function.name}'loop{len(self.program.functions)}"
        function, call = as_call(loop, operands, self.function, name, known)
        self.program.functions[function.name] = function
        self.run([call])

    def _branch(self, statement: Statement, op: ops.If) -> None:
        """Z-If: a first pass finds how each result is held. One with two patterns has a new one."""
        blocks, wanted = (op.then, op.otherwise), list(map(self._wanted, statement.results))
        held: list[Held | Format] = [like or Plain.ZERO for like in wanted]
        for block in blocks:
            with self.emitter.block():
                self._enter(block, ())
                for place, value in enumerate(block.results):
                    held[place] = wanted[place] or self._either(
                        faults.mixed_branches(statement.span), held[place], value
                    )
        lowered = []
        for block in blocks:
            with self.emitter.block() as statements:
                self._enter(block, ())
                results, lengths = self._yield(block.results, held)
            lowered.append(Block((), tuple(statements), tuple(results), (*block.witnesses, *lengths)))
        self._receive(replace(statement, op=ops.If(op.fact, *lowered)), held)

    def _yield(self, values: Sequence[Value], held: Sequence[Held | Format]) -> tuple[list[Value], list[Dim]]:
        """The results and further witnesses of a block. A format stands for a new pattern in that format."""
        results, witnesses = list[Value](), list[Dim]()
        for value, how in zip(values, held, strict=True):
            if isinstance(how, Format):
                arrays, lengths = self.export(self.converted(value, how))
                results += arrays
                witnesses += lengths
            else:
                results += self._give([value], [how])
        return results, witnesses

    def _receive(self, statement: Statement, held: Sequence[Held | Format]) -> None:
        """Writes a statement with the results that `_yield` gives it."""
        results, binds = list[Value](), list(statement.binds)
        for result, how in zip(statement.results, held, strict=True):
            if isinstance(how, Format):
                new = self.declare(how, tensor(result), result.name, binds)
                results += [*new.indices, self._bind(result, new)]
            else:
                results.append(self._bind(result, how))
        self.emitter.statements.append(replace(statement, results=tuple(results), binds=tuple(binds)))

    def _either(self, mixed: SparseError, held: Held | Format, value: Value) -> Held | Format:
        joined = None if isinstance(held, Format) else self._join(held, value)
        if joined is not None and not self._is_local(joined):
            return joined
        found = self._held(value)
        if Plain.DENSE in (held, found):
            raise mixed
        first = found if held is Plain.ZERO else held
        assert not isinstance(first, Plain)
        return first if isinstance(first, Format) else first.format

    def _grouped(self, statement: Statement) -> None:
        op = statement.op
        assert isinstance(op, ops.Grouped)
        with self.emitter.block() as statements:
            self._enter(op.body, [Plain.DENSE] * len(op.body.parameters))
        ends = (*statement.operands, *op.body.results)
        self.known.refuse_filled(ends)
        if not all(map(self.known.is_dense, ends)):
            raise faults.unsupported(statement)
        body = replace(op.body, statements=tuple(statements))
        self.emitter.statements.append(replace(statement, op=replace(op, body=body)))

    def _if_unused(self, result: Value, patterns: Sequence[Pattern | None]) -> Pattern | None:
        """A recursive derivative gives every cotangent. One that nothing reads may as well be sampled."""
        fitting = (each for each in patterns if each and each.shape == tensor(result).shape)
        return None if result in self.used else next(fitting, None)

    def _call(self, statement: Statement, op: ops.Call) -> None:
        self.known.refuse_filled(statement.operands)
        stored = [self.known.sparse.get(operand) for operand in statement.operands]
        patterns = [sparse.pattern if sparse else None for sparse in stored]
        signature: list[Passed | None] = []
        operands, arguments = list[Value](), list(op.arguments)
        for place, (operand, sparse) in enumerate(zip(statement.operands, stored, strict=True)):
            if not sparse:
                signature.append(None)
                operands.append(operand)
                continue
            pos = next((tensor(array).dtype for array in sparse.pattern.indices), DType.I64)
            signature.append(Passed(sparse.pattern.format, owner := patterns.index(sparse.pattern), pos))
            arrays, lengths = self.export(sparse, pos) if owner == place else ([sparse.values], [])
            operands += arrays
            arguments += lengths
        wanted = [self._wanted(x) or self._if_unused(x, patterns) for x in statement.results]
        sampled = tuple(
            next(
                (place for place, each in enumerate(patterns) if like and each and _covers(each, like)), None
            )
            for like in wanted
        )
        version = self.program.version(op.function, tuple(signature), sampled)
        held = [patterns[each] or Plain.DENSE if isinstance(each, int) else each for each in version.results]
        call = ops.Call(version.name, tuple(arguments))
        self._receive(replace(statement, op=call, operands=tuple(operands)), held)


def _covers(pattern: Pattern, part: Pattern) -> bool:
    """A union is inside whatever holds both its halves."""
    return part.inside(pattern) or (len(part.holds) > 1 and all(_covers(pattern, x) for x in part.holds))
