"""JSON, and Confluent's framings against a registry on a local port."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from imbframe.io.json_codec import JsonCodec
from imbframe.io.schema_registry import avro_codec, json_schema_codec
from imbframe.plugin import CodecUnavailable
from tests.support.brokers import until
from tests.support.registry import avro_body, framed, schema_registry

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
GUID = UUID(int=7)
PAGES = {
    "/schemas/ids/1": {"schema": json.dumps(AVRO)},
    "/schemas/ids/2": {"schemaType": "JSON", "schema": '{"required": ["amount"]}'},
    "/schemas/ids/3": {
        "schema": json.dumps(ORDER),
        "references": [{"name": "Payment", "subject": "payment", "version": 4}],
    },
    "/subjects/payment/versions/4": {"subject": "payment", "id": 1, "schema": json.dumps(AVRO)},
    f"/schemas/guids/{GUID}": {"schema": json.dumps(AVRO)},
}
PAYMENT = {
    "id": "a",
    "amount": Decimal("12.50"),
    "at": datetime(2024, 3, 1, tzinfo=UTC),
    "label": None,
}


def avro(record, schema_id=1):
    return framed(schema_id, avro_body(AVRO, record))


@pytest.fixture
def registry():
    with schema_registry(PAGES) as server:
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


def test_avro_gives_the_values_that_json_would(registry):
    expected = {"id": "a", "amount": 12.5, "at": "2024-03-01T00:00:00Z", "label": None}
    codec = avro_codec(registry.url)
    assert codec.decode(avro(PAYMENT)) == expected
    assert codec.decode(b"\1" + GUID.bytes + avro_body(AVRO, PAYMENT)) == expected
    assert codec.decode(avro(PAYMENT, schema_id=3)) == {"payment": expected}
    assert codec.decode_columns([avro(PAYMENT)] * 2) == {k: [v, v] for k, v in expected.items()}


def test_framed_json_needs_no_registry():
    assert json_schema_codec().decode(framed(2, b'{"other": 3}')) == {"other": 3}
    with pytest.raises(ValueError, match="not in the Schema Registry's framing"):
        json_schema_codec().decode(b'{"other": 3}')


def test_json_schema_is_enforced_if_a_registry_is_named(registry):
    codec = json_schema_codec(registry.url)
    assert codec.decode(framed(2, b'{"amount": 3}')) == {"amount": 3}
    with pytest.raises(ValueError, match="'amount' is a required property"):
        codec.decode(framed(2, b'{"other": 3}'))


def test_any_bytes_are_a_record_or_the_messages_fault(registry):
    codec = avro_codec(registry.url)

    @given(
        st.sampled_from([b"", framed(1, b""), framed(2, b""), framed(9, b"")]),
        st.binary(max_size=30),
    )
    def check(head, body):
        try:
            assert codec.decode(head + body).keys() == PAYMENT.keys()
        except ValueError as error:
            assert re.search("does not match its schema|framing", str(error))  # noqa: PT017

    check()


@pytest.mark.parametrize("outage", [(503, "{}"), (401, "no"), (404, "<html>"), (200, "<html>")])
def test_no_failure_of_the_registry_is_blamed_on_a_message(registry, outage):
    registry.outage = outage
    with pytest.raises(CodecUnavailable):
        avro_codec(registry.url).decode(avro(PAYMENT))


def test_the_daemon_waits_out_the_registry_and_dead_letters_only_bad_messages(
    registry, kafka, deploy
):
    site = deploy(kafka, codec="avro", parameters={"avro": {"url": registry.url}})
    daemon = site.start()
    registry.outage = 500, "{}"
    site.send([avro(PAYMENT), avro(PAYMENT, schema_id=77), avro(PAYMENT | {"id": "b"})])
    until(lambda: "Schema Registry is failing" in daemon.get("/readyz")[1])
    registry.outage = None

    assert [a["id"] for a in site.answers(2)] == ["a", "b"]
    assert [m.value() for m in kafka.read(site.dead_letters, 1)] == [avro(PAYMENT, schema_id=77)]
