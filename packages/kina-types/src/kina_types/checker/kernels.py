"""Kernels: `parallel` loops, `Tile` types and `mma`. specs/kernels.md has the rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from kina_smt import Dim
from kina_syntax import ast
from kina_types.checker import (
    conversion,
    elementwise,
    expressions,
    facts,
    shapes,
    statements,
    type_forms,
)
from kina_types.checker.builtins import contract
from kina_types.checker.codes import Code
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import (
    DISCARDED,
    Dimension,
    ListOf,
    Mark,
    Operand,
    Term,
    TypeName,
    element_of,
    shape_of,
)
from kina_types.core import ops
from kina_types.core.capabilities import is_known
from kina_types.core.parallel import LATER, Ordered, Race, hazard
from kina_types.core.types import Capability, DType, TensorType, widened

_SPACES: dict[str, ops.Space] = {"registers": "registers", "shared": "shared"}


def assume_tile_sizes(scope: Scope, node: ast.Function) -> None:
    """K-Kernel: a kernel's dimension whose default is a positive literal is at least 1."""
    for generic in node.generics:
        term = scope.names.get(generic.name)
        if isinstance(generic.default, ast.Integer) and generic.default.value and isinstance(term, Dimension):
            scope.assume(facts.at_least(term.dim, 1))


def tile_type(scope: Scope, items: Sequence[ast.Expr]) -> TypeName:
    """K-Tile: `Tile[element, [sizes], space]`."""
    form = "Tile is written as in `Tile[f32, [TM, TN]]` or `Tile[bf16, [TM, TK], shared]`"
    if len(items) not in (2, 3):
        scope.refuse(Code.TILE, form)
    word = items[2].span.text if items[2:] else "registers"
    if word not in _SPACES:
        help = "the spaces are `registers`, which is the default, and `shared`"
        scope.at(items[2].span).refuse(Code.TILE, f"`{word}` is not a memory space", help=help)
    element, sizes = expressions.operands(scope, items[:2])
    if not isinstance(sizes.term, ListOf):
        scope.refuse(Code.TILE, form)
    type_ = TensorType(type_forms.as_element(scope, element), shapes.shape_argument(scope, sizes))
    for size in type_.shape:
        if not isinstance(size, Dim) or not size.variables <= scope.frame.kinds.keys():
            help = "make its sizes generics or literals, and use `x.masked[...]` at the edges of a tensor"
            title = "the size of a tile must be known at compile time"
            scope.at(sizes.span).refuse(Code.TILE_SIZE, title, help=help)
    return TypeName(type_, (Mark((), ops.Tiled(_SPACES[word]), scope.span),))


def mma(scope: Scope, a: Operand, b: Operand, acc: Operand | None) -> Term:
    """K-Mma: the product of two matrices in the wider element type, plus `acc`."""
    conversion.common_element(scope, (a, b), "mma")
    factors: list[Operand] = []
    for operand in (a, b):
        value = conversion.tensor(scope, operand, "mma")
        if len(shape_of(value)) != 2 or shapes.has_pack(shape_of(value)):
            scope.at(operand.span).refuse(Code.MMA, "mma multiplies two matrices", operand.label)
        element = element_of(value)
        needed = Capability("mma", (element,))
        if element is DType.F32 or not is_known(needed):
            help = "cast the tiles with `bf16(x)`, or write `@`, which takes any numbers on any target"
            title = "mma takes tiles of bf16, f16, f64 or i8"
            scope.at(operand.span).refuse(Code.MMA, title, operand.label, help)
        if not factors:
            scope.perform(ops.Needs(needed))
        held = scope.emit(ops.Tiled("matrix"), (value,), value.type, value.name)
        wide = DType.I32 if element is DType.I8 else widened(element)
        factors.append(operand.holding(conversion.cast(scope, held, wide)))
    product = contract.matmul(scope, *factors)
    if acc is None:
        return product
    total = conversion.convert(scope.at(acc.span), acc, product.type, "the accumulator of mma")
    return elementwise.apply(scope, "add", (acc.holding(total), acc.holding(product)), "mma")


def parallel(scope: Scope, node: ast.Parallel) -> None:
    if not scope.frame.is_kernel:
        title, help = "`parallel` can stand only in a kernel", f"declare {scope.frame.name} with `kernel`"
        scope.at(node.axes[0].span).report("error", Code.NOT_KERNEL, title, help=help)
    _grid(scope, node.axes, node.body)


def _grid(scope: Scope, axes: Sequence[ast.GridAxis], body: ast.Block) -> None:
    """K-Parallel. Each axis is a loop of core, from 0."""
    if not axes:
        expressions.elaborate(scope, body, DISCARDED)
        return
    axis = axes[0]
    name, count, position = statements.counted(scope.at(axis.span), axis.range, axis.name)
    inner = scope.nested(facts.below(Dim.var(name), count))
    inner.define(axis.name, Dimension(position))
    _grid(inner, axes[1:], body)
    loop = ops.Parallel(name, facts.ZERO, count, inner.finish())
    found = (
        None
        if inner.body.doubtful
        else hazard(scope.unit.run.solver, scope.body.facts, loop, scope.frame.positions)
    )
    if isinstance(found, Ordered):
        _refuse_order(scope.at(found.span or axis.span), found)
    if found is not None:
        _refuse_race(scope.at(found.other.span or axis.span), found)
    scope.perform(loop)


def _refuse_order(scope: Scope, found: Ordered) -> NoReturn:
    if found.output is None:
        title, help = "a pass of a parallel loop cannot perform an effect", "move it out of the loop"
        scope.refuse(Code.PASS_EFFECT, title, help=help)
    name = found.output.name
    scope.refuse(
        Code.PASS_STATE,
        f"a pass of a parallel loop can assign only to a slice of `{name}`, which is declared outside it",
        help="give each pass its own slice and combine them after the loop, or declare the `var` in the loop",
    )


def _refuse_race(scope: Scope, race: Race) -> NoReturn:
    name, frame = race.write.output.name, scope.frame
    title = (
        f"two passes may write the same element of `{name}`"
        if race.other.writes
        else f"one pass may read an element of `{name}` that another writes"
    )
    if race.point is None:
        note = f"it could be neither proved nor refuted, so it may be that {title}"
        help = "make the start of each slice a multiple of the loop's index, as in `c[i : i + T]`"
        scope.refuse(Code.UNDECIDED, "the solver could not decide whether passes overlap", "", help, (note,))
    earlier = {key: value for key, value in race.point.items() if not key.endswith(LATER)}
    own = {key.removesuffix(LATER): value for key, value in race.point.items() if key.endswith(LATER)}
    passes = [frame.as_written(earlier, own), frame.as_written(earlier | own, own)]
    sizes = frame.as_written(earlier, [key for key in (*frame.kinds, *frame.spellings) if key not in own])
    writer, other = (_listed(each) for each in (passes if race.writes_first else passes[::-1]))
    element = f"{name}[{', '.join('...' if each is None else str(each) for each in race.element)}]"
    said = (
        f"the passes ({writer}) and ({other}) both write {element}"
        if race.other.writes
        else f"the pass ({other}) reads {element}, which the pass ({writer}) writes"
    )
    point = {**sizes, **passes[0], **{f"{key}'": value for key, value in passes[1].items()}}
    help = "read from another tensor than the one that the loop writes"
    if race.other.writes:
        help = "make each slice no longer than the loop's step, or use `for`, whose passes run in order"
    code = Code.RACE if race.other.writes else Code.READ_RACE
    scope.report(
        "error", code, title, "", help, (f"with {_listed(sizes)}, {said}" if sizes else said,), point
    )
    raise RefusedError


def _listed(point: dict[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in point.items())
