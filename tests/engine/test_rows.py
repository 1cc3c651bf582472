"""What a row carries from its record to its chunk: weight, time, source and predictions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import average_precision_score, confusion_matrix

from imbframe.methods.decision.drift import DriftDetector
from imbframe.metrics import auc, gmean
from imbframe.packing import pack, unpack
from tests.support.records import answer, give_labels, labels_of, make_engine, stream, unlabelled


def with_metadata(records):
    return [r | {"_time": 100.0 + n, "_weight": 1.0 + n % 3} for n, r in enumerate(records)]


@pytest.mark.parametrize("restart", [False, True])
def test_a_row_keeps_its_metadata_and_its_models_versions_while_it_waits(restart):
    settings = {"late": True, "model": ["ecisd", "hoeffding-tree"]}
    engine, records = make_engine(store := {}, **settings), with_metadata(stream(30, seed=1))
    answer(engine, stream(200, start=100))
    answers = answer(engine, unlabelled(records))
    answer(engine, stream(200, start=300))
    if restart:
        engine.save()
        engine = make_engine(unpack(pack(store)), **settings)
    give_labels(engine, labels_of(records[::-1]))

    rows = engine.trainer.chunks.unfinished()[::-1]
    assert_array_equal(rows.times, [r["_time"] for r in records])
    assert_array_equal(rows.weights, [r["_weight"] for r in records])
    assert_array_equal(rows.sources[:, 2], np.arange(30))
    for name in settings["model"]:
        assert (engine.models[name].version, rows.predictions[name].model) == (2, name)
        assert set(rows.predictions[name].versions) == {1}
    stated = [a["probabilities"]["1"] for a in answers]
    assert_array_equal(
        rows.predictions["ecisd"].probabilities[:, engine.classes.labels.index(1)], stated
    )


def test_the_schema_sample_keeps_its_records_metadata_across_a_restart():
    engine, records = make_engine(store := {}, chunk=2000), with_metadata(stream(1000))
    answer(engine, records[:600])
    engine.save()
    answer(engine := make_engine(unpack(pack(store)), chunk=2000), records[600:])
    assert_array_equal(engine.trainer.chunks.unfinished().weights, [r["_weight"] for r in records])
    assert_array_equal(engine.trainer.chunks.unfinished().times, [r["_time"] for r in records])


def test_the_rolling_metrics_are_weighted():
    engine, records = make_engine(), with_metadata(stream(1200))
    answers = answer(engine, records)[200:]
    y, weights = (np.array([r[name] for r in records[200:]]) for name in ("label", "_weight"))
    predicted, scores = (
        [a["prediction"] for a in answers],
        [a["probabilities"]["1"] for a in answers],
    )

    metrics, order = engine.models.champion.metrics, engine.classes.labels
    quality, precisions = metrics.quality(order, engine.classes.is_active)
    assert quality.gmean == pytest.approx(gmean(y, predicted, sample_weight=weights))
    assert quality.auc == pytest.approx(auc(y, scores, sample_weight=weights))
    expected = average_precision_score(y, scores, sample_weight=weights)
    assert precisions[order.index(1)] == pytest.approx(expected)
    counts = confusion_matrix(y, predicted, labels=order, sample_weight=weights)
    assert_array_equal(metrics.confusion[:2, :2], counts)


@pytest.mark.parametrize("model", ["ecisd", "logreg", "smote-tomek+logreg"])
def test_weights_undo_subsampling_in_the_published_probabilities(model):
    records = [r for n, r in enumerate(stream(15_000)) if r["label"] or n % 5 == 0]
    engine = make_engine(model=[model], window=400)
    answer(engine, [r | {"_weight": 1.0 if r["label"] else 5.0} for r in records])
    answers = answer(engine, unlabelled(stream(3000, seed=1)))
    assert np.mean([a["probabilities"]["1"] for a in answers]) == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize("model", ["ecisd", "blend"])
def test_drift_detection_runs_once_a_chunk(model, monkeypatch):
    calls, learn = [], DriftDetector.learn
    monkeypatch.setattr(DriftDetector, "learn", lambda *args: calls.append(1) or learn(*args))
    answer(make_engine(model=[model]), stream(1000))
    assert len(calls) == 4  # the first of the five chunks has no out-of-sample scores
