"""CSV, JSON, and the index of a sharded checkpoint."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from kina_runtime import DataError, read, write

ROWS = [[1, 2.5], [-3, 400]]


@pytest.fixture
def reading(tmp_path):
    def reading(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name)

    return reading


@pytest.mark.parametrize(
    "content",
    [
        "1,2.5\n-3,4e2",
        "\ufeff1,2.5\r\n-3,400\r\n\r\n\r\n",
        "1,2.5\r-3,400\r",
        'a,"b; c"\n1, 2.5 \n"-3",400\n',
        "a;b,c\n1;2,5\n-3;400\n;\n;\n",
        "1;2.5;\n-3;400;\n",
        "a b\tc\n1\t2.5\n\n-3\t+400.\n",
        "# made by savetxt\n 1   2.5\n-3 400 \n",
        "größe;1st\n1;2,5\n-3;400\n".encode("cp1252"),
        "größe\tb\r\n1\t2.5\r\n-3\t400\r\n".encode("utf-16"),
    ],
)
def test_csv_as_programs_write_it(reading, content):
    assert reading("a.csv", content) == ROWS


def test_csv_loses_nothing(reading, tmp_path):
    x = np.random.default_rng(0).standard_normal((5, 3))
    x[0] = np.nan, np.inf, -np.inf
    for delimiter in ",; \t":
        np.savetxt(tmp_path / "a.csv", x, delimiter=delimiter, header="a b c")
        np.testing.assert_array_equal(read(tmp_path / "a.csv"), x)
    write(tmp_path / "a.npy", read(tmp_path / "a.csv"))
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), x)
    assert reading("a.csv", f"{2**63 - 1},TRUE,0.5") == [[2**63 - 1, True, 0.5]]
    assert reading("a.csv", "sepal length\n1\n2\n") == [[1], [2]]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "a,b\n1,2\n\n3,x\n", r"row 4, column 2 \('b'\): 'x' is not a number"),
        ("a.csv", "1,o\n3,4\n", "row 1, column 2: 'o' is not a number"),
        ("a.csv", "1.2.3\n4\n", "row 1, column 1: '1.2.3' is not"),
        ("a.csv", "1,2\n,4\n", "row 2, column 1: it is empty"),
        ("a.csv", "1\n\n2\n", "row 2, column 1: it is empty"),
        ("a.csv", "1,2\n1_0,٣\n", "row 2, column 1: '1_0' is not"),
        ("a.csv", "1,2\n3,1e999\n", "row 2, column 2: '1e999' is too large"),
        ("a.csv", "1,5;2\n1.234;4\n", "row 2, column 1: '1.234' has a point"),
        ("a.csv", "1,2\n3,4,5\n6,7\n", "row 2 has 3 columns, and row 1 has 2$"),
        ("a.csv", "1;2\n3", "row 2 has 1 column, .* may be truncated"),
        ("a.csv", '1,2\n3,"4', "row 2 is truncated"),
        ("a.csv", "\n\n", "no rows"),
        ("a.csv", "1,2".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("a.csv", b"PK\x03\x04\0\0", "a zip archive"),
        ("a.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "Git LFS"),
        ("a.json", '{"a": [1,\n 2', "truncated: .* at line 2, column 3"),
        ("a.json", "{'a': 1}", "not JSON: .* at line 1, column 2"),
        ("a.json", '{"a": 1, "a": 2}', "the key 'a' twice"),
        ("a.json", "[1e999]", "too large"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", b'["\xe9"]', "not UTF-8"),
        ("a.pt", b"PK\x03\x04", "pickle, and those are never loaded"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_text_is_refused_with_its_place(reading, name, content, cause):
    with pytest.raises(DataError, match=cause):
        reading(name, content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_json(reading, encoding):
    tree = {"größe": ROWS, "h": [{"on": True}, {"on": False}], "low": -np.inf}
    assert reading("a.json", json.dumps(tree, ensure_ascii=False).encode(encoding)) == tree


def test_a_sharded_checkpoint(reading, tmp_path):
    tensors = {"h.0.w": np.ones((2, 3), np.float32), "h.1.w": np.arange(4), "bias": np.zeros(1, np.float16)}
    homes = {"h.0.w": "m-1.safetensors", "h.1.w": "m-2.safetensors", "bias": "m-1.safetensors"}
    for name in set(homes.values()):
        save_file({key: tensors[key] for key in homes if homes[key] == name}, tmp_path / name)

    def indexed(**more):
        return reading("m.safetensors.index.json", json.dumps({"metadata": {}, "weight_map": homes | more}))

    np.testing.assert_equal(indexed(), tensors)
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "m-1.safetensors").read_bytes()[:-1])
    for name, cause in {
        "m-2.safetensors": "`bias` is in m-2.safetensors, which has no such tensor",
        "m-3.safetensors": "m-3.safetensors: No such file",
        "cut.safetensors": "cut.safetensors: it is truncated",
        "../m-1.safetensors": "outside the index's folder",
        "pytorch_model-1.bin": "never loaded",
        "m.safetensors.index.json": "is not a .safetensors file",
    }.items():
        with pytest.raises(DataError, match=cause):
            indexed(bias=name)
