"""`evaluate` with late labels, event time and a warm start."""

import csv
import json
from datetime import UTC, datetime

import numpy as np
import pytest

from imbframe.engine.fields.batch import Columns
from imbframe.engine.fields.event_time import FileClock
from imbframe.io.state import StateFile
from imbframe.values.parser import Parser
from tests.support.records import (
    answer,
    give_labels,
    labels_of,
    make_engine,
    stream,
    unlabelled,
    write_csv,
)

START = 1_700_000_000
QUICK = ("--model", "ecisd", "--chunk", 200)


def history(rows, labelled_until=None):
    """A row a minute, of which only frauds are labelled."""
    return [
        r
        | {
            "at": datetime.fromtimestamp(START + 60 * n, UTC).isoformat(),
            "born": f"19{n * 7 % 90 + 10}-01-01",
        }
        | {"label": 1 if r["label"] and n < (labelled_until or rows) else None}
        for n, r in enumerate(stream(rows))
    ]


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "c.toml").write_text('[late_labels]\ndefault = 0\nmax_age = "1000m"\n')
    return path


def probabilities(path):
    return [
        row["p_1"] and float(row["p_1"]) for row in csv.DictReader(path.read_text().splitlines())
    ]


@pytest.mark.parametrize("named", [[], ["--time", "AT"]])
def test_rows_are_scored_at_max_age_by_the_one_timestamp_that_rises(
    imbframe, tmp_path, config, named
):
    path = write_csv(tmp_path / "a.csv", history(3000))
    ran = imbframe("evaluate", path, *QUICK, "--config", config, "--json", *named)
    assert "Event time is at." in ran.err
    assert "1000 rows are younger than max_age" in ran.err
    assert 1750 < json.loads(ran.out)["scored"] <= 1800


def test_max_age_without_event_time_is_refused_with_the_reason(imbframe, tmp_path, config):
    records = [{k: v for k, v in r.items() if k != "at"} for r in history(1000)]
    path = write_csv(tmp_path / "a.csv", records)
    ran = imbframe("evaluate", path, *QUICK, "--config", config, "--json")
    assert (ran.code, ran.out) == (1, "")
    assert "late_labels.max_age needs an event time" in ran.err
    assert "'colour' holds no timestamps" in imbframe("evaluate", path, "--time", "colour").err
    assert "No column is named 'when'" in imbframe("evaluate", path, "--time", "when").err


def test_rows_without_ids_get_the_default_too(imbframe, tmp_path, config):
    records = [{k: v for k, v in r.items() if k != "id"} for r in history(3000)]
    path = write_csv(tmp_path / "a.csv", records)
    ran = imbframe("evaluate", path, *QUICK, "--config", config, "--json")
    assert 1750 < json.loads(ran.out)["scored"] <= 1800


def test_one_wild_time_ages_no_other_row():
    seconds = START + np.arange(300.0)
    wild = seconds.copy()
    wild[[0, 99, 150]], wild[200] = 4e9, np.nan
    clock, batches = FileClock("at", Parser("timestamp", is_unix_time=True)), np.split(wild, 3)
    batches = [Columns({"at": part}) for part in batches]
    times = np.concatenate(list(map(clock.times, batches, [*batches[1:], None])))
    assert np.abs(times - seconds).max() == 1


@pytest.mark.long
@pytest.mark.parametrize("delay", [1, 333])
def test_each_late_label_is_delivered_at_its_exact_row(imbframe, tmp_path, delay):
    records, out = stream(1300), tmp_path / "out.csv"
    records = [r | {"label": None} if n % 7 == 0 else r for n, r in enumerate(records)]
    imbframe(
        "evaluate",
        write_csv(tmp_path / "a.csv", records),
        *QUICK,
        "--delay",
        delay,
        "--predictions",
        out,
    )
    engine, expected = make_engine(late=True), []
    for n, record in enumerate(records):
        (own,) = answer(engine, unlabelled([record]))
        expected.append(own["probabilities"]["1"] if own["probabilities"] else "")
        give_labels(engine, labels_of(records[n - delay : n - delay + 1] * (n >= delay)))
    assert probabilities(out) == expected


def test_a_label_after_max_age_corrects_the_default_in_the_result(imbframe, tmp_path, config):
    records = history(4000)
    path = write_csv(tmp_path / "a.csv", records)
    ran = imbframe("evaluate", path, *QUICK, "--config", config, "--json", "--delay", 1500)
    assert json.loads(ran.out)["recall"].keys() == {"0", "1"}


def test_no_labelled_row_is_dropped_among_many_unlabelled_ones(imbframe, tmp_path):
    X, path = np.random.default_rng(0).normal(size=150_000), tmp_path / "a.csv"
    lines = (f"{x:.4f},{'' if n % 100 else int(x > 1)}\n" for n, x in enumerate(X))
    path.write_text("x,label\n" + "".join(lines))
    ran = imbframe("evaluate", path, *QUICK, "--json", "--delay", 1000)
    assert json.loads(ran.out)["scored"] == 1500 - 200 - 10


def test_a_warm_start_leaves_young_rows_waiting_for_their_labels(imbframe, tmp_path, config):
    records, state = history(4000, labelled_until=3200), tmp_path / "state"
    path = write_csv(tmp_path / "a.csv", records)
    assert imbframe("evaluate", path, *QUICK, "--config", config, "--state", state).code == 0
    with StateFile(state) as store:
        engine = make_engine(store, late=True, late_labels={"default": 0, "max_age": "1000m"})
        assert engine.join.pending.size == 1000
        frauds = labels_of([r for r in stream(4000)[3200:] if r["label"]])
        give_labels(engine, frauds)
        engine.advance_watermark(START + 60 * 5000)
        assert +engine.join.pending.label_outcomes == {"joined": len(frauds)}
        assert engine.quality().gmean > 0.8
        assert engine.quality().rows.sum() == 1000
