"""Each fault is ridden out or ends in a clear message, and none loses data quietly."""

import resource
import shutil
import time

import pytest
from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import NewPartitions

from imbframe.daemon import vitals
from imbframe.io.kafka.sink import Sink
from imbframe.io.state import StateFile
from tests.support.brokers import until
from tests.support.crashes import kill_repeatedly
from tests.support.records import answer, make_engine, stream


def last_answers(site, count):
    def complete():
        latest = {a["id"]: a for a in site.answers()}
        return len(latest) >= count and list(latest.values())

    return until(complete)


def run_through(site, records, total, **settings):
    site.send(records)
    daemon = site.start(**settings)
    site.answers(total)
    daemon.stop()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ecisd", "blend"])
@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_kills_at_random_moments_lose_nothing(full_kafka, deploy, model, delivery):
    site = deploy(full_kafka, model=[model], delivery=delivery)
    found = kill_repeatedly(site, kills=3, seed=1)
    assert (found.unanswered, found.wrong, found.learned, found.same_model) == (0, 0, 6000, True)
    assert found.repeated == 0 or delivery == "at-least-once"


def test_answers_committed_after_the_checkpoint_are_not_published_again(full_kafka, deploy):
    site, records = deploy(full_kafka, delivery="exactly-once"), stream(1500)
    run_through(site, records[:300], 300)
    shutil.copytree(site.state, backup := site.state.with_name("backup"))
    run_through(site, [*records[300:1000], b"junk"], 1000)
    run_through(site, records[1000:], 1500, state=backup)

    assert site.answers() == answer(make_engine(), records)
    assert len(full_kafka.read(site.dead_letters)) == 1


def test_an_outage_is_waited_out(mock, deploy, caplog):
    site, records = deploy(mock, checkpoint_interval=0.05), stream(3000)
    daemon = site.start()
    site.send(records[:2000])
    mock.set_down()
    until(lambda: daemon.get("/readyz") == (503, "Kafka is not answering\n"))
    assert daemon.get("/healthz")[0] == 200
    assert "is failing" in caplog.text
    mock.set_up()
    site.send(records[2000:])
    assert site.answers(3000) == answer(make_engine(), records)


def test_a_stop_during_an_outage_saves_nothing_unacknowledged(mock, deploy, monkeypatch):
    monkeypatch.setattr(vitals, "_GRACE", 0.5)
    site, records = deploy(mock), stream(500)
    monkeypatch.setattr(Sink, "hurry", lambda _: None)  # so that the answers stay in the queue
    daemon = site.start(kafka={"linger.ms": 5000})
    site.send(records)
    daemon.await_metric("records_total", 500)
    mock.set_down()
    daemon.vitals.ask_to_stop()
    assert "Stopped without a last checkpoint" in daemon.failure()

    mock.set_up()
    site.start()
    assert last_answers(site, 500) == answer(make_engine(), records)


def test_a_slow_broker_only_slows_the_answers(mock, deploy):
    site, records = deploy(mock, checkpoint_interval=0.05), stream(1000)
    site.start()
    mock.set_round_trip(300)
    site.send(records)
    assert site.answers(1000) == answer(make_engine(), records)


@pytest.mark.parametrize(
    ("error", "rewinds"), [(KafkaError.NOT_ENOUGH_REPLICAS, 0), (KafkaError.INVALID_RECORD, 1)]
)
def test_a_failed_delivery_is_made_good(mock, deploy, error, rewinds):
    site, records = deploy(mock), stream(1000)
    site.send(records)
    mock.fail_produce_requests(error)
    daemon = site.launch()
    latest = {a["id"]: a for a in last_answers(site, 1000)}
    assert [latest[r["id"]] for r in records] == answer(make_engine(), records)
    daemon.await_metric("learned_rows_total", 1000)
    assert (daemon.metric("learned_rows_total"), daemon.metric("rewinds_total")) == (1000, rewinds)


def test_an_aborted_transaction_rewinds_the_model_too(mock, deploy):
    site, records = deploy(mock, delivery="exactly-once"), stream(1000)
    site.send(records)
    mock.fail_produce_requests(KafkaError.INVALID_RECORD)
    daemon = site.launch()
    latest = {a["id"]: a for a in last_answers(site, 1000)}
    assert [latest[r["id"]] for r in records] == answer(make_engine(), records)
    assert daemon.metric("rewinds_total") == 1


def test_deliveries_that_keep_failing_stop_the_daemon_with_nothing_marked_done(mock, deploy):
    site = deploy(mock)
    site.send(stream(100))
    mock.fail_produce_requests(*[KafkaError.TOPIC_AUTHORIZATION_FAILED] * 50)
    assert "authorization failed" in site.launch().failure().lower()
    with StateFile(site.state) as state:
        assert "engine" not in state


def test_added_partitions_are_read_from_their_start(full_kafka, deploy):
    site = deploy(full_kafka)
    site.start()
    full_kafka.admin.create_partitions([NewPartitions(site.input, 2)])[site.input].result(30)
    until(
        lambda: len(full_kafka.producer.list_topics(site.input).topics[site.input].partitions) > 1
    )
    site.send(stream(10), partition=1)
    assert len(site.answers(10)) == 10


@pytest.mark.parametrize("refill", [0, 10, 500])
def test_a_recreated_topic_is_noticed_however_full_it_is(full_kafka, deploy, refill):
    site = deploy(full_kafka)
    run_through(site, stream(100), 100)
    full_kafka.admin.delete_topics([site.input])[site.input].result(30)
    full_kafka.create(site.input)
    again = type(full_kafka)(full_kafka.address)
    again.send(site.input, stream(refill, start=100))

    assert "recreated" in site.launch().failure()
    site.start(on_lost_offsets="skip").await_metric("lost_positions_total", 1)
    again.send(site.input, stream(1, start=100 + refill))
    assert [a["id"] for a in site.answers(101 + refill)] == [f"r{n}" for n in range(101 + refill)]


def test_offsets_lost_to_retention_stop_the_daemon_unless_skipping_is_allowed(mock, deploy):
    site = deploy(mock)
    run_through(site, stream(5), 5)
    site.send(stream(5, start=5))
    site.send(stream(2, start=10))
    mock.delete_records(site.input, 0, before=10)

    assert "now starts at offset 10, but 5 is due" in site.launch().failure()
    site.start(on_lost_offsets="skip")
    assert [a["id"] for a in site.answers(7)][5:] == ["r10", "r11"]


def test_retention_of_only_what_was_read_is_no_fault(mock, deploy):
    site = deploy(mock)
    run_through(site, stream(5), 5)
    mock.delete_records(site.input, 0, before=5)
    run_through(site, stream(2, start=5), 7)
    assert len(site.answers()) == 7


def test_a_full_disk_stops_the_daemon_and_leaves_the_last_checkpoint_whole(mock, deploy):
    site, records = deploy(mock, checkpoint_interval=0.05), stream(6000)
    run_through(site, records[:300], 300)
    daemon = site.start(process=True)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (150_000, 150_000))
    site.send(records[300:])
    assert "Check the disk's free space" in daemon.failure()

    site.start()
    assert last_answers(site, 6000) == answer(make_engine(), records)


def test_a_damaged_state_file_stops_the_daemon(mock, deploy):
    site = deploy(mock)
    run_through(site, stream(300), 300)
    (site.state / "state.sqlite").write_bytes(b"")
    assert "is damaged" in site.launch().failure()


def test_a_lost_state_directory_is_noticed_and_can_be_relearned(kafka, deploy):
    site, records = deploy(kafka), stream(1000)
    run_through(site, records[:700], 700)
    shutil.rmtree(site.state)

    assert 'on_lost_state = "relearn"' in site.launch().failure()
    run_through(site, records[700:], 1000, on_lost_state="relearn")
    assert site.answers() == answer(make_engine(), records)


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_second_daemon_started_by_mistake_leaves_the_first_alone(full_kafka, deploy, delivery):
    site, records = deploy(full_kafka, delivery=delivery), stream(500)
    first = site.start()
    assert "Another imbframe process is using" in site.launch().failure()
    assert "with another state directory" in site.launch(state=site.state / "other").failure()

    site.send(records)
    assert site.answers(500) == answer(make_engine(), records)
    assert first.running


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_daemon_stops_when_one_with_a_copy_of_its_state_takes_over(full_kafka, deploy, delivery):
    site = deploy(full_kafka, delivery=delivery)
    run_through(site, stream(10), 10)
    shutil.copytree(site.state, copy := site.state.with_name("copy"))
    first = site.start()
    second, sent = site.launch(state=copy), 10
    while first.running:
        site.send(stream(5, start=sent))
        sent += 5
        time.sleep(0.005)
    assert "Run only one" in first.failure()
    last_answers(site, sent)
    assert second.running
    assert len(site.answers()) == sent or delivery == "at-least-once"


def test_a_transaction_that_the_broker_has_fenced_off_is_done_again(full_kafka, deploy):
    """A broker does this to a transaction that has timed out."""
    site, records = deploy(full_kafka, delivery="exactly-once", name="fenced"), stream(500)
    daemon = site.start()
    Producer(full_kafka.config | {"transactional.id": "fenced"}).init_transactions(30)
    site.send(records)
    assert site.answers(500) == answer(make_engine(), records)
    assert daemon.metric("rewinds_total") == 1


def test_a_fit_longer_than_the_poll_interval_loses_nothing(mock, deploy, monkeypatch):
    learn = (engine := type(make_engine()))._learn
    monkeypatch.setattr(engine, "_learn", lambda *args: (time.sleep(1.2), learn(*args)))
    site = deploy(mock, kafka={"max.poll.interval.ms": 600, "session.timeout.ms": 500})
    site.send(stream(250))
    site.start()
    site.answers(250)
    site.send(stream(10, start=250))
    assert [a["id"] for a in site.answers(260)] == [f"r{n}" for n in range(260)]
