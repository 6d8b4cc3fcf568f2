"""Compiled functions as Python callables. The work of a call is done in native/python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from kina_runtime import _native, table
from kina_runtime.elements import ELEMENTS, Array
from kina_runtime.errors import ArgumentError, RunError
from kina_runtime.signature import List, Signature, Struct, Tensor, Tree, Tuple, children, leaves
from kina_runtime.values import Unfit, convert

PythonEntry: TypeAlias = Callable[[dict[str, int], list[Array]], Sequence[Array]]


class Function(_native.Function):
    """Checks each call against `signature`, and only then runs `entry`.

    The entry is the address of a `kina_entry`, whose code `owner` keeps alive, or a Python callable that
    takes the dimensions by name and the flat list of arrays, and returns the flat results.
    """

    def __init__(self, signature: Signature, entry: int | PythonEntry, owner: object = None) -> None:
        if entry == 0:
            raise ValueError("the entry is a null pointer")
        parameters = signature.parameters
        super().__init__(
            table.encode(signature),
            tuple(_layout(each.type, each.name, each.name, signature.name) for each in parameters),
            {each.name: each.default for each in parameters if each.default is not None},
            {each.name: position for position, each in enumerate(signature.dimensions) if each.keyword},
            _layout(signature.result, "result", "result", signature.name),
            entry if isinstance(entry, int) else partial(_run_in_python, signature, entry),
            partial(_convert, signature.name, table.arguments(signature)),
        )
        self.signature = signature
        self._owner = owner


class Dispatcher(_native.Dispatcher):
    """A generic function. Calls the Function that `specialise(args, kwargs)` returns, and remembers it.

    The choice may depend on which arguments are given, on their structure, on each tensor's Python type,
    dtype and rank, and on the keywords that the chosen Function does not take, which are not passed on to it.
    `specialise` is asked again when the Function refuses a call, and for calls with lists or DLPack tensors.
    """

    def __init__(
        self,
        parameters: Iterable[str],
        specialise: Callable[[tuple[object, ...], dict[str, object]], Function],
    ) -> None:
        super().__init__(parameters, specialise)


class _Kind(IntEnum):
    """In the order of `Tree::Kind` in native/python/tree.h."""

    TENSOR = 0
    TUPLE = 1
    LIST = 2
    STRUCT = 3


class Layout(NamedTuple):
    """A tree as native/python/tree.h takes it."""

    kind: _Kind
    key: str
    expectation: str
    children: tuple[Layout, ...]


def _layout(tree: Tree, key: str, path: str, function: str) -> Layout:
    match tree:
        case Tensor():
            return Layout(_Kind.TENSOR, key, _expectation(function, path, tree.text), ())
        case Tuple():
            kind, wanted = _Kind.TUPLE, f"a tuple of length {len(tree.items)}"
        case List():
            kind, wanted = _Kind.LIST, f"a list of length {len(tree.items)}"
        case Struct():
            kind, wanted = _Kind.STRUCT, f"a dict with the fields of {tree.name}"
    members = tuple(_layout(child, name, f"{path}.{name}", function) for name, child in children(tree))
    return Layout(kind, key, _expectation(function, path, wanted), members)


def _expectation(function: str, path: str, wanted: str) -> str:
    return f"argument `{path}` of {function}: expected {wanted}"


def _convert(function: str, arguments: list[tuple[str, Tensor]], position: int, value: object) -> Array:
    path, tensor = arguments[position]
    try:
        return convert(value, tensor)
    except Unfit as unfit:
        raise ArgumentError(f"{_expectation(function, path, tensor.text)}, got {unfit}") from None
    except MemoryError as error:
        raise RunError(
            "K7210", f"out of memory while copying argument `{path}` of {function}: {error}"
        ) from None


def _run_in_python(
    signature: Signature, entry: PythonEntry, dims: list[int], arrays: list[Array]
) -> list[Array]:
    named = {dimension.name: value for dimension, value in zip(signature.dimensions, dims, strict=True)}
    results = entry(named, [_read_only(array) for array in arrays])
    # Copied, because as with native code a result must share memory with no argument and no other result.
    return [
        np.array(result, ELEMENTS[tensor.element], order="C")
        for result, (_, tensor) in zip(results, leaves(signature.result, "result"), strict=True)
    ]


def _read_only(array: Array) -> Array:
    view: Array = array.view()
    view.flags.writeable = False
    return view
