"""Random obligations, against brute force and Z3. `KINA_SMT_ROUNDS` multiplies how many."""

import os
from random import Random

from smt_support import grid, random_expression, random_fact, read

from kina_smt import Compare, Dim, Discharged, Not, Refuted, Solver
from kina_smt.knowledge import Knowledge
from kina_smt.z3_bridge import Z3Bridge

ROUNDS = int(os.environ.get("KINA_SMT_ROUNDS", "1"))
GRID = grid(6)


def assumptions_and_points(random):
    assumptions = [read(random_fact(random)) for _ in range(random.randrange(5))]
    return assumptions, [point for point in GRID if all(fact.evaluate(point) for fact in assumptions)]


def borderline_goals(random, points):
    """Goals at the edge of what holds on the grid, where an error of one would show."""
    dim = read(random_expression(random, 3))
    values = [dim.evaluate(point) for point in points] or [0]
    low, high = min(values), max(values)
    edges = [(">=", low), (">", low), ("<=", high), ("<", high), ("==", low), ("!=", low)]
    return [read(random_fact(random)), *[Compare(op, dim, Dim.of(value)) for op, value in edges]]


def test_the_prover_is_sound_without_samples(monkeypatch):
    # Samples reject most false goals before any rule is tried, and so would hide an unsound rule.
    monkeypatch.setattr(Knowledge, "samples", [])
    monkeypatch.setattr("kina_smt.prover._FUEL", 6000)
    random = Random(1)
    proved = 0
    for _ in range(150 * ROUNDS):
        solver = Solver()
        assumptions, points = assumptions_and_points(random)
        for goal in borderline_goals(random, points):
            if solver.evident(assumptions, goal):
                proved += bool(points)
                assert all(goal.evaluate(point) for point in points), (assumptions, goal)
    assert proved > 100


def test_normalising_and_simplifying_keep_values():
    random = Random(2)
    for _ in range(300 * ROUNDS):
        assumptions, points = assumptions_and_points(random)
        dim = read(random_expression(random, 4))
        simplified = Solver().simplify(assumptions, dim)
        assert all(simplified.evaluate(p) == dim.evaluate(p) for p in points), (assumptions, dim, simplified)


def test_verdicts_agree_with_brute_force():
    random = Random(3)
    solver = Solver()
    verdicts = []
    for _ in range(150 * ROUNDS):
        assumptions, points = assumptions_and_points(random)
        goal = random.choice(borderline_goals(random, points))
        failures = [point for point in points if not goal.evaluate(point)]
        outcome = solver.discharge(assumptions, goal)
        verdicts.append(type(outcome))
        assert isinstance(outcome, Refuted) or not failures, (assumptions, goal)
        if isinstance(outcome, Refuted):
            found = outcome.counterexample
            assert not goal.evaluate(found)
            assert all(fact.evaluate(found) for fact in assumptions if fact.variables <= found.keys())
            sums = [sum(p[name] for name in found) for p in failures if all(p[name] for name in found)]
            if sums:
                assert all(found.values()), (assumptions, goal)
                assert sum(found.values()) <= min(sums), (assumptions, goal)
    assert min(verdicts.count(Discharged), verdicts.count(Refuted)) > 30


def test_z3_finds_no_counterexample_to_what_is_evident():
    random = Random(4)
    z3 = Z3Bridge()
    confirmed = 0
    for _ in range(60 * ROUNDS):
        assumptions, points = assumptions_and_points(random)
        for goal in borderline_goals(random, points):
            if Solver().evident(assumptions, goal):
                outcome = z3.falsify([*assumptions, Not(goal)], seconds=0.2)
                assert not isinstance(outcome, Refuted), (assumptions, goal)
                confirmed += outcome == Discharged()
    assert confirmed > 40


def test_z3_is_given_the_same_arithmetic():
    random = Random(5)
    z3 = Z3Bridge()
    for _ in range(100 * ROUNDS):
        dim, point = read(random_expression(random, 3)), random.choice(GRID)
        fixed = [Compare("==", Dim.var(name), Dim.of(value)) for name, value in point.items()]
        value = Dim.of(dim.evaluate(point))
        assert z3.falsify([*fixed, Compare("!=", dim, value)], seconds=10) == Discharged()
        assert z3.falsify([*fixed, Compare("==", dim, value)], seconds=10) == Refuted(point)
