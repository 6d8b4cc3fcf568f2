"""The backward half of reverse mode: each statement passes the cotangents of its results to its operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from kina_ad import errors
from kina_ad.derivatives.activity import decides_passes, useful
from kina_ad.derivatives.cotangents import Cotangents, Sparse
from kina_ad.derivatives.grouped import Inputs
from kina_ad.derivatives.recomputation import (
    defined_by,
    fence,
    gives_facts,
    inputs_of,
    needed_for,
    rewired,
    with_cheap_values_inlined,
)
from kina_ad.derivatives.residuals import Tape
from kina_ad.derivatives.rules import cotangent
from kina_ad.derivatives.setting import Setting, names_of
from kina_ad.derivatives.terms import ONE, Term, Writer, is_float, tensor_type, values
from kina_ad.marks import Bracket, Ruled
from kina_ad.replay import Copier
from kina_smt import Compare, Dim
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Generic, Statement, Value
from kina_types.core.types import Index
from kina_types.core.walk import free_values, used_values


class Backward:
    """Goes backwards through the statements of one block of a tape, writing with the tape's writer."""

    def __init__(self, tape: Tape, forward: Sequence[Statement]) -> None:
        self._tape = tape
        self._writer = tape.writer
        self._forward = forward
        self._position = len(forward)
        self.cotangents = Cotangents(tape.writer)

    def add(self, value: Value, addend: Term | Sparse | None) -> None:
        if addend is not None and value in self._tape.active:
            self.cotangents.add(value, addend)

    def back_to(self, position: int) -> None:
        """Deals with every statement from `position` on. A checkpoint is dealt with whole, at its end."""
        while self._position > position:
            self._position -= 1
            statement = self._forward[self._position]
            self._writer.span = statement.span
            if isinstance(statement.op, Bracket):
                if not statement.op.opens:
                    self._checkpoint(statement.op)
            elif any(result in self.cotangents for result in statement.results):
                self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match op := statement.op:
            case ops.If():
                self._branch(statement, op)
            case ops.For():
                self._loop(statement, op)
            case ops.Grouped():
                self._grouped(statement, op)
            case ops.Call():
                self._call(statement, op)
            case Ruled():
                self._ruled(statement, op)
            case _ if not self.cotangents.pass_parts(statement):
                t = self.cotangents.take(statement.results[0])
                # From the last, so that the part of an assignment is read before its place is cleared.
                for place, operand in reversed(list(enumerate(statement.operands))):
                    if operand in self._tape.active:
                        self.add(operand, cotangent(statement, place, t))

    def _checkpoint(self, closing: Bracket) -> None:
        writer, end, opening = self._writer, self._position, Bracket(closing.tag, True)
        start = next((n for n in reversed(range(end)) if self._forward[n].op == opening), None)
        if start is None:
            return
        inside = self._forward[start:end]
        with writer.block() as backward:
            self.back_to(start)
        backward = with_cheap_values_inlined(writer, backward, (), defined_by(inside))
        # Types mention the dimensions that the first run found, so what found them is not run again.
        again = needed_for(
            inside,
            set(inputs_of(backward)),
            lambda each: not each.binds and not isinstance(each.op, ops.AsIndex),
        )
        copier = Copier(writer.names, {each: fence(writer, each) for each in inputs_of(again)})
        writer.add(*map(copier.statement, self._tape.setting.library.silent(again)))
        copies = {each: copier.values[each] for each in defined_by(again)}
        writer.add(*(rewired(each, copies) for each in backward))

    def _block(
        self,
        block: Block,
        seeds: Iterable[tuple[Value, Term]],
        wanted: Sequence[Value],
        read: Callable[[Term, Value], Term],
        checks: Sequence[Statement] = (),
    ) -> Block:
        """The backward version of a block, in its names.

        `read` gets a value out of the result that kept it.
        """
        tape, writer, span = self._tape, self._writer, self._writer.span
        inner = Backward(tape, block.statements)
        with writer.block() as backward:
            for value, seed in seeds:
                inner.add(value, seed)
            inner.back_to(0)
            writer.span = span
            results = values([inner.cotangents.take(value) for value in wanted])
        own = dict.fromkeys(block.parameters) | defined_by(block.statements)
        backward = with_cheap_values_inlined(writer, backward, results, own)

        needs = set(inputs_of(backward, results))
        again = set()
        for statement in reversed(block.statements):
            if gives_facts(statement) or any(x in needs and x not in tape.kept for x in statement.results):
                again.add(statement)
                needs.update(used_values(statement))

        def restore(defined: Sequence[Value]) -> None:
            for value in filter(needs.__contains__, defined):
                stored = read(writer.term(tape.kept[value]), value).value
                op = ops.AsIndex() if isinstance(tensor_type(value).element, Index) else ops.Reshape()
                restoring.append(Statement(op, (stored,), (value,), span))

        with writer.block() as restoring:
            restore(block.parameters)
            for statement in block.statements:
                if statement in again:
                    restoring += tape.setting.library.silent([statement])
                else:
                    restore(statement.results)
        return Block((), (*restoring, *checks, *backward), results)

    def _reached(self, statement: Statement) -> set[Value]:
        results = {each for each in statement.results if each in self.cotangents}
        return useful(statement, self._tape.setting.level, results) & self._tape.active

    def _branch(self, statement: Statement, op: ops.If) -> None:
        """Each side adds to the running cotangents of what it uses, so a slice costs only its own size."""
        writer, take = self._writer, self.cotangents.take
        reached = self._reached(statement)
        seeds = {place: take(each) for place, each in enumerate(statement.results) if each in self.cotangents}
        used = [each for each in inputs_of([statement]) if each in reached]
        running = [(each, take(each)) for each in used if each in self.cotangents]
        sides = []
        for side in (op.then, op.otherwise):
            given = [*running, *((side.results[place], seed) for place, seed in seeds.items())]
            checks = _same_sizes(writer, statement.binds, side.witnesses)
            block = self._block(side, given, used, lambda kept, value: kept, checks)
            sides.append(Copier(writer.names).block(block))
        results = [writer.fresh(each) for each in used]
        writer.add(Statement(ops.If(op.fact, *sides), statement.operands, values(results), statement.span))
        for each, result in zip(used, results, strict=True):
            self.add(each, result)

    def _loop(self, statement: Statement, op: ops.For) -> None:
        """Carries the cotangents of what the loop carried, and the running ones of what it captured."""
        writer, body = self._writer, op.body
        reached = self._reached(statement)
        places = [place for place, each in enumerate(body.parameters) if each in reached]
        captured = [each for each in free_values(body) if each in reached]

        def ends(carried: Sequence[Value]) -> list[Value]:
            return [*captured, *(carried[place] for place in places)]

        def row(buffer: Term, value: Value) -> Term:
            shape = tensor_type(value).dims
            where = buffer.along(0, Dim.var(op.index) - op.start)
            return buffer.through(ops.Slice(*where), [ONE, *shape]).reshape(shape)

        operands = values([self.cotangents.take(each) for each in ends(statement.results)])
        parameters, results = ([writer.fresh(each) for each in ends(statement.results)] for _ in range(2))
        block = self._block(
            body, zip(ends(body.results), parameters, strict=True), ends(body.parameters), row
        )
        index = writer.names.fresh("back")
        copier = Copier(writer.names, dims={op.index: op.start + op.stop - 1 - Dim.var(index)})
        loop = ops.For(index, op.start, op.stop, copier.block(replace(block, parameters=values(parameters))))
        writer.add(Statement(loop, operands, values(results), statement.span))
        for each, result in zip(ends(statement.operands), results, strict=True):
            self.add(each, result)

    def _grouped(self, statement: Statement, op: ops.Grouped) -> None:
        """The same groups again. The cotangent of what the body captured is a total, and the reverse."""
        writer, body, inputs = self._writer, op.body, Inputs(op)
        reached = self._reached(statement)
        seeds = []
        for result, part, share in zip(statement.results, body.results, op.gives, strict=True):
            if result in self.cotangents:
                seed = self.cotangents.take(result)
                seeds.append((part, seed if share == "total" else inputs.part(seed, part)))
        ends: list[tuple[Value, Value, ops.Share]] = [
            *zip(body.parameters, statement.operands[1:], op.takes, strict=True),
            *((each, each, "total") for each in free_values(body)),
        ]
        ends = [end for end in ends if end[0] in reached]
        block = self._block(body, seeds, [part for part, _, _ in ends], inputs.part)
        backward = replace(
            op,
            takes=tuple(inputs.takes),
            gives=tuple(share for _, _, share in ends),
            body=replace(block, parameters=tuple(inputs.parameters)),
        )
        results = [writer.fresh(whole) for _, whole, _ in ends]
        operands = (statement.operands[0], *inputs.operands)
        writer.add(Statement(Copier(writer.names).op(backward), operands, values(results), statement.span))
        for (_, whole, _), found in zip(ends, results, strict=True):
            self.add(whole, found)

    def _call(self, statement: Statement, op: ops.Call) -> None:
        setting, writer = self._tape.setting, self._writer
        name = setting.library.version(statement, "vjp", setting.level, lambda f: _pullback_of(setting, f))
        seeds = values([self.cotangents.take(each) for each in filter(is_float, statement.results)])
        floats = list(filter(is_float, statement.operands))
        results = [writer.fresh(each) for each in floats]
        call = ops.Call(name, (*op.arguments, *map(Dim.var, statement.binds)))
        writer.add(Statement(call, (*statement.operands, *seeds), values(results), statement.span))
        for each, result in zip(floats, results, strict=True):
            self.add(each, result)

    def _ruled(self, statement: Statement, op: Ruled) -> None:
        seeds = [self.cotangents.take(each) for each in statement.results]
        for result, seed in zip(statement.results, seeds, strict=True):
            if result in self._tape.direct:
                self.add(self._tape.direct[result], seed)
        inputs = statement.operands[: op.count]
        if not self._tape.active.isdisjoint(inputs):
            given = apply_rule(self._tape.setting, self._writer, statement, seeds, reverse=True)
            for each, term in zip(inputs, given, strict=True):
                self.add(each, term)


def apply_rule(
    setting: Setting, writer: Writer, ruled: Statement, seeds: Sequence[Term], reverse: bool
) -> list[Term]:
    """Runs a custom rule.

    One that was written for the other mode is linear in its seeds, and is transposed.
    """
    op = ruled.op
    assert isinstance(op, Ruled)
    known = (*ruled.operands[: op.count], *ruled.results, *ruled.operands[op.count + len(ruled.results) :])
    if op.reverse == reverse:
        linear = values(seeds)
    else:
        linear = values([writer.zeros(each) for each in op.rule.parameters[len(known) :]])
    copier = Copier(writer.names, dict(zip(op.rule.parameters, (*known, *linear), strict=True)))
    statements = list(map(copier.statement, op.rule.statements))
    results = copier.use(op.rule.results)
    if op.reverse == reverse:
        writer.add(*statements)
        return list(map(writer.term, results))
    block = Block(linear, tuple(statements), results)
    if decides_passes(block):
        given, wanted = ("custom_vjp", "custom_jvp") if op.reverse else ("custom_jvp", "custom_vjp")
        raise errors.Refusal(
            "K3740",
            f"this {given} rule cannot be used in the other mode",
            "how often its `while` runs depends on the derivative that it is given, so it is not linear",
            f"run a fixed number of passes with `for`, or write a {wanted} rule",
        ).at(ruled.span)
    return _pull_back(setting, writer, block, seeds)


def _pull_back(
    setting: Setting, writer: Writer, block: Block, seeds: Sequence[Term], checks: Sequence[Statement] = ()
) -> list[Term]:
    """Writes a block and then its backward pass, from the floats that it gives to those that it takes."""
    inputs = list(filter(is_float, block.parameters))
    tape = Tape(setting, writer, inputs)
    with writer.block() as forward:
        for statement in setting.library.silent(block.statements):
            tape.record(statement)
    writer.add(*forward, *checks)
    backward = Backward(tape, forward)
    for result, seed in zip(filter(is_float, block.results), seeds, strict=True):
        backward.add(result, seed)
    backward.back_to(0)
    return [backward.cotangents.take(each) for each in inputs]


def _pullback_of(setting: Setting, function: Function) -> Function:
    """From a call's operands and the cotangents of its results, to those of its operands.

    It runs the call again.
    """
    writer = Writer(names_of(function), function.span)
    body = Copier(writer.names).block(function.body)
    seeds = [writer.term(Value("seed", type_)) for type_ in function.result_types]
    seeds = [each for each in seeds if each.dtype.is_float]
    checks = _same_sizes(writer, function.binds, body.witnesses)
    results = values(_pull_back(setting.inside(function), writer, body, seeds, checks))
    return Function(
        function.name,
        (*function.generics, *map(Generic, function.binds)),
        (*function.facts, *function.promises),
        Block((*body.parameters, *values(seeds)), tuple(writer.statements), results),
        tuple(each.type for each in body.parameters if is_float(each)),
        span=function.span,
        mesh=function.mesh,
    )


def _same_sizes(writer: Writer, binds: Sequence[str], witnesses: Sequence[Dim]) -> list[Statement]:
    """A second run finds the sizes that the first did, which types alone do not show."""
    text = "the backward pass finds the sizes that the forward pass did"
    return [
        Statement(ops.Require(Compare("==", Dim.var(name), witness), text), (), (), writer.span)
        for name, witness in zip(binds, witnesses, strict=True)
    ]
