"""Entry points, generics, structures and the clean-up pass."""

import numpy as np
import pytest
from ad_support import Program, refusal, typed

from kina_ad import StageError, stage, static_dimensions
from kina_smt import Dim
from kina_syntax import Source
from kina_types.core import kir, ops
from kina_types.core.display import show
from kina_types.core.types import DType, TensorType, TupleType
from kina_types.interpreter import Failure, interpret

PACKED = """(fn main (generics (A Pack) (B Pack) N) (where (>= N 2))
    (parameters (x (f64 (pack A) N (pack B))) (at ((index N) (pack A) 2 (pack B))))
    (results (f64 (pack B) (- N 1) 2 (pack A)) (f64 N) (f64 (pack A) N (pack B)) (i64 (pack A) (pack B))
             (f64 (pack B) (pack A)) (i64))
    (let ((sums (f64 (pack A) N (pack B)))) (cumulate 1 x))
    (let ((pairs (f64 (pack A) (- N 1) (pack B) 2))) (windows 1 1 sums))
    (let ((turned (f64 (pack B) (- N 1) 2 (pack A)))) (transpose (2 1 3 0) pairs))
    (let ((totals (f64 N))) (reduce sum (0 2) false x))
    (let ((picked (f64 (pack A) 2 (pack B)))) (gather (0 _ 2) x at))
    (let ((added (f64 (pack A) N (pack B)))) (scatter (0 _ 2) add x picked at))
    (let ((last (f64 (pack A) 1 (pack B)))) (slice (0 (- N 1) 0) (1 1 1) x))
    (let ((both (f64 (pack A) 2 (pack B)))) (concat 1 last last))
    (let ((updated (f64 (pack A) N (pack B)))) (update (0 0 0) (1 1 1) added both))
    (let ((best (i64 (pack A) (pack B)))) (reduce argmax (1) false x))
    (let ((wide (f64 (pack A) N (pack B)))) (broadcast (0 _ 2) last))
    (let ((product (f64 (pack B) (pack A)))) (contract (7 8 9) (7 8 9) (9 7) x wide))
    (let ((count (i64))) (size (* A B)))
    (yield turned totals updated best product count))"""


@pytest.mark.parametrize(("before", "after"), [((), ()), ((2,), ()), ((), (2, 3)), ((3, 2), (2,))])
def test_a_pack_acts_as_one_axis_in_every_operation(before, after):
    rng = np.random.default_rng(0)
    a, b = int(np.prod(before)), int(np.prod(after))
    x, at = rng.integers(0, 99, (a, 4, b)).astype(float), rng.integers(0, 4, (a, 2, b))
    program = Program(PACKED, ranks={"A": len(before), "B": len(after)})
    results = program(x.reshape(*before, 4, *after), at.reshape(*before, 2, *after))

    sums = x.cumsum(1)
    updated = x * (1 + (at[:, :, None] == np.arange(4)[:, None]).sum(1))
    updated[:, :2] = x[:, -1:]
    assert results == (
        np.stack([sums[:, :-1], sums[:, 1:]], 3)
        .transpose(2, 1, 3, 0)
        .reshape(*after, 3, 2, *before)
        .tolist(),
        x.sum((0, 2)).tolist(),
        updated.reshape(*before, 4, *after).tolist(),
        x.argmax(1).reshape((*before, *after)).tolist(),
        (x * x[:, -1:]).sum(1).T.reshape((*after, *before)).tolist(),
        a * b,
    )


def test_the_signature_keeps_the_users_names():
    program = Program(
        """
        struct Layer[D] { weight: f32[D, D], bias: f32[D] }
        fn main[*A, D, L, T: Float](net: List[Layer[D], L], x: T[*A, D], keep: bool[D]) -> (T[*A, D], f32[?K])
          where L >= 1, K <= D
        { (x, compress(net[0].bias, keep)) }
        """,
        ranks={"A": 2},
        elements={"T": DType.F64},
        sizes={"L": 2},
    )
    entry = program.module.functions[0]
    assert [generic.name for generic in entry.generics] == ["A.0", "A.1", "D"]
    names = [parameter.name for parameter in entry.body.parameters]
    assert names == ["net.0.weight", "net.0.bias", "net.1.weight", "net.1.bias", "x", "keep"]
    assert [show(type_) for _, type_ in program.staged.parameters] == [
        "List[Layer[D], 2]",
        "f64[A.0, A.1, D]",
        "bool[D]",
    ]
    assert show(program.staged.result, entry.binds) == "(f64[A.0, A.1, D], f32[?K])"


def test_an_omitted_parameter_takes_its_default():
    text = "fn main(x: f32, scale: f32 = 3.0) -> f32 { x * scale }"
    assert Program(text, omitted=frozenset({"scale"}))(2) == 6
    assert Program(text)(2, 5) == 10


def test_trees_are_computed_leaf_by_leaf():
    tree = TupleType((TensorType(DType.F32, (Dim.var("M"),)), TensorType(DType.F64, ())))
    program = Program("fn main[P: Tree](p: P, g: P) -> P { p - 0.5 * g + zeros_like(p) }", types={"P": tree})
    assert program([1, 2], 3, [2, 2], 8) == ([0, 1], -1)


LIST = "fn main[L, T: Float](xs: List[T, L]) -> List[T, L] { xs }"


@pytest.mark.parametrize(
    ("text", "choices", "words"),
    [
        (LIST, {"elements": {"T": DType.F32}}, "the value of L must be known"),
        (LIST, {"sizes": {"L": -1}}, "cannot be -1"),
        (LIST, {"sizes": {"L": 1}, "elements": {"T": DType.I32}}, "T must be a Float"),
        ("fn main[*A](x: f32[*A]) { x }", {}, "the rank of *A"),
        ("fn main[P: Tree](p: P) { p }", {"types": {"P": TensorType(DType.I32, ())}}, "P must be a Tree"),
        ("fn main(x: f32) { x }", {"omitted": frozenset({"x"})}, "`x` is not a parameter with a default"),
        ("fn main(f: fn(f32) -> f32) { f(1.0) }", {}, "takes or returns a function"),
    ],
)
def test_a_specialisation_must_fit_the_entry_point(text, choices, words):
    diagnostic = refusal(text, **choices)
    assert (diagnostic.code, diagnostic.line) == ("K2840", 1)
    assert words in diagnostic.message


def test_the_entry_point_must_exist():
    module = typed(LIST)
    assert static_dimensions(module.functions[0]) == {"L"}
    with pytest.raises(StageError, match="no function of that name"):
        stage(module, "other")


def test_a_long_chain_of_calls_needs_none_of_pythons_stack():
    step = """(fn {} (parameters (x (f32))) (results (f32))
        (let ((y (f32))) (call f{} () x)) (let ((z (f32))) (map add x y)) (yield z))"""
    last = "(fn f1200 (parameters (x (f32))) (results (f32)) (yield x))"
    text = "".join(step.format(f"f{i}" if i else "main", i + 1) for i in range(1200)) + last
    module, _ = kir.read(Source("chain.kir", f"(kir 1) {text}"))
    assert interpret(stage(module, "main").module, {}, [np.array(1, np.float32)]) == [1201]


def doubling(step):
    """Forty functions, each with `step` as its body, in which `g` is the next."""
    functions = (f"fn g{i}(x: f32) -> f32 {{ {step.replace('g', f'g{i + 1}')} }}\n" for i in range(40))
    return "".join(functions) + "fn g40(x: f32) -> f32 { -x }\n"


@pytest.mark.parametrize("step", ["g(g(x))", "if x > 0 { g(g(x)) } else { g(g(-x)) }"])
@pytest.mark.parametrize(
    "main",
    ["g0(x)", "if x > 0 { g0(x) } else { x }", "var y = x; for _ in 0..9 { y = g0(y) }; y", "grad(g0)(x)"],
)
def test_inlining_that_explodes_is_refused_before_it_is_done(main, step, monkeypatch):
    spent = []
    monkeypatch.setattr("kina_ad.limits.Budget.spend", lambda _, count: spent.append(count))
    assert refusal(f"{doubling(step)}fn main(x: f32) {{ {main} }}").code == "K2850"
    assert sum(spent) < 100


def test_inlining_that_cannot_be_foreseen_is_counted(monkeypatch):
    monkeypatch.setattr("kina_ad.limits.MAX_STATEMENTS", 2000)
    assert refusal(doubling("if x > 0 { g(g(x)) } else { x }") + "fn main(x: f32) { g0(x) }").code == "K2850"


def test_a_side_that_is_never_taken_is_not_counted():
    assert Program(doubling("g(g(x))") + "fn main(x: f32) { if 1 > 2 { g0(x) } else { -x } }")(1) == -1


def test_empty_parts_are_not_joined():
    program = Program("""
        fn wrap[N, P](x: f32[N]) -> f32[N + 2 * P] { concat([zeros([P]), x, zeros([P])], axis = 0) }
        fn main[N](x: f32[N]) { (wrap(x, P = 0), wrap(x[:0], P = 0), wrap(x[:0], P = 1)) }""")
    assert program([1, 2]) == ([1, 2], [], [0, 0])
    assert [len(statement.operands) for statement in program.statements(ops.Concat)] == [2]


def test_work_is_not_done_twice_or_for_no_one():
    program = Program("""
        fn main[N](x: f32[N]) -> f32[N] {
          let unused = sin(x)
          exp(reshape(x, [N])) + exp(transpose(broadcast(x[0:N], [N]), [0]))
        }""")
    assert [statement.op for statement in program.statements()] == [ops.Map("exp"), ops.Map("add")]


def test_what_only_looks_alike_is_not_shared():
    program = Program("""(fn main (generics N) (parameters (x (f32 N N)) (c (bool)))
        (results (f32) (f32) (f32 N N) (f32 N N) (f32 N N) (f32 N N))
        (let ((zero (f32))) (constant (0.0)))
        (let ((minus (f32))) (constant (-0.0)))
        (let ((turned (f32 N N))) (transpose (1 0) x))
        (let ((flipped (f32 N N))) (slice (0 (- N 1)) (1 -1) x))
        (let ((maybe (f32 N N))) (if _ c
          (block (let ((a (f32 N N))) (map negate x)) (yield a)) (block (yield x))))
        (let ((always (f32 N N))) (map negate x))
        (yield zero minus turned flipped maybe always))""")
    x = [[1, 2], [3, 4]]
    zero, minus, *rest = program(x, False)
    assert (repr(zero), repr(minus)) == ("0.0", "-0.0")
    assert rest == [[[1, 3], [2, 4]], [[2, 1], [4, 3]], x, [[-1, -2], [-3, -4]]]


def test_what_may_fail_is_kept_though_nothing_uses_it():
    program = Program("""
        fn main[N](i: i64, x: f32[N]) -> f32 {
          for k in 0..N { require x[k] > 0 }
          let unused = as_index(i, N)
          1.0
        }""")
    assert program(0, [1]) == 1
    for arguments, code, line in [((0, [1, -1]), "K7110", 3), ((2, [1]), "K7120", 4)]:
        with pytest.raises(Failure) as raised:
            program(*arguments)
        assert (raised.value.code, raised.value.span.line) == (code, line)


def test_code_from_std_points_at_the_users_call():
    program = Program("import std.nn { softmax }\nfn main[N](x: f32[N]) -> f32[N] {\n  softmax(x)\n}")
    assert {statement.span.text for statement in program.statements()} == {"softmax(x)"}
