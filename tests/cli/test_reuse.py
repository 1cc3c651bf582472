"""`imbframe predict` and `imbframe.load`; and models that are added to a state."""

import csv
import json
import lzma
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest

import imbframe as package
from imbframe.engine.addition import adopt
from imbframe.engine.history import record_history
from imbframe.engine.settings import EngineSettings
from imbframe.errors import UserError
from imbframe.io.state import StateFile, added_models
from tests.support.planted import caused_payments
from tests.support.records import answer, make_engine, stream, unlabelled, write_csv
from tests.support.servers import until
from tests.support.tools import ROOT

RECORDS = caused_payments(7000)[0]
SETTINGS = {
    "chunk": 500,
    "reasons": 2,
    "decision": {"budget": 0.05},
    "features": {"windows": ["count by card over 1d"]},
}
# Some come twice, and some are of cards that the checkpoint has never seen.
LATER = unlabelled(RECORDS[6000:6600] + RECORDS[6590:6600])
LATER += [r | {"card": f"new-{r['age'] % 9}"} for r in unlabelled(RECORDS[6600:])]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A state with an earlier version, and what its engine went on to answer."""
    directory = tmp_path_factory.mktemp("state")
    with StateFile(directory) as store:
        engine = make_engine(store, **SETTINGS)
        for minute, part in enumerate((RECORDS[:3000], RECORDS[3000:6000])):
            answer(engine, part)
            engine.save()
            record_history(engine, store, now=60 * minute)
        store.commit()
        return directory, answer(engine, LATER)


def frauds(answers):
    return [own["probabilities"]["fraud"] for own in answers]


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, list])
def test_a_loaded_model_answers_as_its_engine_went_on_to_however_often_it_is_asked(saved, kind):
    (directory, expected), rows = saved, kind(LATER)
    before, model = (directory / "state.sqlite").read_bytes(), package.load(directory)
    assert model.classes_.tolist() == ["fraud", "ok"]
    assert (model.name, model.version, model.model_id) == tuple(
        expected[0][key] for key in ("model", "version", "model_id")
    )
    assert model.predict_proba(rows)[:, 0].tolist() == frauds(expected)
    assert model.predict(rows).tolist() == [own["prediction"] for own in expected]
    assert model.explain(rows, 2, alerts_only=True) == [own.get("reasons", []) for own in expected]
    assert sum(map(bool, model.explain(rows[:50]))) > 30
    assert model.predict_proba(rows)[:, 0].tolist() == frauds(expected)
    assert (directory / "state.sqlite").read_bytes() == before


def test_labels_other_columns_and_the_case_of_names_change_no_answer(saved):
    frame = pd.DataFrame(LATER).assign(label="fraud", notes=[[1]] * len(LATER))
    frame["time"] = pd.to_datetime(frame["time"])
    found = package.load(saved[0]).predict_proba(frame.rename(columns=str.upper))
    assert found[:, 0].tolist() == frauds(saved[1])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
def test_a_column_with_a_time_zone_gives_the_answers_of_its_text(saved, kind):
    frame, model = pd.DataFrame(LATER), package.load(saved[0])
    times = pd.to_datetime(frame["time"], utc=True).dt.tz_convert("Asia/Tokyo")
    texts = [None, *(own.isoformat() for own in times[1:])]
    found = model.predict_proba(kind(frame.assign(time=times.where(times.index > 0))))
    assert found.tolist() == model.predict_proba(frame.assign(time=texts)).tolist()


def test_two_columns_that_could_be_one_field_are_refused(saved):
    frame = pd.DataFrame(LATER).rename(columns={"amount": "Amount"}).assign(AMOUNT=0)
    with pytest.raises(UserError, match="'Amount', 'AMOUNT' could each be the field 'amount'"):
        package.load(saved[0]).predict(frame)


def test_predict_writes_the_same_answers_with_their_reasons_and_model(imbframe, saved, tmp_path):
    (directory, expected), out = saved, tmp_path / "out.csv"
    data = write_csv(tmp_path / "later.csv", [r | {"Note": "=1+1"} for r in LATER])
    done = imbframe(
        "predict",
        data,
        "--state",
        directory,
        "--predictions",
        out,
        "--reasons",
        1,
        "--keep",
        "note",
    )
    assert (done.code, done.err) == (0, "")
    rows = read_rows(out)
    assert ",".join(rows[0]) == (
        "row,prediction,p_fraud,p_ok,reason_1,reason_1_field,reason_1_weight,"
        "model,version,model_id,id,Note"
    )
    assert [float(row["p_fraud"]) for row in rows] == frauds(expected)
    for row, own in zip(rows, expected, strict=True):
        assert [row[key] for key in ("id", "prediction", "model_id")] == [
            own["id"],
            own["prediction"],
            own["model_id"],
        ]
        assert (row["reason_1"], row["Note"]) == (
            own.get("reasons", [{"text": ""}])[0]["text"],
            "'=1+1",
        )


def test_a_kept_version_is_found_by_its_number_or_its_id(imbframe, saved, tmp_path):
    earlier = package.load(saved[0], version=6)
    assert (earlier.version, package.load(saved[0], version=earlier.model_id).version) == (6, 6)
    scores = earlier.predict_proba(LATER)[:, 0]
    assert scores.tolist() != frauds(saved[1])
    assert np.corrcoef(scores, frauds(saved[1]))[0, 1] > 0.6
    data, out = write_csv(tmp_path / "later.csv", LATER), tmp_path / "out.csv"
    done = imbframe("predict", data, "--state", saved[0], "--predictions", out, "--version", 7)
    assert (done.code, "Version 7 has not been kept. These have: 6, 12." in done.err) == (1, True)


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        (unlabelled(RECORDS[5000:5020]), "20 rows are from before the checkpoint"),
        ([r | {"id": None} for r in RECORDS[5000:5020]], "20 rows are from before the checkpoint"),
        ([r | {"country": None} for r in LATER], "that count as missing: country"),
        ([LATER[0], LATER[1] | {"amount": "ten"}], "were missing: 1 of amount"),
        ([LATER[0], {"id": 1}], "1 rows could not be used. The first is row 1"),
    ],
)
def test_what_spoils_an_answer_is_warned_of(saved, rows, warning):
    with pytest.warns(UserWarning, match=warning):
        predicted = package.load(saved[0]).predict(rows)
    assert [own is None for own in predicted] == [len(row) == 1 for row in rows]


def test_what_cannot_be_answered_is_a_clear_error(saved, tmp_path):
    model = package.load(saved[0])
    assert model.predict_proba(pd.DataFrame(LATER)[:0]).shape == (0, 2)
    with pytest.raises(UserError, match="none of the model's fields: age, amount"):
        model.predict(pd.DataFrame({"x": [1]}))
    with pytest.raises(TypeError, match="DataFrame or a list of dicts, not ndarray"):
        model.predict(np.ones((2, 5)))
    with pytest.raises(UserError, match=r"holds no state\.sqlite"):
        package.load(tmp_path)
    with StateFile(tmp_path) as store:
        make_engine(store).save()
        store.commit()
    with pytest.raises(UserError, match="ecisd has not been trained yet"):
        package.load(tmp_path)


def test_a_secret_key_is_asked_for_and_another_policy_can_be_tried(tmp_path, monkeypatch):
    with StateFile(tmp_path) as store:
        answer(engine := make_engine(store, entity_key="hunter2", chunk=500), RECORDS[:2000])
        engine.save()
        store.commit()
        expected = answer(engine, later := unlabelled(RECORDS[2000:2100]))
    assert b"hunter2" not in (tmp_path / "state.sqlite").read_bytes()
    with pytest.raises(UserError, match="hashed with another entity_key"):
        package.load(tmp_path)
    monkeypatch.setenv("IMBFRAME_ENTITY_KEY", "hunter2")
    (config := tmp_path / "all.toml").write_text("decision.threshold = 0")
    model = package.load(tmp_path, config=config)
    assert model.predict_proba(later)[:, 0].tolist() == frauds(expected)
    assert set(model.predict(later)) == {"fraud"}


@pytest.fixture
def released(tmp_path):
    stem = ROOT / "tests/state_files/format-1"
    (tmp_path / "state.sqlite").write_bytes(
        lzma.decompress(stem.with_suffix(".sqlite.xz").read_bytes())
    )
    return json.loads(stem.with_suffix(".json").read_text())


def test_a_state_of_format_1_is_loaded_and_explained_and_stays_as_it_is(released, tmp_path):
    model, rows = package.load(tmp_path), [r | {"id": None} for r in released["records"]]
    expected = [own["probabilities"]["1"] for own in released["answers"]]
    assert model.predict_proba(rows)[:, 1] == pytest.approx(expected, abs=1e-4)
    assert any(model.explain(rows))
    with StateFile(tmp_path) as store:
        assert store.format == 1


def test_a_running_daemon_is_asked_and_its_warm_start_outlasts_a_backlog(
    imbframe, tmp_path, kafka, deploy
):
    site, records = deploy(kafka, partitions=2, checkpoint_interval=0.1), stream(5100)
    history = write_csv(tmp_path / "history.csv", records[:1000])
    imbframe("evaluate", history, "--model", "ecisd", "--chunk", 200, "--state", site.state)
    warm = package.load(site.state).model_id
    site.send(records[1000:5000])
    daemon = site.start()
    daemon.await_metric("model_version", 25)
    until(lambda: package.load(site.state).version == 25)
    expected = package.load(site.state).predict_proba(probe := unlabelled(records[5000:]))[:, 1]
    site.send(probe)
    found = {own["id"]: own["probabilities"]["1"] for own in site.answers(4100)}
    assert [found[record["id"]] for record in probe] == expected.tolist()

    sent = {
        json.loads(m.value())["id"]: [m.topic(), m.partition(), m.offset()]
        for m in kafka.read(site.input, 4100)
    }
    for own in (json.loads(message.value()) for message in kafka.read(site.output, 4100)):
        assert [own["topic"], own["partition"], own["offset"]] == sent[own["id"]]
    daemon.stop()
    assert imbframe("state", "rollback", 5, "--state", site.state).code == 0
    assert package.load(site.state).model_id == warm


@pytest.mark.long
def test_a_challenger_is_trained_on_a_file_beside_a_running_daemon_and_promoted_for_its_scorer(
    imbframe, tmp_path, kafka, deploy
):
    quick = {"checkpoint_interval": 0.1, "snapshot_interval": 0.1, "promotion": "auto"}
    site = deploy(kafka, **quick, features={"by_model": {"ecisd": {"include": ["x0"]}}})
    learner, both = site.start(role="learner"), ["ecisd", "hoeffding-tree"]
    site.send(stream(1, share=0) + stream(599, start=1))
    learner.await_metric("model_version", 3)
    until(lambda: summary(imbframe, site)["classes"])

    # Its first label is the rare one, so a new state would have the classes in another order.
    history = write_csv(
        tmp_path / "history.csv", stream(1, share=1) + stream(1999, seed=1, start=1)
    )
    learn = "evaluate", history, "--chunk", 200, "--state", site.state, "--model"
    assert "already holds a state, with ecisd" in imbframe(*learn, both[0]).err
    assert imbframe(*learn, both[0], "--model", both[1]).code == 0
    assert summary(imbframe, site)["models_to_be_added"] == both[1:]
    learner.stop()

    learner, scorer = (site.start(role=role, model=both) for role in ("learner", "scorer"))
    learner.await_metric("model_version", 10, model=both[1])
    site.send(stream(400, seed=2, start=1000))
    learner.await_metric("window_rows", 400, model=both[1])
    assert learner.metric("auc", model=both[1]) > 0.85
    for start in range(2000, 12_000, 1000):
        site.send(stream(1000, seed=start, start=start))
        learner.await_metric("learned_rows_total", start - 600)
    scorer.await_metric("info", 1, model=both[1])
    site.send(unlabelled(stream(1, start=20_000)))
    assert site.answers(11_001)[-1]["model"] == both[1]
    learner.stop()
    assert site.start(role="learner", model=both).metric("info", model=both[1]) == 1


def summary(imbframe, site):
    return json.loads(imbframe("state", "show", "--state", site.state, "--json").out)


def test_an_added_blend_has_the_states_features_and_keeps_its_long_memory(
    imbframe, saved, tmp_path
):
    state = shutil.copytree(saved[0], tmp_path / "state")
    history = write_csv(tmp_path / "history.csv", caused_payments(8000, seed=1)[0][::2])
    assert imbframe("evaluate", history, "--model", "blend", "--state", state).code == 0
    with StateFile(state) as store, added_models(state) as added:
        adopt(store, added, EngineSettings())
        engine = make_engine(store, **SETTINGS | {"model": ["ecisd", "blend"]})
        blend = engine.models["blend"]
        assert {name for name, _ in blend.pipeline.features} <= set(engine.stage.layout.names)
        memory = blend.pipeline.estimators.classifier._long.model._memory
        assert (len(memory.rows) >= 3000, memory.rows["key"].any()) == (True, False)
        answer(engine, RECORDS[6000:])
        assert blend.metrics.quality(engine.classes.labels, engine.classes.is_active)[0].auc > 0.8
    assert not (state / "added").exists()
