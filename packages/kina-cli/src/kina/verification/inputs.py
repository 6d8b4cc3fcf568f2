"""Random arguments that meet a signature, and the forms in which compiled code takes and gives them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module

import numpy as np

from kina_runtime import signature as rt
from kina_runtime.elements import ELEMENTS, Array
from kina_runtime.values import members
from kina_types.core import ops
from kina_types.core.annotations import givens
from kina_types.core.ir import Function
from kina_types.core.types import Index, TensorType
from kina_types.interpreter import masks

_DENSITY = 0.3


def draw(function: Function, sizes: Mapping[str, int], seed: int) -> list[Array]:
    """The dense value of each parameter. Odd seeds give positive numbers, which more programs accept."""
    random, parameters = np.random.default_rng(seed), function.body.parameters
    arrays = []
    array: Array
    for type_ in (parameter.type for parameter in parameters):
        assert isinstance(type_, TensorType)
        shape = tuple(dim.evaluate(sizes) for dim in type_.dims)
        if isinstance(type_.element, Index):
            array = random.integers(0, max(type_.element.bound.evaluate(sizes), 1), shape)
        elif type_.dtype.is_float:
            array = random.uniform(0.05 if seed % 2 else -1, 1, shape)
        else:
            array = (
                random.integers(seed % 2, 6, shape) if type_.dtype.is_integer else random.random(shape) < 0.5
            )
        arrays.append(np.asarray(array).astype(ELEMENTS[str(type_.dtype)]))
    places = {parameter: n for n, parameter in enumerate(parameters)}
    for statement in givens(function):
        if (n := places.get(statement.operands[0])) is None:
            continue
        places[statement.results[0]] = n
        if isinstance(statement.op, ops.Structured):
            arrays[n] = masks.keep(statement.op.structure, arrays[n], sizes)
        elif isinstance(statement.op, ops.Stored):
            pattern = [arrays[places[x]] != 0 for x in statement.operands[1:]]
            kept = pattern[0] if pattern else random.random(arrays[n].shape) < _DENSITY
            arrays[n] = np.where(kept, arrays[n], np.zeros((), arrays[n].dtype))
    return arrays


def nest(tree: rt.Tree, arrays: Iterator[Array]) -> object:
    """The argument whose tensors are the next of the arrays."""
    match tree:
        case rt.Tensor():
            return next(arrays)
        case rt.Sparse():
            return import_module("scipy.sparse").coo_array(next(arrays))
        case rt.Struct(_, fields):
            return {name: nest(field, arrays) for name, field in fields}
        case _:
            return (tuple if isinstance(tree, rt.Tuple) else list)(nest(x, arrays) for x in tree.items)


def flatten(tree: rt.Tree, value: object) -> Iterator[Array]:
    """The tensors of a result, all dense."""
    if isinstance(tree, rt.Tensor | rt.Sparse):
        yield np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    else:
        parts = members(value) or {}
        for key, child in rt.children(tree):
            yield from flatten(child, parts[key])
