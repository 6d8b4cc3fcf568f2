"""Stages a `Grouped`, and makes plain what its body does: which tensors it reads one group's part of, and
whether it keeps its rows apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from kina_ad import errors
from kina_ad.batching.state import only_accumulates, stride
from kina_ad.batching.variation import everything, own_dims, promised_dims
from kina_ad.derivatives.recomputation import defined_by, gives_facts, rewired, with_blocks
from kina_ad.derivatives.terms import ONE, ZERO, Term, Writer, tensor_type
from kina_ad.machine import Computation
from kina_ad.marks import Argument, Ruled
from kina_ad.regions import Context
from kina_ad.replay import free_dims
from kina_ad.residual import Perform
from kina_ad.values import Environment, Outcome, Signature, Static, combine, tensor
from kina_smt import Dim
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.facts import at_least, in_range
from kina_types.core.ir import Block, Statement, Value
from kina_types.core.substitute import free_variables, size
from kina_types.core.types import DType, TensorType, Type
from kina_types.core.walk import blocks_of

_MOVES = (ops.Transpose, ops.Broadcast, ops.Slice, ops.Concat, ops.Update, ops.Gather, ops.Scatter, ops.Pick)
_SUMS = (ops.Map, ops.Reduce, ops.Contract)


def grouped(
    context: Context,
    evaluate: Callable[[Block, Environment], Computation[Outcome]],
    statement: Statement,
    environment: Environment,
    span: Span | None,
) -> Computation[Outcome]:
    """E-Grouped. `evaluate` stages a block whose parameters are in the environment."""
    op, outer = statement.op, context.region
    assert isinstance(op, ops.Grouped)
    index, count = outer.names.fresh(op.index), outer.names.fresh(op.count)
    groups = environment.substitution.dim(op.groups)
    inside = environment.extend(
        {op.index: Dim.var(index), op.count: Dim.var(count)}, in_range(Dim.var(op.index), ZERO, op.groups)
    )
    parameters, results = (
        tuple([Value(each.name, inside.substitution.type(each.type)) for each in declared])
        for declared in (op.body.parameters, statement.results)
    )
    inside.values.update(zip(op.body.parameters, parameters, strict=True))
    region = outer.inner(in_range(Dim.var(index), ZERO, groups), repeats=True)
    signature = Signature(tuple([inside.substitution.type(each.type) for each in op.body.results]))
    _, statements, outcome = yield from context.within(region, evaluate(op.body, inside), signature, span)
    if region.leaving:
        raise _changes_state("it may leave a `handle` early", "put the `handle` inside the expert")

    writer = Writer(outer.names, span)
    body = Block(parameters, statements, tuple(map(tensor, outcome.values)))
    op = replace(op, index=index, count=count, groups=groups, body=body)
    state = _State(writer, op)
    for cell, entered in region.entered.items():
        stages = [outer.load(cell), entered, region.contents[cell]]
        outer.store(cell, combine(cell.type, stages, partial(state.leaf, cell.name)))
    op = state.finished()
    op = replace(op, separable=op.separable or _keeps_rows_apart(op))
    op, parts = _Parts(writer, op).extracted(context.proves(at_least(groups, 1), region=outer))
    operands = (*(tensor(environment.values[each]) for each in statement.operands), *parts)
    whole = Statement(op, operands, (*results, *state.totals.values()), span)
    for each in (*writer.statements, whole, *state.closing):
        yield Perform(each)
    return Outcome(results)


def _changes_state(why: str, help: str) -> errors.Refusal:
    return errors.Refusal(
        "K5550", "an expert cannot do this, since each must run apart from the others", why, help
    )


class _State:
    """The outer `var`s that a body uses. It may read one, add to one, or step a counter as `Random` does."""

    def __init__(self, writer: Writer, op: ops.Grouped) -> None:
        self._writer, self._op = writer, op
        self._opening: list[Statement] = []
        self._starts: dict[Value, Value] = {}
        # For what a group adds to a `var`, the sum over the groups.
        self.totals: dict[Value, Value] = {}
        self.closing: list[Statement] = []

    def leaf(self, name: str, type_: Type, before: Static, first: Static, last: Static) -> Static:
        """What a tensor or function is afterwards, given what it is before and at each end of the body."""
        if isinstance(type_, TensorType):
            if after := self._after(self._writer.term(tensor(before)), tensor(first), tensor(last)):
                return after.value
        elif last is first:
            return before
        help = f"an expert may read `{name}`, or add to it with `+=`, but not both"
        raise _changes_state(f"it assigns to `{name}`", help)

    def _after(self, before: Term, first: Value, last: Value) -> Term | None:
        writer, op = self._writer, self._op
        if last is first:
            self._starts[first] = before.value
            return before
        if only_accumulates(replace(op.body, results=(*op.body.results, last)), first, last):
            with writer.block() as opening:
                self._starts[first] = writer.zeros(first).value
            self.totals[last] = Value(last.name, last.type)
            with writer.block() as closing:
                after = before + writer.term(self.totals[last])
            self.closing += closing
        elif (step := stride(op.body, first, last)) is not None and not step.variables & {op.index, op.count}:
            with writer.block() as opening:
                earlier = writer.emit(ops.Size(step * Dim.var(op.index)), [], DType.I64, ())
                self._starts[first] = (before + earlier).value
            after = before + writer.emit(ops.Size(step * op.groups), [], DType.I64, ())
        else:
            return None
        self._opening += opening
        return after

    def finished(self) -> ops.Grouped:
        op = self._op
        statements = (*self._opening, *(rewired(each, self._starts) for each in op.body.statements))
        results = tuple([self._starts.get(each, each) for each in (*op.body.results, *self.totals)])
        shares: list[ops.Share] = ["total"] * len(self.totals)
        return replace(op, gives=(*op.gives, *shares), body=Block(op.body.parameters, statements, results))


class _Parts:
    """Turns each read of the group's own part of an outer tensor, as in `up[e]`, into a parameter.

    What all groups would compute alike is written to `writer` first, so `weights[layer][e]` is such a read.
    """

    def __init__(self, writer: Writer, op: ops.Grouped) -> None:
        self._writer, self._op = writer, op
        self._parameters: dict[Value, Value] = {}
        self._stacks: dict[object, Value] = {}
        # The tensors whose every element is the group's index.
        self._indices: set[Value] = set()
        every = list(everything(op.body.statements))
        blocks = [op.body, *(block for each in every for block in blocks_of(each.op))]
        self._own = {*defined_by(every), *(value for block in blocks for value in block.parameters)}

    def extracted(self, has_groups: bool) -> tuple[ops.Grouped, list[Value]]:
        op, kept = self._op, []
        # An operation may be in bounds only because there is a group, or of what an earlier one found out.
        learned = not has_groups
        for statement in op.body.statements:
            learned |= gives_facts(statement)
            if not learned and self._is_shared(statement):
                self._writer.add(statement)
                self._own.difference_update(statement.results)
            else:
                kept.append(self._rewritten(statement))
        body = Block((*op.body.parameters, *self._parameters.values()), tuple(kept), op.body.results)
        shares: list[ops.Share] = ["group"] * len(self._parameters)
        return replace(op, takes=(*op.takes, *shares), body=body), list(self._parameters)

    def _is_shared(self, statement: Statement) -> bool:
        op = statement.op
        plain = isinstance(op, (*_MOVES, *_SUMS, ops.Reshape, ops.Constant)) and not isinstance(op, Argument)
        return (
            plain
            and self._own.isdisjoint(statement.operands)
            and free_dims(Block((), (statement,), ())).isdisjoint((self._op.index, self._op.count))
        )

    def _looked_up(self, statement: Statement) -> Statement | None:
        """A `Gather` from an outer tensor at the group's own position, as one from the group's part of it."""
        op, (table, *indices) = statement.op, statement.operands
        assert isinstance(op, ops.Gather)
        whole = self._writer.term(table)
        by_axis = dict(zip((n for n, axis in enumerate(op.axes) if axis is None), indices, strict=True))
        own = (
            n for n, each in by_axis.items() if each in self._indices and whole.shape[n] == self._op.groups
        )
        if table in self._own or (axis := next(own, None)) is None:
            return None
        del by_axis[axis]
        others = [n for n in range(len(whole.shape)) if n != axis]
        axes = tuple(op.axes[n] for n in others)
        if not by_axis and list(axes) != sorted(axis for axis in axes if axis is not None):
            return None
        part = self._parameter((table, axis), lambda: whole.transpose([axis, *others]) if axis else whole)
        rest = ops.Gather(axes) if by_axis else ops.Broadcast(axes)
        return replace(statement, op=rest, operands=(part, *by_axis.values()))

    def _rewritten(self, statement: Statement) -> Statement:
        op, operands = statement.op, statement.operands
        if op == ops.Size(Dim.var(self._op.index)) or (
            isinstance(op, ops.Broadcast) and operands[0] in self._indices
        ):
            self._indices.update(statement.results)
        if isinstance(op, ops.Gather) and (found := self._looked_up(statement)):
            return found
        if (
            op == ops.Pick(Dim.var(self._op.index))
            and self._own.isdisjoint(operands)
            and self._op.groups.constant == len(operands)
        ):
            parameter = self._parameter(
                operands, lambda: self._stacked(operands, tensor_type(statement.results[0]))
            )
            return replace(statement, op=ops.Reshape(), operands=(parameter,))

        def block(inner: Block) -> Block:
            return replace(inner, statements=tuple(map(self._rewritten, inner.statements)))

        return with_blocks(statement, block)

    def _stacked(self, items: Sequence[Value], item: TensorType) -> Term:
        rows = [self._writer.term(each).reshape([ONE, *item.dims]) for each in items]
        return self._writer.emit(ops.Concat(0), rows, item.element, [self._op.groups, *item.dims])

    def _parameter(self, key: object, stack: Callable[[], Term]) -> Value:
        if key not in self._stacks:
            whole = self._stacks[key] = stack().value
            type_ = tensor_type(whole)
            self._parameters[whole] = Value(whole.name, TensorType(type_.element, type_.shape[1:]))
        return self._parameters[self._stacks[key]]


def _keeps_rows_apart(op: ops.Grouped) -> bool:
    """Whether each row's results are a function of that row alone.

    The number of rows is a name that nothing else equals, so the types show where the rows are. They are kept
    apart if every operation carries that axis along, and none looks along it or at its length.
    """
    rows = Dim.var(op.count)

    def axes(values: Iterable[Value]) -> list[int | None]:
        shapes = (tensor_type(each).dims for each in values)
        return [shape.index(rows) if rows in shape else None for shape in shapes]

    def is_plain(value: Value) -> bool:
        type_ = tensor_type(value)
        others = [extent for extent in type_.dims if extent != rows]
        return len(others) >= len(type_.dims) - 1 and op.count not in free_variables(type_.element, *others)

    def keeps(statement: Statement) -> bool:
        own, witnesses = statement.op, (dim for each in blocks_of(statement.op) for dim in each.witnesses)
        mentioned = own_dims(statement) | promised_dims(statement) | free_variables(*witnesses)
        if op.count in mentioned or not all(map(is_plain, statement.results)):
            return False
        before, after = axes(statement.operands), axes(statement.results)
        if isinstance(own, Ruled):
            # The rule of a weight would see the sum over whichever rows it was given.
            return None not in before[: own.count]
        if isinstance(own, ops.Print | ops.Call):
            return False
        if isinstance(own, ops.If | ops.For | ops.While | ops.Broadcast):
            return True
        if all(axis is None for axis in before):
            return all(axis is None for axis in after)
        if not after or None in after:
            return False
        match own:
            case ops.Reshape():
                source, result = (
                    tensor_type(each).dims for each in (*statement.operands, *statement.results)
                )
                return size(source[: before[0]]) == size(result[: after[0]])
            case ops.Cumulate(axis) | ops.Sort(axis) | ops.Windows(axis):
                return axis != before[0]
            case _:
                return isinstance(own, (*_MOVES, *_SUMS, ops.AsIndex))

    return set(op.gives) == {"row"} and all(map(keeps, everything(op.body.statements)))
