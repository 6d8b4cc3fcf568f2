"""Kina's arithmetic as Triton expressions, whose operands are names.

As on a CPU, narrow types are held wide, and a tile always holds values that its element type can represent.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from kina_hw.numerics.elements import encode, limits, widened
from kina_types.core.ops import Elementwise, Number, Reduction
from kina_types.core.types import DType

# fmt: off
STORED = {
    DType.BOOL: "tl.uint8", DType.U8: "tl.uint8", DType.I8: "tl.int8", DType.I32: "tl.int32",
    DType.I64: "tl.int64", DType.F16: "tl.float16", DType.BF16: "tl.bfloat16", DType.F32: "tl.float32",
    DType.F64: "tl.float64",
}
INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "equal": "==", "not_equal": "!=", "less": "<",
    "less_equal": "<=", "greater": ">", "greater_equal": ">=", "and": "&", "or": "|",
}
_COMBINERS: dict[Reduction, Elementwise] = {
    "sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum", "any": "or", "all": "and",
}
# fmt: on
HALVES = (DType.F16, DType.BF16)
_EXACT = frozenset(["maximum", "minimum", "select", "floor"])


def held(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.BOOL else STORED[widened(dtype)]


def rounded(value: Number, dtype: DType) -> Number:
    data = encode([value], dtype)
    if not dtype.is_float:
        return int.from_bytes(data, "little", signed=dtype is not DType.U8)
    code = {DType.F16: "<e", DType.F64: "<d"}.get(dtype, "<f")
    number: float = struct.unpack(code, data.rjust(struct.calcsize(code), b"\0"))[0]
    return number


def literal(value: Number, dtype: DType, shape: str = "()") -> str:
    number = rounded(value, dtype) if value == value else value
    if dtype.is_float and number == 0 and math.copysign(1, number) < 0:
        return f"(tl.full({shape}, 0, {held(dtype)}) * -1.0)"  # Triton drops the sign of a literal zero.
    text = repr(number) if math.isfinite(number) else f'float("{number}")'
    return f"tl.full({shape}, {text}, {held(dtype)})"


def load(places: str, mask: str) -> str:
    """With zeros outside the mask, if there is one."""
    return f"tl.load({places}, mask={mask}, other=0)" if mask else f"tl.load({places})"


def loaded(text: str, dtype: DType) -> str:
    """From how it lies in memory to how it is held."""
    return f"{text} != 0" if dtype is DType.BOOL else text if widened(dtype) is dtype else f"widen({text})"


def stored(name: str, dtype: DType) -> str:
    if dtype is DType.BF16:
        return f"to_bf16({name})"
    return name if held(dtype) == STORED[dtype] else f"{name}.to({STORED[dtype]})"


def _narrowed(text: str, dtype: DType) -> str:
    if widened(dtype) is dtype:
        return text
    return f"widen({stored(text if dtype is DType.BF16 or text.isidentifier() else f'({text})', dtype)})"


def apply(function: Elementwise, operands: Sequence[str], source: DType, result: DType) -> str:
    """`source` is the type of the last operand."""
    if function == "cast":
        return _cast(operands[0], source, result)
    text = _wide(function, operands, source)
    return text if function in _EXACT else _narrowed(text, result)


def _wide(function: Elementwise, operands: Sequence[str], dtype: DType) -> str:
    x, joined = operands[0], ", ".join(operands)
    match function:
        case "less" | "less_equal" | "greater" | "greater_equal" if dtype is DType.BOOL:
            return f" {INFIX[function]} ".join(f"{each}.to(tl.int32)" for each in operands)
        case _ if function in INFIX:
            return f" {INFIX[function]} ".join(operands)
        case "not":
            return f"~{x}"
        case "select":
            return f"tl.where({joined})"
        case "negate":
            return f"{x} * -1.0" if dtype.is_float else f"0 - {x}"
        case "maximum" | "minimum":
            return f"tl.{function}({joined}{', tl.PropagateNan.ALL' if dtype.is_float else ''})"
        case "divide":
            return f"divide({joined})"
        case "floor_divide" | "remainder":
            return (
                f"{'float' if dtype.is_float else 'floor'}_divmod({joined})[{int(function == 'remainder')}]"
            )
        case "power":
            return f"libdevice.pow({joined})" if dtype.is_float else f"integer_power({joined})"
        case "sqrt" if dtype is not DType.F64:
            return f"tl.sqrt_rn({x})"
        case "log1p" | "expm1" | "tanh" | "rsqrt":
            return f"libdevice.{function}({x})"
        case _:
            return f"tl.{function}({x})"


def _cast(x: str, source: DType, result: DType) -> str:
    if result is DType.BOOL:
        return f"{x} != 0"
    text = x if held(source) == held(result) else f"{x}.to({held(result)})"
    if not source.is_float or result.is_float:
        return _narrowed(text, result)
    low, high = limits(result)
    for test, value in (
        (f"{x} <= {float(low)}", low),
        (f"{x} >= {float(high + 1)}", high),
        (f"{x} != {x}", 0),
    ):
        text = f"tl.where({test}, {literal(value, result)}, {text})"
    return text


def neutral(kind: Reduction, dtype: DType) -> Number:
    low, high = limits(dtype)
    return {"prod": 1, "all": 1, "max": low, "argmax": low, "min": high, "argmin": high}.get(kind, 0)


def combined(kind: Reduction, left: str, right: str, dtype: DType) -> str:
    return _wide(_COMBINERS[kind], (left, right), dtype)


def reduced(kind: Reduction, name: str, dtype: DType, axis: int) -> str:
    """Keeps the axis."""
    match kind:
        case "prod":
            return f"tl.reduce({name}, {axis}, multiplied, keep_dims=True)"
        case "any" | "all":
            return f"tl.{'max' if kind == 'any' else 'min'}({name}.to(tl.int32), {axis}, keep_dims=True) != 0"
        case "max" | "min" if dtype.is_float:
            return f"{'greatest' if kind == 'max' else 'least'}({name}, {axis})"
        case _:
            return f"tl.{kind}({name}, {axis}, keep_dims=True)"
