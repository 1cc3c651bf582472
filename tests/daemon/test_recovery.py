"""Passing failures are waited out, and a daemon says when and why it makes no progress."""

import os
import sys
import threading
import time
import weakref
from subprocess import PIPE

import pytest
from confluent_kafka import KafkaError, Producer

from imbframe.daemon import checkpoint, health, progress
from imbframe.daemon.snapshots import SnapshotConsumer
from imbframe.engine.engine import Engine
from imbframe.engine.models.served import ServedModel
from imbframe.io.kafka import cluster, sink
from imbframe.io.kafka.metadata import MetadataPoller
from imbframe.io.kafka.offsets import OffsetCommitter
from imbframe.io.kafka.source import Source
from imbframe.io.state import StateFile
from tests.support.records import answer, make_engine, stream, unlabelled
from tests.support.servers import spawn, until

pytestmark = pytest.mark.long


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_an_outage_is_waited_out(own_kafka, deploy, caplog, monkeypatch, delivery):
    monkeypatch.setattr("imbframe.io.kafka.topics.TIMEOUT", 0.5)
    site, records = deploy(own_kafka, checkpoint_interval=0.05, delivery=delivery), stream(3000)
    daemon = site.start()
    site.send(records[:2000])
    with own_kafka.frozen():
        assert f"Kafka at {own_kafka.address} is not answering" in daemon.await_unready("brokers")
        assert daemon.get("/healthz")[0] == 200
    assert "Not ready. Kafka at" in caplog.text
    site.send(records[2000:])
    assert site.answers(3000) == answer(make_engine(), records)
    daemon.await_ready()


def test_the_wait_for_a_broker_does_not_put_off_the_next_checkpoints(mock, deploy, monkeypatch):
    monkeypatch.setattr(checkpoint, "_IDLE_SHARE", 0.01)
    site = deploy(mock, checkpoint_interval=0.05)
    daemon = site.start()
    mock.fail_produce_requests(*[KafkaError.NOT_ENOUGH_REPLICAS] * 6)  # three seconds of retries
    for count in (10, 20):
        site.send(stream(10, start=count - 10))
        until(lambda: mock.committed(site.name, site.input).offset == count)  # noqa: B023
    assert daemon.metric("rewinds_total") == 0


def test_a_stop_during_an_outage_saves_nothing_unacknowledged(own_kafka, deploy, monkeypatch):
    monkeypatch.setattr(health, "STOP_GRACE", 0.5)
    site, records = deploy(own_kafka, checkpoint_interval=60), stream(500)
    monkeypatch.setattr(sink.Sink, "send_now", lambda _: None)  # the answers stay in the queue
    daemon = site.start(kafka={"linger.ms": 60_000})
    site.send(records)
    daemon.await_metric("records_total", 500)
    with own_kafka.frozen():
        daemon.interrupt()
        assert "Stopped without a last checkpoint" in daemon.failure()
    assert daemon.health.metrics.counts["answers"] == 0

    site.start()
    assert site.last_answers(500) == answer(make_engine(), records)


def test_many_waiting_rows_are_committed_before_the_interval_ends(kafka, deploy, monkeypatch):
    """Left to the last checkpoint, they could take longer to commit than a stop may take."""
    monkeypatch.setattr(checkpoint, "_MAX_UNCOMMITTED_BYTES", 100_000)
    monkeypatch.setattr("imbframe.engine.labels.row_store._CACHED_PAGES", 2)
    site = deploy(kafka, labels=kafka.topic("labels"), checkpoint_interval=600)
    site.start()
    site.send(unlabelled(stream(5000)))
    site.answers(5000)

    def committed_rows():
        with StateFile(site.state, read_only=True) as state:
            return state.get("waiting", {}).get("size", 0)

    until(lambda: committed_rows() > 2000, 20)


def test_a_slow_broker_only_slows_the_answers(mock, deploy):
    site, records = deploy(mock, checkpoint_interval=0.05), stream(1000)
    site.start()
    mock.set_round_trip(300)
    site.send(records)
    assert site.answers(1000) == answer(make_engine(), records)


def test_unacknowledged_answers_do_not_count_and_end_readiness(mock, deploy, monkeypatch, caplog):
    monkeypatch.setattr(progress, "STALL_SECONDS", 1.0)
    site = deploy(mock)
    site.send(stream(300))
    mock.fail_produce_requests(*[KafkaError.NOT_ENOUGH_REPLICAS] * 8)
    daemon = site.launch()

    assert "Records wait, and no answer is acknowledged" in daemon.await_unready("delivery")
    assert (daemon.metric("answers_total"), daemon.metric("predictions_total")) == (0, 0)
    assert daemon.metric("stalled_seconds") > 1
    assert "no answer is acknowledged" in caplog.text
    daemon.await_metric("answers_total", 300)
    daemon.await_ready()
    assert (daemon.metric("predictions_total"), daemon.metric("stalled_seconds")) == (250, 0)


def test_records_that_are_not_fetched_end_readiness(kafka, deploy, monkeypatch):
    monkeypatch.setattr(progress, "STALL_SECONDS", 0.5)
    site = deploy(kafka)
    daemon = site.start()
    with monkeypatch.context() as patch:
        patch.setattr(Source, "fetch", lambda *_: time.sleep(0.05) or [])
        time.sleep(0.5)  # for the fetch that is under way
        site.send(stream(10))
        assert f"Records wait on {site.input}[0]" in daemon.await_unready("fetch")
    site.answers(10)
    daemon.await_ready()


def test_an_upstream_transaction_that_stays_open_shows_as_lag_and_is_no_stall(
    kafka, deploy, monkeypatch
):
    monkeypatch.setattr(progress, "STALL_SECONDS", 0.1)
    site = deploy(kafka)
    daemon = site.start()
    site.send(stream(10), producer := kafka.in_transaction())
    daemon.await_metric("lag_records", 10)
    time.sleep(0.5)
    assert (daemon.metric("ready"), daemon.metric("stalled_seconds")) == (1, 0)
    producer.commit_transaction(30)
    until(lambda: daemon.metric("lag_records") == 0)


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_an_unforeseen_error_is_retried_for_as_long_as_it_lasts(
    mock, deploy, delivery, monkeypatch
):
    monkeypatch.setattr(health, "_LONGEST_BACKOFF", 0.1)
    site, records = deploy(mock, delivery=delivery), stream(1000)
    site.send(records)
    mock.fail_produce_requests(*[KafkaError.INVALID_REQUEST] * 15)
    daemon = site.launch()
    latest = {a["id"]: a for a in site.last_answers(1000)}
    assert [latest[r["id"]] for r in records] == answer(make_engine(), records)
    daemon.await_metric("learned_rows_total", 1000)
    assert daemon.metric("learned_rows_total") == 1000  # the model went back too
    assert daemon.metric("rewinds_total") > 3


def test_a_refusal_that_no_retry_cures_ends_the_daemon_with_nothing_marked_done(mock, deploy):
    site = deploy(mock)
    site.send(stream(100))
    mock.fail_produce_requests(*[KafkaError.INVALID_TIMESTAMP] * 50)
    assert (
        f"Publishing to {site.output} failed: Broker: Invalid timestamp" in site.launch().failure()
    )
    with StateFile(site.state) as state:
        assert "engine" not in state


def test_a_rewind_frees_the_old_engine_before_it_loads_another(kafka, deploy, monkeypatch):
    engines, alive, load = [], [], Engine._load

    def watched_load(engine, state):
        if isinstance(engine._store, StateFile):  # and not one that warms up
            alive.append(sum(earlier() is not None for earlier in engines))
            engines.append(weakref.ref(engine))
        load(engine, state)

    site = deploy(kafka, delivery="exactly-once", model=["ecisd", "hoeffding-tree"])
    monkeypatch.setattr("gc.collect", lambda: 0)  # as while another thread collects
    monkeypatch.setattr(Engine, "_load", watched_load)
    site.start()
    Producer(kafka.config | {"transactional.id": site.name}).init_transactions(30)
    site.send(stream(500))
    site.answers(500)
    assert alive == [0, 0]


def test_a_transaction_that_the_broker_has_fenced_off_is_done_again(kafka, deploy):
    """A broker does this to a transaction that has timed out."""
    site, records = deploy(kafka, delivery="exactly-once"), stream(500)
    daemon = site.start()
    Producer(kafka.config | {"transactional.id": site.name}).init_transactions(30)
    site.send(records)
    assert site.answers(500) == answer(make_engine(), records)
    assert daemon.metric("rewinds_total") == 1


@pytest.fixture
def hang(monkeypatch):
    """Set this to make the next `send_offsets_to_transaction` block, as librdkafka's can."""
    wanted, over = threading.Event(), threading.Event()

    class Hanging(Producer):
        def send_offsets_to_transaction(self, *arguments):
            if wanted.is_set():
                wanted.clear()
                over.wait()
            return super().send_offsets_to_transaction(*arguments)

    monkeypatch.setattr(cluster, "Producer", Hanging)
    yield wanted
    over.set()


@pytest.mark.parametrize("role", ["all", "scorer"])
def test_a_call_that_ignores_its_timeout_is_abandoned(kafka, deploy, hang, monkeypatch, role):
    site = deploy(kafka, delivery="exactly-once")
    if role == "scorer":
        site.start(role="learner").stop()
    daemon = site.start(role=role)
    monkeypatch.setattr(sink, "_STEP_SECONDS", 2.0)
    hang.set()
    site.send(stream(100))
    assert site.ids(100) == [f"r{n}" for n in range(100)]
    daemon.await_metric("answers_total", 100)
    assert daemon.metric("answers_total") == 100


def test_a_call_that_ignores_its_timeout_does_not_block_a_stop(kafka, deploy, hang, monkeypatch):
    site = deploy(kafka, delivery="exactly-once")
    daemon = site.start()
    monkeypatch.setattr(sink, "_STEP_SECONDS", 3600)
    monkeypatch.setattr(health, "STOP_GRACE", 0.5)
    hang.set()
    site.send(stream(1))
    until(lambda: not hang.is_set())
    daemon.interrupt()
    assert "Stopped without a last checkpoint" in daemon.failure()


STUCK_IN_C = """
import ctypes, signal
from imbframe.cli import signals
from imbframe.daemon.health import Health
signals._EXIT_SECONDS = 0.5
with signals.stopping_on_signals(Health(started=True)):
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    print(flush=True)
    libc.pthread_mutex_lock(mutex)
"""


def test_sigterm_ends_a_process_whose_main_thread_never_returns_to_python():
    with spawn([sys.executable, "-c", STUCK_IN_C], stdout=PIPE, stderr=PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            process.terminate()
            assert process.wait(60) == 1
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("role", "owner", "method"),
    [
        ("all", MetadataPoller, "refresh"),
        ("all", OffsetCommitter, "check_not_replaced"),
        ("scorer", SnapshotConsumer, "_take"),
    ],
)
def test_a_background_thread_that_dies_ends_the_daemon(
    kafka, deploy, monkeypatch, role, owner, method
):
    def broken(*_):
        raise ValueError("a bug")

    site = deploy(kafka, checkpoint_interval=0.1)
    if role == "scorer":
        site.start(role="learner")
    daemon = site.start(role=role)
    monkeypatch.setattr(owner, method, broken)
    site.send(stream(200) if role == "scorer" else [])
    assert daemon.failure() == "a bug"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_challenger_whose_thread_dies_ends_the_daemon(kafka, deploy, monkeypatch):
    site = deploy(kafka, model=["ecisd", "hoeffding-tree"])
    daemon = site.start()
    monkeypatch.setattr(ServedModel, "poll", lambda self: self.name == "ecisd" or sys.exit())
    assert "The challenger hoeffding-tree has ended its thread" in daemon.failure()


def test_a_log_that_nobody_reads_any_more_does_not_stop_the_stream(kafka, deploy):
    site, (readable, writable) = deploy(kafka), os.pipe()
    daemon = site.start(process=True, popen={"stderr": writable})
    os.close(readable)
    os.close(writable)
    site.send([b"junk", *stream(300)])
    assert len(site.answers(300)) == 300
    daemon.stop()
