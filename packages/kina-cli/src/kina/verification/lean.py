"""Has `kina-lean`, whose checkers are proved sound, check the flat core and the sharding plan."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from kina.verification import sizes
from kina.verification.report import Item, Status
from kina_types.core import kir
from kina_types.core.ir import Module

if TYPE_CHECKING:
    from kina_shard import Partition

_SECONDS = 10
_SIZES = 5
_IN_CHECKOUT = "verification/.lake/build/bin/kina-lean"
_MISSING = (
    "there is no kina-lean: run `lake build kina-lean` in Kina's verification/, and name it in KINA_LEAN"
)


class _Unanswered(Exception):
    """Says why."""


def check(module: Module, partition: Partition | None) -> Iterator[Item]:
    checks: dict[str, Callable[[], tuple[Status, str]]] = {"Lean: core": lambda: _core(module)}
    if partition:
        checks["Lean: plan"] = lambda: _plan(partition)
    for name, run in checks.items():
        try:
            yield Item(name, *run())
        except _Unanswered as reason:
            yield Item(name, "not covered", str(reason))


def _find() -> str:
    built = (str(folder / _IN_CHECKOUT) for folder in Path(__file__).resolve().parents[5:6])
    found = (
        os.environ.get("KINA_LEAN") or shutil.which("kina-lean") or next(filter(os.path.isfile, built), None)
    )
    if not found:
        raise _Unanswered(_MISSING)
    return found


def _ask(command: str, request: str) -> str:
    tool = _find()
    try:
        done = subprocess.run(
            [tool, command],
            input=request,
            capture_output=True,
            encoding="utf-8",
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise _Unanswered(f"kina-lean took more than {_SECONDS} s") from None
    except OSError as error:
        raise _Unanswered(f"{tool} cannot be run: {error.strerror}") from None
    if done.returncode or not done.stdout.strip():
        raise _Unanswered(f"{tool} gave no answer: {' '.join(done.stderr.split())[:200]}")
    return done.stdout


def _core(module: Module) -> tuple[Status, str]:
    """Lean's checker has no solver, so its proof is for the sizes that it is given."""
    entry, text = module.functions[0], kir.write(module)
    points = list(islice(sizes.choose(entry, (2, 3), {}), _SIZES))
    if not points:
        raise _Unanswered("its tensors are too large to try")
    requests = (
        f"((at {json.dumps(entry.name, ensure_ascii=False)} {' '.join(map(str, x.values()))}) {text})"
        for x in points
    )
    try:
        answers = [json.loads(line) for line in _ask("core", "\n".join(requests)).splitlines()]
        verdicts = {answer["verdict"]: answer.get("why") for answer in answers}
    except (ValueError, KeyError, TypeError):
        raise _Unanswered("the answer is not kina-lean's") from None
    if "rejected" in verdicts:
        return "failed", f"Lean rejects it by {verdicts['rejected']}"
    if verdicts.keys() != {"accepted"}:
        raise _Unanswered(f"outside the calculus: {verdicts.get('not covered')}")
    if not entry.generics:
        return "proved", "Lean's checker accepts it"
    return "tested", f"Lean's checker accepts it at {len(points)} choices of sizes"


def _plan(partition: Partition) -> tuple[Status, str]:
    from kina_shard import certificate

    verdict = certificate.judge(partition, _ask("plan", certificate.request(partition)))
    if verdict.status == "proved":
        return "proved", "the devices compute the original's results, on a mesh of any size"
    return "failed" if verdict.status == "rejected" else "not covered", verdict.reason
