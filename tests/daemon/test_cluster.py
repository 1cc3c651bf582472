"""Faults that take several brokers, or a broker's whole attention. `make soak` times them."""

import signal
import time

import pytest
from confluent_kafka import ElectionType, TopicPartition

from imbframe.daemon import progress
from imbframe.io.state import StateFile
from tests.support.apache_kafka import apache_kafka
from tests.support.brokers import Traffic
from tests.support.chaos import FAILURES, await_answers, tally
from tests.support.daemons import QUICK_GROUP
from tests.support.records import labels_of, stream, unlabelled
from tests.support.servers import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def _three():
    with apache_kafka(3) as cluster:
        yield cluster


@pytest.fixture
def cluster(_three):
    _three.heal()
    return _three


def test_daemons_outlast_a_rolling_restart_broker_kills_and_a_full_outage(cluster, deploy):
    create = {"out": {"partitions": 3}}
    sites = [
        deploy(cluster, partitions=3, create=create, delivery=delivery, checkpoint_interval=1)
        for delivery in ("at-least-once", "exactly-once")
    ]
    daemons = [site.launch(process=True) for site in sites]
    with Traffic(cluster, [site.input for site in sites]) as traffic:
        await_answers(daemons)
        for fail in FAILURES.values():
            for _ in fail(cluster, sites[1].name):
                await_answers(daemons)

    for site, daemon in zip(sites, daemons, strict=True):
        unanswered, repeated = tally(site, traffic.sent)
        assert unanswered == 0
        assert repeated == 0 or site.settings["delivery"] == "at-least-once"
        daemon.await_ready().stop()
        with StateFile(site.state) as state:
            assert state["engine"]["trainer"]["learned"] == traffic.sent // 200 * 200


def test_a_start_without_a_leader_or_with_most_brokers_down_waits(cluster, deploy):
    site = deploy(cluster, create={"in": {"on": [[1], [3]], "min_insync_replicas": 1}})
    site.run_through(stream(100), 100)
    cluster.stop(3)
    daemon = site.launch()
    assert daemon.await_unready("leader") == f"{site.input}[1] has no leader"
    daemon.stop()

    cluster.kill(2)
    daemon = site.launch(delivery="exactly-once")
    until(lambda: daemon.health.not_ready.cause != "starting")
    cluster.start(2, 3)
    site.send(stream(100, start=100))
    assert len(site.last_answers(200)) == len(site.answers()) == 200


def test_too_few_in_sync_replicas_are_named(cluster, deploy, monkeypatch, caplog):
    monkeypatch.setattr(progress, "STALL_SECONDS", 3.0)
    create = {"in": {"on": [[1, 2]]}, "out": {"on": [[1, 2, 3]], "min_insync_replicas": 3}}
    sites = [deploy(cluster, create=create, delivery=d) for d in ("at-least-once", "exactly-once")]
    daemons = [site.start() for site in sites]
    cluster.stop(3)
    for site in sites:
        site.send(stream(100))
    for site, daemon in zip(sites, daemons, strict=True):
        cause = f"{site.output}[0] has 2 of 3 replicas in sync, and min.insync.replicas is 3"
        assert cause in daemon.await_unready("replicas")
        assert cause in caplog.text
        assert daemon.metric("answers_total") == 0

    cluster.start(3)
    for site, daemon in zip(sites, daemons, strict=True):
        assert len(site.last_answers(100)) == 100
        daemon.await_ready()


def test_while_the_labels_cannot_be_read_no_fraud_becomes_a_negative(cluster, deploy):
    records = [record | {"_time": 1.7e9 + n} for n, record in enumerate(stream(1000))]
    labels = cluster.topic("labels", on=[[3]], min_insync_replicas=1)
    site = deploy(cluster, labels=labels, late_labels={"max_age": 100, "default": 0})
    daemon = site.start()
    until(lambda: daemon.metric("lag_records", topic=labels) == 0)
    cluster.stop(3)
    site.send(unlabelled(records))
    site.answers(1000)
    daemon.await_unready("leader")
    assert daemon.metric("waiting_rows") == 1000

    daemon.stop()  # so that the labels can be put in place while it is not looking
    cluster.start(3)
    cluster.send(labels, labels_of([r for r in records if r["label"]]))
    daemon = site.start()
    daemon.await_metric("waiting_outcomes_total", 900)
    positives = sum(r["label"] for r in records[:900])
    assert daemon.metric("waiting_outcomes_total", outcome="labelled") == positives


def test_after_an_unclean_election_reading_goes_on_from_the_cut(cluster, deploy, caplog):
    """For a daemon that runs, one that was stopped, a scorer, and one that had crashed."""
    lone = {"on": [[2, 3]], "min_insync_replicas": 1, "unclean_leader_election_enable": "true"}
    topic = cluster.topic("in", **lone)
    sites = [deploy(cluster, input=[topic], delivery="exactly-once") for _ in range(4)]
    running, stopped, scoring, crashed = sites
    scoring.start(role="learner").stop()
    scoring.settings["role"] = "scorer"
    cluster.send(topic, stream(500))
    crashed.run_through([], 500)  # its checkpoint stays before the cut, and its offsets pass it
    daemons = [site.start(process=site is crashed, checkpoint_interval=600) for site in sites]
    cluster.stop(3)
    cluster.send(topic, stream(100, start=500))
    for site in sites:
        site.answers(600)
    daemons[1].stop()
    daemons[2].stop()
    daemons[3].kill()

    cluster.stop(2)
    cluster.start(3)

    def elected():
        cluster.admin.elect_leaders(ElectionType.UNCLEAN, [TopicPartition(topic, 0)]).exception(30)
        return cluster.partitions(topic)[0].leader == 3

    until(elected)
    cluster.start(2)
    cluster.send(topic, stream(300, start=600))
    daemons[1:] = [site.start() for site in sites[1:]]
    for site in sites:
        assert site.ids(900) == [f"r{n}" for n in range(900)]
    assert caplog.text.count(f"of {topic} was truncated at offset 500") == 3
    assert [daemon.metric("lost_positions_total") for daemon in daemons] == [1, 1, 1, 0]
    daemons[1].stop()
    with StateFile(stopped.state) as state:
        assert state["engine"]["trainer"]["learned"] == 800
    assert running.ids() == stopped.ids()


def test_markers_of_a_later_leader_epoch_are_no_truncation(cluster, deploy):
    topic = cluster.topic("in", on=[[3, 2]], min_insync_replicas=1)
    sites = [deploy(cluster, input=[topic], delivery="exactly-once") for _ in range(3)]
    sites[1].settings["start"], sites[2].settings["role"] = "latest", "scorer"
    sites[2].start(role="learner").stop()
    cluster.send(topic, stream(10))
    cluster.stop(3)
    cluster.send(topic, stream(10, start=10))
    cluster.start(3)
    daemons = [site.start() for site in sites]
    cluster.heal()
    cluster.stop(2)
    cluster.send(topic, stream(5, start=100), producer := cluster.in_transaction())
    producer.abort_transaction(60)
    for site, daemon in zip(sites, daemons, strict=True):
        until(lambda: cluster.committed(site.name, topic).offset == 26)  # noqa: B023
        daemon.stop()

    daemons = [site.start() for site in sites]
    cluster.send(topic, stream(1, start=20))
    assert [len(site.ids(n)) for site, n in zip(sites, (21, 1, 21), strict=True)] == [21, 1, 21]
    assert [daemon.metric("lost_positions_total") for daemon in daemons] == [0, 0, 0]


def test_under_a_quota_transactions_get_smaller_and_none_times_out(own_kafka, deploy):
    site = deploy(own_kafka, delivery="exactly-once")
    quota = "--entity-type", "clients", "--entity-name", f"imbframe.{site.name}.all"
    own_kafka.run_tool(
        "ConfigCommand", "--alter", *quota, "--add-config", "producer_byte_rate=30000"
    )
    site.send(stream(120_000))
    daemon = site.start()
    time.sleep(45)  # longer than a transaction may last
    answered = daemon.metric("answers_total")
    assert 0 < answered < 120_000  # so the quota applies, by the client's id
    daemon.await_metric("answers_total", answered + 1)
    assert daemon.metric("rewinds_total") == 0


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_exactly_once_scorers_that_come_and_go_answer_each_record_once(own_kafka, deploy, protocol):
    options = QUICK_GROUP if protocol == "classic" else {"group.protocol": protocol}
    site = deploy(own_kafka, partitions=6, delivery="exactly-once", kafka=options)
    site.start(role="learner")
    staying = [site.launch(role="scorer") for _ in range(2)]
    with Traffic(own_kafka, [site.input]) as traffic:
        for _ in range(2):
            guest = site.launch(role="scorer")
            await_answers([*staying, guest])
            guest.stop()
        zombie = site.launch(role="scorer", process=True)
        await_answers([zombie])
        zombie.process.send_signal(signal.SIGSTOP)
        until(lambda: sum(map(partitions_of, staying)) == 6, 90)
        zombie.process.send_signal(signal.SIGCONT)
        await_answers([*staying, zombie])
        zombie.stop()
    assert tally(site, traffic.sent) == (0, 0)


def partitions_of(scorer):
    return scorer.get("/metrics")[1].count("imbframe_lag_records{")
