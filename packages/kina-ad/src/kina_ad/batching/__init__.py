"""`vmap`: a loop over the examples, and a handler that does all of its passes at once.

`specs/batching.md` has the rules.
"""

from kina_ad.batching.handler import vmap

__all__ = ["vmap"]
