"""Check programs for all sizes, and report every error."""

from __future__ import annotations

import argparse
import json
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a .kina or .kir file")
    parser.add_argument("--json", action="store_true", help='print {"diagnostics": [...]} on standard output')
    parser.add_argument(
        "--target", metavar="T", help="also check that the programs can be compiled for this CPU or GPU"
    )


def execute(options: argparse.Namespace) -> int:
    from kina_syntax.collector import uncollected

    with uncollected():
        from kina.checking import check_file
    from kina.commands.output import print_diagnostics
    from kina.errors import whole_file
    from kina_hw import TargetError, target_named
    from kina_syntax import Diagnostic

    try:
        target = None if options.target is None else target_named(options.target)
    except TargetError as error:
        diagnostics = [Diagnostic("error", "K8010", str(error), whole_file(options.files[0]))]
    else:
        every = (each for path in options.files for each in check_file(path, target).diagnostics)
        # An error in a file that several of the files import is reported once.
        diagnostics = list(dict.fromkeys(every))
    counts = {kind: sum(each.severity == kind for each in diagnostics) for kind in ("error", "warning")}
    if options.json:
        print(json.dumps({"version": 1, "diagnostics": [each.to_json() for each in diagnostics]}))
    elif diagnostics:
        print_diagnostics(diagnostics)
        totals = (f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count)
        print(", ".join(totals), file=sys.stderr)
    return 1 if counts["error"] else 0
