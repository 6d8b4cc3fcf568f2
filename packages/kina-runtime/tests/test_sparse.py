"""Sparse arguments and results, against SciPy. The entry gives back the arrays that it was passed."""

import copy
import gzip
import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import kina_runtime
from kina_runtime import ArgumentError, DataError, Function
from kina_runtime import signature as rt
from kina_runtime.signature import Level

FORMATS = {
    "csr": (Level("dense", 0), Level("compressed", 1)),
    "csc": (Level("dense", 1), Level("compressed", 0)),
    "coo": (Level("compressed", 0), Level("singleton", 1)),
    "dcsr": (Level("compressed", 0), Level("compressed", 1)),
    "bsr": (
        Level("dense", 0, "outer", 2),
        Level("compressed", 1, "outer", 3),
        Level("dense", 0, "inner", 2),
        Level("dense", 1, "inner", 3),
    ),
    "rows": (Level("compressed", 0), Level("dense", 1)),
    "coo3": (Level("compressed", 0), Level("singleton", 1), Level("singleton", 2)),
    "csf3": (Level("compressed", 2), Level("compressed", 0), Level("compressed", 1)),
}
MATRICES = ["csr", "csc", "coo", "dcsr", "bsr", "rows"]
SCIPY_FORMATS = ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]


def described(format_, index, name, first):
    """A sparse parameter whose arrays start at `first`, and its dimensions."""
    levels = FORMATS[format_]
    shape = tuple(f"{name}{axis}" for axis in range(1 + max(level.axis for level in levels)))
    dimensions = [rt.Dimension(each, rt.Item(first, axis)) for axis, each in enumerate(shape)]
    arrays, count = [("shape", rt.Tensor("i64", (len(shape),), "i64[rank]"))], 1
    for depth, level in enumerate(levels):
        if level.kind == "dense":
            blocks = rt.Operation("//", rt.Operation("+", shape[level.axis], level.block - 1), level.block)
            count = rt.Operation("*", count, level.block if level.part == "inner" else blocks)
            continue
        if level.kind == "compressed":
            arrays.append((f"pos{depth}", rt.Tensor(index, (rt.Operation("+", count, 1),), "offsets")))
            count = f"{name}.{depth}"
            dimensions.append(rt.Dimension(count, rt.Extent(first + len(arrays), 0)))
        arrays.append((f"crd{depth}", rt.Tensor(index, (count,), "coordinates")))
    arrays.append(("values", rt.Tensor("f32", (count,), "f32[entries]")))
    return rt.Sparse(levels, shape, f"f32 is {format_}", tuple(arrays)), dimensions


def identity(format_, index="i32", seen=None, structures=()):
    tree, dimensions = described(format_, index, "a", 0)
    signature = rt.Signature("f", (rt.Parameter("a", tree),), tree, tuple(dimensions), structures=structures)
    assert rt.Signature.from_json(signature.to_json()) == signature
    return Function(signature, lambda _, arrays: (seen is not None and seen.extend(arrays)) or arrays)


def random_dense(shape, seed=0, density=0.3):
    rng = np.random.default_rng(seed)
    return (rng.integers(1, 9, shape) * (rng.random(shape) < density)).astype(np.float32)


def untidy(dense, format_, index, seed=0):
    """Each entry in two halves, in a random order, under a flag that says all is in order."""
    places = np.nonzero(dense)
    order = np.random.default_rng(seed).permutation(2 * len(places[0]))
    coords = [np.tile(each, 2)[order].astype(index) for each in places]
    values = np.tile(dense[places] / 2, 2)[order]
    if format_ == "coo":
        made = sp.coo_array((values, coords), shape=dense.shape)
    else:
        major = int(format_ == "csc")
        order = np.argsort(coords[major], kind="stable")
        pos = np.searchsorted(coords[major][order], np.arange(dense.shape[major] + 1)).astype(index)
        made = getattr(sp, f"{format_}_array")(
            (values[order], coords[1 - major][order], pos), shape=dense.shape
        )
    made.has_canonical_format = True
    return made


@pytest.mark.parametrize("format_", MATRICES)
@pytest.mark.parametrize("index", ["i32", "i64"])
def test_every_scipy_format_goes_in_and_the_nearest_comes_out(format_, index):
    function = identity(format_, index)
    for shape, density in [((6, 9), 0.3), ((5, 7), 0.3), ((4, 3), 0), ((0, 3), 0), ((2, 0), 0), ((1, 1), 1)]:
        dense = random_dense(shape, density=density)
        for given in SCIPY_FORMATS:
            for kind in ("array", "matrix"):
                result = function(getattr(sp, f"{given}_{kind}")(dense))
                overhangs = format_ == "bsr" and (shape[0] % 2 or shape[1] % 3)
                assert result.format == (format_ if format_ in SCIPY_FORMATS and not overhangs else "csr")
                assert isinstance(result, sp.sparray)
                np.testing.assert_array_equal(result.toarray(), dense, strict=True)
                np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)) @ dense.T, dense @ dense.T)


@pytest.mark.parametrize("format_", MATRICES)
@pytest.mark.parametrize("given", ["csr", "csc", "coo"])
@pytest.mark.parametrize("width", [np.int32, np.int64])
def test_unsorted_and_repeated_entries_are_added_in_a_copy(format_, given, width):
    dense = random_dense((12, 9))
    value = untidy(dense, given, width)
    before = copy.deepcopy(vars(value))
    for index in ("i32", "i64"):
        result = identity(format_, index)(value)
        np.testing.assert_array_equal(result.toarray(), dense)
        assert format_ in ("bsr", "rows") or result.nnz == np.count_nonzero(dense)
    np.testing.assert_equal(vars(value), before)


@pytest.mark.parametrize("format_", ["coo3", "csf3"])
def test_three_axes(format_):
    dense = random_dense((4, 5, 6))
    for value in (sp.coo_array(dense), untidy(dense, "coo", np.int64)):
        np.testing.assert_array_equal(identity(format_)(value).toarray(), dense)


@pytest.mark.parametrize("format_", ["csr", "csc", "coo", "bsr"])
def test_a_matching_format_is_not_copied(format_):
    dense, seen = random_dense((600, 900), density=0.4), []
    dense[100:300] = 0
    value = (
        sp.bsr_array(dense, blocksize=(2, 3)) if format_ == "bsr" else sp.coo_array(dense).asformat(format_)
    )
    if format_ == "bsr":
        value.sort_indices()
    identity(format_, seen=seen)(value)
    assert np.shares_memory(seen[-1], value.data)
    assert np.shares_memory(seen[-2], value.coords[1] if format_ == "coo" else value.indices)


@pytest.mark.parametrize("format_", ["csr", "coo"])
@pytest.mark.parametrize("index", ["i32", "i64"])
def test_one_fault_is_found_wherever_it_is(format_, index):
    """Large enough for several threads, and tried at the edges of their pieces and of vectors."""
    dense, function = random_dense((500, 500), density=0.6), identity(format_, index)
    good = sp.coo_array(dense).asformat(format_)
    pieces = [good.nnz * each // 3 + step for each in (1, 2) for step in (-1, 0, 1)]
    for place in (0, 1, 7, 8, 9, *pieces, good.nnz - 2, good.nnz - 1):
        value = good.copy()
        columns = value.indices if format_ == "csr" else value.coords[1]
        for wrong in (-1, 500, -(2**31)):
            columns[place] = wrong
            with pytest.raises(
                ArgumentError, match=rf"`a.crd1` has {wrong} at position {place}; .* below 500"
            ):
                function(value)
        columns[place] = columns[place - 1 if place else 1]
        result = function(value)
        np.testing.assert_array_equal(result.toarray(), value.toarray())
        assert result.nnz == np.count_nonzero(value.toarray())


def broken(format_, **changes):
    value = sp.coo_array(np.float32([[1, 0, 2], [0, 0, 0], [0, 3, 4]])).asformat(format_)
    vars(value).update({name: np.asarray(x, getattr(value, name).dtype) for name, x in changes.items()})
    return value


@pytest.mark.parametrize(
    ("changes", "same", "other"),
    [
        ({"indptr": [1, 2, 2, 4]}, "has 1 at position 0; the offsets must start at 0", "has 1 at position 0"),
        ({"indptr": [0, 3, 2, 4]}, "has 2 at position 2, after 3", "has 2 at position 2"),
        ({"indptr": [0, -1, 2, 4]}, "has -1 at position 1", "has -1 at position 1"),
        ({"indptr": [0, 2**30, 2, 4]}, "has 1073741824 at position 1", "has 1073741824 at position 1"),
        ({"indptr": [0, 2, 2, 3]}, "has 3 at position 3; .* coordinates, 4", "has 3 at position 3"),
        ({"indptr": [0, 2, 4]}, r"`a.pos1` .* must be \[4\]", r"`indptr` has the shape \[3\]"),
        ({"indices": [0, 3, 1, 2]}, "has 3 at position 1", "`indices` has 3 at position 1"),
        ({"indices": [2, 0, 1, -2]}, "has -2 at position 3", "`indices` has -2 at position 3"),
        ({"data": [1, 2, 3]}, r"`a.values` .* must be \[4\]", r"`indices` has the shape \[4\]"),
    ],
)
def test_inconsistent_arrays_are_refused_with_the_position(changes, same, other, tmp_path):
    value = broken("csr", **changes)
    with pytest.raises(ArgumentError, match=same):
        identity("csr")(value)
    with pytest.raises(ArgumentError, match=other):
        identity("csc")(value)
    with pytest.raises(DataError, match=other):
        kina_runtime.write(tmp_path / "a.npz", value)
    sp.save_npz(tmp_path / "a.npz", value)
    with pytest.raises(DataError, match=other):
        kina_runtime.read(tmp_path / "a.npz")


def test_other_faults_name_the_cure():
    function, good = identity("csr"), broken("csr")
    wide = good.copy()
    wide.indices = np.array([0, 2**32, 1, 2])
    lists = broken("lil")
    lists.rows[2][1] = 3
    for value, message in [
        (good.toarray(), r"got a dense f32\[3, 3\]; pass a SciPy sparse array"),
        ("text", "got a value of type str"),
        (good.astype(np.float64), r"never convert silently, so write `.astype\(np.float32\)`"),
        (sp.coo_array(np.ones(3, np.float32)), r"got a coo_array of shape \[3\]"),
        (wide, "4294967296 at position 1, which does not fit in i32"),
        (sp.csr_array((2, 2**40), dtype=np.float32), "axis 1 is too long for 32-bit indices"),
        (lists, "`rows` has 3 at position 3"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            function(value)
    vector = rt.Tensor("f32", (3, 3), "f32[3, 3]")
    with pytest.raises(ArgumentError, match=r"got a csr_array; .* or pass `.toarray\(\)`"):
        Function(rt.Signature("f", (rt.Parameter("x", vector),), vector), lambda _, arrays: arrays)(good)


def test_a_shared_pattern_must_be_equal_once_both_are_in_order():
    (a, own), (b, others) = described("csr", "i32", "a", 0), described("csr", "i32", "b", 4)
    pair = rt.Struct("Pair", (("a", a), ("b", replace(b, pattern_of="p.a"))))
    function = Function(rt.Signature("f", (rt.Parameter("p", pair),), pair, (*own, *others)), lambda _, x: x)
    dense = random_dense((5, 6))
    result = function({"a": untidy(dense, "csr", np.int32), "b": untidy(2 * dense, "csr", np.int32, 1)})
    np.testing.assert_array_equal(result["b"].toarray(), 2 * dense)
    function({"a": sp.dok_array(dense), "b": sp.csc_array(dense)})
    with pytest.raises(ArgumentError, match=r"pattern of `p.a`, but `p.b.crd1` differs .* at position 1"):
        function({"a": broken("csr"), "b": broken("csr", indices=[0, 1, 1, 2])})


@pytest.mark.parametrize("format_", MATRICES)
def test_structure_is_checked_in_any_format(format_):
    lower = rt.Structure("a", "lower", rt.Operation("<=", rt.Coordinate(1), rt.Coordinate(0)))
    thin = rt.Structure("a", "nm(2, 4)", 1, (2, 4))
    function = identity(format_, structures=(lower, thin))
    dense = np.tril(np.ones((11, 11), np.float32)) * np.float32([1, 0, 0, 1] * 3)[:11]
    function(sp.coo_array(dense))
    for place, named in [((3, 4), r"\[3, 4\], where lower"), ((9, 5), r"\[9, 7\], which is one more")]:
        wrong = dense.copy()
        wrong[place] = 1
        with pytest.raises(ArgumentError, match=named):
            function(sp.coo_array(wrong))


@pytest.mark.parametrize("given", SCIPY_FORMATS)
@pytest.mark.parametrize("suffix", [".npz", ".mtx", ".mtx.gz"])
def test_files_agree_with_scipy(given, suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    for dense in (random_dense((6, 4)) / 7, np.zeros((2, 3), np.float32)):
        value = sp.coo_array(dense).asformat(given)
        kina_runtime.write(path, value)
        theirs = sp.load_npz(path) if suffix == ".npz" else scipy.io.mmread(path)
        np.testing.assert_array_equal(theirs.toarray().astype(np.float32), dense)
        if suffix == ".npz" and given not in ("lil", "dok"):
            sp.save_npz(path, value)
        np.testing.assert_array_equal(identity("csr")(kina_runtime.read(path)).toarray(), dense, strict=True)


def test_a_tree_with_sparse_tensors_goes_in_one_npz(tmp_path):
    cube, matrix = random_dense((2, 3, 4)), random_dense((3, 3))
    kina_runtime.write(tmp_path / "a.npz", {"p": [sp.coo_array(cube), sp.csc_array(matrix)], "shape": matrix})
    found = kina_runtime.read(tmp_path / "a.npz")
    assert set(found) == {"p.0", "p.1", "shape"}
    np.testing.assert_array_equal(found["p.0"].toarray(), cube)
    np.testing.assert_array_equal(found["p.1"].toarray(), matrix)
    with pytest.raises(DataError, match=r"`p` is sparse, and a .safetensors file is dense; use .npz"):
        kina_runtime.write(tmp_path / "a.safetensors", {"p": found["p.1"]})
    with pytest.raises(DataError, match="holds a matrix, and this has the shape"):
        kina_runtime.write(tmp_path / "a.mtx", found["p.0"])
    assert [each.name for each in tmp_path.iterdir()] == ["a.npz"]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("coordinate pattern symmetric\n% note\n2 2 2\n1 1\n2 1\n", [[1, 1], [1, 0]]),
        ("coordinate integer skew-symmetric\n2 2 1\n2 1 5\n", [[0, -5], [5, 0]]),
        ("coordinate real general\n1 2 2\n1 2 0.5\n1 2 1e0", [[0, 1.5]]),
        ("coordinate real general\n2 2 3\n1 1 1\n", "[Tt]runcated"),
        ("coordinate real general\n2 2 2\n1 1 1\n2 1", "Line 4"),
        ("coordinate real general\n2 2 999999999999\n1 1 1\n", "truncated: its header promises"),
        ("coordinate real general\n2 2 1\n3 1 1\n", "Line 3.*out of bounds"),
        ("coordinate complex general\n1 1 1\n1 1 1 1\n", "complex numbers"),
        ("coordinate real general\n", "cannot read"),
    ],
)
def test_matrix_market(text, wanted, tmp_path):
    (path := tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix {text}")
    if isinstance(wanted, str):
        with pytest.raises(DataError, match=wanted):
            kina_runtime.read(path)
    else:
        assert identity("csr")(kina_runtime.read(path)).toarray().tolist() == wanted


def test_damaged_files_name_the_cause(tmp_path):
    (tmp_path / "a.mtx.gz").write_bytes(
        gzip.compress(b"%%MatrixMarket matrix coordinate real general\n")[:-9]
    )
    (tmp_path / "b.mtx").write_text("<html>")
    np.savez(tmp_path / "c.npz", format=b"csr", shape=[1, 1], data=[1.0])
    np.savez(tmp_path / "d.npz", format=b"csr", shape=[1, 1], data=np.array([{}]))
    causes = {"a.mtx.gz": "truncated", "b.mtx": "a web page", "c.npz": "lacks the array", "d.npz": "pickled"}
    for name, cause in causes.items():
        with pytest.raises(DataError, match=cause):
            kina_runtime.read(tmp_path / name)
