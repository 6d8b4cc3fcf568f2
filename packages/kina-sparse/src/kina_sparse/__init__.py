"""Compiles Kina's sparse formats, structure and routing."""
