"""What the registers of the tile IR hold in a symbolic run. A pure one is worked out when it is first needed.

An integer is a polynomial, a flag a fact, and a pointer a block and an offset. A vector is the value of any
one of its lanes. Whatever is not modelled, such as a comparison of floats, is an unknown.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import TypeAlias

from kina_hw.bounds.prover import Prover
from kina_hw.bounds.symbols import ONE, ZERO, Path, Symbols, at_most, implies
from kina_hw.tile import ir
from kina_hw.tile.ir import Scalar
from kina_hw.tile.term import Term
from kina_smt import FALSE, TRUE, And, Atom, Compare, Dim, Fact, Maximum, Minimum, Not, Or, Quotient, Variable
from kina_smt.dims import long_division

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


@dataclass(frozen=True, slots=True)
class Block:
    """`threads` is set for a `kina_call`, and `content` for a constant."""

    size: Dim
    threads: Dim | None = None
    content: bytes = b""


@dataclass(frozen=True, slots=True)
class Pointer:
    """Without a block it may point anywhere. The other fields repeat the notes `Indexes` and `Tally`."""

    block: Block | None = None
    offset: Dim = ZERO
    indexes: Dim | None = None
    tally: int | None = None


@dataclass(frozen=True, slots=True)
class Either:
    condition: Fact
    chosen: Pointer | Either
    other: Pointer | Either


Value: TypeAlias = Dim | Fact | Pointer | Either | None


@dataclass(slots=True)
class Frame:
    """One run of a region. `sizes` has the dimensions that host code has bound."""

    parent: Frame | None
    path: Path
    definitions: Mapping[ir.Register, ir.Instruction]
    sizes: ChainMap[str, tuple[ir.Operand, Dim]]
    values: dict[ir.Register, Value] = field(default_factory=dict)
    # Accesses under the same mask share a path, and so what is proved on it.
    masked: dict[tuple[Fact, Path], Path] = field(default_factory=dict)


class Values:
    def __init__(self, prover: Prover, hinted: set[ir.Operand]) -> None:
        self._prover, self._hinted = prover, hinted
        self.symbols: Symbols = prover.symbols

    def get(self, operand: ir.Operand, frame: Frame) -> Value:
        if operand.type.scalar.is_float:
            return None
        if isinstance(operand, ir.Immediate):
            return self._immediate(operand)
        owner: Frame | None = frame
        while owner and operand not in owner.values:
            if instruction := owner.definitions.get(operand):
                self.bind(operand, self._compute(instruction, operand, owner), owner)
            else:
                owner = owner.parent
        assert owner, f"%{operand.number} is not defined"
        return owner.values[operand]

    def number(self, operand: ir.Operand, frame: Frame) -> Dim:
        value = self.get(operand, frame)
        assert isinstance(value, Dim)
        return value

    def flag(self, operand: ir.Operand, frame: Frame) -> Fact:
        value = self.get(operand, frame)
        assert isinstance(value, Fact)
        return value

    def pointer(self, operand: ir.Operand, frame: Frame) -> Pointer | Either:
        value = self.get(operand, frame)
        assert isinstance(value, Pointer | Either)
        return value

    def bind(self, register: ir.Register, value: Value, frame: Frame) -> None:
        """An index gets a symbol of its own, so that its hint outlives the arithmetic around it."""
        if register in self._hinted and isinstance(value, Dim) and value.constant is None:
            value = self.symbols.alias(value).value
        frame.values[register] = value

    def unknown(self, type_: ir.Type) -> Value:
        match type_.scalar:
            case Scalar.POINTER:
                return Pointer()
            case Scalar.I1:
                return at_most(1, self.symbols.unknown())
            case scalar:
                return None if scalar.is_float else self.symbols.unknown()

    def size(self, dim: Dim, frame: Frame, atoms: Mapping[Atom, Term] | None = None) -> Dim:
        """A dimension of core, in a kernel that has these atoms or else in host code."""

        def of(atom: Atom) -> Dim:
            if atoms is not None:
                return self.number(atoms[atom].operand, frame)
            if isinstance(atom, Variable):
                return frame.sizes[atom.name][1]
            left, right = self.size(atom.left, frame), self.size(atom.right, frame)
            if isinstance(atom, Minimum | Maximum):
                return (self.symbols.minimum if isinstance(atom, Minimum) else self.symbols.maximum)(
                    left, right
                )
            whole, rest = long_division(left, right) if right != ZERO else (ZERO, left)
            divisor = self.symbols.maximum(right, ONE)
            quotient = whole if rest == ZERO else self.symbols.quotient(left, divisor)
            if isinstance(atom, Quotient):
                return quotient
            return ZERO if rest == ZERO else self.symbols.remainder(left, divisor, quotient, natural=True)

        return dim.map_atoms(of)

    def fact(self, fact: Fact, frame: Frame) -> Fact:
        match fact:
            case Compare(op, left, right):
                return self.symbols.compare(op, self.size(left, frame), self.size(right, frame))
            case And(parts) | Or(parts):
                return type(fact)(tuple(self.fact(part, frame) for part in parts))
            case Not(inner):
                return Not(self.fact(inner, frame))

    def _immediate(self, operand: ir.Immediate) -> Value:
        value = operand.value
        if not isinstance(value, tuple):
            return (TRUE if value else FALSE) if operand.type.scalar is Scalar.I1 else Dim.of(int(value))
        if value == tuple(range(len(value))):
            return self.symbols.lane(len(value))
        return self.unknown(operand.type)

    def _compute(self, instruction: ir.Instruction, result: ir.Register, frame: Frame) -> Value:
        op, scalar = instruction.op, result.type.scalar
        found: Value = None
        if isinstance(op, ir.Compute) and not any(x.type.scalar.is_float for x in instruction.operands):
            operands = [self.get(operand, frame) for operand in instruction.operands]
            found = self._any(op.primitive, operands, instruction.operands[0].type.scalar, scalar)
            if found is None and scalar is Scalar.I64:
                found = self._wide(op.primitive, operands, frame)
        return self.unknown(result.type) if found is None else found

    def _any(self, primitive: str, operands: list[Value], source: Scalar, result: Scalar) -> Value:
        """The operations that are modelled at every width."""
        symbols = self.symbols
        match primitive, operands:
            case "splat", [value]:
                return value
            case "offset", [Pointer() | Either() as pointer, Dim() as count]:
                return _moved(pointer, count)
            case "select", [Compare() | And() | Or() | Not() as condition, chosen, other]:
                return self._select(condition, chosen, other)
            case name, [Dim() as left, Dim() as right] if name in _COMPARISONS:
                return symbols.compare(_COMPARISONS[name], left, right)
            case "convert", [Dim() as value] if result is not Scalar.I1:
                least, most = symbols.interval(value)
                half = 1 << result.bits - 1
                if result.bits > source.bits or -half <= least <= most < half:
                    return value
                narrow, wraps = symbols.new(-half, half - 1), symbols.new()
                narrow.likely, wraps.likely = value, ZERO
                fits = And((at_most(-half, value), at_most(value, half - 1)))
                narrow.facts = (implies(fits, Compare("==", narrow.value, value)),)
                narrow.facts += (Compare("==", narrow.value, value - wraps.value * 2 * half),)
                return narrow.value
            case "convert", [Compare() | And() | Or() | Not() as flag]:
                return symbols.choose(flag, ONE, ZERO)
        flags = tuple(x for x in operands if isinstance(x, Fact))
        if len(flags) == 2 and primitive in ("and", "or"):
            return And(flags) if primitive == "and" else Or(flags)
        if len(flags) == 2 and primitive == "xor" and flags[1] == TRUE:
            return {TRUE: FALSE, FALSE: TRUE}.get(flags[0], Not(flags[0]))
        return None

    def _select(self, condition: Fact, chosen: Value, other: Value) -> Value:
        if isinstance(chosen, Dim) and isinstance(other, Dim):
            if isinstance(condition, Compare) and (condition.op, condition.left, chosen) == (
                "==",
                other,
                ZERO,
            ):
                # A digit that wraps. In this form the digits of a counter add up as polynomials.
                return other - condition.right * self.symbols.choose(condition, ONE, ZERO)
            return self.symbols.choose(condition, chosen, other)
        if isinstance(chosen, Pointer | Either) and isinstance(other, Pointer | Either):
            return Either(condition, chosen, other)
        assert isinstance(chosen, Fact)
        assert isinstance(other, Fact)
        return Or((And((condition, chosen)), And((Not(condition), other))))

    def _wide(self, primitive: str, operands: list[Value], frame: Frame) -> Dim | None:
        """Arithmetic on i64, which is taken not to wrap."""
        symbols = self.symbols
        if len(operands) != 2 or not isinstance(left := operands[0], Dim):
            return None
        if not isinstance(right := operands[1], Dim):
            return None
        match primitive, right.constant:
            case "add", _:
                return left + right
            case "sub", _:
                return left - right
            case "mul", _:
                return left * right
            case "div" | "rem", _:
                return self.divide(left, right, frame)[primitive == "rem"]
            case "shl", int(bits) if 0 <= bits < 63:
                return left * (1 << bits)
            case "shr", int(bits) if 0 <= bits < 63:
                return self._floor(left, Dim.of(1 << bits), frame)
            case "and", int(mask) if mask < 0 and (-mask).bit_count() == 1:
                return self._floor(left, -right, frame) * -mask
            case "and", int(mask) if mask >= 0 and (mask + 1).bit_count() == 1:
                return symbols.remainder(left, right + 1, self._floor(left, right + 1, frame), natural=True)
        return None

    def _floor(self, left: Dim, right: Dim, frame: Frame) -> Dim:
        return self.symbols.quotient(
            left, right, "plain" if self._prover.locally(left, frame.path) else "floor"
        )

    def divide(self, left: Dim, right: Dim, frame: Frame) -> tuple[Dim, Dim]:
        """The machine's quotient and remainder."""
        symbols = self.symbols
        natural = self._prover.locally(left, frame.path) and self._prover.readily(right - 1, frame.path)
        quotient = symbols.quotient(left, right, "plain" if natural else "truncate")
        if right.constant is None:
            self._cap(quotient, left, right, frame)
        return quotient, symbols.remainder(left, right, quotient, natural)

    def _cap(self, quotient: Dim, left: Dim, right: Dim, frame: Frame) -> None:
        """Finds that `n // (n // c)` is at most about c, which is how even blocks come to fit their space."""
        symbol, symbols = self.symbols.of(quotient), self.symbols
        if symbol is None or symbol.most < inf:
            return
        whole = left - right
        for part in symbols.cone(right.variables):
            if not part.quotient or (part.quotient[0] - part.quotient[1] - whole).constant is None:
                continue
            if not 1 < (most := symbols.interval(part.quotient[1])[1]) < inf:
                continue
            if self._prover.readily(int(most) - quotient, Path()):
                symbol.most = most
                return
            if self._prover.readily(int(most) - quotient, frame.path):
                frame.path = frame.path.given(at_most(quotient, int(most)))
                return


def _moved(pointer: Pointer | Either, count: Dim) -> Pointer | Either:
    if isinstance(pointer, Either):
        return Either(pointer.condition, _moved(pointer.chosen, count), _moved(pointer.other, count))
    return replace(pointer, offset=pointer.offset + count)
