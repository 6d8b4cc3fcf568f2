import numpy as np
import pytest

import kina

SOURCE = "fn doubled[P: Tree, B](ps: Batched[P, B]) -> Batched[P, B] { ps * 2 }"


def test_a_tree_is_read_off_a_batch_of_it():
    doubled = kina.loads(SOURCE, backend="interpreter").doubled
    w, b = np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([1, 2, 3])
    result = doubled({"w": w, "b": b})
    np.testing.assert_array_equal(result["w"], 2 * w)
    np.testing.assert_array_equal(result["b"], 2 * b)
    with pytest.raises(kina.ArgumentError, match=r"ps\.b"):
        doubled({"w": w, "b": b[:2]})
