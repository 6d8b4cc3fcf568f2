"""What to suggest for a misspelt name, or for a habit from Python, NumPy, PyTorch or JAX."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MODULES = ("np", "numpy", "jnp", "jax", "torch", "F", "nn", "math", "lax")

# What other libraries call the parameters of builtins.
_KEYWORDS = {"dim": "axis", "dims": "axis", "axes": "perm", "keepdim": "keepdims"}
# The functions of std.nn that take an axis elsewhere.
_LAST_AXIS = ("softmax", "log_softmax", "logsumexp")

NAMES = {
    "True": "write `true`",
    "False": "write `false`",
    "where": "write `select(condition, a, b)`",
    "arange": "write `iota(N)`",
    "range": "write `0..N`",
    "len": "write `x.shape[0]`, or name the length in the type",
    "concatenate": "write `concat`",
    "matmul": "write `a @ b`",
    "float": "write `f32`",
    "int": "write `i64`",
    "break": "Kina has no `break`: write a `while` whose condition ends the loop",
    "continue": "Kina has no `continue`: put the rest of the body under an `if`",
    "ones_like": "write `ones(x.shape, x.dtype)`",
    **dict.fromkeys(("clip", "clamp"), "write `minimum(maximum(x, low), high)`"),
    **dict.fromkeys(("split", "chunk"), "slice it, as in `(x[:, :H], x[:, H:])`"),
    **dict.fromkeys(("repeat", "tile"), "`broadcast` along a new axis, and `reshape`"),
    "roll": "write `x[(iota(N) - shift) % N]`",
    "squeeze": "index the axis with 0, as in `x[:, 0]`",
    "sign": "write `select(x > 0, 1.0, select(x < 0, -1.0, 0.0))`",
    "ceil": "write `-floor(-x)`",
    "round": "`floor(x + 0.5)` rounds, with halves going up",
    "square": "write `x ** 2`",
    "tan": "write `sin(x) / cos(x)`",
    **{f"log{base}": f"write `log(x) / log({base})`" for base in (2, 10)},
    "isnan": "write `x != x`",
    "pi": "declare `const pi = 3.141592653589793`",
    "var": "the variance is `mean((x - mean(x)) ** 2)`",
    "std": "write `sqrt(mean((x - mean(x)) ** 2))`",
    "norm": "write `sqrt(sum(x * x))`",
    "outer": "write `a[:, None] * b[None]`",
    "eye": "write `f32(iota(N)[:, None] == iota(N)[None])`",
    "one_hot": "write `f32(labels[:, None] == iota(C)[None])`",
    "linspace": "write `start + (stop - start) * f32(iota(N)) / (N - 1)`",
    "tril": "write `keep(x, lower)`",
    "triu": "write `keep(x, upper)`",
    "leaky_relu": "write `select(x > 0, x, 0.01 * x)`",
    "softplus": "write `logsumexp(stack([zeros_like(x), x], axis = -1))`, from std.nn",
    "randn": "add `import std.random { normal }`, and write `normal([N])`",
    "rand": "add `import std.random { uniform }`, and write `uniform([N])`",
    "argsort": "`top_k(x, N)` gives the positions, largest first",
    "cat": "write `concat`",
    "dot": "write `a @ b`",
    "pow": "write `a ** b`",
    "permute": "write `transpose(x, [1, 0, 2])`",
    "pass": "leave the block empty: `{ }`",
    "self": "Kina has no methods: pass a struct as a parameter",
    "enumerate": "count with `for i in 0..N`, and index with `i`",
    "zip": "count with `for i in 0..N`, and index each with `i`",
    **dict.fromkeys(("unsqueeze", "expand_dims"), "index with `None`, as in `x[:, None]`"),
    **{f"float{bits}": f"write `f{bits}`" for bits in (16, 32, 64)},
    **{f"int{bits}": f"write `i{bits}`" for bits in (8, 32, 64)},
    "bfloat16": "write `bf16`",
    "uint8": "write `u8`",
    "double": "write `f64`",
}

# The text of the tensor goes in the braces.
METHODS = {
    "masked": "it takes subscripts, as in `{}.masked[i : i + 64]`",
    "T": "write `transpose({})`",
    "size": "multiply the sizes in `{}.shape`",
    **dict.fromkeys(("astype", "to", "float"), "write `f32({})`"),
    **dict.fromkeys(("reshape", "view"), "write `reshape({}, [...])`"),
    "mT": "write `transpose({})`",
    "permute": "write `transpose({}, [...])`",
    "unsqueeze": "index with `None`, as in `{}[:, None]`",
    "squeeze": "index the axis with 0, as in `{}[:, 0]`",
    "detach": "write `stop_gradient({})`",
    "backward": "write `grad(f)(x)`, where `f` computes this from `x`",
    **dict.fromkeys(("item", "contiguous", "clone", "copy"), "`{}` alone will do: values never alias"),
}


def suggestion(name: str, candidates: Iterable[str]) -> str | None:
    """A help line for a misspelt name."""
    close = get_close_matches(name, list(candidates), n=1, cutoff=0.7)
    return f"did you mean `{close[0]}`?" if close else None


def for_keyword(callee: str, name: str, known: Sequence[str]) -> str | None:
    """A help line for a keyword that is none of those that the callee knows."""
    meant = _KEYWORDS.get(name, name)
    if meant == "axis" and callee in _LAST_AXIS and meant not in known:
        return "it works on the last axis: `transpose` another one there, and back"
    listing = f"it has {', '.join(known)}" if known else None
    return suggestion(meant if meant in known else name, known) or listing
