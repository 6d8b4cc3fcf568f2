"""Turns terms into core values: of the type that they have by themselves, or of one that is asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from kina_smt import Compare, Dim, maximum
from kina_syntax.diagnostic import Fix
from kina_types.checker import closures, facts, fixes, integers, shapes
from kina_types.checker.codes import Code
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import (
    FAILED,
    Choice,
    Closure,
    Condition,
    Dimension,
    Guard,
    ListOf,
    Literal,
    Operand,
    Term,
    TupleOf,
    Variable,
    Weak,
    element_of,
    is_flexible,
    is_float,
    is_fractional,
    is_integer,
    own_type,
    scalar,
    shape_of,
    stored,
)
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Kind, Value
from kina_types.core.subtyping import same_shape, subtype
from kina_types.core.types import (
    DType,
    Element,
    FunctionType,
    Index,
    ListType,
    StructType,
    TensorType,
    TupleType,
    Type,
    TypeVariable,
)

_INTEGER_RANGES: dict[Element, tuple[int, int]] = {
    DType.U8: (0, 255),
    DType.I8: (-128, 127),
    DType.I32: (-(2**31), 2**31 - 1),
    DType.I64: (-(2**63), 2**63 - 1),
}
# The least magnitude that rounds to infinity.
_FLOAT_LIMITS: dict[Element, float] = {
    DType.F16: 65520.0,
    DType.BF16: 2.0**128 - 2.0**119,
    DType.F32: 2.0**128 - 2.0**103,
}


def constant(scope: Scope, number: ops.Number, element: Element) -> Value:
    return scope.emit(ops.Constant((number,)), (), scalar(element))


def cast(scope: Scope, value: Value, element: Element) -> Value:
    if element_of(value) == element:
        return value
    return scope.emit(ops.Map("cast"), (value,), TensorType(element, shape_of(value)))


def literal_number(term: Term) -> ops.Number | None:
    if isinstance(term, Dimension):
        return term.dim.constant
    return term.value if isinstance(term, Literal) else None


def fitted(scope: Scope, operand: Operand, number: ops.Number, element: Element) -> ops.Number:
    """A literal as a number of the element type, which must have room for it."""
    scope = scope.at(operand.span)
    if element is DType.BOOL or isinstance(number, bool):
        if element is not DType.BOOL or not isinstance(number, bool):
            _refuse_number(scope, operand, element)
        return number
    if is_float(element):
        limit = _FLOAT_LIMITS.get(element, 2**1024 - 2**970)
        if limit <= abs(number) != math.inf:
            scope.refuse(Code.LITERAL, f"{number} does not fit in {show(element)}", help="infinity is `inf`")
        return float(number)
    if isinstance(number, float):
        _refuse_number(scope, operand, element)
    low, high = _INTEGER_RANGES[stored(element)]
    if not low <= number <= high:
        scope.refuse(Code.LITERAL, f"{number} does not fit in {show(element)}", f"it holds {low} to {high}")
    return number


def _refuse_number(scope: Scope, operand: Operand, element: Element) -> NoReturn:
    help = "element types never convert silently: cast one side, as in `f32(x)`"
    scope.refuse(Code.ELEMENTS, f"this cannot be {show(element)}", operand.label, help)


def number(scope: Scope, operand: Operand, element: Element) -> Value:
    """A flexible term, which takes the element type that it meets."""
    term = operand.term
    if element is DType.BOOL or (is_fractional(term) and not is_float(element)):
        _refuse_number(scope.at(operand.span), operand, element)
    if isinstance(element, Index) and isinstance(term, Dimension):
        integers.demand_within(scope, operand, term.dim, term.dim, element.bound)
        return scope.emit(ops.Size(term.dim), (), scalar(element))
    if isinstance(element, Index):
        return integers.as_indices(scope, operand.holding(number(scope, operand, DType.I64)), element.bound)
    if (known := literal_number(term)) is not None:
        return constant(scope, fitted(scope, operand, known, element), element)
    match term:
        case Dimension(dim):
            if element in (DType.U8, DType.I8):
                low, high = _INTEGER_RANGES[element]
                title, help = f"this may not fit in {element}", f"`{element}({operand.text})` wraps it"
                for goal in (facts.at_least(dim, low), facts.at_most(dim, high)):
                    scope.at(operand.span).demand(goal, Code.LITERAL, title, operand.label, None, help)
            size = ops.Size(integers.representable(scope.at(operand.span), dim))
            return cast(scope, scope.emit(size, (), scalar(DType.I64)), element)
        case Choice(condition, then, otherwise):
            shape = shape_of(condition)
            sides = (
                operand.holding(number(scope, operand.holding(side), element)) for side in (then, otherwise)
            )
            operands = (condition, *(shapes.broadcast(scope, side, shape) for side in sides))
            chosen = scope.emit(ops.Map("select"), operands, TensorType(element, shape))
            return integers.remember(scope, chosen, "select", then, otherwise)
        case _:
            assert isinstance(term, Weak)
            return cast(scope, term.value, element)


def tensor(scope: Scope, operand: Operand, role: str) -> Value:
    """The operand as a tensor. `role` says what needs one."""
    if own_type(operand.term) is None:
        help = f"`tensor({operand.text})` makes one" if isinstance(operand.term, ListOf) else None
        scope.at(operand.span).refuse(Code.OPERAND, f"{role} needs a tensor", operand.label, help)
    return value(scope, operand)


def value(scope: Scope, operand: Operand) -> Value:
    """The operand as a value of the type that it has where it meets nothing."""
    term = operand.term
    match term:
        case Value():
            return term
        case Guard(inner) | Closure(value=Value() as inner):
            return inner
        case Literal(bool(truth)):
            return constant(scope, truth, DType.BOOL)
        case Condition(fact):
            branches = (scope.nested(), scope.nested())
            then, otherwise = (
                branch.finish([constant(branch, truth, DType.BOOL)])
                for branch, truth in zip(branches, (True, False), strict=True)
            )
            return scope.emit(ops.If(fact, then, otherwise), (), scalar(DType.BOOL))
        case _:
            return convert(scope, operand, natural_type(scope, operand), "this")


def natural_type(scope: Scope, operand: Operand) -> Type:
    """The type of a term that meets nothing."""
    term = operand.term
    if term is FAILED:
        raise RefusedError
    if isinstance(term, Value):
        return term.type
    if isinstance(term, TupleOf):
        return TupleType(tuple(natural_type(scope, item) for item in shapes.items(operand)))
    if isinstance(term, ListOf) and not shapes.has_pack(term.items):
        if not term.items:
            help = "write its type, as in `let xs: List[f32, 0] = []`"
            scope.at(operand.span).refuse(
                Code.UNINFERRED, "the type of an empty list is not known", help=help
            )
        return ListType(common_type(scope, shapes.items(operand)), Dim.of(len(term.items)))
    type_ = own_type(term) or closures.function_type(scope, operand)
    if type_ is None:
        scope.at(operand.span).refuse(Code.OPERAND, "this is not a value", operand.label)
    return type_


def common_type(scope: Scope, operands: Sequence[Operand]) -> Type:
    """The type that all the operands should have, if any does. Literals follow the others."""
    terms = [operand.term for operand in operands]
    if all(own_type(term) for term in terms):
        type_ = next(own_type(term) for term in sorted(terms, key=is_flexible))
        assert type_ is not None
        return TensorType(_joined_element(scope, terms), type_.shape)
    rows = [shapes.items(operand) for operand in operands]
    if len({len(row) for row in rows}) == 1:
        if all(isinstance(term, TupleOf) for term in terms):
            return TupleType(tuple(common_type(scope, column) for column in zip(*rows, strict=True)))
        if rows[0] and all(isinstance(term, ListOf) and not shapes.has_pack(term.items) for term in terms):
            return ListType(common_type(scope, [item for row in rows for item in row]), Dim.of(len(rows[0])))
    typed = (operand for operand in operands if _has_type(operand.term))
    return natural_type(scope, next(typed, operands[0]))


def _has_type(term: Term) -> bool:
    return isinstance(term, Value) or (isinstance(term, Closure) and term.value is not None)


def is_data(term: Term) -> bool:
    """Whether the term is a value, or a tuple or list of some."""
    return isinstance(term, Value | TupleOf | ListOf)


def _joined_element(scope: Scope, terms: Sequence[Term]) -> Element:
    firm = [type_.element for term in terms if not is_flexible(term) and (type_ := own_type(term))]
    if not firm:
        return DType.F32 if any(map(is_fractional, terms)) else DType.I64
    if not all(isinstance(element, Index) for element in firm):
        return stored(firm[0])
    bound = facts.ZERO
    for element in firm:
        assert isinstance(element, Index)
        if not scope.evident(facts.at_most(element.bound, bound)):
            bound = (
                element.bound
                if scope.evident(facts.at_most(bound, element.bound))
                else maximum(bound, element.bound)
            )
    for term in filter(is_flexible, terms):
        if not isinstance(term, Dimension):
            return DType.I64
        if not scope.holds(facts.both(facts.at_least(term.dim, 0), facts.below(term.dim, bound))):
            return DType.I64
    return Index(bound)


def common_element(scope: Scope, operands: Sequence[Operand], role: str) -> Element:
    """The one element type of tensors that meet."""
    firm = [
        (operand, stored(type_.element))
        for operand in operands
        if not is_flexible(operand.term) and (type_ := own_type(operand.term))
    ]
    for operand, element in firm[1:]:
        if element != firm[0][1]:
            narrow, wide = sorted((firm[0], (operand, element)), key=lambda pair: _width(pair[1]))
            cure = f"write `{show(wide[1])}({narrow[0].code})`"
            if is_float(wide[1]) and is_integer(narrow[1]) and _is_variable(scope, narrow[0]):
                cure += f", or declare it as `var {narrow[0].text}: {show(wide[1])}`"
            scope.refuse(
                Code.ELEMENTS,
                f"{role} mixes {show(firm[0][1])} and {show(element)}",
                f"{firm[0][0].label} and {operand.label}",
                f"element types never convert silently: {cure}",
            )
    return firm[0][1] if firm else _joined_element(scope, [operand.term for operand in operands])


def _is_variable(scope: Scope, operand: Operand) -> bool:
    """Whether it names a scalar `var`, such as a sum that starts from `0` where `0.0` was meant."""
    type_ = own_type(operand.term)
    return isinstance(scope.names.get(operand.text), Variable) and type_ is not None and not type_.shape


def _width(element: Element) -> tuple[bool, int]:
    return is_float(element), element.bytes if isinstance(element, DType) else 9


def elements(scope: Scope, operand: Operand, element: Element, subject: str) -> Value:
    """A tensor or number of any shape, with the given element type."""
    type_ = own_type(operand.term)
    return convert(scope, operand, TensorType(element, type_.shape if type_ else ()), subject)


def convert(scope: Scope, operand: Operand, expected: Type, subject: str) -> Value:
    """The operand as a value of the expected type, or of a subtype. `subject` names what must have it."""
    term = operand.term
    if term is FAILED:
        raise RefusedError
    if isinstance(term, Value) and term.type == expected:
        return term
    match term, expected:
        case (_, TensorType(element)) if is_flexible(term):
            if element is DType.BOOL or (is_fractional(term) and not is_float(element)):
                mismatch(scope, operand, expected, subject)
            actual = number(scope, operand, element)
        case (TupleOf(items), TupleType(types)) if len(items) == len(types):
            parts = zip(shapes.items(operand), types, strict=True)
            values = [convert(scope, item, type_, f"an item of {subject}") for item, type_ in parts]
            return scope.emit(ops.Build(), values, expected)
        case (ListOf(items), ListType(type_)) if not shapes.has_pack(items):
            values = [convert(scope, item, type_, f"an item of {subject}") for item in shapes.items(operand)]
            actual = scope.emit(ops.Build(), values, ListType(type_, Dim.of(len(items))))
        case (_, FunctionType(parameters, result, effects, requires)) if closures.needs_wrapping(term):
            return closures.wrap(scope, operand, parameters, result, effects=effects, requires=requires)
        case (Value() | Closure(), FunctionType(parameters, result, tuple(effects), requires)):
            # Inference checks a bound where a value has it in its type.
            inner = _subsumed(scope, operand.holding(value(scope, operand)), expected, subject)
            return closures.wrap(
                scope, operand.holding(inner), parameters, result, effects=effects, requires=requires
            )
        case (Value() | Guard() | Condition() | Literal() | Closure(value=Value()), _):
            actual = value(scope, operand)
        case _:
            mismatch(scope, operand, expected, subject)
    return _subsumed(scope, operand.holding(actual), expected, subject)


def _subsumed(scope: Scope, operand: Operand, expected: Type, subject: str) -> Value:
    """T-Sub."""
    actual = operand.term
    assert isinstance(actual, Value)
    match actual.type, expected:
        case (TensorType(Index() | DType.I64, have), TensorType(Index(bound), want)) if (
            same_shape(have, want) is not None
        ):
            actual = integers.as_indices(scope, operand, bound)
    conditions = subtype(actual.type, expected)
    if conditions is None:
        mismatch(scope, operand, expected, subject)
    for goal in conditions:
        assert isinstance(goal, Compare)
        if not scope.evident(goal):
            _demand_size(
                scope.at(operand.span),
                goal,
                f"{subject} must be {show(expected)}",
                operand.label,
                partial(
                    fixes.rearranging, operand, expected.shape if isinstance(expected, TensorType) else ()
                ),
            )
    return actual


def _demand_size(
    scope: Scope, goal: Compare, title: str, label: str, cures: Callable[[], Sequence[Fix]] = tuple
) -> None:
    scope.demand(
        goal,
        Code.MISMATCH,
        title,
        label,
        lambda at: f"there is a size of {at(goal.left)} where {at(goal.right)} is needed",
        cures=cures,
    )


def mismatch(scope: Scope, operand: Operand, expected: Type, subject: str) -> NoReturn:
    actual, code, help = own_type(operand.term), Code.MISMATCH, None
    if actual and isinstance(expected, TensorType) and stored(actual.element) != stored(expected.element):
        if len(actual.shape) == len(expected.shape):
            code = Code.ELEMENTS
            help = f"element types never convert silently: write `{show(expected.element)}({operand.text})`"
        if isinstance(expected.element, Index):
            help = "`as_index(i, N)` makes an Index of an integer" if is_integer(actual.element) else None
    elif isinstance(operand.term, ListOf) and isinstance(expected, TensorType):
        help = f"`tensor({operand.text})` makes a tensor of a list"
    scope.at(operand.span).refuse(code, f"{subject} must be {show(expected)}", operand.label, help)


def is_tree(scope: Scope, type_: Type) -> bool:
    """Whether the type is a nest of float tensors."""
    match type_:
        case TensorType(element):
            return is_float(element)
        case TupleType(items):
            return all(is_tree(scope, item) for item in items)
        case StructType(_, _, fields):
            return all(is_tree(scope, content) for _, content in fields)
        case ListType(item):
            return is_tree(scope, item)
        case _:
            return isinstance(type_, TypeVariable) and scope.frame.kinds.get(type_.name) is Kind.TREE
