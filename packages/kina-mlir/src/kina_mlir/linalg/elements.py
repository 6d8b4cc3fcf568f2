"""Arithmetic on single elements, as specs/core.md defines it: literals, casts and the functions of `Map`."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from kina_mlir.linalg.writer import Value, Writer
from kina_types.core.ops import Elementwise, Number
from kina_types.core.types import DType

_SPELLINGS = {DType.BOOL: "i1", DType.U8: "i8", DType.BF16: "!bf16"}
_FORMATS = {DType.F16: ">e", DType.F32: ">f", DType.F64: ">d"}
_F16_OVERFLOW = 65520.0


def spelled(dtype: DType) -> str:
    return _SPELLINGS.get(dtype, dtype.value)


def wide(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return DType.F32 if dtype in (DType.F16, DType.BF16) else dtype


def limits(dtype: DType) -> tuple[Number, Number]:
    """The least and the greatest value of a number type."""
    if dtype.is_float:
        return -math.inf, math.inf
    count = 1 << 8 * dtype.bytes
    return (-count // 2, count // 2 - 1) if _signed(dtype) else (0, count - 1)


def _signed(dtype: DType) -> bool:
    return dtype not in (DType.BOOL, DType.U8)


def literal(number: Number, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return "true" if number else "false"
    if dtype.is_integer:
        return str(int(number))
    rounded = float(number) if dtype is DType.F64 else ctypes.c_float(number).value
    if dtype is DType.BF16:
        bits = int.from_bytes(struct.pack(">f", rounded))
        return f"0x{(bits + 0x7FFF + (bits >> 16 & 1)) >> 16:04X}"
    if dtype is DType.F16 and abs(rounded) >= _F16_OVERFLOW:
        rounded *= math.inf
    if not math.isfinite(rounded):
        return "0x" + struct.pack(_FORMATS[dtype], rounded).hex().upper()
    # MLIR rounds a decimal once, so that of an f16 must be an f32 already.
    text = repr(rounded if dtype is DType.F16 else float(number))
    return text if "." in text else text.replace("e", ".0e")


def constant(w: Writer, number: Number, dtype: DType) -> Value:
    return w.constant(literal(number, dtype), spelled(dtype))


def cast(w: Writer, x: Value, source: DType, target: DType) -> Value:
    if source is target:
        return x
    if source is DType.BF16:
        return cast(w, w.call(w.unit.helper("element.from_bf16"), [x], ["f32"])[0], DType.F32, target)
    if source is DType.F16:
        return cast(w, w.convert("arith.extf", x, "f32"), DType.F32, target)
    if target is DType.BF16:
        return w.call(w.unit.helper("element.to_bf16"), [cast(w, x, source, DType.F32)], ["!bf16"])[0]
    if target is DType.F16:
        return w.convert("arith.truncf", cast(w, x, source, DType.F32), "f16")
    if target is DType.BOOL:
        return apply(w, "not_equal", source, [x, constant(w, 0, source)])
    if source.is_float and target.is_integer:
        return _saturate(w, x, source, target)
    if source.is_float:
        name = "extf" if target is DType.F64 else "truncf"
    elif target.is_float:
        name = "sitofp" if _signed(source) else "uitofp"
    else:
        name = "trunci" if target.bytes < source.bytes else "extsi" if _signed(source) else "extui"
    return w.convert(f"arith.{name}", x, spelled(target))


def _saturate(w: Writer, x: Value, source: DType, target: DType) -> Value:
    least, greatest = limits(target)
    result = w.convert("arith.fptosi" if _signed(target) else "arith.fptoui", x, spelled(target))
    for predicate, bound, instead in (("ole", least, least), ("oge", greatest + 1, greatest), ("uno", 0, 0)):
        beyond = w.compare(predicate, x, constant(w, bound, source))
        result = w.select(beyond, constant(w, instead, target), result)
    return result


def sort_key(w: Writer, x: Value, dtype: DType) -> Value:
    """An i64 that orders as `x` does, with NaN above everything."""
    if not dtype.is_float:
        return cast(w, x, dtype, DType.I64)
    # Adding zero makes -0.0 into 0.0.
    double = w.apply("arith.addf", cast(w, x, dtype, DType.F64), constant(w, 0, DType.F64))
    bits, greatest = w.convert("arith.bitcast", double, "i64"), constant(w, limits(DType.I64)[1], DType.I64)
    negative = w.compare("slt", bits, constant(w, 0, DType.I64))
    key = w.select(negative, w.apply("arith.xori", bits, greatest), bits)
    return w.select(w.compare("uno", double, double), greatest, key)


def apply(w: Writer, function: Elementwise, dtype: DType, operands: Sequence[Value]) -> Value:
    """Any function but `cast`, on elements of `dtype`."""
    if function == "select":
        return w.select(*operands)
    result = FUNCTIONS[function](w, wide(dtype), [cast(w, x, dtype, wide(dtype)) for x in operands])
    return result if result.type == "i1" else cast(w, result, wide(dtype), dtype)


_Rule: TypeAlias = Callable[[Writer, DType, Sequence[Value]], Value]


def _choose(dtype: DType, floats: str, signed: str, unsigned: str) -> str:
    return floats if dtype.is_float else signed if _signed(dtype) else unsigned


def _arith(floats: str, signed: str, unsigned: str = "") -> _Rule:
    return lambda w, dtype, xs: w.apply("arith." + _choose(dtype, floats, signed, unsigned or signed), *xs)


def _plain(name: str) -> _Rule:
    return lambda w, _, xs: w.apply(name, *xs)


def _comparison(floats: str, signed: str, unsigned: str) -> _Rule:
    return lambda w, dtype, xs: w.compare(_choose(dtype, floats, signed, unsigned), *xs)


def _in_i64(w: Writer, symbol: str, results: int, dtype: DType, xs: Sequence[Value]) -> list[Value]:
    """Integers wrap, so the low bits of the answer in i64 are the answer in every narrower type."""
    return w.call(symbol, [cast(w, x, dtype, DType.I64) for x in xs], ["i64"] * results)


def _divmod(part: int) -> _Rule:
    def rule(w: Writer, dtype: DType, xs: Sequence[Value]) -> Value:
        if dtype.is_float:
            return w.call(w.unit.helper("element.divmod_floats", xs[0].type), xs, [xs[0].type] * 2)[part]
        both = _in_i64(w, w.unit.helper("element.divmod_integers", "i64"), 2, dtype, xs)
        return cast(w, both[part], DType.I64, dtype)

    return rule


def _power(w: Writer, dtype: DType, xs: Sequence[Value]) -> Value:
    if dtype.is_float:
        return w.apply("math.powf", *xs)
    return cast(w, _in_i64(w, w.unit.helper("element.power"), 1, dtype, xs)[0], DType.I64, dtype)


def _negate(w: Writer, dtype: DType, xs: Sequence[Value]) -> Value:
    return w.apply("arith.negf", *xs) if dtype.is_float else w.apply("arith.subi", constant(w, 0, dtype), *xs)


def _abs(w: Writer, dtype: DType, xs: Sequence[Value]) -> Value:
    if dtype.is_float:
        return w.apply("math.absf", *xs)
    return w.apply("arith.maxsi", *xs, _negate(w, dtype, xs)) if _signed(dtype) else xs[0]


FUNCTIONS: Mapping[Elementwise, _Rule] = {
    "add": _arith("addf", "addi"),
    "subtract": _arith("subf", "subi"),
    "multiply": _arith("mulf", "muli"),
    "divide": _plain("arith.divf"),
    "floor_divide": _divmod(0),
    "remainder": _divmod(1),
    "power": _power,
    "maximum": _arith("maximumf", "maxsi", "maxui"),
    "minimum": _arith("minimumf", "minsi", "minui"),
    "negate": _negate,
    "abs": _abs,
    "floor": _plain("math.floor"),
    "exp": _plain("math.exp"),
    "log": _plain("math.log"),
    "log1p": _plain("math.log1p"),
    "expm1": _plain("math.expm1"),
    "sqrt": _plain("math.sqrt"),
    # math.rsqrt would become a call of rsqrtf, which few C libraries have.
    "rsqrt": lambda w, dtype, xs: w.apply("arith.divf", constant(w, 1, dtype), w.apply("math.sqrt", *xs)),
    "tanh": _plain("math.tanh"),
    "erf": _plain("math.erf"),
    "sin": _plain("math.sin"),
    "cos": _plain("math.cos"),
    "equal": _comparison("oeq", "eq", "eq"),
    "not_equal": _comparison("une", "ne", "ne"),
    "less": _comparison("olt", "slt", "ult"),
    "less_equal": _comparison("ole", "sle", "ule"),
    "greater": _comparison("ogt", "sgt", "ugt"),
    "greater_equal": _comparison("oge", "sge", "uge"),
    "and": _plain("arith.andi"),
    "or": _plain("arith.ori"),
    "not": lambda w, _, xs: w.invert(*xs),
}
