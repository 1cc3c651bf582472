"""The topics that the daemon creates, and those whose limits refuse some of its messages."""

import numpy as np
import pytest
from confluent_kafka import KafkaError, Message
from hypothesis import given
from hypothesis import strategies as st

from imbframe.io.kafka.dead_letters import dead_letter
from imbframe.io.kafka.limits import DeliveryFailure, ProducerLimits, TopicLimits
from imbframe.io.kafka.snapshots import SnapshotCodec
from tests.support.acls import least_privileged
from tests.support.records import stream
from tests.support.servers import until

pytestmark = pytest.mark.long

NEITHER = {"out": False, "dead": False}


def noise(size):
    """Bytes that do not compress."""
    return np.random.default_rng(size).bytes(size)


def test_the_output_gets_as_many_partitions_as_the_input(kafka, deploy):
    site = deploy(kafka, partitions=6, create=NEITHER)
    site.start()
    assert len(kafka.partitions(site.output)) == 6


def test_the_output_is_not_created_before_the_input_says_how_many_partitions(kafka, deploy, caplog):
    site = deploy(kafka, create=NEITHER, start="latest")
    daemon = site.launch(input=[site.input + "s"])
    assert daemon.await_unready("topic") == f"Waiting for the topic {site.input}s"
    assert f"does not exist. Did you mean '{site.input}'?" in caplog.text

    kafka.create(site.input + "s", 3)
    kafka.send(site.input + "s", stream(5))
    assert len(site.answers(5)) == 5
    assert len(kafka.partitions(site.output)) == 3
    daemon.await_ready()


def test_topics_are_created_with_the_settings_given(kafka, deploy):
    topics = {"partitions": 2, "replication_factor": 1, "output": {"retention": {"ms": 60_000}}}
    topics |= {"dead_letters": {"cleanup.policy": "compact"}, "snapshots": {"segment_ms": 90_000}}
    site = deploy(kafka, create=NEITHER, topics=topics)
    site.start().stop()
    site.start(role="learner")
    assert len(kafka.partitions(site.output)) == 2
    assert kafka.topic_config(site.output)["retention.ms"] == "60000"
    assert kafka.topic_config(site.dead_letters)["cleanup.policy"] == "compact"
    config = kafka.topic_config(site.snapshots)
    assert (config["cleanup.policy"], config["segment.ms"]) == ("compact", "90000")


def test_a_topic_setting_that_kafka_refuses_is_named(kafka, deploy):
    site = deploy(kafka, create=NEITHER, topics={"output": {"retention.sm": 1}})
    failure = site.launch().failure()
    assert f"Creating the topic {site.output} failed" in failure
    assert "retention.sm" in failure


def test_a_daemon_that_may_create_no_topic_waits_for_it(kafka, deploy):
    site = deploy(kafka, create={"out": False}, topics={"create": False})
    daemon = site.launch()
    assert f"'{site.output}' does not exist, and topics.create" in daemon.await_unready("topic")
    assert not kafka.partitions(site.output)
    kafka.create(site.output)
    daemon.await_ready()


@pytest.fixture(params=["known", "learned", "learned in transactions"])
def limited(request, own_kafka, deploy):
    """Makes a deployment whose daemon reads its topics' limits, or must learn them by refusals."""

    def make(**create):
        site = deploy(own_kafka, create=create)
        site.repeats = request.param == "learned"
        if "transactions" in request.param:
            site.settings["delivery"] = "exactly-once"
        if request.param != "known":
            site.settings |= least_privileged(own_kafka, site)
        return site

    return make


def letters(site, count):
    """The dead letters by their records' offsets, once there are so many."""

    def complete():
        found = site.broker.read(site.dead_letters)
        by_offset = {int(dict(m.headers())["imbframe.offset"]): m for m in found}
        assert site.repeats or len(found) == len(by_offset)
        return len(by_offset) >= count and by_offset

    return until(complete)


def assert_answered(site, count):
    assert len(site.last_answers(count)) == count
    assert site.repeats or len(site.answers()) == count


def test_batches_are_kept_under_a_topics_limit(limited):
    site = limited(out={"max_message_bytes": 10_000}, dead={"max_message_bytes": 200_000})
    site.send([*(junk := [noise(50_000 + n) for n in range(12)]), *stream(3000)])
    site.start()
    assert_answered(site, 3000)
    assert [letter.value() for _, letter in sorted(letters(site, 12).items())] == junk


def test_a_dead_letter_over_its_topics_limit_is_cut(limited):
    site = limited(dead={"max_message_bytes": 200_000})
    site.send([*stream(10), noise(400_000)])
    site.send([b"small"], key=b"k", headers={"baggage": noise(300_000)})
    site.send([noise(150_000), *stream(10, start=10)])
    site.start()
    assert_answered(site, 20)
    found = letters(site, 3)
    assert dict(found[10].headers())["imbframe.truncated"] == b"400000"
    assert found[10].value() == noise(400_000)[:100_000]
    assert (found[11].key(), found[11].value()) == (b"k", b"small")
    assert found[12].value() == noise(150_000)


def test_an_answer_over_the_outputs_limit_becomes_a_dead_letter(limited):
    site = limited(out={"max_message_bytes": 20_000})
    site.send(stream(10))
    site.send(stream(1, start=100), key=noise(50_000))
    site.send(stream(10, start=10))
    site.start()
    assert_answered(site, 20)
    assert site.output.encode() in dict(letters(site, 1)[10].headers())["imbframe.reason"]


def test_a_compacted_topic_gets_a_key_for_a_record_that_has_none(limited):
    site = limited(out={"cleanup_policy": "compact"}, dead={"cleanup_policy": "compact"})
    site.send(stream(10))
    site.send([*stream(1, start=10), b"junk"], key=None)
    site.send(stream(9, start=11))
    site.start()
    assert_answered(site, 20)
    keys = {message.key().decode() for message in site.broker.read(site.output)}
    assert keys == {f"r{n}" for n in range(20) if n != 10} | {f"{site.input}:0:10"}
    assert letters(site, 1)[11].key() == f"{site.input}:0:11".encode()


def test_an_ordinary_topic_gets_no_key_for_a_record_that_has_none(kafka, deploy):
    site = deploy(kafka)
    site.send(stream(1), key=None)
    site.start()
    assert kafka.read(site.output, 1)[0].key() is None


def test_snapshots_are_cut_into_parts_that_fit_their_topic(own_kafka, deploy):
    site = deploy(own_kafka, checkpoint_interval=0.1)
    own_kafka.create(site.snapshots, cleanup_policy="compact", max_message_bytes=3000)
    site.send(stream(200))
    site.start(**least_privileged(own_kafka, site, "learner"))
    site.start(role="scorer").await_metric("model_version", 1)


_BYTES = st.none() | st.integers(0, 3000).map(bytes)


@given(_BYTES, _BYTES, _BYTES, st.text(max_size=1500), st.integers(250, 6000), st.booleans())
def test_any_dead_letter_fits_and_says_where_it_came_from(value, key, header, why, most, needs_key):
    message = Message("payments", 3, 12345, key, value, [("own", header)])
    letter = dead_letter(message, why, "letters", TopicLimits(most, most, needs_key))
    headers = dict(letter.headers)
    assert letter.size <= most
    assert (headers["imbframe.partition"], headers["imbframe.offset"]) == (b"3", b"12345")
    assert why.startswith(headers["imbframe.reason"].decode())
    assert letter.key is not None or not needs_key
    if "imbframe.truncated" in headers:
        assert (value or b"").startswith(letter.value)
    else:
        assert (letter.value, headers["own"]) == (value, header)


@given(st.lists(st.integers(1, 100_000), min_size=1, max_size=30), st.integers(1, 100_000))
def test_refusals_lead_to_limits_that_the_broker_accepts_and_that_spare_what_fits(sizes, most):
    limits, too_large = TopicLimits(10**6, 10**6), KafkaError(KafkaError.MSG_SIZE_TOO_LARGE)

    def refused_batch():
        batches = [[]]
        for size in (size for size in sizes if size <= limits.message_bytes):
            if batches[-1] and sum(batches[-1]) + size > limits.batch_bytes:
                batches.append([])
            batches[-1].append(size)
        return next((batch for batch in batches if sum(batch) > most), None)

    for _ in range(len(sizes) + 12):
        if batch := refused_batch():
            assert limits.tighten([DeliveryFailure("t", too_large, size, True) for size in batch])
    assert refused_batch() is None
    assert limits.message_bytes >= int(0.9 * most)


def test_max_in_flight_follows_a_slow_broker_down_and_grows_slowly_under_a_quota():
    limits = ProducerLimits({})
    limits.adapt_max_in_flight(10, 60.0)  # an outage at a low load
    assert limits.max_in_flight == 12_000
    limits.adapt_max_in_flight(10_000, 20.0)
    assert limits.max_in_flight == 2500
    limits.adapt_max_in_flight(2500, 3.0)  # a distant cluster
    assert limits.max_in_flight == 5000
    limits.note_throttle(3.0)
    limits.adapt_max_in_flight(5000, 0.1)
    assert limits.max_in_flight == 5500
    limits.adapt_max_in_flight(2000, 4.0)
    assert limits.max_in_flight == 500


@pytest.mark.parametrize("smaller", [990, 400])
def test_a_snapshot_that_is_sent_again_in_smaller_parts_is_put_together(smaller):
    snapshots, state = SnapshotCodec("", "name", ""), {"x": np.random.default_rng(0).random(300)}
    parts = [*list(snapshots.split(state, 1000))[1:], *snapshots.split(state, smaller)]
    *unfinished, body = (snapshots.assemble(Message(value=part)) for part in parts)
    assert not any(unfinished)
    assert SnapshotCodec.open(body)["x"].tolist() == state["x"].tolist()
