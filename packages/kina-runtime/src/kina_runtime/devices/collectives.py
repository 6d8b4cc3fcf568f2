"""The interface between per-device programs and whatever moves their bytes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Literal, Protocol

import numpy as np

from kina_runtime.elements import Array
from kina_runtime.errors import RunError

_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}


@dataclass(frozen=True)
class Request:
    """An exchange among the devices that differ only on `axes`, ranked with the first axis slowest.

    `cut` and `joined` name an axis of each operand. The ragged `exchange` has three operands, rows and how
    many of them go to and come from each peer, and its result is the rows that came.
    """

    kind: Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "exchange"]
    axes: tuple[str, ...]
    combine: str = "sum"
    cut: tuple[int, ...] = ()
    joined: tuple[int, ...] = ()

    def operands(self, tensors: int) -> int:
        """How many of its tensors are operands. The rest are results."""
        return tensors - 1 if self.kind == "exchange" else tensors // 2


class Transport(Protocol):
    """One device's end of the connection to the others. All make the same requests in the same order."""

    def perform(self, request: Request, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        """Fills the row-major `targets`, and keeps no array. An all-reduce's target may be its source."""


_current: ContextVar[Transport] = ContextVar("transport")


@contextmanager
def connected(transport: Transport) -> Iterator[None]:
    """The collectives of the programs that this thread runs inside go to `transport`."""
    token = _current.set(transport)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Transport | None:
    return _current.get(None)


def serve(text: str, arrays: list[Array]) -> None:
    """`kina_call.collective`."""
    if (transport := current()) is None:
        raise RunError("K7330", "this is the program of one device, and it has no peers")
    request = parse(text)
    first_result = request.operands(len(arrays))
    with moving_tensors():
        transport.perform(request, arrays[:first_result], arrays[first_result:])


@contextmanager
def moving_tensors() -> Iterator[None]:
    """Reports a lack of memory as a program does."""
    try:
        yield
    except MemoryError as error:
        raise RunError("K7210", f"out of memory while moving tensors between devices: {error}") from None


@cache
def parse(text: str) -> Request:
    fields = json.loads(text)
    return Request(
        fields["kind"],
        tuple(fields["axes"]),
        fields["combine"],
        tuple(fields["cut"]),
        tuple(fields["joined"]),
    )


def blocks(array: Array, axis: int, count: int) -> Array:
    """The array cut evenly along `axis`, with the blocks on a new first axis. A view, if it is row-major."""
    shape = array.shape
    cut = array.reshape(*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :])
    return cut.transpose(axis, *range(axis), *range(axis + 1, cut.ndim))


def runs(rows: Array, counts: Array) -> list[Array]:
    """The rows cut into runs of these lengths."""
    return np.split(rows, np.cumsum(counts)[:-1])


def combine(how: str, parts: Sequence[Array], target: Array) -> None:
    """Folds from the left, so every transport gives the same bits. 16-bit floats are rounded once.

    The target may be the first or the second part.
    """
    function = _COMBINERS[how]
    total = np.empty(target.shape, np.float32) if target.itemsize == 2 else target
    with np.errstate(all="ignore"):
        if len(parts) == 1:
            total[...] = parts[0]
        for position, part in enumerate(parts[1:]):
            function(total if position else parts[0], part, out=total, dtype=total.dtype)
        if total is not target:
            target[...] = total
