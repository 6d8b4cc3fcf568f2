"""Obligations of the kinds that tensor programs raise."""

import os
import subprocess
import sys

import pytest
from smt_support import obligation, read

from kina_smt import FALSE, TRUE, Discharged, Refuted, Solver, Timeout

EVIDENT = """
H >= 1; D % H == 0 |- S * 3 * D == S * 3 * H * (D // H)
D % H == 0; H >= 1 |- (3 * D) // H == 3 * (D // H)
P >= 1; B % P == 0 |- (B * S) % P == 0
H >= 1; P >= 1; D % H == 0; H % P == 0 |- D % P == 0
H >= 1; P >= 1; H % P == 0; D % H == 0 |- D // P == (D // H) * (H // P)
H >= 1; P >= 1; D % H == 0; D % P == 0 |- (D * S) % H == 0 and (D * S) % P == 0
P >= 1; (B * S) % P == 0 |- (B * S * T) % P == 0
H >= 1; D % H == 0; (D // H) % 2 == 0 |- D == H * 2 * (D // H // 2)
H >= 1; D % (2 * H) == 0 |- (D // H) % 2 == 0
H >= 1; D % H == 0; D >= 1 |- D // H >= 1
H >= 1; D % H == 0; D >= 1 |- D // (D // H) == H
K >= 1; Q % K == 0; Q >= 1; D % Q == 0 |- K * (Q // K) * (D // Q) == D
D % 4 == 0; D % 6 == 0 |- D % 2 == 0 and D % 3 == 0
N % 2 == 1 |- N == 2 * (N // 2) + 1
N % 2 != 0 |- N >= 1
N == 2 * (N // 2) |- N % 2 == 0
N >= K; S >= 1; (N - K) % S == 0 |- ((N - K) // S) * S + K == N
i < N |- N >= 1
i < N |- i + 1 <= N and N - 1 - i >= 0 and N - 1 - i < N
i < N; j < i |- j + 1 < N
S <= C; i < S |- i < C
i < H; j < E |- i * E + j < H * E
i < A; j < B; k < C |- (i * B + j) * C + k < A * B * C
i < A; j < B; k < C; l < D |- ((i * B + j) * C + k) * D + l < A * B * C * D
j < E |- (i * E + j) // E == i and (i * E + j) % E == j
f < H * E |- f // E < H and f % E < E
f < A * B * C |- f // (B * C) < A and (f // C) % B < B
B >= 1; i < N // B |- (i + 1) * B <= N
B >= 1; i < N // B; j < B |- i * B + j < N
B >= 1; i < (N + B - 1) // B |- i * B < N
B >= 1; i < (N + B - 1) // B |- minimum((i + 1) * B, N) - i * B >= 1
B >= 1; i < (N + B - 1) // B; j < minimum(B, N - i * B) |- i * B + j < N
B >= 1 |- ((N + B - 1) // B) * B >= N
B >= 1 |- N - (N // B) * B >= 0 and N // B <= N
B >= 1 |- (N + (B - N % B) % B) % B == 0
i < (N + 63) // 64 |- 64 * i < N
S >= 1; H + 2 * P >= K |- (H + 2 * P - K) // S + 1 >= 1
S >= 1; H + 2 * P >= K; i < (H + 2 * P - K) // S + 1; k < K |- i * S + k < H + 2 * P
H >= 2 |- H // 2 >= 1 and 2 * (H // 2) <= H
H >= 1 |- (H + 2 - 3) // 2 + 1 == (H + 1) // 2
H >= 32 |- ((H - 4) // 2 - 4) // 2 >= 5
H % 4 == 0 |- 4 * (H // 2 // 2) == H
|- N // 2 + (N + 1) // 2 == N
|- N - N // 2 >= N // 2
|- (N * N + 1) * (M + 1) >= 1
|- N * N >= N
|- minimum(N, M) + maximum(N, M) == N + M
|- minimum(N, K) <= N and N - minimum(N, K) >= 0
|- maximum(N - K, 0) + minimum(N, K) == N
N >= 1; K >= 1 |- minimum(N, K) >= 1
B >= 1; S >= 1; D >= 1; H >= 1 |- B * S * D * H >= 1
B * S >= 1 |- S >= 1
N != 0 |- N - 1 >= 0
not N < 1 |- N >= 1
N != M; N <= M |- N < M
N == 1 or N == M; M >= 1 |- N >= 1
|- N == 0 or N >= 1
|- 2 * N != 2 * M + 1
N == M + K; K == 3 |- N * S == M * S + 3 * S
N <= M; M <= N |- N * K == M * K
A * B == C * D |- A * B * E == E * C * D
K <= N; K >= 1 |- N >= 1
N >= 1 |- (i + 1) % N < N and (i - 1) % N >= 0
low <= high; high <= N; low < high |- (low + high) // 2 < N
S >= 1; a <= b; b <= N; i < (b - a + S - 1) // S |- a + i * S < N
N < 1; N > 3 |- N == 77
N == 0; i < N |- i == 5
N >= 4096; M >= N |- M >= 1024
N <= M |- N // 3 <= M // 3
|- (N + 2) * ((N - 2 * ((N // 2 + 1) % 2)) // 4 + 2) == (N + 2) * ((N + 2) // 4 + 1)
|- M * (N // 3 + (N + 1) // 3 + (N + 2) // 3) == N * M
|- (N * (N + 1)) % 2 == 0
i < (B + M) // (B + 1) |- B * K * (minimum((i + 1) * (B + 1), M) - i * (B + 1)) >= 0
M - minimum(M, 1) >= 1 |- M - minimum(M, 1) - 1 >= 0
i < (minimum(K, M) + 15) // 16 |- N * minimum(K, 3) * (minimum(16 * i + 16, minimum(K, M)) - 16 * i) >= 0
"""


@pytest.mark.parametrize("text", EVIDENT.strip().splitlines())
def test_settled_by_the_normal_form(text):
    assert Solver().evident(*obligation(text))


@pytest.mark.parametrize(
    "text",
    [
        "D % 4 == 0; D % 6 == 0 |- D % 12 == 0",
        "|- N // 3 + (N + 1) // 3 + (N + 2) // 3 == N",
        "3 * a + 5 * b == 7 |- N == 9",
        "M < 1; M > 3 |- N == 77",
        "N < 3 |- N * N * N <= 8",
        "N < M; M < 9 |- (M - 9) // (N - M) >= 0",
    ],
)
def test_discharged(text):
    assert Solver().discharge(*obligation(text)) == Discharged()


@pytest.mark.parametrize(
    ("text", "counterexample"),
    [
        ("H >= 1 |- B * S * D == B * S * H * (D // H)", {"B": 1, "D": 1, "H": 2, "S": 1}),
        ("|- N >= 1", {"N": 0}),
        ("|- N == 1", {"N": 2}),
        ("|- B * S >= 1", {"B": 1, "S": 0}),
        ("H >= 2; W >= 2 |- H == 2 * (H // 2)", {"H": 3}),
        ("X >= 5; Y % X == 0 |- N <= 3", {"N": 4}),
        ("S <= C |- S <= 1024", {"C": 1025, "S": 1025}),
        ("|- N >= 1 and N < 100000", {"N": 100000}),
        ("N % 768 == 0 |- N % 512 == 0", {"N": 768}),
        ("N % 1009 == 5; N % 1013 == 7 |- N < 2", {"N": 510559}),
        ("|- (D * H) // (H + Z) < D", {"D": 1, "H": 1, "Z": 0}),
        ("D % H == 0 |- H >= 1", {"D": 0, "H": 0}),
        ("N >= 1 |- 2 == 3", {}),
    ],
)
def test_smallest_counterexample(text, counterexample):
    assert Solver().discharge(*obligation(text)) == Refuted(counterexample)


def test_an_index_may_be_zero_in_a_counterexample():
    assert Solver().discharge(*obligation("i < N |- i + 1 < N"), indices=["i"]) == Refuted({"N": 1, "i": 0})


def test_true_and_false():
    solver = Solver()
    assert solver.discharge([], TRUE) == solver.discharge([FALSE], read("N == 1")) == Discharged()
    assert solver.discharge([TRUE], FALSE) == Refuted({})


def test_a_cached_counterexample_cannot_be_altered():
    solver = Solver()
    solver.discharge([], read("N == 1")).counterexample.clear()
    assert solver.discharge([], read("N == 1")) == Refuted({"N": 2})


@pytest.mark.parametrize(
    "text",
    [
        "a >= 1; b >= 1 |- a ** 3 + b ** 3 != c ** 3",
        "a >= 1; b >= 1 |- (a + b) ** 40 + b ** 40 != (c + a) ** 40",
    ],
)
def test_undecided_is_not_a_pass(text):
    solver = Solver()
    assert solver.discharge(*obligation(text)) == Timeout()
    assert not solver.proves(*obligation(text))


def test_substitution_that_blows_up_still_gets_an_answer():
    assumptions, goal = obligation("N == a + b + c + d + e + f |- N ** 60 >= 2")
    assert isinstance(Solver().discharge(assumptions, goal), Refuted)


def test_huge_constants():
    assert Solver().discharge([], read(f"N < {10**100}")) == Refuted({"N": 10**100})


@pytest.mark.parametrize(
    ("facts", "text", "simplified"),
    [
        ("j < E", "(i * E + j) // E", "i"),
        ("j < E", "(i * E + j) % E", "j"),
        ("j < 4", "(4 * i + j) // 4", "i"),
        ("E >= 1", "E * (f // E) + f % E", "f"),
        ("E >= 0", "8 * K * (f // 4) + 2 * K * (f % 4) + 1", "2 * K * f + 1"),
        ("H >= 1 and D % H == 0", "S * H * (D // H)", "D * S"),
        ("H >= 1 and D % H == 0", "(D * S) % H", "0"),
        ("H >= 1", "H * (D // H)", "H * (D // H)"),
        ("S <= C", "minimum(S, C) + maximum(S, C + 1)", "S + C + 1"),
    ],
)
def test_simplify(facts, text, simplified):
    assert Solver().simplify([read(facts)], read(text)) == read(simplified)


def test_everyday_questions_do_not_import_z3():
    questions = [
        *EVIDENT.strip().splitlines(),
        "H >= 1; D % H == 0; S <= C |- D // H == 1",
        "D == 768; H == 12; i < D |- i == 1",
        "H >= 224; W >= 224; K <= H |- (H - K) // 2 + 1 == W",
        "N % 64 == 0; N >= 1 |- N == 64",
    ]
    script = (
        "import sys; from smt_support import obligation; from kina_smt import Solver\n"
        f"for text in {questions!r}: Solver().proves(*obligation(text))\n"
        "Solver().discharge(*obligation('|- N >= 1')); print('z3' in sys.modules)"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "False\n"


def test_many_bounds_on_one_variable_do_not_hide_a_proof():
    bounds = "; ".join(f"N > {least}" for least in range(60))
    for goal, holds in {"N > 7": True, "N > 59": True, "N * M >= 60 * M": True, "N > 60": False}.items():
        assert Solver().proves(*obligation(f"{bounds} |- {goal}")) == holds


def test_facts_about_other_variables_do_not_hide_a_proof():
    even = "; ".join(f"{name} % (P * Q) == 0" for name in "BNMK")
    for parts in ("P * Q", "P"):
        goal = f"{parts} * (minimum(K, N) // ({parts})) == minimum(K, N)"
        assert Solver().proves(*obligation(f"P >= 1; Q >= 1; {even}; M >= 1; I < P; J < Q |- {goal}"))
