"""`kina-lean core` never accepts what it does not understand, and says why."""

import json
import subprocess

import pytest
from lean_support import ask, executable

IDENTITY = (
    "(fn f (generics N) (where (>= N 1)) (parameters (x ((index 2) N))) (results (i64 N)) {} (yield x))"
)


def answer(module, at="(at f 2)", header="(kir 1)"):
    return json.loads(*ask("core", [f"({at} {header} {module})"]))


def test_a_result_has_its_shape_and_data():
    assert answer(IDENTITY.format(""), "(at f 2) (operands (1 0))") == {
        "verdict": "accepted",
        "outcome": "finished",
        "results": [{"shape": [2], "data": [1, 0]}],
    }


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("(let ((y (i64 N))) (an-operation-to-come x))", "an-operation-to-come"),
        ("(let () (an-operation-to-come x))", "an-operation-to-come"),
        ("(let ((y (f32 N))) (map a-function-to-come x))", "a-function-to-come"),
        ("(let ((y (i64 N))) (map negate x) (a-clause-to-come))", "a-clause-to-come"),
        ("(let ((y (i64 N))) (map negate x (an-attribute-to-come)))", "an-attribute-to-come"),
        ("(let ((y (i64 (pack A)))) (reshape x))", "pack"),
        ("(let ((y (cell (i64 N)))) (new-cell x))", "cell"),
        ("(let ((n (i64))) (size N)) (let () (measure n) (binds K))", "measure"),
    ],
)
def test_an_unknown_form_is_not_covered(statement, why):
    found = answer(IDENTITY.format(statement))
    assert found["verdict"] == "not covered"
    assert why in found["why"]


@pytest.mark.parametrize(
    "at",
    [
        "(at f 0)",
        "(at f)",
        "(at g 2)",
        "(at f -1)",
        "(at f 2) (operands (1))",
        "(at f 2) (operands (0 2))",
        "",
    ],
)
def test_a_call_that_breaks_the_signature_is_not_covered(at):
    assert answer(IDENTITY.format(""), at)["verdict"] == "not covered"


def test_another_version_is_not_covered():
    assert answer(IDENTITY.format(""), header="(kir 999)")["verdict"] == "not covered"


@pytest.mark.parametrize(
    ("statement", "rule"),
    [
        ("(let ((y (i64 N))) (slice (1) (1) x))", "T-Slice"),
        ("(let ((y (i64 Q))) (iota))", "W-Dim"),
        ("(let ((y (i64 (- 1 N)))) (iota))", "W-Type"),
        ("(let ((y (i64 N))) (map negate z))", "T-Block"),
        ("(let () (for N 0 2 (block (yield))))", "W-Dim"),
        ("(let ((y (i64 0))) (call f (0) x))", "T-Call"),
    ],
)
def test_a_rejection_names_its_rule(statement, rule):
    assert answer(IDENTITY.format(statement)) == {"verdict": "rejected", "why": rule}


def test_recursion_through_ever_new_sizes_is_not_covered():
    assert answer("(fn f (generics N) (let () (call f ((+ N 1)))) (yield))")["verdict"] == "not covered"


def test_a_run_that_does_not_end_is_unfinished():
    forever = "(fn f (generics N) (let () (call f (N))) (yield))"
    assert answer(forever, "(at f 2) (operands)") == {"verdict": "accepted", "outcome": "unfinished"}


@pytest.mark.parametrize(
    ("arguments", "text"), [([], ""), (["core"], "(("), (["core"], ")"), (["core"], "x")]
)
def test_bad_input_is_an_error(arguments, text):
    done = subprocess.run([executable(), *arguments], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("kina-lean: ")
