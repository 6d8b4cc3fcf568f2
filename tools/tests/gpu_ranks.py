"""One of four MPI ranks, which compares each collective of the CUDA device with the simulator's."""

import json
import math

import numpy as np
from tools.bench.gpu_rehearsal import BACKEND, PLACE

import kina
from kina.checking import check
from kina.entry import entry_for
from kina.program import accept
from kina_runtime.devices import collectives, mpi, simulation
from kina_runtime.devices.mesh import Mesh
from kina_runtime.devices.mpi.world import Rank
from kina_runtime.elements import ELEMENTS, element_of
from kina_runtime.gpu import nccl

MESH = Mesh(("a", "b"), (2, 2))
world, device = mpi.join(), BACKEND.gpus.device(PLACE)


def text(kind, axes, combine="sum"):
    return json.dumps({"kind": kind, "axes": axes, "combine": combine, "cut": [1], "joined": [0]})


def on_gpus(request, arrays):
    tensors = [(device.put(element_of(each.dtype), each), each.shape) for each in arrays]
    with collectives.connected(Rank(world, MESH)):
        device.collective(request, tensors)
    return device.tensor(*tensors[-1])


def compare(request, operands):
    def simulated(rank):
        collectives.serve(request, arrays := operands(rank))
        return arrays[-1].astype(float)

    expected = simulation.simulate(MESH, simulated)[world.rank]
    np.testing.assert_array_equal(on_gpus(request, operands(world.rank)).astype(float), expected, request)


def numbers(rank, element, shape):
    values = np.random.default_rng(rank).integers(0, 4, shape).astype(ELEMENTS[element])
    if element == "f32" and rank == 1 and values.size:
        values.flat[0] = math.nan
    return values


for axes in (["a"], ["b"], ["a", "b"], ["b", "a"]):
    n = MESH.count(axes)
    for element, combine in zip(
        ["f32", "bf16", "i32", "f32", "f16", "i8", "bool", "bool"],
        ["sum", "sum", "sum", "max", "min", "prod", "any", "all"],
        strict=True,
    ):
        for kind, given, made in (
            ("all_reduce", (), ()),
            ("all_reduce", (0, 4), (0, 4)),
            ("all_reduce", (3, 4), (3, 4)),
            ("all_gather", (3, 4), (3 * n, 4)),
            ("reduce_scatter", (3, 8), (3, 8 // n)),
            ("all_to_all", (3, 8), (3 * n, 8 // n)),
        ):
            compare(
                text(kind, axes, combine),
                lambda rank, e=element, a=given, b=made: [numbers(rank, e, a), numbers(0, e, b)],
            )

    def ragged(rank, axes=axes, n=n):
        counts = np.random.default_rng(0).integers(0, 3, (n, n))
        counts[0] = 0
        send, receive = counts[MESH.place(rank, axes)].copy(), counts[:, MESH.place(rank, axes)].copy()
        return [numbers(rank, "bf16", (send.sum(), 2)), send, receive, numbers(0, "bf16", (receive.sum(), 2))]

    compare(text("exchange", axes), ragged)

try:
    with world.together():
        counts = np.array([1, 1 + (world.rank == 3)])
        on_gpus(text("exchange", ["a"]), [np.ones(counts.sum()), counts, np.array([1, 1]), np.ones(2)])
except kina.RunError as error:
    assert "do not agree" in error.message
else:
    raise AssertionError("counts that differ were exchanged")

SOURCE = """
fn main[M: Mesh(data, model), B, K, N](x: f32[B @ M.data, K @ M.model], w: f32[K @ M.model, N]) -> f32[N]
  where B % M.data == 0, K % M.model == 0
{ sum(tanh(x @ w), axis = 0) }
"""
x, w = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
performed, perform = [], nccl.perform
nccl.perform = lambda *arguments: performed.append(perform(*arguments))
found = entry_for(accept(check(SOURCE)), "main", BACKEND, world)(x, w, M={"data": 2, "model": 2})
np.testing.assert_allclose(found, np.tanh(x @ w).sum(0), atol=1e-5)
assert performed
print("agreed")
