"""What the reader and the writer of `.kir` agree on."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from kina_smt import Maximum, Minimum, Quotient, Remainder
from kina_types.core import ops

VERSION = 1

INTEGER = re.compile(r"-?[0-9]+")
# Stands for an attribute that is left out.
NOTHING = "_"
# A value's label is its name, then this and a number if the name alone would not do.
SUFFIX = "#"
# The one operation that is written and never read, since nothing could check its positions.
LOOPS = "loops"

ATOMS: Mapping[str, type[Quotient | Remainder | Minimum | Maximum]] = {
    "//": Quotient,
    "%": Remainder,
    "min": Minimum,
    "max": Maximum,
}


class Field(Enum):
    """The sorts of attribute that operations have."""

    AXIS = auto()
    AXES = auto()
    FLAG = auto()
    NUMBERS = auto()
    NAME = auto()
    TEXT = auto()
    TEXTS = auto()
    DIM = auto()
    DIMS = auto()
    OPTIONAL_AXES = auto()
    OPTIONAL_FACT = auto()
    FUNCTION = auto()
    OPTIONAL_FUNCTION = auto()
    REDUCTION = auto()
    COMBINE = auto()
    SHARES = auto()
    SPACE = auto()
    EXCHANGE = auto()
    ARGUMENTS = auto()
    EFFECT = auto()
    BLOCK = auto()
    CLAUSES = auto()
    OPTIONAL_LAYOUT = auto()
    FORMAT = auto()
    OPTIONAL_FORMAT = auto()
    STRUCTURE = auto()
    ANNOTATION = auto()


def attribute_count(sorts: Sequence[Field]) -> int:
    """How many of an operation's fields are written before its operands."""
    return sum(sort not in (Field.BLOCK, Field.CLAUSES) for sort in sorts)


# Each operation's name, class and fields. Its operands are written between its attributes and its blocks.
OPERATIONS: Mapping[str, tuple[type[ops.Op], tuple[Field, ...]]] = {
    "constant": (ops.Constant, (Field.NUMBERS,)),
    "iota": (ops.Iota, ()),
    "map": (ops.Map, (Field.FUNCTION,)),
    "reduce": (ops.Reduce, (Field.REDUCTION, Field.AXES, Field.FLAG)),
    "contract": (ops.Contract, (Field.AXES, Field.AXES, Field.AXES)),
    "reshape": (ops.Reshape, ()),
    "transpose": (ops.Transpose, (Field.AXES,)),
    "broadcast": (ops.Broadcast, (Field.OPTIONAL_AXES,)),
    "slice": (ops.Slice, (Field.DIMS, Field.DIMS)),
    "concat": (ops.Concat, (Field.AXIS,)),
    "update": (ops.Update, (Field.DIMS, Field.DIMS)),
    "gather": (ops.Gather, (Field.OPTIONAL_AXES,)),
    "scatter": (ops.Scatter, (Field.OPTIONAL_AXES, Field.COMBINE)),
    "windows": (ops.Windows, (Field.AXIS, Field.DIM)),
    "cumulate": (ops.Cumulate, (Field.AXIS,)),
    "sort": (ops.Sort, (Field.AXIS, Field.FLAG)),
    "positions": (ops.Positions, ()),
    "pick": (ops.Pick, (Field.DIM,)),
    "size": (ops.Size, (Field.DIM,)),
    "measure": (ops.Measure, ()),
    "as-index": (ops.AsIndex, ()),
    "require": (ops.Require, (Field.OPTIONAL_FACT, Field.TEXT)),
    "print": (ops.Print, (Field.TEXTS,)),
    "if": (ops.If, (Field.OPTIONAL_FACT, Field.BLOCK, Field.BLOCK)),
    "for": (ops.For, (Field.NAME, Field.DIM, Field.DIM, Field.BLOCK)),
    "parallel": (ops.Parallel, (Field.NAME, Field.DIM, Field.DIM, Field.BLOCK)),
    "tiled": (ops.Tiled, (Field.SPACE,)),
    "while": (ops.While, (Field.BLOCK, Field.BLOCK)),
    "grouped": (
        ops.Grouped,
        (Field.NAME, Field.NAME, Field.DIM, Field.SHARES, Field.SHARES, Field.FLAG, Field.BLOCK),
    ),
    "blank": (ops.Blank, ()),
    "call": (ops.Call, (Field.NAME, Field.ARGUMENTS)),
    "collective": (ops.Collective, (Field.EXCHANGE, Field.DIMS, Field.REDUCTION, Field.AXES, Field.AXES)),
    "placed": (ops.Placed, (Field.OPTIONAL_LAYOUT, Field.FLAG)),
    "stored": (ops.Stored, (Field.FORMAT, Field.FLAG)),
    "convert": (ops.Convert, (Field.OPTIONAL_FORMAT,)),
    "structured": (ops.Structured, (Field.STRUCTURE, Field.FLAG)),
    "keep": (ops.Keep, (Field.STRUCTURE,)),
    "like": (ops.Like, ()),
    "annotated": (ops.Annotated, (Field.OPTIONAL_AXES, Field.ANNOTATION)),
    "build": (ops.Build, ()),
    "part": (ops.Part, (Field.DIM,)),
    "with-part": (ops.WithPart, (Field.DIM,)),
    "leafwise": (ops.Leafwise, (Field.OPTIONAL_FUNCTION,)),
    "lambda": (ops.Lambda, (Field.BLOCK,)),
    "apply": (ops.Apply, ()),
    "new-cell": (ops.NewCell, ()),
    "load": (ops.Load, ()),
    "store": (ops.Store, ()),
    "has": (ops.Has, (Field.EFFECT,)),
    "needs": (ops.Needs, (Field.EFFECT,)),
    "perform": (ops.Perform, (Field.EFFECT, Field.NAME, Field.ARGUMENTS)),
    "handle": (ops.Handle, (Field.BLOCK, Field.CLAUSES, Field.BLOCK)),
    "resume": (ops.Resume, ()),
    "vjp": (ops.Vjp, ()),
    "jvp": (ops.Jvp, ()),
    "stop-gradient": (ops.StopGradient, ()),
    "vmap": (ops.Vmap, (Field.DIM,)),
    "checkpoint": (ops.Checkpoint, ()),
    "custom-vjp": (ops.CustomVjp, ()),
    "custom-jvp": (ops.CustomJvp, ()),
}
