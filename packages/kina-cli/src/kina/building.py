"""Takes functions of a program to a shared library and its header."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from kina.backends import Native
from kina.entry import declaration
from kina.pipeline import Job
from kina_mlir import library
from kina_mlir.toolchain import ToolchainError
from kina_runtime import manifest, table
from kina_runtime.signature import Level, Signature, Sparse, Tensor, leaves, tensors
from kina_types.core import ir, ops

_SPARSE_ARRAYS = """\
`shape` holds a sparse tensor's extents. Levels count from 0, under one root. Under position p, a dense level
of extent n has the positions p * n + i; a compressed level k has those from posk[p] to before posk[p + 1];
and a singleton has p. crdk holds the coordinate at each position, and `values` has an entry for each position
of the last level. Entries must be sorted, with none twice: the call checks this, and does not sort them."""


def build(jobs: Sequence[Job], backend: Native, name: str) -> tuple[bytes, str]:
    """The library and its header. The jobs share a program and a target; `name` begins every symbol."""
    jobs = [replace(job, entry=library.entry_symbol(position)) for position, job in enumerate(jobs)]
    target, origin = jobs[0].target, Path(jobs[0].program.sources[0].name)
    try:
        with ThreadPoolExecutor() as pool:
            core = pool.submit(library.core_objects, target.architecture)
            pending = []
            for job in jobs:
                # Passes in Python gain nothing from threads. They run here while the tools work.
                job.after(backend.failures)
                pending.append(pool.submit(backend.compile, job, ()))
            signatures, objects = zip(*(each.result() for each in pending), strict=True)
        functions = tuple(
            _compiled(job, signature, origin.parent) for job, signature in zip(jobs, signatures, strict=True)
        )
        exports = tuple(
            library.Export(job.name, _documentation(job, each.signature), table.encode(each.signature))
            for job, each in zip(jobs, functions, strict=True)
        )
        note = manifest.Manifest(name, target.name, functions).note()
        described = library.Library(name, origin.name, target, exports, note)
        return manifest.seal(library.link(described, [*objects, *core.result()])), library.header(described)
    except ToolchainError as error:
        raise jobs[0].refusal(error.code, error.message) from None


def _compiled(job: Job, signature: Signature, directory: Path) -> manifest.Compiled:
    defaults = {name: _literal(block) for name, block in job.program.functions[job.name].defaults}
    portable = replace(
        signature,
        parameters=tuple(replace(each, default=defaults.get(each.name)) for each in signature.parameters),
        failures=tuple(replace(each, file=_relative(each.file, directory)) for each in signature.failures),
    )
    elements = {name: str(element) for name, element in job.specialisation.elements.items()}
    return manifest.Compiled(portable, elements, dict(job.specialisation.ranks))


def _literal(default: ir.Block) -> bool | int | float | None:
    """A default that is a number. Any other would need code of its own, so the caller must pass it."""
    match default:
        case ir.Block(_, [ir.Statement(ops.Constant([number]), _, made)], results) if made == results:
            return number if not getattr(made[0].type, "shape", None) else None
    return None


def _relative(file: str, directory: Path) -> str:
    """A file's name as seen from the main file, so that the library is the same wherever it was built."""
    path = Path(file)
    # The names of std's files are no paths, and already the same everywhere.
    return str(path.relative_to(directory)) if path.is_relative_to(directory) and path.is_file() else file


def _documentation(job: Job, signature: Signature) -> str:
    function, chosen = job.program.functions[job.name], job.specialisation
    choices = [
        *(f"*{name} of rank {rank}" for name, rank in chosen.ranks.items()),
        *(f"{name} = {value}" for name, value in (*chosen.elements.items(), *chosen.sizes.items())),
    ]
    unknown = [each for each in signature.dimensions if each.source is None]
    lists = {
        "Built for": choices,
        "Needs the dimensions": [each.name for each in unknown if each.default is None],
        "May be given the dimensions": [each.name for each in unknown if each.default is not None],
    }
    paragraphs = [
        textwrap.fill(declaration(function), 104, subsequent_indent="    ", break_long_words=False),
        function.doc,
        "\n".join(f"{title} {', '.join(items)}." for title, items in lists.items() if items),
        _rows("arguments", table.arguments(signature)),
        _rows("results", list(leaves(signature.result, "result"))),
        _sparse(signature),
    ]
    return "\n\n".join(filter(None, paragraphs))


def _sparse(signature: Signature) -> str:
    trees = [*((each.type, each.name) for each in signature.parameters), (signature.result, "result")]
    lines = [
        f"{path} is a {tree.text}, with the levels {', '.join(map(_level, tree.levels))}"
        + (f", and the pos and crd of {tree.pattern_of}." if tree.pattern_of else ".")
        for root in trees
        for path, tree in tensors(*root)
        if isinstance(tree, Sparse)
    ]
    return "\n".join([*lines, _SPARSE_ARRAYS]) if lines else ""


def _level(level: Level) -> str:
    part = {"whole": "", "outer": f" // {level.block}", "inner": f" % {level.block}"}[level.part]
    return f"{level.kind}(axis {level.axis}{part})"


def _rows(array: str, tensors: list[tuple[str, Tensor]]) -> str:
    rows = [f"{array}[{position}]  {path}: {tensor.text}" for position, (path, tensor) in enumerate(tensors)]
    return "\n".join(rows) or f"No {array}."
