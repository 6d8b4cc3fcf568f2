"""The state of one checking run: its files, their declarations and the diagnostics so far."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from kina_smt import Fact, Solver
from kina_syntax import Diagnostic, Source, Span, ast
from kina_types.checker.terms import Expected, Mark, Term, TypeName
from kina_types.core.ir import Function, Generic
from kina_types.core.refinements import Mesh, Structure
from kina_types.core.types import Argument, EffectType, Type

if TYPE_CHECKING:
    from kina_types.checker.scope import Scope
    from kina_types.checker.sparsity import Levels

Definition: TypeAlias = ast.Function | ast.Struct | ast.Alias | ast.Const | ast.Format | ast.Structure


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    type: Type
    default: ast.Expr | None = None


@dataclass(frozen=True, slots=True)
class Signature:
    """What a caller needs to know of a function, of a struct (as its constructor) or of an alias.

    `result` is None until it has been inferred. `defaults` are those of the generics. `effects` is
    a written `with`. `marks` are what a struct or an alias says of its leaves.
    """

    generics: tuple[Generic, ...]
    defaults: Mapping[str, Argument]
    facts: tuple[Fact, ...]
    parameters: tuple[Parameter, ...]
    result: Type | None
    binds: tuple[str, ...] = ()
    promises: tuple[Fact, ...] = ()
    effects: tuple[EffectType, ...] | None = None
    mesh: Mesh | None = None
    patterns: tuple[str, ...] = ()
    marks: tuple[Mark, ...] = ()


@dataclass(frozen=True, slots=True)
class Header:
    """What a function's body is checked with, even if its signature has an error."""

    scope: Scope
    parameters: Mapping[str, TypeName | None]
    result: Expected | None


@dataclass(eq=False, slots=True)
class Item:
    """A declaration. Its signature and its body are each worked out once, when first needed.

    What has been started and is not yet finished is being worked out further up the stack. What is finished
    and still None has an error. An operation is a function with an `effect` and no body.
    """

    node: Definition
    unit: Unit
    effect: EffectItem | None = None
    started: set[str] = field(default_factory=set)
    finished: set[str] = field(default_factory=set)
    signature: Signature | None = None
    header: Header | None = None
    function: Function | None = None
    constant: Term | None = None
    sparsity: Levels | Structure | None = None

    @property
    def name(self) -> str:
        """The name in core, which no other item of the run has."""
        prefix = "const." if isinstance(self.node, ast.Const) else ""
        return f"{prefix}{self.unit.prefix}{self.node.name}"


@dataclass(eq=False, slots=True)
class EffectItem:
    """An effect. `header` is an alias with its name and generics."""

    header: Item
    operations: dict[str, Item] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.header.name

    @property
    def generics(self) -> tuple[ast.Generic, ...]:
        assert isinstance(self.header.node, ast.Alias)
        return self.header.node.generics


@dataclass(eq=False, slots=True)
class Unit:
    """A file. `names` has what it declares and what it imports."""

    run: Run
    prefix: str
    items: dict[str, Item] = field(default_factory=dict)
    effects: dict[str, EffectItem] = field(default_factory=dict)
    names: dict[str, Term] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class Watch:
    """An editor's view of a run: it supplies the files, and is told what each expression and binding is.

    A closure is checked at each use, so a span may be seen as several terms. Each comes with the user's
    spellings of its local dimensions.
    """

    read: Callable[[Path], Source | Diagnostic]
    parse: Callable[[Source], tuple[ast.Module, tuple[Diagnostic, ...]]]
    seen: dict[Span, list[tuple[Term, Mapping[str, str]]]] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Run:
    """`needed` has the items that the core module is made of, in order. Checking one may add more.

    `library` loads a module of std. `effects` has those of every file that is loaded, by their names in core.
    `marked` has the structs whose fields have refinements.
    """

    library: Callable[[str], Unit]
    watch: Watch | None = None
    effects: dict[str, EffectItem] = field(default_factory=dict)
    solver: Solver = field(default_factory=Solver)
    diagnostics: dict[tuple[str, str, int, int], Diagnostic] = field(default_factory=dict)
    needed: dict[Item, None] = field(default_factory=dict)
    marked: dict[str, Signature] = field(default_factory=dict)

    def report(self, diagnostic: Diagnostic) -> None:
        """Records a diagnostic, once: a closure or a default is checked again at each use."""
        span = diagnostic.span
        self.diagnostics.setdefault((diagnostic.code, span.source.name, span.start, span.end), diagnostic)
