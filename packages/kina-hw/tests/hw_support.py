"""Runs compiled code under a suspicious runtime, and compares it with the interpreter.

Every block ends at a page that faults, starts full of garbage, and must be released exactly once. Inputs are
read-only pages. Parallel tasks run backwards, on as many pretended workers as asked for.
"""

import ctypes
import mmap
from dataclasses import replace
from functools import cache

import ml_dtypes
import numpy as np

import kina_ad
import kina_hw
import kina_types
from kina_hw import jit
from kina_hw.tile.verify import verify
from kina_types.interpreter import interpret

DTYPES = {
    "bool": np.bool_, "u8": np.uint8, "i8": np.int8, "i32": np.int32, "i64": np.int64,
    "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64,
}  # fmt: skip

# The schedules of the other targets, in instructions that this machine has.
HOST = kina_hw.host_target()
SCHEDULES = {
    target.name: replace(target, architecture=HOST.architecture, cpu=HOST.cpu, features=HOST.features)
    for target in kina_hw.targets.TARGETS
}

_libc = ctypes.CDLL(None)
_word = ctypes.c_int64
_Allocate = ctypes.CFUNCTYPE(_word, _word, _word)
_Release = ctypes.CFUNCTYPE(None, _word, _word)
_Task = ctypes.CFUNCTYPE(None, _word, _word, _word)
_Parallel = ctypes.CFUNCTYPE(None, _word, _Task, _word, _word)
_Pass = ctypes.CFUNCTYPE(ctypes.c_int32, _word, _word, _word, _word)
_Spread = ctypes.CFUNCTYPE(ctypes.c_int32, _word, _Pass, _word, _word)
_Print = ctypes.CFUNCTYPE(_word, *[_word] * 5)
_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5)


class _Call(ctypes.Structure):
    _fields_ = (
        ("allocate", _Allocate),
        ("release", _Release),
        ("parallel", _Parallel),
        ("threads", _word),
        ("stack_limit", _word),
        ("details", _word * 8),
        ("print", _Print),
        ("collective", _word),
        ("spread", _Spread),
    )


class FailedError(Exception):
    pass


def _guarded(size, content=None):
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    base = pages.ctypes.data
    block = pages[mmap.PAGESIZE + room - size : mmap.PAGESIZE + room]
    block[:] = 0xFF if content is None else np.frombuffer(content, np.uint8)
    _libc.mprotect(_word(base), _word(len(pages)), 0)
    access = mmap.PROT_READ | (mmap.PROT_WRITE if content is None else 0)
    _libc.mprotect(_word(base + mmap.PAGESIZE), _word(room), access)
    return base + mmap.PAGESIZE + room - size, block


def flat(source, name="f"):
    checked = kina_types.check(source)
    assert checked.ok, [diagnostic.message for diagnostic in checked.diagnostics]
    return kina_ad.stage(checked.module, name, kina_ad.Specialisation()).module


def lowered(source, target=HOST):
    program = kina_hw.lower(flat(source), target)
    verify(program)
    return program


@cache
def compiled(source, target=HOST):
    return Compiled(source, target)


class Compiled:
    """After a call, `allocations` has the size of each block, `peak` the most bytes that were live, and
    `passes` the count of independent passes.
    """

    def __init__(self, source, target):
        self.module = flat(source) if isinstance(source, str) else source
        self.program = kina_hw.lower(self.module, target)
        verify(self.program)
        self.loaded = jit.load_object(jit.compile_object(self.program))

    def _dims(self, arrays, given):
        function = self.module.functions[0]
        for parameter, array in zip(function.body.parameters, arrays, strict=True):
            given = {d.variable: n for d, n in zip(parameter.type.dims, array.shape, strict=True)} | given
        return {generic.name: given[generic.name] for generic in function.generics}

    def __call__(self, *arrays, threads=3, **dims):
        live, strays, self.allocations, self.peak, self.passes = {}, [], [], 0, 0

        def allocate(_, size):
            if not 0 <= size < 1 << 31:
                return 0
            address, live[address] = _guarded(size)
            self.allocations.append(size)
            self.peak = max(self.peak, sum(map(len, live.values())))
            return address

        def release(_, address):
            if live.pop(address, None) is None:
                strays.append(address)

        def parallel(_, task, environment, count):
            for index in reversed(range(count)):
                task(environment, index, index % threads)

        def spread(own, run, environment, count):
            self.passes += count
            return next(
                filter(None, (run(environment, index, -1, own) for index in reversed(range(count)))), 0
            )

        call = _Call(
            _Allocate(allocate), _Release(release), _Parallel(parallel), threads, spread=_Spread(spread)
        )
        call.print = _Print(lambda *_: 0)
        inputs = [_guarded(array.nbytes, array.tobytes()) for array in arrays]
        types = self.module.functions[0].result_types
        results, extents = (_word * len(types))(), (_word * sum(len(t.shape) for t in types))()
        arguments = (_word * len(inputs))(*[address for address, _ in inputs])
        sizes = list(self._dims(arrays, dims).values())
        entry = _Entry(self.loaded.address)
        if status := entry(ctypes.addressof(call), arguments, (_word * len(sizes))(*sizes), results, extents):
            failure = self.program.failures[status - 1]
            raise FailedError(f"{failure.code}: {failure.message.format(*call.details)}")
        assert not strays
        assert sorted(live) == sorted(results), "every block is released or returned, once"
        remaining = iter(extents)
        outputs = []
        for address, type_ in zip(results, types, strict=True):
            shape = [next(remaining) for _ in type_.shape]
            outputs.append(np.ndarray(shape, DTYPES[str(type_.dtype)], live[address].tobytes()))
        return outputs

    def agrees(self, *arrays, tolerance=0.0, **dims):
        """With no tolerance the values must be the same, signs of zero aside."""
        expected = interpret(self.module, self._dims(arrays, dims), list(arrays))
        for got, wanted in zip(self(*arrays, **dims), expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            if got.dtype.kind in "biu":
                np.testing.assert_array_equal(got, wanted)
            else:
                np.testing.assert_allclose(got.astype(float), wanted.astype(float), tolerance, tolerance)


def whole(*shape, dtype="f32", seed=0):
    """Small integers, whose sums are exact in any order."""
    values = np.random.default_rng([seed, *shape]).integers(-4, 5, shape)
    return np.asarray(values > 0 if dtype == "bool" else values).astype(DTYPES[dtype])


def normal(*shape, dtype="f32", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(DTYPES[dtype])
