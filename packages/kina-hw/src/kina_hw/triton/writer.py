"""Writes one kernel: its parameters, its axes, and the plan's expressions as tiles over those axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from kina_hw.plan.expressions import Apply, Argument, Expr, Literal, Nest, Position, Read, volume
from kina_hw.plan.steps import Kernel
from kina_hw.triton import arithmetic
from kina_hw.triton.text import Lines, Names, grouped, polynomial
from kina_smt import Atom, Dim, Maximum, Minimum, Quotient, Variable
from kina_types.core.types import DType


@dataclass(frozen=True, slots=True)
class Tiling:
    """The function of the prelude that chooses the grid and the tile sizes, and what it is given."""

    function: str
    extents: tuple[Dim, ...]
    constants: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Axis:
    """Loops flattened into one side of a tile: a vector of indices for each, and which lanes are inside."""

    name: str
    block: str
    indices: Mapping[str, str]
    inside: str


UNIT = Axis("tl.arange(0, 1)", "1", {}, "")


class Writer(Lines):
    """`sizes` are what the host passes, and `local` the dimensions that the kernel finds for itself."""

    def __init__(self, hints: Sequence[str]) -> None:
        super().__init__()
        self.names = Names()
        self.pointers = [self.names.fresh(hint) for hint in hints]
        self.sizes: dict[Atom, str] = {}
        self.local: dict[str, str] = {}
        # The loops of which a program takes one pass.
        self.fixed: dict[str, str] = {}

    def let(self, hint: str, text: str) -> str:
        if text.isidentifier():
            return text
        name = self.names.fresh(hint)
        self.add(f"{name} = {text}")
        return name

    def dim(self, dim: Dim) -> str:
        return polynomial(dim, lambda monomial: map(self.atom, monomial))

    def size(self, dim: Dim) -> str:
        """As a value of the index type, even if it is a literal."""
        return self.dim(dim) if dim.constant is None else f"tl.full((), {dim.constant}, INDEX)"

    def atom(self, atom: Atom) -> str:
        if atom.variables.isdisjoint(self.local):
            if atom not in self.sizes:
                named = isinstance(atom, Variable)
                self.sizes[atom] = (
                    self.names.dim(str(Dim.of_atom(atom))) if named else self.names.fresh("size")
                )
            return self.sizes[atom]
        if isinstance(atom, Variable):
            return self.local[atom.name]
        sides = f"{self.size(atom.left)}, {self.size(atom.right)}"
        if isinstance(atom, Minimum | Maximum):
            return f"tl.{'minimum' if isinstance(atom, Minimum) else 'maximum'}({sides})"
        return f"floor_divmod({sides})[{int(not isinstance(atom, Quotient))}]"

    def unflattened(self, flat: str, loops: Nest) -> dict[str, str]:
        indices = {}
        for n, loop in enumerate(loops):
            text = flat + (f" // {grouped(self.dim(volume(loops[n + 1 :])))}" if loops[n + 1 :] else "")
            indices[loop.name] = self.let("i", f"{text} % {grouped(self.dim(loop.extent))}" if n else text)
        return indices

    def axis(self, hint: str, loops: Nest, start: str, block: str) -> Axis:
        name = self.let(hint, f"{start} + tl.arange(0, {block}).to(INDEX)")
        inside = self.let(f"{hint} inside", f"{name} < {self.dim(volume(loops))}")
        return Axis(name, block, self.unflattened(name, loops), inside)

    @contextmanager
    def sweep(self, hint: str, loops: Nest, block: str, first: str = "0", stop: str = "") -> Iterator[Axis]:
        start = self.names.fresh("start")
        with self.block(f"for {start} in range({first}, {stop or self.dim(volume(loops))}, {block})"):
            yield self.axis(hint, loops, start, block)

    def leave_unless(self, condition: str) -> None:
        """The grid is sized for the largest that a local dimension can be."""
        if self.local:
            with self.block(f"if not ({condition})"):
                self.add("return")

    def finish(self, name: str, remark: str, constants: Sequence[str]) -> str:
        sizes = list(self.sizes.values())
        parameters = [*self.pointers, *sizes, *[f"{each}: tl.constexpr" for each in (*constants, "INDEX")]]
        casts = [f"    {size} = tl.cast({size}, INDEX)" for size in sizes]
        return "\n".join(
            [remark, "@triton.jit", f"def {name}({', '.join(parameters)}):", *casts, *self.lines]
        )


@dataclass
class Frame:
    """A tile with these axes, in the block being written. A value is broadcast along those it is not on.

    With `reciprocals`, a tile is divided by a smaller one through its reciprocal, as scores are in attention.
    """

    out: Writer
    axes: tuple[Axis, ...]
    known: dict[Expr, str] = field(default_factory=dict)
    reciprocals: bool = False

    def along(self, axis: Axis, vector: str) -> str:
        subscripts = [":" if each is axis else "None" for each in self.axes]
        return vector if len(self.axes) == 1 else f"{vector}[{', '.join(subscripts)}]"

    @property
    def shape(self) -> str:
        return f"({', '.join(axis.block for axis in self.axes)}{',' * (len(self.axes) == 1)})"

    def inside(self, axes: Sequence[Axis]) -> str:
        return " & ".join(self.along(axis, axis.inside) for axis in axes if axis.inside)

    def axes_of(self, node: Expr) -> list[Axis]:
        return [axis for axis in self.axes if not node.free.isdisjoint(axis.indices)]

    def offset(self, position: Position, exact: bool = False) -> str:
        """In the index type, which a place in a buffer fits; or if `exact` as an i64."""
        wide = ".to(tl.int64)" if exact else ""
        indices = {name: text + wide for name, text in self.out.fixed.items()}
        indices |= {name: self.along(x, text) + wide for x in self.axes for name, text in x.indices.items()}
        indices |= {name: self.value(x) + ("" if exact else ".to(INDEX)") for name, x in position.lookups}

        def factors(monomial: tuple[Atom, ...]) -> list[str]:
            own = [x for x in monomial if isinstance(x, Variable) and x.name in indices]
            return [indices[x.name] for x in own] + [
                self.out.atom(x) + wide for x in monomial if x not in own
            ]

        return polynomial(position.offset, factors)

    def load(self, read: Read) -> str:
        """As it lies in memory, with zeros outside."""
        return arithmetic.load(self._address(read), self.inside(self.axes_of(read)))

    def _address(self, read: Read) -> str:
        offset = self.offset(read.position)
        return self.out.pointers[read.slot] + ("" if offset == "0" else f" + {grouped(offset)}")

    def value(self, node: Expr) -> str:
        if node not in self.known:
            hint = node.function if isinstance(node, Apply) else type(node).__name__.lower()
            self.known[node] = self.out.let(hint, self._text(node))
        return self.known[node]

    def _text(self, node: Expr) -> str:
        match node:
            case Literal(dtype, number):
                return arithmetic.literal(number, dtype)
            case Argument(dtype, slot):
                return arithmetic.loaded(f"tl.load({self.out.pointers[slot]})", dtype)
            case Position(offset) if offset.constant is not None:
                return arithmetic.literal(offset.constant, DType.I64)
            case Position():
                return self.offset(node, exact=True)
            case Read(dtype):
                return arithmetic.loaded(self.load(node), dtype)
            case Apply(DType.F32, "divide", (top, bottom)) if self.reciprocals and (
                len(self.axes_of(bottom)) < len(self.axes_of(top))
            ):
                inverse = Apply(DType.F32, "divide", (Literal(DType.F32, 1.0), bottom))
                return f"{self.value(top)} * {self.value(inverse)}"
            case _:
                assert isinstance(node, Apply), "a schedule computes each fold before what uses it"
                *first, last = node.operands
                infix = node.function in arithmetic.INFIX and (bare := _bare(last))
                operands = [*map(self.value, first), bare if infix else self.value(last)]
                return arithmetic.apply(node.function, operands, last.dtype, node.dtype)

    def filled(self, node: Expr) -> str:
        """With the whole shape of the tile."""
        name = self.value(node)
        return name if len(self.axes_of(node)) == len(self.axes) else f"tl.broadcast_to({name}, {self.shape})"

    def target(self, target: Read) -> tuple[str, str]:
        """The pointers for the whole tile, and the keyword that masks them."""
        address, mask = self._address(target), self.inside(self.axes)
        if len(self.axes_of(target)) < len(self.axes):
            address += f" + tl.zeros({self.shape}, INDEX)"
        return address, f", mask={mask}" if mask else ""

    def store(self, kernel: Kernel) -> None:
        """Every value is found before any is stored, since a target may also be an input."""
        values = [
            Apply(value.dtype, "add", (target, value)) if kernel.accumulate else value
            for target, value in zip(kernel.targets, kernel.values, strict=True)
        ]
        names = list(map(self.value, values))
        if len(names) > 1 and any(kernel.reads(target.slot) for target in kernel.targets):
            # Two stores may give one element to different threads, each of which loads it for itself.
            self.out.add("tl.debug_barrier()")
        for target, name in zip(kernel.targets, names, strict=True):
            address, mask = self.target(target)
            self.out.add(f"tl.store({address}, {arithmetic.stored(name, target.dtype)}{mask})")


def _bare(node: Expr) -> str:
    """A literal that Python's own spelling gives exactly, beside a tile of its type."""
    if (
        not isinstance(node, Literal)
        or node.dtype in (DType.BOOL, DType.F64)
        or not math.isfinite(node.value)
    ):
        return ""
    number = arithmetic.rounded(node.value, node.dtype)
    return repr(number) if 1e-30 < abs(number) < 1 << 31 else ""
