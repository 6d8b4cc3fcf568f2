"""Runs the modules that the Triton back end writes."""
