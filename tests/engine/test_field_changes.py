"""Fields appear, change and retire, and the stream goes on."""

import logging
from datetime import datetime, timedelta

import numpy as np
import pytest

from imbframe.engine.fields.batch import Records
from imbframe.engine.models.comparison import PairedComparison
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.methods.base.chunker import Chunk
from imbframe.metrics import gmean
from imbframe.packing import pack, unpack
from tests.support.records import (
    answer,
    give_labels,
    labels_of,
    make_engine,
    published,
    stream,
    unlabelled,
)

USEFUL = ("x0", "x1", "x2", "colour")
HEARTBEAT = {"type": "heartbeat"}


def renamed(records, names=USEFUL):
    return [{f"new_{k}" if k in names else k: v for k, v in r.items()} for r in records]


def quality(records, answers):
    """G-mean, in which a dead letter or a null answer is a mistake."""
    said = [a["prediction"] if isinstance(a, dict) else None for a in answers]
    return gmean([r["label"] for r in records], [-1 if y is None else y for y in said])


def dead_letters(answers):
    return sum(isinstance(a, str) for a in answers)


def replacements(engine):
    return engine.models.champion.stats.counts["replacements"]


def test_when_every_field_is_renamed_few_records_are_lost_and_a_new_model_answers(caplog):
    caplog.set_level(logging.INFO, "imbframe")
    engine, later = make_engine(), renamed(stream(3000, seed=1))
    answer(engine, stream(2050))
    answers = answer(engine, later)
    assert dead_letters(answers) == 100
    assert quality(later[600:], answers[600:]) > 0.85
    assert engine.schema.kinds.keys() == {f"new_{name}" for name in USEFUL}
    assert "the old one has lost its fields" in caplog.text
    assert "no longer have values: colour, x0, x1, x2" in caplog.text


def test_renamed_fields_are_adopted_though_no_chunk_fills_and_are_answered_null_meanwhile():
    engine = make_engine(late=True)
    answer(engine, stream(1000))
    later = renamed(stream(1500, seed=1, start=1000))
    answers = answer(engine, unlabelled(later))
    assert {(a["prediction"], a["probabilities"]) for a in answers[100:]} == {(None, None)}
    give_labels(engine, labels_of(later))
    probe = renamed(stream(1000, seed=2, start=5000))
    assert quality(probe, answer(engine, unlabelled(probe))) > 0.8


def test_heartbeats_before_the_first_record_lock_nothing_out():
    records = stream(2000)
    answers = answer(make_engine(), [HEARTBEAT] * 1000 + records)[1000:]
    assert dead_letters(answers) == 100
    assert quality(records[500:], answers[500:]) > 0.85


def test_a_burst_of_heartbeats_costs_neither_the_model_nor_the_waiting_rows_anything():
    engine, waiting, burst = make_engine(late=True), stream(1000), [HEARTBEAT] * 5000
    answer(engine, unlabelled(waiting) + burst)
    give_labels(engine, labels_of(waiting))
    answer(engine, burst)
    later = stream(1000, seed=1, start=1000)
    assert quality(later, answer(engine, unlabelled(later))) > 0.8


def test_a_model_that_had_lost_its_fields_answers_again_when_they_return():
    engine, probe = make_engine(), unlabelled(stream(50, seed=3))
    answer(engine, stream(3000))
    first = engine.models.champion.pipeline
    answer(engine, renamed(stream(2000, seed=1)))
    assert engine.models.champion.pipeline is not first
    answer(engine, stream(400, seed=2))
    assert engine.models.champion.pipeline is first
    assert None not in [a["prediction"] for a in answer(engine, probe)]


@pytest.mark.parametrize("model", ["ecisd", "blend", "logreg"])
def test_when_the_useful_fields_are_renamed_the_better_model_answers_once_it_has_won(model, caplog):
    caplog.set_level(logging.INFO, "imbframe")
    noise = np.random.default_rng(0).normal(size=16_000).tolist()
    records = [r | {"noise": value} for r, value in zip(stream(16_000), noise, strict=True)]
    records[10_000:] = renamed(records[10_000:])
    answers = answer(make_engine(model=[model], chunk=1000), records)
    assert dead_letters(answers) == 0
    assert quality(records[13_000:], answers[13_000:]) > 0.85
    assert "has won a paired comparison" in caplog.text
    versions = [a["version"] for a in answers]
    assert versions == sorted(versions)


@pytest.mark.long
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("field", ["constant", "noise"])
def test_a_useless_new_field_seldom_changes_an_answer(field, late):
    """A model with a field of noise is another random one, which can be the better by chance."""

    def run(own):
        engine, answers = make_engine(model=["blend"], late=late, chunk=500), []
        for start in range(0, len(own), 500):
            part = own[start : start + 500]
            answers += answer(engine, unlabelled(part) if late else part)
            if late and start >= 2000:
                give_labels(engine, labels_of(own[start - 2000 : start - 1500]))
        return engine, answers

    takeovers = 0
    for seed in range(3 if field == "noise" else 1):
        records, noise = stream(14_000, seed), np.random.default_rng(seed).normal(size=8000)
        values = noise.tolist() if field == "noise" else ["v2"] * 8000
        changed = [r | {"new": v} for r, v in zip(records[6000:], values, strict=True)]
        engine, answers = run(records[:6000] + changed)
        champion, is_same = engine.models.champion, answers == run(records)[1]
        takeovers += (has_taken_over := champion.stats.counts["replacements"] > 0)
        assert is_same != has_taken_over
        assert "new" in engine.schema.kinds
        assert (champion.replacement.pipeline is None) == (field == "constant" or has_taken_over)
    assert takeovers <= (field == "noise")


def test_a_replacement_that_trails_is_given_up_and_not_tried_again_at_once(caplog):
    caplog.set_level(logging.INFO, "imbframe")
    engine = make_engine(model=["window-logistic"], features={"builders": []})
    rng = np.random.default_rng(0)
    answer(engine, stream(4000))
    noise = [
        dict(zip(map(str, range(40)), row, strict=True))
        for row in rng.normal(size=(16_000, 40)).tolist()
    ]
    answer(engine, [r | extra for r, extra in zip(stream(16_000, seed=1), noise, strict=True)])
    assert (caplog.text.count("tries a model"), caplog.text.count("keeps its model")) == (1, 1)
    assert (engine.models.champion.replacement.pipeline, replacements(engine)) == (None, 0)


def test_a_comparison_is_won_by_the_better_model_and_hardly_ever_by_an_equal_one():
    def wins(seed, advantage):
        rng, comparison = np.random.default_rng(seed), PairedComparison()
        for _ in range(30):
            y = (rng.random(500) < 0.03) * 1
            scores = [rng.normal(size=500) + shift * y for shift in (1.5, 1.5 + advantage)]
            comparison.add(Chunk(y[:, None], y, np.ones(500)), *(np.c_[-s, s] for s in scores))
            if comparison.is_won():
                return True
        return False

    assert sum(wins(seed, 0.0) for seed in range(100)) <= 3
    assert not any(wins(seed, -0.3) for seed in range(30))
    assert all(wins(seed, 0.7) for seed in range(30))


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        (lambda n: 10_000 + 7 * n % 997, lambda n: f"SW{n % 20}", {"it": "category"}),
        (lambda n: 10_000 + 7 * n % 997, lambda n: f"SW{n % 500}", {"it": "entity"}),
        (lambda n: "10.5", lambda n: "11.0.1", {"it": "category"}),
        (lambda n: "acme", lambda n: {"name": "acme"}, {"it.name": "category"}),
        (lambda n: "pending", lambda n: f"{n % 977 / 7:.2f}", {"it": "number"}),
        (lambda n: n % 977, lambda n: f"2026-01-{n % 28 + 1:02}", {"it": "timestamp"}),
    ],
)
def test_a_field_that_changes_its_type_is_retyped_and_rejects_no_record(old, new, kinds, caplog):
    caplog.set_level(logging.INFO, "imbframe")
    records = [r | {"it": (old if n < 2000 else new)(n)} for n, r in enumerate(stream(5000))]
    answers = answer(engine := make_engine(), records)
    assert quality(records[2000:], answers[2000:]) > 0.85
    assert {name: kind for name, kind in engine.schema.kinds.items() if name not in USEFUL} == kinds
    ((name, kind),) = kinds.items()
    assert f"of type {kind}: {name}" in caplog.text
    assert engine.schema_monitor.changes["retyped" if name == "it" else "added"] == 1


def test_a_little_junk_retypes_nothing():
    records = [r | {"x0": "ERROR"} if n % 10 == 0 else r for n, r in enumerate(stream(12_000))]
    answer(engine := make_engine(), stream(1000) + records)
    assert (engine.schema_monitor.changes.total(), engine.schema.unreadable) == (0, {"x0": 1200})


@pytest.mark.parametrize(
    ("old", "new"),
    [("%Y-%m-%dT%H:%M:%SZ", "%b %d %Y %H:%M"), ("%Y-%m-%d %H:%M", "%m/%d/%Y %H:%M"),
     ("%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M")],
)  # fmt: skip
def test_a_date_that_changes_its_format_stays_the_same_feature(old, new):
    moments = [datetime(2026, 1, 1) + timedelta(hours=7 * n % 2000) for n in range(5000)]
    records = [
        r | {"at": at.strftime(old if n < 2000 else new)}
        for n, (r, at) in enumerate(zip(stream(5000), moments, strict=True))
    ]
    answer(engine := make_engine(store := {}), records)
    engine.save()
    schema = make_engine(unpack(pack(store))).schema
    X = schema.encode(Records([{"at": datetime(2026, 2, 3, 4, 30).strftime(new)}])).X
    assert X[0, schema.layout.columns_of([("at:hour", False), ("at:weekday", False)])].tolist() == [
        4.5,
        1,
    ]
    assert (engine.schema_monitor.changes.total(), replacements(engine)) == (0, 0)


def test_amounts_that_change_their_decimal_mark_stay_the_same_feature():
    records = [
        r | {"x0": f"{r['x0']:.2f}".replace(".", "." if n < 2000 else ",")}
        for n, r in enumerate(stream(4000))
    ]
    answer(engine := make_engine(), records)
    assert engine.schema.encode(Records([{"x0": "1.234,5"}])).X[0, 1] == 1234.5


def test_a_declared_type_replaces_a_saved_one():
    engine = make_engine(store := {})
    answer(engine, stream(1000))
    engine.save()
    probe = unlabelled(stream(50, seed=1))
    retyped = make_engine(store, features={"types": {"x0": "category"}})
    assert retyped.schema.kinds["x0"] == "category"
    assert answer(retyped, probe) == answer(engine, probe)


@pytest.mark.long
@pytest.mark.parametrize("labelled", [True, False])
def test_the_cost_of_an_object_keyed_by_ids_follows_its_live_fields(labelled):
    engine, widths = make_engine(chunk=1000), []
    for era in range(16):
        records = stream(3000, seed=era)
        offers = {f"{era}-{k}": 1 for k in range(20)}
        records = [r | {"offers": offers} for r in (records if labelled else unlabelled(records))]
        answers = answer(engine, records)
        widths.append(len(engine.schema.layout.features))
    assert len(engine.schema.kinds) == 24
    assert max(widths[8:]) == max(widths[:8]) < 150
    assert not labelled or quality(records, answers) > 0.85


def test_a_waiting_row_shows_no_value_of_an_old_field_under_a_new_ones_name():
    engine = make_engine(late=True, chunk=1000)
    answer(engine, stream(1000))
    waiting = [r | {"old": 7.5} for r in stream(3000, seed=1, start=1000)]
    answer(engine, unlabelled(waiting))
    (column,) = engine.schema.layout.columns_of([("old", False)])
    answer(engine, stream(34_000, seed=2, start=4000))
    answer(engine, [r | {"new": 1.5} for r in stream(2000, seed=3, start=38_000)])
    assert engine.schema.layout.features[column] == ("new", False)
    give_labels(engine, labels_of(waiting[-500:]))
    rows = engine.trainer.chunks.unfinished()
    assert rows.X[-1, column] == 7.5
    assert np.isnan(engine.schema.layout.updated(rows.X, rows.numbers)[-500:, column]).all()


def changing_stream(seed, eras, rows):
    """Each era makes one more change to the fields. A stream may also start with junk."""
    rng = np.random.default_rng(seed)
    names = {name: name for name in (*USEFUL, "spare")}
    formats = dict.fromkeys(names, lambda value: value)
    junk = [HEARTBEAT, {"x0": "warming up"}, {"id": 1}, {"x1": {"a": [1]}, "label": 0}]
    yield [junk[rng.integers(4)]] * int(rng.choice([0, 150, 1200]))
    for era in range(eras):
        chosen = [name for name in names if rng.random() < 0.7]
        match rng.choice(["rename", "nest", "retype", "drop", "add"]) if era else None:
            case "rename":
                names |= {name: f"{name}_v{era}" for name in chosen}
            case "nest":
                names |= {name: f"v{era}/{name}" for name in chosen}
            case "retype":
                forms = ["{:.3f}".format, "{:+.0f} units".format, lambda v: {"value": v}]
                formats |= {name: forms[rng.integers(3)] for name in chosen if name != "colour"}
            case "drop":
                names |= {name: None for name in ("spare", "colour") if name in chosen}
            case "add":
                names["spare"] = f"spare_v{era}"
        records = []
        for record in stream(rows, seed=100 * seed + era, start=era * rows):
            record["spare"], changed = rng.normal(), {k: record[k] for k in ("id", "label")}
            for name, path in names.items():
                outer, _, inner = (path or "").rpartition("/")
                if path:
                    place = changed.setdefault(outer, {}) if outer else changed
                    place[inner] = formats[name](record[name])
            records.append(changed)
        yield records


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_quality_returns_after_any_change_of_the_fields(seed):
    engine, eras = make_engine(chunk=500), changing_stream(seed, eras=5, rows=7000)
    answer(engine, next(eras))
    for records in eras:
        answers = answer(engine, records)
        assert dead_letters(answers[2000:]) == 0
        assert quality(records[5000:], answers[5000:]) > 0.78


@pytest.mark.long
@pytest.mark.parametrize("seed", range(5))
def test_neither_batching_nor_restarts_nor_snapshots_change_an_answer_as_fields_change(seed):
    records = [record for era in changing_stream(seed, eras=4, rows=2300) for record in era]
    settings = {"model": ["ecisd", "hoeffding-tree"]}
    expected = answer(whole := make_engine(**settings), records)
    rng, store, answers = np.random.default_rng(seed), {}, []
    while part := records[len(answers) : len(answers) + rng.integers(1, 1200)]:
        engine = make_engine(store := unpack(pack(store)), **settings)
        answers += answer(engine, part, rng.integers(1, 400, len(part)).tolist())
        engine.save()
    assert answers == expected
    answer(whole := make_engine(has_scorers=True, **settings), records)
    scorer, probe = Predictor.untrained(whole.models.champion.spec), Records(records[-50:])
    scorer.swap(Snapshot.restore(scorer.model.spec, unpack(pack(whole.predictor.get_snapshot()))))
    assert published(scorer.process(probe)) == published(whole.predictor.process(probe))
