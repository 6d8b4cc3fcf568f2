"""Values on the command line: reading arguments, and showing results."""

from __future__ import annotations

import ast
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kina.commands import UsageError
from kina_runtime import ArgumentError, members, read
from kina_runtime.sparse import entries_of
from kina_runtime.values import Table, is_sparse
from kina_smt import Dim
from kina_types.core.ir import Function, Kind
from kina_types.core.types import StructType, TensorType, Type

_EDGE_ENTRIES = 25
_CONSTANTS = {"true": True, "false": False, "inf": math.inf, "infinity": math.inf, "nan": math.nan}


def read_all(function: Function, bindings: Mapping[str, str]) -> dict[str, object]:
    """The keywords of the call. `p.w=...` gives one field of `p`, in place of any that `p=...` has."""
    parameters = {parameter.name: parameter.type for parameter in function.body.parameters}
    elements = {generic.name for generic in function.generics if generic.kind is Kind.FLOAT}
    keywords: dict[str, object] = {}
    for name in sorted(bindings, key=lambda name: name.count(".")):
        text = bindings[name]
        value: object
        if function.mesh and name == function.mesh.name and not text.startswith("{"):
            from kina.sharded.meshes import parse

            value = parse(name, text)
        else:
            value = text if name in elements else _value(name, text, mapped=function.mesh is not None)
        if isinstance(value, Table):
            value = _columns(name, parameters.get(name), value)
        if isinstance(parameters.get(name), TensorType) and isinstance(value, dict):
            value = _one_tensor(name, text, value)
        if name in parameters or "." not in name:
            keywords[name] = value
        else:
            keywords = _replaced(keywords, name.split("."), value)
    return keywords


def _columns(name: str, type_: Type | None, table: Table) -> object:
    """A header names the fields of a struct, or the column that is meant for a vector."""
    if table.header and isinstance(type_, StructType):
        return table.columns()
    if isinstance(type_, TensorType) and [isinstance(axis, Dim) for axis in type_.shape] == [True]:
        return table.columns().get(name, table)
    return table


def _replaced(tree: object, path: list[str], value: object) -> dict[str, object]:
    parts = members(tree) or {}
    return parts | {path[0]: _replaced(parts.get(path[0]), path[1:], value) if path[1:] else value}


class _Constants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id.lower()]) if node.id.lower() in _CONSTANTS else node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if node.value == math.inf:
            raise UsageError("a number in a literal is too large for any float; infinity is `inf`")
        return node


def _value(name: str, text: str, mapped: bool) -> object:
    try:
        # Python warns of a name such as `1in.npy`, which is no literal.
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(_Constants().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        if text[0] in "[({" or not Path(text).suffix[1:2].isalpha():
            raise UsageError(
                f"`{name}={textwrap.shorten(text, 60)}` is neither a literal such as 3, true or [1.5,2], "
                "nor a .npy, .npz, .safetensors, .mtx, .csv or .json file"
            ) from None
    value = read(Path(text).expanduser(), mapped=mapped)
    # A dense matrix that is written as text is a literal, and takes its parameter's element type.
    return (
        value.tolist()
        if ".mtx" in Path(text).suffixes and isinstance(value, np.ndarray) and value.size
        else value
    )


def _one_tensor(name: str, text: str, tensors: dict[str, object]) -> object:
    if name in tensors:
        return tensors[name]
    if len(tensors) == 1:
        return next(iter(tensors.values()))
    keys = textwrap.shorten(", ".join(map(str, tensors)), 80) or "nothing"
    raise ArgumentError(
        f"argument `{name}`: expected one tensor, or one named `{name}`, but {text} holds {keys}"
    )


def flatten(result: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Each tensor, with its dotted path."""
    if (parts := members(result)) is None:
        yield path, result
    for key, part in (parts or {}).items():
        yield from flatten(part, f"{path}.{key}" if path else key)


def show(result: object, path: str = "") -> Iterator[str]:
    """A line or block for each tensor. One inside a tuple, list or struct has its dotted path in front."""
    for place, tensor in flatten(result, path):
        yield from _shown(tensor, place)


def _shown_sparse(result: Any, prefix: str) -> Iterator[str]:
    shape, indices, values = entries_of(result)
    count = len(values)
    noun = "entry" if count == 1 else "entries"
    yield f"{prefix}{result.format} {list(shape)} with {count} stored {noun}\n"
    for place in (
        range(count) if count <= 2 * _EDGE_ENTRIES else (*range(_EDGE_ENTRIES), *range(-_EDGE_ENTRIES, 0))
    ):
        if place == -_EDGE_ENTRIES:
            yield "  ...\n"
        yield f"  {[int(each[place]) for each in indices]}  {next(_shown(values[place], ''))}"


def _shown(result: object, path: str) -> Iterator[str]:
    if is_sparse(result):
        yield from _shown_sparse(result, f"{path} = " if path else "")
        return
    array = np.asarray(result)
    if array.dtype.kind not in "biuf":
        array = array.astype(np.float32)  # NumPy does not lay bf16 out as numbers
    prefix = f"{path} = " if path else ""
    text = (
        np.array2string(array, max_line_width=110, separator=", ", prefix=prefix)
        if array.ndim
        else str(array)
    )
    yield f"{prefix}{text.lower() if array.dtype == bool else text}\n"
