"""Draws Kina's time over the fastest peer's, case by case, as an SVG."""

import argparse
import math
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from . import reports
from .cases import DECODING, GRADIENTS, MODELS, SUITE
from .figures import Figure
from .reports import Report

# There is no background, so each colour is a middle tone that reads on white and on black.
_INK = "#747d88"
_COLOURS = ("#3b82f6", "#d97706", "#16a34a", "#c026d3")
_WIDTH, _LEFT, _RIGHT, _TOP = 710, 190, 170, 56
_BAR, _GAP = 12, 8
# A longer bar is cut short, so that it does not squeeze all the others.
_LONGEST = 2.0
_ROWS = ("suite", *(case.name for case in (*SUITE, *MODELS, *DECODING, *GRADIENTS)))


def draw(runs: Sequence[Report]) -> str:
    ratios = [_ratios(run) for run in runs]
    cases = [case for case in _ROWS if any(case in each for each in ratios)]
    greatest = max(figure.value for each in ratios for figure in each.values())
    extent = min(max(math.ceil(4 * greatest) / 4, 1.25), _LONGEST)

    def x(ratio: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * min(ratio, extent) / extent, 1)

    marks, y = [], _TOP
    for case in cases:
        bars = [(each[case], colour) for each, colour in zip(ratios, _COLOURS, strict=False) if case in each]
        height = _BAR * len(bars)
        weight = ' font-weight="bold"' * (case == "suite")
        label = "suite, geometric mean" if case == "suite" else case
        marks.append(_text(_LEFT - 8, y + height / 2 + 4, label, f' text-anchor="end"{weight}'))
        for figure, colour in bars:
            peer = f" of {figure.name.split()[-1]}" * (figure.role == "ratio")
            marks.append(_box(_LEFT, y, x(figure.value) - _LEFT, _BAR - 1, colour))
            marks.append(
                _text(x(extent) + 10, y + 10, f"{figure.value:.2f}{peer}", f' font-size="11" fill="{colour}"')
            )
            y += _BAR
        if (limit := bars[0][0].limit) is not None:
            marks.append(_box(x(limit) - 1, y - height - 3, 2, height + 5, _INK))
        y += _GAP
    grid = []
    for tick in (quarter / 4 for quarter in range(int(4 * extent) + 1)):
        line = _box(x(tick) - 0.5, _TOP - 6, 1, y - _TOP + 6, _INK)
        grid += [line if tick == 1 else f'<g opacity="0.25">{line}</g>']
        grid += [_text(x(tick), y + 14, f"{tick:g}", ' text-anchor="middle"')]
    title = "Kina's time over the fastest peer's (shorter is faster)"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" viewBox="0 0 {_WIDTH} {y + 24}"',
            f'  role="img" font-family="system-ui, sans-serif" font-size="12" fill="{_INK}">',
            f"<title>{title}</title>",
            _text(_LEFT, 16, title, ' font-size="13" font-weight="bold"'),
            *_legend(runs),
            *grid,
            *marks,
            "</svg>\n",
        ]
    )


def _ratios(run: Report) -> dict[str, Figure]:
    """With the suite's mean, if the whole suite was run."""
    figures = [*run.summary[:1], *run.ratios.values()]
    return {figure.case: figure for figure in figures if figure.case in _ROWS}


def _legend(runs: Sequence[Report]) -> Iterator[str]:
    keys = [(2, _INK, "target")]
    for run, colour in zip(runs, _COLOURS, strict=False):
        keys.append((10, colour, "restricted to AVX2" if run.avx2 else run.machine.partition(",")[0]))
    x = _LEFT
    for width, colour, label in keys:
        yield _box(x, 28, width, 10, colour)
        yield _text(x + width + 5, 37, label)
        x += width + 20 + 7 * len(label)


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{attributes}>{escape(words, quote=False)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{colour}"/>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.chart", description=__doc__)
    parser.add_argument("reports", nargs="+", type=reports.read, metavar="FILE", help="what --json wrote")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="SVG", help="the file to write")
    options = parser.parse_args()
    runs = [run for run in reports.merged(options.reports) if _ratios(run)]
    if not 1 <= len(runs) <= len(_COLOURS):
        parser.error(
            f"a chart compares 1 to {len(_COLOURS)} runs with peers, and these files hold {len(runs)}"
        )
    try:
        options.output.write_text(draw(runs))
    except OSError as error:
        parser.error(f"cannot write {options.output}: {error.strerror}")


if __name__ == "__main__":
    main()
