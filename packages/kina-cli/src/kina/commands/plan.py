"""Show the collectives and the memory of a sharded function, or search for its best layouts."""

from __future__ import annotations

import argparse
import re
from fractions import Fraction

from kina.commands import UsageError, add_program


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [FN] [name=value ...] [--json] [--auto [--memory LIMIT]]"
    parser.epilog = "example: kina plan model.kina step B=64 D=1024 M=data:2,model:4"
    add_program(
        parser,
        "the function (main, or the only one, if left out), then the mesh and any dimensions, the rank "
        "of each *A (default 1) and each element type (default f32)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument(
        "--auto", action="store_true", help="choose layouts for the parameters that have none"
    )
    parser.add_argument(
        "--memory", metavar="LIMIT", type=_bytes, help="with --auto, what one device may hold: 2GB, 512MiB"
    )


def _bytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,30}(?:\.\d{1,30})?) ?(?:([KMGT])(I?B)?|B?)", text.upper(), re.ASCII)
    if not match:
        raise argparse.ArgumentTypeError(
            f"`{text}` is not an amount of memory such as 2GB, 512MiB or 1000000"
        )
    number, prefix, unit = match.groups()
    # A bare prefix is binary, as in KINA_MEMORY_LIMIT.
    return int(Fraction(number) * (1000 if unit == "B" else 1024) ** " KMGT".index(prefix or " "))


def execute(options: argparse.Namespace) -> int:
    from kina_syntax.collector import uncollected

    with uncollected():
        return _plan(options)


def _plan(options: argparse.Namespace) -> int:
    import json

    from kina.commands import words
    from kina.sharded import reports

    if options.memory is not None and not options.auto:
        raise UsageError("--memory limits the search of --auto, which is missing")
    name, bindings = words.split(options.words)
    program = words.open_program(options.file)
    function = words.choose(program, name)
    if function.mesh is None:
        raise UsageError(
            f"{function.name} has no mesh to plan for; give it a generic such as `M: Mesh(data)`"
        )
    job, sizes = reports.choose(program, function, bindings)
    report = reports.search(job, sizes, options.memory) if options.auto else reports.describe(job, sizes)
    print(json.dumps(report.data(), indent=2) if options.json else report)
    return 0
