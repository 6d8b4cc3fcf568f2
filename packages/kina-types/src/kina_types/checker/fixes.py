"""The edits that a diagnostic offers to an editor."""

from __future__ import annotations

from collections.abc import Sequence

from kina_smt import Fact
from kina_syntax import Span, ast
from kina_syntax.diagnostic import Fix
from kina_types.checker.terms import Operand, own_type
from kina_types.core.types import Pack, Shape


def adding(node: ast.Named, fact: Fact) -> Sequence[Fix]:
    """Gives a declaration one more `where` fact."""
    source = node.span.source
    if isinstance(node, ast.Function | ast.Struct) and node.where:
        at, text = node.where[-1].span.end, f", {fact}"
    elif isinstance(node, ast.Function) and node.body is not None:
        at, text = node.body.span.start, f"where {fact} "
        text = text if source.text[at - 1].isspace() else f" {text}"
    elif isinstance(node, ast.Struct) and node.generics:
        at, text = source.text.find("]", node.generics[-1].span.end) + 1, f" where {fact}"
    else:
        return ()
    return (Fix(f"Add `where {fact}` to {node.name}", Span(source, at, at), text),)


def transposing(operand: Operand, order: Sequence[int] | None = None) -> Sequence[Fix]:
    """Without an order, swaps the last two axes."""
    if operand.is_item:
        return ()
    rest = "" if order is None else f", {list(order)}"
    title = f"Write `transpose({operand.code}{rest})`"
    return (Fix(title, operand.span, f"transpose({operand.span.text}{rest})"),)


def rearranging(operand: Operand, want: Shape) -> Sequence[Fix]:
    """The transpose that gives a tensor another shape, if there is one."""
    actual = own_type(operand.term)
    if actual is None or len(actual.shape) != len(want) or actual.shape == want:
        return ()
    have = actual.shape
    if want == (*have[:-2], *have[:-3:-1]):
        return transposing(operand)
    order: list[int] = []
    for axis in want:
        unused = (at for at, each in enumerate(have) if each == axis and at not in order)
        if isinstance(axis, Pack) or (position := next(unused, None)) is None:
            return ()
        order.append(position)
    return transposing(operand, order)
