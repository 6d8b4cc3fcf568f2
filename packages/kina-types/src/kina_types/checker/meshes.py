"""Meshes, their axes, and the layouts that a type writes with them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from kina_smt import Dim, Variable
from kina_syntax import ast
from kina_types.checker import conversion, facts, integers, shapes
from kina_types.checker.codes import Code
from kina_types.checker.habits import suggestion
from kina_types.checker.scope import Scope
from kina_types.checker.terms import Dimension, Mark, MeshOf, Operand, Split, Term, TupleOf
from kina_types.core import ops
from kina_types.core.annotations import paths_under
from kina_types.core.display import show
from kina_types.core.ir import Generic, Kind, Value
from kina_types.core.refinements import Layout, Mesh, layout_fault
from kina_types.core.substitute import Substitution, size
from kina_types.core.types import Argument, DType, Index, Pack, TensorType, Type

_FORM = "a mesh is declared as in `M: Mesh(data, model)`"


def is_kind(node: ast.Expr | None) -> bool:
    head = (
        node.callee if isinstance(node, ast.Call) else node.value if isinstance(node, ast.Subscript) else node
    )
    return isinstance(head, ast.Name) and head.name == "Mesh"


def declare(scope: Scope, node: ast.Generic) -> list[Generic]:
    """W-Mesh: a dimension for each axis, which is at least 1."""
    scope, written = scope.at(node.span), node.kind.arguments if isinstance(node.kind, ast.Call) else ()
    axes = tuple(each.name for each in written if isinstance(each, ast.Name))
    if not axes or len(axes) < len(written) or node.default:
        scope.refuse(Code.MESH, "a mesh lists the names of its axes, and has no default", help=_FORM)
    if twice := [axis for axis in axes if axes.count(axis) > 1]:
        scope.refuse(Code.MESH, f"{node.name} has two axes named `{twice[0]}`")
    if scope.frame.mesh is not None:
        help = "give one mesh all the axes"
        scope.refuse(Code.MESH, f"{scope.frame.name} already has the mesh {scope.frame.mesh.name}", help=help)
    mesh = scope.frame.mesh = Mesh(node.name, axes)
    scope.frame.kinds.update(dict.fromkeys(mesh.generics, Kind.DIM))
    scope.names[node.name] = term(mesh, {})
    scope.assume(*(facts.at_least(axis, 1) for axis in mesh.dims))
    return list(map(Generic, mesh.generics))


def term(mesh: Mesh, solved: Mapping[str, Argument]) -> MeshOf:
    return MeshOf(mesh.name, tuple(zip(mesh.axes, map(Substitution(solved).dim, mesh.dims), strict=True)))


def axis(scope: Scope, mesh: MeshOf, name: str) -> Dimension:
    """`M.data`."""
    axes = dict(mesh.axes)
    if name not in axes:
        help = suggestion(name, axes) or f"it has {', '.join(axes)}"
        scope.refuse(Code.MESH_AXIS, f"the mesh {mesh.name} has no axis `{name}`", help=help)
    return Dimension(axes[name])


def axes(scope: Scope, operands: Sequence[Operand]) -> tuple[Dim, ...]:
    """Mesh axes, each at most once. A tuple of them, or a whole mesh, stands for all that it has."""
    mesh, found = scope.frame.mesh, list[Dim]()
    for operand in operands:
        match operand.term:
            case TupleOf(items) if items:
                found += axes(scope, shapes.items(operand))
            case MeshOf(_, named):
                found += (dim for _, dim in named)
            case Dimension(dim) if mesh and dim in mesh.dims:
                found.append(dim)
            case _:
                help = f"{mesh.name} has {', '.join(mesh.generics)}" if mesh else _FORM
                scope.at(operand.span).refuse(Code.MESH_AXIS, "this is not a mesh axis", operand.label, help)
    _once_each(scope, Layout((tuple(found),)))
    return tuple(found)


def is_split(left: Term, right: Term) -> bool:
    """Whether `left @ right` is no matrix product."""
    return isinstance(left, Dimension) and isinstance(right, Dimension | TupleOf | MeshOf)


def is_written_split(scope: Scope, node: ast.Expr) -> bool:
    """Whether the text is `n @ M.axis`, or has a tuple there."""
    match node:
        case ast.Binary(
            "@", _, ast.Attribute(_, ast.Name(name)) | ast.Tuple([ast.Attribute(_, ast.Name(name)), *_])
        ):
            return isinstance(scope.names.get(name), MeshOf)
        case _:
            return False


def split(scope: Scope, left: Operand, right: Operand) -> Split:
    """`B @ M.data`."""
    found = Split(integers.natural(scope, left), axes(scope, [right]))
    _even(scope, found.dim, found.axes)
    return found


def _even(scope: Scope, extent: Dim, over: Sequence[Dim]) -> None:
    ways = size(tuple(over))
    scope.demand(
        facts.equal(extent % ways, facts.ZERO),
        Code.UNEVEN,
        f"{extent} may not split evenly over {' and '.join(map(str, over))}",
        detail=lambda at: f"an axis of size {at(extent)} would be cut into {at(ways)} parts",
    )


def _once_each(scope: Scope, layout: Layout) -> None:
    if (twice := layout_fault(layout)) is not None:
        help = "along one mesh axis a tensor is split on one of its axes, or is partial, or is replicated"
        scope.refuse(Code.AXIS_TWICE, f"the mesh axis {twice} is used twice", help=help)


def placed(scope: Scope, leaf: Type, layout: Layout) -> ops.Placed:
    """W-Layout."""
    _once_each(scope, layout)
    if not isinstance(leaf, TensorType):
        if any(layout.splits) or not conversion.is_tree(scope, leaf):
            help = "only tensors can be split, and only they and a `Tree` can be `replicated` or `partial`"
            scope.refuse(Code.LAYOUT, f"{show(leaf)} cannot have this layout", help=help)
        return ops.Placed(Layout((), layout.partial))
    splits = layout.splits or ((),) * len(leaf.shape)
    if len(splits) != len(leaf.shape):
        help = "write a mesh axis or `_` for each axis of the tensor"
        scope.refuse(Code.LAYOUT, f"this lays out {len(splits)} axes of a {show(leaf)}", help=help)
    if layout.partial and (leaf.element is DType.BOOL or isinstance(leaf.element, Index)):
        scope.refuse(Code.LAYOUT, f"only numbers can be partial sums, and this is {show(leaf)}")
    for extent, over in zip(leaf.shape, splits, strict=True):
        if over and isinstance(extent, Pack):
            scope.refuse(Code.LAYOUT, f"{show(extent)} is any number of axes, so it cannot be split")
        elif over and isinstance(extent, Dim):
            _even(scope, extent, over)
    return ops.Placed(Layout(splits, layout.partial))


def split_arguments(
    scope: Scope, generic: Type, substitution: Substitution, splits: Mapping[str, tuple[Dim, ...]]
) -> Iterator[Mark]:
    """`Block[D, F @ M.model]`: each tensor is split on its first axis that is F, or else a multiple of F."""
    unused = dict(splits)
    for path, leaf in paths_under(generic):
        shape = leaf.shape if isinstance(leaf, TensorType) else ()
        over: list[tuple[Dim, ...]] = [()] * len(shape)
        for name, mesh_axes in splits.items():
            multiples = [place for place, extent in enumerate(shape) if _is_multiple(extent, name)]
            if multiples:
                over[min(multiples, key=lambda place: shape[place] != Dim.var(name))] += mesh_axes
                unused.pop(name, None)
        flat = tuple(
            each for extent, each in zip(shape, over, strict=True) for _ in substitution.shape((extent,))
        )
        for rest, inner in paths_under(substitution.type(leaf)):
            if isinstance(inner, TensorType) or conversion.is_tree(scope, inner):
                yield Mark((*path, *rest), placed(scope, inner, Layout(flat)), scope.span)
    for name in unused:
        help = "name the tensors to split, as in `Model[D] is (layer.weight: [_, M.model])`"
        scope.refuse(Code.LAYOUT, f"no tensor of {show(generic)} has an axis of size {name}", help=help)


def _is_multiple(extent: Dim | Pack, name: str) -> bool:
    terms = extent.terms if isinstance(extent, Dim) else ()
    return bool(terms) and all(Variable(name) in monomial for monomial, _ in terms)


def arguments(scope: Scope, mesh: Mesh, owner: str, given: Operand | None) -> dict[str, Argument]:
    """T-Call: a callee's axes are the caller's of the same names, unless axes are given for them in order."""
    if given is not None and not isinstance(given.term, MeshOf):
        found = axes(scope, [given])
        if len(found) != len(mesh.axes):
            title = f"the mesh of {owner} has the axes {', '.join(mesh.axes)}"
            scope.at(given.span).refuse(Code.NO_MESH, title, help="give an axis for each")
        return dict(zip(mesh.generics, found, strict=True))
    own = scope.frame.mesh
    have = dict(
        given.term.axes if given and isinstance(given.term, MeshOf) else term(own, {}).axes if own else ()
    )
    if missing := [name for name in mesh.axes if name not in have]:
        title = f"{owner} needs a mesh with the axis `{missing[0]}`"
        help = f"give {scope.frame.name} the generic `{mesh.name}: Mesh({', '.join(mesh.axes)})`"
        if own:
            others = ", ".join(own.generics[: len(mesh.axes)])
            help = f"add it to {own.name}, or say which axes to use, as in `{mesh.name} = ({others})`"
        scope.refuse(Code.NO_MESH, title, help=help)
    return {generic: have[name] for generic, name in zip(mesh.generics, mesh.axes, strict=True)}


def reshard(scope: Scope, x: Operand) -> Value:
    """The operand, in whatever layout is asked of it next."""
    value = conversion.value(scope, x)
    return scope.emit(ops.Annotated((), ops.Placed(None)), [value], value.type)
