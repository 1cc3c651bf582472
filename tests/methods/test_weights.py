"""Row weights, in the metrics, the stream learners, the calibration and foreign estimators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import recall_score, roc_auc_score

from imbframe.methods.base.adapter import EstimatorAdapter
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.resampling import resample_by_weight
from imbframe.metrics import auc, aucarea, gmean
from tests.methods.test_stream import LEARNERS

SEEDS = st.integers(0, 10_000)


@pytest.fixture(params=LEARNERS)
def model(request):
    return request.param(chunk_size=500, random_state=0)


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, (X[:, 0] + 0.5 * rng.normal(size=n) > 1.2).astype(int)


@given(SEEDS)
def test_a_metric_counts_a_row_of_weight_w_as_w_rows(seed):
    rng = np.random.default_rng(seed)
    y, copies = np.arange(40) % 3, np.r_[1, 1, 1, rng.integers(0, 4, 37)]
    scores = rng.integers(0, 5, (40, 3)) / 4  # with many ties
    for metric, given_ in ((gmean, scores.argmax(axis=1)), (auc, scores), (aucarea, scores)):
        repeated = metric(y.repeat(copies), given_.repeat(copies, axis=0))
        assert metric(y, given_, sample_weight=copies) == pytest.approx(repeated)


def test_weighted_metrics_are_scikit_learns():
    (X, y), weights = rows(500), np.random.default_rng(1).random(500)
    expected = roc_auc_score(y, X[:, 0], sample_weight=weights)
    assert auc(y, X[:, 0], sample_weight=weights) == pytest.approx(expected)
    recalls = recall_score(y, X[:, 0] > 1, average=None, sample_weight=weights)
    assert gmean(y, (X[:, 0] > 1) * 1, sample_weight=weights) == pytest.approx(
        recalls.prod() ** 0.5
    )


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [0, 0], [1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        gmean([0, 1], [0, 1], sample_weight=weights)


def test_weights_of_one_and_rows_of_weight_zero_change_nothing(model):
    X, y = rows(2000)
    junk = np.arange(2000) % 4 == 0
    weighted = clone(model).fit(X, np.where(junk, 1 - y, y), sample_weight=~junk)
    assert_array_equal(weighted.predict_proba(X), model.fit(X[~junk], y[~junk]).predict_proba(X))


def test_heavy_rows_outvote_as_many_light_ones_with_the_opposite_labels(model):
    (X, _), light = rows(4000), np.arange(4000) % 2 == 0
    model.fit(X, (X[:, 0] > 0) ^ light, sample_weight=np.where(light, 0.02, 1.0))
    probe = rows(1000, seed=1)[0]
    assert auc(probe[:, 0] > 0, model.predict_proba(probe)) > 0.9


def test_weights_undo_subsampling_in_the_probabilities(model):
    (X, y), (probe, truth) = rows(40_000), rows(5000, seed=1)
    kept = (y == 1) | (np.arange(len(y)) % 5 == 0)
    model.fit(X[kept], y[kept], sample_weight=np.where(y[kept], 1.0, 5.0))
    assert model.predict_proba(probe)[:, 1].mean() == pytest.approx(truth.mean(), rel=0.2)


@given(SEEDS, st.floats(0.01, 5))
def test_resampling_repeats_each_row_within_one_of_its_weight(seed, scale):
    rng = np.random.default_rng(seed)
    chunk = Chunk(np.arange(50.0)[:, None], np.arange(50) % 3, scale * rng.random(50) + 1e-9)
    resampled = resample_by_weight(chunk, rng)
    copies = np.bincount(resampled.X[:, 0].astype(int), minlength=50)
    assert (np.abs(copies - chunk.weights) < 1).all()
    assert set(resampled.y) == {0, 1, 2}


class Unweighted(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.rows_, self.weights_ = y.tolist(), None


class Weighted(Unweighted):
    def fit(self, X, y, sample_weight=None):
        self.rows_, self.weights_ = y.tolist(), sample_weight


def test_a_foreign_estimator_gets_the_weights_or_else_rows_resampled_by_them():
    chunk = Chunk(np.array([[0.0], [1.0]]), np.array([0, 1]), np.array([3.0, 1.0]))
    plain, weighted = (
        EstimatorAdapter(np.array([False]), None, kind())
        .fit(chunk, ["ok", "fraud"], np.random.default_rng(0))
        .classifier
        for kind in (Unweighted, Weighted)
    )
    assert (plain.rows_, weighted.rows_) == (["ok", "ok", "ok", "fraud"], ["ok", "fraud"])
    assert_allclose(weighted.weights_, [3, 1])
