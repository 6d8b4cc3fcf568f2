"""Say what a diagnostic code means, with a failing example and its cure."""

from __future__ import annotations

import argparse

from kina.commands import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="such as K2110; without one, all are listed")


def execute(options: argparse.Namespace) -> int:
    from difflib import get_close_matches

    from kina.explanations import explanations

    known = explanations()
    if options.code is None:
        print(*(f"{code}  {each.title}" for code, each in known.items()), sep="\n")
        return 0
    code = "K" + options.code.upper().removeprefix("ERROR").removeprefix("WARNING").strip("[]:K")
    if code not in known:
        close = "".join(f"did you mean {each}? " for each in get_close_matches(code, known, n=1, cutoff=0.75))
        raise UsageError(f"there is no code `{options.code}`; {close}`kina explain` lists them")
    print(known[code])
    return 0
