"""Derived features: their values, and that they have no hindsight."""

import logging
from datetime import datetime, timedelta

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from imbframe.errors import UserError
from imbframe.packing import pack, unpack
from tests.support.raw import delayed, deliver, raw_stream, watch_features
from tests.support.records import answer, give_labels, make_engine, stream, unlabelled

HISTORY = raw_stream(1000)
NOW = datetime.fromisoformat(HISTORY[-1]["time"])


def payment(number, hours, card="new", merchant="new", amount=10.0, **more):
    time = (NOW + timedelta(hours=hours)).isoformat()
    return {
        "id": f"p{number}",
        "time": time,
        "card": card,
        "merchant": merchant,
        "amount": amount,
    } | more


def features_of(messages, **settings):
    """Those of these records, after a history of other cards."""
    engine = make_engine(late=True, **settings)
    answer(engine, HISTORY)
    found = watch_features(engine)
    deliver(engine, messages)
    return found


def near(*values):
    return pytest.approx(values, rel=1e-4, abs=1e-6, nan_ok=True)


def fraud_probabilities(answers):
    return [(a["probabilities"] or {}).get("fraud", 0) for a in answers]


def test_counts_decay_by_their_half_lives_and_leave_out_the_record_itself():
    found = features_of([payment(n, hours) for n, hours in enumerate([0, 0.5, 1])])
    assert found["count by card, half-life 1h"] == near(0, 0.5**0.5, 0.5 + 0.5**0.5)
    assert found["time since card was last seen"] == near(np.nan, 1800, 1800)
    assert found["time since card was first seen"] == near(0, 1800, 3600)


def test_a_late_record_counts_as_of_its_own_time():
    found = features_of([payment(n, hours) for n, hours in enumerate([1, 0, 1])])
    assert found["count by card, half-life 1h"] == near(0, 1, 1.5)
    assert found["time since card was last seen"] == near(np.nan, 0, 0)


def test_an_amount_is_measured_against_a_usual_one_that_outliers_hardly_move():
    amounts = [10.0] * 9 + [1000.0, 33.0]
    found = features_of([payment(n, 0, amount=amount) for n, amount in enumerate(amounts)])
    assert found["amount / usual amount by card"][-2:] == near(100, 3)  # 1000 pulled as 20 would
    assert found["amount / mean amount by card, half-life 60d"][-1:] == near(33 / 109)
    assert found["peak amount / usual amount by card, half-life 7d"][-1:] == near(1000 / 11)


def test_a_partner_counts_once_however_often_it_comes():
    found = features_of([payment(n, 0, merchant=name) for n, name in enumerate("xxyxz")])
    assert found["count by card and merchant"] == near(0, 1, 0, 2, 0)
    assert found["distinct merchant by card, half-life 1d"] == near(0, 1, 1, 2, 2)


def test_a_label_counts_from_its_arrival_and_a_correction_takes_it_back():
    fraud, ok = ({"id": "p0", "label": label} for label in ("fraud", "ok"))
    records = [payment(n, 0) for n in range(5)]
    found = features_of([*records[:2], fraud, records[2], fraud, records[3], ok, records[4]])
    assert found["count of label fraud by card, half-life 60d"] == near(0, 0, 1, 1, 0)
    assert found["time since label fraud by card"] == near(np.nan, np.nan, 0, 0, np.nan)
    prior = 0.5 * (sum(r["label"] == "fraud" for r in HISTORY) + 1) / 1001
    assert found["rate of label fraud by card, half-life 60d"][2:3] == near((1 + prior) / 1.5)


def test_a_default_label_reaches_the_profiles():
    engine = make_engine(late=True, late_labels={"default": "ok", "max_age": 10})
    answer(engine, [*HISTORY, payment(0, 0, label="fraud"), *(payment(n, 0) for n in (1, 2, 3))])
    found = watch_features(engine)
    answer(engine, [payment(4, 0, _time=5.0)])
    engine.advance_watermark(11)
    answer(engine, [payment(5, 0, _time=12.0)])
    assert found["rate of label fraud by card, half-life 60d"] == pytest.approx(
        [1 / 1.5, 1 / 4.5], abs=0.02
    )


@pytest.mark.parametrize("late", [True, False])
@pytest.mark.parametrize("label", [{}, {"label": "fraud"}])
def test_a_repeated_record_counts_once(late, label):
    answer(engine := make_engine(late=late), HISTORY)
    found = watch_features(engine)
    answer(engine, [payment(0, 0, **label)] * 3)
    answer(engine, [payment(0, 0, **label), payment(1, 0)])
    assert found["count by card, half-life 60d"][-1] == 1
    assert found["count of label fraud by card, half-life 60d"][-1] == len(label)


@pytest.mark.parametrize("year", [1971, 2099])
def test_one_wild_time_ages_no_other_profile(year):
    later = raw_stream(1100)[1000:]
    wild = payment(0, 0, label="fraud") | {"time": f"{year}-01-01T00:00:00"}
    usual, found = (features_of([first, *later]) for first in (payment(0, 0, label="fraud"), wild))
    for name in (name for name in usual if " by " in name and "label" not in name):
        assert found[name][1:] == near(*usual[name][1:])
    name = "count of label fraud by card, half-life 1d"
    assert found[name][1:] == pytest.approx(usual[name][1:], rel=0.8)


def test_a_record_without_an_entity_gets_its_other_features():
    found = features_of([payment(0, 0), payment(1, 0, card=None), payment(2, 0, card={"a": 1})])
    assert found["count by card, half-life 1h"] == near(0, np.nan, np.nan)
    assert found["count by merchant, half-life 1h"] == near(0, 1, 2)


def test_profiles_find_stolen_cards_that_no_single_record_shows():
    records = raw_stream(8000)
    y, scores = [r["label"] == "fraud" for r in records[3000:]], []
    for features in ({}, {"builders": []}):
        engine = make_engine(late=True, model=["blend"], chunk=500, features=features)
        answers = deliver(engine, delayed(records, 300))[3000:]
        scores.append(average_precision_score(y, fraud_probabilities(answers)))
    assert scores[0] > 0.85 > 0.5 > scores[1]


def test_labels_that_have_not_arrived_change_no_answer():
    records = raw_stream(3000)
    flipped = records[:2000] + [r | {"label": "fraud"} for r in records[2000:]]
    first, second = (
        deliver(make_engine(late=True), delayed(own, 150)) for own in (records, flipped)
    )
    assert first[:2151] == second[:2151]
    assert first[2151:2200] != second[2151:2200]  # before any of them is learned


@pytest.mark.long
@pytest.mark.parametrize("delay", [None, 0, 100])
def test_random_labels_cannot_be_predicted(delay):
    rng = np.random.default_rng(0)
    records = [r | {"label": "fraud" if rng.random() < 0.2 else "ok"} for r in raw_stream(8000)]
    records = [
        r | {"note": f"one of {rng.integers(99)} many such notes {rng.bytes(4).hex()}"}
        for r in records
    ]
    engine = make_engine(late=delay is not None, model=["blend"], chunk=500)
    answers = deliver(engine, records if delay is None else delayed(records, delay))
    y = [r["label"] == "fraud" for r in records[1000:]]
    assert roc_auc_score(y, fraud_probabilities(answers[1000:])) == pytest.approx(0.5, abs=0.025)


@pytest.mark.long
@pytest.mark.parametrize("max_entities", [100, 10_000])
@pytest.mark.parametrize("seed", range(2))
def test_neither_batching_nor_restarts_nor_the_key_change_an_answer(seed, max_entities):
    rng = np.random.default_rng(seed)
    records = [
        r | {"note": f"a note of {rng.integers(500)} words or so"} for r in raw_stream(3000, seed)
    ]
    messages = []
    for message in delayed(records, 37):
        messages += [message] * (1 + (rng.random() < 0.02))
        if "label" in message and rng.random() < 0.02:
            messages.append(message | {"label": "fraud"})
    windows = ["max of amount by card over 1d"]
    features = {"max_entities": max_entities, "windows": windows, "max_window_records": 500}

    def run(size):
        engine, answers, rest = make_engine(store := {}, late=True, features=features), [], messages
        while rest:
            answers += deliver(engine, rest[: (count := size())])
            rest = rest[count:]
            if count % 5 == 0 and engine.schema.fields:
                engine.save()
                engine = make_engine(store := unpack(pack(store)), late=True, features=features)
        return answers

    assert run(lambda: int(rng.integers(1, 200))) == run(lambda: 10**6 + 1)


@pytest.mark.parametrize("rows", [150, 700])
@pytest.mark.parametrize("settings", [{}, {"entity": ["card", "merchant"]}])
def test_the_state_holds_no_entity(rows, settings):
    """Nor does the sample from which the schema is yet to be inferred."""
    records = raw_stream(1000)
    engine = make_engine(store := {}, late=True, entity_key="hunter2", **settings)
    answer(engine, unlabelled(records[:rows]))
    engine.save()
    assert not any(text in pack(store) for text in (b"card-1", b"shop-1", b"hunter2"))

    resumed = make_engine(unpack(pack(store)), late=True, entity_key="hunter2", **settings)
    found = [watch_features(own) for own in (engine, resumed)]
    for own in (engine, resumed):
        answer(own, records[rows:])
    assert found[0]["count by card, half-life 7d"] == found[1]["count by card, half-life 7d"] != []


def test_the_provisional_model_holds_no_card_number():
    records = [r | {"card_number": 4_111_000_000 + n % 40} for n, r in enumerate(stream(150))]
    answer(engine := make_engine(store := {}), records)
    engine.save()
    assert engine.serving.schema.kinds["card_number"] == "entity"
    assert not any(np.float64(r["card_number"]).tobytes() in pack(store) for r in records)


@pytest.mark.parametrize("spelling", [int, "c{}".format])
def test_ids_that_come_in_runs_are_an_entity_as_numbers_too(spelling):
    records = [r | {"customer_id": spelling(n // 20)} for n, r in enumerate(stream(1000))]
    answer(engine := make_engine(chunk=1000), records)
    assert engine.schema.kinds["customer_id"] == "entity"


@pytest.mark.parametrize(("before", "after"), [("a", "b"), ("a", None), (None, "a")])
def test_a_changed_key_is_refused(before, after):
    answer(engine := make_engine(store := {}, entity_key=before), HISTORY)
    engine.save()
    with pytest.raises(UserError, match=r"hashed with (another|no) entity_key"):
        make_engine(store, entity_key=after)


def test_entities_and_text_are_inferred_and_logged(caplog):
    rng = np.random.default_rng(0)
    records = [
        r
        | {"terminal_id": int(rng.integers(500)), "age": int(rng.normal(40, 12))}
        | {"country": f"c{rng.integers(20)}", "note": f"the note with the number {n}"}
        for n, r in enumerate(HISTORY)
    ]
    with caplog.at_level(logging.INFO):
        answer(engine := make_engine(features={"types": {"merchant": "category"}}), records)
    kinds = dict.fromkeys(["card", "terminal_id"], "entity") | {"note": "text", "time": "timestamp"}
    kinds |= dict.fromkeys(["merchant", "country"], "category")
    assert engine.schema.kinds == kinds | dict.fromkeys(["amount", "age"], "number")
    assert "Features of type entity: card, terminal_id" in caplog.messages


def test_words_are_learned_from_late_labels():
    rng = np.random.default_rng(0)
    y, words = (
        rng.random(2000) < 0.1,
        [f"w{chr(97 + n % 26)}{chr(97 + n // 26)}" for n in range(400)],
    )
    texts = [" ".join([*rng.choice(words[20:], 8), *rng.choice(words[:20], int(own))]) for own in y]
    records = [{"id": n, "body": texts[n], "label": "fraud" if y[n] else "ok"} for n in range(2000)]
    answers = deliver(make_engine(late=True, model=["blend"]), delayed(records, 50))
    assert average_precision_score(y[1200:], fraud_probabilities(answers[1200:])) > 0.9


def test_each_devices_readings_are_measured_against_its_own():
    rng = np.random.default_rng(0)
    devices, y = rng.integers(20, size=4000), rng.random(4000) < 0.03
    readings = 100 * rng.random(20)[devices] + rng.normal(size=4000) + 5 * y
    records = [
        {"device": f"d{device}", "heat": heat, "label": "fraud" if own else "ok"}
        for device, heat, own in zip(devices, readings.tolist(), y, strict=True)
    ]
    answers = deliver(make_engine(model=["blend"], chunk=500), records)
    assert average_precision_score(y[2000:], fraud_probabilities(answers[2000:])) > 0.9


def test_a_waiting_row_is_learned_with_the_values_that_it_was_predicted_with():
    answer(engine := make_engine(late=True), HISTORY)
    found = watch_features(engine)
    answer(engine, [payment(n, 0) for n in range(3)])
    give_labels(engine, [{"id": "p1", "label": "fraud"}])
    (column,) = engine.stage.layout.columns_of([("count by card, half-life 1h", False)])
    learned = engine.stage.inputs(engine.trainer.chunks.unfinished())
    assert learned[:, column].tolist() == found["count by card, half-life 1h"][1:2] == [1]
