"""What the rules are written in: checked dimensions, tensors, `linalg.generic` and nests of loops.

Every extent is dynamic, so that two shapes proved equal have one type. A tensor of rank 0 is a plain scalar.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import TypeAlias

from kina_mlir.linalg.elements import spelled
from kina_mlir.linalg.writer import INDEX, Unit, Value, Writer, declared, listed, typed, types_of
from kina_smt import And, Atom, Compare, Dim, Fact, Maximum, Minimum, Not, Or, Quotient, Variable
from kina_syntax import Span
from kina_types.core import ir
from kina_types.core.types import DType, TensorType, Type

_PREDICATES = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}
_OVERFLOW = ("K7210", "a size computed here does not fit in 64 bits")

# For each axis of a tensor, the loop that runs along it, or None to stay at 0.
Axes: TypeAlias = Sequence[int | None]
Step: TypeAlias = Callable[[list[Value], list[Value]], Sequence[Value]]


@dataclass(frozen=True, slots=True)
class Form:
    """The type of a flat value."""

    dtype: DType
    shape: tuple[Dim, ...]

    @staticmethod
    def of(type_: Type) -> Form:
        assert isinstance(type_, TensorType)
        return Form(type_.dtype, type_.dims)

    @property
    def axes(self) -> range:
        return range(len(self.shape))

    @property
    def tensor_type(self) -> str:
        return f"tensor<{'?x' * len(self.shape)}{spelled(self.dtype)}>"

    @property
    def type(self) -> str:
        return self.tensor_type if self.shape else spelled(self.dtype)


def is_tensor(value: Value) -> bool:
    return value.type.startswith("tensor")


def _element_type(tensor: Value) -> str:
    return tensor.type.removeprefix("tensor<").removesuffix(">").replace("?x", "")


class Builder(Writer):
    def __init__(self, unit: Unit, span: Span | None) -> None:
        super().__init__(unit, span)
        self.values: dict[ir.Value, Value] = {}
        self._dims: ChainMap[Dim, Value] = ChainMap()

    @contextmanager
    def region(self, head: str, results: Sequence[Value] = (), tail: str = "}") -> Iterator[None]:
        self._dims = self._dims.new_child()
        with super().region(head, results, tail):
            yield
        self._dims = self._dims.parents

    # Dimensions. The checker's proofs are about unbounded integers, so every step checks for overflow.

    def bind(self, names: Sequence[str], values: Sequence[Value]) -> None:
        self._dims.update(zip(map(Dim.var, names), values, strict=True))

    def dim(self, dim: Dim) -> Value:
        if dim not in self._dims:
            terms = [self._term(*term) for term in dim.terms] or [self.index(0)]
            self._dims[dim] = reduce(partial(self._checked, "size.add"), terms)
        return self._dims[dim]

    def dims(self, dims: Sequence[Dim]) -> list[Value]:
        return [self.dim(dim) for dim in dims]

    def holds(self, fact: Fact) -> Value:
        match fact:
            case Compare(op, left, right):
                return self.compare(_PREDICATES[op], self.dim(left), self.dim(right))
            case And(parts):
                return reduce(
                    partial(self.apply, "arith.andi"), map(self.holds, parts), self.constant("true", "i1")
                )
            case Or(parts):
                return reduce(
                    partial(self.apply, "arith.ori"), map(self.holds, parts), self.constant("false", "i1")
                )
            case Not(inner):
                return self.invert(self.holds(inner))

    def _term(self, monomial: Sequence[Atom], coefficient: int) -> Value:
        if not -(2**63) <= coefficient < 2**63:
            self.check(self.constant("false", "i1"), *_OVERFLOW)
            return self.index(0)
        factors = [self._atom(atom) for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(self.index(coefficient))
        return reduce(partial(self._checked, "size.multiply"), factors)

    def _atom(self, atom: Atom) -> Value:
        dim = Dim.of_atom(atom)
        if dim not in self._dims:
            assert not isinstance(atom, Variable), f"{atom.name} is not bound"
            pair = self.dims([atom.left, atom.right])
            if isinstance(atom, Minimum | Maximum):
                self._dims[dim] = self.apply(
                    "arith.minsi" if isinstance(atom, Minimum) else "arith.maxsi", *pair
                )
            else:
                both = self.call(self.unit.helper("element.divmod_integers", INDEX), pair, [INDEX, INDEX])
                self._dims[dim] = both[0 if isinstance(atom, Quotient) else 1]
        return self._dims[dim]

    def _checked(self, helper: str, left: Value, right: Value) -> Value:
        return self.call(self.unit.helper(helper), [left, right, self.failure(*_OVERFLOW)], [INDEX])[0]

    # Tensors.

    def empty(self, form: Form) -> Value:
        """A true tensor, even at rank 0."""
        self.dim(prod(form.shape, start=Dim.of(form.dtype.bytes)))  # Upstream's own product would wrap.
        text = f"tensor.empty({listed(self.dims(form.shape))}) : {form.tensor_type}"
        return self.op(text, form.tensor_type, "empty")

    def full(self, form: Form, element: Value) -> Value:
        """A true tensor, even at rank 0."""
        text = f"linalg.fill ins({typed([element])}) outs({typed([self.empty(form)])}) -> {form.tensor_type}"
        return self.op(text, form.tensor_type, "full")

    def copy(self, form: Form, tensor: Value) -> Value:
        text = f"linalg.copy ins({typed([tensor])}) outs({typed([self.empty(form)])}) -> {tensor.type}"
        return self.op(text, tensor.type, "copy")

    def read(self, tensor: Value, place: Sequence[Value]) -> Value:
        if not is_tensor(tensor):
            return tensor
        return self.op(f"tensor.extract {tensor}[{listed(place)}] : {tensor.type}", _element_type(tensor))

    def write(self, tensor: Value, place: Sequence[Value], element: Value) -> Value:
        if not is_tensor(tensor):
            return element
        return self.op(f"tensor.insert {element} into {tensor}[{listed(place)}] : {tensor.type}", tensor.type)

    def reshape(self, tensor: Value, form: Form) -> Value:
        """To a rank of at least 1."""
        type_ = f"tensor<{len(form.shape)}xindex>"
        shape = self.op(f"tensor.from_elements {listed(self.dims(form.shape))} : {type_}", type_, "shape")
        return self.op(
            f"tensor.reshape {tensor}({shape}) : ({tensor.type}, {type_}) -> {form.type}", form.type
        )

    def position(self, loop: int) -> Value:
        """Inside `generic` or `tabulate`, how far a loop has come."""
        return self.op(f"linalg.index {loop} : index", INDEX, "i")

    def generic(
        self,
        loops: int,
        inputs: Sequence[tuple[Value, Axes]],
        outputs: Sequence[Value],
        axes: Axes,
        step: Step,
    ) -> list[Value]:
        """`step` takes an element of each input and of each output, and gives the outputs' new elements."""
        names = listed(f"d{loop}" for loop in range(loops))
        maps = listed(
            f"affine_map<({names}) -> ({listed(0 if loop is None else f'd{loop}' for loop in each)})>"
            for each in [*(each for _, each in inputs), *[axes] * len(outputs)]
        )
        kinds = listed('"parallel"' if loop in axes else '"reduction"' for loop in range(loops))
        operands = [value for value, _ in inputs]
        results = [self.fresh(output.type, "t") for output in outputs]
        self.line(f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}", results)
        head = f"ins({typed(operands)}) " * bool(inputs) + f"outs({typed(outputs)})"
        with self.region(f"    {head}", tail=f"}} -> ({types_of(outputs)})"):
            given = [self.fresh(_element_type(value), "in") for value in operands]
            so_far = [self.fresh(_element_type(value), "out") for value in outputs]
            self.line(f"^bb0({declared([*given, *so_far])}):")
            self.line(f"linalg.yield {typed(step(given, so_far))}")
        return results

    def tabulate(
        self, form: Form, inputs: Sequence[tuple[Value, Axes]], element: Callable[[list[Value]], Value]
    ) -> Value:
        """A new tensor, each of whose elements is made from one element of each input."""
        if not form.shape:
            return element([self.read(value, [self.index(0) for _ in axes]) for value, axes in inputs])
        return self.generic(
            len(form.shape), inputs, [self.empty(form)], form.axes, lambda xs, _: [element(xs)]
        )[0]

    # Loops.

    def loop(
        self,
        start: Value,
        stop: Value,
        carried: Sequence[Value],
        step: Callable[[Value, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        i = self.fresh(INDEX, "i")
        current = [self.fresh(value.type, "carried") for value in carried]
        results = [self.fresh(value.type, "last") for value in carried]
        head = f"scf.for {i} = {start} to {stop} step {self.index(1)}"
        if carried:
            pairs = listed(f"{new} = {old}" for new, old in zip(current, carried, strict=True))
            head += f" iter_args({pairs}) -> ({types_of(carried)})"
        with self.region(head, results):
            self.line(f"scf.yield {typed(step(i, current))}")
        return results

    def nest(self, shape: Sequence[Dim], carried: Sequence[Value], step: Step) -> list[Value]:
        """Visits each place of a shape in row-major order. `step` takes the place and the carried values."""
        extents = self.dims(shape)

        def within(place: list[Value], current: list[Value]) -> Sequence[Value]:
            if len(place) == len(extents):
                return step(place, current)
            return self.loop(
                self.index(0), extents[len(place)], current, lambda i, now: within([*place, i], now)
            )

        return list(within([], list(carried)))

    def branch(
        self,
        condition: Value,
        types: Sequence[str],
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        results = [self.fresh(type_, "chosen") for type_ in types]
        with self.region(f"scf.if {condition} -> ({listed(types)})", results, tail=""):
            self.line(f"scf.yield {typed(then())}")
        with self.region("} else"):
            self.line(f"scf.yield {typed(otherwise())}")
        return results
