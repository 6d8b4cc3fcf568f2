"""The reference interpreter of flat core, on NumPy. What it computes is what a program means."""

from kina_types.interpreter.control import interpret
from kina_types.interpreter.failure import Failure

__all__ = ["Failure", "interpret"]
