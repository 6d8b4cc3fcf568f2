"""The functions in scope without an import. `table` lists them; the other modules have their rules."""
