"""Types that a block can give even when it is left early, and the way back from them.

Such a block must still give something, though nothing will look at it. Zeros do, except that no number is an
`Index[0]` and no size meets every promise. So the block gives i64 and promises nothing, and the code that
runs only if it was not left checks again what was proved.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from kina_ad import errors
from kina_ad.machine import Computation
from kina_ad.residual import Perform
from kina_ad.values import Signature, Static, combine
from kina_smt import And, Fact
from kina_syntax import Span
from kina_types.core import ops
from kina_types.core.display import show
from kina_types.core.facts import natural
from kina_types.core.ir import Statement, Value
from kina_types.core.substitute import Substitution, components
from kina_types.core.types import DType, Element, FunctionType, Index, TensorType, Type

if TYPE_CHECKING:
    from kina_ad.regions import Context, Region


class _Relaxing(Substitution):
    def element(self, element: Element) -> Element:
        return DType.I64 if isinstance(element, Index) else element

    def type(self, type_: Type) -> Type:
        return type_ if isinstance(type_, FunctionType) else super().type(type_)


relax = _Relaxing({}).type


def relax_signature(context: Context, signature: Signature, region: Region | None = None) -> Signature:
    types = tuple(map(relax, signature.types))
    if signature.promises:
        for tensor in (part for type_ in types for part in components(type_) if isinstance(part, TensorType)):
            found = (extent for extent in tensor.dims if not extent.variables.isdisjoint(signature.binds))
            if not context.proves(
                *(fact for extent in found for fact in natural(extent)), region=region or context.region
            ):
                raise errors.unsized_exit(re.sub(r"'\d+", "", show(tensor, signature.binds)))
    return Signature(types, signature.binds)


def restate(context: Context, facts: Iterable[Fact], span: Span | None) -> Computation[None]:
    """Makes facts known that typed core proved and flat core has lost sight of. The check cannot fail."""
    lost = tuple(fact for fact in facts if not context.evident(fact))
    if lost:
        yield Perform(Statement(ops.Require(And(lost), str(And(lost))), (), (), span))
        context.region.learn(lost)


def restore(value: Static, type_: Type, span: Span | None) -> Computation[Static]:
    """A value of the relaxed type as one of the type itself, which it is known to be."""
    checks = []

    def leaf(expected: Type, given: Static) -> Static:
        match expected, given:
            case TensorType(element=Index()), Value(name, TensorType(element=DType())):
                checks.append(Statement(ops.AsIndex(), (given,), (Value(name, expected),), span))
                return checks[-1].results[0]
        return given

    restored = combine(type_, [value], leaf)
    for check in checks:
        yield Perform(check)
    return restored
