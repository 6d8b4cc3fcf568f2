"""Finds the entries of each value that are ever used, and the values that storage decides how to compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kina_smt import Dim
from kina_sparse.structure.inference import Inference
from kina_sparse.structure.knowledge import having
from kina_sparse.structure.regions import EVERYWHERE, NOWHERE, Region, index, slope
from kina_types.core import ops
from kina_types.core.ir import Block, Module, Statement, Value
from kina_types.core.refinements import INDEX
from kina_types.core.walk import blocks_of, nested, used_values

# A zero in place of an entry that is not used cannot make these give an infinity or NaN.
_HARMLESS = ("add", "subtract", "negate", "select", "cast", "tanh", "abs", "maximum", "minimum")


def demands(block: Block, inference: Inference) -> dict[Value, Region]:
    """For the values of one block. Any finite number may stand for an entry outside its value's region."""
    wanted = dict.fromkeys(block.results, EVERYWHERE)
    for statement in reversed(block.statements):
        own = wanted.get(statement.results[0], NOWHERE) if len(statement.results) == 1 else EVERYWHERE
        for place, value in enumerate(used_values(statement)):
            wanted[value] = wanted.get(value, NOWHERE) | _read(statement, place, own, inference)
    return wanted


def _read(statement: Statement, place: int, wanted: Region, inference: Inference) -> Region:
    match statement.op:
        case ops.Keep(structure) if structure.most is None:
            return wanted & having([structure], statement.results[0]).region
        case ops.Structured() | ops.Like() if place == 0:
            return wanted
        case ops.Map("multiply"):
            # One factor stays whole, since its zeros are what the other's unused entries rely on.
            other = inference.of(statement.operands[1 - place])
            return wanted & other.region if inference.of(statement.operands[place]).is_plain else wanted
        case ops.Map("select") if place == 1:
            return wanted & inference.of(statement.operands[0]).region
        case ops.Map(function) if function in _HARMLESS or (function, place) == ("divide", 0):
            return wanted
        case ops.Transpose(permutation):
            return wanted.at([index(axis) for axis in permutation])
    return EVERYWHERE


def between_contractions(
    block: Block, inference: Inference, wanted: Mapping[Value, Region]
) -> set[Statement]:
    """The contractions on both sides of a dense matrix that is masked by its diagonals, as in attention.

    kina-hw computes such a matrix in strips, which skips the same zeros and never stores it.
    """
    found: set[Statement] = set()
    for place, seed in enumerate(block.statements):
        is_dense = isinstance(seed.op, ops.Contract) and all(inference.of(x).is_plain for x in seed.operands)
        if is_dense and _is_band(wanted.get(seed.results[0], EVERYWHERE)):
            consumers = _consumers(seed, block.statements[place + 1 :], block, inference)
            found.update((seed, *consumers) if consumers else ())
    return found


def _is_band(region: Region) -> bool:
    """Whether it is given by bounds on differences of indices."""

    def is_difference(each: Dim) -> bool:
        return {slope(each, name) for name in each.variables if name.startswith(INDEX)} == {1, -1}

    return len(region.clauses) == 1 and any(map(is_difference, region.clauses[0]))


def _consumers(
    seed: Statement, later: Sequence[Statement], block: Block, inference: Inference
) -> list[Statement]:
    """There are none if the matrix is stored anyway, or has its zeros from a tensor that is."""
    matrices, found = set(seed.results), []
    for statement in later:
        if matrices.isdisjoint(used_values(statement)) or isinstance(statement.op, ops.Reduce):
            continue
        others = (inference.of(each) for each in statement.operands if each not in matrices)
        if not all(each.is_plain or each.is_zero or each.formula is not None for each in others):
            return []
        if isinstance(statement.op, ops.Contract):
            found.append(statement)
        elif isinstance(statement.op, ops.Map | ops.Transpose | ops.Keep | ops.Structured | ops.Like):
            matrices.update(statement.results)
        else:
            return []
    return found if matrices.isdisjoint(block.results) else []


def near_storage(module: Module) -> set[Value]:
    """The values that may be stored sparse, or be computed only at the entries of one that is."""
    statements = [each for function in module.functions for each in nested(function.body)]
    stored = {x.results[0] for x in statements if isinstance(x.op, ops.Stored | ops.Convert)}
    if not stored:
        return stored
    stored.update(value for function in module.functions[1:] for value in function.body.parameters)
    for statement in statements:
        inner = [value for block in blocks_of(statement.op) for value in block.parameters]
        if inner or isinstance(statement.op, ops.If | ops.Call) or not stored.isdisjoint(statement.operands):
            stored.update(inner, statement.results)
    for statement in reversed(statements):
        if not isinstance(statement.op, ops.Contract) and not stored.isdisjoint(statement.results):
            stored.update(statement.operands)
    return stored
