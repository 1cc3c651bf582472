"""Rows that wait for labels: every row and every label has one outcome."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imbframe.engine.labels import row_store
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.labels.pending import PendingRows
from imbframe.engine.rows import NULL, RecordMetadata, Rows
from imbframe.engine.settings import LateLabelSettings
from imbframe.metrics import gmean
from imbframe.packing import pack, unpack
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
    truth = engine.models.champion.metrics.window(2)[0][200:]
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


def test_early_positives_and_late_negatives_skew_nothing():
    """Positives are reported at once and negatives never; the model is that of inline labels."""
    records = [r | {"_time": float(n)} for n, r in enumerate(stream(5000))]
    engine = make_engine(late=True, late_labels={"max_age": 1000, "default": 0})
    for start in range(0, 5000, 100):
        part = records[start : start + 100]
        answer(engine, unlabelled(part))
        give_labels(engine, labels_of([r for r in part if r["label"]]))
        engine.advance_watermark(start + 99)

    inline, probe = make_engine(), unlabelled(stream(20, seed=1, start=9000))
    answer(inline, records[:4000])
    assert answer(engine, probe) == answer(inline, probe)
    positives = sum(r["label"] for r in records[:4000])
    assert outcomes(engine)[1] == {"labelled": positives, "defaulted": 4000 - positives}


def test_a_labelled_record_needs_no_id_to_come_of_age():
    engine = make_engine(late_labels={"max_age": 10, "default": 0})
    answer(engine, [record | {"id": None} for record in stream(400)])
    engine.advance_watermark(10)
    assert engine.trainer.rows_learned == 400


def test_near_the_count_bound_a_uniform_sample_still_meets_its_labels():
    engine, records = warmed(late_labels={"max_rows": 1000}), stream(30_000)
    for start in range(0, 30_000, 250):
        answer(engine, unlabelled(records[start : start + 250]))
        give_labels(engine, labels_of(records[max(start - 5000, 0) : max(start - 4750, 0)]))
        assert engine.join.pending.size <= 1000
    assert 0.13 < engine.join.pending.sample_rate < 0.2
    assert 0.13 < outcomes(engine)[0]["joined"] / 25_000 < 0.2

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


@given(
    st.lists(
        st.tuples(st.sampled_from("rrllx"), st.lists(st.integers(0, 40), min_size=1, max_size=30))
    )
)
def test_waiting_rows_behave_as_a_plain_dict_of_them_would(steps):
    store, settings = {}, LateLabelSettings(max_rows=100, max_age=1)
    waiting, held, labelled, early = PendingRows(settings, -1, store), {}, set(), set()
    for number, (action, ids) in enumerate(steps):
        keys, times, ones = hash_ids(ids), np.zeros(len(ids)), np.ones(len(ids), int)
        expected = Counter()
        if action == "r":
            X = np.array([[i, number] for i in ids], float)
            rows = Rows(X, -ones, keys, *RecordMetadata.numbered(0, len(ids)), ones, {})
            released = [waiting.add_rows(rows)]
            held |= dict.fromkeys(ids, number)
            ids = [i for i in ids if i in early]
            early -= set(ids)
        elif action == "l":
            released = [waiting.add_labels(keys, ones, times)]
            early |= set(ids) - held.keys() - labelled
        else:
            waiting.save()
            waiting, released, ids = PendingRows(settings, -1, store := unpack(pack(store))), [], []
        for i in set(ids) & held.keys():
            expected[i, held.pop(i)] += 1
            labelled.add(i)
        assert (
            Counter(tuple(x) for rows, _ in filter(None, released) for x in rows.X.tolist())
            == expected
        )
        assert waiting.size == len(held)


def test_a_row_does_not_inherit_a_models_answer_from_the_row_that_had_its_slot():
    rows, slots = row_store.PagedRowStore({}, 4), np.arange(2)
    rows.write(slots, {"x": np.zeros((2, 1)), "predictions/other": np.ones((2, 3))})
    rows.write(slots[:1], {"x": np.ones((1, 1))})
    assert rows.read(slots)["predictions/other"][:, 0].tolist() == [NULL, 1]


def test_rows_without_ids_are_thinned_alike_in_every_run():
    def kept():
        engine = make_engine(late=True, late_labels={"default": 0, "max_rows": 500})
        answer(engine, [record | {"id": None} for record in stream(3000)])
        return engine.join.pending.expire(1e12).X

    np.testing.assert_array_equal(kept(), kept())
