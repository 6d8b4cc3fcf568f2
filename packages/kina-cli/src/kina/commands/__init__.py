"""One module for each command: `configure` declares its arguments and `execute` returns its exit status."""


class UsageError(Exception):
    """The command line makes no sense, whatever the program means."""
