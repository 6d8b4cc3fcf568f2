"""Every name that is in scope without an import."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache, partial

from kina_types.checker import elementwise, handlers, kernels, meshes, sparsity, transformations
from kina_types.checker.builtins import contract, join, lookup, make, output, rearrange, reduce
from kina_types.checker.scope import Scope
from kina_types.checker.terms import Builtin, Literal, Marker, Operand, Term, TypeName, scalar
from kina_types.core import ops
from kina_types.core.types import DType


def _elementwise(function: ops.Elementwise, scope: Scope, *operands: Operand) -> Term:
    return elementwise.apply(scope, function, operands, function)


@cache
def prelude() -> Mapping[str, Term]:
    unary: tuple[ops.Elementwise, ...] = (*elementwise.ON_FLOATS, "abs", "floor")
    binary: tuple[ops.Elementwise, ...] = ("maximum", "minimum")
    totals: tuple[ops.Reduction, ...] = ("sum", "prod", "max", "min", "any", "all")
    searches: tuple[ops.Reduction, ...] = ("argmax", "argmin")
    reducing = ("x", "axis", "keepdims")
    builtins = (
        Builtin("zeros", ("shape", "dtype"), partial(make.filled, 0), 1),
        Builtin("ones", ("shape", "dtype"), partial(make.filled, 1), 1),
        Builtin("full", ("shape", "v", "dtype"), make.full, 1, hinted=True),
        Builtin("zeros_like", ("x", "dtype"), make.zeros_like, 1),
        Builtin("iota", ("N", "dtype"), make.iota, 1),
        Builtin("tensor", ("values", "dtype"), make.tensor, 1, hinted=True),
        *(Builtin(name, ("x",), partial(_elementwise, name)) for name in unary),
        *(Builtin(name, ("a", "b"), partial(_elementwise, name)) for name in binary),
        Builtin("select", ("c", "a", "b"), elementwise.select),
        *(Builtin(name, reducing, partial(reduce.total, name), 2) for name in totals),
        *(Builtin(name, reducing, partial(reduce.search, name), 2) for name in searches),
        Builtin("mean", reducing, reduce.mean, 2),
        Builtin("cumsum", ("x", "axis"), reduce.cumsum, 1),
        Builtin("einsum", ("subscripts", "*operands"), contract.einsum),
        Builtin("reshape", ("x", "shape"), rearrange.reshape),
        Builtin("flatten", ("x", "start", "end"), rearrange.flatten, 2),
        Builtin("transpose", ("x", "perm"), rearrange.transpose, 1),
        Builtin("broadcast", ("x", "shape"), rearrange.broadcast),
        Builtin("concat", ("xs", "axis"), join.concat, 1),
        Builtin("stack", ("xs", "axis"), join.stack, 1),
        Builtin("pad", ("x", "pad_width", "constant_values", "axis"), join.pad, 2),
        Builtin("flip", ("x", "axis"), rearrange.flip, 1),
        Builtin("windows", ("x", "axis", "size", "stride"), rearrange.windows, 1),
        Builtin("take_along_axis", ("x", "indices", "axis"), lookup.take_along_axis, 1),
        Builtin("scatter_add", ("x", "indices", "updates", "axis"), lookup.scatter_add, 1),
        Builtin("sort", ("x", "axis", "descending"), lookup.sort, 2),
        Builtin("top_k", ("x", "k", "axis"), lookup.top_k, 1),
        Builtin("compress", ("x", "mask", "axis"), lookup.compress, 1),
        Builtin("as_index", ("i", "N"), lookup.as_index),
        Builtin("mma", ("a", "b", "acc"), kernels.mma, 1),
        Builtin("reshard", ("x",), meshes.reshard),
        Builtin("sparse", ("x", "format"), sparsity.sparse),
        Builtin("dense", ("x",), sparsity.dense),
        Builtin("keep", ("x", "structure"), sparsity.keep),
        Builtin("print", ("*values",), output.print_line),
        Builtin("resume", ("*v",), handlers.resume_elsewhere),
        *transformations.builtins(),
    )
    return {
        **{builtin.name: builtin for builtin in builtins},
        **{dtype.value: TypeName(scalar(dtype)) for dtype in DType},
        **{
            marker.value: marker
            for marker in (Marker.TENSOR, Marker.TILE, Marker.LIST, Marker.INDEX, Marker.WIDE, Marker.BATCHED)
        },
        "inf": Literal(math.inf),
    }
