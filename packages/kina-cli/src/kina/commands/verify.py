"""Validate one compilation, and say what is proved, what is tested and what is not covered."""

from __future__ import annotations

import argparse

from kina.commands import add_program


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [FN] [name=value ...] [--target T] [--json]"
    parser.epilog = "example: kina verify examples/gpt2.kina forward L=12"
    add_program(
        parser,
        "the function (main, or the only one, if left out), then the rank of each *A, each element "
        "type, each list's length and the mesh; it chooses those that are left out",
    )
    parser.add_argument("--target", default="host", metavar="T", help="what to compile for (default: host)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def execute(options: argparse.Namespace) -> int:
    import json

    from kina.commands import words
    from kina.verification import verify

    name, bindings = words.split(options.words)
    program = words.open_program(options.file)
    report = verify(program, words.choose(program, name), bindings, options.target)
    print(json.dumps(report.data(), indent=2) if options.json else report)
    return int(report.failed)
