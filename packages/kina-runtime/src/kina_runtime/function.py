"""Compiled functions as Python callables. The work of a call is done in native/python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kina_runtime import _native, table
from kina_runtime.elements import ELEMENTS, Array
from kina_runtime.errors import ArgumentError, RunError
from kina_runtime.signature import List, Signature, Sparse, Struct, Tensor, Tree, Tuple, children, leaves
from kina_runtime.sparse import Codec, as_indices, repacked
from kina_runtime.values import Unfit, convert

PythonEntry: TypeAlias = Callable[[dict[str, int], list[Array]], Sequence[Any]]


class Function(_native.Function):
    """Checks each call against `signature`, and only then runs `entry`.

    The entry is the address of a `kina_entry`, whose code `owner` keeps alive, or a Python callable that
    takes the dimensions by name and the flat list of arrays, and returns the flat results. Those are
    copied, unless it promises that they are `fresh`: of the right types, and shared with nothing.
    """

    def __init__(
        self, signature: Signature, entry: int | PythonEntry, owner: object = None, *, fresh: bool = False
    ) -> None:
        if entry == 0:
            raise ValueError("the entry is a null pointer")
        parameters = signature.parameters
        super().__init__(
            table.encode(signature),
            tuple(_layout(each.type, each.name, each.name, signature.name) for each in parameters),
            {each.name: each.default for each in parameters if each.default is not None},
            {each.name: position for position, each in enumerate(signature.dimensions) if each.keyword},
            _layout(signature.result, "result", "result", signature.name),
            entry if isinstance(entry, int) else partial(_run_in_python, signature, entry, fresh),
            _Converter(signature),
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
    SPARSE = 4


class Layout(NamedTuple):
    """A tree as native/python/tree.h takes it."""

    kind: _Kind
    key: str
    expectation: str
    children: tuple[Layout, ...]
    codec: Codec | None = None


def _layout(tree: Tree, key: str, path: str, function: str) -> Layout:
    match tree:
        case Tensor():
            return Layout(_Kind.TENSOR, key, _expectation(function, path, tree.text), ())
        case Sparse():
            expectation = _expectation(function, path, tree.text)
            return Layout(_Kind.SPARSE, key, expectation, (), Codec(tree, expectation))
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


class _Converter:
    """What native code asks for when an argument cannot be used as it is."""

    def __init__(self, signature: Signature) -> None:
        self._function, self._arguments = signature.name, table.arguments(signature)
        self._stored = table.stored(signature)
        self._indices = {
            position
            for first, _, tree in self._stored
            for position in range(first, first + len(tree.arrays) - 1)
        }

    def __call__(self, position: int, value: object) -> Array:
        path, tensor = self._arguments[position]
        try:
            return (as_indices if position in self._indices else convert)(value, tensor)
        except Unfit as unfit:
            raise ArgumentError(f"{_expectation(self._function, path, tensor.text)}, got {unfit}") from None
        except MemoryError as error:
            raise RunError(
                "K7210", f"out of memory while copying argument `{path}` of {self._function}: {error}"
            ) from None

    def sort(self, position: int, arrays: list[Array]) -> list[Array]:
        """The arrays of the sparse argument at this position among those, with its entries in order."""
        return repacked(self._stored[position][2].levels, arrays)


def _run_in_python(
    signature: Signature, entry: PythonEntry, fresh: bool, dims: list[int], arrays: list[Array]
) -> list[Array]:
    named = {dimension.name: value for dimension, value in zip(signature.dimensions, dims, strict=True)}
    results = entry(named, [_read_only(array) for array in arrays])
    if fresh:
        return list(results)
    # Copied, because as with native code a result must share memory with no argument and no other result.
    return [
        np.array(result, ELEMENTS[tensor.element], order="C")
        for result, (_, tensor) in zip(results, leaves(signature.result, "result"), strict=True)
    ]


def _read_only(array: Array) -> Array:
    view: Array = array.view()
    view.flags.writeable = False
    return view
