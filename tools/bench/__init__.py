"""Times Kina beside NumPy, PyTorch and JAX. Run `python -m tools.bench` from the root of a clone."""
