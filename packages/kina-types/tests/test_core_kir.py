import math
import random
import sys
from typing import get_args

import pytest
from core_support import FIXTURE, read, verified

from kina_smt import Dim, maximum, minimum
from kina_syntax import Source, sexpr
from kina_types import check
from kina_types.core import kir, ops
from kina_types.core.ir import Block, Function, Generic, Kind, Module, Value
from kina_types.core.types import DType, TensorType
from kina_types.core.walk import nested


def forms(text):
    return sexpr.parse(Source("", text))[0]


def test_the_stored_file_of_version_1_is_read_and_has_every_operation():
    module = verified(FIXTURE)
    used = {type(statement.op) for function in module.functions for statement in nested(function.body)}
    assert used == set(get_args(ops.Op)) - {ops.Loops}


def test_what_is_written_reads_back_as_itself():
    text = kir.write(read(FIXTURE))
    assert kir.write(verified(text)) == text


def test_functions_are_written_as_they_were_read():
    # The others spell some dimension in a way that is not its normal form.
    kept = [form for form in forms(FIXTURE) if form in forms(kir.write(read(FIXTURE)))]
    names = [form.items[1] for form in kept if form.items[0] == sexpr.Symbol("fn")]
    assert {"lookups", "true_places", "scaled", "structures"} <= {sexpr.show(name) for name in names}


def test_documentation_defaults_names_and_special_numbers_survive():
    first, *_, last = read(kir.write(read(FIXTURE))).functions
    assert first.doc == 'The ten primitives.\nA second line, with "quotes".'
    assert first.generics[2] == Generic("step", Kind.DIM, Dim.of(2))
    assert [(name, block.statements[0].op) for name, block in first.defaults] == [
        ("scale", ops.Constant((0.5,)))
    ]
    assert last.name == "odd (names)"
    assert [generic.name for generic in last.generics] == ["two words", "7", "λ"]
    assert [parameter.name for parameter in last.body.parameters] == ["a;b", "a#b"]
    specials, truths = (statement.op.values for statement in last.body.statements[:2])
    assert repr(specials) == repr((math.inf, -math.inf, math.nan, -0.0, 5e-324, 0.1))
    assert repr(truths) == "(True, False)"


def test_values_that_share_a_name_stay_distinct():
    names = ["x", "x", "x#2", "", "#1", "_", "1", "x y"]
    values = tuple(Value(name, TensorType(DType.F32, ())) for name in names)
    module = Module((Function("f", (), (), Block(values, (), values[::-1]), ()),))
    body = read(kir.write(module)).functions[0].body
    assert [value.name for value in body.parameters] == names
    assert body.results == body.parameters[::-1]
    assert len(set(body.parameters)) == len(names)


def random_dim(rng, depth):
    if not depth:
        return rng.choice([Dim.var("N"), Dim.var("M"), Dim.var("_"), Dim.of(rng.randint(-3, 6))])
    left, right = random_dim(rng, depth - 1), random_dim(rng, rng.randrange(depth))
    divisor = maximum(right, 0) + rng.randint(1, 3)
    return rng.choice(
        [left + right, left - right, left * right, left // divisor, left % divisor, minimum(left, right)]
    )


def test_random_dimensions_round_trip():
    rng = random.Random(0)
    dims = tuple(random_dim(rng, 3) for _ in range(400))
    module = Module((Function("f", (), (), Block((), (), (), dims), ()),))
    assert read(kir.write(module)).functions[0].body.witnesses == dims


@pytest.mark.parametrize(
    ("text", "code", "place", "words"),
    [
        ("", "K1910", "", "starts with (kir 1)"),
        ("(fn f (yield))", "K1910", "(fn f (yield))", "starts with (kir 1)"),
        ("(kir 2) [new syntax)", "K1910", "2", "upgrade Kina"),
        ("(kir 1) (fn f (yield)", "K1050", "(", "never closed"),
        ("(kir 1) (function f)", "K1920", "(function f)", "expected (fn NAME"),
        ("(kir 1) (fn f)", "K1920", "(fn f)", "lacks (yield"),
        ("(kir 1) (fn f (results) (generics N) (yield))", "K1920", "(generics N)", "out of order"),
        ("(kir 1) (fn f (generics (N Size)) (yield))", "K1920", "Size", "one of: Dim Pack"),
        ("(kir 1) (fn f (parameters (x (f33))) (yield))", "K1920", "f33", "an element type"),
        ("(kir 1) (fn f (parameters (x f32)) (yield))", "K1920", "f32", "a type"),
        ("(kir 1) (fn f (parameters (x (f32 (/ N 2)))) (yield))", "K1920", "(/ N 2)", "a dimension"),
        ("(kir 1) (fn f (where (= N 2)) (yield))", "K1920", "(= N 2)", "a fact"),
        ("(kir 1) (fn f (let () (launch)) (yield))", "K1920", "(launch)", "no operation `launch`"),
        ("(kir 1) (fn f (let () (reduce sum)) (yield))", "K1920", "(reduce sum)", "REDUCTION AXES FLAG"),
        ("(kir 1) (fn f (let () (constant (1_0))) (yield))", "K1920", "1_0", "a number"),
        (f"(kir 1) (fn f (let () (size {'9' * 5000})) (yield))", "K1920", "9" * 5000, "too long"),
        (f"(kir 1) (fn f (let () (size {'9' * 399})) (yield))", "K1920", "9" * 399, "too large"),
        ("(kir 1) (fn f (yield x))", "K1930", "x", "not defined"),
        ("(kir 1) (fn f (let ((x (f32))) (map abs x)) (yield))", "K1930", "x", "not defined"),
        ('(kir 1) (fn f (results "S") (yield))', "K1930", '"S"', "not defined"),
        ("(kir 1) (fn f (parameters (x (f32)) (x (i8))) (yield))", "K1930", "(x (i8))", "defined twice"),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_file_is_an_error_at_the_fault(text, code, place, words):
    module, (diagnostic,) = kir.read(Source("bad.kir", text))
    assert module is None
    assert (diagnostic.code, diagnostic.span.text) == (code, place)
    assert words in diagnostic.message


def test_each_function_reports_its_own_error():
    _, diagnostics = kir.read(Source("bad.kir", "(kir 1)\n(fn f)\n(fn g (yield))\n(fn h (yield x))"))
    assert [diagnostic.line for diagnostic in diagnostics] == [2, 4]


def test_a_long_else_if_chain_reads_back_and_keeps_its_bound():
    chain = " else ".join(f"if n == {k} {{ {k + 1} }}" for k in range(70))
    module = check(f"fn f(n: i64, x: f32[71]) {{ x[{chain} else {{ 0 }}] }}").module
    limit, text = sys.getrecursionlimit(), kir.write(module)
    assert kir.write(check(text, "chain.kir").module) == text
    assert sys.getrecursionlimit() == limit
