"""Reading and replacing a part of a value: a field, an item, or elements of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kina_smt import Dim
from kina_syntax import ast
from kina_types.checker import conversion, expressions, facts, habits, marks, masking, selection, shapes
from kina_types.checker.codes import Code
from kina_types.checker.habits import suggestion
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.selection import Position, Selection, Stretch, Subscript
from kina_types.checker.terms import (
    FAILED,
    Builtin,
    Declared,
    Dimension,
    ListOf,
    Operand,
    Term,
    TupleOf,
    TypeName,
    element_of,
    own_type,
    plural,
    scalar,
    shape_of,
    shape_term,
    stored,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Value
from kina_types.core.types import Index, ListType, StructType, TensorType, TupleType, Type, unbatched

# A list in a batched struct is picked from item by item.
_LONGEST_PICKED = 100


@dataclass(frozen=True, slots=True)
class Member:
    """A field of a struct, or an item of a tuple or list."""

    position: Dim
    type: Type


Access: TypeAlias = Member | Selection


def subscripts(scope: Scope, nodes: Sequence[ast.Expr]) -> list[Subscript]:
    failed = False

    def position(node: ast.Expr) -> Position:
        nonlocal failed
        operand = expressions.maybe(scope, node)
        failed |= operand.term is FAILED
        return Position(operand, isinstance(node, ast.Unary))

    items: list[Subscript] = []
    for node in nodes:
        if isinstance(node, ast.Slice):
            start, stop, step = (
                position(part) if part else None for part in (node.start, node.stop, node.step)
            )
            items.append(Stretch(start, stop, step, node.span))
        else:
            items.append(position(node))
    if failed:
        raise RefusedError
    return items


# Reading.


def attribute(scope: Scope, whole: Operand, node: ast.Attribute) -> Term:
    type_ = own_type(whole.term)
    if type_ and node.name == "shape":
        return shape_term(type_.shape)
    if type_ and node.name == "dtype":
        return TypeName(scalar(stored(type_.element)))
    member = field(scope, whole, node)
    return read(scope, conversion.value(scope, whole), member)


def subscript(scope: Scope, whole: Operand, items: Sequence[Subscript]) -> Term:
    term = whole.term
    match term, items:
        case (Value(_, ListType(item, length)), [Stretch()]) if length.constant is not None:
            parts = (read(scope, term, Member(Dim.of(position), item)) for position in range(length.constant))
            return subscript(scope, whole.holding(ListOf(tuple(parts))), items)
        case (ListOf(parts) | TupleOf(parts), [Stretch() as stretch]):
            return type(term)(_items_in(scope, whole, parts, stretch))
        case (ListOf(parts) | TupleOf(parts), [Position(Operand(Dimension(dim))) as position]) if (
            not dim.variables
        ):
            if shapes.has_pack(parts):
                return parts[shapes.locate(scope, parts, dim.offset, whole.label)]
            return parts[_literal_index(scope, position, len(parts))]
    if own_type(term) is None and not conversion.is_data(term):
        help = "generics are inferred, or passed by keyword as in `f(x, N = 3)`"
        scope.refuse(
            Code.OPERAND,
            "this cannot be indexed",
            whole.label,
            help if isinstance(term, Declared | Builtin) else None,
        )
    value = conversion.value(scope, whole)
    if (size := batch_size(value.type)) is not None:
        if len(items) != 1 or not isinstance(items[0], Position):
            scope.refuse(Code.OPERAND, "this takes one index", whole.label)
        index = Dimension(selection.index_in(scope, items[0], size))
        return _example(scope, whole.holding(value), Position(items[0].operand.holding(index)))
    part = access(scope, whole.holding(value), items)
    if isinstance(part, Member) or part.shape or not isinstance(element_of(value), Index):
        return read(scope, value, part)
    # An `Index` that is read twice is one dimension, so what a test shows of `w[i]` holds for the next
    # `w[i]`.
    if (value, part) not in scope.body.picked:
        scope.body.picked[value, part] = picked = read(scope, value, part)
        scope.frame.quotes[picked] = " ".join(scope.span.text.split())
    return scope.body.picked[value, part]


def batch_size(type_: Type) -> Dim | None:
    """The N of a `Batched[S, N]` whose S is a struct."""
    sizes: list[Dim] = []
    return sizes[0] if isinstance(type_, StructType) and unbatched(type_, sizes) else None


def _example(scope: Scope, batch: Operand, position: Position) -> Value:
    """What a nest of tensors has at one position on the first axis of each."""
    whole = batch.term
    assert isinstance(whole, Value)
    match whole.type:
        case TensorType():
            return read(scope, whole, selection.select(scope, batch, [position]))
        case StructType(_, _, fields):
            types = tuple(type_ for _, type_ in fields)
        case TupleType(types):
            pass
        case ListType(item, length) if length.constant is not None and length.constant <= _LONGEST_PICKED:
            types = (item,) * length.constant
        case _:
            title = f"an index cannot reach the tensors of {show(whole.type)} in this batch"
            scope.refuse(Code.OPERAND, title, help="map over it with `vmap`, or index its tensors")
    parts = (read(scope, whole, Member(Dim.of(place), type_)) for place, type_ in enumerate(types))
    picked = [_example(scope, batch.holding(part), position) for part in parts]
    type_ = unbatched(whole.type, [])
    assert type_ is not None
    return marks.apply(scope, scope.emit(ops.Build(), picked, type_), marks.inherent(scope, type_))


def _items_in(scope: Scope, whole: Operand, parts: Sequence[Term], stretch: Stretch) -> tuple[Term, ...]:
    """A slice of a list whose items are all in sight."""
    start, stop, step = (
        shapes.constant(scope, part.operand, "a bound of a slice of a list") if part else None
        for part in (stretch.start, stretch.stop, stretch.step)
    )
    if shapes.has_pack(parts):
        for bound in filter(None, (start, stop)):
            shapes.locate(scope, parts, bound - 1 if bound > 0 else bound, whole.label)
        if step not in (None, 1):
            scope.refuse(Code.SLICE, "the axes of a pack cannot be stepped through", whole.label)
        return tuple(parts[start:stop])
    selection.cut(scope, stretch, Dim.of(len(parts)), whole.label)
    return tuple(parts[start : stop : step or 1])


def read(scope: Scope, whole: Value, part: Access) -> Value:
    if isinstance(part, Member):
        return scope.emit(ops.Part(part.position), (whole,), part.type)
    view = _view(scope, whole, part)
    return (
        shapes.rearranged(scope, ops.Gather(part.axes), view, part.shape, *part.indices)
        if part.indices
        else view
    )


def _is_whole(whole: Value, part: Selection) -> bool:
    trivial = all(start == facts.ZERO for start in part.starts) and all(
        step == facts.ONE for step in part.steps
    )
    return trivial and part.region == shape_of(whole)


def _view(scope: Scope, whole: Value, part: Selection) -> Value:
    if part.inside:
        whole = masking.load(scope, whole, part)
    elif not _is_whole(whole, part):
        whole = shapes.rearranged(scope, ops.Slice(part.starts, part.steps), whole, part.region)
    return shapes.reshaped(scope, whole, part.view)


def write(scope: Scope, whole: Value, part: Access, new: Operand, subject: str) -> Value:
    """The whole, with the part replaced."""
    if isinstance(part, Member):
        value = conversion.convert(scope, new, part.type, subject)
        return scope.emit(ops.WithPart(part.position), (whole, value), whole.type)
    element = element_of(whole)
    if own_type(new.term) is None:
        conversion.mismatch(scope, new, TensorType(element, part.shape), subject)
    value = shapes.broadcast(
        scope, new.holding(conversion.elements(scope, new, element, subject)), part.shape
    )
    if part.indices:
        operands = (_view(scope, whole, part), value, *part.indices)
        value = scope.emit(ops.Scatter(part.axes, "replace"), operands, TensorType(element, part.view))
    value = shapes.reshaped(scope, value, part.region)
    if part.inside:
        return masking.store(scope, whole, part, value)
    if _is_whole(whole, part):
        return value
    return scope.emit(ops.Update(part.starts, part.steps), (whole, value), whole.type)


# Finding the part.


def field(scope: Scope, whole: Operand, node: ast.Attribute) -> Member:
    scope = scope.at(node.name_span)
    type_ = whole.term.type if isinstance(whole.term, Value) else None
    if not isinstance(type_, StructType):
        help = _instead_of_method(scope, whole, node.name) if own_type(whole.term) else None
        scope.refuse(Code.UNKNOWN_FIELD, f"there is no field `{node.name}` here", whole.label, help)
    names = [name for name, _ in type_.fields]
    if node.name not in names:
        help = suggestion(node.name, names) or f"it has {', '.join(names) or 'none'}"
        scope.refuse(Code.UNKNOWN_FIELD, f"{type_.name} has no field `{node.name}`", whole.label, help)
    position = names.index(node.name)
    return Member(Dim.of(position), type_.fields[position][1])


def _instead_of_method(scope: Scope, tensor: Operand, name: str) -> str | None:
    if name in habits.METHODS:
        return habits.METHODS[name].format(tensor.text)
    if expressions.declared(scope, name) is not None:
        return f"write `{name}({tensor.text})`"
    return habits.NAMES.get(name) or suggestion(name, ("shape", "dtype"))


def access(scope: Scope, whole: Operand, items: Sequence[Subscript]) -> Access:
    """What subscripts pick from a value."""
    assert isinstance(whole.term, Value)
    match whole.term.type, items:
        case (TensorType(), _):
            return selection.select(scope, whole, items)
        case (ListType(item, length), [Position() as position]):
            return Member(selection.index_in(scope, position, length), item)
        case (TupleType(types), [Position() as position]):
            index = _literal_index(scope, position, len(types))
            return Member(Dim.of(index), types[index])
        case (ListType() | TupleType(), _):
            scope.refuse(Code.OPERAND, "this takes one index", whole.label)
        case (type_, _):
            help = None if batch_size(type_) is None else "assign to its fields, as in `p.w[i] = q.w`"
            scope.refuse(Code.OPERAND, "this cannot be indexed", whole.label, help)


def _literal_index(scope: Scope, position: Position, count: int) -> int:
    """A position among items that differ in type, which must exist even in a branch that never runs."""
    index = shapes.constant(scope, position.operand, "the position in a tuple")
    if not -count * position.is_negated <= index < count:
        title = f"there is no item {index} among {plural(count, 'item')}"
        scope.at(position.operand.span).refuse(Code.INDEX, title)
    return index % count
