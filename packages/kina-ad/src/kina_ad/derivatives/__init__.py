"""Differentiation, as handlers of tensor operations. `specs/derivatives.md` has the rules."""

from kina_ad.derivatives.transformations import Derivatives

__all__ = ["Derivatives"]
