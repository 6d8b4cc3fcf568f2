"""The entry point as its callers see it: each sparse tensor is its shape, its index arrays and its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kina_smt import Dim
from kina_sparse.interface import Leaf
from kina_sparse.pipeline import lower
from kina_types.core import ops
from kina_types.core.ir import Block, Module, Statement, Value
from kina_types.core.refinements import Format
from kina_types.core.types import DType, TensorType, Type
from kina_types.core.walk import with_blocks


@dataclass(frozen=True, slots=True)
class Port:
    """A sparse parameter or result. `pattern_of` is the place of the parameter whose pattern it must have."""

    format: Format
    arrays: tuple[tuple[str, TensorType], ...]
    pattern_of: int | None = None


@dataclass(frozen=True, slots=True)
class Exposed:
    """A module without refinements, and for each tensor that the entry had a port, or None if it is dense."""

    module: Module
    parameters: tuple[Port | None, ...]
    results: tuple[Port | None, ...]


def expose(module: Module, index: DType) -> Exposed:
    """The module has no structure left. If it has layouts, this is its meaning on one device."""
    lowered = lower(_without(module, ops.Placed), index)
    entry, *others = _without(lowered.module, ops.Like).functions
    original, body, statements = module.functions[0], entry.body, list(entry.body.statements)

    def indices(leaf: Leaf, own: Sequence[Value]) -> list[Value]:
        if leaf.pattern_of is not None:
            return indices(lowered.parameters[leaf.pattern_of], body.parameters)
        return [own[place] for place in leaf.indices]

    parameters: list[Value] = []
    inputs: list[Port | None] = []
    for leaf, whole in zip(lowered.parameters, original.body.parameters, strict=True):
        arrays = [body.parameters[leaf.values]]
        if leaf.format:
            # A shared pattern comes twice, and is compared before the call.
            own = (x if leaf.pattern_of is None else replace(x) for x in indices(leaf, body.parameters))
            arrays = [Value(f"{whole.name}.shape", _vector(len(_dims(whole.type)))), *own, *arrays]
        parameters += arrays
        inputs.append(_port(leaf.format, [each.type for each in arrays], leaf.pattern_of))

    results: list[Value] = []
    types: list[Type] = []
    outputs: list[Port | None] = []
    declared = dict(zip(body.results, entry.result_types, strict=True))
    for leaf, type_ in zip(lowered.results, original.result_types, strict=True):
        arrays = [body.results[leaf.values]]
        if leaf.format:
            statements += _shape(_dims(type_), entry.binds, body.witnesses)
            arrays = [statements[-1].results[0], *indices(leaf, body.results), *arrays]
        own_types = [*(declared.get(x, x.type) for x in arrays[:-1]), entry.result_types[leaf.values]]
        results, types = results + arrays, types + own_types
        outputs.append(_port(leaf.format, own_types, None))

    body = replace(body, parameters=tuple(parameters), statements=tuple(statements), results=tuple(results))
    entry = replace(entry, body=body, result_types=tuple(types))
    return Exposed(replace(lowered.module, functions=(entry, *others)), tuple(inputs), tuple(outputs))


def _dims(type_: Type) -> tuple[Dim, ...]:
    assert isinstance(type_, TensorType)
    return type_.dims


def _vector(length: int) -> TensorType:
    return TensorType(DType.I64, (Dim.of(length),))


def _shape(dims: Sequence[Dim], binds: Sequence[str], witnesses: Sequence[Dim]) -> Iterator[Statement]:
    """The last statement gives the extents as a vector."""
    items = []
    for dim in dims:
        size, item = Value("", TensorType(DType.I64, ())), Value("", _vector(1))
        yield Statement(ops.Size(dim.substitute(dict(zip(binds, witnesses, strict=True)))), (), (size,))
        yield Statement(ops.Reshape(), (size,), (item,))
        items.append(item)
    yield Statement(ops.Concat(0), tuple(items), (Value("shape", _vector(len(dims))),))


def _port(format_: Format | None, types: Sequence[Type], pattern_of: int | None) -> Port | None:
    if format_ is None:
        return None
    kinds = {"dense": (), "compressed": ("pos", "crd"), "singleton": ("crd",)}
    names = (f"{name}{depth}" for depth, level in enumerate(format_.levels) for name in kinds[level.kind])
    tensors = (each for each in types if isinstance(each, TensorType))
    return Port(format_, tuple(zip(("shape", *names, "values"), tensors, strict=True)), pattern_of)


def _without(module: Module, identity: type) -> Module:
    """The module with each statement of this kind replaced by its first operand."""
    names: dict[Value, Value] = {}

    def named(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(names.get(each, each) for each in values)

    def rewrite(block: Block) -> Block:
        statements = []
        for each in block.statements:
            if isinstance(each.op, identity):
                names[each.results[0]] = named(each.operands)[0]
            else:
                statements.append(
                    replace(each, op=with_blocks(each.op, rewrite), operands=named(each.operands))
                )
        return replace(block, statements=tuple(statements), results=named(block.results))

    return replace(module, functions=tuple(replace(x, body=rewrite(x.body)) for x in module.functions))
