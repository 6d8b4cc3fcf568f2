"""Launches a hand-written kernel: its grid is the launch's, and each pass is one Triton program."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import TYPE_CHECKING

from kina_hw.kernels.forms import ONE, ZERO, grid
from kina_hw.kernels.loops import prepared
from kina_hw.plan import steps
from kina_hw.triton import statements
from kina_hw.triton.text import comment, listed
from kina_hw.triton.tiles import Pass
from kina_hw.triton.views import InexpressibleError
from kina_hw.triton.writer import Tiling
from kina_smt import Dim, maximum
from kina_syntax import Diagnostic, Span
from kina_types.core import ir, ops
from kina_types.core.parallel import sequential
from kina_types.core.tiles import has_kernels
from kina_types.core.walk import nested

if TYPE_CHECKING:
    from kina_hw.triton.host import Host


@dataclass(frozen=True, slots=True)
class Grid(ops.For):
    """To the plan, a loop that keeps what it carries and whose body ends in a call on the kernel's inputs."""

    written: Pass


def with_grids(module: ir.Module) -> tuple[ir.Module, list[Diagnostic]]:
    """With a warning for each grid that cannot be one launch."""
    warnings: list[Diagnostic] = []
    module = prepared(module, partial(_written, warnings)) if has_kernels(module) else module
    return module, list({each.span: each for each in warnings}.values())


def lost_grids(source: ir.Module, flat: ir.Module) -> list[Diagnostic]:
    """A warning for each loop that is `parallel` in the source, until a transformation put it in order."""
    grids = {x.span for f in source.functions for x in nested(f.body) if isinstance(x.op, ops.Parallel)}
    loops = [x for f in flat.functions for x in nested(f.body) if isinstance(x.op, ops.For)]
    launched = {y for x in loops if isinstance(x.op, ops.Parallel) for y in (x, *nested(x.op.body))}
    cause = "`grad`, `jvp`, `vmap` or a mesh goes through this loop"
    cure = "give the kernel a `custom_vjp` and a grid axis for the batch, and call it outside any mesh"
    spans = dict.fromkeys(x.span for x in loops if x not in launched and x.span in grids)
    return [_on_host(cause, cure, span) for span in spans]


def _on_host(cause: str, cure: str, span: Span | None) -> Diagnostic:
    title = f"{cause}, so the host runs this kernel's passes one after another"
    help = f"that is correct and very slow; {cure}"
    return Diagnostic("warning", "K6430", title, span or ir.NOWHERE, help=help)


def _written(warnings: list[Diagnostic], loop: ops.For, makers: dict[ir.Value, ir.Statement]) -> ops.For:
    """A pass that does what no Triton program can is ordinary code, in a loop on the host."""
    loops = grid(loop)
    try:
        written = Pass(loops, makers)
    except InexpressibleError as error:
        cause, cure = f"a pass on a GPU cannot {error}", "move this out of the `parallel` loop"
        warnings.append(_on_host(cause, cure, error.span))
        return sequential(loop)
    call = ir.Statement(ops.Call("the kernel", ()), tuple(written.inputs), ())
    body = replace(loop.body, statements=(*written.tables, call), results=loop.body.parameters)
    return Grid(loop.index, ZERO, prod((maximum(each.stop, 0) for each in loops), start=ONE), body, written)


def launch(host: Host, step: steps.Perform, op: Grid, outputs: list[str]) -> None:
    *tables, call = (each for each in step.bodies[0].steps if isinstance(each, steps.Perform))
    for table in tables:
        statements.perform(host, table.statement, ())
    written, out = op.written, op.written.out
    dtypes = [steps.tensor(value).dtype for value in (*step.operands, *call.operands)]
    tiling = Tiling("handwritten_tiles", (op.stop, Dim.of(written.largest), Dim.of(written.staged_bytes)), ())
    name = host.module.kernel("handwritten", comment(step.statement.span), out, dtypes, tiling)
    buffers = [*outputs, *map(host.buffer, call.operands)]
    sizes = [host.dim(Dim.of_atom(atom)) for atom in out.sizes]
    words = [name, listed(buffers), listed(sizes), tiling.function, listed(map(host.dim, tiling.extents))]
    host.add(f"launch(device, {', '.join(words)}, rewritten={listed(outputs)})")
