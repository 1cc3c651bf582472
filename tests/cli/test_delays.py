"""`evaluate` with labels that come after a duration, or at times of their own."""

import json

import numpy as np
import pandas as pd
import pytest

from imbframe.engine.evaluation.delays import Delay, LabelSchedule
from imbframe.engine.evaluation.prequential import PrequentialEvaluator
from imbframe.engine.fields.batch import Columns
from imbframe.engine.fields.event_time import FileClock
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.engine.models.spec import model_specs
from imbframe.engine.settings import EngineSettings
from imbframe.io.state import StateFile
from imbframe.plugin.registry import Registry
from imbframe.values.parser import Parser
from tests.support.records import answer, give_labels, labels_of, make_engine, published, stream

QUICK = ("--model", "ecisd", "--chunk", 200)
START = pd.Timestamp("2024-01-01")


def history(rows, step="1min"):
    return pd.DataFrame(stream(rows)).assign(at=pd.date_range(START, periods=rows, freq=step))


@pytest.fixture
def evaluate(imbframe, tmp_path):
    """Run on a frame. The result has the champion's `line` and its `scores`, if all went well."""

    def call(frame, *flags, late_labels=""):
        data, out, config = (tmp_path / name for name in ("a.csv", "out.csv", "c.toml"))
        frame.to_csv(data, index=False)
        config.write_text(f"[late_labels]\n{late_labels}\n")
        ran = imbframe(
            "evaluate", data, *QUICK, "--json", "--predictions", out, "--config", config, *flags
        )
        if not ran.code:
            ran.line = json.loads(ran.out) | {"seconds": None}
            ran.scores = pd.read_csv(out, float_precision="round_trip").p_1.fillna(-1).tolist()
        return ran

    return call


@pytest.mark.long
@pytest.mark.parametrize(
    ("minutes", "late_labels"),
    [
        (333, ""),
        (333, 'max_age = "333m"'),
        (333, 'default = 0\nmax_age = "500m"'),
        (700, 'default = 0\nmax_age = "500m"'),
    ],
)
def test_with_a_row_a_minute_a_delay_in_minutes_is_one_in_rows(evaluate, minutes, late_labels):
    frame = history(3200)
    by_rows = evaluate(frame, "--delay", minutes, "--time", "at", late_labels=late_labels)
    by_time = evaluate(frame, "--delay", f"{minutes} minutes", late_labels=late_labels)
    assert (by_time.scores, by_time.line) == (by_rows.scores, by_rows.line)
    assert by_time.line["scored"] > 1500


@pytest.mark.long
def test_each_label_comes_before_the_first_row_that_is_later_than_its_time(evaluate):
    rng, frame = np.random.default_rng(0), history(1300)
    frame["at"] = START + pd.to_timedelta(rng.integers(3, size=1300).cumsum(), "min")
    known = frame["at"] + pd.to_timedelta(rng.permutation(1300) / 4, "min")
    known = known.where(known.duplicated(keep=False).eq(False))
    frame.loc[known.isna(), "label"] = None
    ran = evaluate(frame.assign(known=known), "--label-time", "known")

    records = frame.assign(at=frame["at"].map(pd.Timestamp.isoformat)).to_dict("records")
    engine, expected, due = make_engine(late=True), [], known.dropna().sort_values()
    for n, record in enumerate(records):
        is_known = (due < frame["at"][n]) & (due.index < n)
        arrived = [records[i] | {"label": int(records[i]["label"])} for i in due.index[is_known]]
        give_labels(engine, labels_of(arrived))
        due = due[~is_known]
        (own,) = answer(engine, [record | {"label": None}])
        expected.append(own["probabilities"]["1"] if own["probabilities"] else -1)
    assert ran.scores == expected
    assert "known" not in ran.err


@pytest.mark.parametrize("default", [NO_LABEL, 0])
@pytest.mark.parametrize("fallback", [{"rows": 40}, {"seconds": 25.0}])
def test_batching_changes_no_labels_place_or_time(default, fallback):
    rng, rows = np.random.default_rng(0), np.arange(2500)
    times = 1.7e9 + rng.integers(3, size=2500).cumsum()
    known = np.where(rows % 3, times + rng.integers(-5, 90, 2500), np.nan)
    delay, found = Delay(**fallback, column=("known", Parser("timestamp"))), []
    for size in (1, 7, 1000):
        schedule, messages = LabelSchedule(delay, 42, default), []
        for at in np.split(rows, rows[size::size]):
            schedule.add(Columns({"known": known[at]}), at[0], at, at % 2, times[at])
            late = schedule.arriving(at[0], times[at])
            messages += zip(late.keys, late.positions + at[0], late.times, strict=True)
        rest = [key for own in schedule.remaining() for key in own.keys]
        assert len(messages) + len(rest) + schedule.dropped == 2500
        assert all(position > row for row, position, _ in messages)
        found.append((messages, rest))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("default", [None, 0])
def test_batching_changes_no_answer_while_rows_expire(default):
    frame, found = history(3300), []
    frame["label"] = frame.label.where((frame.x0 > 0.5) | (frame.index % 3 == 0))
    table = Columns(frame.assign(at=frame["at"].astype(str)).to_dict("list"))
    late_labels = {"default": default, "max_age": "300m"}
    settings = EngineSettings(model=["ecisd"], chunk=200, late_labels=late_labels)
    for size in (137, 3300):
        specs, clock = model_specs(settings, Registry()), FileClock("at", Parser("timestamp"))
        batches = (table[start : start + size] for start in range(0, 3300, size))
        steps = PrequentialEvaluator(specs, Delay(seconds=7200), clock).run(batches)
        found.append([own for _, outcome in steps for own in published(outcome)])
    assert found[0] == found[1]
    assert found[0][-1]["probabilities"]


def test_a_label_without_a_time_needs_a_delay_or_a_default(evaluate):
    frame = history(3000)
    frame["known"] = (frame["at"] + pd.Timedelta("2h")).where(frame.label == 1)
    flags, default = ("--label-time", "known"), 'default = 0\nmax_age = "5h"'
    assert "Row 0, counting from 0, has a label but no label time" in evaluate(frame, *flags).err

    plain = frame.drop(columns="known")
    assert (
        evaluate(frame, *flags, "--delay", "2h").scores == evaluate(plain, "--delay", "2h").scores
    )
    assert "name it as default" in evaluate(frame[:600], *flags, "--delay", "2h").err
    only_frauds = plain.assign(label=frame.label.where(frame.label == 1))
    expected = evaluate(only_frauds, "--delay", "2h", late_labels=default)
    assert evaluate(frame, *flags, late_labels=default).line == expected.line


def test_label_times_are_read_in_any_spelling_and_a_wrong_one_is_named(evaluate):
    frame = history(1200, "1h")
    known = frame["at"] + pd.Timedelta("3D")
    expected = evaluate(frame, "--delay", "3d").scores
    for spelt in (known.dt.strftime("%d.%m.%Y %H:%M"), known.map(pd.Timestamp.timestamp)):
        assert evaluate(frame.assign(known=spelt), "--label-time", "known").scores == expected
    wrong = frame.assign(known=known.astype(str).mask(frame.index == 1100, "soon"))
    said = evaluate(wrong, "--label-time", "known").err
    assert "Row 1100, counting from 0, has the label time 'soon'" in said


def test_a_delay_beyond_max_age_is_applied_unless_that_is_set(evaluate):
    frame = history(2500, "1h")
    ran = evaluate(frame, "--delay", "45d")
    assert ran.line["scored"] == 2500 - 200 - 45 * 24
    assert "45 days late, and all were used. The daemon waits only 30 days" in ran.err
    timed = frame.assign(known=frame["at"] + pd.Timedelta("45D"))
    assert evaluate(timed, "--label-time", "known").line == ran.line

    refused = evaluate(frame, "--delay", "45d", late_labels='max_age = "7d"')
    assert "--delay 45d is longer than late_labels.max_age, which is 7 days" in refused.err
    assert refused.code == 1


def test_labels_after_a_set_max_age_are_dropped_and_counted(evaluate):
    frame = history(2000, "1h")
    frame["known"] = frame["at"] + pd.to_timedelta(np.where(frame.index % 4, 0, 8), "D")
    ran = evaluate(frame, "--label-time", "known", late_labels='max_age = "7d"')
    assert "500 labels came after late_labels.max_age, which is 7 days" in ran.err
    assert ran.line["scored"] == 1500 - 200


def test_a_warm_start_with_a_duration_leaves_young_rows_waiting(evaluate, tmp_path):
    frame, late = history(3000), {"default": 0, "max_age": "1000m"}
    frame["label"] = frame.label.where(frame.label == 1)
    flags = "--delay", "2h", "--state", tmp_path / "state"
    assert evaluate(frame, *flags, late_labels='default = 0\nmax_age = "1000m"').code == 0
    with StateFile(tmp_path / "state") as store:
        assert make_engine(store, late=True, late_labels=late).join.pending.size == 1000


def test_a_file_that_is_out_of_order_is_named_as_such(evaluate):
    frame = history(1000, "1h").sample(frac=1, random_state=0)
    assert "Sort the file by at." in evaluate(frame, "--time", "at", "--delay", "1h").err
