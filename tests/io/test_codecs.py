"""JSON, and Confluent's framings against a registry on a local port."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest
from confluent_kafka import Message
from hypothesis import given
from hypothesis import strategies as st

from imbframe.daemon.decoder import decode
from imbframe.engine.settings import EngineSettings
from imbframe.io.avro import avro_reader
from imbframe.io.json_codec import JsonCodec
from imbframe.io.json_schema import json_schema_reader
from imbframe.io.schema_registry import avro_codec, json_schema_codec
from imbframe.plugin import CodecUnavailable
from tests.support.registry import JSON_SCHEMA, avro_body, framed, proxy_to

AVRO = {
    "type": "record",
    "name": "Payment",
    "fields": [
        {"name": "id", "type": "string"},
        {
            "name": "amount",
            "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        },
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "label", "type": ["null", "int"]},
    ],
}
ORDER = {"type": "record", "name": "Order", "fields": [{"name": "payment", "type": "Payment"}]}
LAST = "9999-12-31T23:59:59.999999"
PAYMENT = {
    "id": "a",
    "amount": Decimal("12.50"),
    "at": datetime(2024, 3, 1, tzinfo=UTC),
    "label": None,
}


def record_of(name, /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


@pytest.fixture(scope="module")
def avro(registry):
    """Frames a payment."""
    schema_id, _ = registry.register(AVRO)
    return lambda record: framed(schema_id, avro_body(AVRO, record))


@pytest.fixture
def proxy(registry):
    with proxy_to(registry) as server:
        yield server


def test_pythons_nan_and_infinity_are_missing_values():
    assert JsonCodec().decode(b'{"a": NaN, "b": -Infinity, "c": 1e999, "d": 1}') == {
        "a": None,
        "b": None,
        "c": None,
        "d": 1,
    }


@pytest.mark.parametrize(
    "payload", [b"", b"3", b'{"a": "\\ud800"}', b'{"a": "\xff"}', b'{"a":1}{"a":2}']
)
def test_what_is_not_one_json_object_is_refused(payload):
    with pytest.raises(ValueError, match="not a JSON object"):
        JsonCodec().decode(payload)


_RECORDS = st.dictionaries(
    st.sampled_from(["id", "a", "é.b", "c"]), st.integers() | st.lists(st.none())
)


@given(st.lists(st.lists(_RECORDS, min_size=1, max_size=4), max_size=4))
def test_columns_hold_what_the_records_do_as_fields_come_and_go(batches):
    codec = JsonCodec()
    for records in batches:
        columns = codec.decode_columns([json.dumps(record).encode() for record in records])
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        assert [{k: v for k, v in row.items() if v is not None} for row in rows] == records


def test_numeric_fields_come_as_arrays_unless_a_value_is_no_number():
    codec, numeric = JsonCodec(), frozenset({"a", "absent"})
    payloads = [b'{"id": 9007199254740993, "a": 1}', b'{"a": null}', b'{"a": 2.5}'] * 400
    columns = codec.decode_columns(payloads, numeric)
    np.testing.assert_array_equal(columns["a"], [1, np.nan, 2.5] * 400)
    assert columns["id"] == [9007199254740993, None, None] * 400
    assert codec.decode_columns([*payloads, b'{"a": "x"}'], numeric)["a"][-3:] == [None, 2.5, "x"]


def test_avro_gives_the_values_that_json_would(registry, avro):
    expected = {"id": "a", "amount": 12.5, "at": "2024-03-01T00:00:00Z", "label": None}
    codec = avro_codec(registry.url)
    assert codec.decode(avro(PAYMENT)) == expected
    assert codec.decode_columns([avro(PAYMENT)] * 2) == {k: [v, v] for k, v in expected.items()}
    order, _ = registry.register(ORDER, references={"Payment": registry.register(AVRO)[1]})
    assert codec.decode(framed(order, avro_body(AVRO, PAYMENT))) == {"payment": expected}


def test_a_union_of_referenced_records_gives_the_branch_that_was_written(registry):
    money = record_of("Money", cents="long") | {"namespace": "shop"}
    inner = {"shop.Money": registry.register(money)[1]}
    events = {
        f"shop.{name}": registry.register(record_of(f"shop.{name}", **fields), references=inner)[1]
        for name, fields in {"Sale": {"paid": "Money"}, "Refund": {"back": "shop.Money"}}.items()
    }
    union, _ = registry.register(list(events), references=events)
    codec, seven = avro_codec(registry.url), avro_body("long", 7)
    assert codec.decode(framed(union, b"\0" + seven)) == {"paid": {"cents": 7}}
    assert codec.decode(framed(union, b"\2" + seven)) == {"back": {"cents": 7}}


@pytest.mark.parametrize(
    ("logical", "written", "read"),
    [
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**63 - 1, LAST + "Z"),
        ({"type": "long", "logicalType": "timestamp-micros"}, -(2**63), "0001-01-01T00:00:00Z"),
        ({"type": "long", "logicalType": "local-timestamp-millis"}, 2**63 - 1, LAST),
        ({"type": "int", "logicalType": "date"}, 2**31 - 1, "9999-12-31"),
        ({"type": "string", "logicalType": "uuid"}, "no uuid", "no uuid"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 5}, b"\5", "BQ=="),
    ],
)
def test_a_value_that_java_reads_is_read(logical, written, read):
    day = {"type": "int", "logicalType": "date"}
    to_json = avro_reader(json.dumps(record_of("R", odd=logical, day=day)), [])
    body = avro_body(logical["type"], written) + avro_body("int", 365)
    assert json.loads(to_json(body)) == {"odd": read, "day": "1971-01-01"}


def test_a_default_that_does_not_fit_its_type_is_ignored_and_a_record_may_hold_itself():
    schema = record_of("Node", name="string", next=["null", "Node"])
    schema["fields"][0]["default"] = None
    to_json = avro_reader(json.dumps(schema), [])
    assert json.loads(to_json(b"\2a\2\2b\0")) == {"name": "a", "next": {"name": "b", "next": None}}


def test_a_schema_id_may_be_in_a_header_as_a_number_or_a_guid(proxy, avro):
    prefix, body, guid = avro(PAYMENT)[:5], avro(PAYMENT)[5:], UUID(int=7)
    proxy.rewrites[f"/schemas/guids/{guid}"] = f"/schemas/ids/{int.from_bytes(prefix)}"
    messages = [
        Message(value=prefix + body, headers=[("trace", b"1")]),
        Message(value=b"\1" + guid.bytes + body),
        Message(value=body, headers=[("__value_schema_id", prefix)]),
        Message(value=body, headers=[("__value_schema_id", b"\1" + guid.bytes)]),
    ]
    records, _, _, faults, _ = decode(avro_codec(proxy.url), messages, EngineSettings())
    assert (list(records.values("amount")), faults) == ([12.5] * 4, {})


def test_framed_json_needs_no_registry():
    assert json_schema_codec().decode(framed(2, b'{"other": 3}')) == {"other": 3}
    with pytest.raises(ValueError, match="not in the Schema Registry's framing"):
        json_schema_codec().decode(b'{"other": 3}')


def test_json_schema_is_enforced_if_a_registry_is_named(registry):
    codec = json_schema_codec(registry.url)
    schema_id, _ = registry.register(JSON_SCHEMA | {"required": ["amount"]}, "JSON")
    assert codec.decode(framed(schema_id, b'{"amount": 3}')) == {"amount": 3}
    with pytest.raises(ValueError, match='"amount" is a required property'):
        codec.decode(framed(schema_id, b'{"other": 3}'))


@pytest.mark.parametrize("identity", [{}, {"$id": "https://schemas.example/v1/payment.json"}])
def test_json_schema_follows_its_references_in_the_registry(identity):
    schema = JSON_SCHEMA | identity | {"properties": {"amount": {"$ref": "money.json"}}}
    read = json_schema_reader(json.dumps(schema), {"money.json": '{"minimum": 0}'})
    assert read(b'{"amount": 3}') == b'{"amount": 3}'
    with pytest.raises(ValueError, match="-3 is less than the minimum"):
        read(b'{"amount": -3}')


def test_json_schema_fetches_nothing_from_elsewhere(tmp_path):
    (other := tmp_path / "money.json").write_text("{}")
    with pytest.raises(ValueError, match="not among the schema's references"):
        json_schema_reader(json.dumps({"$ref": other.as_uri()}), {})


def test_json_schema_formats_are_annotations():
    read = json_schema_reader(
        json.dumps(JSON_SCHEMA | {"properties": {"at": {"format": "date"}}}), {}
    )
    assert read(b'{"at": "4 May 2026"}')


def test_any_bytes_are_a_record_or_the_messages_fault(registry, avro):
    codec = avro_codec(registry.url)
    ids = [framed(number, b"") for number in (0, 999_999, 2**31, 2**32 - 1)]

    @given(st.sampled_from([b"", avro(PAYMENT)[:5], b"\1" * 17, *ids]), st.binary(max_size=30))
    def check(head, body):
        try:
            assert codec.decode(head + body).keys() == PAYMENT.keys()
        except ValueError as error:
            assert re.search("does not match its schema|framing", str(error))  # noqa: PT017

    check()


@pytest.mark.parametrize(
    "outage", [(503, b"{}"), (401, b"no"), (404, b"<html>"), (404, b"{}"), (200, b"<html>")]
)
def test_no_failure_of_the_registry_is_blamed_on_a_message(proxy, avro, outage):
    proxy.outage = outage
    with pytest.raises(CodecUnavailable):
        avro_codec(proxy.url).decode(avro(PAYMENT))


def test_a_wrong_path_in_the_registrys_url_is_not_blamed_on_a_message(registry, avro):
    with pytest.raises(CodecUnavailable):
        avro_codec(registry.url + "/wrong").decode(avro(PAYMENT))


def test_the_daemon_waits_out_the_registry_and_dead_letters_only_bad_messages(
    proxy, avro, kafka, deploy
):
    site = deploy(kafka, codec="avro", parameters={"avro": {"url": proxy.url}})
    daemon, junk = site.start(), [framed(999_999, b"\0"), bytes.fromhex("00ffffffff00")]
    proxy.outage = 500, b"{}"
    site.send([avro(PAYMENT), *junk, avro(PAYMENT | {"id": "b"})])
    assert "Schema Registry is failing" in daemon.await_unready("codec")
    proxy.outage = None

    assert site.ids(2) == ["a", "b"]
    assert [m.value() for m in kafka.read(site.dead_letters, 2)] == junk
