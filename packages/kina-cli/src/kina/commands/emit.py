"""Print a program as the compiler sees it: typed core, tile IR, LLVM IR, MLIR, Triton or PTX."""

from __future__ import annotations

import argparse

from kina.commands import add_program


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s {core,tile,llvm,linalg,mlir,triton,ptx} FILE [FN] [name=value ...] [--target T]"
    parser.epilog = "example: kina emit llvm model.kina predict A=2 T=f64 L=12 --target aarch64"
    parser.add_argument(
        "form",
        choices=("core", "tile", "llvm", "linalg", "mlir", "triton", "ptx"),
        help="core is the whole typed module, or FN's flat core",
    )
    add_program(
        parser,
        "the function (main, or the only one, if left out), then the rank of each *A (default 1), "
        "each element type (default f32) and each list's length (default 1)",
    )
    parser.add_argument(
        "--target", metavar="T", help="what to compile for (default: host, or for triton and ptx sm_80)"
    )


def execute(options: argparse.Namespace) -> int:
    from kina.commands import words
    from kina_types.core.kir import write

    name, bindings = words.split(options.words)
    program = words.open_program(options.file)
    if options.form == "core" and not options.words:
        text = write(program.module)
    else:
        from kina.commands.choices import specialisation
        from kina.commands.output import print_diagnostics
        from kina.pipeline import Job
        from kina_hw import to_llvm
        from kina_hw.targets import DEFAULT_GPU

        function = words.choose(program, name)
        target = options.target or (DEFAULT_GPU if options.form in ("triton", "ptx") else "host")
        if function.mesh is None:
            job = Job(program, function.name, specialisation(function, bindings), target)
        else:
            from kina.sharded import planning, reports

            job, sizes = reports.choose(program, function, bindings, target)
            # linalg has no collectives: it gets the meaning on one device, as `kina build` does.
            if options.form != "linalg":
                job = planning.device_job(job, planning.plan(job, sizes))
        if options.form in ("triton", "ptx"):
            from kina.gpu import warnings_of

            print_diagnostics(warnings_of(job))
        match options.form:
            case "core":
                job.admit()
                text = write(job.after("stage").module)
            case "tile":
                text = str(job.after("lower"))
            case "llvm":
                text = to_llvm(job.after("lower"))
            case "linalg":
                text = job.after("linalg").text
            case "triton":
                text = job.after("triton").text
            case "ptx":
                from kina.gpu import ptx

                text = "\n".join(ptx(job))
            case _:
                text = job.after("mlir")
    print(text.rstrip("\n"))
    return 0
