"""Reads the sizes of a mesh from a call or a command line."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping

import numpy as np

from kina_runtime import ArgumentError
from kina_runtime.devices.mesh import Mesh
from kina_types.core.ir import Function


def parse(name: str, text: str) -> dict[str, int]:
    """`data:2,model:4`."""
    sizes: dict[str, int] = {}
    for word in text.split(","):
        axis, _, size = (part.strip() for part in word.partition(":"))
        if not (
            axis.isidentifier() and size.isascii() and size.removeprefix("-").isdigit() and len(size) < 20
        ):
            raise ArgumentError(f"`{name}={text}` is not a mesh; write it as in {name}=data:2,model:4")
        if axis in sizes:
            raise ArgumentError(f"`{name}={text}` gives the axis `{axis}` twice")
        sizes[axis] = int(size)
    return sizes


def mesh_of(function: Function, keywords: Mapping[str, object]) -> Mesh:
    """The axes are in the order of the declaration, whatever that of the call."""
    declared = function.mesh
    assert declared is not None
    subject, given = f"mesh `{declared.name}` of {function.name}", keywords.get(declared.name)
    if not isinstance(given, Mapping):
        problem = (
            "is missing" if given is None else f"must give a size to each axis, and is {reprlib.repr(given)}"
        )
        raise ArgumentError(
            f"{subject} {problem}; pass {declared.name}={dict.fromkeys(declared.axes, 2)}, or on the command "
            f"line {declared.name}={','.join(f'{axis}:2' for axis in declared.axes)}"
        )
    for axis in given:
        if axis not in declared.axes:
            raise ArgumentError(f"{subject} has no axis `{axis}`; its axes are {', '.join(declared.axes)}")
    for axis in declared.axes:
        if axis not in given:
            raise ArgumentError(f"{subject} needs a size for its axis `{axis}`; 1 leaves it unused")
        if (
            isinstance(size := given[axis], bool)
            or not isinstance(size, int | np.integer)
            or not 1 <= size < 2**31
        ):
            raise ArgumentError(
                f"axis `{axis}` of {subject}: expected a size of 1 or more, got {reprlib.repr(size)}"
            )
    return Mesh(declared.generics, tuple(int(given[axis]) for axis in declared.axes))
