"""Run a function, and print or save its result."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

_OUTPUTS = (".npy", ".npz", ".safetensors")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [FN] [name=value ...] [-o OUT] [--backend BACKEND] [--profile]"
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
    parser.add_argument(
        "--profile", action="store_true", help="then print each kernel's time and speed on standard error"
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
    from kina.backends import BACKENDS, Native
    from kina.commands import UsageError, values, words
    from kina.entry import Entry
    from kina_runtime import ArgumentError, DataError, RunError, write

    backend = BACKENDS[options.backend]
    if options.profile and not isinstance(backend, Native):
        raise UsageError("--profile times kernels, and the interpreter has none; use --backend jit or mlir")
    name, bindings = words.split(options.words)
    program = words.open_program(options.file)
    function = words.choose(program, name)
    try:
        arguments = values.read_all(function, bindings)
        if options.profile:
            from kina.profiling import Profiled

            assert isinstance(backend, Native)
            result, profile = Profiled(program, function.name, backend)(**arguments)
        else:
            result, profile = Entry(program, function.name, backend)(**arguments), None
        if options.output:
            write(options.output, result)
        else:
            print(*values.show(result), sep="", end="")
    except (ArgumentError, DataError, RunError) as error:
        print(f"error[{error.code}]: {error.message}", file=sys.stderr)
        if isinstance(error, RunError) and error.line:
            print(f"  --> {error.file}:{error.line}:{error.column}", file=sys.stderr)
        return 1
    if profile:
        sys.stdout.flush()
        print(profile, file=sys.stderr)
    return 0
