"""What is known without labels: shift, missing and new values, and estimated quality."""

import numpy as np
import pytest
from scipy.stats import norm

from imbframe.engine.fields.batch import Columns
from imbframe.engine.monitoring.estimates import ExpectedConfusion
from imbframe.engine.rows import Predictions
from imbframe.packing import pack
from tests.support.planted import caused_payments, fixed_concept
from tests.support.records import answer, make_engine, unlabelled
from tests.support.shift import firing

QUICK = {"model": ["hoeffding-tree"], "chunk": 1000}
RECORDS = caused_payments(17_000)[0]


def in_cents(record):
    return record | {"amount": 100 * record["amount"]}


CHANGES = {
    "cents": ("amount", in_cents),
    "cents on a fifth": ("amount", lambda r: in_cents(r) if r["card"][-1] in "05" else r),
    "no amount": ("amount", lambda r: r | {"amount": None}),
    "no card": ("card", lambda r: {name: r[name] for name in r if name != "card"}),
    "a new country": ("country", lambda r: r | {"country": "Deutschland"} if r["age"] < 25 else r),
}


@pytest.mark.long
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("way", ["running", "after a start", "after a start, without labels"])
def test_a_broken_field_is_named_within_5000_records(change, way):
    (field, changed), engine = CHANGES[change], make_engine(store := {}, **QUICK)
    for start in range(0, 12_000, 1000):
        answer(engine, RECORDS[start : start + 1000])
        assert firing(engine) == set()
    if way != "running":
        engine.save()
        engine = make_engine(store, **QUICK)
    later = [changed(record) for record in RECORDS[12_000:]]
    answer(engine, unlabelled(later) if "without" in way else later)
    assert firing(engine) - {"scores"} == {field}


def columns(rows, seed, shift=0.0, start=0, **more):
    own = fixed_concept(rows, seed, start=start)
    return Columns(own | {"x3": own["x3"] + shift} | more)


def test_the_distance_and_the_share_out_of_range_are_those_of_the_distributions():
    engine = make_engine(**QUICK)
    engine.process(columns(30_000, 0))
    engine.process(columns(5000, 1, shift=2, start=30_000))
    moved, same = (engine.shift.fields()[name] for name in ("x3", "x2"))
    assert moved.distance == pytest.approx(2 * norm.cdf(1) - 1, abs=0.05)
    assert moved.out_of_range == pytest.approx(norm.sf(norm.isf(0.001) - 2), abs=0.07)
    assert (same.distance < 0.08, same.out_of_range < 0.01, same.missing) == (True, True, 0)


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_shift_shows_until_the_model_has_learned_it(is_labelled):
    engine = make_engine(store := {}, **QUICK)
    engine.process(columns(10_000, 0))
    for start in range(10_000, 310_000, 30_000):
        labels = {} if is_labelled else {"label": [None] * 30_000}
        engine.process(columns(30_000, start, shift=2, start=start, **labels))
        engine.save()
    assert firing(engine) == (set() if is_labelled else {"x3"})
    assert sum(name.startswith("reference/") for name in store) <= 20 + 31


def test_a_number_that_only_rises_or_falls_is_no_shift_but_may_go_missing():
    def timed(start, rows):
        steps = start + np.arange(rows) + np.random.default_rng(start).normal(0, 5, rows)
        return {"created_ms": 1.7e12 + 1000 * steps, "stock": 1e6 - steps}

    engine = make_engine(**QUICK, features={"types": {"created_ms": "number", "stock": "number"}})
    for start in range(0, 60_000, 5000):
        engine.process(columns(5000, start, start=start, **timed(start, 5000)))
        assert firing(engine) == set()
    engine.process(columns(2000, 1, start=60_000, stock=timed(60_000, 2000)["stock"]))
    assert firing(engine) == {"created_ms"}


def test_the_reference_is_the_same_under_any_entity_key():
    def reference(key):
        answer(engine := make_engine(store := {}, entity_key=key, **QUICK), RECORDS[:3000])
        engine.save()
        return [store[name] for name in sorted(store) if name.startswith("reference/")]

    assert pack(reference("one")) == pack(reference("other")) != pack([])


def test_estimates_are_the_hand_worked_ones_of_the_probabilities():
    expected, p = ExpectedConfusion(), np.tile([0.9, 0.6, 0.2, 0.1, 0.2], 400)
    proba, codes = np.column_stack([1 - p, p]), np.tile([1, 1, 0, 0, -1], 400)
    expected.add(Predictions("m", codes, codes, proba)[:1000])
    assert np.isnan(expected.estimates(2)).all()
    expected.add(Predictions("m", codes, codes, proba)[1000:])
    assert [own[1] for own in expected.estimates(2)] == pytest.approx([1.8 / 4, 1.5 / 2, 1.5 / 1.8])


def test_estimates_are_of_the_last_10000_answers_or_of_enough_to_expect_100():
    def mean_after(earlier, later):
        expected = ExpectedConfusion()
        for p, rows in ((earlier, 250_000), (later, 10_000)):
            codes = np.zeros(rows, np.int64)
            expected.add(Predictions("m", codes, codes, np.tile([1 - p, p], (rows, 1))))
        return expected.estimates(2).mean_probability[1]

    assert mean_after(0.5, 0.02) == pytest.approx(0.02)
    assert mean_after(0.01, 0.0045) == pytest.approx((45 + 60) / 16_000)


@pytest.mark.long
@pytest.mark.parametrize("shift", [-0.3, 0.5])
def test_when_only_the_inputs_change_the_estimates_follow_the_true_quality(shift):
    engine = make_engine(model=["blend"], chunk=1000)
    engine.process(Columns(fixed_concept(40_000)))
    before, code = engine.expected.estimates(2), engine.classes.labels.index(1)
    later = fixed_concept(30_000, 1, shift, start=40_000)
    y, outcome = later.pop("label"), engine.process(Columns(later))
    flagged = np.concatenate([own.predictions.codes for own in outcome.answers]) == code
    after = engine.expected.estimates(2)
    assert after.precision[code] == pytest.approx(y[flagged].mean(), abs=0.05)
    assert after.recall[code] == pytest.approx(flagged[y == 1].mean(), abs=0.05)
    assert np.sign(after.mean_probability[code] - before.mean_probability[code]) == np.sign(shift)
