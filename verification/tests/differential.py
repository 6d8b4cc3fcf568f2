"""Gives one module to the compiler's verifier and interpreter and to Lean's, and says how they differ."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from core_forms import show
from lean_support import ask

from kina_ad import stage
from kina_syntax import Source
from kina_types.core import kir, ops
from kina_types.core.ir import Module
from kina_types.core.types import Index
from kina_types.core.verify import verify
from kina_types.core.walk import nested
from kina_types.interpreter import Failure, interpret

INTEGERS = {"bool": np.bool_, "u8": np.uint8, "i8": np.int8, "i32": np.int32, "i64": np.int64}


def read(functions):
    """The module of these forms, or None if they break the grammar."""
    return kir.read(Source("test.kir", "".join(map(show, [["kir", 1], *functions]))))[0]


def _data(random, type_, sizes):
    """Small values, and now and then one at an end of the range. None if the type has no integer value."""
    shape = [dim.evaluate(sizes) for dim in type_.dims]
    if str(type_.dtype) not in INTEGERS or min(shape, default=0) < 0:
        return None
    dtype = INTEGERS[str(type_.dtype)]
    if isinstance(type_.element, Index):
        choices = range(type_.element.bound.evaluate(sizes))
    elif dtype is np.bool_:
        choices = (0, 1)
    else:
        limits = np.iinfo(dtype)
        choices = (*range(max(-3, limits.min), 6), limits.min, limits.max)
    number = int(np.prod(shape))
    if number and not choices:
        return None
    return np.array([random.choice(choices) for _ in range(number)], dtype).reshape(shape)


@dataclass
class Case:
    """A module whose first function is called at `sizes`. `operands` is None unless all are integers."""

    module: Module
    sizes: dict[str, int]
    operands: list | None

    @classmethod
    def of(cls, random, module, sizes):
        operands = [_data(random, x.type, sizes) for x in module.functions[0].body.parameters]
        return cls(module, sizes, None if any(x is None for x in operands) else operands)

    @cached_property
    def text(self):
        return kir.write(self.module)

    @cached_property
    def operations(self):
        return {type(each.op) for function in self.module.functions for each in nested(function.body)}

    def request(self):
        entry = self.module.functions[0]
        clauses = [["at", json.dumps(entry.name), *(self.sizes[each.name] for each in entry.generics)]]
        if self.operands is not None:
            clauses.append(["operands", *([int(v) for v in x.flat] for x in self.operands)])
        return f"({' '.join(map(show, clauses))} {self.text})"

    def verdict(self):
        return "rejected" if verify(self.module) else "accepted"

    def outcome(self):
        """What the interpreter gives, in the form of Lean's answer."""
        module = self.module
        if not all(issubclass(op, ops.FlatOp) for op in self.operations):
            module = stage(module, module.functions[0].name).module
        try:
            results = interpret(module, self.sizes, self.operands)
        except Failure as failure:
            return {"outcome": "failed" if failure.code in ("K7110", "K7120") else failure.code}
        shown = [{"shape": list(x.shape), "data": [int(v) for v in x.flat]} for x in results]
        return {"outcome": "finished", "results": shown}

    def difference(self, answer):
        """How Python departs from Lean's answer, if it does."""
        found = {"verdict": self.verdict()}
        if found["verdict"] == answer["verdict"] == "accepted" and was_run(answer):
            found |= self.outcome()
        if found.items() <= answer.items():
            return None
        return f"Python: {found}\nLean: {answer}\n{self.request()}"


def was_run(answer):
    return answer.get("outcome") in ("finished", "failed", "stuck")


def answers(cases):
    return [json.loads(line) for line in ask("core", [case.request() for case in cases])]
