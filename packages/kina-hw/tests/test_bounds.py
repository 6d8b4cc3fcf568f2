"""The bounds prover proves the code that is generated, and catches faults planted in the generator."""

import inspect
import itertools
import textwrap

import pytest
from hw_support import flat

import kina_hw
from kina_hw import bounds
from kina_hw.bounds.prover import Prover
from kina_hw.bounds.symbols import ZERO, Path, Symbols
from kina_hw.codegen import host, microkernel, scope, tasks
from kina_smt import Compare, Dim, Discharged, Refuted

TARGET = kina_hw.target_named("x86-64-v4")
ADD = "fn f[M, N](a: f32[M, N], b: f32[N]) -> f32[M, N] { a + b }"
TURN = "fn f[A, B, C](a: f32[A, B, C]) -> f32[C, B, A] { transpose(a, [2, 1, 0]) }"
CROP = "fn f[A, B, C](a: f32[A, B + 1, C + 1]) -> f32[A, B, C] { a[:, 1:, 1:] }"
LOOKUP = "fn f[V, D, S](a: f32[V, D], t: Index[V][S]) -> f32[S, D] { a[t] }"
PRODUCT = "fn f[M, K, N](a: f32[M + 17, K], b: f32[K, N]) -> f32[M + 17, N] { a @ b }"
PROVED = [
    ADD,
    TURN,
    CROP,
    "fn f[N](a: f32[N]) { a[::2] }",
    LOOKUP,
    PRODUCT,
    "fn f[M, N](a: f32[M, N]) -> f32 { sum(a * a) }",
    "fn f[N](a: f64[N + 1]) -> f64[N] { a[1:] - a[:N] }",
    """fn f[S, D, H](a: f32[S, D]) -> f32[H, S, D // H] where D % H == 0 {
      transpose(reshape(a, [S, H, D // H]), [1, 0, 2])
    }""",
]


def verdict(source, target=TARGET):
    return bounds.prove(kina_hw.lower(flat(source), target))


def plant(monkeypatch, owner, name, right, wrong):
    """Replaces a function of the generator by one with a slip in its text."""
    original = inspect.unwrap(getattr(owner, name))
    text = textwrap.dedent(inspect.getsource(original))
    assert text.count(right) == 1
    made = {}
    exec("from __future__ import annotations\n" + text.replace(right, wrong), original.__globals__, made)
    monkeypatch.setattr(owner, name, made[name])


@pytest.mark.parametrize("source", PROVED)
def test_every_access_is_proved(source):
    found = verdict(source)
    assert (found.fault, found.gaps) == (None, ())
    assert found.proved == found.accesses > 5


def test_another_target_is_proved():
    found = verdict(TURN, kina_hw.target_named("aarch64"))
    assert found.proved == found.accesses


def test_a_mask_that_is_one_lane_too_long_is_caught(monkeypatch):
    plant(monkeypatch, scope.Scope, "_masked", "span[1] - i))", "span[1] - i + 1))")
    fault = verdict(ADD).fault
    assert fault.size in (4 * fault.sizes["N"], 4 * fault.sizes["M"] * fault.sizes["N"])
    assert fault.stop == fault.size + 4
    assert fault.span.line == 1


@pytest.mark.parametrize(
    ("source", "owner", "name", "right", "wrong"),
    [
        (ADD, scope.Scope, "_whole", "(stop - start) //", "(stop - start + 1) //"),
        (TURN, tasks, "shared", ".at_most(items)", ".at_most(items + 1)"),
        (LOOKUP, scope.Scope, "_position", "self.value(value))", "self.value(value) + 1)"),
        (LOOKUP, scope.Scope, "_position", "self.value(value))", "self.value(value) - 1)"),
        (ADD, host.Host, "_allocate", "(self.call, size)", "(self.call, size - 1)"),
        (PRODUCT, host.Host, "_step", "thread_count(self.call) * size", "thread_count(self.call) * 0 + size"),
    ],
)
def test_a_slip_in_the_generator_is_caught(monkeypatch, source, owner, name, right, wrong):
    plant(monkeypatch, owner, name, right, wrong)
    fault = verdict(source).fault
    assert fault.start < 0 or fault.stop > fault.size


def test_panels_that_are_too_far_apart_are_caught(monkeypatch):
    panels = microkernel.Blocking.panels.fget

    def wider(self):
        return microkernel.Layout(panels(self).stride, panels(self).panels * 2)

    monkeypatch.setattr(microkernel.Blocking, "panels", property(wider))
    fault = verdict(PRODUCT).fault
    assert fault.stop > fault.size
    assert fault.sizes["N"] > 64


def test_a_counter_that_does_not_carry_is_not_trusted(monkeypatch):
    plant(monkeypatch, scope.Scope, "runs", "digits[0].value += carry", "digits[0].value += 1")
    found = verdict(CROP)
    assert found.proved < found.accesses


def test_what_is_not_understood_is_not_proved():
    found = verdict("fn f[N](a: f32[N]) -> f32[N] { let (values, _) = top_k(a, N); values }")
    assert found.fault is None
    assert 0 < len(found.gaps) == found.accesses - found.proved


def test_nothing_is_proved_without_time():
    found = bounds.prove(kina_hw.lower(flat(ADD), TARGET), seconds=-1)
    assert found.proved == 0


def test_the_rules_agree_with_brute_force():
    """With no samples to turn false goals away, each must be refused by the rules themselves."""
    symbols = Symbols()
    rows, columns = symbols.new(0).value, symbols.new(0).value
    number = symbols.counter(ZERO, rows * columns).value
    width = symbols.maximum(columns, Dim.of(1))
    row = symbols.alias(quotient := symbols.quotient(number, width))
    column = symbols.alias(symbols.remainder(number, width, quotient, natural=True))
    row.extents, column.extents = [(rows, 1)], [(columns, 1)]
    prover = Prover(symbols)
    prover.samples.breaking = lambda goal, path: None
    points = [(m, n, *divmod(k, n)) for m in range(4) for n in range(4) for k in range(m * n)]
    for down, across, spare in itertools.product((0, 1), (0, 1), (1, 2)):
        goal = rows * columns - ((column.value + across) * rows + row.value + down) - spare
        true = all(m * n - ((j + across) * m + i + down) - spare >= 0 for m, n, i, j in points)
        assert prover.proves(goal, Path()) == true


def test_the_solver_for_strips_decides_what_it_can_and_refuses_what_is_false():
    index, count, share = map(Dim.var, ("i", "H", "k"))
    facts = [Compare(">=", share, Dim.of(1)), Compare("<", index, (count + share - 1) // share)]
    solver = bounds.SurveyingSolver()
    assert solver.discharge(facts, Compare("<", index * share, count)) == Discharged()
    assert isinstance(solver.discharge(facts, Compare("<=", (index + 1) * share, count)), Refuted)
    assert solver.undecided == []
