"""Sparse tensors on a mesh. Each device holds the entries of its block, as a sparse tensor of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from kina_runtime import table
from kina_runtime.devices.mesh import Layout, Mesh
from kina_runtime.elements import Array
from kina_runtime.signature import Level, Signature, Sparse, tensors
from kina_runtime.sparse import scipy_arrays
from kina_runtime.sparse.levels import Entries, pack, unpack

Program: TypeAlias = Callable[[int, list[Any]], Sequence[Any]]
# As `simulation.run`, which knows only dense tensors.
Runner: TypeAlias = Callable[[Mesh, Program, Sequence[tuple[Array, Layout]], Sequence[Layout]], Sequence[Any]]
# From the sparse results of the devices in this process to those of all devices, by rank.
Sharing: TypeAlias = Callable[[dict[int, list[Any]]], Mapping[int, list[Any]]]

_CSR = scipy_arrays.levels_of("csr", 2)


def run(
    signature: Signature,
    arrays: Sequence[Array],
    layouts: tuple[Sequence[Layout], Sequence[Layout]],
    mesh: Mesh,
    program: Program,
    runner: Runner,
    share: Sharing,
) -> list[Any]:
    """Takes and gives the signature's arrays. `layouts` are those of its parameters and of its results."""
    inputs = list(zip(table.whole_arguments(signature), layouts[0], strict=True))
    outputs = list(zip((tree for _, tree in tensors(signature.result, "")), layouts[1], strict=True))
    held: dict[int, list[Any]] = {}

    def device(rank: int, parts: list[Any]) -> list[Any]:
        dense = iter(parts)
        arguments = [
            _part(tree.levels, arrays[first : first + len(tree.arrays)], layout, mesh, rank)
            if isinstance(tree, Sparse)
            else next(dense)
            for (first, _, tree), layout in inputs
        ]
        made = [
            (isinstance(tree, Sparse), x)
            for (tree, _), x in zip(outputs, program(rank, arguments), strict=True)
        ]
        held[rank] = [each for is_sparse, each in made if is_sparse]
        return [each for is_sparse, each in made if not is_sparse]

    given = [(arrays[first], layout) for (first, _, tree), layout in inputs if not isinstance(tree, Sparse)]
    dense = iter(
        runner(mesh, device, given, [layout for tree, layout in outputs if not isinstance(tree, Sparse)])
    )
    everyone = share(held) if any(held.values()) else {}
    blocks = zip(*(everyone[rank] for rank in sorted(everyone)), strict=True)
    return [
        each
        for tree, layout in outputs
        for each in (
            _joined(tree.levels, next(blocks), layout, mesh) if isinstance(tree, Sparse) else [next(dense)]
        )
    ]


def _by_rows(levels: Sequence[Level], layout: Layout) -> bool:
    """Whether each device's entries are one run of the arrays, which then need no sorting."""
    return levels == _CSR and not layout.splits[1] and not layout.partial


def _part(levels: Sequence[Level], arrays: Sequence[Array], layout: Layout, mesh: Mesh, rank: int) -> object:
    whole = tuple(arrays[0].tolist())
    region, shape = mesh.region(rank, layout, whole), mesh.local_shape(layout, whole)
    if _by_rows(levels, layout):
        _, pos, crd, values = arrays
        own = pos[region[0].start : region[0].stop + 1]
        return scipy_arrays.make(
            "csr", shape, [own - own[0], crd[own[0] : own[-1]]], values[own[0] : own[-1]]
        )
    _, indices, values = unpack(levels, arrays)
    pairs = list(zip(indices, region, strict=True))
    inside = np.all([(span.start <= each) & (each < span.stop) for each, span in pairs], axis=0)
    # Of a partial sum, the first device holds all and the others hold zeros.
    kept = np.zeros_like(values[inside]) if mesh.place(rank, layout.partial) else values[inside]
    return scipy_arrays.make("coo", shape, [each[inside] - span.start for each, span in pairs], kept)


def _joined(levels: Sequence[Level], blocks: Sequence[Any], layout: Layout, mesh: Mesh) -> list[Array]:
    whole = mesh.whole_shape(layout, blocks[0].shape)
    cutting = [axis for axes in layout.splits for axis in axes]
    ranks = [rank for rank in range(mesh.devices) if mesh.group(rank, (*cutting, *layout.partial)) == 0]
    if _by_rows(levels, layout):
        parts = [blocks[rank] for rank in sorted(ranks, key=lambda rank: mesh.place(rank, cutting))]
        pos = np.cumsum(np.concatenate([[0], *(np.diff(each.indptr) for each in parts)]), dtype=np.int64)
        crd, values = (
            np.concatenate([getattr(each, name) for each in parts]) for name in ("indices", "data")
        )
        return [np.array(whole, np.int64), pos, crd, values]
    entries = [(scipy_arrays.entries_of(blocks[rank]), mesh.region(rank, layout, whole)) for rank in ranks]
    indices = tuple(
        np.concatenate([each.indices[axis].astype(np.int64) + region[axis].start for each, region in entries])
        for axis in range(len(whole))
    )
    return pack(levels, Entries(whole, indices, np.concatenate([each.values for each, _ in entries])))
