"""Spellings of labels, stray labels, late classes, and the window that the metrics cover."""

import logging

import numpy as np
import pytest

from imbframe.engine.evaluation import pool as pooling
from imbframe.engine.fields.batch import Records
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.labels import admission
from imbframe.engine.labels.classes import NO_LABEL, UNKNOWN, Classes
from imbframe.engine.monitoring.rolling import RollingMetrics
from imbframe.engine.rows import Predictions
from imbframe.engine.settings import EngineSettings
from imbframe.metrics import auc, gmean
from imbframe.packing import pack, unpack
from tests.support.labelling import send, shifted
from tests.support.records import (
    answer,
    give_labels,
    labels_of,
    make_engine,
    published,
    stream,
    unlabelled,
)


def predictions(codes, scores):
    return Predictions(
        "model", np.ones(len(codes), int), codes, np.column_stack([1 - scores, scores])
    )


def test_spellings_of_a_label_are_one_class():
    classes = Classes(EngineSettings())
    ids, faults = classes.read(
        [1, 1.0, "1", "Fraud", "fraud\0 ", None, "N/A", float("nan"), {"a": 1}]
    )
    assert ids.tolist() == [0, 0, 0, 1, 1, *[NO_LABEL] * 3, UNKNOWN]
    assert (classes.spellings, list(faults)) == ({0: 1, 1: "Fraud"}, [8])


def predicted(answers):
    return [a["prediction"] for a in answers]


@pytest.mark.long
@pytest.mark.parametrize("rows", [[0], [500, 900, 1500], range(50, 20_000, 100)])
@pytest.mark.parametrize("spellings", [1, 10**6])
def test_junk_labels_reach_neither_the_answers_nor_the_metrics(rows, spellings):
    records = stream(20_000)
    soiled = [
        r | {"label": f"frad{n % spellings}"} if n in rows else r for n, r in enumerate(records)
    ]
    clean, engine = make_engine(chunk=1000), make_engine(chunk=1000)
    truth = [r["label"] for r in records[1000:]]
    expected, found = (
        predicted(answer(*run)[1000:]) for run in ((clean, records), (engine, soiled))
    )
    assert sorted(engine.classes.labels) == [0, 1]
    assert gmean(truth, found) == pytest.approx(gmean(truth, expected), abs=0.01)
    assert engine.quality().gmean == pytest.approx(clean.quality().gmean, abs=0.01)


@pytest.mark.parametrize("of_positives", [0.05, 0.5, 1.0])
def test_a_typo_on_any_mixture_of_classes_is_no_class_though_a_feature_has_a_trend(of_positives):
    X, y = shifted(40_000)
    X[:, 5], X[y == 1, :3] = np.arange(40_000), X[y == 1, :3] + 3
    chances = 0.01 * np.where(y, of_positives / y.mean(), (1 - of_positives) / (1 - y.mean()))
    labels = np.where(np.random.default_rng(1).random(len(y)) < chances, 2, y)
    send(engine := make_engine(chunk=1000), X, np.arange(len(y)), labels)
    assert sorted(engine.classes.labels) == [0, 1]


@pytest.mark.long
@pytest.mark.parametrize("typos", [[10], [10, 20, 30], range(10, 300_000, 200)])
def test_a_class_of_one_in_30000_is_learned_whatever_typo_came_first(typos):
    X, y = np.random.default_rng(0).normal(size=(300_000, 3)), np.zeros(300_000, int)
    y[typos], y[10_001::30_000] = 2, 1
    X[y == 1] += 6
    found = send(engine := make_engine(chunk=1000), X, np.arange(len(y)), y)[0]
    assert found[y == 1][-3:].tolist() == [1, 1, 1]
    assert 2 not in found[200_000:]
    assert engine.quality().gmean > 0


def test_a_burst_of_distinct_labels_gives_its_room_back_and_costs_no_answer():
    engine = make_engine(store := {})
    answer(engine, stream(1000))
    burst = [r | {"label": f"case-{r['id']}"} for r in stream(10_000, seed=1, start=1000)]
    assert None not in predicted(answer(engine, burst, [500] * 20))
    later = [r | {"label": "takeover", "x0": -8} if r["label"] else r for r in stream(2000, seed=2)]
    answer(engine, later)
    engine.save()
    restarted = make_engine(store)
    assert predicted(answer(restarted, [{"x0": -8, "x1": 1.4, "x2": 1.4}])) == ["takeover"]
    assert len(restarted.classes.spellings) < 5000


@pytest.mark.parametrize("placeholder", ["pending", "queued"])
def test_a_placeholder_that_is_corrected_later_is_not_predicted(placeholder):
    engine, records, answers = make_engine(late=True, chunk=1000), stream(16_000), []
    for start in range(0, 16_000, 1000):
        answers += answer(engine, unlabelled(part := records[start : start + 1000]))
        assert not give_labels(engine, [{"id": r["id"], "label": placeholder} for r in part])
        give_labels(engine, labels_of(records[max(start - 2000, 0) : max(start - 1000, 0)]))
    truth, found = [r["label"] for r in records[8000:]], predicted(answers[8000:])
    assert set(found) == {0, 1}
    assert gmean(truth, found) > 0.85
    assert engine.quality().gmean > 0.7


def test_a_class_retires_when_it_has_long_been_absent_and_returns_with_its_rows(
    monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "imbframe")
    monkeypatch.setattr(admission, "_ABSENCE", 3000)
    engine, other = make_engine(), {"label": "other", "x0": -8.0}
    records = [r | other if n % 25 == 0 else r for n, r in enumerate(stream(2000))]
    probe = unlabelled(records[:1])
    assert predicted(answer(engine, records + probe))[-1] == "other"
    (last,) = answer(engine, stream(6000, seed=1) + probe)[-1:]
    assert (last["prediction"], last["probabilities"]["other"]) == (0, 0)
    assert sum(last["probabilities"].values()) == pytest.approx(1)
    assert "Class 'other' has retired" in caplog.text
    assert engine.quality().gmean > 0.85
    assert predicted(answer(engine, records[:200] + probe))[-1] == "other"


def test_a_fixed_list_admits_its_classes_at_their_first_rows_and_no_other():
    labels = ["ok", "pending", "junk", "junk"] * 50
    records = [r | {"label": label} for r, label in zip(stream(200), labels, strict=True)]
    records[7]["label"] = "Fraud"
    engine = make_engine(classes="ok,fraud,pending")
    answer(engine, records)
    assert (engine.classes.labels, engine.trainer.admission.refused) == (
        ["ok", "Fraud", "pending"],
        99,
    )


def test_a_dash_is_a_class_beside_a_plus_and_otherwise_no_label():
    for spellings, labels in (("-+", ["+", "-"]), (["-", "fraud"], ["fraud"])):
        answer(
            engine := make_engine(), [r | {"label": spellings[r["label"]]} for r in stream(3000)]
        )
        assert engine.classes.labels == labels


@pytest.mark.parametrize(
    ("fraud", "default", "ok"), [(1, "0", 0), (True, "false", False), ("1", 0, "0")]
)
def test_the_default_class_has_the_type_of_the_labels(fraud, default, ok):
    engine = make_engine(late_labels={"default": default, "max_age": 1})
    answer(engine, [r | {"label": fraud if r["label"] else None} for r in stream(1000)])
    engine.advance_watermark(10)
    found = set(predicted(answer(engine, unlabelled(stream(200, seed=1, start=1000)))))
    assert sorted(map(repr, found)) == sorted(map(repr, [ok, fraud]))


def test_a_record_with_an_unusable_label_is_answered_as_a_scorer_would_and_not_defaulted():
    engine = make_engine(late_labels={"default": 0, "max_age": 1})
    answer(engine, stream(1000))
    odd = [stream(1, start=1000)[0] | {"label": [1]}]
    assert answer(engine, odd) == published(engine.predictor.process(Records(odd)))
    engine.advance_watermark(10)
    assert (engine.unusable_labels, engine.join.pending.row_outcomes["defaulted"]) == (1, 0)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("labelled", [150, 999])
def test_a_small_stream_gets_a_model_long_before_its_first_chunk(labelled, late):
    engine = make_engine(store := {}, late=late, chunk=1000, model=["blend"])
    records, later = stream(labelled), stream(2000, seed=1, start=1000)
    answer(engine, unlabelled(records) if late else records)
    assert not (late and give_labels(engine, labels_of(records)))
    answers = answer(engine, unlabelled(later[:500]))
    engine.save()
    engine = make_engine(unpack(pack(store)), late=late, chunk=1000, model=["blend"])
    answers += answer(engine, unlabelled(later[500:]))
    assert {a["version"] for a in answers} == {0}
    assert gmean([r["label"] for r in later], predicted(answers)) > 0.8


def test_no_schema_is_inferred_for_a_provisional_model_that_lacks_a_second_class(monkeypatch):
    inferred = []
    monkeypatch.setattr(SchemaMonitor, "infer", lambda _, records: inferred.append(len(records)))
    answer(make_engine(chunk=1000), [record | {"label": 0} for record in stream(1000)])
    assert inferred == [1000]


def test_a_class_that_appears_late_is_learned_with_its_first_rows():
    records = stream(3000)
    for record in records[1000::25]:
        record |= {"label": "other", "x0": -8.0}
    engine = make_engine()
    last = answer(engine, [*records, records[1000]])[-1]
    assert (last["prediction"], list(last["probabilities"])) == ("other", ["0", "1", "other"])
    assert engine.trainer.rows_learned == 3000


def test_a_class_is_a_term_of_gmean_from_its_tenth_scored_row():
    metrics, labels = RollingMetrics("scores"), [0, 1, 2]
    for truth in ([0, 1] * 50 + [2] * 9, [2]):
        y = np.array(truth)
        metrics.add(y, predictions(y % 2, y % 2 * 1.0), y, np.ones(len(y)))
        assert metrics.quality(labels, np.ones(3, bool))[0].gmean == (len(truth) > 1)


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
    answers = answer(engine, [r | {"label": n % 40} for n, r in enumerate(stream(4000))])
    assert all(isinstance(a, dict) for a in answers)
    assert len(engine.classes.labels) == 32
    assert engine.trainer.admission.refused > 8 * 50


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
    np.testing.assert_array_equal(restored.window(np.ones(2, bool))[0], truth[-window:])


def test_pooled_auc_of_a_long_file_comes_from_a_bounded_sample(monkeypatch):
    monkeypatch.setattr(pooling, "SAMPLE_VALUES", 20_000)
    rng, pool = np.random.default_rng(0), pooling.Pool()
    truth = (rng.random(100_000) < 0.02).astype(int)
    score = 1 / (1 + np.exp(-rng.normal(truth)))
    for t, s in zip(np.split(truth, 100), np.split(score, 100), strict=True):
        pool.add(t, predictions((s > 0.6).astype(int), s), t)

    quality, kept = pool.quality([0, 1]), pool.sample()[1]
    assert (len(kept) <= 10_000, kept.sum()) == (True, truth.sum())
    assert quality.auc == pytest.approx(auc(truth, score), abs=0.01)
    assert quality.recall[1] == (score[truth == 1] > 0.6).mean()
