"""A state file of each format opens whole, answers as it did, and goes on learning."""

import json
import lzma
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY

import msgspec
import pytest

from imbframe.daemon.positions import SavedPositions
from imbframe.daemon.summary import summarise
from imbframe.engine.fields.batch import Records
from imbframe.engine.history import roll_back
from imbframe.engine.predictor import Snapshot
from imbframe.io.kafka.snapshots import SnapshotCodec
from imbframe.io.state import FORMAT, StateFile
from tests.support.records import (
    answer,
    give_labels,
    labels_of,
    make_engine,
    published,
    stream,
    unlabelled,
)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_state_file_of_this_format_opens_whole(version, tmp_path):
    stem = Path(__file__).with_name(f"format-{version}")
    known = json.loads(stem.with_suffix(".json").read_text())
    (tmp_path / "state.sqlite").write_bytes(
        lzma.decompress(stem.with_suffix(".sqlite.xz").read_bytes())
    )

    with StateFile(tmp_path) as store:
        summary = summarise(store)
        assert [position["offset"] for position in summary["positions"]] == [450, 51]
        assert [at.last_offset for at in SavedPositions.load(store).positions.values()] == [449, 50]
        assert (summary["waiting_rows"], summary["rows_in_unfinished_chunk"]) == (100, 50)
        engine = make_engine(store, late=True, **known["settings"])
        assert [model.version for model in engine.models] == [3, 3, 3]
        assert (engine.models.champion.metrics.scored, len(engine.join.pending.early)) == (250, 1)

        give_labels(engine, labels_of(known["records"]))
        assert len(engine.trainer.chunks) == 70
        assert answer(engine, unlabelled(known["records"])) == roughly(known["answers"])

        answer(engine, stream(230, seed=1, start=450))
        assert [model.version for model in engine.models] == [6, 6, 6]
        engine.save()
        kept = store["history"][-1]["version"]
        roll_back(store, kept)
        assert make_engine(store, **known["settings"]).models.champion.pipeline.chunks == kept <= 3


@pytest.mark.parametrize("model", ["blend", "ecisd", "smote-tomek+logreg"])
def test_a_scorer_answers_from_a_snapshot_of_format_1_as_its_learner_did(model):
    packed = Path(__file__).with_name("snapshots-1.msgpack.xz").read_bytes()
    known = msgspec.msgpack.decode(lzma.decompress(packed))[model]
    reader, predictor = (
        SnapshotCodec("", "released", "secret"),
        make_engine(**known["settings"]).predictor,
    )
    for part in known["parts"]:
        body = reader.assemble(SimpleNamespace(value=lambda part=part: part))
    predictor.swap(Snapshot.restore(predictor.model.spec, SnapshotCodec.open(body)))
    answers = published(predictor.process(Records(known["records"])))
    assert answers == roughly(known["answers"])


@pytest.mark.parametrize("prefix", ["", "new_"])
def test_a_released_blend_gains_a_long_memory_even_if_its_fields_are_renamed(prefix, tmp_path):
    packed = Path(__file__).with_name("format-1.sqlite.xz").read_bytes()
    (tmp_path / "state.sqlite").write_bytes(lzma.decompress(packed))
    records = stream(2000, seed=1, start=450, share=0.3)
    with StateFile(tmp_path) as store:
        engine = make_engine(store, model=["blend"], chunk=100)
        assert engine.models.champion.pipeline.member_weights["long"] == pytest.approx(0, abs=1e-9)
        named = [{n if n in ("id", "label") else prefix + n: r[n] for n in r} for r in records]
        answer(engine, named)
        assert engine.models.champion.pipeline.member_weights["long"] > 0.01
        assert engine.quality().auc > 0.9


@pytest.fixture
def released(tmp_path):
    """A released daemon's state, with mixed-case categories, timestamps and waiting rows."""
    stem = Path(__file__).with_name("format-1-fields")
    packed = stem.with_suffix(".sqlite.xz").read_bytes()
    (tmp_path / "state.sqlite").write_bytes(lzma.decompress(packed))
    return json.loads(stem.with_suffix(".json").read_text())


def roughly(answers):
    """Those of format 1 have no model id."""
    return [
        {"model_id": ANY} | own | {"probabilities": pytest.approx(own["probabilities"], abs=1e-4)}
        for own in answers
    ]


def test_fields_of_format_1_keep_their_hashing_and_parsing(released, tmp_path):
    with StateFile(tmp_path) as store:
        assert summarise(store)["features"]["day"] == "timestamp"
        engine = make_engine(store, late=True, **released["settings"])
        outcome = engine.predictor.process(Records(released["waiting"][-40:]))
        assert published(outcome) == roughly(released["answers"])
        engine.save()
        store.commit()
    with StateFile(tmp_path) as store:
        engine = make_engine(store, late=True, **released["settings"])
        give_labels(engine, labels_of(released["waiting"]))
        assert answer(engine, unlabelled(released["later"])) == roughly(released["later_answers"])

        answer(engine, [r | {"town": "ULM"} for r in released["waiting"] * 10])
        X = engine.schema.encode(Records([{"shop": s, "town": s} for s in ("A", "a")])).X
        shop, town = engine.schema.layout.columns_of([("shop", True), ("town", True)])
        assert (X[0, shop] == X[1, shop], X[0, town] == X[1, town]) == (False, True)


def test_a_secret_that_format_1_saved_is_taken_out_of_the_file(released, tmp_path):
    with StateFile(tmp_path) as store:
        model = store["model/ecisd"]
        model["fingerprint"]["ecisd"][1]["api_key"] = "hunter2"
        store["model/ecisd"], store["history/1"] = model, {"ecisd": model}
        store._db.commit()
    assert b"hunter2" in (tmp_path / "state.sqlite").read_bytes()
    with StateFile(tmp_path) as store:
        assert make_engine(store, late=True, **released["settings"]).models.champion.version == 5
        store.commit()
    assert b"hunter2" not in b"".join(path.read_bytes() for path in tmp_path.iterdir())


def test_the_first_records_of_format_1_still_become_the_schema_and_the_first_chunk():
    records = stream(300)
    schema = {"fields": [], "sightings": {}, "seen": 0, "doubtful": []}
    saved = {"schema": schema, "prelude": [[record, 0.0] for record in records[:150]], "learned": 0}
    saved |= {"classes": {"spellings": [], "ids": []}, "chunks": {"rows": None, "on_trial": []}}
    resumed = answer(make_engine({"engine": saved}), records[150:])
    assert resumed[50:] == answer(make_engine(), records)[200:]
