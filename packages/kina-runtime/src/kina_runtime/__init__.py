"""Runs compiled Kina functions, and reads and writes their data. It needs no compiler."""

from kina_runtime import signature
from kina_runtime.devices.shards import Shard
from kina_runtime.elements import ELEMENTS, element_of
from kina_runtime.errors import ArgumentError, DataError, LibraryError, RunError
from kina_runtime.files import read, write
from kina_runtime.function import Dispatcher, Function
from kina_runtime.library import Library, load
from kina_runtime.resources import Memory, memory, thread_count, trim
from kina_runtime.values import as_array, members

__all__ = [
    "ELEMENTS",
    "ArgumentError",
    "DataError",
    "Dispatcher",
    "Function",
    "Library",
    "LibraryError",
    "Memory",
    "RunError",
    "Shard",
    "as_array",
    "element_of",
    "load",
    "members",
    "memory",
    "read",
    "signature",
    "thread_count",
    "trim",
    "write",
]
