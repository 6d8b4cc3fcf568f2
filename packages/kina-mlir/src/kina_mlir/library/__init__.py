"""Joins compiled functions and the native core into a shared library, and writes its C header."""

from kina_mlir.library.core import core_objects
from kina_mlir.library.description import Export, Library, entry_symbol, identifier
from kina_mlir.library.header import header
from kina_mlir.library.linking import link

__all__ = ["Export", "Library", "core_objects", "entry_symbol", "header", "identifier", "link"]
