"""Whatever the verifier accepts, once staged, runs without a wrong shape or a position out of bounds."""

import random
import re

import numpy as np
from ad_support import sound, typed

from kina_ad import StageError, stage
from kina_smt import Solver
from kina_syntax import Source
from kina_types.core import kir
from kina_types.core.types import Index
from kina_types.core.verify import verify
from kina_types.interpreter import Failure, interpret

PROGRAMS = [
    """fn main[N, M](x: f32[N, M], at: Index[N][M]) where N >= 2, M >= 1 {
      let y = concat([x[1:], x[:1]], axis = 0) + flip(x, axis = 1)
      (y[at] @ transpose(x), argmax(y, axis = 1),
       sum(windows(y, 0, 2, 1), axis = 0), scatter_add(x, at, x[at]))
    }""",
    """fn main[N, M](x: f32[N], y: f32[M]) {
      var out = x
      for i in 1..N { if i < M { out[i] = out[i - 1] + y[i] } }
      let kept: f32[?K] = compress(out, x > 0)
      if K >= 1 { kept[argmax(kept)] } else { x[as_index(M, N)] }
    }""",
    """fn halve[N](x: f32[N], f: fn(f32) -> f32) -> f32 {
      if N >= 2 { f(x[N // 2]) + halve(x[:N // 2], f) } else { 0.0 }
    }
    fn main[N, M](x: f32[N], y: f32[M]) where M >= 1 {
      var items = [y, y + 1]
      items[N % 2] = y * 2
      halve(x, fn(t) { t * items[0][M - 1] })
    }""",
]


def edited(rng, text):
    """The text with one number, dimension, comparison or value changed to another."""
    kinds = {
        r"(?<=[( ])(-?\d+|[NMKi])(?=[) \n])": ["0", "1", "2", "-1", "N", "M", "K", "i", "(+ N 1)", "(- M 1)"],
        r"(?<=\()(<=?|>=?|==)(?= )": ["<", "<=", ">", ">=", "==", "!="],
        r"(?<= )#\d+": re.findall(r"#\d+", text),
    }
    place, options = rng.choice([(found, kinds[kind]) for kind in kinds for found in re.finditer(kind, text)])
    return text[: place.start()] + rng.choice(options) + text[place.end() :]


def run_everywhere(module, numbers):
    """Runs the entry point on all small sizes that it accepts, and counts the runs that end."""
    entry, ended = module.functions[0], 0
    for sizes in np.ndindex(*[4] * len(entry.generics)):
        dims = dict(zip((generic.name for generic in entry.generics), sizes, strict=True))
        if not all(fact.evaluate(dims) for fact in entry.facts):
            continue
        arrays = []
        for parameter in entry.body.parameters:
            element, shape = parameter.type.element, [extent.evaluate(dims) for extent in parameter.type.dims]
            if isinstance(element, Index):
                arrays.append(numbers.integers(0, max(1, element.bound.evaluate(dims)), shape))
            else:
                arrays.append(np.array(numbers.normal(size=shape), np.float32))
        try:
            interpret(module, dims, arrays)
            ended += 1
        except Failure:
            pass
    return ended


def test_edits_that_verify_are_safe(monkeypatch):
    monkeypatch.setattr("kina_types.interpreter.control.MAX_CALL_DEPTH", 20)
    rng, numbers, solver = random.Random(0), np.random.default_rng(0), Solver()
    accepted = runs = 0
    for program in PROGRAMS:
        text = kir.write(typed(program))
        for _ in range(120):
            changed = edited(rng, text)
            module, _ = kir.read(Source("edited.kir", changed))
            if changed != text and module and not verify(module, solver):
                try:
                    flat = stage(module, "main").module
                except StageError:
                    continue
                accepted += 1
                runs += run_everywhere(sound(flat, flat=True), numbers)
                text = changed
    assert accepted >= 10
    assert runs >= 50
