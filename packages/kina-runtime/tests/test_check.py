"""The signature check: dimensions, shapes, facts and indices."""

import itertools
import operator
import random
from dataclasses import replace

import numpy as np
import pytest
from runtime_support import f32, model_type, refusal, signature, tensor

from kina_runtime import Function
from kina_runtime.signature import (
    Dimension,
    Extent,
    Fact,
    Failure,
    Operation,
    Parameter,
    Signature,
    Tensor,
    Tuple,
)


def dimensions_of(parameters, dimensions, **rest):
    """A function that returns the dimensions that its entry was given."""
    result = tensor("i64", len(dimensions))
    return Function(signature(parameters, result, dimensions, **rest), lambda dims, _: [list(dims.values())])


MATMUL = dimensions_of(
    {"a": tensor("f32", "M", "K"), "b": tensor("f32", "K", "N")},
    [Dimension("M", Extent(0, 0)), Dimension("K", Extent(0, 1)), Dimension("N", Extent(1, 1))],
)
# E comes first, though it is found from H.
HEADS = dimensions_of(
    {"x": Tensor("f32", (Operation("*", "H", "E"),), "f32[H * E]")},
    [Dimension("E", Operation("//", Extent(0, 0), "H")), Dimension("H")],
)


def test_dimensions_come_from_extents():
    assert MATMUL(f32(2, 0), b=f32(0, 5)).tolist() == [2, 0, 5]
    assert HEADS(f32(12), H=np.int32(3)).tolist() == [4, 3]


def test_wrong_shape_names_the_argument_and_where_the_dimensions_came_from():
    assert refusal(MATMUL, f32(2, 3), f32(4, 5)) == (
        "argument `b` of f: expected f32[K, N], got f32[4, 5]; "
        "the shape must be [3, 5], since K = 3 (from `a`), N = 5 (from `b`)"
    )
    assert "must be [10], since E = 2 (from `x`), H = 5 (by keyword)" in refusal(HEADS, f32(12), H=5)


def test_wrong_rank():
    message = refusal(MATMUL, f32(3), f32(3, 1))
    assert message == "argument `a` of f: expected f32[M, K] (rank 2), got f32[3] (rank 1)"


def test_a_keyword_must_agree_with_the_arguments():
    assert MATMUL(f32(2, 3), f32(3, 4), K=3).tolist() == [2, 3, 4]
    assert refusal(MATMUL, f32(2, 3), f32(3, 4), K=7) == (
        "dimension `K` of f: expected 3 (from `a`), got 7; `a` must be f32[M, K] and is f32[2, 3]"
    )
    assert "expected 12" in refusal(dimensions_of({}, [Dimension("L", 12)]), L=11)


def test_a_keyword_is_free_when_its_source_divides_by_zero():
    assert HEADS(f32(0), H=0, E=9).tolist() == [9, 0]
    assert "must be [0]" in refusal(HEADS, f32(4), H=0)


@pytest.mark.parametrize("value", [-1, 2.0, "2", True, None, 2**63, -(2**63)])
def test_a_dimension_is_a_natural_number(value):
    assert "dimension `H` of f: expected a natural number" in refusal(HEADS, f32(4), H=value)


def test_a_dimension_cannot_be_found_negative():
    shifted = dimensions_of(
        {"x": Tensor("f32", (Operation("+", "N", 1),), "f32[N + 1]")},
        [Dimension("N", Operation("-", Extent(0, 0), 1))],
    )
    assert shifted(f32(1)).tolist() == [0]
    assert "got -1 from `x`; `x` must be f32[N + 1] and is f32[0]" in refusal(shifted, f32(0))


def test_defaults_and_hidden_dimensions():
    dimensions = [
        Dimension("size", default=2),
        Dimension("stride", default="size"),
        Dimension("A", 5, keyword=False),
    ]
    function = dimensions_of({}, dimensions)
    assert function().tolist() == [2, 2, 5]
    assert function(size=3).tolist() == [3, 3, 5]
    assert function(stride=1).tolist() == [2, 1, 5]
    assert refusal(function, A=5) == "f has no parameter or dimension `A`"
    assert "`H` of f: the arguments do not determine it, so pass it by keyword" in refusal(HEADS, f32(4))


def test_a_broken_fact_shows_its_values():
    function = dimensions_of(
        {"x": tensor("f32", "D")},
        [Dimension("D", Extent(0, 0)), Dimension("other", default=1), Dimension("H", default=5)],
        facts=(Fact(Operation("==", Operation("%", "D", "H"), 0), "D % H == 0"),),
    )
    assert function(f32(12), H=4).tolist() == [12, 1, 4]
    assert refusal(function, f32(12)) == (
        "f needs `D % H == 0`, which is false with D = 12 (from `x`), H = 5 (by default)"
    )


def test_overflow_never_passes():
    # 2**32 * 2**32 would wrap to the extent, which is 0.
    assert "an overflow" in refusal(
        dimensions_of({"x": Tensor("f32", (Operation("*", "N", "N"),), "f32[N * N]")}, [Dimension("N")]),
        f32(0),
        N=2**32,
    )
    assert "an overflow" in refusal(dimensions_of({}, [Dimension("N", 2**70)]))


OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda left, right: left // right if right else 0,
    "%": lambda left, right: left % right if right else left,
    "minimum": min,
    "maximum": max,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": lambda left, right: bool(left and right),
    "or": lambda left, right: bool(left or right),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_arithmetic_agrees_with_python(name):
    numbers = [-(2**63), -7, -2, -1, 0, 1, 2, 6, 7, 2**63 - 1]
    for left, right in itertools.product(numbers, repeat=2):
        exact = int(OPERATORS[name](left, right))
        fits = -(2**63) <= exact < 2**63

        def claim(comparison, left=left, right=right, value=exact if fits else 0):
            fact = Fact(Operation(comparison, Operation(name, left, right), value), "claim")
            return Function(signature({}, facts=(fact,)), lambda dims, arrays: [])

        if fits:
            assert claim("==")() == ()
        assert ("is false" if fits else "overflows") in refusal(claim("!="))


def test_an_index_out_of_range_is_refused_with_its_position():
    function = dimensions_of(
        {"table": tensor("f32", "V"), "tokens": Tensor("i64", (2, 3, 4), "Index[V][2, 3, 4]", "V")},
        [Dimension("V", Extent(0, 0))],
    )
    generator = random.Random(1)
    for bad in (-1, 5, 2**62, -(2**63)):
        tokens = np.full((2, 3, 4), 4)
        assert function(f32(5), tokens).tolist() == [5]
        position = [generator.randrange(extent) for extent in tokens.shape]
        tokens[tuple(position)] = bad
        assert refusal(function, f32(5), tokens) == (
            f"argument `tokens` of f: expected Index[V][2, 3, 4], got {bad} at position {position}; "
            "an index must be at least 0 and below 5, since V = 5 (from `table`)"
        )


def test_binding_mistakes():
    assert refusal(MATMUL, f32(1, 1)) == "f is missing the argument `b`"
    assert refusal(MATMUL, 1, 2, 3) == "f takes 2 positional arguments, got 3"
    assert refusal(MATMUL, 1, 2, a=3) == "f got two values for `a`"
    assert refusal(MATMUL, 1, c=3) == "f has no parameter or dimension `c`"


EVERYTHING = Signature(
    "größe",
    (Parameter("p", model_type(2)), Parameter("i", Tensor("i64", (), "Index[N]", "N"), default=0)),
    Tuple((Tensor("bf16", (None, "N"), "bf16[?K, N]"),)),
    (Dimension("N", Operation("minimum", Extent(0, 0), 4), default=1, keyword=False),),
    (Fact(Operation(">=", "N", 1), "N >= 1"),),
    (Failure("K7110", "{0} is wrong", "a.kina", 3, 4),),
)


def test_a_signature_survives_json():
    assert Signature.from_json(EVERYTHING.to_json()) == EVERYTHING


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version":1', '"version":2', "has version 2"),
        ("Tensor", "Other", "damaged"),
        ('"Extent":[0,0]', '"Extent":[0]', "damaged"),
        ('"signature"', '"other"', "not a signature"),
    ],
)
def test_damaged_json_is_refused(old, new, cause):
    with pytest.raises(ValueError, match=cause):
        Signature.from_json(EVERYTHING.to_json().replace(old, new))


@pytest.mark.parametrize(
    ("dimensions", "cause"),
    [
        ((), "has no 'N'"),
        ((Dimension("N", Extent(0, 1)),), "has no Extent"),
        ((Dimension("N", Extent(9, 0)),), "has no Extent"),
        ((Dimension("N", "M"), Dimension("M", "N")), "cycle"),
        ((Dimension("N"), Dimension("N")), "same name"),
    ],
)
def test_an_inconsistent_signature_never_reaches_native_code(dimensions, cause):
    with pytest.raises(ValueError, match=cause):
        Function(replace(EVERYTHING, dimensions=dimensions), lambda dims, arrays: [])
