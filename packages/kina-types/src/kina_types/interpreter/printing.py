"""The text of `Print`, as "Printing" in `specs/core.md` defines it. native/core/print.cc gives the same."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from kina_types.core.types import DType
from kina_types.interpreter.elements import Array

_MOST_SHOWN = 1000
_EDGE = 3
_PRECISION = {DType.F16: 11, DType.BF16: 8, DType.F32: 24, DType.F64: 53}


def line(pieces: Sequence[str], operands: Sequence[Array], dtypes: Sequence[DType]) -> str:
    shown = [*map(_tensor, operands, dtypes), "\n"]
    return "".join(piece + text for piece, text in zip(pieces, shown, strict=True))


def _tensor(array: Array, dtype: DType) -> str:
    if not array.size:
        return "[]"

    def places(axis: int) -> Sequence[int | None]:
        extent = array.shape[axis]
        if array.size > _MOST_SHOWN and extent > 2 * _EDGE:
            return [*range(_EDGE), None, *range(extent - _EDGE, extent)]
        return range(extent)

    def numbers(prefix: tuple[int, ...]) -> Iterator[str]:
        if len(prefix) == array.ndim:
            yield _number(array[prefix], dtype)
            return
        for place in places(len(prefix)):
            if place is not None:
                yield from numbers((*prefix, place))

    texts = list(numbers(()))
    width, supply = max(map(len, texts)) if array.ndim > 1 else 0, iter(texts)

    def nested(axis: int) -> str:
        if axis == array.ndim:
            return next(supply).rjust(width)
        breaks = array.ndim - axis - 1
        separator = "," + "\n" * breaks + " " * (axis + 1 if breaks else 1)
        return f"[{separator.join('...' if place is None else nested(axis + 1) for place in places(axis))}]"

    return nested(0)


def _number(element: Array, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return "true" if element else "false"
    if dtype.is_integer:
        return str(int(element))
    number = float(element)
    if not math.isfinite(number):
        return str(number)
    candidates = (f"{number:.{decimals}e}" for decimals in range(17))
    text = next(each for each in candidates if _rounds_to(float(each), number, _PRECISION[dtype]))
    mantissa, exponent = text.removeprefix("-").split("e")
    digits, point = mantissa.replace(".", ""), int(exponent) + 1
    if not -4 < point <= 16:
        return text
    digits, point = "0" * (1 - point) + digits, max(point, 1)
    return "-" * text.startswith("-") + f"{digits[:point].ljust(point, '0')}.{digits[point:] or '0'}"


def _rounds_to(near: float, number: float, precision: int) -> bool:
    fraction, exponent = math.frexp(near)
    return math.isfinite(near) and math.ldexp(round(fraction * 2**precision), exponent - precision) == number
