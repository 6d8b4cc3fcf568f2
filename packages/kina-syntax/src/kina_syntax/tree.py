"""What holds for every node of the tree: its children, its depth, and where its comments go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from kina_syntax import ast

_N = TypeVar("_N", bound=ast.Node)


def children(node: ast.Node) -> list[ast.Node]:
    """The nodes directly inside `node`, in the order in which they are written."""
    values = (item for value in vars(node).values() for item in (value if type(value) is tuple else (value,)))
    return sorted((value for value in values if isinstance(value, ast.Node)), key=lambda n: n.span.start)


def first_below(node: ast.Node, depth: int) -> ast.Node | None:
    """A node that lies `depth` levels inside `node`, if there is one."""
    level = [node]
    for _ in range(depth):
        level = [child for parent in level for child in children(parent)]
        if not level:
            return None
    return level[0]


def with_comments(node: _N, comments: Sequence[ast.Comment]) -> tuple[_N, list[ast.Comment]]:
    """`node` with the comments written inside it, and those for which it has no place.

    Items of sequences carry comments. One goes beside the item that ends on its line, else above the next
    item, else below the last. One in the middle of an item, after an operator say, goes above that item.
    """
    inner = children(node)
    # These have no closing bracket, so they cannot be laid out one item to a line.
    unbroken = (
        "operands",
        "effects",
        "requires",
        "refinements",
        "axes",
        *(["where"] if isinstance(node, ast.Operation) else []),
    )
    sequences = (value for name, value in vars(node).items() if type(value) is tuple and name not in unbroken)
    items = {id(item) for sequence in sequences for item in sequence}
    within: dict[int, list[ast.Comment]] = defaultdict(list)
    above: dict[int, list[ast.Comment]] = defaultdict(list)
    below: dict[int, list[ast.Comment]] = defaultdict(list)
    beside: dict[int, ast.Comment] = {}
    homeless: list[ast.Comment] = []
    at = 0
    for comment in comments:
        while at < len(inner) and inner[at].span.end <= comment.span.start:
            at += 1
        follows_item = at > 0 and id(inner[at - 1]) in items
        text = comment.span.source.text
        if at < len(inner) and inner[at].span.start <= comment.span.start:
            within[at].append(comment)
        elif follows_item and "\n" not in text[inner[at - 1].span.end : comment.span.start]:
            beside[at - 1] = replace(comment, detached=False)
        elif at < len(inner) and id(inner[at]) in items:
            above[at].append(comment)
        elif follows_item:
            below[at - 1].append(comment)
        else:
            homeless.append(comment)

    changed: dict[int, ast.Node] = {}
    for at in sorted({*within, *above, *below, *beside}):
        child, rest = with_comments(inner[at], within[at]) if at in within else (inner[at], [])
        if id(inner[at]) in items:
            child = replace(
                child, comments=ast.Comments((*above[at], *rest), beside.get(at), tuple(below[at]))
            )
        else:
            homeless += rest
        changed[id(inner[at])] = child
    fields: dict[str, Any] = {
        name: tuple(changed.get(id(item), item) for item in value)
        if type(value) is tuple
        else changed.get(id(value), value)
        for name, value in vars(node).items()
    }
    if "inner_comments" in fields:
        fields["inner_comments"], homeless = tuple(homeless), []
    return type(node)(**fields), sorted(homeless, key=lambda comment: comment.span.start)
