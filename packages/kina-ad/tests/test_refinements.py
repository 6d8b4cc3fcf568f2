"""Layouts, formats and structures through staging, derivatives and batching."""

import numpy as np
import pytest
from ad_support import Program

from kina_types.core import kir, ops

RANDOM = np.random.default_rng(0)
MESH = {"M.data": 2, "M.model": 2}


def layouts(program):
    """Each layout that is staged, as the mesh axes of its splits and then of its partial sums."""
    placed = [each.op.layout for each in program.statements(ops.Placed) if each.op.layout]
    return [[" ".join(map(str, axes)) for axes in (*each.splits, each.partial)] for each in placed]


def givens(program):
    return [each for each in program.statements(ops.Annotation) if each.op.given]


def allowed(statement):
    return statement.communicates and sorted(map(str, statement.communicates.axes))


def test_only_the_entry_point_assumes_and_it_does_so_first():
    program = Program("""
        fn inner[N](a: f32[N, N] is csr and upper) { a * 2.0 }
        fn main[N](unused: f32[N] is coo, a: f32[N, N] is lower and csr) { inner(a) }""")
    statements = program.statements()
    assert givens(program) == statements[:3]
    assert [type(each.op) for each in statements[:4]] == [
        ops.Stored,
        ops.Stored,
        ops.Structured,
        ops.Structured,
    ]
    assert statements[3].span.text == "inner(a)"


def test_a_default_is_checked_and_not_assumed():
    text = "fn main[N](x: f32[N], a: f32[N, N] is lower = ones([N, N])) { a @ x }"
    assert givens(Program(text))
    omitted = Program(text, omitted=frozenset("a"))
    assert not givens(omitted)
    assert omitted.statements(ops.Structured)


def test_flat_core_keeps_its_assumptions_and_bounds_when_it_is_staged_again():
    first = Program("""
        fn main[M: Mesh(data), N](a: f32[N @ M.data, N] is csr) where N % M.data == 0 with Pure { a * a }""")
    again = Program(kir.write(first.module).removeprefix("(kir 1)"))
    assert len(givens(again)) == 2
    assert [allowed(each) for each in again.statements(ops.Map)] == [[]]


def test_every_item_of_a_list_and_every_axis_of_a_pack_is_laid_out():
    program = Program(
        """
        struct Dense[I, O] { weight: f32[I, O], bias: f32[O] }
        fn main[M: Mesh(model), *A, D, F, L](x: f32[*A, F @ M.model], ps: List[Dense[D, 2 * F @ M.model], L])
          where F % M.model == 0
        { x }""",
        ranks={"A": 2},
        sizes={"L": 2},
    )
    assert layouts(program) == [["", "", "M.model", ""], *[["", "M.model", ""]] * 2, *[["M.model", ""]] * 2]


def test_a_pattern_is_that_of_the_first_tensor_to_name_it():
    program = Program("""
        struct Graph[N, Z: Pattern] { edges: f32[N, N] is csr(Z), weights: f32[N, N] is csr(Z) }
        fn main[N, Z: Pattern](g: Graph[N, Z], b: f32[N, N] is csr(Z)) -> f32[N, N] is csr(Z) {
          g.weights * b
        }""")
    first, *others = program.statements(ops.Stored)
    assert [each.operands[1:] for each in others] == [first.results] * 3


def test_a_var_is_checked_at_each_assignment():
    program = Program("""
        fn main[N](a: f32[N, N] is lower) {
          var b: f32[N, N] is lower = a
          for i in 0..N { b = transpose(b) }
          sum(a)
        }""")
    assert "b = transpose(b)" in [each.span.text for each in program.statements(ops.Structured)]


BOUNDS = """
    fn quiet[N](x: f32[N]) with Pure { sin(x) }
    fn free[N](x: f32[N]) { exp(quiet(x)) }
    fn down[N](x: f32[N], n: i64) -> f32[N] { if n > 0 { down(tanh(x), n - 1) } else { x } }
    fn held[N](x: f32[N]) with Pure { down(x, 2) }
    fn main[M: Mesh(data, model), N](x: f32[N], xs: f32[3, N]) with Comm[M.data] { %s }
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("free(x)", {"sin": [[]], "exp": [["M.data"]]}),
        ("vmap(free)(xs)", {"sin": [[]], "exp": [["M.data"]]}),
        ("grad(fn(t) { sum(quiet(t) * quiet(t)) })(x)", {"sin": [[]], "cos": [["M.data"]]}),
        ("grad(fn(t) { sum(checkpoint(free)(t)) })(x)", {"sin": [[]], "cos": [["M.data"]]}),
        ("held(x) + down(x, 2)", {"tanh": [[], ["M.data"]]}),
    ],
)
def test_a_statement_has_the_tightest_bound_around_it(body, expected):
    statements = Program(BOUNDS % body).statements(ops.Map)
    for function, bounds in expected.items():
        assert [allowed(each) for each in statements if each.op.function == function] == bounds


def test_without_a_mesh_nothing_is_bounded_or_placed():
    program = Program("fn main[N](x: f32[N] is replicated) with Pure { reshard(sin(x)) }")
    assert [(type(each.op), each.communicates) for each in program.statements()] == [(ops.Map, None)]


def test_a_recursive_function_has_the_mesh_and_checks_its_parameters():
    program = Program("""
        fn main[M: Mesh(data), N](x: f32[N @ M.data], n: i64) -> f32[N @ M.data] where N % M.data == 0 {
          if n > 0 { main(x * 2.0, n - 1) } else { x }
        }""")
    assert len(givens(program)) == 1
    assert [function.mesh.generics for function in program.module.functions] == [("M.data",)] * 2
    assert program([1, 2], 3, **MESH) == [8, 16]


def test_the_gradient_of_a_recursion_on_a_mesh():
    program = Program("""
        fn power[M: Mesh(data), N](x: f32[N @ M.data], n: i64) -> f32[N] where N % M.data == 0 {
          if n > 1 { x * power(x, n - 1) } else { x }
        }
        fn main[M: Mesh(model, data), N](x: f32[N]) where N % M.data == 0 {
          grad(fn(t) { sum(power(t, 3)) })(x)
        }""")
    assert program([1, 2], **MESH) == [3, 12]


def test_the_cotangent_of_a_partial_sum_is_not_partial():
    program = Program("""
        fn main[M: Mesh(data, model), B](x: f32[B]) where B % M.data == 0 {
          grad(fn(t) { let y: f32[B @ M.data] is partial(M.model) = t * t; sum(y * y) })(x)
        }""")
    assert layouts(program) == [["M.data", "M.model"], ["M.data", ""]]
    assert program([1, 2], **MESH) == [4, 32]
    assert isinstance(program.statements()[-1].op, ops.Like)


def test_a_program_without_refinements_has_no_like():
    assert not Program("fn main[N](x: f32[N]) { grad(fn(t) { sum(t * t) })(x) }").statements(ops.Like)


A, W = RANDOM.standard_normal((2, 4, 4))
LARGEST = np.abs(A) >= np.sort(np.abs(A), 1)[:, 2:3]


@pytest.mark.parametrize(
    ("type_", "body", "a", "expected"),
    [
        ("", "keep(t, lower)", A, np.tril(W)),
        ("", "keep(t, banded(0, 1))", A, np.triu(np.tril(W, 1))),
        ("", "keep(t, nm(2, 4))", A, W * LARGEST),
        ("", "dense(sparse(t, csr))", np.tril(A), W),
        # A check is not a projection, and nor is a structure that is only inferred.
        ("", "{ let u: f64[N, N] is lower = t; u }", np.tril(A), W),
        ("is lower", "t", np.zeros((4, 4)), np.tril(W)),
        ("is nm(2, 4)", "t", A * LARGEST, W * LARGEST),
    ],
)
def test_gradients(type_, body, a, expected):
    function = f"fn(t) {{ sum(w * {body}) }}"
    reverse = Program(f"fn main[N](a: f64[N, N] {type_}, w: f64[N, N]) {{ grad({function})(a) }}")
    np.testing.assert_allclose(reverse(a, W), expected)
    if not type_:
        forward = Program(f"fn main[N](a: f64[N, N], w: f64[N, N]) {{ jvp({function}, a, w).1 }}")
        np.testing.assert_allclose(forward(a, W), np.sum(expected * W))


def test_a_second_derivative_by_a_structured_tensor():
    program = Program("""
        fn main[N](a: f64[N, N] is lower, w: f64[N, N]) {
          grad(fn(t: f64[N, N] is lower) { sum(w * grad(fn(u) { sum(exp(u)) })(t)) })(a)
        }""")
    np.testing.assert_allclose(program(np.tril(A), W), np.tril(W * np.exp(A)))


def test_a_var_keeps_its_declared_structure_for_gradients_in_a_loop():
    program = Program("""
        fn main[N, K](a: f64[N, N] is lower, w: f64[N, N]) {
          var b: f64[N, N] is lower = a
          for i in 0..K { b -= grad(fn(t) { sum(w * t) })(b) }
          b
        }""")
    np.testing.assert_allclose(program(np.tril(A), W, K=3), np.tril(A - 3 * W))


def test_a_pullback_that_is_passed_into_a_recursion():
    program = Program("""
        structure window[W](i, j) = j <= i and i < j + W
        fn repeat[N](f: fn(f64[N, N]) -> f64[N, N], x: f64[N, N], n: i64) -> f64[N, N] {
          if n > 0 { repeat(f, f(x), n - 1) } else { x }
        }
        fn main[N, K](a: f64[N, N], w: f64[N, N]) {
          repeat(vjp(fn(t) { keep(t, window(K)) * 2.0 }, a).1, w, 2)
        }""")
    np.testing.assert_allclose(program(A, W, K=2), 4 * np.triu(np.tril(W), -1))


def test_a_batch_of_structures_is_one_operation():
    program = Program("fn main[B, N](xs: f64[B, N, N]) { vmap(fn(x) { keep(x, upper) })(xs) }")
    assert not program.statements(ops.For)
    np.testing.assert_allclose(program([A, W]), np.triu([A, W]))


def test_a_structure_that_differs_between_examples():
    program = Program("""
        fn main[B, N](xs: f64[B, N, N], ws: i64[B]) {
          vmap(fn(x, w) { let k = as_index(w, N); keep(x, banded(k, 0)) })(xs, ws)
        }""")
    np.testing.assert_allclose(program([A, W], [0, 3]), [np.diag(np.diag(A)), np.tril(W)])


def test_gradients_of_each_example_by_a_shared_structured_tensor():
    program = Program("""
        fn main[B, N](a: f64[N, N] is lower, ws: f64[B, N, N]) {
          vmap(fn(w) { grad(fn(t) { sum(w * t) })(a) })(ws)
        }""")
    np.testing.assert_allclose(program(np.tril(A), [A, W]), np.tril([A, W]))


def test_examples_with_sparse_tensors_of_their_own_are_a_loop():
    program = Program("fn main[B, N](xs: f64[B, N, N]) { vmap(fn(x) { sum(sparse(x, csr)) })(xs) }")
    assert program.statements(ops.For)
    np.testing.assert_allclose(program([A, W]), [A.sum(), W.sum()])


@pytest.mark.parametrize(
    ("batch", "expected"),
    [("B, D @ M.data", [["", "M.data", ""], ["", "M.model", ""]]), ("B @ M.data, D", [["M.data", "", ""]])],
)
def test_the_layout_of_an_example_does_not_gather_the_batch(batch, expected):
    program = Program(f"""
        fn main[M: Mesh(data, model), B, D](xs: f32[{batch}])
          where B % M.data == 0, D % M.data == 0, D % M.model == 0
        {{
          vmap(fn(x: f32[D @ M.model]) {{ sin(x) }})(xs)
        }}""")
    assert layouts(program) == expected


def test_a_long_list_of_sharded_layers_under_a_bound_is_still_one_loop():
    layers = "; ".join(["y = tanh(y @ w) * sin(y)"] * 12)
    text = f"""
        fn main[M: Mesh(model), D, L](x: f32[D], ws: List[f32[D, D] %s, L])
          where D %% M.model == 0 with Comm[M.model] {{
          var y = x
          for w in ws {{ {layers} }}
          y
        }}"""
    assert Program(text % "is [_, M.model]", sizes={"L": 48}).statements(ops.For)
    assert not Program(text % "is csr", sizes={"L": 24}).statements(ops.For)


def test_handlers_pass_through_a_bound():
    program = Program("""
        effect Scale { fn scale() -> f32 }
        fn scaled[N](x: f32[N]) with Scale { x * scale() }
        fn main[M: Mesh(data), N](x: f32[N @ M.data]) where N % M.data == 0 {
          handle scaled(x) { scale() => resume(sum(x)) }
        }""")
    assert [allowed(each) for each in program.statements(ops.Reduce | ops.Map)] == [None, []]
    assert program([1, 2], **MESH) == [3, 6]
