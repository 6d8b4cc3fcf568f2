"""Meshes, collectives and the simulation, without a compiler."""

import threading

import collective_cases
import numpy as np
import pytest
from mpi_support import finished

import kina_runtime
from kina_runtime import ArgumentError, RunError
from kina_runtime.devices import collectives, simulation
from kina_runtime.devices.collectives import Request
from kina_runtime.devices.mesh import Layout, Mesh, slabs
from kina_runtime.devices.shards import local_part

GRID = Mesh(("a", "b"), (2, 3))


def perform(request, sources, targets):
    collectives._current.get().perform(request, sources, targets)


def test_both_transports_agree_with_numpy_and_with_each_other_to_the_bit():
    simulated = [
        f"{mesh} {rank} {digest}"
        for mesh in collective_cases.MESHES
        for rank, digest in enumerate(
            simulation.simulate(mesh, lambda rank, mesh=mesh: collective_cases.check(mesh, rank, perform))
        )
    ]
    status, out, errors = finished(collective_cases.__file__)
    assert (status, errors) == (0, "")
    assert sorted(out.splitlines()) == simulated


@pytest.mark.parametrize("shape", [(), (5,), (4, 3, 5), (2, 0)])
@pytest.mark.parametrize("most", [0, 1, 4, 16, 100])
def test_slabs_cover_a_tensor_in_order(shape, most):
    whole = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    runs = [whole[slab].ravel().tolist() for slab in slabs(shape, most)]
    assert [number for run in runs for number in run] == whole.ravel().tolist()
    assert all(0 < len(run) <= max(most, 1) for run in runs)


def test_the_first_axis_of_a_split_is_the_slowest():
    parts = [local_part(np.arange(6), Layout((("b", "a"),)), GRID, rank).item() for rank in range(6)]
    assert parts == [0, 2, 4, 1, 3, 5]


@pytest.mark.parametrize(
    "layout",
    [Layout(((), ())), Layout((("b",), ("a",))), Layout(((), ("b", "a"))), Layout((("a",), ()), ("b",))],
)
def test_cutting_and_joining_gives_the_tensor_back(layout):
    whole = np.arange(36.0).reshape(6, 6)
    [joined] = simulation.run(GRID, lambda _, parts: parts, [(whole, layout)], [layout])
    assert joined.tolist() == whole.tolist()


def test_a_partial_result_is_summed():
    [total] = simulation.run(GRID, lambda rank, _: [np.array([rank])], [], [Layout((("a",),), ("b",))])
    assert total.tolist() == [3, 12]


@pytest.mark.parametrize(("failing", "error"), [(0, KeyboardInterrupt()), (4, RunError("K7110", "no"))])
def test_a_device_that_fails_releases_the_others(failing, error):
    def device(rank):
        for turn in range(1000):
            if (rank, turn) == (failing, 3):
                raise error
            perform(Request("all_reduce", ("ab"[turn % 2],)), [np.ones(1)], [np.ones(1)])

    before = threading.active_count()
    with pytest.raises(type(error)):
        simulation.simulate(GRID, device)
    assert threading.active_count() == before


def test_1024_devices_run_and_more_are_refused():
    def device(rank):
        total = np.array(rank)
        perform(Request("all_reduce", ("a",)), [total], [total])
        return total.item()

    assert simulation.simulate(Mesh(("a",), (1024,)), device) == [1023 * 512] * 1024
    with pytest.raises(ArgumentError, match="1025 devices"):
        simulation.simulate(Mesh(("a",), (1025,)), device)


@pytest.mark.parametrize(
    "array", [np.arange(12.0).reshape(3, 4), np.asfortranarray(np.eye(2, 3)), np.array(2), np.ones((0, 2))]
)
def test_a_npy_file_can_be_mapped(array, tmp_path):
    np.save(tmp_path / "x.npy", array)
    found = kina_runtime.read(tmp_path / "x.npy", mapped=True)
    np.testing.assert_array_equal(found, array, strict=True)
    assert not found.flags.writeable
