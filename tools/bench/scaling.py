"""Measures how checking and compiling grow with the size of the source, in copies of GPT-2."""

import re
import time

from .cases import GPT2_SOURCE
from .comparison import Run
from .figures import Figure

NAME = "gpt2-scaling"

_COPIES = (1, 3, 10)
_MOST_GROWTH = 12.0


def copies(count: int) -> str:
    """GPT-2 that many times over under new names, and `main`, which calls each copy."""
    text = GPT2_SOURCE.read_text("utf-8")
    start = text.index("\nstruct ")
    names = "|".join(re.findall(r"^(?:fn|struct) (\w+)", text, re.MULTILINE))
    models = "".join(re.sub(rf"\b({names})\b", rf"\1_{copy}", text[start:]) for copy in range(count))
    weights = "".join(f"p{copy}: Gpt2_{copy}[V, C, D, 1], " for copy in range(count))
    total = " + ".join(f"forward_{copy}(p{copy}, tokens, H = H)" for copy in range(count))
    main = f"fn main[V, C, D, S, H]({weights}tokens: Index[V][S]) where S <= C, D % H == 0 {{ {total} }}"
    return f"{text[:start]}{models}\n{main}\n"


def _seconds(count: int) -> tuple[float, float]:
    from kina.checking import check
    from kina.pipeline import Job
    from kina.program import accept
    from kina_ad import Specialisation

    text, start = copies(count), time.perf_counter()
    program = accept(check(text))
    checked = time.perf_counter()
    Job(program, "main", Specialisation()).after("compile")
    return checked - start, time.perf_counter() - checked


def measure(run: Run) -> list[Figure]:
    _seconds(1)  # Imports are not counted.
    rounds = [[_seconds(count) for count in _COPIES] for _ in range(min(run.rounds, 3))]
    figures = []
    for phase, verb in enumerate(("check", "compile")):
        best = [min(each[phase] for each in samples) for samples in zip(*rounds, strict=True)]
        figures += [Figure(NAME, f"{verb}, {n} x", each, "s") for n, each in zip(_COPIES, best, strict=True)]
        figures.append(
            Figure(NAME, f"{verb}, {_COPIES[-1]} x over 1 x", best[-1] / best[0], "", _MOST_GROWTH)
        )
    return figures
