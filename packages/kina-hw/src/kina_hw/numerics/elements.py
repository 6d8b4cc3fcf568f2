"""How each element type lives in registers and in memory.

Narrow types are held wide: f16 and bf16 as f32, u8 and i8 as i32. A register always holds a value that its
element type can represent, so every operation ends with `narrow`.
"""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Sequence

from kina_hw.tile.builder import Builder
from kina_hw.tile.ir import Scalar
from kina_hw.tile.term import Term, Value
from kina_types.core.types import DType

# In a register, and in memory.
_HELD = {
    DType.BOOL: (Scalar.I1, Scalar.I8),
    DType.U8: (Scalar.I32, Scalar.I8),
    DType.I8: (Scalar.I32, Scalar.I8),
    DType.I32: (Scalar.I32, Scalar.I32),
    DType.I64: (Scalar.I64, Scalar.I64),
    DType.F16: (Scalar.F32, Scalar.F16),
    DType.BF16: (Scalar.F32, Scalar.I16),
    DType.F32: (Scalar.F32, Scalar.F32),
    DType.F64: (Scalar.F64, Scalar.F64),
}
_F16_OVERFLOW = 65520.0


def register(dtype: DType) -> Scalar:
    return _HELD[dtype][0]


def widened(dtype: DType) -> DType:
    """The element type that uses all of the same register, which is what sums are kept in."""
    return dtype if dtype is DType.BOOL else DType(register(dtype).value)


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value."""
    if dtype.is_float:
        return -math.inf, math.inf
    if dtype in (DType.BOOL, DType.U8):
        return 0, 1 if dtype is DType.BOOL else 255
    half = 1 << (8 * dtype.bytes - 1)
    return -half, half - 1


def literal(builder: Builder, value: float, dtype: DType) -> Term:
    return narrow(builder.constant(value, register(dtype)), dtype)


def encode(values: Sequence[float], dtype: DType) -> bytes:
    """A constant as it lies in memory."""
    if dtype is DType.F64:
        return struct.pack(f"<{len(values)}d", *values)
    if not dtype.is_float:
        return b"".join((int(x) % (1 << 8 * dtype.bytes)).to_bytes(dtype.bytes, "little") for x in values)
    return b"".join(_encode_single(ctypes.c_float(x).value, dtype) for x in values)


def _encode_single(value: float, dtype: DType) -> bytes:
    if dtype is DType.F16:
        return struct.pack("<e", math.copysign(math.inf, value) if abs(value) >= _F16_OVERFLOW else value)
    (bits,) = struct.unpack("<I", struct.pack("<f", value))
    return struct.pack("<I", bits if dtype is DType.F32 else bits + (bits >> 16 & 1) + 0x7FFF)[-dtype.bytes :]


def load(pointer: Term, dtype: DType, index: Value = 0, lanes: int = 1, mask: Term | None = None) -> Term:
    stored = pointer.load(_HELD[dtype][1], index, lanes, mask)
    match dtype:
        case DType.BOOL:
            return stored.differs(0)
        case DType.U8:
            return stored.extend_unsigned(Scalar.I32)
        case DType.BF16:
            return (stored.extend_unsigned(Scalar.I32) << 16).bitcast(Scalar.F32)
        case _:
            return stored.convert(register(dtype))


def store(pointer: Term, dtype: DType, value: Term, index: Value = 0, mask: Term | None = None) -> None:
    if dtype is DType.BF16:
        value = value.bitcast(Scalar.I32) >> 16
    pointer.store(value.convert(_HELD[dtype][1]), index, mask)


def narrow(value: Term, dtype: DType) -> Term:
    """Rounds or wraps a register's value to the element type."""
    match dtype:
        case DType.U8:
            return value & 0xFF
        case DType.I8:
            return (value << 24) >> 24
        case DType.F16:
            return value.convert(Scalar.F16).convert(Scalar.F32)
        case DType.BF16:
            bits = value.bitcast(Scalar.I32)
            nearest_even = (bits + ((bits >> 16) & 1) + 0x7FFF) & 0xFFFF0000
            return value.differs(value).select(math.nan, nearest_even.bitcast(Scalar.F32))
        case _:
            return value


def cast(value: Term, source: DType, result: DType) -> Term:
    if source is result:
        return value
    if result is DType.BOOL:
        return value.differs(0)
    if not (source.is_float and result.is_integer):
        return narrow(value.convert(register(result)), result)
    least, greatest = limits(result)
    inside = (value > least) & (value < greatest + 1)
    truncated = inside.select(value, 0.0).convert(register(result))
    saturated = (value > 0).select(greatest, (value < 0).select(least, truncated))
    return inside.select(truncated, saturated)
