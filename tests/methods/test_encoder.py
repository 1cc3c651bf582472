import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from imbframe.methods.preprocessing.encoder import FeatureEncoder


def learned(*chunks, categorical=None):
    encoder = FeatureEncoder(
        np.zeros(chunks[0].shape[1], bool) if categorical is None else categorical
    )
    for chunk in chunks:
        encoder.learn(chunk)
    return encoder


def normal(seed, mean=0.0, spread=1.0):
    return np.random.default_rng(seed).normal(mean, spread, (1000, 1))


@pytest.mark.parametrize("unit", [1e-300, 1.0, 1e300])
def test_a_normal_feature_is_standardised_at_any_magnitude(unit):
    X = normal(0, 50, 4) * unit
    Z = learned(X).transform(X)
    assert (Z.mean(), Z.std()) == pytest.approx((0, 1), abs=0.12)


def test_outliers_neither_squash_the_rest_nor_lose_their_order():
    X = normal(0)
    X[:6, 0] = [-1.7e308, -100, 10, 100, 1000, 1.7e308]
    Z = learned(X).transform(X)[:, 0]
    assert Z[6:].std() == pytest.approx(1, abs=0.12)
    assert (Z[0], Z[5]) == (-10, 10)
    assert (np.diff(Z[:6]) > 0).all()


def test_a_rare_flag_stays_zero_or_one():
    X = (np.random.default_rng(0).random((1000, 1)) < 0.02).astype(float)
    assert_array_equal(learned(X).transform(X), X)


def test_the_scaling_holds_still_on_a_steady_stream():
    chunks = [normal(seed) for seed in range(20)]
    probe = normal(99)
    assert_array_equal(learned(*chunks).transform(probe), learned(chunks[0]).transform(probe))


@pytest.mark.parametrize("first", [np.nan, 0.0, 7.0])
def test_a_feature_that_was_empty_or_constant_comes_to_life(first):
    encoder = learned(np.full((1000, 1), first))
    assert not encoder.transform(normal(9, 500, 100)).any()
    for seed in range(5):
        encoder.learn(normal(seed, 500, 100))
    Z = encoder.transform(normal(9, 500, 100))
    assert abs(Z.mean()) < 2
    assert 0.25 < Z.std() < 4


@pytest.mark.parametrize(("mean", "spread"), [(1000, 1), (0, 1000), (0, 0.001)])
def test_the_scaling_follows_a_feature_that_moves_far(mean, spread):
    encoder = learned(normal(0), *(normal(seed, mean, spread) for seed in range(1, 7)))
    Z = encoder.transform(normal(9, mean, spread))
    assert abs(Z.mean()) < 2
    assert 0.25 < Z.std() < 4


def test_each_category_lights_one_column_and_the_width_is_fixed():
    encoder = FeatureEncoder(np.array([True, False]))
    width = encoder.width
    encoder.learn(np.column_stack([np.arange(1000) % 200, normal(0)]))
    Z = encoder.transform(np.array([[0, 0], [1, 0], [-5, 0], [-6, 0], [np.nan, np.nan]]))
    assert Z.shape == (5, width)
    assert_allclose(Z[:, 1:].sum(axis=1), 1)
    first, second, unknown, another, missing = Z[:, 1:].argmax(axis=1)
    assert unknown == another
    assert len({first, second, unknown, missing}) == 4


def test_a_restored_encoder_continues_alike():
    mask = np.array([False, True])
    chunks = [np.hstack([normal(k, 10 * k), normal(k).round() + k])[:333] for k in range(30)]
    restored = FeatureEncoder(mask)
    restored.set_state(learned(*chunks[:3], categorical=mask).get_state())
    for chunk in chunks[3:]:
        restored.learn(chunk)
    expected = learned(*chunks, categorical=mask).transform(chunks[-1])
    assert_array_equal(restored.transform(chunks[-1]), expected)
