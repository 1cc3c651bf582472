"""Predict at once, learn by the chunk: whatever the batching, and across restarts."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imbframe.engine.fields.batch import Records
from imbframe.engine.history import record_history, record_start, roll_back
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.errors import UserError
from imbframe.io.json_codec import JsonCodec
from imbframe.metrics import gmean
from imbframe.packing import pack, unpack
from tests.support.records import answer, make_engine, published, stream, unlabelled


def restarted(engine, store, **options):
    engine.save()
    return make_engine(store := unpack(pack(store)), **options), store


def untidy_stream():
    """With rows that are unlabelled or unusable, a stray label, a late class and a late field."""
    records = stream(4000)
    for number, record in enumerate(records):
        if number % 7 == 0:
            del record["label"]
        if number % 97 == 0:
            record["x1"] = "broken"
        if number > 900 and number % 61 == 0:
            record |= {"label": 2, "x0": -5.0}
        if number > 250:
            record["extra"] = number % 5
    records[555]["label"] = "oops"
    return records


@pytest.mark.parametrize("model", ["ecisd", "smote-tomek+hoeffding-tree", "smote-tomek+logreg"])
def test_neither_batching_nor_restarts_change_an_answer(model):
    records, options = untidy_stream(), {"model": [model], "window": 500}
    expected = answer(make_engine(**options), records)
    rng, store, found = np.random.default_rng(0), {}, []
    engine = make_engine(store, **options)
    for part in np.split(np.array(records), np.sort(rng.choice(4000, 12, replace=False))):
        found += answer(engine, part.tolist(), rng.choice([1, 3, 50, 333], 50).tolist())
        engine, store = restarted(engine, store, **options)

    assert "extra" in engine.schema.kinds
    if "logreg" in model:  # BLAS rounds by the size of the batch
        found, expected = (
            [a if type(a) is str else a["prediction"] for a in side] for side in (found, expected)
        )
    assert found == expected


def test_the_model_learns_at_exactly_every_dth_labelled_row():
    records = stream(30, share=0.5)
    records[3:6] = unlabelled(records[3:6])
    versions = [a["version"] for a in answer(make_engine(chunk=10), records)]
    assert versions == [0] * 13 + [1] * 10 + [2] * 7


def test_a_label_never_reaches_its_own_answer():
    records = stream(1000)
    flipped = [*records[:800], *(r | {"label": 1 - r["label"]} for r in records[800:])]
    assert answer(make_engine(), records) == answer(make_engine(), flipped)


def test_a_challenger_is_scored_as_it_would_be_if_it_were_first():
    records = stream(2000)
    pair, alone = make_engine(model=["ecisd", "logreg"]), make_engine(model=["logreg"])
    first_answers = answer(pair, records)
    answer(alone, records)

    assert first_answers == answer(make_engine(), records)
    assert list(pair.models)[1].metrics.scored == 1800
    np.testing.assert_array_equal(
        list(pair.models)[1].metrics.confusion, alone.models.champion.metrics.confusion
    )


def test_adding_or_removing_a_challenger_keeps_the_other_models():
    records, store = stream(1600), {}
    engine = make_engine(store, model=["ecisd", "hoeffding-tree"])
    found = answer(engine, records[:700])
    engine, store = restarted(engine, store, model=["ecisd", "logreg", "hoeffding-tree"])
    found += answer(engine, records[700:1200])
    assert [model.version for model in engine.models] == [6, 3, 6]
    engine, store = restarted(engine, store)
    assert found + answer(engine, records[1200:]) == answer(make_engine(), records)


def test_state_that_does_not_fit_the_settings_is_refused():
    engine = make_engine(store := {})
    answer(engine, stream(300))
    with pytest.raises(UserError, match=r"ecisd was learned with ecisd \{\}"):
        restarted(engine, store, parameters={"ecisd": {"n_estimators": 3}})


def test_a_predictor_answers_from_a_snapshot_as_the_engine_does():
    engine, fresh = make_engine(), unlabelled(stream(50, seed=1))
    predictor = Predictor.untrained(spec := engine.models.champion.spec)
    assert {a["prediction"] for a in published(predictor.process(Records(fresh)))} == {None}
    for seed in range(2):
        answer(engine, stream(1000, seed))
        predictor.swap(Snapshot.restore(spec, unpack(pack(engine.predictor.get_snapshot()))))
        assert published(predictor.process(Records(fresh))) == answer(engine, fresh)


def test_a_snapshot_does_not_refill_a_predictors_alert_budget():
    engine = make_engine(decision={"budget": 0.05})
    answer(engine, stream(1000))
    predictor = Predictor.untrained(spec := engine.models.champion.spec)
    predictor.model.budget_tokens = -7.0
    predictor.swap(Snapshot.restore(spec, engine.predictor.get_snapshot()))
    assert (predictor.model.version, predictor.model.budget_tokens) == (5, -7.0)


def test_a_rollback_brings_back_the_model_from_before_bad_labels():
    engine, probe = make_engine(store := {}), unlabelled(stream(200, seed=9))
    answer(engine, stream(2000))
    good = answer(engine, probe)
    engine.save()
    record_history(engine, store, now=0)
    answer(engine, [r | {"label": 1 - r["label"]} for r in stream(4100, seed=1)])
    assert answer(engine, probe) != good
    engine.save()

    roll_back(store, 10)
    assert answer(make_engine(store), probe) == [a | {"version": 31} for a in good]
    with pytest.raises(UserError, match=r"Version 11 has not been kept\. These have: 10"):
        roll_back(store, 11)


@pytest.mark.long
def test_the_history_stays_bounded_and_reaches_back_weeks():
    engine = make_engine(store := {}, model=["hoeffding-tree"], chunk=10)
    for hour in range(24 * 30):
        answer(engine, stream(10, seed=hour, share=0.5))
        engine.save()
        record_history(engine, store, now=hour * 3600)
    ages = [24 * 30 - 1 - entry["time"] // 3600 for entry in store["history"]]
    assert ages == [383, 215, 71, 47, 23, 2, 1, 0]
    assert sum(name.startswith("history/") for name in store) == len(ages)


def test_with_a_max_age_each_days_first_version_is_kept_and_none_for_longer():
    engine = make_engine(store := {}, model=["hoeffding-tree"], chunk=10)
    for hour in range(0, 24 * 30, 12):
        answer(engine, stream(10, seed=hour, share=0.5))
        engine.save()
        record_start(engine, store, now=0)
        record_history(engine, store, now=hour * 3600, max_age=5 * 86_400)
    assert [entry["time"] / 86_400 for entry in store["history"]] == [
        25,
        26,
        27,
        28,
        28.5,
        29,
        29.5,
    ]


@pytest.mark.long
@pytest.mark.parametrize("model", ["ecisd", "blend", "logreg"])
@pytest.mark.parametrize("poison", [1e308, -1e15, math.inf])
def test_one_poisoned_value_hardly_moves_the_gmean(model, poison):
    clean = stream(12_000)
    truth, at = [r["label"] for r in clean[1000:]], [r["label"] for r in clean].index(1, 1500)
    poisoned = [*clean[:at], clean[at] | {"x0": poison}, *clean[at + 1 :]]
    before, after = (
        gmean(
            truth,
            [a["prediction"] for a in answer(make_engine(model=[model], chunk=1000), rows)[1000:]],
        )
        for rows in (clean, poisoned)
    )
    assert after == pytest.approx(before, abs=0.01)


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
_JSON = st.recursive(
    _SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)
_FIELDS = st.sampled_from(["id", "label", "x0", "x1", "colour", "other"])
_MESSAGES = st.binary(max_size=20) | (_JSON | st.dictionaries(_FIELDS, _JSON)).map(
    lambda v: json.dumps(v).encode()
)


@pytest.mark.long
@settings(max_examples=60)
@given(st.lists(_MESSAGES, min_size=5, max_size=30), st.sampled_from([0, 30]), st.booleans())
def test_any_bytes_end_as_one_answer_or_one_reason_and_the_model_stays_finite(messages, warm, late):
    engine, records = make_engine(store := {}, chunk=4, late=late), []
    answer(engine, stream(warm, share=0.5))
    for message in messages:
        try:
            records.append(JsonCodec().decode(message))
        except ValueError as reason:
            assert str(reason)  # noqa: PT017

    results = answer(engine, records + stream(12, share=0.5))  # asserts one result a record
    engine, _ = restarted(engine, store, chunk=4, late=late)
    for result in results + answer(engine, stream(4)):
        if isinstance(result, dict) and result["probabilities"]:
            assert sum(result["probabilities"].values()) == pytest.approx(1)
