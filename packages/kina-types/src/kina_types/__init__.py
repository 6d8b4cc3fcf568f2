"""Kina's type checker: checks a program once, for all sizes, and elaborates it to the typed core."""

from kina_types.checking import Checked, check, check_file

__all__ = ["Checked", "check", "check_file"]
