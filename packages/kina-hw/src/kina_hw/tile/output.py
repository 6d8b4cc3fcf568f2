"""How generated code describes its output to `kina_call.print`."""

from __future__ import annotations

from kina_types.core import ops
from kina_types.core.types import DType

# `KINA_TEXT` of abi.h.
TEXT = -1
# `KINA_POLL`. Only a caller that asked for the stop sees its failure, and Python raises its own exception.
POLL = -2
INTERRUPTED = ("K7240", "the call was interrupted")
FAILURE = ("K7230", "what this prints could not be written")


def element_number(dtype: DType) -> int:
    """As `Element` in native/core/table.h numbers them."""
    return list(DType).index(dtype)


def encoded(op: ops.Print) -> list[bytes]:
    """The text before each operand, and then the end of the line."""
    *before, last = op.pieces
    return [piece.encode(errors="replace") for piece in (*before, last + "\n")]
