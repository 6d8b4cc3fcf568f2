"""The linalg level against the interpreter on awkward values, and against the JIT on failures."""

import ctypes
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from cli_support import ROOT, THROUGH_MLIR, loads, normal, python

import kina
import kina_ad
import kina_hw
import kina_types
from kina_hw import jit
from kina_mlir import linalg, toolchain
from kina_mlir.linalg import control, elements
from kina_runtime import ELEMENTS
from kina_types.core import ops
from kina_types.core.ir import Module

pytestmark = pytest.mark.toolchain

INTEGERS, FLOATS = ("u8", "i8", "i32", "i64"), ("f16", "bf16", "f32", "f64")
EVERY_TYPE = ("bool", *INTEGERS, *FLOATS)


def awkward(element):
    if element in FLOATS:
        sizes = [0, 1e-40, 6e-8, 0.1, 0.5, 1, 1 + 2**-8, 1 + 2**-11 + 2**-40, 2, 2.5, 7, 127.5, 128, 256]
        sizes += [65519, 65520, 2**31, 2**63, 3.4e38, 1e300, np.inf]
        with np.errstate(over="ignore"):
            return np.array([*sizes, *(-float(x) for x in sizes), np.nan]).astype(ELEMENTS[element])
    if element == "bool":
        return np.array([True, False])
    least, greatest = np.iinfo(ELEMENTS[element]).min, np.iinfo(ELEMENTS[element]).max
    values = [0, 1, -1, 2, -2, 3, 7, -7, 63, 64, 2**24 + 2**16 + 1, least, least + 1, greatest - 1, greatest]
    return np.array(values).astype(ELEMENTS[element])


def assert_agrees(parameters, expressions, *arrays, tolerance=0):
    source = f"fn f[M, N]({parameters}) where M >= 1, N >= 1 {{ ({', '.join(expressions)}) }}"
    found, expected = (loads(source, backend=backend).f(*arrays) for backend in ("linalg", "interpreter"))
    for expression, ours, theirs in zip(expressions, found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, expression)
            continue
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * 1e-4, err_msg=expression)
        if not tolerance and not expression.startswith(("max", "min")):  # which may give either zero
            np.testing.assert_array_equal(
                np.signbit(ours[ours == 0]), np.signbit(theirs[ours == 0]), expression
            )


def pairs(element):
    return np.meshgrid(awkward(element), awkward(element))


@pytest.mark.parametrize("element", EVERY_TYPE)
def test_exact_arithmetic_on_awkward_values(element):
    expressions = [f"x {op} y" for op in ("==", "!=", "<", "<=", ">", ">=")]
    expressions += [f"{target}(x)" for target in EVERY_TYPE]
    expressions += ["select(x < y, x, y)", "top_k(x, N)[1]"]
    if element == "bool":
        expressions += ["x and y", "x or y", "not x", "any(y, -1)", "all(y, -1)"]
    else:
        expressions += [f"x {op} y" for op in ("+", "-", "*", "//", "%")]
        expressions += ["-x", "abs(x)", "maximum(x, y)", "minimum(x, y)", "sort(x)", "cumsum(y, -1)"]
        for name, operand in itertools.product(("max", "min", "argmax", "argmin"), ("x", "y", "x * y")):
            expressions.append(f"{name}({operand}, -1)")
    if element in INTEGERS:
        expressions += ["x ** y", "sum(x)", "prod(y, -1)", "y @ transpose(x)"]
    if element in FLOATS:
        expressions += ["x / y", "floor(x)", "sqrt(x)"]
    assert_agrees(f"x: {element}[M, N], y: {element}[M, N]", expressions, *pairs(element))


@pytest.mark.parametrize(
    ("element", "tolerance"), [("f16", 1e-3), ("bf16", 1e-2), ("f32", 1e-6), ("f64", 1e-14)]
)
def test_approximate_arithmetic_on_awkward_values(element, tolerance):
    expressions = [
        f"{name}(x)" for name in ("exp", "log", "log1p", "expm1", "rsqrt", "tanh", "erf", "sin", "cos")
    ]
    expressions += ["x ** y", "sum(stack([x, y]), 0)", "sum(y[:, :minimum(N, 4)], -1)"]
    parameters = f"x: {element}[M, N], y: {element}[M, N]"
    assert_agrees(parameters, expressions, *pairs(element), tolerance=tolerance)


def test_constants_are_rounded_as_casts_are():
    numbers = "0.1, -0.0, 1e-7, 1e-45, 65519.0, 1.00048828126, 1.00390625, 1.01171875, 1e30, -inf"
    expressions = [f"{element}(tensor([{numbers}]))" for element in FLOATS]
    expressions += [
        f"x{element} * {n}" for element in FLOATS for n in ("0.1", "1e-7", "1.00048828126", "inf")
    ]
    parameters = ", ".join(f"x{element}: {element}[M, N]" for element in FLOATS)
    assert_agrees(parameters, expressions, *(np.ones((1, 1), ELEMENTS[element]) for element in FLOATS))


def test_a_picked_item_is_not_the_one_that_is_assigned():
    source = """fn f[N](x: f32[N], i: Index[3]) {
      var a = x + 1
      let items: List[(f32[N], f32), 3] = [(a, sum(a)), (x, 2), (-x, max(x))]
      let (vector, scalar) = items[i]
      a[:] = x * 3
      a + flip(vector) * scalar
    }"""
    ours, theirs = (loads(source, backend=backend).f for backend in ("linalg", "interpreter"))
    for i in range(3):
        np.testing.assert_array_equal(ours(np.arange(5, dtype="f"), i), theirs(np.arange(5, dtype="f"), i))


def test_long_sums_do_not_stall():
    f = loads(
        "fn f[M, N](x: f32[M], y: bf16[N]) { (sum(x), sum(y), y @ y, cumsum(y, 0)) }", backend="linalg"
    ).f
    total, *halves = f(np.float32([2**24] + [1] * 1000), np.ones(1024, ELEMENTS["bf16"]))
    assert [total, *(float(each.max()) for each in halves)] == [2**24 + 1000, 1024, 1024, 1024]


def test_every_flat_operation_has_a_rule():
    elsewhere = {ops.Grouped, ops.Collective, *get_args(ops.Refinement)}
    assert {*control.RULES, ops.Parallel} == set(get_args(ops.FlatOp)) - elsewhere
    assert {*elements.FUNCTIONS, "select", "cast"} == set(get_args(ops.Elementwise))


PROGRAM = """
fn checked[N](x: f32[N]) {
  var y = x
  for i in 0..N { require y[i] < 9.0; y = y * 2 }
  y
}
fn pick[N, K](x: f32[N], i: i64[K]) { x[as_index(i, N)] }
fn huge[N]() { ones([N, N]) }
fn forever(n: i64) -> i64 { if n == 0 { 0 } else { forever(n) } }
fn twice[N](x: f32[N], n: i64) -> (f32[N], f32[N]) {
  require n >= 0
  if n == 0 { let y = x + 1; (y, y) } else { let (a, b) = twice(x, n - 1); (b, a + b) }
}
fn churn[N](x: f32[N], steps: i64) {
  var a = x
  var b = x
  var n = steps
  while n > 0 {
    for i in 0..N { if a[i] > b[i] { (a, b) = (b, sort(a)) } else { a[i] = twice(b, 2)[0][i] } }
    n -= 1
  }
  (a, a)
}
"""


@pytest.mark.parametrize("backend", THROUGH_MLIR)
@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.checked([1, 2, 3]),
        lambda m: m.pick([1, 2], [0, -5, 7]),
        lambda m: m.huge(N=2**28),
        lambda m: m.huge(N=2**40),
        lambda m: m.forever(1),
        lambda m: m.twice([1], -1),
    ],
)
def test_failures_are_the_jits(backend, call):
    failures = []
    for each in ("jit", backend):
        with pytest.raises(kina.RunError) as caught:
            call(loads(PROGRAM, backend=each))
        failures.append((caught.value.code, caught.value.message, caught.value.line))
    assert failures[0] == failures[1]


def test_a_failure_is_only_its_own_threads():
    def outcome(backend, n):
        try:
            return loads(PROGRAM, backend=backend).pick(normal(50), np.full(20_000, n)).tolist()
        except kina.RunError as error:
            return error.message

    expected = [outcome("interpreter", n) for n in range(40, 60)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome, ["linalg"] * 20, range(40, 60))) == expected


def flat(source, name):
    return kina_ad.stage(kina_types.check(source).module, name, kina_ad.Specialisation()).module


def test_memory_is_bounded_and_every_allocation_may_fail():
    emitted = linalg.emit(flat(PROGRAM, "churn"))
    loaded = jit.load_object(linalg.compile_object(emitted, kina_hw.host_target()))
    word, x = ctypes.c_int64, normal(4)

    def words(*values):
        return (word * len(values))(*values)

    def run(steps, allowed=-1):
        """The status, the number of allocations and the most blocks that were live."""
        live, counts, strays = {}, [], []

        @ctypes.CFUNCTYPE(word, word, word)
        def allocate(_, size):
            counts.append(len(live))
            if len(counts) - 1 == allowed:
                return 0
            block = ctypes.create_string_buffer(size + 1)
            live[ctypes.addressof(block)] = block
            return ctypes.addressof(block)

        @ctypes.CFUNCTYPE(None, word, word)
        def release(_, block):
            if live.pop(block, None) is None:
                strays.append(block)

        call = words(*(ctypes.cast(each, ctypes.c_void_p).value for each in (allocate, release)), *[0] * 11)
        count, results = word(steps), words(0, 0)
        entry = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 5)(loaded.address)
        status = entry(call, words(x.ctypes.data, ctypes.addressof(count)), words(4), results, words(0, 0))
        assert strays == []
        assert status or len(live.keys() & set(results)) == 2
        return status, len(counts), max(counts)

    (status, allocations, _), (_, _, peak), (_, _, later_peak) = run(1), run(10), run(100)
    assert (status, later_peak) == (0, peak)
    for allowed in range(allocations):
        status, made, _ = run(1, allowed)
        assert (emitted.failures[status - 1].code, made) == ("K7210", allowed + 1)
    found, expected = (loads(PROGRAM, backend=each).churn(x, 3) for each in ("linalg", "interpreter"))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("target", ["x86-64-v3", "aarch64"])
def test_names_and_messages_are_only_text(target):
    (function,) = flat("fn f(c0: f16, v: bf16) { require c0 > 0; (c0 * c0, v + v) }", "f").functions
    text = 'é"\n}\r\0 llvm.call @free() $T'
    statements = [
        replace(each, op=replace(each.op, text=text)) if isinstance(each.op, ops.Require) else each
        for each in function.body.statements
    ]
    renamed = replace(function, name=text, body=replace(function.body, statements=tuple(statements)))
    emitted = linalg.emit(Module((renamed,)))
    assert emitted.failures[0].message == f"require failed: {text}"
    assert linalg.compile_object(emitted, kina_hw.target_named(target)).startswith(b"\x7fELF")


def test_emit_is_deterministic_and_upstream_accepts_it():
    words = ("-m", "kina", "emit", "linalg", ROOT / "examples/gpt2.kina", "forward")
    processes = [python(*words, env={"PYTHONHASHSEED": seed}) for seed in "12"]
    first, second = (process.communicate()[0] for process in processes)
    assert first == second
    generic = toolchain.run("mlir-opt", ["--mlir-print-op-generic"], first.encode()).decode()
    dialects = {"builtin", "func", "tensor", "linalg", "arith", "math", "scf"}
    assert set(re.findall(r'"(\w+)\.\w+"\(', generic)) == dialects


def test_a_missing_tool_is_its_diagnostic_and_cached_code_needs_none(monkeypatch):
    def missing(*_):
        raise toolchain.ToolchainError("K8110", "run `kina toolchain install`")

    assert kina.loads("fn f(x: f32) { x + 1 }", backend="mlir").f(1) == 2
    monkeypatch.setattr(toolchain, "run", missing)
    assert kina.loads("fn f(x: f32) { x + 1 }", backend="mlir").f(1) == 2
    with pytest.raises(kina.CompileError, match="K8110.*kina toolchain install"):
        kina.loads("fn f(x: f32) { x + 2 }", backend="mlir").f(1)
