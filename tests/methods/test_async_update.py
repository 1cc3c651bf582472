"""Kernels that are handed to a second core."""

import pickle
import threading

import numpy as np
import pytest

from imbframe import Blend, HoeffdingTree
from imbframe.methods.numerics.async_update import AsyncUpdate, second_core


def test_the_caller_goes_on_and_a_reader_waits():
    release, arrays = threading.Event(), AsyncUpdate(np.zeros(1))
    with second_core():
        arrays.update(lambda array, value: release.wait(30) and array.fill(value), 7)
        threading.Timer(0.05, release.set).start()
        assert pickle.loads(pickle.dumps(arrays)).get() == 7


def test_a_kernels_failure_reaches_every_reader():
    arrays = AsyncUpdate(np.zeros(1))
    with second_core():
        arrays.update(np.reshape, 2)
    for _ in range(2):
        with pytest.raises(ValueError, match="cannot reshape"):
            arrays.get()


@pytest.mark.parametrize("kind", [Blend, HoeffdingTree])
def test_a_model_learns_the_same_though_its_input_is_overwritten_at_once(kind):
    def learned():
        model, rng = kind(chunk_size=500, policy="raw", random_state=0), np.random.default_rng(0)
        for number in range(12):
            X = rng.normal(size=(500, 30))
            model.partial_fit(X, X[:, number // 6] > 1)
            X[:] = 0
        return model.get_state()

    with second_core():
        handed_over = learned()
    np.testing.assert_equal(handed_over, learned())
