"""Measures how fast the cores multiply and add in registers, which no product can beat."""

import ctypes
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from kina_hw import host_target, jit
from kina_hw.tile import ir
from kina_hw.tile.builder import Builder, Variable
from kina_hw.tile.term import Term

from . import machine

# More independent sums than any CPU has multiplications in flight, and few enough for its registers.
_CHAINS = 12
_STEPS = 10_000_000
_ROUNDS = 5


@cache
def _loop() -> tuple[jit.Loaded, int]:
    """A function of the address of some floats, and the operations that it does."""
    builder = Builder(host_target())
    lanes = builder.lanes(ir.Scalar.F32)

    def body(parameters: list[Term]) -> None:
        (data,) = parameters
        factor, *sums = (Variable(data.load(ir.Scalar.F32, n * lanes, lanes)) for n in range(_CHAINS + 1))
        with builder.range(0, _STEPS, carry=sums):
            for total in sums:
                total.value = factor.value.fma(factor.value, total.value)
        for n, total in enumerate(sums):
            data.store(total.value, n * lanes)

    builder.function(ir.ENTRY, ir.Role.HOST, [ir.POINTER], body)
    return jit.load_object(jit.compile_object(builder.finish())), 2 * lanes * _CHAINS * _STEPS


def rate() -> float:
    """In f32 operations a second, on all cores, with the vectors that Kina would use."""
    (loaded, operations), cores = _loop(), machine.core_count()
    run = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(loaded.address)
    seconds = []
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(_ROUNDS):
            start = time.perf_counter()
            list(pool.map(run, [ctypes.create_string_buffer(1024) for _ in range(cores)]))
            seconds.append(time.perf_counter() - start)
    return cores * operations / statistics.median(seconds)
