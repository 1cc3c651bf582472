"""Messages of Kafka Connect's own JSON converter, and Debezium's change events in them."""

import json
import subprocess

import pytest
from confluent_kafka import Message

from imbframe.cli.source import FileSource
from imbframe.daemon.decoder import decode
from imbframe.engine.settings import EngineSettings
from imbframe.io.json_codec import JsonCodec
from imbframe.io.tables import open_table
from tests.support.servers import POM, QUICK_START, java, kafka_jars
from tests.support.tools import tool

PAYMENT = {
    "id": 9007199254740993,
    "amount": -1234.56,
    "fees": [0.128],
    "rates": {"usd": 1.1},
    "card": {"limit": 5000},
    "at": "2024-03-01T10:30:00+00:00",
    "day": "2024-03-01",
    "booked": "2024-03-01T10:30:00.000001",
    "tax": 1.9,
    "extra": {"tries": 2},
    "note": None,
    "label": True,
}


@pytest.fixture(scope="module")
def written():
    tool("javac")
    source = POM.with_name("ConnectMessages.java")
    lines = subprocess.check_output([java(), *QUICK_START, "-cp", kafka_jars() / "*", source])
    pairs = (line.partition(b" ") for line in lines.splitlines())
    return {name.decode(): value or None for name, _, value in pairs}


def decoded(values, **settings):
    return decode(JsonCodec(), [Message(value=v) for v in values], EngineSettings(**settings))


@pytest.mark.parametrize("name", ["record", "numeric", "r", "c", "u"])
def test_a_message_is_read_as_the_record_that_it_stands_for(written, name):
    assert decoded([written[name]]).records.records() == [PAYMENT]


def test_without_a_schema_the_values_stay_as_they_were_written(written):
    bare, schemaless = decoded([written["c-bare"], written["schemaless"]]).records.records()
    assert (bare["amount"], bare["at"], schemaless) == (-1234.56, 1709289000000, {"id": 1})


def test_deletions_and_tombstones_are_neither_records_nor_faults(written):
    names = ["null", "tombstone", "d", "record", "d-bare", "t"]
    rewritten = json.dumps({"id": 1, "amount": 2, "__deleted": "true"}).encode()
    found = decoded([*map(written.get, names), rewritten, b'{"id": 2}', b"junk"])
    assert (found.indices.tolist(), list(found.faults)) == ([3, 7], [8])
    assert list(found.records.values("id")) == [PAYMENT["id"], 2]


def test_a_payload_that_does_not_match_its_schema_is_that_messages_fault(written):
    message = json.loads(written["record"])
    message["payload"]["amount"] = "not base64"
    found = decoded([json.dumps(message).encode(), written["record"]])
    assert "does not match its schema" in found.faults[0]
    assert found.indices.tolist() == [1]


@pytest.mark.parametrize(
    ("name", "label"),
    [("record", "payload.label"), ("c", "payload.after.label"), ("c", "after.label")],
)
def test_an_envelope_in_which_the_label_is_named_stays_on(written, name, label):
    assert list(decoded([written[name]], label=label).records.values(label)) == [True]


@pytest.mark.parametrize(
    "record",
    [
        {"id": 1, "payload": {"bytes": 3}},
        {"schema": "v2", "payload": {"bytes": 3}},
        {"op": "c", "source": "web", "after": {"a": 1}},
        {"label": 1, "op": "d", "source": {"ip": 1}},
    ],
)
def test_a_record_that_only_resembles_an_envelope_is_left_as_it_is(record):
    assert decoded([json.dumps(record).encode()]).records.records() == [{"id": None} | record]


def test_a_dump_of_a_topic_is_read_as_the_topic_is(written, tmp_path):
    (path := tmp_path / "dump.jsonl").write_bytes(b"\n".join(map(written.get, "cdu")))
    with open_table(path) as table:
        source = FileSource(table, EngineSettings())
        assert (source.label_column(), source.first.records()) == ("label", [PAYMENT] * 2)


def test_the_daemon_answers_change_events_and_counts_deletions(written, kafka, deploy):
    site = deploy(kafka)
    daemon = site.start()
    site.send([written[name] for name in ("c", "d", "tombstone", "u")] + [b"junk"])
    assert site.ids(2) == [PAYMENT["id"]] * 2
    assert [message.value() for message in kafka.read(site.dead_letters, 1)] == [b"junk"]
    assert daemon.metric("deletions_total") == 2
