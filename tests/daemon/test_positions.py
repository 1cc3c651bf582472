"""Retention, recreation and other tools' changes are told apart, and none is skipped in silence."""

import shutil
import signal

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from imbframe.io.kafka.offsets import committable
from imbframe.io.kafka.source import Position
from imbframe.io.state import StateFile
from tests.support.records import answer, make_engine, stream
from tests.support.servers import until

pytestmark = pytest.mark.long


def ids(*ranges):
    return [f"r{n}" for numbers in ranges for n in numbers]


def as_format_1(site):
    """Take the leader epochs and the topic ids out of the saved positions."""
    with StateFile(site.state) as state:
        saved = state["daemon"]
        state["daemon"] = saved | {"positions": [at[:5] for at in saved["positions"]]}
        state.commit()


def test_added_partitions_are_read_from_their_start(kafka, deploy):
    site = deploy(kafka)
    site.start()
    kafka.admin.create_partitions([NewPartitions(site.input, 2)])[site.input].result(30)
    until(lambda: len(kafka.producer.list_topics(site.input).topics[site.input].partitions) > 1)
    site.send(stream(10), partition=1)
    assert len(site.answers(10)) == 10


@pytest.mark.parametrize(
    ("refill", "has_ids"), [(0, True), (500, True), (0, False), (10, False), (500, False)]
)
def test_a_recreated_topic_is_noticed_however_full_it_is(kafka, deploy, refill, has_ids):
    site = deploy(kafka)
    site.run_through(stream(100), 100)
    if not has_ids:
        as_format_1(site)
    kafka.recreate(site.input)
    site.send(stream(refill, start=100))

    for _ in range(2):  # the failed start must not have adopted the new topic's id
        assert "recreated" in site.launch().failure()
    site.start(on_lost_offsets="skip").await_metric("lost_positions_total", 1)
    site.send(stream(1, start=100 + refill))
    assert site.ids(101 + refill) == ids(range(101 + refill))


def test_a_recreated_topic_is_noticed_with_a_marker_where_the_last_message_was(kafka, deploy):
    site = deploy(kafka)
    site.run_through(stream(100), 100)
    kafka.recreate(site.input)
    site.send(stream(99, start=100), producer := kafka.in_transaction())
    producer.commit_transaction(30)
    site.send(stream(50, start=199))
    assert f"The topic {site.input} was recreated: its id was" in site.launch().failure()


@pytest.mark.parametrize("role", ["all", "scorer"])
def test_a_topic_that_is_recreated_under_a_paused_daemon_is_answered_once(kafka, deploy, role):
    site = deploy(kafka, on_lost_offsets="skip", delivery="exactly-once")
    if role == "scorer":
        site.start(role="learner").stop()
    site.send(stream(100))
    daemon = site.start(process=True, role=role)
    site.answers(100)
    daemon.process.send_signal(signal.SIGSTOP)
    kafka.recreate(site.input)
    site.send(stream(300, start=100))
    daemon.process.send_signal(signal.SIGCONT)

    assert site.ids(400) == ids(range(400))
    assert daemon.metric("lost_positions_total") == 1
    assert "was recreated" in daemon.last_words


def test_a_state_of_format_1_goes_on_from_its_offsets_and_gains_the_topics_id(kafka, deploy):
    site, records = deploy(kafka, delivery="exactly-once"), stream(700)
    site.run_through(records[:300], 300)
    as_format_1(site)
    site.run_through(records[300:], 700)
    assert site.answers() == answer(make_engine(), records)
    with StateFile(site.state) as state:
        ((*_, leader_epoch, topic_id),) = state["daemon"]["positions"]
    assert (leader_epoch, len(topic_id)) == (0, 22)


def test_offsets_lost_to_retention_stop_the_daemon_unless_skipping_is_allowed(kafka, deploy):
    site = deploy(kafka)
    site.run_through(stream(5), 5)
    site.send(stream(7, start=5))
    kafka.delete_records(site.input, before=10)

    assert "now starts at offset 10, but 5 is due" in site.launch().failure()
    site.start(on_lost_offsets="skip")
    assert site.ids(7)[5:] == ["r10", "r11"]


def test_deleted_offsets_are_not_claimed_to_have_been_records(kafka, deploy):
    site = deploy(kafka)
    site.run_through(stream(5), 5)
    site.send(stream(10, start=5), producer := kafka.in_transaction())
    producer.abort_transaction(30)
    site.send(stream(1, start=5))
    kafka.delete_records(site.input, before=16)

    failure = site.launch().failure()
    assert "deleted 11 offsets that were not read" in failure
    assert "rather than aborted writes or transaction markers, cannot be known" in failure


@pytest.mark.parametrize("has_ids", [True, False])
def test_retention_of_only_what_was_read_is_no_fault(kafka, deploy, has_ids):
    site = deploy(kafka)
    site.run_through(stream(5), 5)
    if not has_ids:
        as_format_1(site)
    kafka.delete_records(site.input, before=5)
    site.run_through(stream(2, start=5), 7)
    assert len(site.answers()) == 7


def test_aborted_records_are_not_answered(kafka, deploy):
    site = deploy(kafka)
    site.send(stream(10, start=100), producer := kafka.in_transaction())
    producer.abort_transaction(30)
    site.run_through(stream(3), 3, kafka={"isolation.level": "read_committed"})
    assert site.ids() == ids(range(3))


def reset_offsets(kafka, site, offset):
    """As `kafka-consumer-groups --reset-offsets` does, which writes no metadata."""
    moved = ConsumerGroupTopicPartitions(site.name, [TopicPartition(site.input, 0, offset)])
    kafka.admin.alter_consumer_group_offsets([moved])[site.name].result(30)


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_lost_state_directory_is_noticed_and_can_be_relearned(kafka, deploy, is_reset):
    site, records = deploy(kafka), stream(1000)
    site.run_through(records[:700], 700)
    if is_reset:
        reset_offsets(kafka, site, 700)
    shutil.rmtree(site.state)

    assert 'on_lost_state = "relearn"' in site.launch().failure()
    site.run_through(records[700:], 1000, on_lost_state="relearn")
    assert site.answers() == answer(make_engine(), records)


def test_offsets_that_another_tool_has_moved_do_not_move_the_daemon(kafka, deploy, caplog):
    site = deploy(kafka)
    site.run_through(stream(10), 10)
    site.send(stream(10, start=10))
    reset_offsets(kafka, site, 20)
    site.start()
    assert site.ids(20) == ids(range(20))
    assert "use `imbframe state seek`" in caplog.text


@pytest.mark.parametrize(("start", "repeated"), [("earliest", range(15)), ("latest", range(0))])
def test_scorers_whose_offsets_have_expired_stop_unless_skipping_is_allowed(
    kafka, deploy, start, repeated
):
    site = deploy(kafka, start=start, role="scorer")
    site.start(role="learner").stop()
    scorer = site.start()
    site.send(stream(10))
    site.answers(10)
    scorer.stop()
    kafka.admin.delete_consumer_groups([site.name])[site.name].result(30)
    site.send(stream(5, start=10))

    assert f"The group {site.name} has no offsets" in site.launch().failure()
    assert site.start(on_lost_offsets="skip").metric("lost_positions_total") == 1
    site.send(stream(1, start=15))
    assert site.ids(11 + len(repeated)) == ids(range(10), repeated, [15])


def test_a_deleted_topics_offset_is_left_out_of_a_commit_only_if_it_has_not_moved():
    positions = {("kept", 0): Position(1), ("gone", 0): Position(5), ("gone", 1): Position(9)}
    committed = positions | {("gone", 1): Position(8)}
    assert list(committable(positions, committed, {"kept"})) == [("kept", 0), ("gone", 1)]
