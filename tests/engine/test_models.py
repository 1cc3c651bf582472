"""Specs, refitted models, background fits, and challengers that fail or lag."""

import threading
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from imbframe import HoeffdingTree
from imbframe.daemon.settings import load_settings
from imbframe.engine.models.refit import slide
from imbframe.engine.models.served import ServedModel
from imbframe.errors import UserError
from imbframe.methods.base.chunker import Chunk
from imbframe.packing import pack
from imbframe.plugin import hookimpl
from imbframe.plugin.registry import Registry
from tests.support.records import answer, give_labels, labels_of, make_engine, stream, unlabelled

COMPONENTS = [
    entry
    for entry in Registry(installed=False)
    if entry.kind in ("sampler", "selector", "classifier")
]


def registry_with(**classifiers):
    registry = Registry(installed=False)
    registry.register(SimpleNamespace(imbframe_classifiers=hookimpl(lambda: classifiers)), "test")
    return registry


class HeldFits:
    """Background fits that finish when the test says so."""

    def __init__(self):
        self.jobs = []

    def __call__(self, job):
        self.jobs.append((future := Future(), job))
        return future

    def finish(self):
        future, job = self.jobs.pop(0)
        future.set_result(job())


@pytest.mark.parametrize("entry", COMPONENTS, ids=lambda entry: entry.name)
def test_every_component_takes_one_class_then_one_minority_row_then_learns(entry):
    spec = entry.name if entry.kind == "classifier" else f"{entry.name}+logreg"
    quick = {"idesf": {"n_estimators": 3}, "random-forest": {"n_estimators": 10}}
    engine = make_engine(model=[spec], parameters=quick, window=400)
    opening = stream(399, share=0) + stream(1, share=1)
    answer(engine, opening + stream(600, seed=1, share=0.3))

    probe = stream(300, seed=2, share=0.3)
    answers = answer(engine, unlabelled(probe))
    assert engine.models.champion.version == 5
    assert (
        np.mean([a["prediction"] == r["label"] for a, r in zip(answers, probe, strict=True)]) > 0.7
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": ["fsldl+ecisd"]}, "learns incrementally.*Drop the selector"),
        ({"model": ["adwebdo+ecisd"]}, "ecisd samples for itself"),
        ({"model": ["fsldl+adwebdo+awelm"]}, r"is selector\+sampler\+classifier"),
        ({"model": ["adwebdo"]}, "adwebdo is a sampler, but stands where a classifier belongs"),
        ({"parameters": {"ecisd": {"n_estimator": 3}}}, "Did you mean 'n_estimators'"),
        (
            {"parameters": {"ecisd": {"n_estimators": 0}}},
            r"\[parameters.ecisd\] The 'n_estimators'",
        ),
        ({"parameters": {"ecsid": {}}}, "Did you mean 'ecisd'"),
        ({"parameters": {"ecisd": {"chunk_size": 5}}}, "is set for all models by chunk"),
    ],
)
def test_a_wrong_spec_or_parameter_is_refused_at_the_start(settings, message):
    with pytest.raises(UserError, match=message):
        make_engine(**settings)


def test_a_blends_members_are_given_by_name():
    members = {"blend": {"members": ["ecisd", "hoeffding-tree"]}}
    engine = make_engine(model=["blend"], parameters=members)
    answer(engine, stream(800))
    assert list(engine.models.champion.pipeline.member_weights) == ["ecisd", "hoeffding-tree"]


def test_the_decision_table_applies_to_any_model():
    records = stream(6000, share=0.2)

    def alerts(**decision):
        answers = answer(make_engine(model=["logreg"], window=400, decision=decision), records)
        return np.mean([a["prediction"] for a in answers[200:]])

    assert 0.04 < alerts(budget=0.05) <= 0.05
    assert alerts(threshold=0.9) < alerts(threshold=0.5) < alerts() < alerts(cost={"1": {"0": 50}})


def test_a_cost_for_a_class_that_does_not_exist_is_pointed_out(caplog):
    records = [r | {"label": ["ok", "fraud"][r["label"]]} for r in stream(200)]
    answer(make_engine(decision={"cost": {"frauds": {"OK": 9}}}), records)
    assert "names 'frauds', but no such class has been seen. Did you mean 'fraud'?" in caplog.text
    assert "OK" not in caplog.text


def test_a_window_keeps_older_rows_of_a_small_class():
    window = {"x": np.empty((0, 1)), "y": np.empty(0, int), "age": np.empty(0, int), "chunks": 0}
    for numbers in np.split(np.arange(50_000), 50):
        window = slide(
            window, Chunk(numbers[:, None], (numbers % 100 == 0) * 1, np.ones(1000)), 1000
        )
    assert window["x"].ravel().tolist() == [*range(30_000, 49_000, 100), *range(49_000, 50_000)]


def test_the_last_fit_answers_during_a_slow_one_and_missed_refits_are_counted():
    fits, probe = HeldFits(), unlabelled(stream(1))
    engine = make_engine(model=["logreg"], fitters=lambda: fits)
    answer(engine, stream(200))
    assert answer(engine, probe)[0]["prediction"] is None
    fits.finish()
    engine.models.poll()

    assert {a["version"] for a in answer(engine, stream(800, seed=1))} == {1}
    fits.finish()
    engine.models.poll()
    assert answer(engine, probe)[0]["version"] == 2
    assert engine.models.champion.stats.counts["skipped"] == 2
    assert [len(job.args[1]) for _, job in fits.jobs] == [1000]


def test_a_failed_background_fit_leaves_the_last_one_in_service(caplog):
    fits = HeldFits()
    engine = make_engine(model=["logreg"], fitters=lambda: fits)
    answer(engine, stream(200))
    fits.finish()
    answer(engine, stream(200, start=200))
    fits.jobs.pop()[0].set_exception(MemoryError("no room"))
    engine.models.poll()
    assert answer(engine, stream(1))[0]["version"] == 1
    assert "logreg failed: MemoryError: no room" in caplog.text


class Failing(LogisticRegression):
    def fit(self, X, y):
        raise RuntimeError("out of luck")


def test_a_failing_challenger_changes_no_answer_but_a_failing_champion_is_named():
    registry, records = registry_with(failing=Failing), stream(1000)
    engine = make_engine(model=["ecisd", "failing"], registry=registry)
    assert answer(engine, records) == answer(make_engine(), records)
    assert engine.models["failing"].stats.counts["failed"] == 5
    with pytest.raises(UserError, match="failing failed: RuntimeError: out of luck"):
        answer(make_engine(model=["failing"], registry=registry), records)


def test_a_challenger_that_hangs_holds_up_neither_answers_nor_checkpoints():
    release, records = threading.Event(), stream(10_000)

    def hanging(job):
        release.wait()
        (future := Future()).set_result(job())
        return future

    engine = make_engine(store := {}, model=["ecisd", "logreg"], fitters=lambda: hanging)
    assert answer(engine, records) == answer(make_engine(), records)
    engine.save()
    assert "model/ecisd" in store
    assert "model/logreg" not in store
    assert engine.models["logreg"].stats.counts["skipped_rows"] >= 3000

    release.set()
    engine.save(timeout=60)
    assert "model/logreg" in store
    engine.models.close()


def test_a_lagging_challenger_gets_no_hindsight_and_its_latest_state_is_saved(monkeypatch):
    def run(fitters):
        engine = make_engine(
            store := {}, model=["ecisd", "hoeffding-tree"], late=True, fitters=fitters
        )
        answer(engine, stream(400))
        engine.save(timeout=60)
        if fitters:
            released.clear()
        answer(engine, unlabelled(records))
        engine.save(timeout=0)
        give_labels(engine, labels_of(records))
        released.set()
        engine.save(timeout=60)
        engine.models.close()
        assert store["model/hoeffding-tree"]["version"] == 7
        return engine.models["hoeffding-tree"].metrics.window(engine.classes.is_active)

    def blocked_off_the_main_thread(model, X):
        if threading.current_thread() is not threading.main_thread():
            released.wait()
        return predict(model, X)

    released, records, predict = threading.Event(), stream(1000, 1, start=400), ServedModel.predict
    released.set()
    monkeypatch.setattr(ServedModel, "predict", blocked_off_the_main_thread)
    np.testing.assert_equal(run(HeldFits), run(None))


def test_a_batch_learner_that_is_saved_during_its_first_fit_predicts_once_it_is_fitted():
    fits = HeldFits()
    engine = make_engine(store := {}, model=["logreg"], fitters=lambda: fits)
    answer(engine, stream(200))
    engine.save()
    fits.jobs.clear()
    engine = make_engine(store, model=["logreg"], fitters=lambda: fits)
    engine.models.poll()
    fits.finish()
    engine.models.poll()
    assert answer(engine, unlabelled(stream(1)))[0]["prediction"] is not None


class Unsure(LogisticRegression):
    """Cannot score after a fit on 400 rows."""

    def fit(self, X, y):
        self.factor_ = np.nan if len(y) == 400 else 1.0
        return super().fit(X, y)

    def predict_proba(self, X):
        return self.factor_ * super().predict_proba(X)


def test_a_challenger_whose_fit_cannot_score_is_fitted_again():
    engine = make_engine(model=["ecisd", "unsure"], registry=registry_with(unsure=Unsure))
    answer(engine, stream(1000))
    assert (engine.models["unsure"].version, engine.models["unsure"].metrics.scored) == (5, 600)


def test_a_challenger_that_cannot_be_restored_is_an_error_and_stays_saved():
    def start(classifier):
        return make_engine(store, model=["ecisd", "own"], registry=registry_with(own=classifier))

    store = {}
    answer(engine := start(LogisticRegression), stream(400))
    engine.save()
    with pytest.raises(UserError, match=r"cannot be restored: own failed.*out of luck"):
        (engine := start(Failing)).models.poll()
    engine.save()
    assert start(LogisticRegression).models["own"].version == 2


def test_a_secret_parameter_is_not_saved_and_may_change():
    registry, store = registry_with(own=lambda api_token: LogisticRegression()), {}
    for version, token in enumerate(["hunter2", "hunter3"], 1):
        parameters = {"own": {"api_token": token}}
        engine = make_engine(store, model=["own"], registry=registry, parameters=parameters)
        answer(engine, stream(200, start=200 * version))
        engine.save()
        assert engine.models.champion.version == version
        assert b"hunter" not in pack([store, engine.predictor.get_snapshot()])


def test_names_ignore_letter_case_and_a_saved_model_keeps_its_spelling():
    def start(store, model, table):
        return make_engine(
            store, model=[model], parameters={table: {"base": "ECISD", "n_estimators": 3}}
        )

    engine, probe = start(store := {}, "small", "Small"), stream(50, seed=1)
    answer(engine, stream(600))
    engine.save()
    assert answer(start(store, "SMALL", "small"), probe) == answer(engine, probe)
    with pytest.raises(ValueError, match="named twice"):
        make_engine(model=["ecisd", "ECISD"])


@pytest.mark.parametrize(
    "parameters",
    [
        {"api_key": "hunter2"},
        {"Password": "hunter2"},
        {"headers": {"Authorization": "hunter2"}},
        {"url": "https://me:hunter2@example.com"},
    ],
)
def test_a_secret_parameter_is_never_saved_or_shown(parameters):
    class Remote(HoeffdingTree):
        def __init__(self, api_key=None, Password=None, headers=None, url=None):
            super().__init__()
            self.api_key, self.Password, self.headers, self.url = api_key, Password, headers, url

    settings = {"model": ["remote"], "parameters": {"remote": parameters}}
    engine = make_engine(store := {}, registry=registry_with(remote=Remote), **settings)
    answer(engine, stream(400))
    engine.save()
    assert b"hunter2" not in pack([store, engine.predictor.get_snapshot()])
    assert load_settings(**settings).secrets == ["hunter2"]
