"""Try declarations and expressions one at a time."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from kina import __version__

if TYPE_CHECKING:
    from kina.session import Session

_HELP = """\
Enter a declaration, an import, a statement or an expression. An open bracket continues it on the next line.
:type EXPRESSION  its type, or a function's signature, without running anything
:help             this text
:quit             leave, as Ctrl-D does"""
_HISTORY_LINES = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=("jit", "mlir", "interpreter"), default="jit", help="default: jit"
    )


def execute(options: argparse.Namespace) -> int:
    from kina.backends import BACKENDS
    from kina.session import Session

    session, is_interactive, has_failed = Session(BACKENDS[options.backend]), sys.stdin.isatty(), False
    if is_interactive:
        print(f"Kina {__version__}. Enter :help for help.")
    with _history() if is_interactive else contextlib.nullcontext():
        while True:
            try:
                text = _read(is_interactive)
                if text is None or text.strip() in (":quit", ":q"):
                    return int(has_failed and not is_interactive)
                has_failed |= not _answer(session, text)
                sys.stdout.flush()
            except KeyboardInterrupt:
                if not is_interactive:
                    raise
                print("\ninterrupted", file=sys.stderr)


def _read(is_interactive: bool) -> str | None:
    """One whole input, or None at the end."""
    from kina.session import is_complete

    text = ""
    while not text or not (text.lstrip().startswith(":") or is_complete(text)):
        try:
            text += input(("  ... " if text else "kina> ") if is_interactive else "") + "\n"
        except EOFError:
            print(end="\n" * is_interactive)
            return text or None
    return text


def _answer(session: Session, text: str) -> bool:
    """Whether the input was accepted."""
    from kina.commands.output import print_diagnostics
    from kina.errors import CompileError, fault, whole_file
    from kina_runtime import ArgumentError, RunError

    try:
        match text.split(maxsplit=1):
            case [":type" | ":t", expression]:
                print(session.type_of(expression))
            case [":help" | ":h"]:
                print(_HELP)
            case [word, *_] if word.startswith(":"):
                print(
                    f"error: expected `:type EXPRESSION`, `:help` or `:quit`, got `{word}`", file=sys.stderr
                )
                return False
            case _:
                session.enter(text)
    except CompileError as error:
        print_diagnostics(error.diagnostics)
    except (ArgumentError, RunError) as error:
        print(f"error[{error.code}]: {error.message}", file=sys.stderr)
    except BrokenPipeError:
        raise
    except Exception as error:
        if os.environ.get("KINA_TRACEBACK"):
            raise
        print_diagnostics([fault(error, "running this input", whole_file("<repl>"))])
    else:
        return True
    return False


@contextlib.contextmanager
def _history() -> Iterator[None]:
    """Line editing, with the lines of earlier sessions. A session goes on without either if it must."""
    try:
        import readline
    except ImportError:
        yield
        return
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    file = Path(state, "kina", "history")
    readline.set_history_length(_HISTORY_LINES)
    with contextlib.suppress(OSError):
        readline.read_history_file(file)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            readline.write_history_file(file)
