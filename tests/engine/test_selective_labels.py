"""Labels that depend on the answer."""

import numpy as np
import pytest

from imbframe.metrics import gmean
from tests.support.labelling import STREAMS, investigate, label, send, shifted
from tests.support.records import make_engine


def recall(engine):
    return engine.quality().recall[engine.classes.labels.index(1)]


@pytest.mark.long
@pytest.mark.parametrize("name", STREAMS)
def test_with_labels_only_on_alerts_the_model_keeps_its_quality_and_recall_is_nan(name):
    X, y = STREAMS[name](105_000)
    (engine, found), (_, full) = investigate(X, y), investigate(X, y, everything=True)
    assert gmean(y[5000:], found[5000:]) > gmean(y[5000:], full[5000:]) - 0.03
    quality, alerts = engine.quality(), found[-30_000:] == 1
    assert np.isnan([quality.gmean, quality.auc, *quality.recall]).all()
    precision = quality.precision[engine.classes.labels.index(1)]
    assert precision == pytest.approx(y[-30_000:][alerts].mean(), abs=0.05)
    proba = send(engine, X, np.arange(85_000, 105_000))[1]
    assert proba.mean() == pytest.approx(y.mean(), rel=0.3)


@pytest.mark.long
@pytest.mark.parametrize("name", STREAMS)
def test_with_an_audit_sample_the_model_recovers_from_a_drift_and_recall_is_known(name):
    X, y = STREAMS[name](300_000, seed=1, drift_at=30_000)
    (engine, found), last = investigate(X, y, audit=0.01), slice(-100_000, None)
    assert gmean(y[last], found[last]) > gmean(y[10_000:30_000], found[10_000:30_000]) - 0.03
    # The estimate rests on a few audited misses: its standard error is about 0.04.
    assert recall(engine) == pytest.approx(found[last][y[last] == 1].mean(), abs=0.09)


def test_the_metrics_flatter_no_part_of_a_chunk():
    X, y = shifted(7000)
    engine, _ = investigate(X, y)
    assert 100 <= len(engine.trainer.chunks) < 1000
    assert np.isnan(recall(engine))


def test_a_few_selective_labels_neither_flatter_the_metrics_nor_blank_them():
    X, y = shifted(5500)
    engine, _ = investigate(X, y)
    assert 0 < len(engine.trainer.chunks) < 100
    assert recall(engine) == recall(investigate(X[:5000], y[:5000])[0])


@pytest.mark.parametrize("share", [1.0, 0.1])
def test_labels_on_a_fair_sample_are_left_as_they_are(share):
    (X, y), rng = shifted(60_000, drift_at=30_000), np.random.default_rng(0)
    engine = make_engine(late=True, chunk=500)
    for rows in np.arange(60_000).reshape(-1, 500):
        send(engine, X, rows)
        chosen = rng.permutation(rows - 2000)[: int(500 * share) * (rows[0] >= 2000)]
        label(engine, chosen, y[chosen], rows[-1])
    assert not engine.trainer.counts["imputed"]
    assert set(engine.models.champion.metrics.window(engine.classes.is_active)[3]) == {1}


def test_where_alerts_are_labelled_more_often_the_other_rows_are_weighted():
    (X, y), rng = shifted(60_000), np.random.default_rng(1)
    engine, found = make_engine(late=True, chunk=1000), []
    for rows in np.arange(60_000).reshape(-1, 500):
        found.append(send(engine, X, rows)[0])
        chosen = rows[(found[-1] != 0) | (rng.random(500) < 0.3)]
        label(engine, chosen, y[chosen], rows[-1])
    truth = np.concatenate(found)[-20_000:][y[-20_000:] == 1].mean()
    assert recall(engine) == pytest.approx(truth, abs=0.06)  # unweighted, it is 0.13 higher
    priors = engine.models.champion.pipeline.decision.calibration.priors
    assert priors.min() == pytest.approx(0.05, rel=0.25)
