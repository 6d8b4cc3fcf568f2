"""Sparse tensors at the boundary: SciPy's arrays as the arrays of any format, and back."""

from kina_runtime.sparse.codec import Codec, as_indices, has_wide_indices
from kina_runtime.sparse.levels import repacked
from kina_runtime.sparse.scipy_arrays import entries_of, is_untyped

__all__ = ["Codec", "as_indices", "entries_of", "has_wide_indices", "is_untyped", "repacked"]
