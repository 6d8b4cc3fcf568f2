"""Run a function, and print or save its result."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

_OUTPUTS = (".npy", ".npz", ".safetensors")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [FN] [name=value ...] [-o OUT] [--backend BACKEND]"
    parser.epilog = "example: kina run model.kina predict p=weights.safetensors 'x=[1,2,3]' H=12 -o y.npy"
    parser.add_argument("file", metavar="FILE", help="a .kina or .kir file")
    parser.add_argument(
        "words",
        nargs="*",
        default=[],
        metavar="FN name=value",
        help="the function (main, or the only one, if left out), then its arguments and dimensions: "
        "literals, or .npy, .npz or .safetensors files",
    )
    parser.add_argument("-o", "--output", metavar="OUT", type=_output, help=f"save as {', '.join(_OUTPUTS)}")
    parser.add_argument(
        "--backend", choices=("jit", "mlir", "interpreter"), default="jit", help="default: jit"
    )


def _output(text: str) -> Path:
    """Checked before the run, whose result would otherwise be lost."""
    path = Path(text)
    if path.suffix not in _OUTPUTS:
        raise argparse.ArgumentTypeError(f"`{text}` must end in one of {', '.join(_OUTPUTS)}")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no directory `{path.parent}`")
    return path


def execute(options: argparse.Namespace) -> int:
    from kina.backends import BACKENDS
    from kina.commands import values, words
    from kina.entry import Entry
    from kina_runtime import ArgumentError, DataError, RunError, write

    name, bindings = words.split(options.words)
    program = words.open_program(options.file)
    function = words.choose(program, name)
    try:
        result = Entry(program, function.name, BACKENDS[options.backend])(
            **values.read_all(function, bindings)
        )
        if options.output:
            write(options.output, result)
        else:
            print(*values.show(result), sep="", end="")
    except (ArgumentError, DataError, RunError) as error:
        print(f"error[{error.code}]: {error.message}", file=sys.stderr)
        if isinstance(error, RunError) and error.line:
            print(f"  --> {error.file}:{error.line}:{error.column}", file=sys.stderr)
        return 1
    return 0
