"""Frames of any library and dtype, as estimators and samplers read them."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from imbframe import ADWEBDO, AWELM, ECISD, FSLDL, Blend, HoeffdingTree, SMOTETomek
from imbframe.metrics import gmean
from imbframe.packing import pack, unpack
from imbframe.values.categories import format_1_category_number

RNG = np.random.default_rng(0)
ROWS = 600
AMOUNTS = (RNG.random(ROWS) * 1000).round(2).tolist()
CODES = RNG.choice([5411, 5812, 4111, 7011], ROWS).tolist()
MOMENTS = [datetime(2024, 1, 1) + timedelta(minutes=97 * n) for n in range(ROWS)]
DECIMALS = [Decimal(f"{amount:.2f}") for amount in AMOUNTS]
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}


def probabilities(X, y, later=None, **parameters):
    model = HoeffdingTree(chunk_size=100, random_state=0, **parameters).fit(X, y)
    assert gmean(y, model.predict(X if later is None else later)) > 0.9
    return model.predict_proba(X if later is None else later).tolist()


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"amount": DECIMALS}),
        pd.DataFrame({"amount": pd.array(DECIMALS, pd.ArrowDtype(pa.decimal128(10, 2)))}),
        pd.DataFrame({"amount": pd.Series(AMOUNTS, dtype=object)}),
        pd.DataFrame({"amount": pd.array(AMOUNTS, "Float64")}),
        pd.DataFrame({"amount": [f"{amount:.2f} €".replace(".", ",") for amount in AMOUNTS]}),
        pd.DataFrame({"amount": pd.to_timedelta([round(100 * a) * 10 for a in AMOUNTS], "ms")}),
        pl.DataFrame({"amount": DECIMALS}),
        pa.table({"amount": DECIMALS}),
        [[amount] for amount in DECIMALS],
        np.array([[str(amount)] for amount in AMOUNTS]),
    ],
)
def test_numbers_of_any_dtype_give_the_model_that_floats_do(X):
    y = np.array(AMOUNTS) > 800
    assert probabilities(X, y) == probabilities(np.array(AMOUNTS)[:, None], y)


@pytest.mark.parametrize("library", FRAMES)
def test_a_code_is_one_category_as_a_number_and_as_text(library):
    y, make = np.array(CODES) == 5411, FRAMES[library]
    numbers, texts = make({"mcc": CODES}), make({"mcc": list(map(str, CODES))})
    expected = probabilities(numbers, y, categorical=["mcc"])
    assert probabilities(numbers, y, texts, categorical=["mcc"]) == expected
    assert probabilities(texts, y, numbers, categorical=["mcc"]) == expected
    assert probabilities(pd.DataFrame({"mcc": pd.Categorical(CODES)}), y, texts) == expected


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"at": MOMENTS}),
        pd.DataFrame({"at": pd.DatetimeIndex(MOMENTS).as_unit("ns").tz_localize("Asia/Tokyo")}),
        pd.DataFrame({"at": [moment.strftime("%d/%m/%Y %H:%M") for moment in MOMENTS]}),
        pl.DataFrame({"at": [moment.replace(tzinfo=UTC) for moment in MOMENTS]}),
        pa.table({"at": MOMENTS}),
        [[moment] for moment in MOMENTS],
    ],
)
def test_a_timestamp_is_its_hour_and_its_weekday(X):
    features = np.array([(at.hour + at.minute / 60, at.weekday()) for at in MOMENTS])
    y = features[:, 0] < 4
    assert probabilities(X, y) == probabilities(features, y)


@pytest.mark.parametrize("first", [None, np.nan])
@pytest.mark.parametrize("sizes", [[1, 1, 5, 30], [99, 1], [3, 400]])
def test_the_first_batches_do_not_decide_a_columns_type(first, sizes):
    rows = [
        {"amount": a, "shop": f"s{c}", "zip": f"0{c}"} for a, c in zip(AMOUNTS, CODES, strict=True)
    ]
    rows[:3] = [{"amount": first, "shop": first, "zip": "10115"}] * 3
    y, model = np.array(AMOUNTS) > 800, ECISD(chunk_size=100, random_state=0)
    starts = np.cumsum([0, *sizes]).tolist()
    for start, stop in zip(starts, [*starts[1:], ROWS], strict=True):
        model.partial_fit(pd.DataFrame(rows[start:stop]), y[start:stop])
        model = ECISD(chunk_size=100, random_state=0).set_state(unpack(pack(model.get_state())))
    X = pd.DataFrame(rows)
    assert model.categorical_.tolist() == [False, True, True]
    whole = ECISD(chunk_size=100, random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), whole.predict_proba(X))


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("value", [[1, 2], {"a": 1}, b"\1"])
@pytest.mark.parametrize("use", [Blend().fit, SMOTETomek().fit_resample, AWELM().fit, FSLDL().fit])
def test_a_dtype_that_cannot_be_used_is_refused_by_its_columns_name(library, value, use):
    with pytest.raises(ValueError, match="column 'odd'"):
        use(FRAMES[library]({"x": [1.0, 2.0], "odd": [value] * 2}), [0, 1])


@pytest.mark.parametrize("values", [["a", "b"], MOMENTS[:2]])
def test_an_estimator_of_numbers_takes_decimals_and_names_a_column_of_anything_else(values):
    y = np.array(AMOUNTS) > 800
    found, expected = (
        AWELM(random_state=0).fit(X, y).predict_proba(X)
        for X in (pl.DataFrame({"x": DECIMALS}), pd.DataFrame({"x": AMOUNTS}))
    )
    np.testing.assert_allclose(found, expected)
    with pytest.raises(ValueError, match="takes only numbers, but the column 'odd'"):
        AWELM().fit(pl.DataFrame({"x": [1.0, 2.0], "odd": values}), [0, 1])


def test_a_value_that_does_not_fit_is_missing_with_a_warning():
    model = HoeffdingTree().fit(pd.DataFrame({"amount": AMOUNTS}), np.array(AMOUNTS) > 800)
    with pytest.warns(UserWarning, match="column 'amount' are not numbers"):
        found = model.predict_proba(pd.DataFrame({"amount": ["abc"]}))
    np.testing.assert_array_equal(found, model.predict_proba(pd.DataFrame({"amount": [None]})))


@pytest.mark.parametrize("sampler", [SMOTETomek, ADWEBDO])
@pytest.mark.parametrize("library", FRAMES)
def test_a_sampler_returns_the_callers_frame_with_timestamps_and_codes_that_exist(sampler, library):
    moments = [moment.replace(tzinfo=UTC) for moment in MOMENTS]
    columns = {"amount": DECIMALS, "at": moments, "mcc": list(map(str, CODES))}
    columns |= {"shop": [None if code == 5411 else f"s{code}" for code in CODES]}
    y = np.array([moment.hour < 3 for moment in moments])
    X = FRAMES[library](columns)
    sampled, labels = sampler(random_state=0).fit_resample(X, y)
    assert type(sampled) is type(X)
    rows = pl.DataFrame(sampled).rows()
    expected = sampler(random_state=0).fit_resample(pd.DataFrame(columns), y)[0]
    assert rows == pl.DataFrame(expected).rows()
    assert rows[0] == (AMOUNTS[0], moments[0], str(CODES[0]), columns["shop"][0])
    amounts, *others = zip(*rows, strict=True)
    assert len(set(amounts)) > ROWS
    for values, name in zip(others, ("at", "mcc", "shop"), strict=True):
        assert set(values) <= set(columns[name])
    assert np.mean([at.hour < 3 for at in np.array(others[0])[labels]]) > 0.9


@pytest.mark.parametrize(
    "y",
    [pl.Series("y", ["a"] * 20 + ["b"] * 6), pd.Series([0] * 20 + [1] * 6, name="y", dtype="Int8")],
)
def test_a_sampler_returns_labels_as_they_came(y):
    labels = SMOTETomek(random_state=0).fit_resample(np.arange(26.0)[:, None], y)[1]
    assert (type(labels), labels.name, labels.dtype) == (type(y), "y", y.dtype)
    assert labels.to_list().count(y[25]) > 6


def test_an_estimators_state_of_format_1_keeps_its_hashing():
    shops = [{5411: "FUEL", 5812: "fuel"}.get(code, code) for code in CODES]
    hashes = [[format_1_category_number(s) if isinstance(s, str) else s] for s in shops]
    model = HoeffdingTree(categorical=[0]).fit(np.array(hashes), np.array(CODES) == 5411)
    state = {key: value for key, value in model.get_state().items() if key != "input"}
    restored = HoeffdingTree(categorical=[0]).set_state(state)
    X = np.array(shops, object)[:, None]
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(np.array(hashes)))


@pytest.mark.parametrize("estimator", [HoeffdingTree, ECISD, Blend])
def test_a_model_that_was_loaded_read_only_goes_on_learning(estimator, tmp_path):
    X, y = np.array(AMOUNTS)[:, None], np.array(AMOUNTS) > 800
    model = estimator(chunk_size=250, random_state=0).partial_fit(X, y)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    np.testing.assert_array_equal(*(m.partial_fit(X, y).predict_proba(X) for m in (loaded, model)))
