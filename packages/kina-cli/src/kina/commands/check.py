"""Check programs for all sizes, and report every error."""

from __future__ import annotations

import argparse
import json
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a .kina or .kir file")
    parser.add_argument("--json", action="store_true", help='print {"diagnostics": [...]} on standard output')


def execute(options: argparse.Namespace) -> int:
    from kina.checking import check_file
    from kina.commands.output import print_diagnostics

    # An error in a file that several of the files import is reported once.
    diagnostics = list(dict.fromkeys(each for path in options.files for each in check_file(path).diagnostics))
    counts = {kind: sum(each.severity == kind for each in diagnostics) for kind in ("error", "warning")}
    if options.json:
        print(json.dumps({"version": 1, "diagnostics": [each.to_json() for each in diagnostics]}))
    elif diagnostics:
        print_diagnostics(diagnostics)
        totals = (f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count)
        print(", ".join(totals), file=sys.stderr)
    return 1 if counts["error"] else 0
