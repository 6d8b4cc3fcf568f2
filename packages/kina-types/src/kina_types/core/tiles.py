"""Finds kernels in a program, and the dimensions that the sizes of their tiles depend on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kina_smt import Dim, Maximum, Minimum
from kina_types.core import ops
from kina_types.core.ir import Function, Kind, Module, Statement
from kina_types.core.substitute import free_variables
from kina_types.core.types import TensorType
from kina_types.core.walk import nested

# These give what exists already, which may be a whole tensor.
_NO_TILES = ops.Load | ops.Update | ops.Part | ops.Annotated | ops.For | ops.If | ops.Transpose


def is_kernel(function: Function) -> bool:
    """Whether a function itself has a parallel loop or a tile."""
    return any(isinstance(each.op, ops.Parallel | ops.Tiled) for each in nested(function.body))


def has_kernels(module: Module) -> bool:
    return any(map(is_kernel, module.functions))


def with_tile_sizes(module: Module) -> Module:
    """The module, in which each function knows which of its generics a tile's size depends on."""
    if not has_kernels(module):
        return module
    functions = {each.name: each for each in module.functions}
    sizes = {name: free_variables(*_extents(each)) for name, each in functions.items()}
    calls = [
        (name, each.op)
        for name, function in functions.items()
        for each in nested(function.body)
        if isinstance(each.op, ops.Call) and each.op.function in functions
    ]
    before = None
    while sizes != before:
        before = dict(sizes)
        for caller, call in calls:
            given = zip(functions[call.function].generics, call.arguments, strict=False)
            sizes[caller] |= free_variables(
                *(x for generic, x in given if generic.name in sizes[call.function])
            )

    def own(function: Function) -> frozenset[str]:
        mesh = function.mesh.generics if function.mesh else ()
        dims = {each.name for each in function.generics if each.kind is Kind.DIM and each.name not in mesh}
        return sizes[function.name] & dims

    return replace(module, functions=tuple(replace(each, tile_sizes=own(each)) for each in module.functions))


def _extents(function: Function) -> Iterator[Dim]:
    chosen = {each.name for each in function.generics if each.default is not None}
    inside: dict[Statement, None] = {}
    for statement in nested(function.body):
        if isinstance(statement.op, ops.Parallel):
            inside.update(dict.fromkeys(nested(statement.op.body)))
        elif isinstance(statement.op, ops.Tiled):
            inside[statement] = None
    for statement in inside:
        for result in () if isinstance(statement.op, _NO_TILES) else statement.results:
            for extent in result.type.shape if isinstance(result.type, TensorType) else ():
                # The part of a tile that is inside a tensor depends on the tensor's size, which stays open.
                if isinstance(extent, Dim):
                    yield from map(Dim.var, extent.variables & chosen) if _is_clipped(extent) else [extent]


def _is_clipped(extent: Dim) -> bool:
    return any(isinstance(atom, Minimum | Maximum) for atom in extent.atoms)
