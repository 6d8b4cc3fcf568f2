"""What inference finds: the format and pattern of results, what is never stored, and what is refused."""

from dataclasses import replace
from math import prod

import pytest

import kina_ad
import kina_sparse
import kina_types
from kina_syntax import Source
from kina_types.core import kir, ops
from kina_types.core.ir import Module
from kina_types.core.types import DType
from kina_types.core.verify import verify
from kina_types.core.walk import nested


def lowered(body, result=""):
    checked = kina_types.check(f"""import std.nn {{ gelu, relu, softmax }}
fn deep[N, D](a: f32[N, N], h: f32[N, D], n: i64) -> f32[N, D] {{
  if n == 0 {{ h }} else {{ tanh(a @ deep(a, h, n - 1)) }}
}}
fn f[N, D, Z: Pattern](
  a: f32[N, N] is csr(Z), same: f32[N, N] is csr(Z), b: f32[N, N] is csr, c: f32[N, N] is coo,
  h: f32[N, D], v: f32[N], n: i64,
) {result} where N >= 2 {{
{body}
}}""")
    assert checked.ok, [diagnostic.message for diagnostic in checked.diagnostics]
    found = kina_sparse.lower(kina_ad.stage(checked.module, "f", kina_ad.Specialisation()).module, DType.I32)
    assert [fault.message for fault in verify(found.module, flat=True)] == []
    return found


def largest(module):
    """The most elements that any tensor has, with a million rows and every other dimension 3."""
    types = [x.type for function in module.functions for each in nested(function.body) for x in each.results]
    sizes = [
        prod(x.evaluate({n: 10**6 if n == "N" else 3 for n in x.variables}) for x in t.dims) for t in types
    ]
    return max(sizes, default=0)


def through_layers(matrix):
    layers = "var y = h\n for i in 0..D { y = tanh(u @ y) }\n sum(y)"
    return f"grad(fn(t) {{ let u = {matrix}\n {layers} }})(a)"


KEEP_THE_PATTERN = [
    "a * (h @ transpose(h))",
    "a - 0.1 * same",
    "a * b",
    "a * b + same",
    "gelu(a) + relu(same) + sqrt(abs(a))",
    "exp(a) - 1",
    "a * exp(a - max(a, 1, keepdims=true))",
    "a / sum(a, 1, keepdims=true)",
    "v[:, None] * a * v[None, :]",
    "select(a != 0, exp(v[:, None] - v[None, :]), 0)",
    "a * (b @ c)",
    'einsum("ij,id,jd->ij", a, h, h)',
    "sum(tanh(a[:, :, None] * h[None, :, :]) @ (transpose(h) @ h), 2)",
    "grad(fn(t) { sum(sum(t[:, :, None] * h[None, :, :], 2) * b) })(a)",
    "grad(fn(t) { var w = t\n for i in 0..D { w = tanh(w) }\n sum(w @ h) })(a)",
    'einsum("ij,j->ij", a, v)',
    "transpose(transpose(a) * v)",
    "grad(fn(t) { sum(tanh(t @ h)) })(a)",
    "grad(fn(t) { sum(tanh(transpose(t) @ h)) + sum(t * t) + mean(t) })(a)",
    "grad(fn(t) { sum(tanh(t @ b @ c) @ h) })(a)",
    "grad(fn(t) { sum(max(t, 1)) })(a)",
    "grad(fn(t) { sum(sin(t[1:, :] @ h)) + sum(sin(concat([t, b], 0) @ h)) })(a)",
    "grad(fn(t) { sum(tanh(t[:, :, None] * h[None, :, :])) })(a)",
    "grad(fn(t) { var y = h\n for i in 0..D { y = tanh(t @ y) }\n sum(y) })(a)",
    *map(through_layers, ["transpose(t)", "t / sum(t, 1)[:, None]", "t + transpose(t)"]),
    "grad(fn(t) { sum(deep(t + transpose(t), h, n)) })(a)",
    "grad(fn(t) { sum(sin(t[argmax(h, 0)] @ h)) })(a)",
    "grad(fn(t) { if n > 0 { sum(sin(t @ h)) } else { sum(t) } })(a)",
    "grad(fn(t) { sum(deep(t, h, n)) })(a)",
    "grad(fn(t) { sum(checkpoint(fn() { tanh(t @ h) })()) })(a)",
    "grad(fn(s) { sum(grad(fn(t) { sum(tanh(t @ h)) })(s) ** 2) })(a)",
    "var w = a\n for i in 0..D { w = w - 0.1 * grad(fn(t) { sum(tanh(t @ h)) })(w) }\n w",
    "if n > 0 { a } else { 2 * same }",
]


@pytest.mark.parametrize("body", KEEP_THE_PATTERN)
def test_the_pattern_is_kept_and_nothing_is_square(body):
    found = lowered(body, "-> f32[N, N] is csr(Z)")
    assert found.results[0].pattern_of == 0
    assert largest(found.module) < 10**8


@pytest.mark.parametrize(
    "body",
    [
        "grad(fn(q) { sum(tanh(a * (q @ transpose(h))) @ h) })(h)",
        "grad(fn(q) { let u = a * (q @ transpose(h))\n var y = h\n for i in 0..D {y = u @ y}\n sum(y) })(h)",
        "grad(fn(u) { sum(sin((u[:, None] * (a + b)) @ c @ h)) })(v)",
        "grad(fn(q) { sum(deep(a, q, n)) })(h)",
        "grad(fn(q) { var y = q\n for i in 0..D { y = (a * exp(y @ transpose(y))) @ y }\n sum(y) })(h)",
        "var w = a\n let s = h @ transpose(h)\n for i in 0..D { w = relu(w @ b * s) }\n w @ h",
        "pad(a, [(1, 1), (0, 2)]) * 2",
        "vmap(fn(u) { sum(sin(a @ u)) })(transpose(h))",
        "jvp(fn(q) { (a * (q @ transpose(q))) @ q }, h, h)",
    ],
)
def test_dense_results_take_nothing_square(body):
    assert largest(lowered(body).module) < 10**8


@pytest.mark.parametrize(
    ("body", "format_"),
    [
        ("transpose(a)", "csc"),
        ("a @ b", "csr"),
        ("transpose(a) @ transpose(b)", "csc"),
        ("c @ c", "coo"),
        ("a + b", "csr"),
        ("a + c", "dcsr"),
        ("transpose(a) @ a", "csr"),
        ("zeros_like(a)", "csc"),
        ("var w = a\n while sum(w) < 9 { w += w @ b }\n w", "csr"),
        ("sparse(a, bsr(2, 2))", "bsr(2, 2)"),
    ],
)
def test_the_format_of_a_new_pattern(body, format_):
    (leaf,) = lowered(body, f"-> f32[N, N] is {format_}").results
    assert (leaf.format.name, leaf.pattern_of) == (format_, None)


@pytest.mark.parametrize(
    ("body", "result", "code", "place"),
    [
        ("exp(a)", "", "K5110", "exp(a)"),
        ("sum(2 * (a + 1))", "", "K5110", "(a + 1)"),
        ("cos(a) @ h", "", "K5110", "cos(a)"),
        ("b @ exp(a)", "", "K5110", "exp(a)"),
        ("a + v", "", "K5110", "a + v"),
        ("1 / a", "", "K5110", "1 / a"),
        ("a == 0", "", "K5110", "a == 0"),
        ("softmax(a)", "", "K5110", "softmax(a)"),
        ("argmax(a, 1)", "", "K5120", "argmax(a, 1)"),
        ("cumsum(a, 1)", "", "K5120", "cumsum(a, 1)"),
        ("transpose(a)", "-> f32[N, N] is csr", "K5130", ""),
        ("h @ transpose(h)", "-> f32[N, N] is csr", "K5130", ""),
        ("a + b", "-> f32[N, N] is csr(Z)", "K5140", ""),
        ("exp(a) * (h @ transpose(h))", "", "K5110", "exp(a)"),
        ("(exp(a) + (a + v)) * (h @ transpose(h))", "", "K5110", "exp(a)"),
        ("if n > 0 { a } else { dense(b) }", "", "K5160", "if n"),
        ("var w = a\n for i in 0..D { w = dense(w) }\n w", "", "K5150", "for i"),
        ("grad(fn(t) { var w = t\n for i in 0..D { w = w @ t }\n sum(w) })(a)", "", "K5150", "for i"),
        (through_layers("t @ t"), "", "K5180", "for i"),
        ("grad(fn(t) { var s = 0.0\n for i in 0..N { s += sum(t[i] @ h) }\n s })(a)", "", "K5180", "for i"),
    ],
)
def test_nothing_is_made_dense_or_converted_silently(body, result, code, place):
    with pytest.raises(kina_sparse.SparseError) as caught:
        lowered(body, result)
    (fault,) = caught.value.diagnostics
    assert (fault.code, fault.line >= 8, bool(fault.help)) == (code, True, True)
    assert fault.span.source.text[fault.span.start :].startswith(place)


def test_a_derivative_that_would_be_dense_may_be_asked_for():
    assert largest(lowered(through_layers("dense(t @ t)")).module) == 10**12


def test_loops_are_printed_but_never_read():
    text = kir.write(lowered("a @ h").module)
    assert "lanes" in text
    module, faults = kir.read(Source("f.kir", text))
    assert module is None
    assert "its positions are not checked" in faults[0].message


def test_the_verifier_checks_the_buffers_of_loops():
    (function,) = lowered("a @ v").module.functions
    statements = [
        replace(each, operands=each.operands[::-1]) if isinstance(each.op, ops.Loops) else each
        for each in function.body.statements
    ]
    broken = replace(function, body=replace(function.body, statements=tuple(statements)))
    assert ["T-Loops" in fault.title for fault in verify(Module((broken,)), flat=True)] == [True]
