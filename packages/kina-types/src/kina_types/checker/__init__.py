"""Checks the surface language and elaborates it to typed core. `specs/language.md` has the rules.

`program` loads files, `declarations` checks what they declare, `expressions` and `statements` walk a body.
An expression elaborates to a `terms.Term`, and leaves its core statements in a `scope.Scope`. The language is
recursive, so the modules that walk it import each other: as modules, never by the names inside them.
"""
