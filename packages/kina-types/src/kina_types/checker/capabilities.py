"""`requires` and `target has`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from kina_syntax import ast
from kina_types.checker import expressions, type_forms
from kina_types.checker.codes import Code
from kina_types.checker.habits import suggestion
from kina_types.checker.scope import RefusedError, Scope
from kina_types.checker.terms import Dimension, Operand, TypeName, scalar
from kina_types.core import ops
from kina_types.core.capabilities import LISTING, NAMES, is_known
from kina_types.core.ir import Value
from kina_types.core.types import Argument, Capability, DType, TensorType


def target_has(scope: Scope, node: ast.TargetHas) -> Value:
    """T-Has."""
    return scope.emit(ops.Has(_capability(scope, node.capability)), (), scalar(DType.BOOL))


def require(scope: Scope, written: Sequence[ast.Expr]) -> None:
    """T-Requires: a function starts by needing what it lists."""
    for node in written:
        if found := scope.attempt(partial(_capability, scope, node)):
            scope.at(node.span).perform(ops.Needs(found))


def listed(scope: Scope, written: Sequence[ast.Expr]) -> tuple[Capability, ...]:
    """What a function type requires."""
    found = [scope.attempt(partial(_capability, scope, node)) for node in written]
    if None in found:
        raise RefusedError
    return tuple(dict.fromkeys(filter(None, found)))


def _capability(scope: Scope, node: ast.Expr) -> Capability:
    scope = scope.at(node.span)
    head, items = (node.callee, node.arguments) if isinstance(node, ast.Call) else (node, ())
    assert isinstance(head, ast.Name)
    if head.name in NAMES:
        # A block of its own, so that an argument that is wrong leaves no statement behind.
        operands = expressions.operands(scope.nested(), items)
        found = Capability(head.name, tuple(map(_argument, operands)))
        if is_known(found):
            return found
    help = None if head.name in NAMES else suggestion(head.name, NAMES)
    title = f"there is no capability `{node.span.text}`"
    scope.refuse(Code.CAPABILITY, title, help="; ".join(filter(None, (LISTING, help))))


def _argument(operand: Operand) -> Argument:
    """Anything but a dimension or an element type becomes an argument that no capability takes."""
    match type_forms.unhidden(operand).term:
        case Dimension(dim):
            return dim
        case TypeName(TensorType(element, ())):
            return element
    return ()
