import random
import re

import pytest
from core_support import FIXTURE, read, verified

from kina_smt import Solver, Timeout
from kina_syntax import Source
from kina_types.core import kir
from kina_types.core.ir import Block, Function, Module, Value
from kina_types.core.types import DType, TensorType
from kina_types.core.verify import verify

# One change to the stored program, and the rule that it breaks.
FAULTS = [
    ("Constant", "(constant (100))", "(constant (100 200))"),
    ("Constant", "(constant (100))", "(constant (1.5))"),
    ("Constant", "(constant (100))", "(constant (9223372036854775808))"),
    ("Constant", "(constant (100))", "(constant (nan))"),
    ("Constant", "(constant (true false))", "(constant (true 2))"),
    ("Constant", "(constant (2.0))", f"(constant ({'9' * 320}))"),
    ("Constant", "(one (i64))", "(one ((index 1)))"),
    ("Constant", "(let ((count ((index N) N))) (iota))", "(let ((count ((index N) N))) (constant (0)))"),
    ("Effect", "(operation get (result (var X)))", "(operation get (result (var Y)))"),
    ("Effect", "(effect Log", "(effect Io) (effect Log"),
    ("Function", "(with (State (type (f32))) Log Io)", "(with State Log Io)"),
    ("Function", "(with (State (type (f32))) Log Io)", "(with Io Io)"),
    ("Function", "(fn () (f32) (with Io))", "(fn () (f32) (with Lost))"),
    ("Perform", "(perform Log log ((+ N 1)) x)", "(perform Log log (N) x)"),
    ("Perform", "(perform Log log ((+ N 1)) x)", "(perform Log put () x)"),
    ("Perform", "(got (f32))", "(got (f64))"),
    ("Handle", "((State (type (f32))) put () (block (parameters (ignored (f32))) (yield zero)))", ""),
    ("Handle", "((State (type (f32))) put () (block", "((State (type (f64))) put () (block"),
    ("Handle", "(yield opening)", "(yield entry)"),
    ("Handle", "(yield rest)", "(let ((more (f32 1))) (resume held)) (yield more)"),
    ("Resume", "(resume held)", "(resume x)"),
    ("Resume", "(reshape outcome)", "(resume outcome)"),
    ("Function", "N L)\n  (mesh M data)", "N L)\n  (mesh M data model)"),
    ("Function", "(where (>= M.data 1) (== (% N M.data) 0))", "(where (== N 0))"),
    ("Function", "(with (Comm M.data))", "(with (Comm N))"),
    ("Annotated", "(== (% N M.data) 0)", "(== (% L M.data) 0)"),
    ("Annotated", "(annotated (_)", "(annotated (0)"),
    ("Annotated", "(annotated (_)", "(annotated (_ _)"),
    ("Placed", "(layout ((M.data) ()) ())", "(layout ((M.data) (M.data)) ())"),
    ("Placed", "(layout ((M.data) ()) ())", "(layout ((M.data) ()) (M.data))"),
    ("Placed", "(layout ((M.data) ()) ())", "(layout ((1) ()) ())"),
    ("Placed", "(layout ((M.data) ()) ())", "(layout ((M.data)) ())"),
    ("Placed", "(communicates M.data)", "(communicates L)"),
    ("Given", "false full)", "true full)"),
    ("Given", "true a#2)", "true a)"),
    ("Given", "(compressed 1)) true a)", "(compressed 1)) false a)"),
    ("Stored", "(dense 0) (compressed 1))", "(dense 0) (compressed 0))"),
    ("Stored", "(dense 0) (compressed 1))", "(dense 0) (singleton 1))"),
    ("Stored", "(compressed 1)) true a)", "(compressed 1)) true a xs)"),
    ("Convert", "(dense 0 inner 2)", "(dense 0 inner 3)"),
    ("Structured", "(@0 @1) (<= @1 @0)", "(@0 N) (<= N @0)"),
    ("Structured", "(@0 @1) (<= @1 @0)", "(@0 @1 @2) (<= @1 @0)"),
    ("Structured", "(<= @1 @0)", "(<= (// @1 @0) 1)"),
    ("Keep", "(and) (2 4)", "(and) (2 0)"),
    ("Like", "(like total a#3)", "(like total)"),
    ("Vjp", "(vjp f p)", "(vjp f ps)"),
    ("Vjp", "(pullback (fn ((f32)) (var P)))", "(pullback (fn ((f32)) (f32)))"),
    ("Jvp", "(jvp f p p)", "(jvp f p loss)"),
    ("StopGradient", "(stop-gradient p)", "(stop-gradient ps)"),
    ("Checkpoint", "(checkpoint thunk)", "(checkpoint f)"),
    ("CustomVjp", "(custom-vjp f backward p)", "(custom-vjp f forward p)"),
    ("CustomJvp", "(custom-jvp f forward p)", "(custom-jvp f backward p)"),
    ("Vmap", "(vmap B f ps)", "(vmap B f p)"),
    ("Vmap", "(ps (var P B))", "(ps (var P (+ B 1)))"),
    ("Print", '(print ("it is " "") handled)', '(print ("it is ") handled)'),
    ("Iota", "(count ((index N) N))", "(count ((index (- N 1)) N))"),
    ("Map", "(map multiply x wide)", "(map multiply x scale)"),
    ("Map", "(map multiply x wide)", "(map multiply x)"),
    ("Map", "(map multiply x wide)", "(map and x wide)"),
    ("Map", "(map add b one)", "(map divide b one)"),
    ("Map", "((more (i64))) (map add so_far", "((more ((index N)))) (map add position"),
    ("Map", "((more (i64))) (map add so_far position)", "((more ((index N)))) (map cast so_far)"),
    ("Map", "((more (i64))) (map add so_far", "((more ((index N)))) (map maximum so_far"),
    ("Map", "(map less a limit)", "(map less a mask)"),
    ("Reduce", "(reduce max (1) true y)", "(reduce max (1) false y)"),
    ("Reduce", "(reduce max (1) true y)", "(reduce max (0 1) true y)"),
    ("Reduce", "(reduce sum (0) false kept)", "(reduce sum (0 0) false kept)"),
    ("Reduce", "(reduce sum (0) false kept)", "(reduce argmax (0) false kept)"),
    ("Reduce", "(start (i64))) (reduce sum", "(start ((index N)))) (reduce max"),
    ("Contract", "(contract (0 1) (0 1) (0) top top)", "(contract (0 1) (0 1) (0) top y)"),
    ("Contract", "(contract (0 1) (0 1) (0) top top)", "(contract (0 1) (0 2) (0) top top)"),
    ("Contract", "(contract (0) (0 1) (1) before w)", "(contract (0) (0 0) (0) before w)"),
    ("Reshape", "(reshape square)", "(reshape y)"),
    ("Transpose", "(transpose (1 0) twice)", "(transpose (1 1) twice)"),
    ("Transpose", "(transpose (1 0) twice)", "(transpose (0 1) twice)"),
    ("Broadcast", "(broadcast (0) tokens)", "(broadcast (_) tokens)"),
    ("Broadcast", "(broadcast (0) tokens)", "(broadcast (1) tokens)"),
    ("Broadcast", "(broadcast (0) tokens)", "(broadcast (-2) tokens)"),
    ("Slice", "(slice (0 0) (1 step) y)", "(slice (0 1) (1 step) y)"),
    ("Slice", "(slice (0 0) (1 step) y)", "(slice (0 0) (1 (- 0 step)) y)"),
    ("Slice", "(slice (0 0) (1 step) y)", "(slice (0 0) (1 0) y)"),
    ("Slice", "(slice (0 0) (1 step) y)", "(slice (1 0) (1 step) y)"),
    ("Slice", "(slice (0 (- D 1)) (1 -1) table)", "(slice (0 (- D 3)) (1 -1) table)"),
    ("Slice", "(slice (0 (- D 1)) (1 -1) table)", "(slice (0 (% D S)) (1 -1) table)"),
    ("Slice", "(if (>= K 1)", "(if (>= N 1)"),
    ("Concat", "(concat 1 some some)", "(concat 1 some)"),
    ("Concat", "(concat 1 some some)", "(concat 0 some some)"),
    ("Update", "(update (0 0) (1 1) added last)", "(update (0 2) (1 1) added last)"),
    ("Gather", "(tokens#2 ((index V) S D))", "(tokens#2 (i64 S D))"),
    ("Gather", "(tokens#2 ((index V) S D))", "(tokens#2 ((index (+ V 1)) S D))"),
    ("Gather", "(gather (_ 1) table", "(gather (_ 0) table"),
    ("Gather", "(gather (_ 1) table tokens#2)", "(gather (_ 1) table tokens)"),
    ("Scatter", "(scatter (_ 1) add table sums", "(scatter (_ 1) add table table"),
    ("Windows", "(windows 1 1 rows)", "(windows 1 2 rows)"),
    ("Windows", "(windows 1 1 rows)", "(windows 1 0 rows)"),
    ("Cumulate", "((sums (f32 S D))) (cumulate 1 rows)", "((sums ((index V) S D))) (cumulate 1 tokens#2)"),
    ("Pick", "(pick (% S 2) added updated)", "(pick (% S 3) added updated)"),
    ("Pick", "(pick (% S 2) added updated)", "(pick (% S 2) added last)"),
    ("Sort", "(sort 1 true rows)", "(sort 0 true rows)"),
    ("Positions", "(promises (<= M N))", "(promises (< M N))"),
    ("Positions", "(positions mask) (binds M)", "(positions mask) (binds M Z)"),
    ("Size", "(size i)", "(size (+ i 1))"),
    ("Size", "(size i)", "(size (- i 1))"),
    ("Size", "(size i)", "(size unknown)"),
    ("Measure", "(at ((index N)))", "(at (i64))"),
    ("Measure", "(binds p) (promises (< p N))", "(binds K) (promises (< K N))"),
    ("AsIndex", "(as-index raw)", "(as-index table)"),
    ("AsIndex", "(as-index raw)", "(as-index raw) (promises (> V 0))"),
    ("Require", '(require _ "a value" enough)', '(require _ "a value" limit)'),
    ("Require", "(% N 2)", "(% N K)"),
    ("If", "(promises (<= J 1))", "(promises (== J 1))"),
    ("If", "(witnesses 1)", "(witnesses 0)"),
    ("If", "(witnesses 1)", ""),
    ("If", "(block (yield doubled))", "(block (yield more))"),
    ("For", "(for i p N start", "(for i (- p 1) N start"),
    ("For", "(for i p N start", "(for K p N start"),
    ("For", "(parameters (so_far (i64)))", "(parameters (so_far ((index N))))"),
    ("While", "(yield small)", "(yield a)"),
    ("Call", "(call true_places (N) mask)", "(call true_places ((+ N 1)) mask)"),
    ("Call", "(call true_places (N) mask)", "(call true_places ((shape N)) mask)"),
    ("Call", "(call true_places (N) mask)", "(call elsewhere (N) mask)"),
    ("Call", "(binds K) (promises (<= K N)))", "(binds K) (promises (== K N)))"),
    ("Call", '(shape "7") 3 5', '(shape "7") 3 0'),
    ("Call", "(element bf16)", "(element i32)"),
    ("Call", "(type (f32 D))) rotated two y", "(type (cell (f32 D)))) rotated two state"),
    ("Build", "(build sum other)", "(build other sum)"),
    ("Part", "(part 0 layer)", "(part 2 layer)"),
    ("Part", "(part 0 layer)", "(part 1 layer)"),
    ("Part", "(part 0 layers)", "(part 1 layers)"),
    ("WithPart", "(with-part (- L 1)", "(with-part L"),
    ("Leafwise", "(leafwise multiply tree by)", "(leafwise less tree by)"),
    ("Leafwise", "(generics (P Tree) (X Type))", "(generics (P Type) (X Type))"),
    ("Lambda", "(yield nothing)", "(yield after)"),
    ("Apply", "(apply advance each)", "(apply advance layers)"),
    ("NewCell", "(new-cell x)", "(new-cell layers)"),
    ("Load", "(let ((y (f32 D))) (load state))", "(let ((y (f32 D))) (load x))"),
    ("Store", "(store state after)", "(store state w)"),
    ("Function", "(where (>= D 2))", ""),
    ("Function", "(where (>= N 1) (>= step 1))", "(where (>= N 1))"),
    ("Function", "(witnesses M)", "(witnesses N)"),
    ("Function", "(binds K)\n  (promises (<= K N))", "(binds K)\n  (promises (< K N))"),
    ("Function", "(generics V D S)", "(generics V D S V)"),
    ("Function", "(generics V D S)", "(generics V D (S Float))"),
    ("Function", "(defaults (scale", "(defaults (x"),
    ("Function", "(defaults (scale", "(defaults (z"),
    ("Function", "(fn lookups", "(fn shapes"),
    ("Function", "(yield answer)", "(yield small)"),
]


@pytest.mark.parametrize(("rule", "old", "new"), FAULTS, ids=lambda text: text[:40])
def test_a_planted_fault_breaks_its_rule(rule, old, new):
    assert FIXTURE.count(old) == 1
    diagnostics = verify(read(FIXTURE.replace(old, new)))
    assert diagnostics
    assert f" T-{rule} " in diagnostics[0].title, str(diagnostics[0])


def test_an_error_has_a_place_and_a_counterexample_and_does_not_hide_the_next():
    module = read("""(fn f (generics N) (parameters (x (f32 N)))
        (let ((y (f32 2))) (slice (0) (1) x))
        (let ((z (i32 2))) (map abs y))
        (yield))""")
    first, second = verify(module)
    assert (first.code, first.span.text, first.counterexample) == ("K2930", "(slice (0) (1) x)", {"N": 0})
    assert (second.code, second.line) == ("K2920", 4)


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("K3010", "(with (State (type (f32))) Log Io)", "(with (State (type (f32))) Io)"),
        ("K3010", "  (with Io)\n", "  (with)\n"),
        ("K3030", "(let ((logged", "(let ((#9 (i8))) (perform (State (type (i8))) get ())) (let ((logged"),
    ],
)
def test_rows_are_inferred_again(code, old, new):
    assert FIXTURE.count(old) == 1
    assert code in [diagnostic.code for diagnostic in verify(read(FIXTURE.replace(old, new)))]


def test_undecided_is_not_a_pass():
    class Stuck(Solver):
        def discharge(self, assumptions, goal):
            return Timeout()

    module = verified("(fn f (generics N) (where (> N 0)) (parameters (x (f32 (- N 1)))) (yield))")
    assert [diagnostic.code for diagnostic in verify(module, Stuck())] == ["K2940"]


@pytest.mark.parametrize(
    ("facts", "accepted"),
    [
        ("(== (// X H) 5)", False),
        ("(== (// X H) 5) (>= H 1)", True),
        ("(or (== H 0) (== (% X H) 0))", True),
        ("(or (>= H 1) (== (% X H) 0))", False),
        ("(not (and (>= H 1) (== (% X H) 0)))", True),
    ],
)
def test_a_fact_may_not_divide_by_zero(facts, accepted):
    # With X = 5 * H, the caller's normal form of `X // H` is 5, even where H is 0.
    assert (not verify(read(f"(fn f (generics X H) (where {facts}) (yield))"))) == accepted


def test_what_a_branch_requires_is_not_known_after_it():
    module = read("""(fn f (generics N) (parameters (x (f32 N)) (c (bool)))
        (let () (if _ c (block (let () (require (> N 0) "")) (yield)) (block (yield))))
        (let ((y (f32 1))) (slice (0) (1) x))
        (yield))""")
    assert [diagnostic.counterexample for diagnostic in verify(module)] == [{"N": 0}]


def test_a_dimension_does_not_outlive_its_block():
    module = read("""(fn f (parameters (n (i64)))
        (let () (for i 0 1 (block (let () (measure n) (binds K)) (yield))))
        (let ((y (i64 K))) (iota))
        (yield))""")
    assert [diagnostic.label for diagnostic in verify(module)] == ["K is not in scope"]


def test_a_recursive_call_must_meet_the_signature_too():
    text = "(fn f (generics N) (where (>= N 1)) (let () (call f ((- N 1)))) (yield))"
    assert [diagnostic.counterexample for diagnostic in verify(read(text))] == [{"N": 1}]


def test_two_structs_of_one_name_are_told_apart_by_their_fields():
    module = read("""(struct "a" S () (x (f32 1))) (struct "b" S () (x (f32 2)))
        (fn f (parameters (s "a")) (results "b") (yield s))""")
    assert [diagnostic.code for diagnostic in verify(module)] == ["K2930"]


def test_a_value_is_defined_once():
    x = Value("x", TensorType(DType.F32, ()))
    (diagnostic,) = verify(Module((Function("f", (), (), Block((x, x), (), ()), ()),)))
    assert "defined twice" in str(diagnostic)


def test_flat_core_has_only_tensors_dimensions_and_names_bound_once():
    titles = {diagnostic.title.split(" breaks")[0] for diagnostic in verify(read(FIXTURE), flat=True)}
    assert titles == {
        "shapes",
        "scaled",
        "structures",
        "noting",
        "handling",
        "transforming",
        "refining",
        "hardware",
    }
    twice = verified(
        "(fn f (let () (for i 0 1 (block (yield)))) (let () (for i 0 1 (block (yield)))) (yield))"
    )
    assert [diagnostic.code for diagnostic in verify(twice, flat=True)] == ["K2950"]


def test_a_damaged_file_gives_diagnostics_and_never_an_exception():
    rng, solver = random.Random(0), Solver()
    tokens = re.findall(r'"(?:[^"\\]|\\.)*"|[()]|[^\s()]+', FIXTURE[FIXTURE.index("(kir") :])
    words = [place for place, token in enumerate(tokens) if token not in "()"]
    codes = set()
    for _ in range(150):
        damaged = list(tokens)
        damaged[rng.choice(words)] = rng.choice(["", "()", "-1", "0", "7", tokens[rng.choice(words)]])
        module, diagnostics = kir.read(Source("damaged.kir", " ".join(damaged)))
        codes.update(each.code for each in diagnostics or verify(module, solver))
    assert {"K1920", "K1930", "K2910", "K2920", "K2930"} <= codes
