"""A Kina function as a Python callable, compiled for each specialisation that it is called at."""

from __future__ import annotations

import contextlib
import inspect
import keyword
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn

import kina_runtime
from kina.backends import Backend, Triton
from kina.caching import specialisation_key
from kina.pipeline import Job
from kina.program import Program
from kina.specialise import Call, specialise
from kina_runtime import ArgumentError
from kina_runtime.signature import Signature, with_axes
from kina_types.core.display import show, spell
from kina_types.core.facts import at_least
from kina_types.core.ir import Function, Kind
from kina_types.core.ops import Needs
from kina_types.core.spelling import signature_types

if TYPE_CHECKING:
    from kina_runtime.devices.mpi.world import World


def entry_for(program: Program, name: str, backend: Backend, world: World | None = None) -> Entry:
    """A function that has a mesh runs on the ranks of `world`, or else on simulated devices."""
    if program.functions[name].mesh is None and isinstance(backend, Triton):
        from kina.cuda import CudaEntry

        return CudaEntry(program, name, backend)
    if program.functions[name].mesh is None:
        return Entry(program, name, backend)
    from kina.sharded.calls import ShardedEntry

    return ShardedEntry(program, name, backend, world)


class Entry(kina_runtime.Dispatcher):
    """The runtime remembers what `_choose` answers, so a call like an earlier one runs no Python."""

    def __init__(self, program: Program, name: str, backend: Backend) -> None:
        self._program, self._function, self._backend = program, program.functions[name], backend
        self._compiled: dict[str, kina_runtime.Function] = {}
        self._lock = threading.Lock()
        self.__name__ = self.__qualname__ = name
        self.__doc__ = "\n\n".join(filter(None, (declaration(self._function), self._function.doc)))
        super().__init__([parameter.name for parameter in self._function.body.parameters], self._choose)

    def __repr__(self) -> str:
        return f"<kina {declaration(self._function)}>"

    def __get__(self, instance: object, owner: type | None = None) -> Entry:
        """With this, `help` and `inspect` take it for a function. Like a static method, it binds nothing."""
        return self

    @property
    def __signature__(self) -> inspect.Signature:
        return python_signature(self._function)

    @property
    def function(self) -> Function:
        return self._function

    @property
    def program(self) -> Program:
        return self._program

    @property
    def is_random(self) -> bool:
        """Whether it takes `seed`, for the `Random` effect that it leaves unhandled."""
        return all(each is not self._function for each in self._program.module.functions)

    def sibling(self, program: Program, name: str) -> Entry:
        """A function of another program, which runs where this one does."""
        return entry_for(program, name, self._backend)

    def _choose(self, args: tuple[object, ...], kwargs: dict[str, object]) -> kina_runtime.Function:
        arguments, keywords = bind(self._function, args, kwargs)
        call = specialise(self._function, arguments, keywords)
        key = repr((specialisation_key(call.specialisation, call.given), call.axes))
        with self._lock:
            if key not in self._compiled:
                self._compiled[key] = self._compile(
                    call, arguments | {name: keywords[name] for name in call.given}
                )
            return self._compiled[key]

    def _compile(self, call: Call, named: Mapping[str, object]) -> kina_runtime.Function:
        def rehearse(signature: Signature) -> None:
            with contextlib.suppress(Accepted):
                kina_runtime.Function(with_axes(signature, call.axes), _accept)(**named)

        built = self._backend(self._job(call), call.given, rehearse)
        signature = with_axes(built.signature, call.axes)
        return kina_runtime.Function(signature, built.entry, built.owner, fresh=built.fresh)

    def _job(self, call: Call) -> Job:
        job = Job(self._program, self._function.name, call.specialisation)
        if isinstance(self._backend, Triton):
            from kina.cuda import aimed

            return aimed(self._backend, job)
        return job


class Accepted(Exception):
    """The arguments of a rehearsal passed every check."""


def _accept(*_: object) -> NoReturn:
    raise Accepted


def bind(
    function: Function, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> tuple[dict[str, object], dict[str, object]]:
    """The values of the parameters and those of the generics."""
    parameters = {parameter.name: parameter.type for parameter in function.body.parameters}
    generics = [generic.name for generic in function.generics]
    if len(args) > len(parameters):
        raise ArgumentError(
            f"{function.name} takes {len(parameters)} argument{'s' * (len(parameters) != 1)} "
            f"({', '.join(parameters)}), got {len(args)}" + "; dimensions go by keyword" * bool(generics)
        )
    arguments = dict(zip(parameters, args, strict=False))
    for name in kwargs:
        if name in arguments:
            raise ArgumentError(f"argument `{name}` of {function.name} is given twice")
        if name not in parameters and name not in generics:
            known = ", ".join((*parameters, *generics)) or "none"
            raise ArgumentError(f"{function.name} has no parameter or generic `{name}`; it has {known}")
    arguments |= {name: value for name, value in kwargs.items() if name in parameters}
    optional = dict(function.defaults)
    for name, type_ in parameters.items():
        if name not in arguments and name not in optional:
            raise ArgumentError(f"argument `{name}` of {function.name} is missing: expected {show(type_)}")
    return arguments, {name: value for name, value in kwargs.items() if name not in parameters}


class _Text(str):
    """Kina's spelling, which `inspect` then shows without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def python_signature(function: Function) -> inspect.Signature:
    """Parameters by position or name, then generics by keyword. `...` stands for what Kina works out."""
    types, results, _ = signature_types(function)
    optional, worked_out = dict(function.defaults), _Text("...")
    parameters: list[inspect.Parameter] = []
    kind: inspect._ParameterKind = inspect.Parameter.POSITIONAL_OR_KEYWORD

    def add(name: str, annotation: str, default: object) -> None:
        if name.isidentifier() and not keyword.iskeyword(name):
            parameters.append(inspect.Parameter(name, kind, default=default, annotation=_Text(annotation)))

    for each, type_ in zip(function.body.parameters, types, strict=True):
        is_required = each.name not in optional
        if keyword.iskeyword(each.name):
            # Python has no such name, so this one and those before it are shown as going by position.
            parameters[:] = [other.replace(kind=other.POSITIONAL_ONLY) for other in parameters]
            kind = inspect.Parameter.POSITIONAL_ONLY
            add(f"{each.name}_", type_, inspect.Parameter.empty if is_required else worked_out)
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
            continue
        if is_required and parameters and parameters[-1].default is worked_out:
            kind = inspect.Parameter.KEYWORD_ONLY
        add(each.name, type_, inspect.Parameter.empty if is_required else worked_out)
    kind = inspect.Parameter.KEYWORD_ONLY
    if mesh := function.mesh:
        add(mesh.name, f"Mesh({', '.join(mesh.axes)})", inspect.Parameter.empty)
    for generic in function.generics:
        if generic.kind not in (Kind.TREE, Kind.TYPE):
            default = worked_out if generic.default is None else _Text(generic.default)
            add(generic.name, generic.kind.value, default)
    # Kina allows orders of defaults that Python's own `def` does not.
    return inspect.Signature(
        parameters, return_annotation=_Text(", ".join(results)), __validate_parameters__=False
    )


def declaration(function: Function) -> str:
    """The function's type, as a declaration would spell it."""
    spellings = {Kind.DIM: "{}", Kind.PACK: "*{}"}
    written = {
        each.name: spellings.get(each.kind, f"{{}}: {each.kind.value}").format(each.name)
        + ("" if each.default is None else f" = {each.default}")
        for each in function.generics
    }
    if mesh := function.mesh:
        written |= dict.fromkeys(mesh.generics, f"{mesh.name}: Mesh({', '.join(mesh.axes)})")
    types, results, patterns = signature_types(function)
    generics = ", ".join([*dict.fromkeys(written.values()), *(f"{name}: Pattern" for name in patterns)])
    optional = dict(function.defaults)
    parameters = ", ".join(
        f"{each.name}: {type_}" + " = ..." * (each.name in optional)
        for each, type_ in zip(function.body.parameters, types, strict=True)
    )
    result = ", ".join(results)
    implied = [at_least(axis, 1) for axis in mesh.dims] if mesh else []
    facts = ", ".join(str(fact) for fact in (*function.facts, *function.promises) if fact not in implied)
    where = facts and f" where {facts}"
    needs = (each.op.capability for each in function.body.statements if isinstance(each.op, Needs))
    capabilities = ", ".join(dict.fromkeys(map(spell, needs)))
    requires = capabilities and f" requires {capabilities}"
    return f"fn {function.name}{generics and f'[{generics}]'}({parameters}) -> {result}{where}{requires}"
