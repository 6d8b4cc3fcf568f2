"""Prints the figures of one or more runs as Markdown tables."""

import argparse
from collections.abc import Iterator, Sequence

from . import attention_memory, editing, reports, scaling, sharding, startup, verifying
from .cases import DECODING, GRADIENTS, KERNELS, MODELS, PEERS, ROUTING, SPARSE, SUITE, TRIVIAL_CALL, Case
from .figures import Figure, show
from .reports import Report

_TITLES = {"kina": "Kina", "numpy": "NumPy", "torch": "PyTorch", "jax": "JAX", "onnxruntime": "ONNX Runtime"}
_SMALL = [case.name for case in (*SUITE, TRIVIAL_CALL)]
_COMPILER = (startup.COMMAND_NAME, startup.CHECK_NAME, editing.NAME, startup.NAME, scaling.NAME)


def markdown(report: Report) -> str:
    """Each figure with a target is there, but for errors within their tolerance."""
    sections = {
        "The suite": [_times(report, SUITE, report.summary)],
        "Models": [_times(report, MODELS), _others(report, [case.name for case in MODELS])],
        "Decoding, for each token": [
            _times(report, DECODING),
            _others(report, [each.name for each in DECODING]),
        ],
        "Attention's memory": [_others(report, [attention_memory.NAME])],
        "The compiler": [_others(report, _COMPILER)],
        "Gradients": [_times(report, GRADIENTS), _others(report, [case.name for case in GRADIENTS])],
        "Sparsity": [_times(report, SPARSE), _others(report, [case.name for case in SPARSE])],
        "Routing": [_times(report, ROUTING), _others(report, [case.name for case in ROUTING])],
        "Sharding": [_others(report, [sharding.GPT2_NAME, sharding.SPEED_NAME, sharding.PLAN_NAME])],
        "Hand-written kernels": [_others(report, [case.name for case in KERNELS])],
        "Verification": [_others(report, [verifying.NAME])],
        "Other targets": [_others(report, _SMALL)],
        "Built libraries": [_libraries(report)],
        "Wrong results": [_rows([each for each in report.figures if each.role == "error" and each.missed])],
    }
    parts = [f"{report.title}."]
    for heading, tables in sections.items():
        if any(tables):
            parts += [f"### {heading}", *filter(None, tables)]
    return "\n\n".join(parts)


def _times(report: Report, cases: Sequence[Case], summary: Sequence[Figure] = ()) -> str:
    ratios = [report.ratios[case.name] for case in cases if case.name in report.ratios]
    times = {(each.case, each.name): show(each.value, "s") for each in report.figures if each.role == "time"}
    names = [name for name in ("kina", *PEERS) if any((ratio.case, name) in times for ratio in ratios)]
    floors = report.floors
    bounded = any(ratio.case in floors for ratio in ratios)
    rows = [
        [
            f"`{ratio.case}`",
            *(times.get((ratio.case, name), "") for name in names),
            f"{ratio.value:.2f}",
            *[f"{floors[ratio.case].value:.2f}" if ratio.case in floors else ""] * bounded,
            ratio.target,
        ]
        for ratio in ratios
    ]
    rows += [
        [each.name.capitalize(), *[""] * len(names), f"{each.value:.2f}", *[""] * bounded, each.target]
        for each in summary
    ]
    titles = [_TITLES.get(name, name) for name in names]
    return _table(["Case", *titles, "Over the fastest", *["Floor"] * bounded, "Target"], rows)


def _others(report: Report, cases: Sequence[str]) -> str:
    def wanted(figure: Figure) -> bool:
        if figure.case in _SMALL and figure.limit is None:
            return False
        return figure.role == "other" or (figure.role == "time" and figure.limit is not None)

    return _rows([figure for figure in report.figures if figure.case in cases and wanted(figure)])


def _libraries(report: Report) -> str:
    def rows() -> Iterator[list[str]]:
        for case, figures in reports.by_case(
            each for each in report.figures if each.role == "library"
        ).items():
            yield [
                f"`{case}`",
                *(cell for each in figures for cell in (show(each.value, each.unit), each.target)),
            ]

    return _table(["Case", "Over the JIT", "Target", "`kina build`", "Target"], list(rows()))


def _rows(figures: Sequence[Figure]) -> str:
    rows = [
        [f"`{case}`" if figure is own[0] else "", figure.name, show(figure.value, figure.unit), figure.target]
        for case, own in reports.by_case(figures).items()
        for figure in own
    ]
    return _table(["Case", "Figure", "Measured", "Target"], rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    rule = ["---" if title in ("Case", "Figure", "Target") else "---:" for title in header]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.tables", description=__doc__)
    parser.add_argument("reports", nargs="+", type=reports.read, metavar="FILE", help="what --json wrote")
    print(*map(markdown, reports.merged(parser.parse_args().reports)), sep="\n\n")


if __name__ == "__main__":
    main()
