"""What cannot be done with a stored tensor, in the user's terms."""

from __future__ import annotations

from kina_sparse.errors import SparseError
from kina_syntax import Diagnostic, Span
from kina_types.core import ops
from kina_types.core.ir import NOWHERE, Statement
from kina_types.core.refinements import Format

_DENSE = "write `dense(x)` of the sparse tensor, if it is meant to take that much memory"


def _error(code: str, title: str, span: Span | None, label: str, help: str) -> SparseError:
    return SparseError(Diagnostic("error", code, title, span or NOWHERE, label, help=help))


def _called(op: ops.Op) -> str:
    match op:
        case ops.Map(name) | ops.Reduce(name):
            return f"`{name}`"
        case ops.Contract():
            return "this product"
        case _:
            names = {"Gather": "indexing by a tensor", "Cumulate": "a running sum", "Grouped": "`route`"}
            names |= dict.fromkeys(("Update", "Scatter"), "assigning to a part")
            return names.get(type(op).__name__, f"`{type(op).__name__.lower()}`")


def fills_in(statement: Statement) -> SparseError:
    why = f"{_called(statement.op)} may give something other than zero where nothing is stored"
    help = f"{_DENSE}, or multiply by a sparse tensor to keep only its entries"
    return _error("K5110", "this would fill in a sparse tensor", statement.span, why, help)


def unsupported(statement: Statement, why: str = "") -> SparseError:
    if isinstance(statement.op, ops.Collective):
        why = "no collective moves a sparse tensor"
        help = f"give the tensors that meet here the same layout, or {_DENSE}"
        return _error("K5120", "this would move a sparse tensor between devices", statement.span, why, help)
    why = why or f"{_called(statement.op)} needs a dense tensor"
    return _error("K5120", "this cannot be done to a sparse tensor", statement.span, why, _DENSE)


def other_format(span: Span | None, found: Format | None, wanted: Format) -> SparseError:
    why = f"it is stored as {found.name}" if found else "it is dense"
    help = f"convert it with `sparse(x, {wanted.name})`, or change the type"
    return _error("K5130", f"this is not stored as {wanted.name}", span, why, help)


def other_pattern(span: Span | None) -> SparseError:
    why = "it may have entries that the named pattern lacks"
    help = "name the same pattern on the tensors that it comes from, or leave the pattern out of the type"
    return _error("K5140", "this is not known to have the pattern that its type names", span, why, help)


def mixed_turns(span: Span | None) -> SparseError:
    why = "a tensor that a loop changes is sparse throughout, or dense throughout"
    help = "write `dense(x)` or `sparse(x, csr)`, where it starts or where it is assigned"
    return _error("K5150", "a tensor changes between sparse and dense here", span, why, help)


def mixed_branches(span: Span | None) -> SparseError:
    why = "one branch gives a sparse tensor, and another a dense one"
    help = "write `dense(x)` in the one, or `sparse(x, csr)` in the other"
    return _error("K5160", "the branches are stored differently", span, why, help)


def dense_derivative(span: Span | None) -> SparseError:
    why = "it is needed at entries that are not known before this runs"
    help = (
        f"take the gradient by the sparse tensor that this uses, and go on from there with `vjp`; or {_DENSE}"
    )
    return _error("K5180", "the derivative of this would be held dense", span, why, help)


def changing_derivative(span: Span | None) -> SparseError:
    why = "a derivative keeps a sparse tensor from each turn, and their patterns differ"
    help = "start from a tensor with every entry needed, such as `a + 0 * b`, or write a recursive function"
    return _error("K5150", "this loop cannot be differentiated", span, why, help)
