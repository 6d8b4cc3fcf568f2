"""What goes into a library, and the C names that it exports."""

from __future__ import annotations

import re
from dataclasses import dataclass

from kina_hw import Target

_SERVICES = ("check", "free", "entries")


@dataclass(frozen=True)
class Export:
    """One function. `table` is its signature as native/core/table.h lays it out."""

    name: str
    documentation: str
    table: bytes


@dataclass(frozen=True)
class Library:
    """`name` is an `identifier`. `origin` names the source, and `note` is an ELF note to embed."""

    name: str
    origin: str
    target: Target
    exports: tuple[Export, ...]
    note: bytes

    def service(self, name: str) -> str:
        # With `kina_` in front, no choice of names gives a keyword or takes the place of a libc function.
        return f"kina_{self.name}_{name}"

    @property
    def functions(self) -> list[str]:
        """The symbol of each export. A name that is taken gets underscores until it is not."""
        names = list(_SERVICES)
        plain = {export.name for export in self.exports}
        for export in self.exports:
            name = identifier(export.name)
            while name in names or (name != export.name and name in plain):
                name += "_"
            names.append(name)
        return [self.service(name) for name in names[len(_SERVICES) :]]

    @property
    def symbols(self) -> list[str]:
        return [*map(self.service, _SERVICES), *self.functions]


def identifier(name: str) -> str:
    """The name in the characters that every C compiler and linker accepts."""
    spelled = "".join(each if each.isascii() else f"u{ord(each):04x}" for each in name)
    return re.sub(r"\W", "_", spelled)


def entry_symbol(position: int) -> str:
    """What the object of the export at `position` must call its `kina_entry`."""
    return f"kina_entry_{position}"
