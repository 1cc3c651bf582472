"""The reasons for an alert, and the bands."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from imbframe.engine.fields.batch import Records
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.engine.reasons.attribution import attribute
from imbframe.engine.reasons.normal_rows import NormalRows
from imbframe.packing import pack, unpack
from imbframe.plugin import FeatureGroup, Wording, hookimpl
from imbframe.plugin.registry import Registry
from tests.support.planted import CAUSES, caused_faults, caused_payments, named_causes
from tests.support.records import answer, make_engine, published, stream, unlabelled


def scorer(log_odds):
    return lambda X: np.column_stack([expit(-log_odds(X)), expit(log_odds(X))])


def weights_of(log_odds, X, sets):
    X, classes = np.array(X, float), np.tile([1, 0], (len(X), 1))
    return attribute(scorer(log_odds), X, np.zeros(X.shape[1]), np.array(sets), classes)


def test_the_weights_of_a_linear_model_are_its_terms_summed_by_set():
    found = weights_of(
        lambda X: X @ [1, 2, -1, 0.5] - 3, [[1, 1, 2, 0], [0, 0, 0, 4]], [0, 0, 1, 2]
    )
    np.testing.assert_allclose(found, [[3, -2, 0], [0, 0, 2]], atol=1e-6)


@pytest.mark.parametrize("combine", [np.max, np.min], ids=["either", "both"])
def test_two_causes_share_the_weight_whether_either_or_both_are_needed(combine):
    found = weights_of(lambda X: 4 * combine(X[:, :2], axis=1), [[1, 1, 1]], [0, 1, 2])
    np.testing.assert_allclose(found, [[2, 2, 0]], atol=1e-6)


def test_the_strongest_of_a_thousand_sets_are_found_with_few_rows_scored():
    rng, rows = np.random.default_rng(0), []
    slopes, X = rng.normal(0, 0.01, 1000), rng.uniform(0.5, 1, (1, 1000))
    slopes[[17, 500, 999]] = 4, 3, 2
    found = weights_of(lambda X: rows.append(len(X)) or X @ slopes - 4, X, np.arange(1000))
    assert found[0, [17, 500, 999]] == pytest.approx((X * slopes)[0, [17, 500, 999]], abs=1e-5)
    assert sum(rows) < 2 * 200  # the scorer calls twice


def test_a_typical_row_has_medians_and_the_commonest_categories():
    normal = NormalRows(np.array([False, True, False]))
    X = np.array([[1, 7, np.nan], [2, 7, np.nan], [3, 8, np.nan], [4, 9, 1], [50, 7, 2]])
    normal.add(X, np.arange(5))
    np.testing.assert_array_equal(normal.typical, [3, 7, np.nan])
    assert normal.rarities(np.array([3, 8, np.nan]), np.arange(3)) == pytest.approx([0, 0.8, 0.4])
    assert normal.rarities(np.array([51.0, 10, 3]), np.arange(3)).tolist() == [1, 1, 1]


@pytest.fixture(scope="module")
def explained():
    records, causes = caused_payments(16_000)
    return records, causes, answer(make_engine(model=["blend"], chunk=1000, reasons=2), records)


@pytest.mark.parametrize("cause", CAUSES)
def test_the_first_reason_names_each_planted_cause(explained, cause):
    _, causes, answers = explained
    hits = named_causes(answers[4000:], [own if own == cause else None for own in causes[4000:]])
    assert len(hits) > 50
    assert np.mean(hits) > 0.9


def test_a_reason_is_in_words_with_the_records_own_value(explained):
    texts = {cause: set() for cause in CAUSES}
    for record, cause, own in zip(*explained, strict=True):
        assert ("reasons" in own) == (own["prediction"] == "fraud")
        weights = [reason["weight"] for reason in own.get("reasons", ())]
        assert weights == sorted(weights, reverse=True)[:2]
        for reason in own.get("reasons", ()):
            assert reason["value"] == (
                None if reason["field"] == "label" else record[reason["field"]]
            )
            texts.get(cause, set()).add(reason["text"])
    assert "amount is 8 times this card's usual" in texts["amount"]
    assert "terminal: about 3 records labelled fraud in the last day of labels" in texts["terminal"]
    assert "country is XX" in texts["country"]
    assert any(text.startswith("this card was last seen 2 seconds ago") for text in texts["card"])


@pytest.mark.long
@pytest.mark.parametrize("model", ["ecisd", "logreg", "smote-tomek+tree"])
def test_any_model_names_the_one_sensor_of_sixty_that_spiked(model):
    records, causes = caused_faults(5000, share=0.06)
    hits = named_causes(answer(make_engine(model=[model], chunk=1000, reasons=1), records), causes)
    assert len(hits) > 100
    assert np.mean(hits) > 0.9


def test_reasons_change_no_answer_and_do_not_depend_on_batches():
    records = stream(1500)
    given = answer(make_engine(reasons=3), records)
    assert given == answer(make_engine(reasons=3), records, [1, 7, 300, 2, 500])
    assert [{k: a[k] for k in a if k != "reasons"} for a in given] == answer(make_engine(), records)


def test_a_scorer_gives_the_learners_reasons_from_a_snapshot_that_holds_no_row():
    engine, probe = make_engine(reasons=3), unlabelled(stream(200, seed=1))
    answer(engine, stream(1000))
    snapshot = unpack(pack(engine.predictor.get_snapshot()))
    scorer = Predictor(Snapshot.restore(engine.models.champion.spec, snapshot))
    assert published(scorer.process(Records(probe))) == answer(engine, probe)
    assert (np.diff(snapshot["model"]["serving"]["normal_rows"], axis=0) >= 0).all()


@pytest.mark.parametrize(
    ("wording", "expected"),
    [
        (Wording(("x0",), lambda value, typical: "it is big"), "it is big"),
        (Wording(("x0",), lambda value, typical: 1 / 0, "cube"), "x0 is not as usual (cube)"),
        (None, "cube is "),
    ],
)
def test_a_plugins_feature_has_its_wording_or_else_its_name(wording, expected):
    def groups(_):
        wordings = {"cube": wording} if wording else {}
        cube = lambda events: events.values("x0")[:, None] ** 3  # noqa: E731
        yield FeatureGroup(["cube"], cube, use="always", wordings=wordings)

    registry, builder = Registry(installed=False), lambda: SimpleNamespace(groups=groups)
    registry.register(SimpleNamespace(imbframe_features=hookimpl(lambda: {"c": builder})), "test")
    engine = make_engine(registry=registry, reasons=3, features={"builders": ["c"]})
    texts = [r["text"] for a in answer(engine, stream(2000)) for r in a.get("reasons", ())]
    assert any(text.startswith(expected) for text in texts)


BANDS = {"decline": 0.8, "approve": 0, "review": 0.2}


def test_an_answer_has_the_band_of_its_probability_and_the_second_band_starts_the_alerts():
    answers = answer(make_engine(decision={"bands": BANDS}), stream(3000))
    assert answers[0]["band"] is None
    for own in answers[200:]:
        p = own["probabilities"]["1"]
        assert own["band"] == ("decline" if p >= 0.8 else "review" if p >= 0.2 else "approve")
        assert own["prediction"] == (own["band"] != "approve")
    assert {own["band"] for own in answers[200:]} == set(BANDS)


def test_under_another_policy_a_row_above_the_lowest_band_still_has_reasons():
    engine = make_engine(decision={"bands": BANDS, "threshold": 0.9}, reasons=1)
    reviewed = [own for own in answer(engine, stream(3000))[200:] if own["band"] == "review"]
    assert {(own["prediction"], len(own["reasons"])) for own in reviewed} == {(0, 1)}


@pytest.mark.parametrize("bands", [{"a": 0}, {"a": 0.1, "b": 0.5}, {"a": 0, "b": 0.5, "c": 0.5}])
def test_bands_that_leave_a_gap_or_coincide_are_refused(bands):
    with pytest.raises(ValueError, match="one that starts at 0"):
        make_engine(decision={"bands": bands})
