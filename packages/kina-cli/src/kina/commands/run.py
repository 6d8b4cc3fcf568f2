"""Run a function, and print or save its result."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kina.commands import UsageError, add_program
from kina.commands.paths import require_place

if TYPE_CHECKING:
    from kina.program import Program
    from kina_types.core.ir import Function

_OUTPUTS = (".npy", ".npz", ".safetensors", ".mtx", ".mtx.gz")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [FN] [name=value ...] [-o OUT] [--backend BACKEND] [--profile] [--mpi]"
    parser.epilog = "example: kina run model.kina predict p=weights.safetensors 'x=[1,2,3]' H=12 -o y.npy"
    add_program(
        parser,
        "the function (main, or the only one, if left out), then its arguments and dimensions: "
        "literals, or .npy, .npz, .safetensors, .mtx, .csv or .json files",
    )
    parser.add_argument("-o", "--output", metavar="OUT", type=_output, help=f"save as {', '.join(_OUTPUTS)}")
    parser.add_argument(
        "--backend", choices=("jit", "mlir", "triton", "interpreter"), default="jit", help="default: jit"
    )
    parser.add_argument(
        "--profile", action="store_true", help="then print each kernel's time and speed on standard error"
    )
    parser.add_argument(
        "--mpi",
        action="store_true",
        help="run each device of the mesh (M=data:2,model:2) as a process, instead of simulating them",
    )


def _output(text: str) -> Path:
    path = Path(text)
    if not path.name.endswith(_OUTPUTS):
        raise argparse.ArgumentTypeError(f"`{text}` must end in one of {', '.join(_OUTPUTS)}")
    require_place(path)
    return path


def execute(options: argparse.Namespace) -> int:
    from kina.backends import BACKENDS, Native
    from kina.commands import interrupts, values, words
    from kina.entry import entry_for
    from kina_runtime import ArgumentError, DataError, RunError, write
    from kina_runtime.errors import report

    backend = BACKENDS[options.backend]
    if options.profile and not isinstance(backend, Native):
        raise UsageError("--profile times the kernels of a CPU; use --backend jit or mlir")

    def open_() -> tuple[Program, Function, dict[str, str]]:
        name, bindings = words.split(options.words)
        program = words.open_program(options.file)
        function = words.choose(program, name)
        if options.profile and function.mesh:
            raise UsageError(f"--profile times one device, and {function.name} has a mesh; see `kina plan`")
        return program, function, bindings

    try:
        if options.mpi:
            from kina.sharded import jobs

            return jobs.run(open_, backend, options.output)
        program, function, bindings = open_()
        arguments = values.read_all(function, bindings)
        if options.profile:
            from kina.profiling import Profiled

            assert isinstance(backend, Native)
            result, profile = Profiled(program, function.name, backend)(**arguments)
        else:
            with interrupts.enforced():
                result, profile = entry_for(program, function.name, backend)(**arguments), None
        if options.output:
            write(options.output, result)
        else:
            print(*values.show(result), sep="", end="")
    except (ArgumentError, DataError, RunError) as error:
        print(report(error), file=sys.stderr)
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        return 1
    if profile:
        sys.stdout.flush()
        print(profile, file=sys.stderr)
    return 0
