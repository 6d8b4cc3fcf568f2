"""The exceptions of the runtime. Each has a diagnostic `code` and a `message`."""

from __future__ import annotations


class _Error(Exception):
    code: str
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ArgumentError(_Error, ValueError):
    """A call broke the function's signature. Nothing was run."""

    code = "K7010"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class DataError(_Error, ValueError):
    """A data file could not be read or written."""

    code = "K7020"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class LibraryError(_Error, RuntimeError):
    """A file is not a whole library, or this machine or this runtime cannot run it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message


class RunError(_Error, RuntimeError):
    """A function failed while it ran. `line` and `column` count from 1, and are 0 if there is no place."""

    def __init__(self, code: str, message: str, file: str = "", line: int = 0, column: int = 0) -> None:
        super().__init__(code, message, file, line, column)
        self.code = code
        self.message = message
        self.file = file
        self.line = line
        self.column = column

    def __str__(self) -> str:
        place = f" (at {self.file}:{self.line}:{self.column})" if self.line else ""
        return super().__str__() + place


def report(error: ArgumentError | DataError | RunError) -> str:
    """The error as a command prints it."""
    placed = (
        isinstance(error, RunError) and error.line and f"\n  --> {error.file}:{error.line}:{error.column}"
    )
    return f"error[{error.code}]: {error.message}{placed or ''}"
