"""Hand-written signatures, and entries that follow native/include/kina/abi.h by way of ctypes."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int32, c_int64, c_uint64, c_void_p

import numpy as np
import pytest

from kina_runtime import ELEMENTS, ArgumentError, Function
from kina_runtime.signature import Dimension, Extent, List, Parameter, Signature, Struct, Tensor, Tuple

TASK = CFUNCTYPE(None, c_void_p, c_int64, c_int64)


class Call(ctypes.Structure):
    _fields_ = (
        ("allocate", CFUNCTYPE(c_void_p, c_void_p, c_int64)),
        ("release", CFUNCTYPE(None, c_void_p, c_void_p)),
        ("parallel", CFUNCTYPE(None, c_void_p, TASK, c_void_p, c_int64)),
        ("threads", c_int64),
        ("stack_limit", c_uint64),
        ("details", c_int64 * 8),
    )


ENTRY = CFUNCTYPE(
    c_int32, POINTER(Call), POINTER(c_void_p), POINTER(c_int64), POINTER(c_void_p), POINTER(c_int64)
)


def native(signature, body):
    """`body(call, addresses, dims)` returns the result arrays, or a status."""

    @ENTRY
    def entry(call, arguments, dims, results, extents):
        arrays = body(call, arguments, dims)
        if isinstance(arrays, int):
            return arrays
        for position, array in enumerate(arrays):
            results[position] = call.contents.allocate(call, array.nbytes)
            ctypes.memmove(results[position], array.tobytes(), array.nbytes)
        for position, extent in enumerate(extent for array in arrays for extent in array.shape):
            extents[position] = extent
        return 0

    return Function(signature, ctypes.cast(entry, c_void_p).value, owner=entry)


def load(address, element, shape):
    dtype = ELEMENTS[element]
    data = ctypes.string_at(address, int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape)


def tensor(element, *shape):
    return Tensor(element, shape, f"{element}[{', '.join(map(str, shape))}]" if shape else element)


def signature(parameters, result=None, dimensions=(), **rest):
    parameters = tuple(Parameter(name, tree) for name, tree in parameters.items())
    return Signature("f", parameters, result or Tuple(()), tuple(dimensions), **rest)


def identity(element, rank, *, bound=None, seen=None):
    """Native code that returns its argument `x`, and adds the address that it read to `seen`."""
    names = [f"N{axis}" for axis in range(rank)]
    kind = Tensor(element, tuple(names), tensor(element, *names).text, bound)

    def body(call, addresses, dims):
        if seen is not None:
            seen.append(addresses[0])
        return [load(addresses[0], element, dims[:rank])]

    dimensions = [Dimension(name, Extent(0, axis)) for axis, name in enumerate(names)]
    return native(signature({"x": kind}, kind, dimensions), body)


def echo(tree, dimensions=()):
    """Returns its argument `p`, rebuilt from its tensors."""
    return Function(signature({"p": tree}, tree, dimensions), lambda dims, arrays: arrays)


def model_type(layers):
    layer = Struct("Layer", (("w", tensor("f32", 2)), ("b", tensor("f32"))))
    return Struct("Model", (("h", List((layer,) * layers)), ("scale", tensor("f32"))))


def refusal(function, /, *args, **kwargs):
    with pytest.raises(ArgumentError) as caught:
        function(*args, **kwargs)
    assert caught.value.code == "K7010"
    return caught.value.message


def f32(*shape):
    return np.arange(int(np.prod(shape)), dtype=np.float32).reshape(shape)
