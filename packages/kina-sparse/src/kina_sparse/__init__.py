"""Compiles Kina's sparse formats, structure and routing."""

from kina_sparse.errors import SparseError
from kina_sparse.interface import Leaf, Lowered
from kina_sparse.pipeline import lower

__all__ = ["Leaf", "Lowered", "SparseError", "lower"]
