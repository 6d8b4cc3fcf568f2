"""Staging of an entry point: fixes its generics, evaluates it on unknown tensors and keeps what is left."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import TypeVar

from kina_ad import errors, limits
from kina_ad.bounds import allowance_of, bounded
from kina_ad.cleanup import clean
from kina_ad.evaluator import Evaluator
from kina_ad.handling_random import call_seeded
from kina_ad.machine import Computation, Handle, run
from kina_ad.recursion import signature_of
from kina_ad.regions import Context, Finished, Names, Region
from kina_ad.residual import Residualiser
from kina_ad.seeding import SEED, entry_points
from kina_ad.specialisation import Specialisation, Staged, static_dimensions
from kina_ad.unrolling import with_unrolling
from kina_ad.values import Environment, Outcome, Static, fresh, leaves, tensors
from kina_smt import Dim, TooComplexError
from kina_syntax.collector import uncollected
from kina_types.core.display import show
from kina_types.core.ir import Block, Function, Generic, Kind, Module, Value
from kina_types.core.kinds import has_kind
from kina_types.core.substitute import Substitution, components
from kina_types.core.types import Argument, TupleType

T = TypeVar("T")


@uncollected()
def stage(module: Module, name: str, specialisation: Specialisation | None = None) -> Staged:
    """The flat program for one function of a well-typed module. Raises `StageError` if there is none."""
    function = next((function for function in module.functions if function.name == name), None)
    if function is None:
        raise errors.bad_entry(name, "the module has no function of that name").at(None)
    try:
        return with_unrolling(partial(_stage, module, function, specialisation or Specialisation()))
    except errors.Refusal as refusal:
        raise refusal.at(function.span) from None
    except TooComplexError as error:
        raise errors.too_complex(str(error)).at(function.span) from None
    except RecursionError:
        raise errors.too_complex("its branches, loops or types nest too deeply").at(function.span) from None


def _stage(
    module: Module, function: Function, specialisation: Specialisation, unrolled: Collection[Block]
) -> Staged:
    public = entry_points(module)[function.name]
    substitution = Substitution(
        {each.name: _argument(function, each, specialisation) for each in public.generics}
    )
    generics = _open_generics(public, substitution)
    facts = tuple(map(substitution.fact, function.facts))
    context = Context(Region(Names(generic.name for generic in generics), facts), function.mesh)
    evaluator = Evaluator(module, function.name, context, unrolled, specialisation)
    signature = context.rename(signature_of(function), substitution)

    defaults = dict(function.defaults)
    for name in sorted(specialisation.omitted - defaults.keys()):
        raise errors.bad_entry(function.name, f"`{name}` is not a parameter with a default")
    given = [
        parameter for parameter in function.body.parameters if parameter.name not in specialisation.omitted
    ]
    parameters = tuple((parameter.name, substitution.type(parameter.type)) for parameter in given)
    arguments = [fresh(type_, name) for name, type_ in parameters]
    results = [fresh(type_, "") for type_ in signature.types]
    if None in leaves((*arguments, *results)):
        help = "call it from a function whose parameters and result are tensors, tuples, structs or lists"
        raise errors.bad_entry(function.name, "it takes or returns a function", help)

    def body() -> Computation[Outcome]:
        values: dict[Value, Static] = {}
        for parameter, argument in zip(given, arguments, strict=True):
            values[parameter] = yield from context.declarations.store(argument, specialisation.formats)
        environment = Environment(function, values, substitution, function.facts, None)
        yield from evaluator.assume(environment)
        for parameter in function.body.parameters:
            if parameter not in values:
                (values[parameter],), _ = yield from evaluator.block(defaults[parameter.name], environment)
        every = [values[parameter] for parameter in function.body.parameters]
        if public is not function:
            outcome = yield from call_seeded(evaluator, context, module, function, substitution, every)
        else:
            outcome = yield from evaluator.call(function, substitution, every, None, function.span)
        if allowance := function.mesh and allowance_of(function, substitution):
            # To finish a partial sum for the caller is communication too.
            span = function.body.statements[-1].span if function.body.statements else function.span
            finished = yield from bounded(allowance, context.declarations.settle(tuple(outcome.values), span))
            assert isinstance(finished, tuple)
            return outcome._replace(values=finished)
        return outcome

    def handled() -> Computation[Finished]:
        finished: Finished = yield Handle(
            Residualiser(), context.within(context.region, body(), signature, function.span)
        )
        return finished

    _, statements, outcome = run(handled())
    entry = Function(
        function.name,
        generics,
        facts,
        Block(tensors(arguments), statements, tensors(outcome.values), outcome.witnesses),
        tuple(leaf.type for leaf in tensors(results)),
        signature.binds,
        signature.promises,
        span=function.span,
        doc=function.doc,
        mesh=function.mesh,
    )
    flat = Module(clean((entry, *evaluator.specialiser.functions)))
    result = signature.types[0] if len(signature.types) == 1 else TupleType(signature.types)
    return Staged(flat, parameters, result, None if public is function else SEED)


def _argument(function: Function, generic: Generic, specialisation: Specialisation) -> Argument:
    """What a specialisation makes of one generic."""
    name = generic.name

    def choice(choices: Mapping[str, T], what: str) -> T:
        if name not in choices:
            raise errors.bad_entry(function.name, f"{what} must be known at compile time")
        return choices[name]

    def count(choices: Mapping[str, int], what: str) -> int:
        if choice(choices, what) < 0:
            raise errors.bad_entry(function.name, f"{what} cannot be {choices[name]}")
        return choices[name]

    argument: Argument
    match generic.kind:
        case Kind.DIM if function.mesh and name in function.mesh.generics:
            if name in static_dimensions(function):
                raise errors.bad_entry(function.name, f"the length of a list depends on the mesh axis {name}")
            return Dim.var(name)
        case Kind.DIM if name in specialisation.sizes or name in static_dimensions(function):
            return Dim.of(count(specialisation.sizes, f"the value of {name}"))
        case Kind.DIM:
            return Dim.var(name)
        case Kind.PACK:
            rank = count(specialisation.ranks, f"the rank of *{name}")
            return tuple(Dim.var(f"{name}.{axis}") for axis in range(rank))
        case Kind.FLOAT:
            argument = choice(specialisation.elements, f"the element type {name}")
        case Kind.TREE | Kind.TYPE:
            argument = choice(specialisation.types, f"the type {name}")
            limits.check_type(argument)
    if not has_kind(argument, generic.kind, {}):
        raise errors.bad_entry(
            function.name, f"{name} must be a {generic.kind.value}, and {show(argument)} is not"
        )
    return argument


def _open_generics(function: Function, substitution: Substitution) -> tuple[Generic, ...]:
    """The dimensions that stay arguments of the compiled code, in the order of the function's generics."""
    generics: dict[str, Generic] = {}
    for generic in function.generics:
        default = generic.default and substitution.dim(generic.default)
        for part in components(substitution.arguments[generic.name]):
            for name in sorted(part.variables) if isinstance(part, Dim) else ():
                generics.setdefault(name, Generic(name, Kind.DIM, default))
    return tuple(generics.values())
