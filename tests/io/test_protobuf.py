"""Protobuf in Confluent's framing, with its schemas in a real registry."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imbframe.io.protobuf import protobuf_reader
from imbframe.io.schema_registry import protobuf_codec
from tests.support.registry import framed

CARD = 'syntax = "proto3"; package cards; message Card { string country = 1; }'
PAYMENT = """
syntax = "proto3";
package shop;
import "cards/card.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Payment {
  enum Channel { SHOP = 0; WEB = 1; }
  message Refund { sint32 cents = 1; }
  int64 id = 1;
  double amount = 2;
  optional int32 label = 3;
  Channel channel = 4;
  cards.Card card = 5;
  google.protobuf.Timestamp at = 6;
  google.protobuf.Int32Value age = 7;
  repeated int32 tries = 8;
  map<string, int32> counts = 9;
}
message Heartbeat { bool alive = 1; }
"""
# Each field's tag and value, by Protobuf's encoding rules.
BODY = (
    b"\x08\x81\x80\x80\x80\x80\x80\x80\x10"
    + (b"\x11" + struct.pack("<d", 12.5))
    + b"\x18\x00\x20\x01\x2a\x04\x0a\x02DE\x32\x02\x08\x3c\x3a\x00\x42\x02\x01\x02"
    + b"\x4a\x05\x0a\x01a\x10\x07"
)
RECORD = {"id": 2**53 + 1, "amount": 12.5, "label": 0, "channel": "WEB", "card": {"country": "DE"}}
RECORD |= {"at": "1970-01-01T00:01:00Z", "age": 0, "tries": [1, 2], "counts": {"a": 7}}


@pytest.fixture(scope="module")
def frame(registry):
    references = {"cards/card.proto": registry.register(CARD, "PROTOBUF")[1]}
    schema_id, _ = registry.register(PAYMENT, "PROTOBUF", references)
    return lambda body: framed(schema_id, body)


@pytest.fixture(scope="module")
def codec(registry):
    return protobuf_codec(registry.url)


def test_a_message_gives_the_values_that_json_would(codec, frame):
    assert codec.decode(frame(b"\0" + BODY)) == RECORD


def test_an_unset_field_is_null_if_it_has_presence_and_else_has_its_default(codec, frame):
    defaults = {"id": 0, "amount": 0, "channel": "SHOP", "tries": [], "counts": {}}
    assert codec.decode(frame(b"\0")) == dict.fromkeys(RECORD) | defaults


def test_the_message_indexes_choose_among_a_files_types(codec, frame):
    assert codec.decode(frame(b"\2\2" + b"\x08\x01")) == {"alive": True}
    assert codec.decode(frame(b"\4\0\0" + b"\x08\x03")) == {"cents": -2}


def test_confluents_and_googles_own_types_need_no_reference():
    schema = """syntax = "proto3";
        import "confluent/type/decimal.proto"; import "google/type/date.proto";
        message M { confluent.type.Decimal amount = 1; google.type.Date day = 2; }"""
    body = b"\0" + b"\x0a\x06\x0a\x02\x04\xe2\x18\x02" + b"\x12\x07\x08\xe8\x0f\x10\x03\x18\x01"
    assert protobuf_reader(schema, {})(body) == b'{"amount":12.5,"day":"2024-03-01"}'


@pytest.mark.parametrize(
    ("schema", "referenced", "cause"),
    [("message {", {}, "Expected"), (CARD, {"../../x.proto": ""}, "no relative path")],
)
def test_a_schema_that_cannot_be_compiled_is_refused_with_the_cause(schema, referenced, cause):
    with pytest.raises(ValueError, match=cause):
        protobuf_reader(schema, referenced)


def test_any_bytes_are_a_record_or_the_messages_fault(codec, frame):
    @given(st.binary(max_size=20))
    def check(body):
        try:
            assert isinstance(codec.decode(frame(body)), dict)
        except ValueError as error:
            assert "schema" in str(error).lower()  # noqa: PT017

    check()


def test_the_daemon_answers_protobuf_records(registry, frame, kafka, deploy):
    site = deploy(kafka, codec="protobuf", parameters={"protobuf": {"url": registry.url}})
    site.start()
    site.send([frame(b"\x7e"), frame(b"\0" + BODY)])
    assert site.ids(1) == [RECORD["id"]]
    assert len(kafka.read(site.dead_letters, 1)) == 1
