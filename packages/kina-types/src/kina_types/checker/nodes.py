"""Questions about the syntax tree."""

from __future__ import annotations

from collections.abc import Iterator

from kina_syntax import Span, ast


def descendants(root: ast.Node) -> Iterator[ast.Node]:
    """The node and all those inside it, in the order written."""
    pending: list[object] = [root]
    while pending:
        part = pending.pop()
        if isinstance(part, ast.Node):
            yield part
            pending.extend(reversed(vars(part).values()))
        elif isinstance(part, tuple):
            pending.extend(reversed(part))


def tail(node: ast.Expr) -> Span:
    """Where the value of an expression comes from: for a block, its last statement."""
    while isinstance(node, ast.Block) and node.statements:
        if node.result is None:
            return node.statements[-1].span
        node = node.result
    return node.span
