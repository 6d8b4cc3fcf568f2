"""Random programs with random layouts, and their gradients, give on a mesh what they give on one device.

`KINA_RANDOM_SEEDS=1000:1500` runs other seeds.
"""

import math
import os
from dataclasses import replace
from random import Random

import pytest
import random_programs
from random_programs.builder import DIMENSIONS
from shard_support import assert_same, inputs

import kina_ad
import kina_shard
import kina_types
from kina_smt import Compare, Dim, Solver
from kina_types.core import ops
from kina_types.core.ir import Generic, Module, Statement, Value
from kina_types.core.refinements import Layout, Mesh
from kina_types.core.types import DType
from kina_types.interpreter import Failure, interpret

CHOSEN = os.environ.get("KINA_RANDOM_SEEDS")
SEEDS = range(*map(int, (CHOSEN or "0:60").split(":")))
MESHES = [(2,), (3,), (4,), (8,), (2, 2), (2, 2), (2, 3), (4, 2), (1, 2), (2, 2, 2)]


class Sharder:
    """Gives a flat module a mesh, and random layouts on its parameters, its results and values between."""

    def __init__(self, seed):
        self.random, self.solver = Random(seed), Solver()
        shape = self.random.choice(MESHES)
        self.mesh = Mesh("Grid", ("a", "b", "c")[: len(shape)])
        self.sizes = dict(zip(self.mesh.generics, shape, strict=True))
        self.facts = [Compare(">=", axis, Dim.of(1)) for axis in self.mesh.dims]
        for name in DIMENSIONS:
            axes = [axis for axis in self.mesh.dims if self.random.random() < 0.8]
            devices = math.prod(axes, start=Dim.of(1))
            self.facts.append(Compare("==", Dim.var(name) % devices, Dim.of(0)))
            self.sizes[name] = devices.evaluate(self.sizes) * self.random.choice((1, 1, 2))

    def layout(self, type_, may_be_partial):
        splits, partial = [() for _ in type_.shape], ()
        for axis in self.random.sample(self.mesh.dims, len(self.mesh.dims)):
            roll = self.random.random()
            if roll < 0.1 and may_be_partial and type_.element in (DType.F32, DType.F64, DType.I32):
                partial += (axis,)
            elif roll < 0.85:
                for place in self.random.sample(range(len(splits)), len(splits)):
                    even = Compare("==", type_.dims[place] % math.prod(splits[place], start=axis), Dim.of(0))
                    if self.solver.evident(self.facts, even):
                        splits[place] += (axis,)
                        break
        return Layout(tuple(splits), partial)

    def module(self, module):
        entry, *others = module.functions
        entry = replace(
            entry,
            generics=(*entry.generics, *map(Generic, self.mesh.generics)),
            facts=(*self.facts, *entry.facts),
            body=self.block(entry.body, {}, entry=True),
            mesh=self.mesh,
        )
        return Module((entry, *others))

    def block(self, block, renamed, entry=False):
        statements = []

        def place(values, chance, given=False):
            for value in values:
                if self.random.random() < chance:
                    op, old = ops.Placed(self.layout(value.type, True), given), renamed.get(value, value)
                    renamed[value] = Value(value.name, value.type)
                    statements.append(Statement(op, (old,), (renamed[value],)))

        renamed = dict(renamed)
        place(block.parameters, 0.8 if entry else 0.1, given=entry)
        for statement in block.statements:
            blocks = {
                name: self.block(getattr(statement.op, name), renamed)
                for name in ("then", "otherwise", "condition", "body")
                if hasattr(statement.op, name)
            }
            operands = tuple(renamed.get(value, value) for value in statement.operands)
            statements.append(replace(statement, op=replace(statement.op, **blocks), operands=operands))
            place(statement.results, 0.08)
        place(block.results, 0.5 if entry else 0.1)
        results = tuple(renamed.get(value, value) for value in block.results)
        return replace(block, statements=tuple(statements), results=results)


def gradient_of(program):
    """The source, with a function `slopes` that differentiates it by every float input, if it has any."""
    return program.with_function("slopes", "sum(f64({}) ** 2)", lambda _: "grad(loss)(point)")


def compared(seed, source, name):
    """The kinds of collective in a plan that gives the right results. None if the program itself fails."""
    sharder = Sharder(seed)
    module = sharder.module(kina_ad.stage(kina_types.check(source).module, name).module)
    # Whole numbers sum alike in any order, but put a derivative on the kinks of abs and max.
    arrays = inputs(module, sharder.sizes, seed, whole_numbers=name == "main")
    try:
        interpret(module, sharder.sizes, arrays)
    except Failure:
        return None
    partition = kina_shard.partition(module, sharder.sizes if seed % 2 else None)
    try:
        # The bounds of a block of an extent such as M * (N - 1) can be beyond the solver.
        assert_same(partition, sharder.sizes, arrays, tolerance=1e-3, undecided=True)
    except AssertionError as error:
        pytest.fail(f"seed {seed}, with {sharder.sizes}:\n{source}\n{error}")
    return {transfer.kind for transfer in partition.transfers}


def assert_varied(outcomes):
    ran = [kinds for kinds in outcomes if kinds is not None]
    assert len(ran) >= 0.8 * len(outcomes)
    assert CHOSEN or set().union(*ran) == {"all_reduce", "all_gather", "reduce_scatter", "all_to_all"}


def test_programs():
    assert_varied([compared(seed, random_programs.generate(seed).source, "main") for seed in SEEDS])


def test_gradients():
    sources = {seed: gradient_of(random_programs.generate(seed)) for seed in SEEDS[: len(SEEDS) // 2]}
    assert_varied([compared(seed, source, "slopes") for seed, source in sources.items() if source])
