"""Staging: from typed core to flat core, by running closures, structures and handlers away."""

from kina_ad.entry import stage
from kina_ad.errors import StageError
from kina_ad.handling_random import entry_points
from kina_ad.specialisation import Specialisation, Staged, static_dimensions

__all__ = ["Specialisation", "StageError", "Staged", "entry_points", "stage", "static_dimensions"]
