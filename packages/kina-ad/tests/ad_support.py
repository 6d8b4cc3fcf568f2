"""Stages programs for tests, verifying them before and after."""

import numpy as np
import pytest

from kina_ad import Specialisation, StageError, stage
from kina_syntax import Source
from kina_types import check
from kina_types.core import kir
from kina_types.core.verify import verify
from kina_types.core.walk import nested
from kina_types.interpreter import interpret


def sound(module, flat=False):
    """The module, once it has been written, read back and verified."""
    text = kir.write(module)
    again, diagnostics = kir.read(Source("test.kir", text))
    diagnostics = diagnostics or verify(again, flat=flat)
    assert not diagnostics, "\n".join([text, *map(str, diagnostics)])
    assert kir.write(again) == text
    return module


def typed(text):
    """Typed core from Kina or from `.kir`."""
    if text.lstrip().startswith("("):
        module, diagnostics = kir.read(Source("test.kir", f"(kir 1) {text}"))
    else:
        checked = check(text)
        module, diagnostics = checked.module, checked.diagnostics
    assert module, "\n".join(map(str, diagnostics))
    return sound(module)


class Program:
    """The function `main` of a text, staged."""

    def __init__(self, text, **choices):
        self.staged = stage(typed(text), "main", Specialisation(**choices))
        self.module = sound(self.staged.module, flat=True)

    def __call__(self, *arguments, **dims):
        """Runs it on lists or arrays. Dimensions that are the extent of an argument are found."""
        arrays = []
        for parameter, argument in zip(self.module.functions[0].body.parameters, arguments, strict=True):
            dtype = {"f32": np.float32, "f64": np.float64, "i64": np.int64, "bool": bool}[
                str(parameter.type.dtype)
            ]
            arrays.append(np.array(argument, dtype))
            for extent, size in zip(parameter.type.dims, arrays[-1].shape, strict=True):
                dims.setdefault(extent.variable or "", size)
        results = [result.tolist() for result in interpret(self.module, dims, arrays)]
        return results[0] if len(results) == 1 else tuple(results)

    def statements(self, kind=object):
        every = (statement for function in self.module.functions for statement in nested(function.body))
        return [statement for statement in every if isinstance(statement.op, kind)]


def refusal(text, **choices):
    module = typed(text)
    with pytest.raises(StageError) as raised:
        stage(module, "main", Specialisation(**choices))
    (diagnostic,) = raised.value.diagnostics
    return diagnostic
