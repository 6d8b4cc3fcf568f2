"""`keep` in the interpreter, against each entry taken alone."""

import numpy as np
import pytest

from kina_types import check
from kina_types.interpreter import interpret


def kept(structure, array, declarations="", **dims):
    element = {"float64": "f64", "int8": "i8", "bool": "bool"}[array.dtype.name]
    text = f"{declarations}\nfn f[B, R, C, W](x: {element}[B, R, C]) {{ keep(x, {structure}) }}"
    sizes = dict(zip("BRC", array.shape, strict=True)) | {"W": 0} | dims
    return interpret(check(text).module, sizes, [array])[0]


@pytest.mark.parametrize("shape", [(2, 5, 7), (1, 0, 3), (2, 3, 0)])
@pytest.mark.parametrize(
    "fact", ["j <= i and i < j + W", "(i - j) % 3 == 1 or not i // 2 != j // 2", "abs(i - j) <= W", "W > 2"]
)
def test_a_fact_keeps_the_entries_that_meet_it(fact, shape):
    x = np.full(shape, np.inf)
    expected = np.zeros(shape)
    for _, i, j in np.ndindex(shape):
        expected[:, i, j] = np.inf if eval(fact, {"i": i, "j": j, "W": 2}) else 0
    np.testing.assert_array_equal(kept("s(W)", x, f"structure s[W](i, j) = {fact}", W=2), expected)


def test_nm_keeps_the_largest_magnitudes_and_the_earlier_of_equals():
    x = np.array([[[1, -3, 2, 0, 5, 5, -5, 5, 1, np.nan, 3]]])
    np.testing.assert_array_equal(kept("nm(2, 4)", x), [[[0, -3, 2, 0, 5, 5, 0, 0, 0, np.nan, 3]]])
    assert kept("nm(1, 2)", np.int8([[[127, -128]]])).tolist() == [[[0, -128]]]
    assert kept("nm(1, 2)", np.array([[[True, True, False, True]]])).tolist() == [
        [[True, False, False, True]]
    ]
    assert kept("nm(1, 2)", np.zeros((2, 0, 3))).shape == (2, 0, 3)
