"""Compile functions into a shared library, with a C header beside it."""

from __future__ import annotations

import argparse
import re
import unicodedata
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kina import progress
from kina.commands import UsageError, add_program
from kina.commands.paths import require_place

if TYPE_CHECKING:
    from kina.pipeline import Job
    from kina.program import Program


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s FILE [FN ...] [name=value ...] -o OUT.so [--target T] [--name NAME] [--indices I] [-O0]"
    )
    parser.epilog = "example: kina build gpt2.kina forward L=12 -o gpt2.so --target x86-64-v3"
    add_program(
        parser,
        "the functions (all that can be called from outside, if left out), then the rank of each *A "
        "(default 1), each element type (default f32) and each list's length (default 1)",
    )
    parser.add_argument("-o", "--output", metavar="OUT.so", type=_output, required=True, help="the library")
    parser.add_argument(
        "--target", default="host", metavar="T", help="the CPU to compile for (default: host)"
    )
    parser.add_argument(
        "--name", type=_name, help="the C functions are kina_NAME_FN (default: FILE without its suffix)"
    )
    parser.add_argument(
        "--indices",
        choices=("i32", "i64"),
        default="i32",
        help="the type of sparse arguments' indices (default: i32)",
    )
    parser.add_argument(
        "-O0", dest="plain", action="store_true", help="compile through linalg, without fusion or tiling"
    )


def _output(text: str) -> Path:
    path = Path(text)
    if path.suffix != ".so":
        raise argparse.ArgumentTypeError(f"`{text}` must end in .so")
    require_place(path)
    require_place(path.with_suffix(".h"))
    return path


def _name(text: str) -> str:
    if not re.fullmatch(r"\w+", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"`{text}` must be made of ASCII letters, digits and underscores")
    return text


def execute(options: argparse.Namespace) -> int:
    from kina.backends import LINALG, TUNED
    from kina.building import build
    from kina.commands import words
    from kina_mlir.library import identifier
    from kina_runtime.files import replacing

    names = [unicodedata.normalize("NFC", word) for word in options.words if "=" not in word]
    _, bindings = words.split([word for word in options.words if "=" in word])
    jobs = _jobs(words.open_program(options.file), names, bindings, options.target, options.indices)
    name = options.name or identifier(Path(options.file).stem)
    with progress.doing(f"linking {options.output}"):
        image, header = build(jobs, LINALG if options.plain else TUNED, name)
    try:
        # Neither file is replaced until both are written.
        with ExitStack() as stack:
            for suffix, content in ((".h", header.encode()), (".so", image)):
                file = stack.enter_context(replacing(options.output.with_suffix(suffix)))
                file.write(content)
                file.flush()
    except OSError as error:
        raise jobs[0].refusal("K8100", f"cannot write {options.output}: {error.strerror}") from None
    return 0


def _only_elsewhere(program: Program, target: str) -> set[str]:
    """The functions that are for other targets, and that the program calls only on those."""
    from kina.errors import CompileError
    from kina.pipeline import Job
    from kina.requirements import outermost
    from kina_ad import Specialisation

    found = set()
    for name in program.functions.keys() - {each.name for each in outermost(program.module)}:
        try:
            Job(program, name, Specialisation(), target).admit()
        except CompileError:
            found.add(name)
    return found


def _jobs(
    program: Program, names: list[str], bindings: dict[str, str], target: str, indices: str
) -> list[Job]:
    """A binding applies to each function that has such a generic."""
    from kina.commands import choices, words
    from kina.generics import is_first_order, with_effects_handled
    from kina.pipeline import Job
    from kina_types.core.types import DType

    functions = [words.choose(program, name) for name in dict.fromkeys(names)]
    if not functions:
        handled = with_effects_handled(program.module) - _only_elsewhere(program, target)
        functions = [
            each for each in program.functions.values() if is_first_order(each) and each.name in handled
        ]
    if not functions:
        raise UsageError(f"{program.sources[0].name} declares no function that can be called from outside")
    known = dict.fromkeys(generic.name for function in functions for generic in function.generics)
    for name in bindings:
        if name not in known:
            raise UsageError(
                f"there is no generic `{name}` to choose; there are {', '.join(known) or 'none'}"
            )
    jobs = []
    for function in functions:
        own = {each.name: bindings[each.name] for each in function.generics if each.name in bindings}
        jobs.append(
            Job(
                program,
                function.name,
                replace(choices.specialisation(function, own), indices=DType(indices)),
                target,
            )
        )
    jobs[0].cpu()
    return jobs
