"""Runs flat core: blocks, loops, calls, run-time dimensions and failures."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np

from kina_smt import Dim, Fact
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.collectives import request
from kina_types.core.display import show
from kina_types.core.ir import Block, Function, Module, Statement, Value
from kina_types.core.types import Index, TensorType
from kina_types.core.walk import used_values
from kina_types.interpreter.elements import Array, storage
from kina_types.interpreter.failure import Failure
from kina_types.interpreter.grouped import Groups
from kina_types.interpreter.nests import run_nest
from kina_types.interpreter.printing import line
from kina_types.interpreter.tensors import compute

MAX_CALL_DEPTH = 25_000
_MAX_BYTES = 2**63 - 1

# The results of a block or statement, and the run-time dimensions that come with them.
_Outcome: TypeAlias = tuple[list[Array], list[int]]
_Dead: TypeAlias = tuple[Value, ...]
# A computation that yields each call that it makes, so that Kina's recursion needs none of Python's stack.
_Steps: TypeAlias = Generator[tuple["_Steps", Span | None], _Outcome, _Outcome]
# As `kina_call.collective`: takes a request, then its operands and the results to fill in one list.
Peers: TypeAlias = Callable[[str, list[Array]], None]


def interpret(
    module: Module, dims: Mapping[str, int], arrays: Sequence[Array], peers: Peers | None = None
) -> list[Array]:
    """Runs the first function of a flat module. The results are new arrays in row-major order.

    Raises `Failure` if the arguments break the function's signature, or if the program fails.
    """
    entry = module.functions[0]
    sizes = _check_arguments(entry, dims, arrays)
    stack = [_Interpreter(module, peers).block(entry.body, _Frame({}, sizes), list(arrays))]
    answer: _Outcome | None = None
    with np.errstate(all="ignore"):
        while stack:
            try:
                callee, span = next(stack[-1]) if answer is None else stack[-1].send(answer)
            except StopIteration as finished:
                stack.pop()
                answer = finished.value
                continue
            if len(stack) > MAX_CALL_DEPTH:
                raise Failure("K7220", f"the recursion is more than {MAX_CALL_DEPTH} calls deep", span)
            stack.append(callee)
            answer = None
    assert answer is not None
    try:
        return [np.array(result, order="C") for result in answer[0]]
    except MemoryError:
        raise Failure("K7210", f"out of memory for the result of {entry.name}", entry.span) from None


@dataclass(frozen=True, slots=True)
class _Frame:
    """What one call of a function has computed."""

    values: dict[Value, Array]
    dims: dict[str, int]

    def free(self, dead: _Dead) -> None:
        for value in dead:
            self.values.pop(value, None)


class _Interpreter:
    def __init__(self, module: Module, peers: Peers | None) -> None:
        self._peers = peers
        self._functions = {function.name: function for function in module.functions}
        self._last_uses = cache(_last_uses)
        self._own_results = cache(_own_results)

    def block(self, block: Block, frame: _Frame, arguments: list[Array], spare: _Dead = ()) -> _Steps:
        """Runs a block. It takes over `arguments`, and may free the outer values that are `spare`.

        Values are freed before a call rather than after it, so a recursion holds only what it will use again.
        """
        values = frame.values
        values.update(zip(block.parameters, arguments, strict=True))
        arguments.clear()
        for statement, dead in zip(block.statements, self._last_uses(block, spare), strict=True):
            try:
                results, found = yield from self._statement(statement, frame, dead)
            except MemoryError:
                raise Failure("K7210", "out of memory", statement.span) from None
            frame.dims.update(zip(statement.binds, found, strict=True))
            values.update(zip(statement.results, results, strict=True))
            assert _as_declared(statement, frame), f"a statement broke its type at {statement.span}"
            results.clear()
            frame.free(dead)
        witnesses = [dim.evaluate(frame.dims) for dim in block.witnesses]
        results = [values[value] for value in block.results]
        frame.free(self._own_results(block))
        return results, witnesses

    def _statement(self, statement: Statement, frame: _Frame, dead: _Dead) -> _Steps:
        dims = frame.dims
        operands = [frame.values[operand] for operand in statement.operands]
        match statement.op:
            case ops.If(fact, then, otherwise):
                return (
                    yield from self.block(
                        then if _holds(fact, operands, dims) else otherwise, frame, [], dead
                    )
                )
            case ops.For(index, start, stop, body):
                for position in range(start.evaluate(dims), stop.evaluate(dims)):
                    dims[index] = position
                    operands, _ = yield from self.block(body, frame, operands)
                return operands, []
            case ops.While(condition, body):
                while (yield from self.block(condition, frame, list(operands)))[0][0]:
                    operands, _ = yield from self.block(body, frame, operands)
                return operands, []
            case ops.Grouped(index, count) as op:
                forms = [(_shape(each, dims), each.dtype) for each in map(_tensor, statement.results)]
                groups = Groups(op, operands, forms)
                for dims[index], dims[count] in groups:
                    parts, _ = yield from self.block(op.body, frame, groups.arguments(dims[index]))
                    groups.collect(dims[index], parts)
                return groups.results, []
            case ops.Call(name, arguments):
                callee = self._functions[name]
                sizes = {
                    generic.name: argument.evaluate(dims)
                    for generic, argument in zip(callee.generics, arguments, strict=True)
                    if isinstance(argument, Dim)
                }
                frame.free(dead)
                return (yield self.block(callee.body, _Frame({}, sizes), operands), statement.span)
            case ops.Require(fact, text):
                if not _holds(fact, operands, dims):
                    raise Failure("K7110", f"require failed: {text}", statement.span)
                return [], []
            case ops.Print(pieces):
                dtypes = [_tensor(operand).dtype for operand in statement.operands]
                print(line(pieces, operands, dtypes), end="", flush=True)
                return [], []
            case ops.Collective():
                if self._peers is None:
                    raise Failure(
                        "K7330", "this is the program of one device, and it has no peers", statement.span
                    )
                made = [np.empty(_shape(x, dims), storage(x.dtype)) for x in map(_tensor, statement.results)]
                self._peers(request(statement.op), [*map(np.asarray, operands), *made])
                return made, []
            case ops.AsIndex():
                if problem := _out_of_range(operands[0], _tensor(statement.results[0]), dims):
                    raise Failure("K7120", f"as_index failed: {problem}", statement.span)
                return operands, []
            case ops.Pick(place):
                return [operands[place.evaluate(dims)]], []
            case ops.Measure():
                return [], [max(0, int(operands[0]))]
            case ops.Loops() as op:
                return run_nest(op, operands, list(map(_tensor, statement.results)), dims), []
            case ops.Positions():
                positions = np.flatnonzero(operands[0]).astype(np.int64, copy=False)
                return [positions], [len(positions)]
            case ops.Size(dim) if not -(2**63) <= dim.evaluate(dims) < 2**63:
                raise Failure("K7210", f"the size {dim} overflows an i64", statement.span)
            case op:
                result = _tensor(statement.results[0])
                shape = _shape(result, dims)
                if math.prod(extent or 1 for extent in shape) * result.dtype.bytes > _MAX_BYTES:
                    message = f"the size of a tensor of shape {list(shape)} overflows"
                    raise Failure("K7210", message, statement.span)
                frame.free(dead)
                return [compute(op, operands, dims, shape, result.dtype)], []


def _last_uses(block: Block, spare: _Dead) -> list[_Dead]:
    """For each statement, the values that are spare or of this block, and that nothing after it needs."""
    last = dict.fromkeys((*spare, *block.parameters), 0)
    for place, statement in enumerate(block.statements):
        last.update((value, place) for value in used_values(statement) if value in last)
        last.update(dict.fromkeys(statement.results, place))
    dead: defaultdict[int, list[Value]] = defaultdict(list)
    for value in last.keys() - block.results:
        dead[last[value]].append(value)
    return [tuple(dead[place]) for place in range(len(block.statements))]


def _own_results(block: Block) -> _Dead:
    """The results that the block defines, which nothing can name once it has ended."""
    own = {*block.parameters, *(value for statement in block.statements for value in statement.results)}
    return tuple(own.intersection(block.results))


def _holds(fact: Fact | None, operands: Sequence[Array], dims: Mapping[str, int]) -> bool:
    return bool(operands[0]) if fact is None else fact.evaluate(dims)


def _tensor(value: Value) -> TensorType:
    if not isinstance(value.type, TensorType):
        raise TypeError(f"{value.name} is a {show(value.type)}, but flat core has only tensors")
    return value.type


def _shape(tensor: TensorType, dims: Mapping[str, int]) -> tuple[int, ...]:
    return tuple([extent.evaluate(dims) for extent in tensor.dims])


def _has_type(array: Array, tensor: TensorType, dims: Mapping[str, int]) -> bool:
    return array.dtype == storage(tensor.dtype) and array.shape == _shape(tensor, dims)


def _as_declared(statement: Statement, frame: _Frame) -> bool:
    """Whether a statement did what the verifier proved that it would."""
    for result in statement.results:
        array, tensor = frame.values[result], _tensor(result)
        # A broadcast has no elements of its own, and may be far too large to look through.
        stretched = 0 in array.strides
        if not _has_type(array, tensor, frame.dims) or (
            not stretched and _out_of_range(array, tensor, frame.dims)
        ):
            return False
    return all(promise.evaluate(frame.dims) for promise in statement.promises)


def _out_of_range(array: Array, tensor: TensorType, dims: Mapping[str, int]) -> str | None:
    """Names the first element that breaks the bound of an `Index` type."""
    if not isinstance(tensor.element, Index):
        return None
    bound = tensor.element.bound.evaluate(dims)
    wrong = array[(array < 0) | (array >= bound)]
    return f"{wrong[0]} is not in 0..{bound}" if wrong.size else None


def _check_arguments(entry: Function, dims: Mapping[str, int], arrays: Sequence[Array]) -> dict[str, int]:
    """The values of the entry point's generics, if the call meets its signature."""

    def refuse(problems: Iterable[str]) -> None:
        for problem in problems:
            raise Failure("K7010", f"{entry.name}: {problem}", entry.span)

    names = [generic.name for generic in entry.generics]
    refuse(f"{name} must be given, as a natural number" for name in names if dims.get(name, -1) < 0)
    sizes = {name: int(dims[name]) for name in names}
    refuse(f"{fact} does not hold" for fact in entry.facts if not fact.evaluate(sizes))
    parameters = entry.body.parameters
    if len(arrays) != len(parameters):
        refuse([f"it takes {len(parameters)} arrays, not {len(arrays)}"])
    for parameter, array in zip(parameters, arrays, strict=True):
        tensor = _tensor(parameter)
        if not _has_type(array, tensor, sizes):
            expected = f"{tensor.dtype}{list(_shape(tensor, sizes))}"
            refuse([f"{parameter.name} must be {expected}, not {array.dtype}{list(array.shape)}"])
        if problem := _out_of_range(array, tensor, sizes):
            refuse([f"in {parameter.name}, {problem}"])
    return sizes
