"""Compares compiled code with the interpreter.

The trials run in a process of their own, beside the proof: the code may crash, print, or never end.
"""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

import kina_hw
import kina_runtime
from kina.backends import JIT, signature_of
from kina.pipeline import Job
from kina.verification import inputs, sizes
from kina.verification.report import Item, place_of, spelt
from kina_hw import jit
from kina_runtime.elements import Array
from kina_types import interpreter
from kina_types.core.types import TensorType
from kina_types.core.walk import nested

if TYPE_CHECKING:
    from kina_shard import Partition

_NAME = "values"
_MOST_TRIALS = 60
# No trial starts after the first of these, and one that is still running at the second is abandoned.
_BUDGET_SECONDS, _PATIENCE_SECONDS = 10, 45
# By the bytes of the narrowest float in the program, as a share of a result's largest element.
_TOLERANCE = {2: 6e-2, 4: 2e-3, 8: 1e-8}

# Results, or the code of the failure that ended the run.
_Outcome: TypeAlias = Sequence[Array] | str
_Runner: TypeAlias = Callable[[dict[str, int], list[Array]], Sequence[Array]]


@contextmanager
def comparing(
    job: Job, device: Job, partition: Partition | None, mesh: Mapping[str, int]
) -> Iterator[Callable[[], Item]]:
    """Starts the trials, and gives a way to wait for their verdict."""
    host, target = kina_hw.host_target(), job.target
    if target.architecture != host.architecture or not set(target.features) <= set(host.features):
        yield lambda: Item(_NAME, "not covered", f"this machine cannot run code for {target.name}")
        return
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(writer, job, device, partition, mesh))
    process.start()
    writer.close()
    try:
        yield lambda: _listen(reader, job)
    finally:
        process.kill()
        process.join()
        reader.close()


def _listen(reader: Connection, job: Job) -> Item:
    """The child sends the sizes of each trial, then how it went, and last of all None or its own verdict."""
    counts = {"agreed": 0, "both failed": 0, "inconclusive": 0}
    current: dict[str, int] | None = None
    largest, cut = 0, ""
    try:
        while reader.poll(_PATIENCE_SECONDS):
            match reader.recv():
                case dict(point):
                    current = point
                case str(outcome):
                    counts[outcome] += 1
                    largest = max([largest, *(current or {}).values()]) if outcome == "agreed" else largest
                case Item() as verdict:
                    return verdict
                case None:
                    break
        else:
            cut = f"; a run with {spelt(current or {}) or 'random arguments'} did not end"
    except EOFError:
        return Item(
            _NAME, "failed", "compiled code crashed", place_of(job.program.place_of(job.name)), current
        )
    more = "".join(f"; {kind}: {counts[kind]}" for kind in ("both failed", "inconclusive") if counts[kind])
    if not counts["agreed"]:
        return Item(
            _NAME, "not covered", f"no run on small random arguments gave results{more}{cut}", counts=counts
        )
    reach = f", at sizes up to {largest}" * bool(largest)
    detail = f"compiled code agrees with the interpreter in {counts['agreed']} runs{reach}{more}{cut}"
    return Item(_NAME, "tested", detail, counts=counts)


def _work(
    writer: Connection, job: Job, device: Job, partition: Partition | None, mesh: Mapping[str, int]
) -> None:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        os.dup2(nowhere.fileno(), 1)
        try:
            for message in _trials(job, _compiled(job, device, partition), mesh):
                writer.send(message)
            writer.send(None)
        except Exception as error:
            writer.send(Item(_NAME, "not covered", f"{type(error).__name__}: {error}".splitlines()[0]))


def _compiled(job: Job, device: Job, partition: Partition | None) -> _Runner:
    """It is compiled afresh from the tile IR of the proof, whatever the cache holds."""
    names = [generic.name for generic in device.after("stage").module.functions[0].generics]
    signature, code = JIT.compile(device, names)
    loaded = jit.load_object(code)
    function = kina_runtime.Function(signature, loaded.address, loaded)
    if partition:
        from kina.sharded.calls import simulated

        names = [generic.name for generic in job.after("stage").module.functions[0].generics]
        function = simulated(signature := signature_of(job, names), partition, function)

    def run(sizes: dict[str, int], arrays: list[Array]) -> list[Array]:
        given = iter(arrays)
        keywords = {
            each.name: sizes[each.name]
            for each in signature.dimensions
            if each.name in sizes and each.keyword
        }
        result = function(*(inputs.nest(each.type, given) for each in signature.parameters), **keywords)
        return list(inputs.flatten(signature.result, result))

    return run


def _trials(job: Job, compiled: _Runner, mesh: Mapping[str, int]) -> Iterator[dict[str, int] | str | Item]:
    staged = job.after("stage")
    entry = staged.module.functions[0]
    fixed = {**dict.fromkeys(entry.mesh.generics if entry.mesh else (), 2), **mesh}
    fixed |= {staged.seed: 1} if staged.seed else {}
    values = [
        x for f in staged.module.functions for each in nested(f.body) for x in (*each.operands, *each.results)
    ]
    widths = [x.type.dtype.bytes for x in values if isinstance(x.type, TensorType) and x.type.dtype.is_float]
    tolerance = _TOLERANCE[min(widths, default=8)]

    def reference(sizes: dict[str, int], arrays: list[Array]) -> Sequence[Array]:
        return interpreter.interpret(staged.module, sizes, arrays)

    deadline = time.process_time() + _BUDGET_SECONDS
    chosen = islice(sizes.choose(entry, sizes.edges(job.target), fixed), _MOST_TRIALS)
    for seed, point in enumerate(chosen if entry.generics else [*chosen] * 4):
        if time.process_time() > deadline:
            return
        yield point
        arrays = inputs.draw(entry, point, seed)
        wanted, found = (_attempt(run, point, arrays) for run in (reference, compiled))
        if (difference := _difference(wanted, found, tolerance)) is None:
            yield "both failed" if isinstance(wanted, str) else "agreed"
            continue
        # If rounding the arguments otherwise moves the results as far, no answer is the wrong one.
        nudged = (_attempt(reference, point, _nudged(arrays, tolerance / 500, n)) for n in range(4))
        if {"K7210", "K7220"} & {x for x in (wanted, found) if isinstance(x, str)} or any(
            _difference(wanted, other, tolerance / 4) for other in nudged
        ):
            yield "inconclusive"
        else:
            yield Item(_NAME, "failed", difference, place_of(job.program.place_of(job.name)), point)
            return


def _attempt(run: _Runner, point: dict[str, int], arrays: list[Array]) -> _Outcome:
    try:
        return run(point, arrays)
    except (interpreter.Failure, kina_runtime.RunError) as failure:
        return failure.code


def _is_float(array: Array) -> bool:
    return array.dtype.kind not in "biu"


def _nudged(arrays: list[Array], share: float, seed: int) -> list[Array]:
    random = np.random.default_rng(seed)
    return [
        np.asarray(x * random.uniform(1 - share, 1 + share, x.shape)).astype(x.dtype) if _is_float(x) else x
        for x in arrays
    ]


def _difference(wanted: _Outcome, found: _Outcome, tolerance: float) -> str | None:
    if isinstance(wanted, str) or isinstance(found, str):
        told = [f"fails with {x}" if isinstance(x, str) else "gives results" for x in (found, wanted)]
        return None if told[0] == told[1] else "compiled code {}, and the interpreter {}".format(*told)
    for n, (right, given) in enumerate(zip(wanted, found, strict=True)):
        if right.shape != given.shape:
            return f"result {n} has the shape {given.shape}, and the interpreter's has {right.shape}"
        close = right == given
        if _is_float(right):
            wide = right.astype(np.float64)
            scale = np.abs(wide[np.isfinite(wide)]).max(initial=0.01)
            close = np.isclose(given.astype(np.float64), wide, 0, tolerance * scale, equal_nan=True)
        if not np.all(close):
            at = tuple(map(int, np.argwhere(~np.asarray(close))[0]))
            return f"result {n} is {given[at]} at {list(at)}, and the interpreter's is {right[at]}"
    return None
