"""What may be passed as a tensor, and when it is copied."""

import math
import pickle

import numpy as np
import pytest
from runtime_support import f32, identity, refusal

from kina_runtime import ELEMENTS, as_array, dlpack, element_of


def unaligned(array):
    shifted = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    assert not shifted.flags.aligned
    assert not shifted.flags.writeable
    return shifted


class Foreign:
    """A tensor of another library, which NumPy knows only through DLPack."""

    def __init__(self, array, device=1):
        self.array = array
        self.device = device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


class Unwilling:
    def __array__(self, dtype=None, copy=None):
        raise RuntimeError("detach it first")


class ForeignBfloat(Foreign):
    def __dlpack__(self, **options):
        capsule = self.array.view(np.uint16).__dlpack__()
        dlpack._tensor_in(capsule, b"dltensor").contents.code = 4
        return capsule


@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize("shape", [(), (0,), (2, 3), (2, 0, 1)])
def test_every_element_type_goes_in_and_comes_out(element, shape):
    array = f32(*shape).astype(ELEMENTS[element])
    result = identity(element, len(shape))(array)
    assert type(result) is np.ndarray
    assert (element_of(result.dtype), result.shape) == (element, shape)
    assert result.tobytes() == array.tobytes()
    assert result.flags.writeable


@pytest.mark.parametrize(
    "make",
    [
        lambda array: array,
        lambda array: array[1:],
        unaligned,
        Foreign,
        lambda array: pickle.loads(pickle.dumps(array)),
        lambda array: array.view(np.memmap),
    ],
)
def test_dense_arrays_are_not_copied(make):
    seen = []
    value = make(f32(3, 4))
    array = getattr(value, "array", value)
    assert np.array_equal(identity("f32", 2, seen=seen)(value), array)
    assert seen == [array.ctypes.data]


def test_bfloat_comes_through_dlpack():
    seen = []
    array = f32(5).astype(ELEMENTS["bf16"])
    assert identity("bf16", 1, seen=seen)(ForeignBfloat(array)).tolist() == [0, 1, 2, 3, 4]
    assert seen == [array.ctypes.data]


@pytest.mark.parametrize(
    "make",
    [
        np.asfortranarray,
        lambda array: array[::-1, ::2],
        lambda array: array.astype(">f4"),
        lambda array: np.broadcast_to(array[0], (2, 4)),
        lambda array: unaligned(array).T,
        lambda array: Foreign(array.T),
    ],
)
def test_other_layouts_are_copied_and_left_alone(make):
    value = make(f32(3, 4))
    array = getattr(value, "array", value)
    before = array.copy()
    assert np.array_equal(identity("f32", 2)(value), before)
    assert np.array_equal(array, before)


def test_a_wrong_element_type_is_refused_with_the_cure():
    assert refusal(identity("f32", 1), np.zeros(3)) == (
        "argument `x` of f: expected f32[N0], got f64[3]; "
        "element types never convert silently, so write `.astype(np.float32)`"
    )
    assert "`.astype(ml_dtypes.bfloat16)`" in refusal(identity("bf16", 1), np.zeros(3, np.uint16))
    assert "got i32[1]" in refusal(identity("i64", 1), np.zeros(1, np.int32))
    assert "got f32;" in refusal(identity("f64", 0), np.float32(1))


@pytest.mark.parametrize(
    ("element", "value"),
    [
        ("bool", True),
        ("bool", 1),
        ("u8", 255),
        ("i8", -128),
        ("i32", 2.0),
        ("i32", True),
        ("i64", 2**63 - 1),
        ("f16", 0.1),
        ("bf16", 3),
        ("f32", 0.1),
        ("f32", np.float64(0.1)),
        ("f32", 2**24 + 1),
        ("f32", -math.inf),
        ("f32", math.nan),
        ("f64", 10**30),
    ],
)
def test_numbers_and_lists_take_the_type_of_the_parameter(element, value):
    wanted = np.array(value, ELEMENTS[element]).tobytes()
    assert identity(element, 0)(value).tobytes() == wanted
    assert identity(element, 2)([(value,), (value,)]).tobytes() == 2 * wanted


@pytest.mark.parametrize(
    ("element", "value"),
    [
        ("bool", 2),
        ("u8", 300),
        ("u8", -1),
        ("u8", 1.5),
        ("i8", 128),
        ("i32", 2**31),
        ("i32", math.nan),
        ("i64", 2**63),
        ("i64", 2.0**63),
        ("i64", math.inf),
        ("i64", 10**30),
        ("f16", 70000),
        ("f32", 1e300),
    ],
)
def test_lossy_numbers_are_refused(element, value):
    assert f"got {value}, which does not fit in {element}" in refusal(identity(element, 0), value)
    assert "at position [1], which does not fit" in refusal(identity(element, 1), [0, value])


def test_integers_in_a_list_stay_exact():
    assert identity("i64", 1)([2**53 + 1, 1.0]).tolist() == [2**53 + 1, 1]
    assert identity("i32", 1)(range(3)).tolist() == [0, 1, 2]
    assert identity("u8", 2)([[], []]).shape == (2, 0)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "a value of type NoneType"),
        ("12", "a value of type str"),
        ({"a": 1}, "a value of type dict"),
        ([[1], [1, 2]], "not all of the same length"),
        ([1, "2"], "a list that holds '2'"),
        ([None], "a list that holds None"),
        ([1j], "a list that holds 1j"),
        ([10**400], "does not fit in f32"),
        (Unwilling(), "cannot be read: detach it first"),
        ([Unwilling()], "cannot be read: detach it first"),
        (np.array([None]), "got object[1]"),
        (np.ma.masked_less(f32(3), 1), "a masked array"),
        (Foreign(f32(3), device=2), "not in the CPU's memory"),
    ],
)
def test_other_values_are_refused(value, cause):
    assert cause in refusal(identity("f32", 1), value)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", ">i8", "u8", np.longlong])
def test_any_integers_are_indices(dtype):
    function = identity("i64", 1, bound=3)
    assert function(np.array([2, 0], dtype)).tolist() == [2, 0]
    assert "got 3 at position [1]" in refusal(function, np.array([2, 3], dtype))


def test_indices_are_never_wrapped_or_truncated():
    function = identity("i64", 1, bound=3)
    assert str(2**64 - 1) in refusal(function, np.array([2**64 - 1], np.uint64))
    assert "got f32[1]" in refusal(function, f32(1))
    assert "got bool[1]" in refusal(function, np.array([True]))
    assert "got -1 at position [0]" in refusal(function, unaligned(np.array([-1])))
    assert "got 3; an index must be" in refusal(identity("i64", 0, bound=3), 3)


def test_as_array_keeps_the_element_type():
    assert as_array(Foreign(f32(2)), "x").dtype == np.float32
    assert refusal(as_array, "text", "p.w") == "argument `p.w`: expected a tensor, got a value of type str"
