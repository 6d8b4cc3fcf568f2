"""Lowers a module from its entry point, whose sparse parameters and results become their arrays."""

from __future__ import annotations

from dataclasses import replace

from kina_smt import Dim
from kina_sparse.interface import Leaf, Lowered
from kina_sparse.stored.building import tensor, vector
from kina_sparse.stored.control import Lowering, Passed, Program, Signature
from kina_sparse.stored.patterns import Sparse, at_entries
from kina_syntax.stack import deep_stack
from kina_types.core import ops
from kina_types.core.ir import Function, Module, Value
from kina_types.core.types import DType, TensorType
from kina_types.core.walk import callees


@deep_stack()
def lower_stored(module: Module, index: DType) -> Lowered:
    entry = module.functions[0]
    program = Program({function.name: function for function in module.functions}, index)
    signature = _signature(entry, index)
    lowering = program.lowering(entry, signature, (None,) * len(entry.result_types))
    function, results = _finish(lowering, signature)
    # A block that was lowered twice leaves versions that nothing calls.
    versions = {version.name: version.function for version in program.versions.values()}
    called = [function]
    for caller in called:
        called += filter(None, (versions.pop(name, None) for name in sorted(callees(caller.body))))
    return Lowered(replace(module, functions=tuple(called)), _parameters(lowering, signature), results)


def _signature(entry: Function, index: DType) -> Signature:
    places = {parameter: place for place, parameter in enumerate(entry.body.parameters)}
    passed: dict[int, Passed] = {}
    for statement in entry.body.statements:
        op, operands = statement.op, statement.operands
        if isinstance(op, ops.Annotation) and operands[0] in places:
            place = places[statement.results[0]] = places[operands[0]]
            if isinstance(op, ops.Stored) and op.given:
                model = passed.get(places[operands[-1]])
                shares = model and model.format == op.format
                passed[place] = Passed(op.format, model.owner if model and shares else place, index)
    return tuple(map(passed.get, range(len(entry.body.parameters))))


def _parameters(lowering: Lowering, signature: Signature) -> tuple[Leaf, ...]:
    leaves, flat = [], lowering.parameters
    for place, (parameter, passed) in enumerate(
        zip(lowering.function.body.parameters, signature, strict=True)
    ):
        if passed is None:
            leaves.append(Leaf(None, flat.index(parameter)))
            continue
        sparse = lowering.known.sparse[parameter]
        leaf = Leaf(passed.format, flat.index(sparse.values), tuple(map(flat.index, sparse.pattern.indices)))
        leaves.append(leaf if passed.owner == place else replace(leaf, indices=(), pattern_of=passed.owner))
    return tuple(leaves)


def _finish(lowering: Lowering, signature: Signature) -> tuple[Function, tuple[Leaf, ...]]:
    entry, known = lowering.function, lowering.known
    known.refuse_filled(entry.body.results)
    given = [
        known.sparse[x].pattern if passed else None
        for x, passed in zip(entry.body.parameters, signature, strict=True)
    ]
    results, types, leaves = list[Value](), list[TensorType](), list[Leaf]()
    found: dict[str, Dim] = {}
    for value, type_ in zip(entry.body.results, entry.result_types, strict=True):
        assert isinstance(type_, TensorType)
        first = len(results)
        if value not in known.sparse:
            results.append(value)
            types.append(type_)
            leaves.append(Leaf(None, first))
            continue
        sparse = _with_clean_padding(lowering, known.sparse[value])
        pattern = sparse.pattern
        if pattern in given:
            results.append(sparse.values)
            types.append(tensor(sparse.values))
            leaves.append(Leaf(pattern.format, first, pattern_of=given.index(pattern)))
            continue
        names: list[str] = []
        declared = lowering.declare(pattern.format, type_, "", names)
        arrays, lengths = lowering.export(sparse)
        found.update(zip(names, lengths, strict=True))
        results += arrays
        types += [*map(tensor, declared.indices), vector(sparse.dtype, declared.count)]
        leaves.append(Leaf(pattern.format, len(results) - 1, tuple(range(first, len(results) - 1))))
    return lowering.finish(results, types, found), tuple(leaves)


def _with_clean_padding(lowering: Lowering, sparse: Sparse) -> Sparse:
    """Elementwise work runs over the padding too, and may leave anything there."""
    if not sparse.pattern.padded:
        return sparse
    values = at_entries(
        lowering.emitter, sparse.pattern, lambda nest, at: nest.read(sparse.values, at.position)
    )
    return replace(sparse, values=values)
