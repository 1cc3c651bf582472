"""Spellings of labels, stray labels, late classes, and the window that the metrics cover."""

import numpy as np
import pytest

from imbframe.engine.evaluation import prequential as replay
from imbframe.engine.labels import chunks
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.monitoring.rolling import RollingMetrics
from imbframe.engine.rows import Predictions
from imbframe.metrics import auc
from tests.support.records import answer, make_engine, stream, unlabelled


def predictions(codes, scores):
    return Predictions(
        "model", np.ones(len(codes), int), codes, np.column_stack([1 - scores, scores])
    )


def test_spellings_of_a_label_are_one_class():
    classes = Classes()
    ids, faults = classes.read(
        [1, 1.0, "1", "Fraud", "fraud\0 ", None, "N/A", float("nan"), {"a": 1}]
    )
    assert ids.tolist() == [0, 0, 0, 1, 1, *[NO_LABEL] * 4]
    assert (classes.spellings, list(faults)) == ([1, "Fraud"], [8])


def test_one_junk_label_changes_neither_the_answers_nor_the_metrics():
    records = stream(2000)
    junk = [*records[:500], records[500] | {"label": "frad"}, *records[500:]]
    clean, soiled = make_engine(), make_engine()
    expected, found = answer(clean, records), answer(soiled, junk)
    assert found[:500] + found[501:] == expected
    assert soiled.quality().gmean == clean.quality().gmean


def test_a_slip_that_recurs_now_and_then_becomes_no_class(monkeypatch):
    monkeypatch.setattr(chunks, "CONFIRMATION_WINDOW", 500)
    engine, records = make_engine(), stream(3000)
    for record in records[100::400]:
        record["label"] = "frad"
    answer(engine, records)
    assert sorted(engine.classes.labels) == [0, 1]


def test_a_class_that_appears_late_is_learned_with_its_first_rows():
    records = stream(3000)
    for record in records[1000::25]:
        record |= {"label": "other", "x0": -8.0}
    engine = make_engine()
    last = answer(engine, [*records, records[1000]])[-1]
    assert (last["prediction"], list(last["probabilities"])) == ("other", ["0", "1", "other"])
    assert engine.models.champion.metrics.confusion[2].sum() == 81


def test_rows_held_since_before_any_model_are_scored_for_none():
    records = stream(1000)
    for row in (50, 500, 600):
        records[row]["label"] = 2
    engine = make_engine(model=["ecisd", "hoeffding-tree"])
    answer(engine, records)
    assert [model.metrics.confusion[2].sum() for model in engine.models] == [2, 2]


def test_a_class_may_have_any_name():
    records = [r | {"label": ['say "no"\\', "<b>\n."][r["label"]]} for r in stream(300)]
    assert set(answer(make_engine(), records)[-1]["probabilities"]) == {'say "no"\\', "<b>\n."}


@pytest.mark.parametrize("model", ["ecisd", "blend", "svm"])
def test_a_stream_of_one_class_says_so_and_names_the_setting(model, caplog):
    last = answer(make_engine(model=[model]), unlabelled(stream(5)) + stream(500, share=1))[-1]
    assert (last["prediction"], last["probabilities"]) == (1, {"1": 1.0})
    assert "name the other as late_labels.default" in caplog.text


def test_classes_past_the_limit_are_counted_and_the_records_still_answered():
    engine = make_engine()
    answers = answer(engine, [r | {"label": n % 40} for n, r in enumerate(stream(400))])
    assert all(isinstance(a, dict) for a in answers)
    assert len(engine.classes.labels) == 32
    assert engine.trainer.chunks.refused == 8 * 8


@pytest.mark.parametrize(
    ("rows", "every", "window"),
    [(30_000, 10, 10_000), (60_000, 500, 50_000), (30_000, 1000, 30_000), (450_000, 5000, 200_000)],
)
def test_the_window_stretches_back_to_hold_a_hundred_of_each_class(rows, every, window):
    metrics, truth = RollingMetrics("scores"), (np.arange(rows) % every == 0).astype(int)
    for part in np.array_split(truth, 7):
        metrics.add(part, predictions(part, part * 1.0), part, np.ones(len(part)))
    metrics.save(store := {})
    (restored := RollingMetrics("scores")).load(store)
    np.testing.assert_array_equal(restored.window(2)[0], truth[-window:])


def test_pooled_auc_of_a_long_file_comes_from_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(replay, "SAMPLE_VALUES", 20_000)
    rng, pool = np.random.default_rng(0), replay.Pool()
    truth = (rng.random(100_000) < 0.02).astype(int)
    score = 1 / (1 + np.exp(-rng.normal(truth)))
    for t, s in zip(np.split(truth, 100), np.split(score, 100), strict=True):
        pool.add(t, predictions((s > 0.6).astype(int), s))

    quality, kept = pool.quality([0, 1]), pool.sample()[1]
    assert (len(kept) <= 10_000, kept.sum()) == (True, truth.sum())
    assert quality.auc == pytest.approx(auc(truth, score), abs=0.01)
    assert quality.recall[1] == (score[truth == 1] > 0.6).mean()
