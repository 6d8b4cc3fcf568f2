"""Forward mode: beside each statement go those that compute the tangents of its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kina_ad.derivatives.activity import sources, varied
from kina_ad.derivatives.backward import apply_rule
from kina_ad.derivatives.recomputation import is_control
from kina_ad.derivatives.rules import tangent
from kina_ad.derivatives.setting import Setting, names_of
from kina_ad.derivatives.terms import Writer, is_float, values
from kina_ad.marks import Ruled
from kina_ad.replay import Copier
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Statement, Value
from kina_types.core.parallel import sequential


class Tangents:
    """Writes statements with their tangents. A value that has no entry has a tangent of zero."""

    def __init__(self, setting: Setting, writer: Writer, inputs: Mapping[Value, Value]) -> None:
        self._setting = setting
        self.writer = writer
        self._known = {value: writer.term(each) for value, each in inputs.items()}

    def of(self, primals: Sequence[Value]) -> tuple[Value, ...]:
        return values([self._known.get(each) or self.writer.zeros(each) for each in primals])

    def _define(self, primals: Sequence[Value]) -> tuple[Value, ...]:
        self._known.update((each, self.writer.fresh(each)) for each in primals)
        return self.of(primals)

    def record(self, statement: Statement) -> None:
        writer, level = self.writer, self._setting.level
        writer.span = statement.span
        if is_control(statement):
            active = varied(statement, level, self._known)
            places = [place for place, each in enumerate(statement.results) if each in active]
            writer.add(self._control(statement, places) if places else statement)
        elif self._known.keys().isdisjoint(sources(statement, level)) or not any(
            map(is_float, statement.results)
        ):
            writer.add(statement)
        elif isinstance(statement.op, ops.Call):
            self._call(statement, statement.op)
        elif isinstance(statement.op, Ruled):
            self._ruled(statement, statement.op)
        else:
            writer.add(statement)
            if found := tangent(writer, statement, list(map(self._known.get, statement.operands))):
                self._known[statement.results[0]] = found

    def block(self, block: Block, inputs: Sequence[Value], outputs: Sequence[Value]) -> Block:
        """The block, also taking the tangents of some of its parameters and giving those of some results."""
        parameters = (*block.parameters, *self._define(inputs))
        with self.writer.block() as statements:
            for statement in block.statements:
                self.record(statement)
            results = (*block.results, *self.of(outputs))
        return Block(parameters, tuple(statements), results, block.witnesses)

    def _control(self, statement: Statement, places: Sequence[int]) -> Statement:
        def chosen(among: Sequence[Value]) -> list[Value]:
            return [among[place] for place in places]

        op, operands = statement.op, statement.operands
        if isinstance(op, ops.If):
            op = ops.If(
                op.fact, *(self.block(side, (), chosen(side.results)) for side in (op.then, op.otherwise))
            )
        elif isinstance(op, ops.Grouped):
            varying = [place for place, each in enumerate(operands[1:]) if each in self._known]
            operands += self.of([operands[1 + place] for place in varying])
            op = replace(
                op,
                takes=(*op.takes, *(op.takes[place] for place in varying)),
                gives=(*op.gives, *(op.gives[place] for place in places)),
                body=self.block(
                    op.body, [op.body.parameters[place] for place in varying], chosen(op.body.results)
                ),
            )
        else:
            assert isinstance(op, ops.For | ops.While)
            op = sequential(op) if isinstance(op, ops.Parallel) else op
            operands += self.of(chosen(operands))
            op = replace(op, body=self.block(op.body, chosen(op.body.parameters), chosen(op.body.results)))
        if isinstance(op, ops.While):
            unused = values([self.writer.fresh(each) for each in chosen(op.condition.parameters)])
            op = replace(op, condition=replace(op.condition, parameters=op.condition.parameters + unused))
        results = statement.results + self._define(chosen(statement.results))
        return replace(statement, op=op, operands=operands, results=results)

    def _call(self, statement: Statement, op: ops.Call) -> None:
        setting = self._setting
        name = setting.library.version(statement, "jvp", setting.level, lambda f: _with_tangents(setting, f))
        operands = statement.operands + self.of(_floats(statement.operands))
        results = statement.results + self._define(_floats(statement.results))
        self.writer.add(replace(statement, op=replace(op, function=name), operands=operands, results=results))

    def _ruled(self, statement: Statement, op: Ruled) -> None:
        writer, known = self.writer, self._known
        inputs, outputs = (
            statement.operands[: op.count],
            statement.operands[op.count :][: len(statement.results)],
        )
        if not known.keys().isdisjoint(outputs):
            again, outputs = self._setting.by_captures(writer, statement)
            for each in again:
                self.record(each)
        writer.add(statement)
        for result, output in zip(statement.results, outputs, strict=True):
            if output in known:
                known[result] = known[output]
        if not known.keys().isdisjoint(inputs):
            seeds = list(map(writer.term, self.of(inputs)))
            given = apply_rule(self._setting, writer, statement, seeds, reverse=False)
            for result, term in zip(statement.results, given, strict=True):
                known[result] = known[result] + term if result in known else term


def _floats(among: Sequence[Value]) -> list[Value]:
    return list(filter(is_float, among))


def _with_tangents(setting: Setting, function: Function) -> Function:
    writer = Writer(names_of(function), function.span)
    body = Copier(writer.names).block(function.body)
    body = Tangents(setting.inside(function), writer, {}).block(
        body, _floats(body.parameters), _floats(body.results)
    )
    floats = (each.type for each in _floats([Value("", type_) for type_ in function.result_types]))
    return replace(function, body=body, result_types=(*function.result_types, *floats))
