"""Hand-written kernels: whether they fit a target, and their parallel loops as a CPU runs them."""
