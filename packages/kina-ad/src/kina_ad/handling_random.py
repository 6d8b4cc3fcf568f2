"""`Random` at an entry point, where `std.random.seeded` handles it with one more dimension as the seed."""

from __future__ import annotations

from collections.abc import Sequence

from kina_ad.evaluator import Evaluator
from kina_ad.machine import Computation
from kina_ad.regions import Context
from kina_ad.residual import emit
from kina_ad.seeding import HANDLER, SEED
from kina_ad.values import Closure, Environment, Outcome, Static, tensor
from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.ir import Block, Function, Module, Statement, Value
from kina_types.core.substitute import Substitution
from kina_types.core.types import DType, FunctionType, TensorType, TupleType

_I64 = TensorType(DType.I64, ())


def call_seeded(
    evaluator: Evaluator,
    context: Context,
    module: Module,
    function: Function,
    substitution: Substitution,
    arguments: Sequence[Static],
) -> Computation[Outcome]:
    """`seeded(seed, fn() { function(arguments...) })`.

    The sizes that it finds leave the closure as scalars.
    """
    handler = next(each for each in module.functions if each.name == HANDLER)
    call = ops.Call(function.name, tuple(substitution.arguments[each.name] for each in function.generics))
    results = tuple(Value("", type_) for type_ in function.result_types)
    sizes = [Statement(ops.Size(Dim.var(name)), (), (Value(name, _I64),)) for name in function.binds]
    parts = (*results, *(size.results[0] for size in sizes))
    whole = Value("", TupleType(tuple(part.type for part in parts)))
    statements = (
        Statement(call, function.body.parameters, results, None, function.binds),
        *sizes,
        Statement(ops.Build(), parts, (whole,)),
    )
    values = dict(zip(function.body.parameters, arguments, strict=True))
    inside = Environment(function, values, Substitution({}), (), None)
    closure = Closure(FunctionType((), whole.type), Block((), statements, (whole,)), inside, context.region)

    seed = yield from emit(ops.Size(substitution.dim(Dim.var(SEED))), [], _I64, function.span, SEED)
    generic = Substitution({handler.generics[0].name: whole.type})
    (given,), _ = yield from evaluator.call(handler, generic, [seed, closure], None, function.span)
    assert isinstance(given, tuple)
    return Outcome(
        given[: len(results)], tuple(context.sizes[tensor(size)] for size in given[len(results) :])
    )
