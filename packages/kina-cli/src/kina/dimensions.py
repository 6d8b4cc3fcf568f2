"""Decides where each dimension of a call comes from: a size of an argument, a keyword or a default."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from kina_smt import Dim, isolate


def derive(
    names: Sequence[str],
    observations: Iterable[tuple[Dim, Dim]],
    given: Collection[str],
    defaults: Mapping[str, Dim],
) -> dict[str, Dim | None]:
    """For each name a formula in the names before it, or None if its keyword or default must supply it.

    An observation pairs a size as declared with the size found. A formula is only a candidate, so every
    observation must be checked afterwards.
    """
    found: dict[str, Dim | None] = {}
    equations = []
    wanted = set(names)
    for declared, size in observations:
        if declared.variable in wanted:
            found.setdefault(declared.variable, size)
        elif declared.variables & wanted:
            equations.append(declared - size)
    while unknown := [name for name in names if name not in found]:
        candidates = _candidates(equations, set(unknown))
        # A symbolic divisor may be zero, and then says nothing: `H * E` is 0 for any E when H is.
        choices: list[tuple[str, Dim | None]] = [
            *((name, formula) for name, formula, certain in candidates if certain),
            *((name, None) for name in unknown if name in given),
            *((name, formula) for name, formula, _ in candidates),
            *(
                (name, None)
                for name in unknown
                if name in defaults and defaults[name].variables <= found.keys()
            ),
            (unknown[0], None),
        ]
        found.update(choices[:1])
    return found


def _candidates(equations: list[Dim], unknown: set[str]) -> list[tuple[str, Dim, bool]]:
    """Each name that an equation gives, its formula, and whether that divides only by a constant."""
    candidates = []
    for equation in equations:
        if len(names := equation.variables & unknown) == 1:
            [name] = names
            if (formula := isolate(equation, name)) is not None:
                slope = equation.substitute({name: Dim.of(1)}) - equation.substitute({name: Dim.of(0)})
                candidates.append((name, formula, slope.constant is not None))
    return candidates
