"""Structs, tuples and lists, in and out."""

import random
from types import MappingProxyType

import numpy as np
import pytest
from runtime_support import echo, f32, model_type, refusal, tensor

from kina_runtime import members
from kina_runtime.signature import List, Struct, Tuple

MODEL = echo(model_type(2))
NESTED = {"h": [{"w": [1, 2], "b": 3}, {"w": [4, 5], "b": 6}], "scale": 7}
DOTTED = {"scale": 7, "h.1.w": [4, 5], "h.1.b": 6, "h.0.w": [1, 2], "h.0.b": 3}


def plain(tree):
    if isinstance(tree, np.ndarray):
        return tree.tolist()
    if isinstance(tree, dict):
        return {key: plain(item) for key, item in tree.items()}
    return type(tree)(map(plain, tree))


@pytest.mark.parametrize(
    "value",
    [
        NESTED,
        DOTTED,
        MappingProxyType(DOTTED),
        {**NESTED, "h": tuple(NESTED["h"])},
        {"h": {0: NESTED["h"][0], "1.w": [4, 5]}, "h.1": {"b": 6}, "scale": 7},
        {**DOTTED, "h.0.mask": "spare", "other.9": None, "scale.x": 1, "h.note": 1, 3: 4},
    ],
)
def test_nested_and_dotted_keys_mean_the_same(value):
    assert plain(MODEL(value)) == NESTED


def test_tuples_lists_and_empty_trees():
    tree = Tuple((List((tensor("i32"),)), Tuple(()), Struct("S", (("none", List(())),))))
    assert plain(echo(tree)([(1,), [], {}])) == ([1], (), {"none": []})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (
            {key: item for key, item in DOTTED.items() if key != "h.1.b"},
            "argument `p.h.1.b` of f: expected f32, but that key is missing",
        ),
        ({**DOTTED, "h.1.w": f32(3)}, "argument `p.h.1.w` of f: expected f32[2], got f32[3]"),
        ({**DOTTED, "h.0.w": np.zeros(2)}, "argument `p.h.0.w` of f: expected f32[2], got f64[2]"),
        ({**DOTTED, "h.2.w": 1}, "argument `p.h` of f: expected a list of length 2, got one with an item 2"),
        ({**NESTED, "h": []}, "argument `p.h` of f: expected a list of length 2, got one of length 0"),
        ({**NESTED, "h.0.b": 1}, "argument `p.h.0.b` of f: expected f32, got two values"),
        ([1, 2], "argument `p` of f: expected a dict with the fields of Model, got a value of type list"),
        (
            {**NESTED, "h": f32(2)},
            "argument `p.h` of f: expected a list of length 2, got a value of type numpy",
        ),
    ],
)
def test_a_refusal_has_the_dotted_path(value, message):
    assert refusal(MODEL, value).startswith(message)


def random_tree(generator, depth):
    """A type and a value of it."""
    if depth == 0 or generator.random() < 0.2:
        return tensor("i32"), generator.randrange(1000)
    types, values = zip(
        *(random_tree(generator, depth - 1) for _ in range(generator.randint(1, 3))), strict=True
    )
    return generator.choice(
        [
            (Tuple(types), values),
            (List(types), list(values)),
            (Struct("S", tuple(zip("abc", types, strict=False))), dict(zip("abc", values, strict=False))),
        ]
    )


def partly_dotted(generator, value):
    if isinstance(value, int):
        return value
    result = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        inner = partly_dotted(generator, item)
        if isinstance(inner, dict):
            result |= {f"{key}.{name}": inner.pop(name) for name in list(inner) if generator.random() < 0.5}
        result[str(key)] = inner
    return result


def expanded(value):
    inner = members(value)
    return value if inner is None else {key: expanded(item) for key, item in inner.items()}


def test_any_mix_of_nesting_and_dots_is_understood():
    generator = random.Random(2)
    for _ in range(200):
        tree, value = random_tree(generator, 4)
        mixed = partly_dotted(generator, value)
        assert plain(echo(tree)(mixed)) == value
        assert expanded(mixed) == expanded(value)


def test_members_gives_one_level():
    assert members({"a.b.c": 1, "a.d": 2, "e": 3, "e.spare": 4}) == {"a": {"b.c": 1, "d": 2}, "e": 3}
    assert members((5, 6)) == {"0": 5, "1": 6}
    assert members(f32(2)) is None
