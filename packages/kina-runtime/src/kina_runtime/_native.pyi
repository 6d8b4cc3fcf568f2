from collections.abc import Callable, Iterable
from typing import Any

from kina_runtime.elements import Array
from kina_runtime.function import Layout

class Function:
    def __init__(
        self,
        table: bytes,
        parameters: tuple[Layout, ...],
        defaults: dict[str, bool | int | float],
        dimensions: dict[str, int],
        result: Layout,
        entry: int | Callable[[list[int], list[Array]], list[Array]],
        convert: Callable[[int, object], Array],
        /,
    ) -> None: ...
    def __call__(self, /, *args: object, **kwargs: object) -> Any: ...

class Dispatcher:
    def __init__(
        self,
        parameters: Iterable[str],
        specialise: Callable[[tuple[object, ...], dict[str, object]], Function],
        /,
    ) -> None: ...
    def __call__(self, /, *args: object, **kwargs: object) -> Any: ...

def thread_count() -> int: ...
def memory() -> tuple[int, int, int]: ...
def trim() -> None: ...
