"""Which model answers: its identity, its own fields, and the promotion of a challenger."""

import threading

import numpy as np
import pytest

from imbframe.engine.fields.batch import Columns, Records
from imbframe.engine.history import record_history, roll_back
from imbframe.engine.models.served import ServedModel
from imbframe.engine.predictor import Predictor, Snapshot, spec_of
from imbframe.errors import UserError
from tests.support.planted import caused_payments, fixed_concept
from tests.support.records import (
    answer,
    give_labels,
    labels_of,
    make_engine,
    published,
    stream,
    unlabelled,
)

PAIR = {
    "model": ["blind", "ecisd"],
    "parameters": {"blind": {"base": "ecisd"}},
    "features": {"by_model": {"Blind": {"include": ["x0"]}}},
}
AUTO = PAIR | {"promotion": "auto"}


def runs(answers, key="model"):
    values = [own[key] for own in answers]
    return [value for value, last in zip(values, [None, *values], strict=False) if value != last]


def test_models_of_one_name_and_version_have_other_ids_unless_they_learned_the_same():
    def last(records, **settings):
        own = answer(make_engine(**settings), records)[-1]
        assert (own["model"], own["version"]) == ("ecisd", 4)
        return own["model_id"]

    records = stream(900)
    flipped = [records[0] | {"label": 1 - records[0]["label"]}, *records[1:]]
    smaller = {"ecisd": {"n_estimators": 3}}
    others = last(flipped), last(records, seed=1), last(records, parameters=smaller)
    assert len({last(records), last(records), *others}) == 4
    answers = answer(make_engine(), records)[200:]
    assert len(runs(answers, "model_id")) == len(runs(answers, "version")) == 4


@pytest.mark.parametrize("fitters", [None, object], ids=["in line", "on a thread"])
def test_a_better_challenger_takes_over_and_stays_after_a_restart(fitters):
    engine, answers = make_engine(store := {}, fitters=fitters, **AUTO), []
    for start in range(0, 10_000, 200):
        answers += answer(engine, stream(200, seed=start, start=start))
        engine.save(timeout=60)
    engine.models.close()
    assert runs(answers) == ["blind", "ecisd"]
    assert sum(own["model"] == "blind" for own in answers) > 20 * 200
    assert (np.diff([own["version"] for own in answers]) >= 0).all()
    assert [model.metrics.scored for model in engine.models] == [9800, 9800]

    probe = unlabelled(stream(20, seed=1, start=10_000))
    assert answer(make_engine(store, **AUTO), probe) == answer(engine, probe)
    assert runs(answer(make_engine(store, **PAIR), probe)) == ["blind"]


def test_without_auto_a_win_is_only_shown_and_it_survives_a_restart():
    engine = make_engine(store := {}, **PAIR)
    assert runs(answer(engine, stream(8000))) == ["blind"]
    engine.save()
    comparison = make_engine(store, **PAIR).models.challengers["ecisd"].comparison
    assert (comparison.is_won, comparison.paired.gain()[1] > 0.1) == (True, True)


def test_with_late_labels_the_rows_that_wait_through_a_promotion_are_scored_for_both():
    engine, records = make_engine(late=True, **AUTO), stream(10_000)
    answer(engine, records[:400])
    for start in range(400, 10_400, 400):
        answer(engine, unlabelled(records[start : start + 400]))
        give_labels(engine, labels_of(records[max(start - 400, 400) : start]))
    assert engine.models.promotions == 1
    assert [model.metrics.scored for model in engine.models] == [9800, 9800]


@pytest.mark.parametrize("seed", range(3))
def test_a_challenger_that_differs_only_in_its_seed_is_not_promoted(seed):
    twin = {"twin": {"base": "ecisd", "random_state": 99}}
    engine = make_engine(model=["ecisd", "twin"], parameters=twin, promotion="auto", chunk=1000)
    engine.process(Columns(fixed_concept(60_000, seed)))
    assert engine.models.promotions == 0
    assert engine.models.challengers["twin"].comparison.paired.gain()[0] != 0


def test_a_better_challenger_that_keeps_failing_is_not_promoted(monkeypatch):
    def failing(model, X):
        if model.name == "ecisd" and model.version % 10 == 0:
            model.stats.counts["failed"] += 1
        return predict(model, X)

    predict = ServedModel.predict
    monkeypatch.setattr(ServedModel, "predict", failing)
    assert runs(answer(make_engine(**AUTO), stream(10_000))) == ["blind"]


def test_a_scorer_follows_a_promotion_by_its_own_settings():
    engine, probe = make_engine(**AUTO), unlabelled(stream(20, seed=1, start=8000))
    answer(engine, stream(8000))
    snapshot, specs = engine.predictor.get_snapshot(), [model.spec for model in engine.models]
    scorer = Predictor(Snapshot.restore(spec_of(snapshot, specs), snapshot))
    assert runs(found := published(scorer.process(Records(probe)))) == ["ecisd"]
    assert found == answer(engine, probe)


def test_a_rollback_to_before_a_promotion_brings_back_that_champion():
    engine, probe = make_engine(store := {}, **AUTO), unlabelled(stream(5, seed=1, start=9000))
    answer(engine, stream(2000))
    (before, *_), _ = answer(engine, probe), engine.save()
    record_history(engine, store, now=0)
    last = answer(engine, stream(6000, seed=2, start=2000))[-1]
    engine.save()
    roll_back(store, before["model_id"])
    engine = make_engine(store, **AUTO)
    after = answer(engine, probe)[0]
    assert (last["model"], after) == ("ecisd", before | {"version": after["version"]})
    assert after["version"] > last["version"]
    assert not engine.models.challengers["ecisd"].comparison.is_won


@pytest.mark.parametrize("promotion", ["manual", "auto"])
def test_a_trained_model_answers_until_an_untrained_one_that_is_put_first_is_ready(promotion):
    answer(engine := make_engine(store := {}), stream(1000))
    answers, settings = [], {"model": ["hoeffding-tree", "ecisd"], "promotion": promotion}
    for start in range(1000, 2000, 100):
        engine.save()
        engine = make_engine(store, **settings)
        answers += answer(engine, stream(100, seed=start, start=start))
    assert runs(answers) == ["ecisd", "hoeffding-tree"]
    assert None not in [own["prediction"] for own in answers]


def test_a_challenger_has_no_hindsight_on_rows_that_waited_through_a_restart(monkeypatch):
    def held(model, X):
        if threading.current_thread() is not threading.main_thread():
            released.wait()
        return predict(model, X)

    released, predict, pair = threading.Event(), ServedModel.predict, ["ecisd", "hoeffding-tree"]
    answer(engine := make_engine(store := {}, model=pair, late=True), stream(400))
    engine.save()
    monkeypatch.setattr(ServedModel, "predict", held)
    engine = make_engine(store, model=pair, late=True, fitters=object)
    answer(engine, unlabelled(waiting := stream(600, seed=1, start=400)))
    engine.save(timeout=0)
    crashed = dict(store)
    released.set()
    engine.models.close()

    give_labels(engine := make_engine(crashed, model=pair, late=True), labels_of(waiting))
    assert [(model.version, model.metrics.scored) for model in engine.models] == [
        (5, 800),
        (5, 200),
    ]


def test_a_model_has_nothing_of_a_field_that_it_leaves_out():
    records, left_out = caused_payments(8000)[0], ["card", "country", "time"]
    records = [r | {"channel": "ab"[r["age"] % 2]} for r in records]
    settings = {"features": {"by_model": {"ecisd": {"exclude": left_out}}}, "chunk": 1000}
    answer(engine := make_engine(model=["ecisd", "hoeffding-tree"], **settings), records)
    lean, full = (" ".join(dict(model.features_in_use())) for model in engine.models)
    words = "card", "country", "time:hour", "terminal", "amount"
    assert [word in lean for word in words] == [False, False, False, True, True]
    assert all(word in full for word in words)
    assert "score of the categories for label fraud" in engine.stage.columns.names
    catalogue, allows = engine.stage.catalogue, lambda name: name != "country"
    allowed = catalogue.features_of(engine.stage.proposed, engine.stage.stream, allows)
    assert "score of the categories for label fraud" not in allowed


def test_fields_for_a_model_that_does_not_exist_are_refused():
    with pytest.raises(UserError, match="Did you mean 'ecisd'"):
        make_engine(features={"by_model": {"ecsid": {"exclude": ["x0"]}}})
