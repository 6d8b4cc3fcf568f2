"""Blocks and their statements: bindings, assignments, loops and `require`."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import assert_never

from kina_smt import Dim, Fact
from kina_syntax import ast
from kina_types.checker import (
    conditions,
    conversion,
    expressions,
    facts,
    indexing,
    integers,
    kernels,
    marks,
    masking,
    shapes,
    type_forms,
)
from kina_types.checker.codes import Code
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.selection import Position
from kina_types.checker.terms import (
    DISCARDED,
    FAILED,
    UNIT,
    Condition,
    Dimension,
    Expected,
    ListOf,
    Operand,
    Term,
    TupleOf,
    TypeName,
    Variable,
    is_integer,
    own_type,
    plural,
    scalar,
)
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import CellType, DType, ListType, TensorType, TupleType, Type


def block(scope: Scope, node: ast.Block, expected: Expected | None) -> Term:
    """A block has names of its own, but its statements and facts join the core block around it."""
    inner = scope.seeing(scope.names.items())
    for statement in node.statements[: len(node.statements) - (node.result is not None)]:
        _attempt(inner.at(statement.span), statement)
    for before, after in pairwise(node.statements):
        _warn_of_split(scope, before, after, after is node.statements[-1])
    return UNIT if node.result is None else expressions.elaborate(inner, node.result, expected)


def _warn_of_split(scope: Scope, before: ast.Statement, after: ast.Statement, is_last: bool) -> None:
    """A line that starts with a sign is a new statement, so a sum that is broken before one loses a part."""
    sign = after.span.text[:1]
    drops_before = isinstance(before, ast.ExprStatement) and not isinstance(before.value, ast.If | ast.Block)
    if sign in ("+", "-") and (drops_before or not is_last or sign == "+"):
        title = f"this `{sign}` starts a new statement, and does not continue the one before"
        scope.at(after.span).report(
            "warning", Code.SPLIT, title, help=f"to continue a line, end it with the `{sign}`"
        )


def _attempt(scope: Scope, statement: ast.Statement) -> None:
    scope.attempt(lambda: _statement(scope, statement))


def _statement(scope: Scope, node: ast.Statement) -> None:
    match node:
        case ast.Let():
            _let(scope, node)
        case ast.Assign():
            _assign(scope, node)
        case ast.For():
            _for(scope, node)
        case ast.Parallel():
            kernels.parallel(scope, node)
        case ast.While():
            _while(scope, node)
        case ast.Require():
            _require(scope, node)
        case ast.ExprStatement(value):
            expressions.elaborate(scope, value, DISCARDED)
        case _:
            assert_never(node)


# Bindings.


def _let(scope: Scope, node: ast.Let) -> None:
    if node.type is None:
        found = expressions.maybe(scope, node.value)
        declared = None
    else:
        found, declared = _annotated(scope, node, node.type)
    bind(scope, node.pattern, found, node.mutable, declared)


def _annotated(scope: Scope, node: ast.Let, annotation: ast.Expr) -> tuple[Operand, TypeName | None]:
    """The value of a `let` with a type. After an error, a stand-in of that type if there can be one."""
    subject = f"`{node.pattern.span.text}`"
    expected = scope.attempt(lambda: type_forms.expectation(scope, annotation, subject))
    result = None
    if expected is None:
        expressions.elaborate(scope, node.value)
    else:
        result = scope.attempt(lambda: expressions.checked(scope, node.value, expected))
    spellings = list(type_forms.run_time_names(annotation))
    if expected is None or result is None:
        scope.names.update(dict.fromkeys(spellings, FAILED))
        stand_in = Value("", expected.type) if expected and not expected.binds else FAILED
        return Operand(stand_in, node.value.span), TypeName(expected.type) if expected else None
    value, witnesses = result
    for spelling, witness in zip(spellings, witnesses, strict=True):
        scope.names[spelling] = Dimension(witness)
        _respell(scope, witness, spelling)
    sizes = Substitution(dict(zip(expected.binds, witnesses, strict=True)))
    type_ = sizes.type(expected.type)
    if isinstance(type_, TensorType) and value.type != type_ and not node.mutable:
        value = scope.emit(ops.Reshape(), (value,), type_)
    return Operand(value, node.value.span), TypeName(type_, marks.sized(expected.marks, sizes))


def bind(
    scope: Scope, pattern: ast.Pattern, found: Operand, mutable: bool = False, written: TypeName | None = None
) -> None:
    """Gives the names of a pattern their meanings. A `var` has the type that is `written`, if any."""
    match pattern:
        case ast.NamePattern(name):
            term: Term | None = found.term
            if mutable and term is not FAILED:
                term = scope.attempt(lambda: _variable(scope, name, found, written))
            scope.define(name, scope.seen(pattern.span, term or FAILED))
            if isinstance(term, Dimension):
                _respell(scope, term.dim, name)
        case ast.TuplePattern(patterns):
            parts = scope.attempt(lambda: _unpack(scope.at(pattern.span), found, len(patterns)))
            types: list[TypeName | None] = [None] * len(patterns)
            if parts and written and isinstance(written.type, TupleType):
                items = enumerate(written.type.items)
                types = [TypeName(item, marks.within(place, written.marks)) for place, item in items]
            for inner, part, each in zip(patterns, parts or [FAILED] * len(patterns), types, strict=True):
                bind(scope, inner, found.holding(part), mutable, each)


def _respell(scope: Scope, dim: Dim, name: str) -> None:
    """A local dimension that the user has not yet named takes the first name that it is given."""
    local = dim.variable
    if local is None or local not in scope.frame.spellings:
        return
    if not any(term == Dimension(dim) for other, term in scope.names.items() if other != name):
        scope.frame.spellings[local] = name


def _variable(scope: Scope, name: str, found: Operand, written: TypeName | None) -> Variable:
    value = conversion.value(scope, found)
    written = written or TypeName(value.type, marks.inherent(scope, value.type))
    return Variable(scope.emit(ops.NewCell(), (value,), CellType(written.type), name), written.marks)


def _unpack(scope: Scope, found: Operand, count: int) -> list[Term]:
    match found.term:
        case TupleOf(items) | ListOf(items) if len(items) == count and not shapes.has_pack(items):
            return list(items)
        case Value(_, TupleType(types)) as whole if len(types) == count:
            members = (indexing.Member(Dim.of(position), type_) for position, type_ in enumerate(types))
            return [indexing.read(scope, whole, member) for member in members]
        case term if term is FAILED:
            raise RefusedError
        case _:
            scope.refuse(Code.MISMATCH, f"this pattern needs a tuple of {plural(count, 'item')}", found.label)


# Assignment.


def _assign(scope: Scope, node: ast.Assign) -> None:
    if isinstance(node.target, ast.Tuple):
        _assign_each(scope, node.target, expressions.operand(scope, node.value))
        return
    place = scope.attempt(lambda: _Place(scope, node.target))
    if place is None:
        expressions.elaborate(scope, node.value)
    elif node.operator is None:
        place.store(expressions.operand(scope, node.value, place.expected()))
    else:
        place.store(Operand(expressions.combine(scope, node.operator, place.load(), node.value), node.span))


def _assign_each(scope: Scope, target: ast.Expr, found: Operand) -> None:
    if isinstance(target, ast.Tuple):
        for inner, part in zip(
            target.items, _unpack(scope.at(target.span), found, len(target.items)), strict=True
        ):
            _assign_each(scope, inner, found.holding(part))
    elif not (isinstance(target, ast.Name) and target.name == "_"):
        _Place(scope, target).store(found)


class _Place:
    """What an assignment replaces: a `var`, and the way down to a part of it. Its indices are found once."""

    def __init__(self, scope: Scope, target: ast.Expr) -> None:
        self._scope, self._span = scope, target.span
        steps: list[ast.Attribute | ast.TupleItem | ast.Subscript] = []
        while isinstance(target, ast.Attribute | ast.TupleItem | ast.Subscript):
            steps.append(target)
            target = target.value
        variable = self._variable(target)
        self._cell, self._marks = variable.cell, variable.marks
        self._path: list[indexing.Access] = []
        while steps:
            step = steps.pop()
            whole = Operand(self._wholes()[-1], step.value.span)
            if masking.is_mask(step, whole) and steps and isinstance(inner := steps.pop(), ast.Subscript):
                items = indexing.subscripts(scope, inner.items)
                self._path.append(masking.select(scope.at(inner.span), whole, items))
            elif isinstance(step, ast.Attribute):
                self._path.append(indexing.field(scope, whole, step))
            elif isinstance(step, ast.TupleItem):
                self._path.append(indexing.access(scope.at(step.span), whole, [expressions.tuple_item(step)]))
            else:
                self._path.append(
                    indexing.access(scope.at(step.span), whole, indexing.subscripts(scope, step.items))
                )

    def _variable(self, root: ast.Expr) -> Variable:
        term = self._scope.names.get(root.name) if isinstance(root, ast.Name) else None
        if isinstance(term, Variable):
            return term
        name = expressions.operand(self._scope, root).text
        help = f"declare it with `var`, or make a copy to change: `var {name} = {name}`"
        self._scope.at(root.span).refuse(Code.NOT_ASSIGNABLE, f"`{name}` is not a `var`", help=help)

    def _content(self) -> Type:
        assert isinstance(self._cell.type, CellType)
        return self._cell.type.content

    def _wholes(self, depth: int | None = None) -> list[Value]:
        """What the `var` holds now, and each part of it along the path."""
        values = [self._scope.load(self._cell)]
        for part in self._path[:depth]:
            values.append(indexing.read(self._scope, values[-1], part))
        return values

    def _subject(self) -> str:
        return f"`{self._span.text}`" if self._path else f"`{self._span.text}`, which keeps its type,"

    def expected(self) -> Expected | None:
        if not self._path:
            return Expected(self._content(), self._subject())
        last = self._path[-1]
        return Expected(last.type, self._subject()) if isinstance(last, indexing.Member) else None

    def load(self) -> Operand:
        return Operand(self._wholes()[-1], self._span)

    def store(self, new: Operand) -> None:
        if self._path:
            for whole, part in zip(self._wholes(-1)[::-1], self._path[::-1], strict=True):
                new = new.holding(indexing.write(self._scope, whole, part, new, self._subject()))
        value = conversion.convert(self._scope, new, self._content(), self._subject())
        self._scope.perform(ops.Store(), (self._cell, marks.apply(self._scope, value, self._marks)))


# Loops and `require`.


def _for(scope: Scope, node: ast.For) -> None:
    if scope.attempt(lambda: _loop(scope, node)) is None:
        inner = conditions.branch(scope, None, True, repeats=True)
        bind(inner, node.pattern, Operand(FAILED, node.span))
        expressions.elaborate(inner, node.body, DISCARDED)


def _loop(scope: Scope, node: ast.For) -> Term:
    spelling = node.pattern.span.text if isinstance(node.pattern, ast.NamePattern) else "position"
    if isinstance(node.iterable, ast.Range) and node.iterable.step is not None:
        name, count, position = counted(scope, node.iterable, spelling)
        inner = scope.nested(facts.below(Dim.var(name), count))
        _run_body(inner, node, Dimension(position))
        scope.perform(ops.For(name, facts.ZERO, count, inner.finish()))
        return UNIT
    if isinstance(node.iterable, ast.Range):
        first, last = expressions.operands(scope, (node.iterable.start, node.iterable.stop))
        # Core counts in naturals, so a range such as `-1..2` or `-R..R + 1` is counted from 0.
        is_negative = isinstance(first.term, Dimension) and (-first.term.dim).natural
        shift = integers.dimension(scope, first, "the start of a range") if is_negative else facts.ZERO
        start = facts.ZERO if is_negative else _start(scope, first)
        if shift != facts.ZERO:
            stop = integers.dimension(scope, last, "the end of a range") - shift
        else:
            stop = _limit(scope, last)
        if shift != facts.ZERO:
            spelling = f"({spelling} + {-shift})"
        return _repeat(scope, node, start, stop, lambda _, index: Dimension(index + shift), spelling)
    found = expressions.operand(scope, node.iterable)
    match found.term:
        case ListOf(items) | TupleOf(items) if not shapes.has_pack(items):
            for item in items:
                with scope.at(found.span).expanding(node.body.span):
                    _run_body(scope.seeing(scope.names.items()), node, item)
            return UNIT
        case Value(_, type_) if (length := _length(type_)) is not None:

            def item_at(inner: Scope, index: Dim) -> Term:
                return indexing.subscript(inner, found, [Position(found.holding(Dimension(index)))])

            return _repeat(scope, node, facts.ZERO, length, item_at, "position")
        case _:
            help = f"write `0..{found.text}`" if isinstance(found.term, Dimension) else None
            title = "`for` needs a range, a list, or a tensor with a first axis"
            scope.at(found.span).refuse(Code.OPERAND, title, found.label, help)


def _length(type_: Type) -> Dim | None:
    """How many items a `for` finds in a value."""
    match type_:
        case ListType(_, length) | TensorType(_, (Dim() as length, *_)):
            return length
        case _:
            return indexing.batch_size(type_)


def counted(scope: Scope, node: ast.Range, spelling: str) -> tuple[str, Dim, Dim]:
    """A range as a count from 0: the name of the count, its end, and the position that it stands for."""
    first, last = expressions.operands(scope, (node.start, node.stop))
    is_dimension = isinstance(first.term, Dimension)
    start = integers.dimension(scope, first, "the start of a range") if is_dimension else _start(scope, first)
    length = _limit(scope, last) - start
    step = facts.ONE
    if node.step is not None:
        step = integers.positive(scope, expressions.operand(scope, node.step), "the step of a range")
    name = scope.fresh(spelling, is_position=True)
    position = start + Dim.var(name) * step
    if position.variable != name:
        offset = spelling if start == facts.ZERO else f"({spelling} - ({start}))"
        scope.frame.spellings[name] = (
            offset if step == facts.ONE else f"({offset} // {node.step and node.step.span.text})"
        )
        scope.frame.strided[name] = scope.fresh(spelling, is_position=True), position
    return name, (length + step - 1) // step, position


def _run_time_integer(scope: Scope, operand: Operand) -> Value | None:
    """The operand as an i64, if it is an integer that no dimension equals."""
    type_ = own_type(operand.term)
    if type_ is None or type_.shape or not is_integer(type_.element):
        return None
    if integers.exactly(scope, operand.term, operand.text) is not None:
        return None
    return conversion.cast(scope, conversion.value(scope, operand), DType.I64)


def _start(scope: Scope, operand: Operand) -> Dim:
    value = _run_time_integer(scope, operand)
    if value is None:
        return integers.natural(scope, operand, "the start of a range")
    zero = conversion.constant(scope, 0, DType.I64)
    is_natural = scope.emit(ops.Map("greater_equal"), (value, zero), scalar(DType.BOOL))
    scope.perform(ops.Require(None, f"{operand.span.text} >= 0"), (is_natural,))
    return scope.measure(value, operand.text)


def _limit(scope: Scope, operand: Operand) -> Dim:
    value = _run_time_integer(scope, operand)
    return (
        scope.measure(value, operand.text)
        if value
        else integers.dimension(scope, operand, "the end of a range")
    )


def _repeat(
    scope: Scope,
    node: ast.For,
    start: Dim,
    stop: Dim,
    item: Callable[[Scope, Dim], Term],
    spelling: str,
) -> Term:
    """T-For. What the body changes is in cells. Messages call its count `spelling`."""
    name = scope.fresh(spelling, is_position=True)
    index = Dim.var(name)
    inner = scope.nested(
        *([facts.at_most(start, index)] if start != facts.ZERO else []), facts.below(index, stop)
    )
    _run_body(inner, node, item(inner, index))
    scope.perform(ops.For(name, start, stop, inner.finish()))
    return UNIT


def _run_body(scope: Scope, node: ast.For, item: Term) -> None:
    bind(scope, node.pattern, Operand(item, node.iterable.span))
    expressions.elaborate(scope, node.body, DISCARDED)


def _while(scope: Scope, node: ast.While) -> None:
    """T-While."""
    head = scope.nested()
    test = conditions.test(head, node.condition, "the condition of `while`")
    if test is None:
        expressions.elaborate(conditions.branch(scope, None, True, repeats=True), node.body, DISCARDED)
        return
    goes_on = conversion.value(head, Operand(test, node.condition.span))
    inner = scope.nested()
    conditions.establish(inner, _carried(head, inner, conditions.known(test, True)))
    expressions.elaborate(inner, node.body, DISCARDED)
    scope.perform(ops.While(head.finish([goes_on]), inner.finish()))


def _carried(head: Scope, body: Scope, fact: Fact) -> Fact:
    """What a loop's condition has shown, restated of the same `Index` scalars as its body finds them."""
    cells = {value: cell for cell, value in head.body.loaded.items()}
    computed = {value for statement in head.body.statements for value in statement.results}
    renaming = {}
    for statement in head.body.statements:
        if isinstance(statement.op, ops.Measure) and statement.binds[0] in fact.variables:
            (value,) = statement.operands
            if value in cells or value not in computed:
                renaming[statement.binds[0]] = body.measure(
                    body.load(cells[value]) if value in cells else value
                )
    return conditions.outside(head, fact.substitute(renaming))


def _require(scope: Scope, node: ast.Require) -> None:
    """T-Require."""
    test = conditions.test(scope, node.condition, "what `require` checks")
    text = " ".join(node.condition.span.text.split())
    if test is None:
        scope.body.doubtful = True
    elif isinstance(test, Condition):
        scope.perform(ops.Require(test.fact, text))
        scope.assume(test.fact)
    else:
        scope.perform(ops.Require(None, text), (test.value,))
        conditions.establish(scope, test.when_true)
