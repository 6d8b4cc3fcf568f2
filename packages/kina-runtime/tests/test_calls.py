"""Running an entry: memory, failures, threads and fork."""

import ctypes
import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runtime_support import ENTRY, TASK, echo, f32, identity, load, native, refusal, signature, tensor

import kina_runtime
from kina_runtime import Function, RunError
from kina_runtime.signature import Failure, Parameter, Tuple


def live():
    gc.collect()
    return kina_runtime.memory().live


def test_a_result_lives_as_long_as_a_view_of_it_and_is_then_reused():
    function = identity("f32", 1)
    before = live()
    view = function(f32(2**18))[5:]
    address = view.ctypes.data - 20
    assert address % 64 == 0
    assert live() == before + 2**20
    del view
    assert live() == before
    assert kina_runtime.memory().kept >= 2**20
    assert function(f32(2**18)).ctypes.data == address
    kina_runtime.trim()
    assert kina_runtime.memory() == kina_runtime.Memory(live=before, peak=before, kept=0)


def test_several_results_with_extents_known_only_at_run_time():
    result = Tuple((tensor("i32", None, None), tensor("f64"), tensor("u8", None)))
    arrays = [np.ones((2, 3), np.int32), np.array(1.5), np.ones(4, np.uint8)]
    found = native(signature({}, result), lambda *_: arrays)()
    assert [array.tolist() for array in found] == [array.tolist() for array in arrays]


def test_a_default_stands_in_for_an_argument():
    parameters = (
        Parameter("x", tensor("f32"), default=0.5),
        Parameter("flag", tensor("bool"), default=False),
    )
    function = native(
        replace(signature({}, Tuple((tensor("f32"), tensor("bool")))), parameters=parameters),
        lambda call, addresses, dims: [load(addresses[0], "f32", ()), load(addresses[1], "bool", ())],
    )
    assert function() == (0.5, False)
    assert function(flag=True) == (0.5, True)
    assert function(2) == (2, False)


def test_a_failure_is_a_run_error_and_leaks_nothing():
    def body(call, addresses, dims):
        call.contents.allocate(call, 10**6)
        call.contents.details[0] = 9
        return 2

    failures = (Failure("K7210", "other"), Failure("K7120", "{0} is größer", "m.kina", 4, 11))
    before = live()
    with pytest.raises(RunError) as caught:
        native(signature({}, failures=failures), body)()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.message, error.line) == ("K7120", "9 is größer", 4)
    assert str(error) == "K7120: 9 is größer (at m.kina:4:11)"
    assert live() == before


def test_a_result_that_numpy_cannot_describe_is_a_run_error():
    @ENTRY
    def entry(call, arguments, dims, results, extents):
        results[0], results[1] = call.contents.allocate(call, 0), call.contents.allocate(call, 0)
        extents[0], extents[1], extents[2] = 0, 2**62, 2**62
        return 0

    result = Tuple((tensor("f32", None, None, None), tensor("f32")))
    function = Function(signature({}, result), ctypes.cast(entry, ctypes.c_void_p).value)
    before = live()
    with pytest.raises(RunError, match="K7210: NumPy cannot hold a result of f"):
        function()
    assert live() == before


def test_a_copy_too_large_to_make_is_a_run_error():
    with pytest.raises(RunError, match="K7210: out of memory while copying argument `x`"):
        identity("f32", 1)(np.broadcast_to(np.float32(0), (2**60,)))


def test_calls_leave_reference_counts_alone():
    function, array, wrong = identity("f32", 1), f32(3), f32(3, 1)
    function(array)

    def counts():
        return live(), *map(sys.getrefcount, (function, array, wrong, array.dtype))

    before = counts()
    for _ in range(100):
        function(array)
        function(x=array[::2])
        refusal(function, wrong)
    assert counts() == before


def test_a_python_entry_cannot_change_or_alias_an_argument():
    array = f32(2)
    assert not np.shares_memory(echo(tensor("f32", 2))(array), array)
    with pytest.raises(ValueError, match="read-only"):
        Function(signature({"x": tensor("f32", 2)}), lambda dims, arrays: arrays[0].fill(7))(array)
    assert array.flags.writeable


def test_a_function_in_a_cycle_is_collected():
    box = []
    box.append(Function(signature({}), lambda dims, arrays, box=box: box))
    reference = weakref.ref(box[0])
    del box
    gc.collect()
    assert reference() is None


def test_the_global_lock_is_released_during_a_call():
    # Ignoring its arguments, this entry returns 1, the status of the failure, if its thread holds the lock.
    address = ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p).value
    assert Function(signature({}, failures=(Failure("K9010", "the lock is held"),)), address)() == ()


def test_threads_may_call_at_once():
    def body(call, addresses, dims):
        out = np.zeros(16, np.int64)
        base = load(addresses[0], "i64", ())
        call.contents.parallel(call, TASK(lambda _, index, worker: out.put(index, base + index)), None, 16)
        return [out]

    function = native(signature({"x": tensor("i64")}, tensor("i64", 16)), body)
    with ThreadPoolExecutor(4) as executor:
        for base, result in enumerate(executor.map(function, range(100))):
            assert result.tolist() == list(range(base, base + 16))


def run_python(code, **variables):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    environment = {**os.environ, "PYTHONPATH": path, **variables}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)


MEETING = """
import os, threading
import kina_runtime
from runtime_support import TASK, native, signature

def body(call, addresses, dims):
    barrier, workers = threading.Barrier(call.contents.threads, timeout=20), []
    task = TASK(lambda _, index, worker: (barrier.wait(), workers.append(worker)))
    call.contents.parallel(call, task, None, call.contents.threads)
    print(kina_runtime.thread_count(), sorted(workers), flush=True)
    return []

meet = native(signature({}), body)
meet()
if os.fork() == 0:
    meet()
    os._exit(0)
os.wait()
meet()
"""


def test_the_pool_has_the_threads_asked_for_and_survives_fork():
    assert run_python(MEETING, KINA_NUM_THREADS="3").stdout == 3 * "3 [0, 1, 2]\n"


def test_a_malformed_variable_is_named():
    assert "K7010: KINA_NUM_THREADS must be" in run_python(MEETING, KINA_NUM_THREADS="many").stderr


def test_only_bfloat_pays_for_importing_ml_dtypes():
    code = """
import sys
from runtime_support import identity
for element in ("f32", "bf16"):
    print(identity(element, 1)([1]).dtype, "ml_dtypes" in sys.modules)
"""
    assert run_python(code).stdout == "float32 False\nbfloat16 True\n"
