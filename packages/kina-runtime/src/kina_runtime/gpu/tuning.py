"""Chooses among a kernel's tile configurations by timing them, once for each range of sizes."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol, TypeAlias

from kina_runtime.gpu.device import Choice

# Gives the time that a choice takes, or None if the GPU cannot run it.
Trial: TypeAlias = Callable[[Choice], float | None]
# Sizes up to this fill less than the smallest tile, and so are all alike.
_SMALL = 16


class Store(Protocol):
    """Outlives the process. It may lose or refuse anything."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, content: bytes) -> None: ...


def bucket(size: int) -> int:
    """The same for all sizes above one power of two and up to the next."""
    return (max(size, _SMALL) - 1).bit_length()


class Tuner:
    """`setting` names all else that speed depends on: the GPU, and the version of Triton."""

    def __init__(self, store: Store, setting: str) -> None:
        self._store, self._setting = store, setting
        self._known: dict[Hashable, int] = {}

    def best(self, kernel: str, sizes: Sequence[int], choices: Sequence[Choice], trial: Trial) -> int:
        """A position among the choices. If none can run, the last, whose launch will say why."""
        key = (kernel, tuple(map(bucket, sizes)), tuple([tuple(each.items()) for each in choices]))
        if (position := self._known.get(key)) is None:
            text = json.dumps(["tuning 1", self._setting, key], default=str)
            stored = self._store.get(text) or b""
            if stored.isdigit() and int(stored) < len(choices):
                position = int(stored)
            else:
                times = {
                    place: time for place, each in enumerate(choices) if (time := trial(each)) is not None
                }
                if not times:
                    return len(choices) - 1
                position = min(times, key=times.__getitem__)
                self._store.put(text, b"%d" % position)
            self._known[key] = position
        return position
