"""Fusion across contractions: a matrix that one makes and another consumes exists only a strip at a time.

This rewrites flat core to flat core, so that `softmax(q @ k) @ v` and its gradient become loops over strips
of rows, and everything after it applies to them as to any loop that a user wrote.
"""

from kina_hw.strips.rewrite import cut_into_strips

__all__ = ["cut_into_strips"]
