"""One module for each command: `configure` declares its arguments and `execute` returns its exit status."""

from argparse import ArgumentParser


class UsageError(Exception):
    """The command line makes no sense, whatever the program means."""


def add_program(parser: ArgumentParser, words: str) -> None:
    """Declares `FILE [FN] [name=value ...]`. `words` is the help for what follows the file."""
    parser.add_argument("file", metavar="FILE", help="a .kina or .kir file")
    parser.add_argument("words", nargs="*", default=[], metavar="FN name=value", help=words)
