"""Finds a function's faults of sharding and sparsity before any call, at one specialisation.

Sizes stay symbolic. A call runs the same passes at its own ranks, element types and lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from kina.errors import fault
from kina.generics import is_first_order
from kina_ad import Specialisation, StageError, stage, static_dimensions
from kina_hw.targets import Target
from kina_smt import And, Dim, Not, Refuted, Solver
from kina_syntax import Diagnostic
from kina_types.core import ops
from kina_types.core.facts import at_least
from kina_types.core.ir import NOWHERE, Function, Kind, Module
from kina_types.core.types import DType, TensorType
from kina_types.core.walk import nested

_SPARSITY = (ops.Stored, ops.Convert, ops.Structured, ops.Keep)


def faults(module: Module, function: Function, is_whole: bool, target: Target | None) -> Sequence[Diagnostic]:
    """A function that cannot be an entry point is checked where it is used.

    Unless the program `is_whole`, an error elsewhere may have left a gap in the function.
    """
    if not is_first_order(function):
        return ()
    try:
        chosen = replace(
            representative(function), capabilities=target.capabilities if target else frozenset()
        )
        return _inferred(stage(module, function.name, chosen).module)
    except StageError as error:
        return [each for each in error.diagnostics if each.code.startswith(("K4", "K5"))]
    except Exception as error:
        doing = f"inferring the layouts and formats of {function.name}"
        return [fault(error, doing, function.span or NOWHERE)] if is_whole else ()


def _inferred(flat: Module) -> Sequence[Diagnostic]:
    """The passes are in the order of a compilation, and each package is imported only if it is needed."""
    if not any(
        isinstance(each.op, _SPARSITY) for function in flat.functions for each in nested(function.body)
    ):
        return _on_devices(flat)
    import kina_sparse
    from kina_sparse import structure

    try:
        return _on_devices(structure.resolve(flat), kina_sparse.lower)
    except kina_sparse.SparseError as error:
        return error.diagnostics


def _on_devices(flat: Module, then: Callable[[Module], object] | None = None) -> Sequence[Diagnostic]:
    if flat.functions[0].mesh is not None:
        import kina_shard

        if then is None:
            return kina_shard.check(flat)
        try:
            flat = kina_shard.partition(flat).module
        except kina_shard.ShardingError as error:
            return error.diagnostics
    if then is not None:
        then(flat)
    return ()


def representative(function: Function) -> Specialisation:
    """A pack has one axis, a float is f32, a tree is one matrix, and a list has two items if it may."""

    def named(*kinds: Kind) -> list[str]:
        return [generic.name for generic in function.generics if generic.kind in kinds]

    def matrix(name: str) -> TensorType:
        return TensorType(DType.F32, (Dim.var(f"{name}.0"), Dim.var(f"{name}.1")))

    return Specialisation(
        ranks=dict.fromkeys(named(Kind.PACK), 1),
        elements=dict.fromkeys(named(Kind.FLOAT), DType.F32),
        sizes=_lengths(function),
        types={name: matrix(name) for name in named(Kind.TREE, Kind.TYPE)},
    )


def _lengths(function: Function) -> dict[str, int]:
    """The smallest values that meet the function's facts, for the dimensions that its lists depend on."""
    names = sorted(static_dimensions(function))
    for least in (2, 1, 0) if names else ():
        long_enough = And(tuple(at_least(Dim.var(name), least) for name in names))
        if isinstance(outcome := Solver().discharge(function.facts, Not(long_enough)), Refuted):
            return {name: outcome.counterexample.get(name, least) for name in names}
    return {}
