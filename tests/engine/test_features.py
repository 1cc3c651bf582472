"""Which fields become features, and how their values are read."""

import logging
import tracemalloc
from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imbframe.engine.fields.batch import Columns, Records, _lookup
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.settings import EngineSettings
from imbframe.methods.preprocessing.outliers import clip_outliers
from imbframe.metrics import gmean
from imbframe.packing import pack
from imbframe.values.column_statistics import ColumnStatistics
from tests.support.records import answer, make_engine, stream, unlabelled


def schema_of(records, **features):
    schema = Schema(EngineSettings(features=features))
    SchemaMonitor(schema).infer(list(map(schema.rules.features, records)))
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
        (["12.50", "00", "7.25"], "number"),
        (["00", *map(str, range(5, 500))], "number"),
        (["02134", *map(str, range(10_000, 10_500))], "category"),
        (["1.234,5", "$12", "(3)"], "number"),
        (["13/01/2024 10:00", "2024-02-05 10:00:00 UTC", "Jan 2 2026"], "timestamp"),
        ([f"AB{n}" if n % 4 == 0 else n for n in range(200)], "category"),
    ],
)
def test_a_fields_kind_is_inferred_from_its_values(values, kind):
    one_by_one = ColumnStatistics()
    for value in values:
        one_by_one.add(value)
    assert ColumnStatistics.of(values).feature_kind() == one_by_one.feature_kind() == kind


def test_values_are_read_however_they_are_written():
    values = [1, "2.5", True, "false", None, "?", "NA", float("inf"), 1e308, 10**25]
    records = [{"x": value, "other": 0} for value in values]
    X, _, faults = schema_of(records).encode(Records([*records, {"other": 0}]))
    np.testing.assert_array_equal(X[:, 1], [1, 2.5, 1, 0, nan, nan, nan, nan, 1e30, 1e25, nan])
    assert not faults


def test_nested_objects_and_lists_are_flattened():
    record = {"id": 1, "card": {"age": 3, "a.b": 4}, "readings": [5, {"v": 6}]}
    schema = schema_of([record])
    assert schema.layout.names == ["card.a.b", "card.age", "readings.0", "readings.1.v"]
    for batch in (Records([record]), Columns({name: [value] for name, value in record.items()})):
        assert schema.encode(batch)[0].tolist() == [[4, 3, 5, 6]]


def test_the_label_and_the_id_may_be_nested_and_are_no_features():
    records = [{"meta": {"ref": r["id"], "y": r["label"]}, "x": r["x0"]} for r in stream(300)]
    engine = make_engine(id="meta.ref", label="meta.y")
    last = answer(engine, records)[-1]
    assert (last["id"], last["version"], engine.schema.layout.names) == ("r299", 1, ["x"])


def test_a_timestamp_becomes_its_hour_and_weekday():
    friday = ["2024-03-01T10:30:00+02:00", 1709289000, 1709289000_000, "1709289000"]
    records = [{"at": moment} for moment in friday]
    schema = schema_of(records, types={"at": "timestamp"})
    assert schema.layout.names == ["at:hour", "at:weekday", ""]  # the seconds are for builders
    assert schema.encode(Records(records))[0].tolist() == [
        [10.5, 4, 1709289000 - 7200],
        *[[10.5, 4, 1709289000]] * 3,
    ]


def test_a_category_is_the_same_as_a_number_and_as_text():
    records = [{"code": code} for code in (7, 7.0, "7", " 7 ", "07")]
    X = schema_of(records, types={"code": "category"}).encode(Records(records))[0].ravel()
    assert (X[0] == X).tolist() == [True, True, True, True, False]


def test_include_and_exclude_take_names_objects_and_stars():
    record = {"a": 1, "ab": 1, "card": {"x": 1, "y": 1}, "t_1": 1, "t_2": 1}
    schema = schema_of([record], include=["a", "card", "t_*"], exclude=["card.y", "t_2"])
    assert schema.layout.names == ["a", "card.x", "t_1"]


def test_the_log_shows_what_was_inferred_and_a_name_that_matches_nothing(caplog):
    caplog.set_level(logging.INFO, "imbframe")
    schema_of(stream(10), exclude=["color"])
    assert "Features of type number: x0, x1, x2" in caplog.text
    assert "Features of type category: colour" in caplog.text
    assert "name 'color', which the first records lack. Did you mean 'colour'?" in caplog.text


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
    assert len(pack(store)) < 5000


@pytest.mark.parametrize(
    ("values", "declared", "features"),
    [
        ([20240131, "20240204"], True, [[0, 2], [0, 6]]),
        ([20240131140500, 202402040030], True, [[14 + 5 / 60, 2], [0.5, 6]]),
        ([1709289000_000_000, 1709289000_000_000_000], True, [[10.5, 4]] * 2),
        ([19_999_999, 20_000_101], True, [[11 + 33 / 60, 3], [11 + 35 / 60, 3]]),  # in August 1970
        (["2024-02-05 10:00:00 UTC", "Mon, 05 Feb 2024 11:00 GMT"], False, [[10, 0], [11, 0]]),
        (["13/01/2024 10:00", "01/02/2024 3:30 PM"], False, [[10, 5], [15.5, 3]]),
        (["01/13/2024 10:00", "01/02/2024 3:30 PM"], False, [[10, 5], [15.5, 1]]),
        (["01/02/2024 10:00", "01/03/2024 11:00"], False, [[10, nan], [11, nan]]),
    ],
)
def test_a_timestamp_is_read_as_it_was_meant(values, declared, features):
    records = [{"at": value} for value in values]
    schema = schema_of(records, types={"at": "timestamp"} if declared else {})
    np.testing.assert_allclose(schema.encode(Records(records)).X[:, :2], features)


def test_categories_ignore_letter_case_and_ids_do_not():
    records = [{"shop": shop} for shop in ("grocery", "GROCERY", "Straße", "STRASSE")]
    X = schema_of(records).encode(Records(records)).X.ravel()
    assert X[0] == X[1] != X[2] == X[3]
    assert len(set(hash_ids(["a", "A"]).tolist())) == 2


def test_a_bad_value_is_missing_and_counted_and_rejects_only_a_record_with_no_other():
    engine = make_engine()
    answer(engine, stream(400))
    good = unlabelled(stream(1, seed=1))[0]
    odd = [good | {"x0": "abc", "colour": ["red"]}, {"x0": "abc"}, {"id": 1}]
    assert answer(engine, odd) == [
        *answer(engine, [good | {"x0": None, "colour": None}]),
        "x0: 'abc' is not a number",
        "it has no value for any feature",
    ]
    assert engine.schema.unreadable == {"x0": 2, "colour": 1}


def test_a_long_list_is_refused_without_being_read_to_its_end():
    class Counting(list):
        reads = 0

        def __iter__(self):
            for Counting.reads, value in enumerate(super().__iter__()):
                yield value

    for item in (0, None):
        (reason,) = answer(make_engine(), [{"x": 1, "wave": Counting([item] * 1_000_000)}])
        assert "more than 4,096 fields" in reason
        assert 4000 < Counting.reads < 20_000


@pytest.mark.parametrize("rows", [150, 3000])
def test_an_excluded_value_is_never_saved_nor_is_an_id(rows):
    engine = make_engine(store := {}, late=True, features={"exclude": ["pan", "card.number"]})
    secrets = {"pan": "PAN-4111", "card": {"number": "PAN-4222", "age": 1}, "id": "PAN-4333"}
    answer(engine, [record | secrets for record in stream(rows)])
    engine.save()
    assert b"card.age" in pack(store)
    assert b"PAN-" not in pack(store)


def test_a_row_counter_is_no_feature_until_its_values_recur():
    records = [r | {"row": n, "minute": n % 1440} for n, r in enumerate(stream(4000))]
    engine = make_engine()
    answer(engine, records[:1400])
    assert engine.schema.kinds.keys() == {"x0", "x1", "x2", "colour"}
    answer(engine, records[1400:])
    assert engine.schema.kinds.keys() == {"x0", "x1", "x2", "colour", "minute"}


@pytest.mark.parametrize(
    ("for_fraud", "for_others"), [("stolen", None), (None, 3.5), ("closed", "open"), (90, 0)]
)
def test_a_field_that_gives_the_label_away_is_named_in_a_warning(caplog, for_fraud, for_others):
    records = [r | {"case": for_fraud if r["label"] else for_others} for r in stream(2000)]
    answer(make_engine(chunk=1000), records)
    assert [m.partition(".")[0] for m in caplog.messages if "alone" in m] == [
        "case alone tells which rows are 1"
    ]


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
    assert engine.quality().gmean > 0.85


def test_only_values_far_beyond_the_rest_are_drawn_in():
    X = np.column_stack([[0, 0, 0, 1, 1, 1, 5, 1e9], [0, 0, 0, nan, 0, 0, 0, 3], [1e9] + [1] * 7])
    expected = X.copy()
    expected[7, 0] = 1 + 10 * 1
    np.testing.assert_array_equal(clip_outliers(X, np.array([False, False, True])), expected)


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


def test_first_records_with_keys_of_their_own_are_saved_in_little_memory():
    engine = make_engine({}, chunk=1000)
    answer(engine, [{"id": n, **{f"key-{n}-{j}": 1.5 for j in range(10)}} for n in range(900)])
    tracemalloc.start()
    engine.save()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # as columns, the 9,000 keys would take 65 MB
