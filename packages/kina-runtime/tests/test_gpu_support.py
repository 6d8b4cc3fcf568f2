"""The parts of the GPU runtime that need neither a GPU nor PyTorch."""

from dataclasses import dataclass

import numpy as np
import pytest

from kina_runtime.gpu import residents
from kina_runtime.gpu.tuning import Tuner

CHOICES = [{"TILE": 128}, {"TILE": 64}, {"TILE": 32}]
TIMES = {128: None, 64: 1.0, 32: 2.0}


class Store(dict):
    put = dict.__setitem__


def tune(tuner, size, kernel="product", times=TIMES):
    """The choice, and how many trials it took."""
    tried = []
    best = tuner.best(kernel, [size], CHOICES, lambda each: tried.append(each) or times[each["TILE"]])
    return best, len(tried)


def test_the_fastest_that_fits_is_found_once_for_each_range_of_sizes():
    tuner = Tuner(Store(), "A100")
    assert [tune(tuner, size) for size in (513, 1024, 1025, 1, 16)] == [
        (1, 3),
        (1, 0),
        (1, 3),
        (1, 3),
        (1, 0),
    ]


def test_the_store_serves_only_the_same_kernel_and_gpu():
    tune(Tuner(store := Store(), "A100"), 100)
    assert tune(Tuner(store, "A100"), 100) == (1, 0)
    assert tune(Tuner(store, "A100"), 100, "sum") == (1, 3)
    assert tune(Tuner(store, "H100"), 100) == (1, 3)


@pytest.mark.parametrize("damage", [b"", b"3", b"-1", b"\xff"])
def test_a_damaged_entry_is_tuned_again(damage):
    tune(Tuner(store := Store(), "A100"), 100)
    assert tune(Tuner(Store.fromkeys(store, damage), "A100"), 100) == (1, 3)


def test_that_none_fits_is_not_stored():
    assert tune(Tuner(store := Store(), "A100"), 100, times=dict.fromkeys(TIMES)) == (2, 3)
    assert not store


@dataclass
class OnGpu:
    shape: tuple

    def stand_in(self):
        return residents.stand_in(self.shape, np.dtype(np.float32))

    def download(self):
        return np.ones(self.shape)


def test_tensors_are_replaced_and_found_by_path():
    huge, small, host = OnGpu((1 << 18, 1 << 18)), OnGpu((2,)), np.ones(1)
    arguments = {"p": {"h.0": (huge, host)}, "at": small, "H": 3}
    values, found = residents.replaced(arguments, lambda value, _: value, {"at"})
    assert found == {"p.h.0.0": huge, "at": small}
    assert values["p"]["h.0"][0].shape == huge.shape
    assert values["p"]["h.0"][1] is host
    assert (values["at"].tolist(), values["H"]) == ([1, 1], 3)
    assert residents.is_inside("p.x.0.1", {"p.x"})
    assert not residents.is_inside("p.xy", {"p.x"})
