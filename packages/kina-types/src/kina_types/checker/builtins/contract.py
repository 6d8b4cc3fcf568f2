"""`@` and `einsum`. Both label their operands' axes and contract them two at a time, with no broadcast."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kina_smt import Dim
from kina_syntax.diagnostic import Fix
from kina_types.checker import conversion, elementwise, fixes, shapes
from kina_types.checker.builtins import reduce
from kina_types.checker.codes import Code
from kina_types.checker.scope import Scope
from kina_types.checker.terms import Operand, Text, element_of, own_type, plural, shape_of, stored
from kina_types.core import ops
from kina_types.core.ir import Value
from kina_types.core.types import DType, Index, Pack, TensorType

_LABELS = r"[^\W\d_]*(?:\.\.\.[^\W\d_]*)?"
_SUBSCRIPTS = re.compile(rf"({_LABELS}(?:,{_LABELS})*)(?:->({_LABELS}))?")


@dataclass(frozen=True, slots=True)
class _Factor:
    """A tensor with a label for each axis. A batch axis has its place from the right, as in "1"."""

    value: Value
    labels: tuple[str, ...]


def _batch(count: int) -> tuple[str, ...]:
    return tuple(str(place) for place in range(count, 0, -1))


def _values(scope: Scope, operands: Sequence[Operand], role: str) -> list[Value]:
    for operand in operands:
        if own_type(operand.term) is None:
            conversion.tensor(scope, operand, role)
    element = conversion.common_element(scope, operands, role)
    if element is DType.BOOL:
        scope.refuse(Code.ELEMENTS, f"{role} needs numbers", operands[0].label, "cast with `f32(x)`")
    return [conversion.value(scope, elementwise.typed(scope, operand, element)) for operand in operands]


def matmul(scope: Scope, left: Operand, right: Operand) -> Value:
    first, second = _values(scope, (left, right), "`@`")
    label = f"{left.label} and {right.label}"
    one, other = shape_of(first), shape_of(second)
    if not one or not other:
        scope.refuse(Code.CONTRACT, "`@` needs an axis on each side", label, "`*` multiplies by a scalar")
    # Against a vector or a matrix, every axis of the left but its last is just kept, even a pack.
    if shapes.has_pack(other[-2:]) or shapes.has_pack(one[-1:] if len(other) <= 2 else one[-2:]):
        help = "name the last two axes in the type, as in `f32[*A, M, K]`"
        scope.refuse(Code.AXIS, "which axes `@` multiplies depends on the rank", label, help)
    inner = other[-2:][0]
    is_flipped = len(other) >= 2 and one[-1] != inner and one[-1] == other[-1]
    help_ = f"did you mean `transpose({right.text})`?" if is_flipped else None
    flippable = ((right, other[-1:], one[-1]), (left, one[-2:-1], inner))

    def cures() -> list[Fix]:
        return [fix for each, axes, met in flippable if axes == (met,) for fix in fixes.transposing(each)]

    title = "the inner sizes of `@` differ"
    shapes.agree(scope, one[-1], inner, Code.CONTRACT, title, label, help_, cures)
    rows, columns = ("m",)[: len(one) - 1], ("n",)[: len(other) - 1]
    factors = (
        _Factor(first, (*_batch(len(one) - 2), *rows, "k")),
        _Factor(second, (*_batch(len(other) - 2), "k", *columns)),
    )
    result = (*_batch(max(len(one), len(other)) - 2), *rows, *columns)
    return _contracted(scope, factors, result, "the batch axes of `@` do not broadcast", label)


def einsum(scope: Scope, subscripts: Operand, *operands: Operand) -> Value:
    here = scope.at(subscripts.span)
    found = (
        _SUBSCRIPTS.fullmatch(subscripts.term.value.replace(" ", ""))
        if isinstance(subscripts.term, Text)
        else None
    )
    if found is None:
        here.refuse(Code.EINSUM, 'einsum starts with subscripts such as "ij,jk->ik"', subscripts.label)
    inputs = found[1].split(",")
    if len(inputs) != len(operands):
        here.refuse(
            Code.EINSUM, f"these subscripts are for {plural(len(inputs), 'operand')}, not {len(operands)}"
        )
    values = _values(scope, operands, "einsum")
    factors = [_labelled(scope, *triple) for triple in zip(inputs, operands, values, strict=True)]
    batch = _batch(max(sum(label.isdigit() for label in factor.labels) for factor in factors))
    letters = found[1].replace(",", "").replace(".", "")
    output = found[2]
    if output is None:
        output = "..." + "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
    for letter in output.replace(".", ""):
        if output.count(letter) > 1 or letter not in letters:
            problem = "is in no operand" if letter not in letters else "is in the result twice"
            here.refuse(Code.EINSUM, f"the label `{letter}` {problem}")
    before, dots, after = output.partition("...")
    label = " and ".join(operand.label for operand in operands)
    result = (*before, *(batch if dots else ()), *after)
    return _contracted(scope, factors, result, "axes with the same label differ in size", label)


def _labelled(scope: Scope, subscripts: str, operand: Operand, value: Value) -> _Factor:
    scope, shape = scope.at(operand.span), shape_of(value)
    before, dots, after = subscripts.partition("...")
    spare = len(shape) - len(before) - len(after)
    labels = (*before, *_batch(spare if dots else 0), *after)
    if len(labels) != len(shape) or any(
        isinstance(axis, Pack) and not label.isdigit() for axis, label in zip(shape, labels, strict=True)
    ):
        help = "`...` stands for the axes of a pack" if shapes.has_pack(shape) else None
        scope.refuse(
            Code.EINSUM, f'the subscripts "{subscripts}" do not fit this operand', operand.label, help
        )
    factor = _Factor(value, labels)
    for label in dict.fromkeys(labels):
        if labels.count(label) > 1:
            factor = _diagonal(scope, factor, label, operand)
    return factor


def _diagonal(scope: Scope, factor: _Factor, label: str, operand: Operand) -> _Factor:
    """The elements at which all the axes with this label are at the same position."""
    shape, labels = shape_of(factor.value), factor.labels
    first, *others = (axis for axis, each in enumerate(labels) if each == label)
    for axis in others:
        shapes.agree(
            scope,
            shape[first],
            shape[axis],
            Code.CONTRACT,
            "a diagonal needs axes of one size",
            operand.label,
        )
    kept = [axis for axis in range(len(shape)) if axis not in others]
    result = tuple(shape[axis] for axis in kept)
    length = shapes.length(shape, first)
    positions = shapes.spread(
        scope, scope.emit(ops.Iota(), (), TensorType(Index(length), (length,))), result, kept.index(first)
    )
    gather = ops.Gather(tuple(kept.index(axis) if axis in kept else None for axis in range(len(shape))))
    value = shapes.rearranged(scope, gather, factor.value, result, *[positions] * len(others))
    return _Factor(value, tuple(labels[axis] for axis in kept))


def _contracted(
    scope: Scope, factors: Sequence[_Factor], result: Sequence[str], title: str, label: str
) -> Value:
    """T-Contract, from left to right."""
    sizes: dict[str, Dim | Pack] = {}
    for factor in factors:
        for name, axis in zip(factor.labels, shape_of(factor.value), strict=True):
            sizes[name] = shapes.meet(scope, sizes.get(name, axis), axis, Code.CONTRACT, title, label)
    product, *rest = (_unstretched(scope, factor, sizes) for factor in factors)
    while rest:
        factor, *rest = rest
        needed = [*result, *(name for later in rest for name in later.labels)]
        left = _summed(scope, product, [*needed, *factor.labels])
        right = _summed(scope, factor, [*needed, *left.labels])
        present = list(dict.fromkeys((*left.labels, *right.labels)))
        labels = tuple(name for name in (present if rest else result) if name in needed and name in present)
        op = ops.Contract(*(tuple(map(present.index, each)) for each in (left.labels, right.labels, labels)))
        type_ = TensorType(stored(element_of(left.value)), tuple(sizes[name] for name in labels))
        product = _Factor(scope.emit(op, (left.value, right.value), type_), labels)
    product = _summed(scope, product, result)
    return shapes.transposed(scope, product.value, [product.labels.index(name) for name in result])


def _unstretched(scope: Scope, factor: _Factor, sizes: Mapping[str, Dim | Pack]) -> _Factor:
    """Without the axes of size 1 that would stretch: the other operand supplies those."""
    pairs = zip(factor.labels, shape_of(factor.value), strict=True)
    kept = {name: axis for name, axis in pairs if not shapes.stretches(scope, axis, sizes[name])}
    return _Factor(shapes.reshaped(scope, factor.value, tuple(kept.values())), tuple(kept))


def _summed(scope: Scope, factor: _Factor, needed: Sequence[str]) -> _Factor:
    axes = [axis for axis, name in enumerate(factor.labels) if name not in needed]
    value = reduce.reduced(scope, "sum", factor.value, axes, False, stored(element_of(factor.value)))
    return _Factor(value, tuple(name for name in factor.labels if name in needed))
