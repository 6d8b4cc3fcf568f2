"""The normal form keeps values, identifies equal polynomials and prints as it is written."""

import os
import pickle
import subprocess
import sys
from random import Random

import pytest
from smt_support import grid, random_expression, read

from kina_smt import FALSE, TRUE, Compare, Dim, Quotient, TooComplexError, Variable, isolate, minimum


def python_value(text, point):
    """None where the text divides by zero, which the normal form may assume that it does not."""
    try:
        return eval(text, {"minimum": min, "maximum": max}, point)
    except ZeroDivisionError:
        return None


def test_normal_form_agrees_with_python():
    random = Random(1)
    for _ in range(1500):
        text = random_expression(random, 4)
        dim = read(text)
        code = compile(text, "", "eval")
        for point in random.sample(grid(7), 12):
            assert python_value(code, point) in (None, dim.evaluate(point)), (text, dim, point)


def test_printing_reads_back():
    random = Random(2)
    for _ in range(1500):
        dim = read(random_expression(random, 3))
        assert read(str(dim)) == dim


def test_substitution_agrees_with_python():
    random = Random(3)
    for _ in range(500):
        outer, inner = random_expression(random, 3), random_expression(random, 1, "bc").replace("-", "+")
        dim = read(outer).substitute({"a": read(inner)})
        for point in random.sample(grid(5), 8):
            assert python_value(
                outer.replace("maximum", "M").replace("a", inner).replace("M", "maximum"), point
            ) in (None, dim.evaluate(point))


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("M + N - M", "N"),
        ("D * 3", "3 * D"),
        ("-1 + N", "N - 1"),
        ("0 - i + N", "N - i"),
        ("(H - 2) // 2 + 1", "H // 2"),
        ("(H - 3) // 2 + 1", "(H - 1) // 2"),
        ("(N - M) // 2", "(N - M) // 2"),
        ("D // H * H", "H * (D // H)"),
        ("3 * D // (3 * H)", "D // H"),
        ("(i * E + j) // E", "i + j // E"),
        ("(i * E + j) % E", "j % E"),
        ("N // 2 // 3", "N // 6"),
        ("N % 8 % 4", "N % 4"),
        ("(N * M + N) // (M + 1)", "N"),
        ("minimum(N, N + 1)", "N"),
        ("maximum(0, N - 1)", "maximum(N - 1, 0)"),
        ("0 - N // 2", "-(N // 2)"),
        ("N >= 1 and (M < 2 or not N == M)", "N >= 1 and (M < 2 or not (N == M))"),
    ],
)
def test_spelling(text, printed):
    assert str(read(text)) == printed


def test_parts_of_a_dimension():
    dim = read("2 * N * (D // H) + 5")
    assert dim.terms == (((Variable("N"), Quotient(read("D"), read("H"))), 2), ((), 5))
    assert Dim.from_terms((m[::-1], c) for m, c in reversed(dim.terms)) == dim
    assert (dim.variables, dim.constant, dim.variable, dim.offset) == ({"N", "D", "H"}, None, None, 5)
    assert (read("N").variable, read("N - N").constant) == ("N", 0)
    assert pickle.loads(pickle.dumps(dim)) == dim


def test_evaluation_is_total():
    assert [read(text).evaluate({"N": 7, "Z": 0}) for text in ("N // Z", "N % Z")] == [0, 7]
    assert (TRUE.evaluate({}), FALSE.evaluate({})) == (True, False)


def test_order_does_not_depend_on_the_hash_seed():
    script = "from smt_support import read; print(read('(x + y // z + minimum(w, v) + u % 3) ** 2').terms)"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        for seed in "12"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("a + b + c", lambda dim: dim * dim),
        ("a + b + c", lambda dim: dim * read("a + b + c")),
        ("a", lambda dim: dim * dim),
        ("3", lambda dim: dim * dim),
        ("a", lambda dim: minimum(dim + read("b"), 2 * dim)),
        ("a", lambda dim: read("b") // (dim + 1)),
    ],
)
def test_growth_ends_in_an_error(start, step):
    dim = read(start)
    with pytest.raises(TooComplexError):
        for _ in range(100):
            dim = step(dim)


def test_an_unknown_comparison_is_refused():
    with pytest.raises(ValueError, match="not a comparison"):
        Compare("=", Dim.of(1), Dim.of(1))


@pytest.mark.parametrize(
    ("equation", "solution"),
    [
        ("3 * x - n", "n // 3"),
        ("n - x - 1", "n - 1"),
        ("H * E - x * H", "E"),
        ("x * H + x - n", "n // (H + 1)"),
        ("x * x - n", None),
        ("x // 2 - n", None),
        ("n - 1", None),
    ],
)
def test_isolate(equation, solution):
    assert isolate(read(equation), "x") == (solution and read(solution))
