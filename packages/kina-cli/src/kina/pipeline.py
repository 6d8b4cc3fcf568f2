"""The way from a checked program to object code, as a list of passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import kina_ad
import kina_hw
from kina.errors import CompileError, fault, whole_file
from kina.program import Program
from kina_hw import jit
from kina_syntax import Diagnostic


@dataclass(frozen=True)
class Job:
    """One function of a program at one specialisation. It keeps what each pass has made of it."""

    program: Program
    name: str
    specialisation: kina_ad.Specialisation
    target_name: str = "host"
    _products: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def target(self) -> kina_hw.Target:
        try:
            return kina_hw.target_named(self.target_name)
        except kina_hw.TargetError as error:
            place = whole_file(self.program.sources[0].name)
            raise CompileError([Diagnostic("error", "K8010", str(error), place)]) from None

    def after(self, last: str) -> Any:
        """What the pass named `last` makes. No pass runs twice."""
        product: Any = self.program.module
        for step in PASSES:
            if step.name not in self._products:
                self._products[step.name] = self._run(step, product)
            product = self._products[step.name]
            if step.name == last:
                return product
        raise KeyError(last)

    def _run(self, step: Pass, given: object) -> object:
        try:
            return step.run(self, given)
        except CompileError:
            raise
        except kina_ad.StageError as error:
            raise CompileError(error.diagnostics) from None
        except Exception as error:
            raise CompileError([fault(error, step.doing, self.program.place_of(self.name))]) from error


@dataclass(frozen=True)
class Pass:
    name: str
    doing: str
    run: Callable[[Job, Any], object]


PASSES = (
    Pass(
        "stage",
        "running closures, structs and lists away",
        lambda job, module: kina_ad.stage(module, job.name, job.specialisation),
    ),
    Pass(
        "lower",
        "fusing, planning memory and tiling",
        lambda job, staged: kina_hw.lower(staged.module, job.target),
    ),
    Pass(
        "compile",
        "generating machine code",
        lambda job, tiled: jit.compile_object(tiled),
    ),
)
