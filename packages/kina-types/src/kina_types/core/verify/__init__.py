"""The type checker of core. It trusts nothing, so a module that passes is safe whoever wrote it.

Each rule has the name that `specs/core.md` gives it.
"""

from kina_types.core.verify.program import verify

__all__ = ["verify"]
