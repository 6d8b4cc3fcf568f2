"""The figures of a run as a JSON file, and those that sum up the suite."""

import argparse
import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from .cases import SUITE, SUITE_MEAN_RATIO, SUITE_WORST_RATIO
from .figures import Figure

_VERSION = 2


@dataclass(frozen=True)
class Report:
    machine: str
    avx2: bool
    figures: tuple[Figure, ...] = ()

    def updated(self, figures: Iterable[Figure]) -> "Report":
        """These figures replace all those of their cases, and the cases keep their order."""
        cases = by_case(self.figures) | by_case(figures)
        return replace(self, figures=tuple(figure for each in cases.values() for figure in each))

    def write(self, path: Path) -> None:
        """All at once, so that an interrupted run leaves a whole file."""
        draft = path.with_name(path.name + ".part")
        draft.write_text(json.dumps({"version": _VERSION, **asdict(self)}, indent=1) + "\n")
        draft.replace(path)

    @property
    def title(self) -> str:
        return self.machine + "; restricted to AVX2" * self.avx2

    @property
    def ratios(self) -> dict[str, Figure]:
        return {figure.case: figure for figure in self.figures if figure.role == "ratio"}

    @property
    def floors(self) -> dict[str, Figure]:
        return {figure.case: figure for figure in self.figures if figure.role == "floor"}

    @property
    def summary(self) -> list[Figure]:
        """Nothing, unless the whole suite was run."""
        if any(case.name not in self.ratios for case in SUITE):
            return []
        ratios = [self.ratios[case.name] for case in SUITE]
        mean = statistics.geometric_mean(figure.value for figure in ratios)
        worst = max(ratios, key=lambda figure: figure.value)
        floor = statistics.geometric_mean(self.floors.get(figure.case, figure).value for figure in ratios)
        return [
            Figure("suite", "geometric mean", mean, "", SUITE_MEAN_RATIO),
            Figure("suite", "mean with every product at the peak", floor),
            Figure("suite", "worst case", worst.value, "", SUITE_WORST_RATIO, worst.case),
        ]


def by_case(figures: Iterable[Figure]) -> dict[str, list[Figure]]:
    cases: dict[str, list[Figure]] = {}
    for figure in figures:
        cases.setdefault(figure.case, []).append(figure)
    return cases


def merged(reports: Iterable[Report]) -> list[Report]:
    """One report for each machine and instruction set. A later one's cases replace an earlier one's."""
    found: dict[tuple[str, bool], Report] = {}
    for report in reports:
        key = (report.machine, report.avx2)
        found[key] = found.get(key, report).updated(report.figures)
    return list(found.values())


def read(path: str) -> Report:
    """The type of a command-line argument."""
    try:
        fields = json.loads(Path(path).read_text())
        if fields["version"] == _VERSION:
            figures = tuple(Figure(**each) for each in fields["figures"])
            return Report(fields["machine"], fields["avx2"], figures)
        problem = f"is of version {fields['version']}, and only version {_VERSION} can be read"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except (ValueError, KeyError, TypeError):
        problem = "was not written by `python -m tools.bench --json`"
    raise argparse.ArgumentTypeError(f"{path} {problem}")
