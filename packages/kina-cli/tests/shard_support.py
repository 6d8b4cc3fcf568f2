"""Runs a partition on simulated devices and compares it with its original on one."""

import numpy as np

from kina_runtime.devices import collectives, simulation
from kina_runtime.devices.mesh import Layout, Mesh
from kina_types.core import kir
from kina_types.core.types import Index
from kina_types.core.verify import verify
from kina_types.interpreter import interpret
from kina_types.interpreter.elements import storage


def inputs(module, sizes, seed=0, whole_numbers=False):
    random, arrays = np.random.default_rng(seed), []
    for parameter in module.functions[0].body.parameters:
        type_ = parameter.type
        shape = [extent.evaluate(sizes) for extent in type_.dims]
        if isinstance(type_.element, Index):
            array = random.integers(max(1, type_.element.bound.evaluate(sizes)), size=shape)
        elif type_.dtype.is_float and not whole_numbers:
            array = random.standard_normal(shape) / 2
        else:
            array = (
                random.integers(0, 2, shape) if str(type_.dtype) == "bool" else random.integers(-3, 4, shape)
            )
        arrays.append(np.asarray(array).astype(storage(type_.dtype)))
    return arrays


def on_devices(partition, sizes, arrays):
    names = tuple(map(str, partition.mesh))
    mesh = Mesh(names, tuple(sizes[name] for name in names))

    def layout(each):
        def named(axes):
            return tuple(map(str, axes))

        return Layout(tuple(map(named, each.splits)), named(each.partial))

    def device(rank, parts):
        place = dict(zip(partition.coordinates, map(int, np.unravel_index(rank, mesh.shape)), strict=True))
        return interpret(partition.module, sizes | place, parts, collectives.serve)

    arguments = list(zip(arrays, map(layout, partition.parameters), strict=True))
    return simulation.run(mesh, device, arguments, list(map(layout, partition.results)))


def assert_same(partition, sizes, arrays=None, tolerance=1e-4, undecided=False):
    """The program of a device is well typed, and together they give what one device gives.

    With `undecided`, an obligation may be too hard for the solver, though none may be refuted.
    """
    faults = verify(partition.module, flat=True)
    faults = [each for each in faults if not (undecided and "could not decide" in str(each))]
    assert not faults, "\n".join([kir.write(partition.module), *map(str, faults)])
    arrays = inputs(partition.original, sizes) if arrays is None else arrays
    expected = interpret(partition.original, sizes, arrays)
    for actual, wanted in zip(on_devices(partition, sizes, arrays), expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, wanted)
        else:
            slack = max(tolerance, 0.05 * (wanted.dtype.itemsize == 2))
            actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1.0)
            np.testing.assert_allclose(actual, wanted, rtol=slack, atol=slack * scale)
