"""One table gives the same result whichever way it comes in."""

import csv
import json
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from confluent_kafka import Message

from imbframe import ECISD, SMOTETomek
from imbframe.daemon.decoder import decode
from imbframe.io.json_codec import JsonCodec
from imbframe.io.state import StateFile
from imbframe.parts import read_mixed
from tests.support.records import answer, make_engine, published

ROWS = 1500
DATE_FORMATS = ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y-%m-%d %H:%M:%S UTC"]


def table(seed):
    """Typed columns with gaps, and the same as the text that some program would write."""
    rng = np.random.default_rng(seed)
    y = rng.random(ROWS) < 0.2
    mark, date_format = rng.choice([".", ","]), rng.choice(DATE_FORMATS)
    minutes = np.arange(ROWS) * 1440 // 8 + rng.integers(0, 300 - 200 * y)
    amounts = [Decimal(int(cents)) / 100 for cents in rng.integers(1, 9000 + 9000 * y)]
    moments = [datetime(2024, 1, 1) + timedelta(minutes=int(m)) for m in minutes]
    shops = rng.choice(["Fuel", "NA", "Café, bar"], ROWS).tolist()
    columns = {
        "amount": (amounts, lambda v: f"{v:.2f}".replace(".", mark)),
        "at": (moments, lambda v: v.strftime(date_format)),
        "count": (rng.poisson(2 + 2 * y).tolist(), str),
        "is_new": ((rng.random(ROWS) < 0.2 + 0.4 * y).tolist(), lambda v: str(v).upper()),
        "shop": (shops, lambda v: rng.choice([v, v.upper()])),
        "zip": ([f"{code:05}" for code in rng.choice([701, 10115, 99501], ROWS)], str),
    }
    typed, texts = {}, {}
    for name, (values, write) in columns.items():
        gap = "" if name in ("shop", "zip") else rng.choice(["", "NA", "null", "?"])
        typed[name] = [None if rng.random() < 0.05 else value for value in values]
        texts[name] = [str(gap if value is None else write(value)) for value in typed[name]]
    return typed, texts, y.astype(int).tolist()


def records_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def as_json(record):
    plain = {Decimal: float, datetime: datetime.isoformat}
    return json.dumps(record, default=lambda value: plain[type(value)](value))


def files(folder, seed):
    typed, texts, y = table(seed)
    for name, columns in {"typed": typed | {"label": y}, "text": texts | {"label": y}}.items():
        pyarrow.parquet.write_table(pa.table(columns), folder / f"{name}.parquet")
        (folder / f"{name}.jsonl").write_text("\n".join(map(as_json, records_of(columns))))
        with (folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.writer(file, delimiter=",\t;"[seed % 3])
            writer.writerows([columns, *zip(*columns.values(), strict=True)])
    return sorted(folder.iterdir())


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_files_and_messages_give_the_same_answers_and_the_same_folds(seed, tmp_path, imbframe):
    streams, folds, out = [], [], tmp_path / "out"
    for path in files(tmp_path, seed):
        options = "evaluate", path, "--model", "ecisd"
        imbframe(*options, "--chunk", "300", "--predictions", out)
        streams.append([row[-1] for row in csv.reader(out.read_text().splitlines()[301:])])
        folds.append(json.loads(imbframe(*options, "--folds", "2", "--json").out)["auc"])
        if path.suffix == ".jsonl":
            engine, lines, answers = make_engine(chunk=300), path.read_bytes().splitlines(), []
            for start in range(0, ROWS, 400):
                messages = [Message(value=line) for line in lines[start : start + 400]]
                batch = decode(JsonCodec(), messages, engine.settings, engine.schema.numeric)
                answers += published(engine.process(batch.records))
            streams.append([a["probabilities"]["1"] for a in answers[300:]])
    assert len({tuple(map(float, probabilities)) for probabilities in streams}) == 1
    assert len(streams) == 8
    assert folds == [folds[0]] * 6
    assert folds[0] > 0.8


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_frames_give_the_features_of_messages_and_so_the_same_models_and_samples(seed):
    typed, texts, y = table(seed)
    answer(engine := make_engine(chunk=1000), records := records_of(texts | {"label": y}))
    names = ["amount", "at:hour", "count", "is_new", "shop", "zip", "at:weekday"]
    features = (
        engine.predictor.parse(
            decode(
                JsonCodec(), [Message(value=as_json(r).encode()) for r in records], engine.settings
            ).records
        )
        .take(ROWS)
        .X
    )
    features = features[:, list(map(engine.schema.layout.names.index, names))]
    expected = ECISD(categorical=[4, 5], random_state=0).fit(features, y).predict_proba(features)
    sampled = SMOTETomek(categorical=[4, 5], random_state=0).fit_resample(features, y)[0]

    arrow_dtypes = pa.table(typed).to_pandas(types_mapper=pd.ArrowDtype)
    frames = [
        make(own) for make in (pd.DataFrame, pl.DataFrame, pa.table) for own in (typed, texts)
    ]
    for frame in [
        *frames,
        arrow_dtypes,
        pd.DataFrame(typed).convert_dtypes(),
        pd.DataFrame(typed, dtype=object),
    ]:
        np.testing.assert_array_equal(read_mixed(ECISD(), frame, reset=True), features)
        found = ECISD(random_state=0).fit(frame, y).predict_proba(frame)
        np.testing.assert_array_equal(found, expected)
        resampled = SMOTETomek(random_state=0).fit_resample(frame, y)[0]
        np.testing.assert_array_equal(np.asarray(resampled["amount"], float), sampled[:, 0])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_warm_start_saves_the_date_order_and_the_decimal_mark(suffix, tmp_path, imbframe):
    days = [f"{n % 28 + 1:02}/01/2024 10:00" for n in range(400)]
    history = pd.DataFrame(
        {"at": days, "amount": [f"{n % 97},5" for n in range(400)], "label": [0, 1] * 200}
    )
    path = tmp_path / f"history.{suffix}"
    getattr(history, f"to_{suffix}".removesuffix("l"))(
        path, **{"orient": "records", "lines": True} if suffix == "jsonl" else {"index": False}
    )
    imbframe("evaluate", path, "--model", "ecisd", "--chunk", "200", "--state", tmp_path / "state")
    with StateFile(tmp_path / "state") as store:
        schema = make_engine(store).schema
    message = Message(value=b'{"at": "01/02/2024 10:00", "amount": "1.234"}')
    batch = decode(JsonCodec(), [message], schema.settings).records
    assert schema.encode(batch).X.tolist() == [[1234, 10, 3, 1706781600]]
