import itertools
import math
import random
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from core_support import FIXTURE, verified

from kina_types.core.ir import Module
from kina_types.interpreter import Failure, control, interpret

pytestmark = pytest.mark.filterwarnings("error")

inf, nan = math.inf, math.nan
DTYPES = {
    "bool": np.bool_, "u8": np.uint8, "i8": np.int8, "i32": np.int32, "i64": np.int64,
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
}  # fmt: skip
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}


def run(operation, result, *operands, bound=None):
    """One operation on arrays, giving a value of the type `result`. With `bound`, an i64 is an Index."""

    def declare(name, array):
        element = f"(index {bound})" if bound and array.dtype == np.int64 else NAMES[array.dtype]
        return f"({name} ({element} {' '.join(map(str, array.shape))}))"

    names = "abcd"[: len(operands)]
    text = f"""(fn f (parameters {" ".join(map(declare, names, operands))}) (results ({result}))
        (let ((y ({result}))) ({operation} {" ".join(names)})) (yield y))"""
    before = [operand.tobytes() for operand in operands]
    (array,) = interpret(verified(text, flat=True), {}, operands)
    assert [operand.tobytes() for operand in operands] == before
    assert array.flags.c_contiguous and array.flags.writeable and array.flags.owndata
    return array


def same(array, expected):
    """Equal, in the sign of zero and in NaN too."""
    assert repr(array.astype(type(np.ravel(expected).tolist()[0])).tolist()) == repr(expected)


def stored(*names):
    functions = {function.name: function for function in verified(FIXTURE).functions}
    return Module(tuple(functions[name] for name in names))


@pytest.mark.parametrize(
    ("function", "dtype", "operands", "expected"),
    [
        ("add", "i8", [[127, -128], [1, -1]], [-128, 127]),
        ("negate", "u8", [[1, 0]], [255, 0]),
        ("abs", "i8", [[-128, -3]], [-128, 3]),
        ("floor_divide", "i32", [[-7, 7, 7, -(2**31)], [2, -2, 0, -1]], [-4, -4, 0, -(2**31)]),
        ("remainder", "i32", [[-7, 7, 7, -(2**31)], [2, -2, 0, -1]], [1, -1, 0, 0]),
        ("floor_divide", "f32", [[-7, 1], [2, 0]], [-4.0, inf]),
        ("remainder", "f32", [[-7, 1], [2, 0]], [1.0, nan]),
        (
            "power",
            "i8",
            [[1, -1, -1, 2, 0, -128, 2, 0], [-3, -3, -2, -1, -1, -2, 7, 0]],
            [1, -1, 1, 0, 0, 0, -128, 1],
        ),
        ("power", "f32", [[-0.0, -inf, -1, 4], [0.5] * 4], [0.0, inf, nan, 2.0]),
        ("divide", "f16", [[1, 0, 60000], [0, 0, 0.5]], [inf, nan, inf]),
        ("maximum", "bf16", [[nan, 1, 1], [1, nan, 2]], [nan, nan, 2.0]),
        ("minimum", "f64", [[nan, 1, 1], [1, nan, 2]], [nan, nan, 1.0]),
        ("log", "f32", [[0, -1, 1]], [-inf, nan, 0.0]),
        ("rsqrt", "f32", [[0, 4]], [inf, 0.5]),
        ("add", "bf16", [[256, 256], [1, 3]], [256.0, 260.0]),
    ],
)
def test_arithmetic_at_the_edges(function, dtype, operands, expected):
    arrays = [np.array(operand, DTYPES[dtype]) for operand in operands]
    same(run(f"map {function}", f"{dtype} {len(expected)}", *arrays), expected)


@pytest.mark.parametrize(
    "function", ["exp", "log", "log1p", "expm1", "sqrt", "tanh", "erf", "sin", "cos", "floor"]
)
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_float_functions_match_the_math_module(function, shape):
    x = np.asarray(np.random.default_rng(0).uniform(0.1, 3, shape))
    result = run(f"map {function}", f"f64 {' '.join(map(str, shape))}", x)
    assert result.ravel().tolist() == pytest.approx([getattr(math, function)(each) for each in x.flat])


@pytest.mark.parametrize(
    ("source", "values", "target", "expected"),
    [
        ("f32", [nan, inf, -inf, -1.9, 1.9, 2.0**63], "i64", [0, 2**63 - 1, -(2**63), -1, 1, 2**63 - 1]),
        ("f32", [2.0**31, -(2.0**31), 2.0**31 - 128], "i32", [2**31 - 1, -(2**31), 2**31 - 128]),
        ("bf16", [-0.5, -3, 300, 255], "u8", [0, 0, 255, 255]),
        ("i32", [300, -1], "u8", [44, 255]),
        ("f16", [0, -0.0, nan, 0.25], "bool", [False, False, True, True]),
        ("bool", [True, False], "bf16", [1.0, 0.0]),
        # Through f32 this is a tie, which rounds to even. Directly it would round up.
        ("f64", [1 + 2**-11 + 2**-30], "f16", [1.0]),
    ],
)
def test_casts(source, values, target, expected):
    same(run("map cast", f"{target} {len(values)}", np.array(values, DTYPES[source])), expected)
    same(run("map cast", target, np.array(values[0], DTYPES[source])), expected[0])


@pytest.mark.parametrize(
    ("kind", "dtype", "values", "expected"),
    [
        ("sum", "i8", [100, 100], -56),
        ("sum", "bf16", [1] * 1000, 1000.0),
        ("prod", "i32", [], 1),
        ("max", "f32", [], -inf),
        ("max", "i8", [], -128),
        ("min", "u8", [], 255),
        ("min", "f16", [1, nan, 0], nan),
        ("any", "bool", [], False),
        ("all", "bool", [], True),
        ("argmax", "f32", [1, 5, 5], 1),
        ("argmin", "bf16", [1, nan, 0, nan], 1),
    ],
)
def test_reductions(kind, dtype, values, expected):
    result = "i64" if kind.startswith("arg") else dtype
    same(run(f"reduce {kind} (0) false", result, np.array(values, DTYPES[dtype])), expected)


def test_a_long_sum_is_accurate_along_any_axis():
    result = run("reduce sum (0) true", "f32 1 2", np.full((1_000_000, 2), 0.1, np.float32))
    assert result.tolist() == [[pytest.approx(100_000, rel=1e-5)] * 2]


def test_random_contractions_match_einsum():
    rng, numbers = random.Random(0), np.random.default_rng(0)
    for _ in range(60):
        extents = [rng.randint(0, 3) for _ in range(rng.randint(0, 5))]
        places = [rng.choice(["lr", "lo", "ro", "lro"]) for _ in extents]
        labels = [[label for label, place in enumerate(places) if side in place] for side in "lro"]
        for each in labels:
            rng.shuffle(each)
        a, b = (
            np.asarray(numbers.integers(-99, 99, [extents[at] for at in each], np.int8))
            for each in labels[:2]
        )
        attributes = " ".join(f"({' '.join(map(str, each))})" for each in labels)
        result = run(f"contract {attributes}", f"i8 {' '.join(str(extents[at]) for at in labels[2])}", a, b)
        np.testing.assert_array_equal(result, np.einsum(a, labels[0], b, labels[1], labels[2]))


def test_every_small_slice_and_update():
    x = np.arange(4, dtype=np.int32)
    for start, step, count in itertools.product(range(4), (-2, -1, 1, 3), range(5)):
        places = [start + step * i for i in range(count)]
        if all(0 <= place < 4 for place in places):
            assert run(f"slice ({start}) ({step})", f"i32 {count}", x).tolist() == places
            updated = run(f"update ({start}) ({step})", "i32 4", x, -1 - x[:count])
            assert updated.tolist() == [-1 - places.index(i) if i in places else i for i in range(4)]


def test_a_slice_or_windows_of_nothing_may_start_anywhere():
    x = np.arange(4, dtype=np.int32)
    assert run("slice (-9) (1)", "i32 0", x).shape == (0,)
    assert run("windows 0 1", "i32 0 9", x).shape == (0, 9)


def test_the_last_of_two_writes_wins_and_additions_accumulate():
    base, updates, places = np.zeros(3, np.float32), np.float32([1, 2, 4]), np.int64([2, 0, 2])
    same(run("scatter (_) replace", "f32 3", base, updates, places, bound=3), [2.0, 0.0, 4.0])
    same(run("scatter (_) add", "f32 3", base, updates, places, bound=3), [2.0, 0.0, 5.0])


def test_sorting_is_stable_and_nan_is_largest():
    x = np.array([1, nan, -0.0, 1, 0.0, nan], ml_dtypes.bfloat16)
    same(run("sort 0 false", "i64 6", x), [2, 4, 0, 3, 1, 5])
    same(run("sort 0 true", "i64 6", x), [1, 5, 0, 3, 2, 4])
    same(run("sort 0 true", "i64 3", np.int8([-128, 0, -128])), [1, 0, 2])


def test_lookups_match_numpy():
    table, tokens = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32), np.int64([4, 0, 4, 1])
    updated, pairs, order = interpret(stored("lookups"), {"V": 5, "D": 3, "S": 4}, [table, tokens])
    expected = table.copy()
    for token in tokens:
        expected[token] += np.cumsum(table[token])
    expected[:, 0] = table[:, -1]
    np.testing.assert_array_equal(updated, expected)
    np.testing.assert_array_equal(pairs, np.stack([table[tokens, :-1], table[tokens, 1:]], axis=-1))
    np.testing.assert_array_equal(order, np.argsort(-table[tokens]))


def test_control_flow_and_run_time_dimensions():
    module = stored("control", "true_places")
    assert interpret(module, {"N": 30}, [np.arange(30) > 6, np.array(20)]) == [7 + sum(range(20, 30))]
    assert interpret(module, {"N": 2}, [np.zeros(2, bool), np.array(1)]) == [100]


def failure(module, dims, *arrays):
    with pytest.raises(Failure) as raised:
        interpret(module, dims, arrays)
    return raised.value


def test_a_failed_check_says_what_and_where():
    raised = failure(stored("control", "true_places"), {"N": 1}, np.zeros(1, bool), np.array(0))
    assert (raised.code, raised.message) == ("K7110", "require failed: a fact")
    raised = failure(
        stored("lookups"), {"V": 2, "D": 2, "S": 2}, np.ones((2, 2), np.float32), np.int64([0, -1])
    )
    assert (raised.code, raised.span.text) == ("K7120", "(as-index raw)")
    assert "-1 is not in 0..2" in raised.message


@pytest.mark.parametrize(
    ("dims", "arrays", "words"),
    [
        ({}, [], "N must be given"),
        ({"N": 2}, [np.zeros(2, bool)], "takes 2 arrays"),
        ({"N": 2}, [np.zeros(3, bool), np.array(0)], "mask must be bool[2], not bool[3]"),
        ({"N": 2}, [np.zeros(2, bool), np.array(2)], "2 is not in 0..2"),
    ],
)
def test_arguments_are_checked(dims, arrays, words):
    raised = failure(stored("control", "true_places"), dims, *arrays)
    assert raised.code == "K7010"
    assert words in raised.message


TRIANGLE = """(fn triangle (generics N) (results (i64))
    (let ((here (i64))) (size N))
    (let ((total (i64))) (if (== N 0) (block (yield here))
        (block (let ((rest (i64))) (call triangle ((- N 1))))
            (let ((sum (i64))) (map add here rest)) (yield sum))))
    (yield total))"""


def test_deep_recursion_works_and_endless_recursion_fails(monkeypatch):
    assert interpret(verified(TRIANGLE), {"N": 12_000}, []) == [12_000 * 12_001 // 2]
    monkeypatch.setattr(control, "MAX_CALL_DEPTH", 2000)
    assert failure(verified("(fn f (let () (call f ())) (yield))"), {}).code == "K7220"


@pytest.mark.parametrize("size", [2**55, 2**62, 2**70])
@pytest.mark.parametrize("operation", ["(iota)", "(broadcast () one)"])
def test_a_tensor_too_large_is_a_failure(size, operation):
    text = f"""(fn f (generics N) (results (i64 N))
        (let ((one (i64))) (constant (1))) (let ((y (i64 N))) {operation}) (yield y))"""
    assert failure(verified(text), {"N": size}).code == "K7210"
    assert failure(verified(TRIANGLE), {"N": 2**63}).code == "K7210"


STRAIGHT = "".join(f"(let ((x{i + 1} (f64 N))) (map negate x{i}))" for i in range(50)) + "(yield x50)"
RECURSIVE = """(let ((x1 (f64 N))) (map negate x0))
    (let ((y (f64 N))) (if (== K 0) (block (yield x1))
        (block (let ((x2 (f64 N))) (map negate x1)) (let ((z (f64 N))) (call f (N (- K 1)) x2)) (yield z))))
    (yield y)"""


@pytest.mark.parametrize("body", [STRAIGHT, RECURSIVE], ids=["straight", "recursive"])
def test_dead_values_are_freed(body):
    module = verified(f"(fn f (generics N K) (parameters (x0 (f64 N))) (results (f64 N)) {body})")
    x = np.ones(100_000)
    tracemalloc.start()
    try:
        interpret(module, {"N": len(x), "K": 50}, [x])
        assert tracemalloc.get_traced_memory()[1] < 4 * x.nbytes
    finally:
        tracemalloc.stop()
