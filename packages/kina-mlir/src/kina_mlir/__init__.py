"""Kina's ahead-of-time back end: textual MLIR, compiled and linked by a pinned toolchain."""
