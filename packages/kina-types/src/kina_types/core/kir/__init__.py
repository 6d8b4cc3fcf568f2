"""`.kir`, the S-expression form of core. `specs/kir.md` defines it."""

from kina_types.core.kir.grammar import VERSION
from kina_types.core.kir.reader import read
from kina_types.core.kir.writer import write

__all__ = ["VERSION", "read", "write"]
