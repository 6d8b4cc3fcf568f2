"""Values for the symbols, drawn at random. A goal that one of them breaks is not worth asking Z3 about."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from random import Random

from kina_hw.bounds.symbols import Path, Symbol, Symbols
from kina_smt import Dim

_COUNT = 96
# Sizes are drawn below one of these, so that some reach every tail and some fill every block.
_SCALES = (3, 8, 20, 70, 300, 1500, 9000)


class _Impossible(Exception):
    """The values so far leave a symbol none, as in a loop that is empty."""


class Sample(dict[str, int]):
    """Each value is drawn when it is first asked for, and meets its symbol's facts."""

    def __init__(self, symbols: Symbols, number: int) -> None:
        self._symbols, self._random = symbols, Random(number)
        self._scales = _SCALES[: 1 + number * (len(_SCALES) + 2) // _COUNT]
        self._impossible: set[str] = set()

    def __missing__(self, name: str) -> int:
        if name in self._impossible:
            raise _Impossible
        symbol = self._symbols[name]
        self._impossible.add(name)
        value = self[name] = self._draw(symbol)
        try:
            if symbol.least <= value <= symbol.most and all(fact.evaluate(self) for fact in symbol.facts):
                return value
        except _Impossible:
            pass
        del self[name]
        raise _Impossible

    def values_of(self, shown: Sequence[Dim]) -> list[int] | None:
        with suppress(_Impossible):
            return [each.evaluate(self) for each in shown]
        return None

    def _draw(self, symbol: Symbol) -> int:
        for value in (symbol.equals, symbol.likely):
            if value is not None:
                return value.evaluate(self)
        if symbol.choice:
            condition, chosen, other = symbol.choice
            return (chosen if condition.evaluate(self) else other).evaluate(self)
        if symbol.quotient:
            left, right = (side.evaluate(self) for side in symbol.quotient)
            return left // max(right, 1)
        if symbol.lowers and symbol.uppers:
            ends = symbol.lowers[0].evaluate(self), symbol.uppers[0].evaluate(self)
            return ends[self._random.random() < 0.7]
        scale = self._random.choice(self._scales)
        least = int(max(symbol.least, -scale))
        if symbol.is_lane:
            return self._random.choice((least, int(symbol.most)))
        return self._random.randint(least, int(min(symbol.most, max(least, 0) + scale)))


class Samples:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._all = [Sample(symbols, number) for number in range(_COUNT)]
        self._on: dict[Path, list[Sample]] = {}

    def breaking(self, goal: Dim, path: Path) -> Sample | None:
        """One that follows the path, and makes the goal negative. Smaller sizes come first."""
        if self._symbols.interval(goal)[0] >= 0:
            return None
        for sample in self._following(path):
            with suppress(_Impossible):
                if goal.evaluate(sample) < 0:
                    return sample
        return None

    def _following(self, path: Path) -> list[Sample]:
        waiting = list(takewhile(lambda node: node not in self._on, path))
        for node in waiting[::-1]:
            self._on[node] = []
            for sample in self._on[node.parent] if node.parent else self._all:
                with suppress(_Impossible):
                    if node.fact.evaluate(sample):
                        self._on[node].append(sample)
        return self._on[path]
