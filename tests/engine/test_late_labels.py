"""Rows that wait for labels: every row and every label has one outcome."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from imbframe.engine.history import record_history, roll_back
from imbframe.engine.labels import row_store
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.labels.slots import DEFAULTED
from imbframe.engine.rows import NULL
from imbframe.metrics import gmean
from imbframe.packing import pack, unpack
from tests.support.labelling import clusters, label, report_frauds, send, shifted
from tests.support.records import answer, give_labels, labels_of, make_engine, stream, unlabelled


def warmed(store=None, **settings):
    """An engine with late labels that already has a model."""
    engine = make_engine(store, late=True, **settings)
    answer(engine, stream(400, seed=5, start=10**6))
    return engine


def outcomes(engine):
    waiting = engine.join.pending
    return dict(+waiting.label_outcomes), dict(+waiting.row_outcomes)


def test_late_labels_are_scored_against_what_was_published_across_restarts(monkeypatch):
    monkeypatch.setattr(row_store, "_CACHED_PAGES", 2)
    records, answers, rng = stream(8000), [], np.random.default_rng(0)
    engine = make_engine(store := {}, late=True)
    for start in range(0, 8000, 500):
        answers += answer(engine, unlabelled(records[start : start + 500]))
        due = labels_of(records[max(start - 2000, 0) : max(start - 1500, 0)])
        give_labels(engine, rng.permutation(due).tolist())
        engine.save()
        engine = make_engine(store := unpack(pack(store)), late=True)

    scored = [(r["label"], a["prediction"]) for r, a in zip(records[:6000], answers, strict=False)]
    truth, said = zip(*(pair for pair in scored if pair[1] is not None), strict=True)
    assert engine.models.champion.metrics.scored == len(truth) == 3500
    assert engine.quality().gmean == pytest.approx(gmean(truth, said))
    assert (engine.trainer.rows_learned, engine.join.pending.size) == (6000, 2000)


def test_a_row_is_learned_with_its_features_as_they_were():
    records, probe = stream(1000), unlabelled(stream(20, seed=1, start=5000))
    inline, late = make_engine(), make_engine(late=True)
    answer(inline, records)
    answer(late, unlabelled(records))
    give_labels(late, labels_of(records))
    assert answer(late, probe) == answer(inline, probe)


def test_a_challenger_has_no_more_hindsight_than_the_first_model():
    twin = {"twin": {"base": "ecisd"}}
    engine, records = warmed(model=["ecisd", "twin"], parameters=twin), stream(4000)
    records[2000:] = [r | {"label": 1 - r["label"]} for r in records[2000:]]
    answer(engine, unlabelled(records))
    give_labels(engine, labels_of(records))
    first, challenger = (model.metrics.confusion for model in engine.models)
    np.testing.assert_array_equal(challenger, first)


def test_a_label_before_its_record_waits_for_it():
    engine, (record,) = warmed(), stream(1)
    give_labels(engine, labels_of([record]))
    answer(engine, unlabelled([record]))
    assert outcomes(engine) == ({"early": 1, "joined": 1}, {"labelled": 1})
    assert len(engine.trainer.chunks) == 1


def test_a_label_sent_twice_counts_once():
    engine, records = warmed(), stream(1)
    answer(engine, unlabelled(records))
    give_labels(engine, labels_of(records * 2))
    assert outcomes(engine) == ({"joined": 1, "repeated": 1}, {"labelled": 1})
    assert len(engine.trainer.chunks) == 1


@pytest.mark.parametrize(("between", "filled"), [(0, 1), (199, 1)])
def test_a_corrected_label_is_learned_and_amends_the_metrics(between, filled):
    engine, records = warmed(), stream(1 + between, share=0)
    answer(engine, unlabelled(records))
    give_labels(engine, labels_of(records))
    give_labels(engine, [{"id": "r0", "label": 1}])

    assert outcomes(engine)[0] == {"joined": 1 + between, "corrected": 1}
    assert len(engine.trainer.chunks) == filled
    assert engine.classes.spellings[engine.trainer.chunks.unfinished().label_ids[0]] == 1
    truth = engine.models.champion.metrics.window(engine.classes.is_active)[0][200:]
    assert [engine.classes.labels[code] for code in truth] == [1] + [0] * between


def test_a_row_whose_label_never_comes_expires_unlearned():
    engine = warmed(late_labels={"max_age": "1h"})
    answer(engine, [r | {"_time": 1000.0 * n} for n, r in enumerate(unlabelled(stream(2)))])
    engine.advance_watermark(4000)
    give_labels(engine, labels_of(stream(2)))
    assert outcomes(engine) == ({"too_late": 1, "joined": 1}, {"expired": 1, "labelled": 1})


def test_label_messages_without_an_id_or_a_label_are_faults():
    faults = give_labels(
        warmed(), [{"id": 1}, {"label": 1}, {"id": [], "label": 1}, {"id": 1, "label": 1}]
    )
    assert list(map(faults.get, (0, 1, 3))) == [
        "it has no field 'label'",
        "it has no field 'id'",
        None,
    ]
    assert "is not a number or text" in faults[2]


@pytest.mark.long
def test_with_a_default_positives_are_learned_at_once_and_scored_beside_their_negatives():
    X, y = shifted(50_000)
    engine, proba = report_frauds(X, y, delays=100)
    assert average_precision_score(y[3000:10_000], proba[3000:10_000]) > 0.3  # within `max_age`
    assert proba[3000:].mean() == pytest.approx(y.mean(), rel=0.1)
    assert engine.trainer.rows_learned < 50_000 * 1.03  # a row is learned again only if corrected
    positives = y[:40_000].sum()
    assert outcomes(engine)[1] == {"labelled": positives, "defaulted": 40_000 - positives}
    quality = engine.quality()
    assert quality.rows[engine.classes.labels.index(1)] == y[29_999:40_000].sum() - y[29_999]


@pytest.mark.long
def test_fast_and_slow_labels_together_skew_no_probability_and_follow_a_drift_sooner():
    X, y = shifted(70_000, drift_at=60_000)
    rng = np.random.default_rng(0)
    delays = np.where(rng.random(len(y)) < 0.3, 100, rng.integers(5000, 9000, len(y)))
    proba = report_frauds(X, y, delays)[1]
    steady, drifted = slice(30_000, 60_000), slice(65_000, None)
    assert proba[steady].mean() == pytest.approx(y[steady].mean(), rel=0.15)
    alerts = proba[steady] > 0.3
    assert proba[steady][alerts].mean() == pytest.approx(y[steady][alerts].mean(), abs=0.07)
    assert average_precision_score(y[drifted], proba[drifted]) > 0.15  # by chance, 0.05


@pytest.mark.long
def test_a_blocked_row_is_not_learned_as_the_default():
    X, y = clusters(50_000)
    (engine, proba), (_, free) = (report_frauds(X, y, 500, blocked_above=p) for p in (0.5, 1.0))
    blocked = outcomes(engine)[1]["unknown"]
    assert blocked == np.count_nonzero(proba > 0.5) > 400
    assert outcomes(engine)[1]["defaulted"] == np.count_nonzero(
        ((proba <= 0.5) & (y == 0))[:40_000]
    )
    found, expected = (average_precision_score(y[30_000:], p[30_000:]) for p in (proba, free))
    assert found > expected - 0.08


@pytest.mark.long
@pytest.mark.parametrize("has_backlog", [True, False])
def test_no_row_defaults_while_the_feed_is_silent_or_if_its_label_was_lost(has_backlog, caplog):
    X, y = shifted(70_000)
    due = np.arange(len(y)) + 2000
    delays = np.where(has_backlog & (due >= 30_000) & (due < 55_000), 57_000 - due, 2000)
    engine, proba = report_frauds(X, y, delays, is_down=lambda time: 30_000 <= time < 55_000)
    assert "Until they return, no row gets a default label" in caplog.text
    assert engine.join.feeds.silent == {"all": False}
    assert average_precision_score(y[50_000:55_000], proba[50_000:55_000]) > 0.3
    assert proba[50_000:55_000].mean() == pytest.approx(y.mean(), rel=0.25)
    table = engine.join.pending.table
    wrongly_defaulted = (table.rank == DEFAULTED) & (y[table.number] == 1)
    assert wrongly_defaulted.sum() < 20
    assert outcomes(engine)[1].get("expired", 0) == pytest.approx(
        25_000 * (not has_backlog), abs=1500
    )


@pytest.mark.long
def test_a_feed_that_comes_in_daily_files_is_silent_at_most_once(caplog):
    X, y = shifted(80_000)
    report_frauds(X, y, 4000 - np.arange(len(y)) % 4000, max_age=20_000)
    assert caplog.text.count("Until they return") <= 1


def test_one_source_that_falls_silent_is_named_while_another_goes_on():
    late_labels = {"default": 0, "max_age": 5000}
    engine = make_engine(late=["analysts", "chargebacks"], late_labels=late_labels)
    records = [r | {"_time": float(n)} for n, r in enumerate(stream(12_000))]
    for start in range(0, 12_000, 200):
        answer(engine, unlabelled(part := records[start : start + 200]))
        frauds = labels_of([r for r in part if r["label"]])
        give_labels(engine, frauds[5:], "analysts")
        give_labels(engine, frauds[:5] * (start < 8000), "chargebacks")
        engine.advance_watermark(start + 199)
    assert engine.join.feeds.silent == {"all": False, "analysts": False, "chargebacks": True}


@pytest.mark.parametrize("by_field", [False, True])
def test_a_source_does_not_overwrite_the_label_of_one_that_outranks_it(by_field):
    topics = ["labels"] if by_field else ["analysts", "chargebacks"]
    engine = make_engine(late=topics, late_labels={"sources": ["chargebacks", "analysts"]})
    answer(engine, stream(400, seed=5, start=10**6) + unlabelled(stream(1)))
    for source, verdict in (("analysts", 0), ("chargebacks", 1), ("analysts", 0)):
        message = {"id": "r0", "label": verdict} | ({"source": source} if by_field else {})
        give_labels(engine, [message], "labels" if by_field else source)
    assert outcomes(engine)[0] == {"joined": 1, "corrected": 1, "outranked": 1}
    assert engine.classes.spellings[engine.trainer.chunks.unfinished().label_ids[0]] == 1


@pytest.mark.parametrize("late", [False, True])
def test_records_that_are_sent_twice_are_answered_twice_and_count_once(late):
    records, once, twice = stream(3000), make_engine(late=late), make_engine(late=late)
    expected, found = answer(once, records), []
    for start in range(0, 3000, 500):
        found += answer(twice, records[start : start + 500] * 2)[:500]
    assert found[500:] == expected[500:]
    np.testing.assert_array_equal(*(e.models.champion.metrics.confusion for e in (once, twice)))


def test_a_resent_fraud_is_not_learned_as_ok_and_a_reused_id_inherits_no_label():
    engine = make_engine(late=True, late_labels={"default": 0, "max_age": 100})
    first = stream(1000, share=0.01)
    second = [r | {"_time": 50.0} for r in stream(1000, seed=1, share=0)]
    answer(engine, unlabelled(first))
    give_labels(engine, frauds := labels_of([r for r in first if r["label"]]))
    answer(engine, unlabelled(first) + unlabelled(second))
    engine.advance_watermark(200)
    answer(engine, [r | {"_time": 201.0} for r in unlabelled(second)])
    engine.advance_watermark(400)
    assert outcomes(engine)[1] == {"labelled": len(frauds), "defaulted": 2000 - len(frauds)}
    assert engine.join.pending.record_outcomes == {"repeated": 2000, "reused_id": 1000}


@pytest.mark.parametrize("by_record", [False, True])
def test_an_inline_label_can_be_corrected_and_the_confusion_counters_follow(by_record):
    engine, records = warmed(), stream(300, share=0)
    answer(engine, records)
    metrics, fixes = engine.models.champion.metrics, [r | {"label": 1} for r in records[::10]]
    before, fraud = metrics.confusion.copy(), engine.classes.labels.index(1)
    answer(engine, fixes) if by_record else give_labels(engine, labels_of(fixes))
    change = (metrics.confusion - before).sum(axis=1), metrics.retracted.sum(axis=1)
    assert (change[0][fraud], change[1][1 - fraud], change[0].sum() - change[1].sum()) == (
        30,
        30,
        0,
    )
    assert len(engine.trainer.chunks) == 100 + 20  # those that had been learned, again


def test_prompt_labels_all_join_however_many_rows_never_get_one():
    engine, (X, y) = make_engine(late=True, late_labels={"max_rows": 2000}), shifted(60_000)
    for rows in np.arange(60_000).reshape(-1, 200):
        send(engine, X, rows)
        label(engine, rows[::20] - 200, y[rows[::20] - 200], rows[-1])
    assert engine.join.pending.sample_rate < 0.05
    assert outcomes(engine)[0]["joined"] == 3000 - 10


def test_a_labelled_record_needs_no_id_to_come_of_age():
    engine = make_engine(late_labels={"max_age": 10, "default": 0})
    answer(engine, [record | {"id": None} for record in stream(400)])
    engine.advance_watermark(10)
    assert engine.trainer.rows_learned == 400


@pytest.mark.long
def test_near_the_count_bound_a_uniform_sample_still_meets_its_labels():
    engine, records = warmed(late_labels={"max_rows": 1000}), stream(30_000)
    for start in range(0, 30_000, 250):
        answer(engine, unlabelled(records[start : start + 250]))
        give_labels(engine, labels_of(records[max(start - 5000, 0) : max(start - 4750, 0)]))
        assert engine.join.pending.size <= 1000
    assert 0.1 < engine.join.pending.sample_rate < 0.2
    assert 0.1 < outcomes(engine)[0]["joined"] / 25_000 < 0.2

    for start in range(0, 30_000, 250):  # labels are prompt again, and the backlog expires
        part = stream(250, start=30_000 + start)
        answer(engine, unlabelled(part))
        give_labels(engine, labels_of(part))
        engine.advance_watermark(1e12)
    assert engine.join.pending.sample_rate == 1


def test_ids_are_the_same_as_numbers_and_as_text():
    keys = hash_ids([7, 7.0, "7", "07", "", "é"]).tolist()
    assert keys[0] == keys[1] == keys[2]
    assert len(set(keys)) == 4
    assert len(set(hash_ids(range(200_000)).tolist())) == 200_000


def test_a_row_does_not_inherit_a_models_answer_from_the_row_that_had_its_slot():
    rows, slots = row_store.PagedRowStore({}, 4), np.arange(2)
    rows.write(slots, {"x": np.zeros((2, 1)), "predictions/other": np.ones((2, 3))})
    rows.write(slots[:1], {"x": np.ones((1, 1))})
    assert rows.read(slots)["predictions/other"][:, 0].tolist() == [NULL, 1]


def test_rows_without_ids_are_thinned_alike_in_every_run():
    def kept():
        engine = make_engine(late=True, late_labels={"default": 0, "max_rows": 500})
        answer(engine, [record | {"id": None} for record in stream(3000)])
        return engine.join.pending.read(engine.join.pending.overdue(1e12)).X

    np.testing.assert_array_equal(kept(), kept())


def test_after_a_rollback_a_replay_is_learned_again_but_only_once():
    engine, records = make_engine(store := {}), stream(600)
    answer(engine, records[:200])
    engine.save()
    record_history(engine, store, 0.0)
    answer(engine, records[200:])
    engine.save()
    roll_back(store, 1)
    answer(engine := make_engine(store), records[200:] * 2)
    assert engine.trainer.counts["learned"] == 400
