"""The Python that runs on the host: control flow, memory, checks and launches.

A dimension is a Python integer, and any other value is a buffer on the device, a scalar too. The host reads
one, and so waits for the device, only to branch on it, to check it or to print it.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod

from kina_hw.numerics.elements import encode
from kina_hw.plan import steps
from kina_hw.plan.expressions import Apply, Argument, Expr, Literal, Position, Read, nodes, rewrite
from kina_hw.plan.steps import is_buffer, shape, tensor
from kina_hw.triton import groups, handwritten, statements
from kina_hw.triton.arithmetic import INFIX
from kina_hw.triton.launches import Copies, Formula, launch
from kina_hw.triton.module import Module, Signature
from kina_hw.triton.text import Lines, Names, comment, grouped, listed, polynomial
from kina_hw.triton.writer import Tiling
from kina_smt import And, Atom, Compare, Dim, Fact, Maximum, Minimum, Not, Or, Quotient, Variable
from kina_syntax import Span
from kina_types.core import ir, ops
from kina_types.core.rows import EachGroup
from kina_types.core.types import DType, TensorType

# A scalar's formula is repeated in each kernel that uses it, to save a launch, up to this size.
_MOST_INLINED = 24
_ORIGIN = Position(Dim.of(0), ())


def count_of(value: ir.Value) -> Dim:
    return prod(shape(value), start=Dim.of(1))


class Host(Lines):
    """Writes one function."""

    def __init__(self, module: Module, functions: Mapping[str, str], procedure: steps.Procedure) -> None:
        super().__init__()
        self.module, self.functions, self.procedure, self.names = module, functions, procedure, Names()
        self.buffers: ChainMap[ir.Value, str] = ChainMap()
        self.formulas: dict[ir.Value, Formula] = {}
        # Set while the passes of a loop share launches. Each then has its own stretch of a temporary buffer.
        self.copies: Copies | None = None
        self.stretches: groups.Stretches | None = None
        # How many groups have rows. Only a loop that cannot share launches needs that on the host.
        performed = [
            x.statement.op for x in steps.every_step(procedure.body.steps) if isinstance(x, steps.Perform)
        ]
        self.unread = {op.stop.variable for op in performed if isinstance(op, EachGroup)}
        self.found: dict[str, tuple[ir.Value, Dim]] = {}

    def entry(self) -> str:
        function, body = self.procedure.function, self.procedure.body
        for generic in function.generics:
            self.add(f"{self.names.dim(generic.name)} = dims[{generic.name!a}]")
        self.add(f"{listed(map(self.fresh, body.parameters))} = arguments")
        self._steps(body)
        for value in body.results:
            if not is_buffer(value):
                self.buffer(value)
        self.add(f"return {listed(self.shaped(value, copy=not is_buffer(value)) for value in body.results)}")
        return "\n".join([comment(function.span), "def run(device, dims, arguments):", *self.lines])

    def callee(self) -> str:
        function, body = self.procedure.function, self.procedure.body
        parameters = [
            *[self.names.dim(each.name) for each in function.generics],
            *map(self.fresh, body.parameters),
        ]
        self._steps(body)
        self.add(f"return {listed(self._outcome(body))}")
        header = f"def {self.functions[function.name]}({', '.join(['device', *parameters])}):"
        return "\n".join([comment(function.span), header, *self.lines])

    # Dimensions.

    def dim(self, dim: Dim) -> str:
        return polynomial(dim, lambda monomial: map(self._atom, monomial))

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return self.names.dim(atom.name)
        left, right = self.dim(atom.left), self.dim(atom.right)
        if isinstance(atom, Minimum | Maximum):
            return f"{'min' if isinstance(atom, Minimum) else 'max'}({left}, {right})"
        # A divisor is below 1 only in a part of a fact that another part makes irrelevant.
        divisor = right if atom.right.constant else f"max({right}, 1)"
        return f"({grouped(left)} {'//' if isinstance(atom, Quotient) else '%'} {divisor})"

    def holds(self, fact: Fact) -> str:
        match fact:
            case Compare(op, left, right):
                return f"{self.dim(left)} {op} {self.dim(right)}"
            case And(parts):
                return " and ".join(grouped(self.holds(part)) for part in parts) or "True"
            case Or(parts):
                return " or ".join(grouped(self.holds(part)) for part in parts) or "False"
            case Not(inner):
                return f"not ({self.holds(inner)})"

    def bound(self, name: str, text: str) -> Dim:
        self.add(f"{self.names.dim(name)} = {text}")
        return Dim.var(name)

    # Values.

    def fresh(self, value: ir.Value) -> str:
        self.buffers[value] = self.names.fresh(value.name)
        return self.buffers[value]

    def define(self, value: ir.Value, text: str) -> str:
        self.add(f"{self.fresh(value)} = {text}")
        return self.buffers[value]

    def allocate(self, value: ir.Value) -> str:
        count = self.stretches.reserve(value, count_of(value)) if self.stretches else count_of(value)
        return self.define(value, f'device.empty("{tensor(value).dtype.value}", {self.dim(count)})')

    def release(self, value: ir.Value) -> None:
        self.add(f"del {self.buffers[value]}")

    @contextmanager
    def temporary(self, hint: str, dtype: DType, count: Dim) -> Iterator[ir.Value]:
        buffer = ir.Value(hint, TensorType(dtype, (count,)))
        self.allocate(buffer)
        yield buffer
        self.release(buffer)

    def buffer(self, value: ir.Value) -> str:
        """A scalar that is only a formula so far is computed now."""
        if value not in self.buffers:
            formula = self.formulas[value]
            if isinstance(formula.value, Literal):
                return self.upload(value, [formula.value.value])
            self._store(value, formula, None)
        return self.buffers[value]

    def upload(self, value: ir.Value, numbers: Sequence[ops.Number]) -> str:
        dtype = tensor(value).dtype
        return self.define(
            value, f'device.upload("{dtype.value}", bytes.fromhex("{encode(numbers, dtype).hex()}"))'
        )

    def shaped(self, value: ir.Value, copy: bool = False) -> str:
        name, extents = self.buffer(value), list(map(self.dim, shape(value)))
        name = f"device.copy({name}, 1)" if copy else name
        return f"({name}, ({', '.join(extents)}{',' * (len(extents) == 1)}))"

    def scalar(self, value: ir.Value) -> str:
        """A bool or an i64 as a Python value."""
        known = self._known(self.formulas[value].value) if value in self.formulas else None
        return known or f"device.scalar({self.buffer(value)})"

    def _known(self, node: Expr) -> str | None:
        """What depends only on dimensions need not be asked of the device."""
        match node:
            case Literal(DType.BOOL | DType.I64, number):
                return repr(number)
            case Position(offset, ()):
                return grouped(self.dim(offset))
            case Apply(DType.BOOL, function, (left, right)) if function in INFIX:
                sides = self._known(left), self._known(right)
                return f"({sides[0]} {INFIX[function]} {sides[1]})" if all(sides) else None
            case _:
                return None

    def argsort(self, order: ir.Value, keys: ir.Value, *sizes: Dim, descending: bool) -> None:
        """The sizes are those of the tensor and of its axis, and that axis's stride."""
        self.uses("merge_runs", (tensor(keys).dtype, DType.I64, DType.I64), "flat_tiles", sizes[0])
        words = [self.buffer(keys), *map(self.dim, sizes), str(int(descending))]
        self.define(order, f"argsort(device, {', '.join(words)})")

    def uses(self, kernel: str, pointers: tuple[DType, ...], tiling: str, count: Dim) -> None:
        """Notes a kernel of the prelude."""
        extent = Dim.var("count") if count.constant is None else count
        self.module.signatures[Signature(kernel, pointers, Tiling(tiling, (extent,), ("BLOCK",)))] = None

    def _inlined(self, roots: Sequence[Expr], slots: list[ir.Value]) -> list[Expr]:
        """With formulas in place of scalars. What those read joins the slots."""
        replaced: dict[Expr, Expr] = {}
        for node in nodes(roots):
            if isinstance(node, Argument) and (formula := self.formulas.get(slots[node.slot])):
                numbers = range(len(slots), len(slots) + len(formula.inputs))
                (replaced[node],) = steps.renumbered([formula.value], numbers)
                slots += formula.inputs
        return rewrite(roots, lambda node: node, replaced)

    def prepared(self, step: steps.Launch) -> steps.Launch:
        slots = list(step.slots)
        kernel = step.kernel.with_expressions(self._inlined(step.kernel.expressions, slots))
        return replace(step, kernel=kernel).on(slots)

    def formula(self, value: Expr, inputs: Sequence[ir.Value]) -> Formula:
        slots = list(inputs)
        (value,) = self._inlined([value], slots)
        used = list(dict.fromkeys(slots[x.slot] for x in nodes([value]) if isinstance(x, Read | Argument)))
        (value,) = steps.renumbered([value], [used.index(x) if x in used else 0 for x in slots])
        return Formula(value, tuple(used))

    def _store(self, result: ir.Value, formula: Formula, span: Span | None) -> None:
        cell = ir.Value(result.name, result.type)
        self.allocate(cell)
        kernel = steps.Kernel(
            (), (Read(formula.value.dtype, len(formula.inputs), _ORIGIN),), (formula.value,)
        )
        launch(self, steps.Launch(kernel, (*formula.inputs, cell), span or self.procedure.function.span))
        self.buffers[result] = self.buffers[cell]

    # Steps.

    def _steps(self, body: steps.Body) -> None:
        last = {value: step for step in body.steps for value in steps.needs(step)}
        made = {step.buffer for step in body.steps if isinstance(step, steps.Allocate)} - set(body.results)
        for step in body.steps:
            match step:
                case steps.Evaluate(result, Read(position=position), (cell,)) if (
                    position is _ORIGIN
                    and cell in made
                    and last[cell] is step
                    and count_of(cell).constant == 1
                ):
                    self.define(result, self.buffers[cell])  # Nothing will write to the cell again.
                case steps.Evaluate(result, value, inputs, span):
                    formula = self.formula(value, inputs)
                    parts = nodes([formula.value])
                    if len(parts) > _MOST_INLINED or any(isinstance(part, Read) for part in parts):
                        self._store(result, formula, span)
                    else:
                        self.formulas[result] = formula
                case steps.Perform():
                    self._perform(step)
                case _:
                    self.run(step)

    def run(self, step: steps.Allocate | steps.Claim | steps.Release | steps.Launch) -> None:
        match step:
            case steps.Allocate(buffer):
                self.allocate(buffer)
            case steps.Claim(buffer, source, move=True):
                self.buffers[buffer] = self.buffers[source]
            case steps.Claim(buffer, source):
                self.define(buffer, f"device.copy({self.buffers[source]}, {self.dim(count_of(buffer))})")
            case steps.Release(buffer):
                self.release(buffer)
            case steps.Launch():
                launch(self, step)

    def _outcome(self, body: steps.Body) -> list[str]:
        return [*map(self.buffer, body.results), *map(self.dim, body.witnesses)]

    @contextmanager
    def _scope(self, body: steps.Body, arguments: Sequence[str]) -> Iterator[None]:
        """A scalar that is computed inside a block is not there after it."""
        self.buffers = self.buffers.new_child(dict(zip(body.parameters, arguments, strict=True)))
        self._steps(body)
        yield
        self.buffers = self.buffers.parents

    def _hand_over(self, names: Sequence[str], values: Sequence[ir.Value], texts: Sequence[str]) -> None:
        """Assigns all at once. A buffer keeps only its new name, so that deleting that frees it."""
        pairs = [pair for pair in zip(names, texts, strict=True) if pair[0] != pair[1]]
        if pairs:
            self.add(" = ".join(", ".join(side) for side in zip(*pairs, strict=True)))
        given = [self.buffers[value] for value in values if is_buffer(value)]
        if spent := [name for name in given if name not in names]:
            self.add(f"del {', '.join(spent)}")

    def _body(self, body: steps.Body, arguments: Sequence[str], names: Sequence[str]) -> None:
        with self._scope(body, arguments):
            self._hand_over(names, body.results, self._outcome(body))

    def _perform(self, step: steps.Perform) -> None:
        statement, op = step.statement, step.statement.op
        match op:
            case ops.If(fact):
                condition = self.scalar(step.operands[0]) if fact is None else self.holds(fact)
                names = [*map(self.fresh, statement.results), *map(self.names.dim, statement.binds)]
                for header, body in zip((f"if {condition}", "else"), step.bodies, strict=True):
                    with self.block(header):
                        self._body(body, (), names)
            case handwritten.Grid():
                handwritten.launch(self, step, op, self._carried(step))
            case EachGroup() if groups.together(self, step, op):
                pass
            case ops.For(index, start, stop):
                if stop.variable in self.found:
                    self.bound(str(stop), self.scalar(self.found[str(stop)][0]))
                carried = self._carried(step)
                with self.block(f"for {self.names.dim(index)} in range({self.dim(start)}, {self.dim(stop)})"):
                    self._body(step.bodies[0], carried, carried)
            case ops.While():
                carried, (test, body) = self._carried(step), step.bodies
                with self.block("while True"):
                    with self._scope(test, carried), self.block(f"if not {self.scalar(test.results[0])}"):
                        self.add("break")
                    self._body(body, carried, carried)
            case _:
                statements.perform(self, statement, step.operands)

    def _carried(self, step: steps.Perform) -> list[str]:
        given = list(map(self.buffer, step.operands))
        names = list(map(self.fresh, step.statement.results))
        self._hand_over(names, step.operands, given)
        return names
