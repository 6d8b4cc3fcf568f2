"""Staging: from typed core to flat core, by running closures, structures and handlers away."""

from kina_ad.specialisation import Specialisation, Staged, StageError, static_dimensions

__all__ = ["Specialisation", "StageError", "Staged", "static_dimensions"]
