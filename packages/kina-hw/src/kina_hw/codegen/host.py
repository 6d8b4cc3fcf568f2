"""The code that runs on the calling thread: control flow, scalars, memory, checks and kernel launches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod

from kina_hw.codegen import collectives, kernels, nests, polling, sorting, tasks
from kina_hw.codegen.dimensions import Dimensions
from kina_hw.codegen.scope import Scope
from kina_hw.numerics import elements
from kina_hw.plan import steps
from kina_hw.plan.memory import byte_size, keeps_its_buffers
from kina_hw.plan.steps import is_buffer, shape, tensor
from kina_hw.targets import Target
from kina_hw.tile import ir, notes
from kina_hw.tile.builder import Builder, Variable, assign, current
from kina_hw.tile.ir import INDEX, POINTER, CallField, Role, Scalar, Type
from kina_hw.tile.output import FAILURE, INTERRUPTED, POLL, TEXT, element_number, encoded
from kina_hw.tile.term import Term
from kina_smt import Dim
from kina_types.core import ir as core
from kina_types.core import ops
from kina_types.core.types import DType, Index

_SLOT = 8


def generate(
    plan: steps.Plan, target: Target, host: Callable[[Term, dict[str, str]], Host] | None = None
) -> ir.Program:
    builder, host = Builder(target), host or Host
    names = {procedure.function.name: f"function.{n}" for n, procedure in enumerate(plan)}
    called = {
        step.statement.op.function
        for procedure in plan
        for step in steps.every_step(procedure.body.steps)
        if isinstance(step, steps.Perform) and isinstance(step.statement.op, ops.Call)
    }
    builder.function(
        ir.ENTRY, Role.HOST, [POINTER] * 5, lambda given: host(given[0], names).entry(plan[0], given[1:])
    )
    for procedure in plan:
        if procedure.function.name in called:
            _define(builder, procedure, names[procedure.function.name], lambda call: host(call, names))
    return builder.finish()


def _define(builder: Builder, procedure: steps.Procedure, name: str, host: Callable[[Term], Host]) -> None:
    types = [
        POINTER,
        POINTER,
        *[INDEX] * len(procedure.function.generics),
        *map(_type, procedure.body.parameters),
    ]
    builder.function(name, Role.HOST, types, lambda given: host(given[0]).recursive(procedure, given[1:]))


def _type(value: core.Value) -> Type:
    return POINTER if is_buffer(value) else Type(elements.register(tensor(value).dtype))


def _count(extents: Sequence[Dim]) -> Dim:
    return prod(extents, start=Dim.of(1))


class Host:
    def __init__(self, call: Term, names: dict[str, str]) -> None:
        self.call, self.builder, self.names = call, call.builder, names
        self.dims = Dimensions(call)
        self.values: dict[core.Value, Term] = {}
        # For each tensor that the entry point is given, the table of arguments and its place there.
        self.arguments: dict[core.Value, tuple[Term, int]] = {}

    # Functions.

    def entry(self, procedure: steps.Procedure, parameters: Sequence[Term]) -> None:
        arguments, dims, results, extents = parameters
        body = procedure.body
        axes = [extent for value in body.results for extent in shape(value)]
        entries = (body.parameters, procedure.function.generics, body.results, axes)
        for table, listed in zip(parameters, entries, strict=True):
            self.builder.note(notes.Spans(table, Dim.of(len(listed) * _SLOT)))
        for n, generic in enumerate(procedure.function.generics):
            self.dims.bind(generic.name, dims.load(Scalar.I64, n))
        self.builder.note(notes.Given(procedure.function.facts))
        for n, value in enumerate(body.parameters):
            pointer = arguments.load(Scalar.POINTER, n)
            self.builder.note(notes.Spans(pointer, byte_size(value)))
            self.arguments[value] = arguments, n
            self.values[value] = pointer if is_buffer(value) else elements.load(pointer, tensor(value).dtype)
        self._steps(body)
        self.dims.span = procedure.function.span
        for n, value in enumerate(body.results):
            block = self.values[value]
            if not is_buffer(value):
                block = self._allocate(self.dims.value(byte_size(value)))
                elements.store(block, tensor(value).dtype, self.values[value])
            results.store(block, n)
        for n, extent in enumerate(axes):
            extents.store(self.dims.value(extent), n)

    def recursive(self, procedure: steps.Procedure, parameters: Sequence[Term]) -> None:
        """Takes where to put the results and witnesses, then the dimensions, then the arguments."""
        function = procedure.function
        results, *rest = parameters
        exhausted = self.builder.stack(1).address() < self.call.load(Scalar.I64, CallField.STACK_LIMIT.value)
        self.dims.span = function.span
        self._fail_if(exhausted, "K7220", "this recursion went too deep; does it end?")
        for generic, term in zip(function.generics, rest, strict=False):
            self.dims.bind(generic.name, term)
        self.builder.note(notes.Given(function.facts))
        slots = len(procedure.body.results) + len(procedure.body.witnesses)
        self.builder.note(notes.Spans(results, Dim.of(slots * _SLOT)))
        for n, term in enumerate(self._body(procedure.body, rest[len(function.generics) :])):
            results.offset(n * _SLOT).store(term)

    def _body(
        self, body: steps.Body, arguments: Sequence[Term], index: tuple[str, Term] | None = None
    ) -> list[Term]:
        """Its results, then its witnesses."""
        with self.dims.region():
            if index:
                self.dims.bind(*index)
            self.values.update(zip(body.parameters, arguments, strict=True))
            self._note_sizes(body.parameters)
            self._steps(body)
            self._note_sizes(body.results)
            return [*self._terms(body.results), *map(self.dims.value, body.witnesses)]

    def _terms(self, values: Sequence[core.Value]) -> list[Term]:
        return [self.values[value] for value in values]

    def _note_sizes(self, values: Iterable[core.Value]) -> None:
        for value in filter(is_buffer, values):
            self.builder.note(notes.Spans(self.values[value], byte_size(value)))

    def _note_indices(self, values: Iterable[core.Value]) -> None:
        for value in values:
            if isinstance(element := tensor(value).element, Index):
                self.builder.note(notes.Indexes(self.values[value], element.bound))

    # Steps.

    def _steps(self, body: steps.Body) -> None:
        for step in body.steps:
            self.run(step)

    def run(self, step: steps.Step) -> None:
        if isinstance(step, steps.Release):
            self._release(self.values[step.buffer])
        elif isinstance(step, steps.Perform):
            statement = step.statement
            self.dims.span = statement.span
            self.builder.note(notes.Source(statement.span))
            self._note_sizes(step.operands)
            self._note_indices(step.operands)
            found = self._perform(step, self._terms(step.operands))
            self.values.update(zip(statement.results, found, strict=False))
            for name, term in zip(statement.binds, found[len(statement.results) :], strict=True):
                self.dims.bind(name, term)
            self.builder.note(notes.Given(statement.promises))
            self._note_sizes(statement.results)
            self._note_indices(statement.results)
        else:
            self.dims.span = step.span
            self.builder.note(notes.Source(step.span))
            # An output may still hold the input whose buffer it took over, which is of another type.
            outputs = step.outputs if isinstance(step, steps.Launch) else ()
            self._note_indices(value for value in steps.needs(step) if value not in outputs)
            self._step(step)
            for value in outputs:
                self.builder.note(notes.Indexes(self.values[value], None))

    def _step(self, step: steps.Allocate | steps.Claim | steps.Evaluate | steps.Launch) -> None:
        match step:
            case steps.Allocate(buffer, on_stack=True):
                self.values[buffer] = self.builder.stack(byte_size(buffer).offset)
            case steps.Allocate(buffer):
                self.values[buffer] = self._allocate(self.dims.value(byte_size(buffer)))
            case steps.Claim(buffer, source, move=True):
                self.values[buffer] = self.values[source]
            case steps.Claim(buffer, source):
                size = self.dims.value(byte_size(buffer))
                self.values[buffer] = self._allocate(size)
                self.builder.emit(ir.Copy(), (self.values[buffer], self.values[source], size))
            case steps.Evaluate(result, value, inputs):
                atoms = {atom: self.dims.atom(atom) for atom in kernels.atoms_of([value])}
                self.values[result] = Scope(self.builder, self._terms(inputs), atoms, {}).value(value)
            case steps.Launch(kernel, slots):
                needs = kernels.interface(kernel, self.builder.target)
                for count in needs.counts:
                    self.dims.value(count)
                sizes = [needs.scratch_bytes] if needs.contraction else []
                scratch = [self._allocate(tasks.thread_count(self.call) * size) for size in sizes]
                dims = [self.dims.atom(atom) for atom in needs.atoms]
                kernels.call_kernel(kernel, self.call, self._terms(slots), dims, scratch)
                for block in scratch:
                    self._release(block)

    def _allocate(self, size: Term) -> Term:
        block = self.builder.value(ir.Allocate(), (self.call, size), POINTER)
        self._fail_if(block.address().equals(0), "K7210", "out of memory: this needs {0} more bytes", size)
        return block

    def _release(self, block: Term) -> None:
        self.builder.emit(ir.Release(), (self.call, block))

    def _fail_if(self, condition: Term, code: str, message: str, *details: Term) -> None:
        self.builder.fail_if(condition, self.call, ir.Failure(code, message, self.dims.span), details)

    # Statements that are no kernels. Each gives its results, then the dimensions that it binds.

    def _perform(self, step: steps.Perform, operands: list[Term]) -> list[Term]:
        builder, statement = self.builder, step.statement
        match statement.op:
            case ops.Constant(values):
                return [
                    builder.value(
                        ir.Data(elements.encode(values, tensor(statement.results[0]).dtype)), (), POINTER
                    )
                ]
            case ops.Pick(position):
                return [self._pick(step.operands, self.dims.value(position))]
            case ops.Measure():
                return [operands[0].at_least(0)]
            case ops.Require():
                self._require(statement.op, operands)
                return []
            case ops.Print():
                self._print(statement.op, statement.operands, operands)
                return []
            case ops.Collective():
                return self._collective(statement, statement.op, operands)
            case ops.AsIndex():
                self._check_indices(statement.results[0], operands[0])
                return operands
            case ops.Loops():
                return self._loops(statement, statement.op, operands)
            case ops.Positions():
                return self._positions(shape(statement.operands[0])[0], operands[0])
            case ops.Sort():
                return [self._sort(statement, statement.op, operands[0])]
            case ops.Call(function, arguments):
                types = [*map(_type, statement.results), *[INDEX] * len(statement.binds)]
                slots = builder.stack(len(types) * _SLOT)
                dims = [self.dims.value(argument) for argument in arguments if isinstance(argument, Dim)]
                builder.emit(ir.Call(self.names[function]), [self.call, slots, *dims, *operands])
                return [slots.offset(n * _SLOT).load(type_.scalar) for n, type_ in enumerate(types)]
            case ops.If(fact):
                condition = operands[0] if fact is None else self.dims.holds(fact)
                then, otherwise = (builder.branch(partial(self._body, body, ())) for body in step.bodies)
                return builder.emit(
                    ir.If(then, otherwise), [condition], [result.type for result in then.results]
                )
            case steps.Independent() if keeps_its_buffers(step.bodies[0]):
                self._spread(step, operands)
                return operands
            case ops.For(index, start, stop):
                bounds, carry = (self.dims.value(start), self.dims.value(stop)), list(map(Variable, operands))
                with builder.range(*bounds, carry=carry) as i:
                    self._poll(step, i)
                    assign(carry, self._body(step.bodies[0], current(carry), (index, i)))
                return list(current(carry))
            case _:
                assert isinstance(statement.op, ops.While)
                carry = list(map(Variable, operands))
                passes = Variable(builder.index(0))
                with builder.repeat(lambda: self._body(step.bodies[0], current(carry))[0], [*carry, passes]):
                    self._poll(step, passes.value)
                    passes.value += 1
                    assign(carry, self._body(step.bodies[1], current(carry)))
                return list(current(carry))

    def _poll(self, loop: steps.Perform, passes: Term) -> None:
        if (period := polling.period(loop)) is None:
            return
        builder = self.builder
        with builder.when((passes & (period - 1)).equals(period - 1)):
            request = (self.call, builder.index(POLL), builder.index(0), self.call, self.call)
            stops = builder.value(ir.Print(), request, INDEX).differs(0)
            builder.fail_if(stops, self.call, ir.Failure(*INTERRUPTED, None))

    def _spread(self, step: steps.Perform, buffers: list[Term]) -> None:
        """Independent loops that are directly inside each other run as one, which shares out more evenly."""
        stops: dict[str, Dim] = {}
        inner: Sequence[steps.Step] = [step]
        while len(inner) == 1 and isinstance(loop := inner[0], steps.Perform):
            op = loop.statement.op
            if not isinstance(op, steps.Independent) or op.stop.variables & stops.keys():
                break
            stops[op.index], (body,) = op.stop, loop.bodies
            inner = [each for each in body.steps if not isinstance(each, steps.Claim)]
        outer, count = self.call, self.dims.value(_count(list(stops.values())))
        with self.builder.parallel(outer, count, Role.HOST) as (number, worker, call), self.dims.region():
            self._move_to(call, worker)
            for index, stop in reversed(stops.items()):
                extent = self.dims.value(stop).at_least(1)
                self.dims.bind(index, number % extent)
                number //= extent
            self._body(body, buffers)
        self.call = self.dims.call = outer

    def _move_to(self, call: Term, worker: Term) -> None:
        """Starts a pass of an independent loop."""
        self.call = self.dims.call = call

    def _pick(self, values: Sequence[core.Value], position: Term) -> Term:
        if not is_buffer(values[0]):
            picked, *others = self._terms(values)
            for n, other in enumerate(others, 1):
                picked = position.equals(n).select(other, picked)
            return picked
        if all(value in self.arguments for value in values):
            # Their addresses are in a table already, so the code does not grow with their number.
            tables, places = zip(*(self.arguments[value] for value in values), strict=True)
            data = self.builder.value(ir.Data(elements.encode(places, DType.I64)), (), POINTER)
            table: Term = tables[0]
            position = data.load(Scalar.I64, position)
        else:
            table = self.builder.stack(len(values) * _SLOT)
            for n, pointer in enumerate(self._terms(values)):
                table.store(pointer, n)
        return table.load(Scalar.POINTER, position)

    def _require(self, op: ops.Require, operands: Sequence[Term]) -> None:
        holds = operands[0] if op.fact is None else self.dims.holds(op.fact)
        text = op.text.replace("{", "{ ")  # So that nothing in it reads as the place of a detail.
        self._fail_if(~holds, "K7110", f"require failed: {text}")
        self.builder.note(notes.Given(() if op.fact is None else (op.fact,)))

    def _print(self, op: ops.Print, values: Sequence[core.Value], operands: Sequence[Term]) -> None:
        def send(element: int, extents: Sequence[Term], data: Term) -> None:
            slots = self.builder.stack(max(len(extents), 1) * _SLOT)
            for n, extent in enumerate(extents):
                slots.store(extent, n)
            described = (
                self.call,
                self.builder.index(element),
                self.builder.index(len(extents)),
                slots,
                data,
            )
            self._fail_if(self.builder.value(ir.Print(), described, INDEX).differs(0), *FAILURE)

        for n, text in enumerate(encoded(op)):
            if text:
                send(TEXT, [self.builder.index(len(text))], self.builder.value(ir.Data(text), (), POINTER))
            if n < len(values):
                data, dtype = operands[n], tensor(values[n]).dtype
                if not is_buffer(values[n]):
                    data = self.builder.stack(_SLOT)
                    elements.store(data, dtype, operands[n])
                send(element_number(dtype), list(map(self.dims.value, shape(values[n]))), data)

    def _collective(self, statement: core.Statement, op: ops.Collective, operands: list[Term]) -> list[Term]:
        def in_memory(value: core.Value, term: Term) -> Term:
            if is_buffer(value):
                return term
            slot = self.builder.stack(_SLOT)
            elements.store(slot, tensor(value).dtype, term)
            return slot

        targets = sources = list(map(in_memory, statement.operands, operands))
        if not steps.works_in_place(op):
            targets = [self._allocate(self.dims.value(byte_size(value))) for value in statement.results]
        tensors = [
            (tensor(value).dtype, list(map(self.dims.value, shape(value))), data)
            for value, data in zip(statement.operands + statement.results, sources + targets, strict=True)
        ]
        self._fail_if(collectives.exchange(self.call, op, tensors).differs(0), *collectives.FAILURE)
        return [
            data if is_buffer(value) else elements.load(data, tensor(value).dtype)
            for value, data in zip(statement.results, targets, strict=True)
        ]

    def _check_indices(self, result: core.Value, indices: Term) -> None:
        element = tensor(result).element
        assert isinstance(element, Index)
        bound = self.dims.value(element.bound)
        with self.builder.range(0, self.dims.value(_count(shape(result)))) as i:
            index = indices.load(Scalar.I64, i) if is_buffer(result) else indices
            message = "as_index failed: {0} is not in 0..{1}"
            self._fail_if((index < 0) | (index >= bound), "K7120", message, index, bound)

    def _loops(self, statement: core.Statement, op: ops.Loops, operands: list[Term]) -> list[Term]:
        value = self.dims.value
        results = [self._allocate(value(byte_size(result))) for result in statement.results]
        shares = [nests.share(_count(type_.dims)) for type_ in op.scratch]
        scratch = []
        for type_, share in zip(op.scratch, shares, strict=True):
            size = self.dims.multiply(tasks.thread_count(self.call), value(share * type_.dtype.bytes))
            scratch.append(self._allocate(size))
            nests.clear(scratch[-1], size)
        counts = [value(_count(shape(operand))) for operand in statement.operands]
        spaces = {"operand": operands, "result": results, "scratch": scratch}
        nests.emit_nest(op, self.call, spaces, {"operand": counts, "scratch": list(map(value, shares))})
        for block in scratch:
            self._release(block)
        return results

    def _positions(self, length: Dim, mask: Term) -> list[Term]:
        positions, count = (
            self._allocate(self.dims.value(length * DType.I64.bytes)),
            Variable(self.builder.index(0)),
        )
        with self.builder.range(0, self.dims.value(length), carry=[count]) as i:
            positions.store(i, count.value)  # Overwritten unless the mask is set, which saves a branch.
            count.value += elements.load(mask, DType.BOOL, i).convert(Scalar.I64)
        return [positions, count.value]

    def _sort(self, statement: core.Statement, op: ops.Sort, source: Term) -> Term:
        (result,), value = statement.results, self.dims.value
        extents = shape(result)
        length, stride = extents[op.axis], _count(extents[op.axis + 1 :])
        rows = (value(length) > 0).select(value(_count(extents[: op.axis]) * stride), 0)
        worth = (value(_count(extents)) * 64 // tasks.GRAIN).at_least(1)
        task_count = rows.at_most(tasks.thread_count(self.call)).at_most(worth)
        positions = self._allocate(value(byte_size(result)))
        scratch = self._allocate(
            self.dims.multiply(task_count, value(length * sorting.SCRATCH_BYTES_PER_ELEMENT))
        )
        wanted = op.count if isinstance(op, steps.Leading) else length
        sizes = (task_count, rows, value(length), value(stride), value(wanted))
        dtype = tensor(statement.operands[0]).dtype
        sorting.emit_sort(dtype, op.descending, self.call, (source, positions, scratch), sizes)
        self._release(scratch)
        return positions
