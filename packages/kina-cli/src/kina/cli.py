"""The `kina` command. Each subcommand is a module of kina.commands, and imports what it needs as it runs."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from kina import __version__, progress
from kina.commands import (
    UsageError,
    build,
    check,
    emit,
    explain,
    fmt,
    lsp,
    plan,
    repl,
    run,
    toolchain,
    verify,
)
from kina.commands.interrupts import INTERRUPTED

_COMMANDS = {
    "check": check,
    "fmt": fmt,
    "run": run,
    "plan": plan,
    "build": build,
    "emit": emit,
    "verify": verify,
    "lsp": lsp,
    "repl": repl,
    "explain": explain,
    "toolchain": toolchain,
}
_OTHER_NAMES = {
    "format": "fmt",
    "compile": "build",
    "shell": "repl",
    "help": "--help",
    "version": "--version",
}

_FAILED, _FAULT, _PIPE_CLOSED = 1, 70, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="kina", description="Check tensor programs for all sizes, and run them as native code."
    )
    parser.add_argument("--version", action="version", version=f"kina {__version__}")
    choices = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        module.configure(choices.add_parser(name, help=module.__doc__, description=module.__doc__))
    # argparse cannot mix options with positionals under a subcommand, so it gets only the first word.
    if not words or words[0] not in _COMMANDS:
        if words and not words[0].startswith("-"):
            parser.error(_no_such_command(words[0]))
        parser.parse_args(words[:1] or ["--help"])
    command = choices.choices[words[0]]
    options = command.parse_intermixed_args(words[1:])
    try:
        with progress.shown():
            status: int = _COMMANDS[words[0]].execute(options)
        sys.stdout.flush()
    except UsageError as error:
        command.error(str(error))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("KINA_TRACEBACK"):
            raise
        return _report(error, words[0])
    return status


def _no_such_command(word: str) -> str:
    from difflib import get_close_matches

    if word.endswith((".kina", ".kir")):
        cure = f"write `kina run {word}` or `kina check {word}`"
    elif close := get_close_matches(word, [*_COMMANDS, *_OTHER_NAMES], n=1):
        cure = f"did you mean `kina {_OTHER_NAMES.get(close[0], close[0])}`?"
    else:
        cure = f"choose from {', '.join(_COMMANDS)}"
    return f"there is no command `{word}`; {cure}"


def _report(error: Exception, command: str) -> int:
    from kina.commands.output import print_diagnostics
    from kina.errors import CompileError, fault, whole_file

    if isinstance(error, CompileError):
        diagnostics = error.diagnostics
    else:
        diagnostics = (fault(error, f"running `kina {command}`", whole_file("kina")),)
    print_diagnostics(diagnostics)
    return _FAULT if any(each.code.startswith("K9") for each in diagnostics) else _FAILED
