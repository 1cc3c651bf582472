"""Which fields become features, and how their values are read."""

import logging
from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imbframe.engine.fields.batch import Columns, Records, _lookup, flatten
from imbframe.engine.fields.schema import Schema
from imbframe.engine.fields.values import infer_kind
from imbframe.engine.monitoring.shift import ShiftMonitor
from imbframe.engine.settings import EngineSettings
from imbframe.methods.preprocessing.outliers import clip_outliers
from imbframe.metrics import gmean
from imbframe.packing import pack
from tests.support.records import answer, make_engine, stream, unlabelled


def schema_of(records, **features):
    schema = Schema(EngineSettings(features=features))
    schema.infer([flatten(record) for record in records])
    return schema


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 2.5, None], "number"),
        ([True, False], "number"),
        (["1.5", " 2", "NA", "", "true"], "number"),
        ([*range(99), "oops"], "number"),
        (["DE", "NA", "FR"], "category"),
        (["01234", "12345"], "category"),
        (["1", "2", "A"], "category"),
        (["2024-03-01T10:00:00Z", "2024-03-02 11:00"], "timestamp"),
        ([None, "", nan], None),
    ],
)
def test_a_fields_kind_is_inferred_from_its_values(values, kind):
    assert infer_kind(values) == kind


def test_values_are_read_however_they_are_written():
    values = [1, "2.5", True, "false", None, "?", "NA", float("inf"), 1e308, 10**25]
    records = [{"x": value, "other": 0} for value in values]
    X, faults = schema_of(records).encode(Records([*records, {"other": 0}]))
    np.testing.assert_array_equal(X[:, 1], [1, 2.5, 1, 0, nan, nan, nan, nan, 1e30, 1e25, nan])
    assert not faults


def test_nested_objects_and_lists_are_flattened():
    record = {"id": 1, "card": {"age": 3, "a.b": 4}, "readings": [5, {"v": 6}]}
    schema = schema_of([record])
    assert schema.columns == ["card.a.b", "card.age", "readings.0", "readings.1.v"]
    for batch in (Records([record]), Columns({name: [value] for name, value in record.items()})):
        assert schema.encode(batch)[0].tolist() == [[4, 3, 5, 6]]


def test_the_label_and_the_id_may_be_nested_and_are_no_features():
    records = [{"meta": {"ref": r["id"], "y": r["label"]}, "x": r["x0"]} for r in stream(300)]
    engine = make_engine(id="meta.ref", label="meta.y")
    last = answer(engine, records)[-1]
    assert (last["id"], last["version"], engine.schema.columns) == ("r299", 1, ["x"])


def test_a_timestamp_becomes_its_hour_and_weekday():
    friday = ["2024-03-01T10:30:00+02:00", 1709289000, 1709289000_000, "1709289000"]
    records = [{"at": moment} for moment in friday]
    schema = schema_of(records, types={"at": "timestamp"})
    assert schema.columns == ["at:hour", "at:weekday"]
    assert schema.encode(Records(records))[0].tolist() == [[10.5, 4]] * 4


def test_a_category_is_the_same_as_a_number_and_as_text():
    records = [{"code": code} for code in (7, 7.0, "7", " 7 ", "07")]
    X = schema_of(records, types={"code": "category"}).encode(Records(records))[0].ravel()
    assert (X[0] == X).tolist() == [True, True, True, True, False]


def test_include_and_exclude_take_names_objects_and_stars():
    record = {"a": 1, "ab": 1, "card": {"x": 1, "y": 1}, "t_1": 1, "t_2": 1}
    schema = schema_of([record], include=["a", "card", "t_*"], exclude=["card.y", "t_2"])
    assert schema.columns == ["a", "card.x", "t_1"]


def test_the_log_shows_what_was_inferred_and_a_name_that_matches_nothing(caplog):
    caplog.set_level(logging.INFO, "imbframe")
    schema_of(stream(10), exclude=["color"])
    assert "Features of type number: x0, x1, x2" in caplog.text
    assert "Features of type category: colour" in caplog.text
    assert "names 'color', which the first records lack. Did you mean 'colour'?" in caplog.text


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("odd", "reason"), [(list(range(5000)), "more than 4,096 fields"), (nested(40), "32 levels")]
)
def test_a_record_past_a_limit_is_refused_alone_unless_that_part_is_excluded(odd, reason):
    records = [{"blob": odd} | r if n < 5 else r for n, r in enumerate(stream(300))]
    answers = answer(make_engine(), records)
    assert [reason in str(a) for a in answers] == [True] * 5 + [False] * 295
    assert answers[-1]["version"] == 1
    for rule in ({"exclude": ["blob"]}, {"include": ["x0", "x1", "x2", "colour"]}):
        assert answer(make_engine(features=rule), records) == answer(make_engine(), stream(300))


def test_the_first_records_can_be_saved_whatever_they_hold():
    engine = make_engine(store := {})
    answer(engine, [{"id": 10**30, "iccid": -(10**25), "note": "x" * 10**6}])
    engine.save()
    assert len(pack(store)) < 2000


def test_a_field_whose_type_was_a_guess_never_rejects_a_record():
    records = stream(4000)
    for n, record in enumerate(records):
        record["postcode"] = f"AB{n}" if n % 7 == 0 else 10_000 + n
        record |= {"app": "3.1" if n < 3000 else "3.1.1"} if n > 300 and n % 2 else {}
    engine = make_engine()
    assert all(isinstance(a, dict) for a in answer(engine, records, [200] * 20))
    assert (engine.schema.fields["postcode"], engine.schema.fields["app"]) == ("number", "number")
    assert engine.schema.unreadable == 572 + 500


def test_a_feature_of_the_saved_models_can_be_excluded():
    engine, probe = make_engine(store := {}), unlabelled(stream(20, seed=1))
    answer(engine, stream(1000))
    engine.save()
    found = answer(
        make_engine(store, features={"exclude": ["x0"]}), [r | {"x0": "junk"} for r in probe]
    )
    assert found == answer(engine, [r | {"x0": None} for r in probe])


@pytest.mark.parametrize("absent", [{}, {"tell": None}])
def test_a_field_that_comes_to_life_later_is_used_without_a_gap_in_the_answers(absent):
    records = [
        {
            "noise": n % 10,
            "label": r["label"],
            **({"tell": r["label"] + r["x0"] / 99} if n > 1000 else absent),
        }
        for n, r in enumerate(stream(6000))
    ]
    answers = answer(make_engine(), records)
    versions = [a["version"] for a in answers]
    assert None not in [a["prediction"] for a in answers[200:]]
    assert versions == sorted(versions)
    truth, said = [r["label"] for r in records[5000:]], [a["prediction"] for a in answers[5000:]]
    assert gmean(truth, said) > 0.98


def test_a_category_with_endless_values_takes_bounded_state():
    engine, sizes = make_engine(store := {}, parameters={"ecisd": {"max_leaves": 2}}), []
    for start in (0, 10_000):
        records = stream(10_000, start=start)
        answer(engine, [record | {"session": record["id"]} for record in records])
        engine.save()
        sizes.append(len(pack([store["engine"], store["model/ecisd"]])))
    assert sizes[1] < 1.05 * sizes[0]
    assert engine.models.champion.metrics.gmean(2) > 0.85


def test_only_values_far_beyond_the_rest_are_drawn_in():
    X = np.column_stack([[0, 0, 0, 1, 1, 1, 5, 1e9], [0, 0, 0, nan, 0, 0, 0, 3], [1e9] + [1] * 7])
    expected = X.copy()
    expected[7, 0] = 1 + 10 * 1
    np.testing.assert_array_equal(clip_outliers(X, np.array([False, False, True])), expected)


def test_shift_is_large_only_for_the_feature_that_moved():
    rng, shift = np.random.default_rng(0), ShiftMonitor()
    for _ in range(333):
        shift.add(rng.normal(size=(301, 2)))
    assert shift.distances().max() < 0.08
    shift.add(rng.normal(size=(5000, 2)) + np.array([0, 2]))
    # Two deviations apart is a distance of 0.68, less the 5% of the reference that has moved too.
    assert shift.distances() == pytest.approx([0, 0.65], abs=0.08)


_KEYS = st.sampled_from(["a", "b", "0", "a.b"])
_NESTED = st.recursive(
    st.none() | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(st.dictionaries(_KEYS, _NESTED), max_size=3), st.lists(_KEYS, min_size=1, max_size=3)
)
def test_a_nested_field_is_found_in_many_records_as_in_each_alone(records, path):
    name = ".".join(path)
    assert Records(records).values(name) == [_lookup(record, name) for record in records]
