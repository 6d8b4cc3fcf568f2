"""Batches blocks: chooses the rule for each statement, and has those for checks, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kina_ad.batching import axes, tensors
from kina_ad.batching.axes import INTEGER, TRUTH, ZERO, type_of
from kina_ad.batching.batch import Batch, closed, like
from kina_ad.batching.variation import everything, mentioned_dims, own_dims
from kina_ad.bounds import bounded
from kina_ad.machine import Computation, descend
from kina_ad.marks import Ruled
from kina_ad.replay import Copier
from kina_ad.residual import Perform, emit
from kina_smt import Compare, Dim, Fact, Not
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.facts import at_least
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.types import Index, TensorType
from kina_types.core.walk import blocks_of, free_values

# These cannot fail, cost little, and pass a zero cotangent on as zero whatever their operands are.
_HARMLESS = (
    *(ops.Constant, ops.Iota, ops.Size, ops.Map),
    *(ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Concat),
)


def run(
    batch: Batch, block: Block, targets: Sequence[Value], span: Span | None
) -> Computation[Sequence[Value]]:
    """Performs a block whose parameters are known, and gives its results in the form of `targets`."""
    if not batch.variation.is_ragged(block):
        for statement in block.statements:
            yield from descend(bounded(statement.communicates, _statement(batch, statement)))
        return (yield from batch.supply(block.results, targets, span))
    body = Block((), block.statements, block.results)
    results = yield from batch.one_by_one(body, list(map(batch.one, targets)), span)
    for place, target in enumerate(targets):
        if target not in batch.variation:
            results[place] = yield from axes.example(results[place], ZERO, span)
    return results


def _statement(batch: Batch, statement: Statement) -> Computation[None]:
    op, variation = statement.op, batch.variation
    if statement.promises and variation.among(mentioned_dims([statement])) and blocks_of(op):
        yield from _one_by_one(batch, statement)
    elif blocks_of(op) or variation.among((*statement.operands, *statement.results, *own_dims(statement))):
        rule = _ruled if isinstance(op, Ruled) else RULES[ops.Map if isinstance(op, ops.Map) else type(op)]
        yield from rule(batch, statement)
    else:
        yield Perform(batch.copier.statement(statement))


def _one_by_one(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Loop, for one statement."""
    span, count = statement.span, len(statement.results)
    sizes = [
        Statement(ops.Size(Dim.var(name)), (), (Value(name, INTEGER),), span) for name in statement.binds
    ]
    outputs = (*statement.results, *(size.results[0] for size in sizes))
    block = Block((), (statement, *sizes), outputs)
    stacked = yield from batch.one_by_one(block, list(map(batch.one, outputs)), span)
    for result, whole in zip(statement.results, stacked[:count], strict=True):
        varies = result in batch.variation
        batch.copier.values[result] = whole if varies else (yield from axes.example(whole, ZERO, span))
    for name, vector in zip(statement.binds, stacked[count:], strict=True):
        yield from batch.measure(name, vector, span)
    yield from batch.assume(statement.promises, span)


def _tensor(batch: Batch, statement: Statement) -> Computation[None]:
    if not batch.variation.among(own_dims(statement)):
        return tensors.shift(batch, statement)
    return (tensors.lookup if isinstance(statement.op, ops.Slice | ops.Update) else _one_by_one)(
        batch, statement
    )


def _convert(batch: Batch, statement: Statement) -> Computation[None]:
    """A format fits one rank only, and a dense tensor any."""
    return (tensors.shift if statement.op == ops.Convert(None) else _one_by_one)(batch, statement)


def _measure(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Measure."""
    (vector,), span = batch.copier.use(statement.operands), statement.span
    if not isinstance(type_of(vector).element, Index):
        least = yield from axes.blank(INTEGER, batch.size, span)
        vector = yield from emit(ops.Map("maximum"), [vector, least], type_of(least), span)
    yield from batch.measure(statement.binds[0], vector, span)
    yield from batch.assume(statement.promises, span)


def _require(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Require."""
    assert isinstance(statement.op, ops.Require)
    if statement.op.fact is not None:
        yield from _one_by_one(batch, statement)
        yield from batch.assume([statement.op.fact], statement.span)
        return
    operands = batch.copier.use(statement.operands)
    always = yield from emit(ops.Reduce("all", (0,), False), operands, TRUTH, statement.span)
    yield Perform(replace(statement, operands=(always,)))


def _nested(batch: Batch, block: Block, targets: Sequence[Value], span: Span | None) -> Computation[Block]:
    """A block that all the examples run together."""
    inner = batch.inner()
    made = yield from closed(run(inner, block, targets, span), inner.declare(block.parameters))
    return replace(made, witnesses=tuple(map(batch.copier.dims.dim, block.witnesses)))


def _if(batch: Batch, statement: Statement) -> Computation[None]:
    op, span, copier = statement.op, statement.span, batch.copier
    assert isinstance(op, ops.If)
    if batch.variation.among(statement.binds):
        yield from _one_by_one(batch, statement)
    elif not batch.variation.among((*statement.operands, *own_dims(statement))):
        # B-Together. The types of its results may have the dimensions that it binds.
        then = yield from _nested(batch, op.then, statement.results, span)
        otherwise = yield from _nested(batch, op.otherwise, statement.results, span)
        same = ops.If(op.fact and copier.dims.fact(op.fact), then, otherwise)
        binds = tuple(map(copier.bind, statement.binds))
        promises = tuple(map(copier.dims.fact, statement.promises))
        operands = copier.use(statement.operands)
        yield Perform(Statement(same, operands, batch.declare(statement.results), span, binds, promises))
    elif statement.promises:
        yield from _one_by_one(batch, statement)
    elif all(map(_is_harmless, everything([statement]))):
        yield from _select(batch, statement, op)
    else:
        yield from _split(batch, statement, op)


def _is_harmless(statement: Statement) -> bool:
    match statement.op:
        case ops.If(fact):
            return fact is None and not statement.binds
        case ops.Reduce(kind):
            return kind in ("sum", "any", "all")
        case op:
            return isinstance(op, _HARMLESS)


def _select(batch: Batch, statement: Statement, op: ops.If) -> Computation[None]:
    """B-Select: every example runs both sides."""
    span, (mask,) = statement.span, batch.copier.use(statement.operands)
    then = yield from run(batch.inner(), op.then, statement.results, span)
    otherwise = yield from run(batch.inner(), op.otherwise, statement.results, span)
    for result, *sides in zip(batch.declare(statement.results), then, otherwise, strict=True):
        chosen = yield from axes.along(mask, 0, type_of(result), span)
        yield Perform(Statement(ops.Map("select"), (chosen, *sides), (result,), span))


def _split(batch: Batch, statement: Statement, op: ops.If) -> Computation[None]:
    """B-Split: each side runs on the examples that take it."""
    span, results, fact = statement.span, statement.results, op.fact
    mask = (yield from batch.truths(fact, span)) if fact else batch.copier.use(statement.operands)[0]
    buffers = []
    for result, kept in zip(results, op.otherwise.results, strict=True):
        type_ = batch.one(result)
        if op.otherwise.statements:
            buffers.append((yield from axes.blank(type_, batch.size, span)))
        else:
            wide = TensorType(type_.dtype, (batch.size, *type_.shape))
            buffers.append(
                (yield from emit(ops.Reshape(), [(yield from batch.every(kept, span))], wide, span))
            )
    filled = yield from _side(batch, mask, fact, op.then, results, buffers, span)
    if op.otherwise.statements:
        rest = yield from emit(ops.Map("not"), [mask], type_of(mask), span)
        filled = yield from _side(batch, rest, fact and Not(fact), op.otherwise, results, filled, span)
    for result, buffer in zip(results, filled, strict=True):
        batch.copier.values[result] = yield from axes.narrow(buffer, batch.one(result), span)


def _side(
    batch: Batch,
    mask: Value,
    fact: Fact | None,
    block: Block,
    targets: Sequence[Value],
    buffers: Sequence[Value],
    span: Span | None,
) -> Computation[Sequence[Value]]:
    """The buffers, with the block's results for the examples of the mask."""
    name = batch.names.fresh("taken")
    count = Dim.var(name)
    chosen = Value(name, TensorType(Index(batch.size), (count,)))
    yield Perform(
        Statement(ops.Positions(), (mask,), (chosen,), span, (name,), (Compare("<=", count, batch.size),))
    )

    def body() -> Computation[Sequence[Value]]:
        choose = partial(axes.pick, chosen=chosen, span=span)
        part = yield from batch.part(count, block, fact.variables if fact else (), choose, span)
        yield from part.assume([fact] if fact else [], span)
        passed = []
        for buffer, result in zip(buffers, (yield from run(part, block, targets, span)), strict=True):
            passed.append((yield from axes.put(buffer, chosen, result, span)))
        return passed

    return (yield from unless_empty(count, body(), buffers, span))


def unless_empty(
    size: Dim, body: Computation[Sequence[Value]], otherwise: Sequence[Value], span: Span | None
) -> Computation[Sequence[Value]]:
    """With no examples nothing may fail, and there is no first one."""
    op = ops.If(at_least(size, 1), (yield from closed(body)), Block((), (), tuple(otherwise)))
    results = like(otherwise)
    yield Perform(Statement(op, (), results, span))
    return results


def _for(batch: Batch, statement: Statement) -> Computation[None]:
    op, span, copier = statement.op, statement.span, batch.copier
    assert isinstance(op, ops.For)
    if batch.variation.among(op.start.variables):
        yield from _one_by_one(batch, statement)
        return
    start, stop, body = copier.dims.dim(op.start), copier.dims.dim(op.stop), op.body
    if batch.variation.among(op.stop.variables):
        # B-For: as many passes as the longest needs.
        stops = yield from batch.vector(op.stop, span)
        longest = yield from emit(ops.Reduce("max", (0,), False), [stops], INTEGER, span)
        name = batch.names.fresh("longest")
        yield Perform(Statement(ops.Measure(), (longest,), (), span, (name,)))
        stop, inside = Dim.var(name), Compare("<", Dim.var(op.index), op.stop)
        skipping = ops.If(inside, replace(body, parameters=()), Block((), (), body.parameters))
        body = _only(batch, body.parameters, Statement(skipping, (), like(statement.results), span))
    operands = yield from batch.supply(statement.operands, statement.results, span)
    index = copier.bind(op.index)
    loop = ops.For(index, start, stop, (yield from _nested(batch, body, statement.results, span)))
    yield Perform(Statement(loop, operands, batch.declare(statement.results), span))


def _only(batch: Batch, parameters: Sequence[Value], statement: Statement) -> Block:
    """The body of a loop that is one new statement."""
    batch.variation.spread([statement])
    return Block(tuple(parameters), (statement,), statement.results)


def _while(batch: Batch, statement: Statement) -> Computation[None]:
    op, span = statement.op, statement.span
    assert isinstance(op, ops.While)
    operands = yield from batch.supply(statement.operands, statement.results, span)
    if not batch.variation.among(op.condition.results):
        condition = yield from _nested(batch, op.condition, op.condition.results, span)
        loop = ops.While(condition, (yield from _nested(batch, op.body, statement.results, span)))
        yield Perform(Statement(loop, operands, batch.declare(statement.results), span))
        return
    # B-While: passes go on while any example wants one, and change only those.
    batch.copier.values.update(zip(op.condition.parameters, operands, strict=True))
    first = yield from run(batch.inner(), op.condition, op.condition.results, span)
    again = Copier(batch.names, dict(zip(op.condition.parameters, op.body.results, strict=True)))
    test = again.block(replace(op.condition, parameters=()))
    flag, last = Value("again", TRUTH), Value("again", TRUTH)
    batch.variation.add([flag, last])
    parameters, results = (flag, *op.body.parameters), (last, *statement.results)
    step = Block((), (*op.body.statements, *test.statements), (*test.results, *op.body.results))
    skipping = Statement(ops.If(None, step, Block((), (), parameters)), (flag,), like(results), span)
    body = yield from _nested(batch, _only(batch, parameters, skipping), results, span)
    tested, wanted = like(body.parameters), Value("", TRUTH)
    condition = Block(
        tested, (Statement(ops.Reduce("any", (0,), False), tested[:1], (wanted,), span),), (wanted,)
    )
    yield Perform(Statement(ops.While(condition, body), (*first, *operands), batch.declare(results), span))


def _grouped(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Grouped: where rows are kept apart and nothing else varies, the examples' rows are one set."""
    op, span, variation = statement.op, statement.span, batch.variation
    assert isinstance(op, ops.Grouped)
    shares = dict(enumerate(("row", *op.takes)))
    others = [each for place, each in enumerate(statement.operands) if shares[place] != "row"]
    if variation.among((*others, *free_values(op.body), *mentioned_dims([statement]))):
        yield from _one_by_one(batch, statement)
    elif not variation.among(statement.operands):
        yield Perform(batch.copier.statement(statement))
    elif op.separable and set(op.gives) == {"row"}:
        operands = list(batch.copier.use(statement.operands))
        for place, each in enumerate(statement.operands):
            if shares[place] == "row":
                operands[place] = yield from batch.every(each, span)
        yield Perform(Statement(batch.copier.op(op), tuple(operands), batch.declare(statement.results), span))
    else:
        yield from _one_by_one(batch, statement)


def _ruled(batch: Batch, statement: Statement) -> Computation[None]:
    """B-Rule: a custom rule is batched with its function."""
    op, span = statement.op, statement.span
    assert isinstance(op, Ruled)
    copier, own = Copier(batch.names), op.count + len(statement.results)
    rule = copier.block(op.rule)
    captured = zip(rule.parameters[own:], statement.operands[own:], strict=False)
    shared = [parameter for parameter, operand in captured if operand not in batch.variation]
    batch.variation.add(parameter for parameter in rule.parameters if parameter not in shared)
    batch.variation.spread(rule.statements)
    targets = rule.parameters[: op.count] if op.reverse else rule.parameters[op.count : own]
    operands = yield from batch.supply(statement.operands, rule.parameters[: len(statement.operands)], span)
    wider = replace(op, rule=(yield from _nested(batch, rule, targets, span)))
    yield Perform(Statement(wider, operands, batch.declare(statement.results), span))


RULES: Mapping[type, Callable[[Batch, Statement], Computation[None]]] = {
    **dict.fromkeys(tensors.SHIFTS, _tensor),
    ops.Contract: tensors.contract,
    ops.Size: tensors.size,
    ops.Measure: _measure,
    ops.Require: _require,
    ops.If: _if,
    ops.For: _for,
    ops.Parallel: _for,
    ops.While: _while,
    ops.Grouped: _grouped,
    ops.Call: _one_by_one,
    ops.Stored: _one_by_one,
    ops.Convert: _convert,
}
