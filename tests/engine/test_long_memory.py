"""A blend's long memory in the engine: saving, corrections, rollback and new features."""

import numpy as np
import pytest

from imbframe.engine.history import record_history, roll_back
from imbframe.packing import pack, unpack
from tests.support.raw import raw_stream, watch_features
from tests.support.records import answer, give_labels, make_engine, stream, unlabelled
from tests.support.stores import CountingStore

PLAIN = {"model": ["blend"], "features": {"builders": []}}


def memory_of(pipeline):
    return pipeline.estimators.classifier._long.model._memory


def held_labels(engine):
    """By the record's number."""
    rows = memory_of(engine.models.champion.pipeline).rows
    return dict(rows[rows["y"] >= 0][["key", "y"]].tolist())


@pytest.mark.long
def test_the_memory_is_saved_once_and_then_only_its_changes():
    engine = make_engine(store := CountingStore(), chunk=1000, **PLAIN)
    answer(engine, stream(30_000, features=40))
    engine.save()
    record_history(engine, store, now=0)
    sizes = {
        part: sum(len(pack(v)) for k, v in store.items() if k.startswith(part))
        for part in ("memory", "history")
    }
    assert sizes["memory"] > 30_000 * 4 * 40 > sizes["history"]

    store.written.clear()
    answer(engine, stream(1000, seed=1, start=30_000, features=40))
    engine.save()
    assert 0 < store.written["memory"] < sizes["memory"] / 8
    assert len(pack(engine.predictor.get_snapshot())) < sizes["memory"] / 2.5

    later = stream(3000, seed=2, start=31_000, features=40)
    assert answer(make_engine(dict(store), chunk=1000, **PLAIN), later) == answer(engine, later)


def test_a_correction_replaces_the_row():
    engine, records = make_engine(late=True, **PLAIN), stream(599)
    answer(engine, records[:400])
    wrong = held_labels(engine)[77]
    give_labels(engine, [{"id": "r77", "label": 1 - records[77]["label"]}])
    answer(engine, records[400:])
    rows = memory_of(engine.models.champion.pipeline).rows
    assert rows["y"][(rows["key"] == 77) & (rows["y"] >= 0)].tolist() == [1 - wrong]


def test_a_rollback_takes_later_labels_out_of_the_memory_and_the_profiles():
    records, probe = raw_stream(3000), unlabelled(raw_stream(3100)[3000:])
    engine = make_engine(store := {}, model=["blend"])
    answer(engine, records[:2000])
    engine.save()
    record_history(engine, store, now=0)
    version, good = engine.models.champion.version, held_labels(engine)
    unharmed = make_engine(unpack(pack(store)), model=["blend"])
    answer(unharmed, unlabelled(records[2000:]))

    answer(engine, [record | {"label": "fraud"} for record in records[2000:]])
    engine.save()
    roll_back(store, version)
    make_engine(store, model=["blend"]).save()
    restored = make_engine(unpack(pack(store)), model=["blend"])
    assert held_labels(restored) == good
    found = [watch_features(own) for own in (restored, unharmed)]
    answers = [
        [a["probabilities"]["fraud"] for a in answer(own, probe)] for own in (restored, unharmed)
    ]
    for name in (
        "count of label fraud by card, half-life 7d",
        "rate of label fraud by merchant, half-life 60d",
    ):
        assert found[0][name] == pytest.approx(found[1][name], rel=0.02)
    assert np.abs(np.subtract(*answers)).mean() < 0.005


def test_a_model_with_a_new_field_inherits_the_memory():
    engine = make_engine(**PLAIN)
    answer(engine, stream(5000))
    later = stream(2400, seed=1, start=5000)
    answer(engine, [r | {"flag": r["label"] + n % 7 / 10} for n, r in enumerate(later)])
    pipeline = engine.models.champion.pipeline
    memory, column = memory_of(pipeline), pipeline.features.index(("flag", False))
    is_old = (memory.rows["y"] >= 0) & (memory.rows["key"] > 0) & (memory.rows["key"] < 5000)
    assert np.count_nonzero(is_old) == 4999
    assert np.isnan(memory.X[is_old, column]).all()


def renamed(records):
    return [{n if n in ("id", "label") else f"new_{n}": r[n] for n in r} for r in records]


def test_a_model_that_loses_its_fields_straight_after_a_restart_is_replaced():
    answer(engine := make_engine(store := {}, **PLAIN), stream(1000))
    engine.save()
    answers = answer(make_engine(store, **PLAIN), renamed(stream(2000, seed=1, start=1000)))
    assert answers[-1]["prediction"] is not None


def test_a_second_rollback_takes_out_the_labels_learned_since_the_first():
    engine, versions = make_engine(store := {}, **PLAIN), []
    for minute in range(2):
        answer(engine, stream(1000, seed=minute, start=1000 * minute))
        engine.save()
        record_history(engine, store, now=60 * minute)
        versions.append(engine.models.champion.version)
    roll_back(store, versions[0])
    good = held_labels(engine := make_engine(store, **PLAIN))
    answer(engine, [r | {"label": 1} for r in stream(800, seed=2, start=2000)])
    engine.save()
    roll_back(store, versions[1])
    assert held_labels(make_engine(store, **PLAIN)) == good
