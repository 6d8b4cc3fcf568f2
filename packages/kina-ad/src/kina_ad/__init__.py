"""Staging: from typed core to flat core, by running closures, structures and handlers away.

`stage` is imported on first use, so that a caller whose code is cached does not wait for it.
"""

from typing import TYPE_CHECKING

from kina_ad.errors import StageError
from kina_ad.seeding import entry_points
from kina_ad.specialisation import Specialisation, Staged, static_dimensions

__all__ = ["Specialisation", "StageError", "Staged", "entry_points", "stage", "static_dimensions"]

if TYPE_CHECKING:
    from kina_ad.entry import stage
else:

    def __getattr__(name):
        if name != "stage":
            raise AttributeError(f"module 'kina_ad' has no attribute {name!r}")
        from kina_ad.entry import stage

        return stage
