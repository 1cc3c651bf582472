"""Declared windows, against DuckDB."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from imbframe.engine.settings import EngineSettings
from tests.support.raw import watch_features
from tests.support.records import answer, make_engine

SPANS = {"90s": 90, "1h": 3600}
WINDOWS = {
    f"{aggregate} of amount{by} over {span}": (f"{aggregate}(amount)", bool(by), seconds)
    for aggregate in ("count", "sum", "mean", "min", "max")
    for by in (" by card", "")
    for span, seconds in SPANS.items()
} | {"count by card over 1h": ("count(*)", True, 3600)}


def table(seed, disorder=0):
    rng = np.random.default_rng(seed)
    seconds = (
        1_700_000_000 + np.cumsum(rng.integers(1, 20, 2000)) - rng.integers(disorder + 1, size=2000)
    )
    amounts = np.where(rng.random(2000) < 0.05, np.nan, rng.normal(50, 30, 2000).round(2))
    columns = {"id": np.arange(2000), "at": seconds, "card": rng.zipf(1.5, 2000) % 90}
    return pd.DataFrame(columns | {"amount": amounts, "label": rng.integers(2, size=2000)})


def computed(frame, **features):
    features = {"windows": [*WINDOWS], "builders": ["windows"]} | features
    found = watch_features(engine := make_engine(time="at", entity=["card"], features=features))
    answer(engine, frame.to_dict("records"), [300, 1, 7, 700])
    return found


def equal(found, query):
    expected = query.df().iloc[:, 0].astype(float).to_numpy()
    return np.allclose(found, expected, rtol=1e-6, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("seed", range(2))
def test_windows_equal_window_functions(seed):
    found = computed(frame := table(seed))
    for name, (aggregate, is_keyed, seconds) in WINDOWS.items():
        over = f'{"PARTITION BY card" * is_keyed} ORDER BY "at" RANGE {seconds} PRECEDING'
        query = duckdb.from_df(frame).query(
            "t", f"SELECT {aggregate} OVER ({over}) FROM t ORDER BY id"
        )
        assert equal(found[name], query), name


@pytest.mark.parametrize("disorder", [100, 5000])
def test_a_late_records_window_holds_those_that_came_before_it_and_are_not_later(disorder):
    frame = table(0, disorder)
    frame.loc[[500, 900], "at"] = 10**6, 4 * 10**9  # wild
    found = computed(frame)
    for name, (aggregate, is_keyed, seconds) in WINDOWS.items():
        where = f'b.id <= a.id AND b."at" BETWEEN a."at" - {seconds} AND a."at"'
        inner = f"SELECT {aggregate} FROM t b WHERE {where}{' AND a.card = b.card' * is_keyed}"
        query = duckdb.from_df(frame).query("t", f"SELECT ({inner}) FROM t a ORDER BY id")
        assert equal(found[name], query), name


def test_a_window_past_the_bound_is_missing_and_never_wrong(caplog):
    whole, bounded = computed(frame := table(0)), computed(frame, max_window_records=100)
    assert bounded["count of amount over 90s"] == whole["count of amount over 90s"]
    exact, found = (np.array(own["count by card over 1h"]) for own in (whole, bounded))
    assert 0 < np.isnan(found).mean() < 1
    assert (found == exact)[~np.isnan(found)].all()
    assert "raise features.max_window_records" in caplog.text


def test_a_window_over_an_unknown_field_is_reported(caplog):
    computed(table(0), windows=["sum of amout by card over 1h"])
    assert "'sum of amout by card over 1h' is not built" in caplog.text


@pytest.mark.parametrize("text", ["sum by card over 1h", "median of x over 1h", "count over soon"])
def test_a_malformed_window_is_refused(text):
    with pytest.raises(ValidationError, match=r"is not like|give seconds"):
        EngineSettings(features={"windows": [text]})
