"""The capabilities that a program can ask of a target, and how each is spelt."""

from __future__ import annotations

from collections.abc import Collection

from kina_smt import Dim
from kina_types.core import ops
from kina_types.core.display import spell
from kina_types.core.ir import Module
from kina_types.core.types import Capability, DType, ElementVariable
from kina_types.core.walk import nested

WIDTHS = (128, 256, 512)
NAMES = ("cpu", "gpu", "mma", "simd")
LISTING = "the capabilities are cpu, gpu, mma(an element type), simd(128), simd(256) and simd(512)"


def is_known(capability: Capability) -> bool:
    """W-Capability."""
    match capability.name, capability.arguments:
        case ("cpu" | "gpu", ()) | ("mma", (DType() | ElementVariable(),)):
            return True
        case "simd", (Dim() as bits,):
            return bits.constant in WIDTHS
    return False


def has(offered: Collection[str], capability: Capability) -> bool | None:
    """Whether a target that offers these has it. None if that depends on a generic element type."""
    if any(isinstance(each, ElementVariable) for each in capability.arguments):
        return None if any(each.startswith(f"{capability.name}(") for each in offered) else False
    return spell(capability) in offered


def mentions(module: Module, kind: type[ops.Has | ops.Needs]) -> bool:
    return any(
        isinstance(statement.op, kind)
        for function in module.functions
        for block in (function.body, *(default for _, default in function.defaults))
        for statement in nested(block)
    )
