"""Stored formats: which tensors are sparse, and the loops that compute on their arrays."""
