"""Structure: facts about where a tensor may be non-zero, which are inferred, proved and then exploited.

`specs/structure.md` has the rules.
"""

from kina_sparse.structure.resolution import check, resolve

__all__ = ["check", "resolve"]
