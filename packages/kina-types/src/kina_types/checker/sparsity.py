"""Formats and structures: their declarations, their use on a tensor, and `sparse`, `dense` and `keep`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, get_args

from kina_smt import TRUE, Dim
from kina_syntax import ast
from kina_types.checker import conversion, declarations, expressions, integers, signatures, type_forms
from kina_types.checker.codes import Code
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import FAILED, Dimension, Operand, PatternName, Sparsity, Term
from kina_types.checker.units import Item, Signature
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.ir import Generic, Kind, Value
from kina_types.core.refinements import INDEX, Format, Level, LevelKind, Structure, format_fault
from kina_types.core.substitute import Substitution
from kina_types.core.types import Pack, TensorType, Type

# The module of std whose declarations are in scope without an import.
LIBRARY = "std.sparse"
_NM = Sparsity("nm", None)
_KINDS: tuple[LevelKind, ...] = get_args(LevelKind)
_LEVELS = "write `format csr = (dense, compressed)`, or `format csc(i, j) = (dense(j), compressed(i))`"


@dataclass(frozen=True, slots=True)
class Levels:
    """A declared format. `blocks` has each level's block. The level at `repeated` stands for any number."""

    levels: tuple[Level, ...]
    blocks: tuple[Dim, ...]
    repeated: int | None

    def at(self, rank: int, blocks: Sequence[int]) -> tuple[Level, ...]:
        levels = [replace(level, block=block) for level, block in zip(self.levels, blocks, strict=True)]
        if self.repeated is None:
            return tuple(levels)
        levels[self.repeated : self.repeated + 1] = [levels[self.repeated]] * (rank - len(levels) + 1)
        return tuple(replace(level, axis=axis) for axis, level in enumerate(levels))


def built_in(scope: Scope, name: str) -> Term | None:
    return _NM if name == _NM.name else scope.unit.run.library(LIBRARY).names.get(name)


def named(scope: Scope, name: str) -> Sparsity | None:
    """Where only a format or a structure can stand, no variable or function hides one."""
    for term in (scope.names.get(name), scope.unit.names.get(name)):
        if isinstance(term, Sparsity):
            return term
    own = scope.unit.items.get(name)
    if scope.unit.names.get(name) is FAILED:
        raise RefusedError
    term = declarations.constant(scope, own) if own and isinstance(own.node, ast.Const) else None
    term = term if isinstance(term, Sparsity) else built_in(scope, name)
    return term if isinstance(term, Sparsity) else None


def known(scope: Scope) -> list[str]:
    every = scope.unit.run.library(LIBRARY).names | scope.unit.names
    return [*(name for name, term in every.items() if isinstance(term, Sparsity)), _NM.name]


def applied(
    scope: Scope, term: Sparsity, arguments: Sequence[Operand], has_keywords: bool = False
) -> Sparsity:
    """`banded(1, 1)`, `window[W]` or `bsr(2, 2)(Z)`."""
    if has_keywords:
        scope.refuse(Code.ARGUMENTS, f"{term.name} takes its arguments by position")
    return replace(term, arguments=(*term.arguments, *arguments))


# Declarations.


def read(scope: Scope, item: Item) -> None:
    """W-Format and W-Structure. What the generics must meet is asked of each use."""
    node = item.node
    assert isinstance(node, ast.Format | ast.Structure)
    code = Code.FORMAT if isinstance(node, ast.Format) else Code.STRUCTURE
    indices = [index.name for index in node.indices]
    names = [*(generic.name for generic in node.generics), *indices]
    declared: list[ast.Generic | ast.Name] = [*node.generics, *node.indices]
    for each in declared:
        if names.count(each.name) > 1:
            scope.at(each.span).refuse(Code.DUPLICATE, f"`{each.name}` is declared twice")
        if isinstance(each, ast.Generic) and (each.variadic or each.kind or each.default):
            scope.at(each.span).refuse(code, f"a generic of {node.name} is a dimension, with no default")
    scope.frame.kinds.update(dict.fromkeys(names, Kind.DIM))
    scope.names.update((name, Dimension(Dim.var(name))) for name in names)
    scope.frame.granted = (Code.DIVISOR,)
    found: Levels | Structure
    if isinstance(node, ast.Format):
        found = _levels(scope.at(node.levels.span), node, indices)
    else:
        if not indices:
            scope.refuse(code, "a structure names its indices", help="as in `structure lower(i, j) = j <= i`")
        own = tuple(f"{INDEX}{place}" for place in range(len(indices)))
        renaming = dict(zip(indices, map(Dim.var, own), strict=True))
        found = Structure(node.name, own, signatures.read_fact(scope, node.fact).substitute(renaming))
    if any(not fact.variables.isdisjoint(indices) for fact in scope.body.facts):
        scope.refuse(code, f"{node.name} divides by an index, which may be 0")
    generics = tuple(Generic(generic.name) for generic in node.generics)
    item.signature, item.sparsity = Signature(generics, {}, tuple(scope.body.facts), (), None), found


def _levels(scope: Scope, node: ast.Format, indices: Sequence[str]) -> Levels:
    written = list(node.levels.items if isinstance(node.levels, ast.Tuple) else [node.levels])
    dots = [place for place, each in enumerate(written) if isinstance(each, ast.EllipsisLiteral)]
    if dots and (len(dots) > 1 or dots == [0] or indices):
        help = "it repeats the level before it, in a format without indices: `(compressed, singleton, ...)`"
        scope.at(written[dots[-1]].span).refuse(Code.FORMAT, "this `...` is misplaced", help=help)
    written = [each for place, each in enumerate(written) if place not in dots]
    found = [_level(scope.at(each.span), each, place, indices) for place, each in enumerate(written)]
    levels = Levels(
        tuple(level for level, _ in found), tuple(block for _, block in found), dots[0] - 1 if dots else None
    )
    # One more than is written shows how a repeated level follows itself. Blocks stand in as distinct numbers.
    rank = len(indices) or len(found) + len(dots)
    numbers = {block: number for number, block in enumerate(dict.fromkeys((Dim.of(1), *levels.blocks)), 1)}
    stand_ins = [0 if block.constant == 0 else numbers[block] for block in levels.blocks]
    if fault := format_fault(levels.at(rank, stand_ins), rank):
        scope.refuse(Code.FORMAT, f"{node.name} is not a format: {fault}", help=_LEVELS)
    return levels


def _level(scope: Scope, node: ast.Expr, place: int, indices: Sequence[str]) -> tuple[Level, Dim]:
    head, held = (node.callee, node.arguments) if isinstance(node, ast.Call) else (node, None)
    kind = next((each for each in _KINDS if isinstance(head, ast.Name) and head.name == each), None)
    if kind is None:
        scope.refuse(Code.FORMAT, "a level is `dense`, `compressed` or `singleton`", help=_LEVELS)
    match held:
        case None:
            return Level(kind, place), Dim.of(1)
        case [ast.Name(name)] if name in indices:
            return Level(kind, indices.index(name)), Dim.of(1)
        case [ast.Binary("//" | "%" as operator, ast.Name(name), written)] if name in indices:
            block = integers.natural(scope, expressions.operand(scope, written), "a block")
            if block.variables.isdisjoint(indices):
                return Level(kind, indices.index(name), "outer" if operator == "//" else "inner"), block
    scope.refuse(Code.FORMAT, "a level holds an index `i`, or `i // b` or `i % b` of one", help=_LEVELS)


# Uses.


def annotation(scope: Scope, term: Sparsity, leaf: Type) -> tuple[ops.Stored | ops.Structured, str | None]:
    """What a format or a structure says of a tensor, and the pattern that it names."""
    if not isinstance(leaf, TensorType):
        scope.refuse(Code.RANK, f"only a tensor can be {term.name}, and this is {show(leaf)}")
    written, pattern = list(term.arguments), None
    if term.item is None:
        return ops.Structured(_fitting(scope, _nm(scope, written), leaf)), None
    if (
        isinstance(term.item.node, ast.Format)
        and written
        and isinstance(last := written[-1].term, PatternName)
    ):
        written, pattern = written[:-1], last.name
    signature, declared = declarations.signature(scope, term.item), term.item.sparsity
    if len(written) != len(signature.generics):
        _refuse_arguments(scope, term, [generic.name for generic in signature.generics])
    pairs = zip(signature.generics, written, strict=True)
    solved = {
        generic.name: integers.natural(scope, each, f"{generic.name} of {term.name}")
        for generic, each in pairs
    }
    substitution = Substitution(solved)
    type_forms.demand_facts(scope, term.item, signature, substitution)
    name = term.name + (f"({', '.join(each.span.text for each in written)})" if written else "")
    if isinstance(declared, Structure):
        return ops.Structured(
            _fitting(scope, replace(substitution.structure(declared), name=name), leaf)
        ), None
    assert declared is not None
    return ops.Stored(_format(scope, name, declared, substitution, leaf)), pattern


def _refuse_arguments(scope: Scope, term: Sparsity, names: Sequence[str]) -> NoReturn:
    form = f"{term.name}({', '.join(names)})" if names else term.name
    help = None
    if term.item and isinstance(term.item.node, ast.Format):
        help = "a last argument may name the pattern: a generic `Z: Pattern`"
    scope.refuse(Code.REFINEMENT, f"this is written `{form}`", help=help)


def _nm(scope: Scope, written: Sequence[Operand]) -> Structure:
    if len(written) != 2:
        _refuse_arguments(scope, _NM, ["n", "m"])
    most, group = (integers.natural(scope, each).constant or 0 for each in written)
    if not 1 <= most <= group:
        scope.refuse(Code.STRUCTURE, "`nm(n, m)` needs literals or constants with `1 <= n <= m`")
    return Structure(f"nm({most}, {group})", (f"{INDEX}0",), TRUE, (most, group))


def _fitting(scope: Scope, structure: Structure, tensor: TensorType) -> Structure:
    count = len(structure.indices)
    if len(tensor.shape) < count or any(isinstance(axis, Pack) for axis in tensor.shape[-count:]):
        axes = "axis" if count == 1 else f"{count} axes"
        scope.refuse(
            Code.RANK, f"{structure.name} is about the last {axes}, which {show(tensor)} may not have"
        )
    return structure


def _format(
    scope: Scope, name: str, declared: Levels, substitution: Substitution, tensor: TensorType
) -> Format:
    blocks = [substitution.dim(block).constant or 0 for block in declared.blocks]
    if 0 in blocks:
        scope.refuse(Code.FORMAT, f"the blocks of {name} must be literals or constants, of 1 or more")
    rank, levels = len(tensor.shape), declared.at(len(tensor.shape), blocks)
    if any(isinstance(axis, Pack) for axis in tensor.shape) or format_fault(levels, rank):
        wanted = str(len({level.axis for level in declared.levels}))
        if declared.repeated is not None:
            wanted = f"{max(len(declared.levels) - 1, 1)} or more, if it is known"
        help = "`coo` and `csf` store a tensor of any known rank from 1"
        scope.refuse(
            Code.RANK, f"{name} is a format for rank {wanted}, and this is {show(tensor)}", help=help
        )
    return Format(name, levels)


# Builtins.


def _argument(scope: Scope, x: Operand, how: Operand) -> tuple[Value, ops.Stored | ops.Structured]:
    value = conversion.value(scope, x)
    term = how.term if isinstance(how.term, Sparsity) else named(scope, how.span.text)
    if term is None:
        scope.at(how.span).refuse(Code.REFINEMENT, "this is not a format or a structure", how.label)
    found, pattern = annotation(scope.at(how.span), term, value.type)
    if pattern is not None:
        help = "to take the entries of x at those of a tensor `s`, multiply by one whose entries are 1"
        scope.at(how.span).refuse(Code.PATTERN, "a conversion finds a pattern of its own", help=help)
    return value, found


def sparse(scope: Scope, x: Operand, format_: Operand) -> Value:
    """T-Convert."""
    value, found = _argument(scope, x, format_)
    if not isinstance(found, ops.Stored):
        help = f"write `keep({x.code}, {format_.code})`"
        scope.at(format_.span).refuse(Code.REFINEMENT, "this is a structure, not a format", help=help)
    return scope.emit(ops.Convert(found.format), [value], value.type)


def keep(scope: Scope, x: Operand, structure: Operand) -> Value:
    """T-Keep."""
    value, found = _argument(scope, x, structure)
    if not isinstance(found, ops.Structured):
        help = f"write `sparse({x.code}, {structure.code})`"
        scope.at(structure.span).refuse(Code.REFINEMENT, "this is a format, not a structure", help=help)
    return scope.emit(ops.Keep(found.structure), [value], value.type)


def dense(scope: Scope, x: Operand) -> Value:
    """T-Convert."""
    value = conversion.value(scope, x)
    if not isinstance(value.type, TensorType):
        scope.at(x.span).refuse(Code.OPERAND, "dense needs a tensor", x.label)
    return scope.emit(ops.Convert(None), [value], value.type)
