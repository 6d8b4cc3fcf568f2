"""The dispatcher must always reach the function that `specialise` would have chosen."""

import gc
import weakref

import numpy as np
import pytest
from runtime_support import echo, f32, identity, model_type, refusal, signature, tensor

from kina_runtime import ArgumentError, Dispatcher, Function, element_of, members
from kina_runtime.signature import Dimension, List, Struct, Tuple


class Counting(Dispatcher):
    def __init__(self, parameters, specialise):
        self.misses = 0

        def counted(args, kwargs):
            self.misses += 1
            return specialise(*args, **kwargs)

        super().__init__(parameters, counted)


def generic_identity(x):
    element = "f32" if type(x) is float else element_of(np.asarray(x).dtype)
    return identity(element, np.ndim(x))


def test_each_form_is_specialised_once_for_all_sizes():
    function = Counting(["x"], generic_identity)
    values = [f32(2), f32(5), f32(2, 2), f32(3, 2).T, np.ones(3), np.array(0.1), np.int8(3), 7, True]
    for value in 3 * values:
        result = function(value)
        assert result.dtype == np.asarray(value).dtype
        assert np.array_equal(result, value)
    assert function.misses == len(values) - 2


def test_a_number_does_not_take_the_type_of_an_earlier_call():
    function = Counting(["x"], generic_identity)
    assert function(np.array(0.1)).dtype == np.float64
    assert function(0.1).dtype == np.float32
    assert function(1).dtype == np.int64


def test_lists_are_always_looked_at():
    function = Counting(["x"], generic_identity)
    assert [function(value).dtype for value in ([1.5], [1], [1.5])] == [np.float64, np.int64, np.float64]


def test_list_lengths_are_told_apart_under_dotted_keys():
    function = Counting(["p"], lambda p: echo(model_type(len(members(members(p)["h"])))))
    for layers in (1, 2, 3, 2, 1):
        weights = {
            f"h.{layer}.{key}": f32(*shape) for layer in range(layers) for key, shape in SHAPES.items()
        }
        assert len(function({**weights, "scale": 1.0})["h"]) == layers
    assert function.misses == 3


SHAPES = {"w": (2,), "b": (), "spare": (1,)}


def test_a_generic_tree_keeps_its_keys_and_its_kind():
    def specialise(p):
        if isinstance(p, dict):
            return echo(Struct("P", tuple((key, tensor("i64")) for key in p)))
        return echo((List if isinstance(p, list) else Tuple)((tensor("i64"),) * len(p)))

    function = Counting(["p"], specialise)
    for value in 2 * [{"a": 1}, {"a": 1, "b": 2}, {"b": 1}, [1], (1,), {"0": 1}]:
        assert function(value) == value
    assert function.misses == 6


def test_keywords_that_the_function_does_not_take_choose_it():
    def specialise(T="f32", N=None):
        result = tensor(T, "N")
        return Function(signature({}, result, [Dimension("N")]), lambda dims, _: [np.zeros(dims["N"])])

    function = Counting([], specialise)
    for size in (1, 2):
        assert function(N=size, T="f64").dtype == np.float64
        assert function(T="i8", N=size).dtype == np.int8
        assert function(N=size).shape == (size,)
    assert function.misses == 3


def test_positions_count_in_the_full_list_of_parameters():
    def specialise(*args, **kwargs):
        names = [*"xab"[: len(args)], *kwargs]
        scalars = dict.fromkeys(names, tensor("i64"))
        return Function(signature(scalars, Struct("S", tuple(scalars.items()))), lambda dims, arrays: arrays)

    function = Counting("xab", specialise)
    for _ in range(2):
        assert function(1, b=2) == {"x": 1, "b": 2}
        assert function(1, 2) == {"x": 1, "a": 2}
    assert function.misses == 2


def test_a_refused_call_is_explained_and_forgotten():
    pair = echo(tensor("f32", 2))
    function = Counting(["p"], lambda p: pair)
    assert "got f32[3]" in refusal(function, f32(3))
    assert function(f32(2)).tolist() == [0, 1]
    assert "got f32[3]" in refusal(function, f32(3))
    assert "got f64[2]" in refusal(function, np.zeros(2))


def test_errors_of_specialise_pass_through():
    def specialise(args, kwargs):
        raise ArgumentError("no")

    assert refusal(Dispatcher([], specialise)) == "no"
    with pytest.raises(TypeError, match="must return a Function"):
        Dispatcher([], lambda args, kwargs: None)()


def test_a_dispatcher_in_a_cycle_is_collected():
    function = Counting(["x"], generic_identity)
    function(1)
    reference = weakref.ref(function)
    del function
    gc.collect()
    assert reference() is None
