"""Each collective on one device, against what NumPy makes of all the tensors. As a script, under MPI."""

import hashlib
from itertools import product

import numpy as np

from kina_runtime import ELEMENTS
from kina_runtime.devices.collectives import Request
from kina_runtime.devices.mesh import Mesh

MESHES = [Mesh(("a", "b"), (2, 2)), Mesh(("a", "b"), (3, 1))]
REDUCE = {"sum": np.sum, "prod": np.prod, "max": np.max, "min": np.min, "any": np.any, "all": np.all}
SHAPES = [(12, 5, 12), (0, 2, 12), (12, 0, 12)]


def held(rank, element, shape):
    values = np.random.default_rng([rank, *shape]).normal(1, 2, shape)
    if element == "f64" and values.size and rank == 1:
        values.flat[-1] = np.nan
    return np.asarray(
        values > 0 if element == "bool" else np.abs(values) if element == "u8" else values
    ).astype(ELEMENTS[element])


def check(mesh, rank, perform):
    """Gives a digest of every bit that the device has received."""
    digest = hashlib.sha256()
    grid = np.arange(mesh.devices).reshape(mesh.shape)
    a, b = np.unravel_index(rank, mesh.shape)
    groups = {("a",): grid[:, b], ("b",): grid[a], ("b", "a"): grid.T.ravel()}

    def compare(request, sources, expected, in_place=False):
        targets = [
            x.copy() if in_place else np.empty(y.shape, x.dtype)
            for x, y in zip(sources, expected, strict=False)
        ]
        perform(request, targets if in_place else sources, targets)
        for target, wanted in zip(targets, expected, strict=True):
            rounded = np.asarray(wanted).astype(target.dtype).astype(np.float64)
            np.testing.assert_allclose(target.astype(np.float64), rounded, 1e-5, 1e-5, err_msg=str(request))
            digest.update(target.tobytes())

    def reduced(how, parts):
        return REDUCE[how](np.array(parts, np.float32 if parts[0].itemsize == 2 else None), axis=0)

    for axes, group in groups.items():
        count, place = len(group), list(group).index(rank)
        for element in ELEMENTS:
            shapes = [(), (7,), (101,), *SHAPES]
            every = [[held(each, element, shape) for each in group] for shape in shapes]
            for how in ("any", "all") if element == "bool" else ("sum", "max", "min", "prod"):
                request = Request("all_reduce", axes, how)
                compare(request, [x[place] for x in every], [reduced(how, x) for x in every], how == "sum")
        for element, shape, (cut, joined) in product(
            ("bool", "bf16", "f32"), SHAPES, ((0, 2), (2, 0), (2, 1))
        ):
            parts = [held(each, element, shape) for each in group]
            how, own = "any" if element == "bool" else "sum", [parts[place], np.asfortranarray(parts[place])]
            whole, total = np.concatenate(parts, joined), reduced(how, parts)
            swapped = np.concatenate([np.split(x, count, cut)[place] for x in parts], joined)
            compare(Request("all_gather", axes, joined=(joined,) * 2), own, [whole] * 2)
            compare(
                Request("reduce_scatter", axes, how, (cut,) * 2),
                own,
                [np.split(total, count, cut)[place]] * 2,
            )
            compare(Request("all_to_all", axes, cut=(cut,) * 2, joined=(joined,) * 2), own, [swapped] * 2)
        counts = np.arange(count * count).reshape(count, count) % 3 * 9
        rows = [held(each, "f16", (counts[n].sum(), 5)) for n, each in enumerate(group)]
        come = [x[counts[n, :place].sum() :][: counts[n, place]] for n, x in enumerate(rows)]
        compare(
            Request("exchange", axes), [rows[place], counts[place], counts[:, place]], [np.concatenate(come)]
        )
    return digest.hexdigest()


if __name__ == "__main__":
    from kina_runtime.devices import mpi

    def work(mesh, world):
        from kina_runtime.devices.mpi import transfers

        def perform(request, sources, targets):
            transfers.perform(world.group(mesh, request.axes), request, sources, targets)

        first = check(mesh, world.rank, perform)
        # These small tensors now take the ways of those that have more than 2**31 bytes.
        transfers.PIECE_BYTES, transfers.LONGEST_MESSAGE, transfers.SHORT_BYTES = 1000, 150, 40
        assert check(mesh, world.rank, perform) == first
        print(f"{mesh} {world.rank} {first}\n", end="", flush=True)

    for mesh in MESHES:
        mpi.launch(mesh.devices, lambda world, mesh=mesh: work(mesh, world))
