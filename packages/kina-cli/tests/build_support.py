"""Builds libraries, and calls them through the C ABI as version 1 lays it out."""

import ctypes
import os
import subprocess
from ctypes import POINTER, c_char, c_char_p, c_int32, c_int64, c_size_t, c_void_p

import numpy as np

from kina.cli import main

ELEMENTS = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("element", c_int32), ("rank", c_int32), ("shape", POINTER(c_int64)))


class Dimension(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_int64))


class Error(ctypes.Structure):
    _fields_ = (
        ("code", c_int32),
        ("line", c_int32),
        ("column", c_int32),
        ("file", c_char * 256),
        ("message", c_char * 2048),
    )


def build(directory, text, *words, name="model"):
    source, output = directory / f"{name}.kina", directory / f"{name}.so"
    source.write_text(text, "utf-8")
    assert main(["build", str(source), *words, "-o", str(output)]) == 0
    return output


def compile_c(directory, *words, compiler=None):
    command = [compiler or os.environ.get("CC", "cc"), *STRICT, "-I.", *map(str, words)]
    subprocess.run(command, cwd=directory, check=True)


def tensor(array, **changes):
    shape = (c_int64 * array.ndim)(*array.shape)
    fields = {"data": array.ctypes.data, "element": ELEMENTS.index(array.dtype.name), "rank": array.ndim}
    made = Tensor(**{**fields, "shape": shape, **changes})
    made.array = array
    return made


def call(path, function, arguments, dimensions=(), results=1):
    """The results as arrays, or the Error."""
    library, prefix = ctypes.CDLL(str(path)), f"kina_{path.stem}"
    tensors = [each if isinstance(each, Tensor) else tensor(each) for each in arguments]
    made, error = (Tensor * results)(*[Tensor(1, 1, 1)] * results), Error()
    status = library[f"{prefix}_{function}"](
        (Tensor * len(tensors))(*tensors),
        c_size_t(len(tensors)),
        (Dimension * len(dimensions))(*dimensions),
        c_size_t(len(dimensions)),
        made,
        c_size_t(results),
        ctypes.byref(error),
    )
    assert status == error.code
    arrays = [] if status else list(map(_copy, made))
    library[f"{prefix}_free"](made, c_size_t(results))
    assert not any(each.data for each in made)
    return error if status else arrays


def _copy(result):
    array = np.empty(result.shape[: result.rank], ELEMENTS[result.element])
    ctypes.memmove(array.ctypes.data, result.data, array.nbytes)
    return array
