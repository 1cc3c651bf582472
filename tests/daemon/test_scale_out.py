"""One learner, and scorers that share the input and follow its snapshots."""

import signal
import time

import msgspec
import numpy as np
import pytest
from confluent_kafka import Consumer
from confluent_kafka.admin import AdminClient

from imbframe.daemon import progress
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.io.kafka import snapshots
from imbframe.io.kafka.group import GroupMember
from imbframe.io.kafka.snapshots import SnapshotCodec
from tests.support.acls import least_privileged
from tests.support.brokers import Traffic
from tests.support.chaos import await_answers, tally
from tests.support.daemons import QUICK_GROUP
from tests.support.records import answer, make_engine, stream, unlabelled
from tests.support.servers import until

pytestmark = pytest.mark.long

PROMPT = {"checkpoint_interval": 0.05, "snapshot_interval": 0.05, "kafka": QUICK_GROUP}


def fleet(broker, deploy, **settings):
    site = deploy(broker, **PROMPT | settings)
    broker.create(site.snapshots, cleanup_policy="compact")
    return site


@pytest.mark.parametrize(
    "model", ["ecisd", "blend", pytest.param("logreg", marks=pytest.mark.slow)]
)
def test_a_scorer_answers_as_the_learners_model_does(kafka, deploy, model, monkeypatch):
    monkeypatch.setattr(snapshots, "PART_BYTES", 2000)
    site, records = fleet(kafka, deploy, model=[model]), stream(200)
    learner, scorer = site.start(role="learner"), site.start(role="scorer")
    site.send(records[:10])  # too few for a provisional model, whose snapshot could come first
    assert {own["prediction"] for own in site.answers(10)} == {None}
    site.send(records[10:])
    site.answers(200)
    scorer.await_metric("model_version", 1)

    site.send(probe := unlabelled(stream(50, seed=1, start=200)))
    expected = answer(make_engine(model=[model]), records + probe)[200:]
    for found, wanted in zip(site.answers(250)[200:], expected, strict=True):
        assert found == wanted | {"probabilities": pytest.approx(wanted["probabilities"])}
    assert learner.metric("answers_total") == 0


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ecisd", "blend"])
def test_scorers_that_join_leave_and_are_killed_answer_every_record(kafka, deploy, model):
    site, sent = fleet(kafka, deploy, partitions=6, model=[model]), 0

    def flow_until(condition):
        def step():
            nonlocal sent
            site.send(stream(20, seed=sent, start=sent))
            sent += 20
            return condition()

        until(step)

    def working(daemon):
        before = daemon.metric("records_total")
        return lambda: daemon.metric("records_total") > before + 100

    site.start(role="learner")
    doomed, leaving = site.start(role="scorer", process=True), site.start(role="scorer")
    flow_until(working(leaving))
    staying = site.start(role="scorer")
    for daemon in (staying, doomed):
        flow_until(working(daemon))
    doomed.kill()
    flow_until(working(leaving))
    leaving.stop()
    flow_until(working(staying))
    until(lambda: len({a["id"] for a in site.answers()}) == sent)


@pytest.mark.parametrize("slow", ["restore", "process"])
def test_a_fit_or_a_batch_longer_than_the_poll_interval_loses_nothing(
    kafka, deploy, monkeypatch, slow
):
    limits = {"max.poll.interval.ms": 1000, "session.timeout.ms": 1000}
    site = fleet(kafka, deploy, snapshot_key="secret")
    site.settings["kafka"] = QUICK_GROUP | limits
    answer(engine := make_engine(), stream(200))
    publish(site, parts_of(site, engine))
    scorer, owner = site.start(role="scorer"), Snapshot if slow == "restore" else Predictor
    original, delays = getattr(owner, slow), [3.0]

    def slow_once(*arguments):
        time.sleep(delays.pop() if delays else 0)
        return original(*arguments)

    monkeypatch.setattr(owner, slow, slow_once)
    answer(engine, stream(200, seed=1))
    publish(site, parts_of(site, engine))
    with Traffic(kafka, [site.input]) as traffic:
        until(lambda: not delays)
        time.sleep(3.5)
        scorer.await_metric("model_version", 2)
    assert len(site.last_answers(traffic.sent)) == traffic.sent
    if slow == "restore":  # it runs on a thread, so the scorer stays in its group
        assert len(site.answers()) == traffic.sent


def test_a_new_snapshot_does_not_top_up_a_scorers_alert_budget(kafka, deploy):
    budget = {"decision": {"budget": 0.01}}
    site, engine = (
        fleet(kafka, deploy, snapshot_key="secret", **budget),
        make_engine(**budget),
    )
    answer(engine, stream(2000))
    publish(site, parts_of(site, engine))
    scorer = site.start(role="scorer")
    for turn in range(1, 4):
        answer(engine, stream(1000, share=0))  # the learner's copy saves up alerts
        publish(site, parts_of(site, engine))
        scorer.await_metric("model_version", engine.models.champion.version)
        site.send([{"id": 1, "x0": 2, "x1": 2, "x2": 2, "colour": "red"}] * 700)
        alerts = sum(a["prediction"] for a in site.answers(700 * turn))
    assert 1 <= alerts <= 21


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_one_daemon_hands_over_to_scorers_and_back_without_a_repeat(kafka, deploy, protocol):
    site = fleet(kafka, deploy, kafka={"group.protocol": protocol})
    for turn, roles in enumerate([["all"], ["learner", "scorer"], ["all"]], 1):
        daemons = [site.start(role=role) for role in roles]
        site.send(stream(300, start=300 * turn))
        site.answers(300 * turn)
        daemons[0].await_metric("records_total", 300)
        for daemon in daemons:
            daemon.stop()
    assert [a["id"] for a in site.answers()] == [f"r{n}" for n in range(300, 1200)]

    site.send(stream(1))
    (learner := site.start(role="learner")).await_metric("records_total", 1)
    learner.stop()
    assert "Leave the learner stopped, run a scorer until" in site.launch().failure()
    site.run_through([], 901, role="scorer")
    site.run_through(stream(1, start=1), 902)
    assert site.ids()[900:] == ["r0", "r1"]


def test_exactly_once_a_daemon_and_a_scorer_never_both_answer(kafka, deploy):
    site = fleet(kafka, deploy, partitions=2, delivery="exactly-once")
    site.start(role="learner", state=site.state.with_name("learner")).stop()
    whole = site.start()
    with Traffic(kafka, [site.input]) as traffic:
        await_answers([whole])
        scorer = site.start(role="scorer")
        until(lambda: "has members, such as scorers" in whole.get("/readyz")[1])
        await_answers([scorer])
        scorer.stop()
        await_answers([whole])
    assert tally(site, traffic.sent) == (0, 0)


def test_at_least_once_a_daemon_gives_way_to_a_scorer_too(kafka, deploy):
    site = fleet(kafka, deploy)
    site.start(role="learner", state=site.state.with_name("learner")).stop()
    whole, _ = site.start(), site.start(role="scorer")
    site.send(stream(10))
    whole.await_unready("scorers")


def test_scorers_take_a_transactional_id_as_a_prefix(kafka, deploy):
    site = fleet(kafka, deploy, partitions=2, delivery="exactly-once")
    site.settings["kafka"] = QUICK_GROUP | {"transactional.id": f"team-{site.name}"}
    site.start(role="learner").stop()
    scorers = [site.start(role="scorer") for _ in range(2)]
    with Traffic(kafka, [site.input]) as traffic:
        await_answers(scorers)
        before = [scorer.metric("rewinds_total") for scorer in scorers]
        await_answers(scorers)
    assert tally(site, traffic.sent) == (0, 0)
    assert [scorer.metric("rewinds_total") for scorer in scorers] == before


def test_a_scorers_transaction_that_crosses_a_rebalance_is_redone_without_another(
    kafka, deploy, monkeypatch
):
    site = fleet(kafka, deploy, delivery="exactly-once")
    site.start(role="learner").stop()
    scorer = site.start(role="scorer")
    site.send(stream(10))
    site.answers(10)
    member = kafka.members(site.name)
    with Consumer(kafka.config | {"group.id": site.name, "group.instance.id": "x"}) as stranger:
        stale, real = [stranger.consumer_group_metadata()], GroupMember.group_metadata.fget
    once = property(lambda self: stale.pop() if stale else real(self))
    monkeypatch.setattr(GroupMember, "group_metadata", once)

    site.send(stream(10, start=10))
    assert site.ids(20) == [f"r{n}" for n in range(20)]
    assert (scorer.metric("rewinds_total"), kafka.members(site.name)) == (1, member)


def test_a_scorer_waits_for_a_trained_learner_instead_of_answering_null(kafka, deploy):
    site = deploy(kafka, **PROMPT)
    site.run_through(stream(600), 600)
    site.send(unlabelled(stream(100, start=600)))
    scorer = site.launch(role="scorer")
    assert f"first snapshot on {site.snapshots}" in scorer.await_unready("snapshot")

    site.start(role="learner")
    assert {a["version"] for a in site.answers(700)[600:]} == {3}
    assert kafka.topic_config(site.snapshots)["cleanup.policy"] == "compact"


def test_a_scorer_says_why_it_refuses_the_only_snapshot(kafka, deploy):
    site = fleet(kafka, deploy)
    site.start(role="learner", snapshot_key="key-1").stop()
    scorer = site.launch(role="scorer", snapshot_key="key-2")
    assert "another name or snapshot_key" in scorer.await_unready("snapshot")


def test_a_learner_that_starts_afresh_takes_no_trained_model_from_the_scorers(kafka, deploy):
    site = fleet(kafka, deploy, on_lost_state="relearn")
    site.send(stream(400))
    (learner := site.start(role="learner")).await_metric("learned_rows_total", 400)
    learner.stop()
    for turn in range(2):
        site.start(role="learner", state=site.state.with_name(f"new-{turn}"), chunk=1000).stop()
    assert site.start(role="scorer").metric("model_version") == 2


def test_a_learner_republishes_before_retention_can_delete_its_snapshot(own_kafka, deploy, caplog):
    site = deploy(own_kafka, **PROMPT)
    own_kafka.create(site.snapshots, retention_ms=3000)
    site.start(role="learner")
    assert "has cleanup.policy=delete" in caplog.text
    # Retention deletes whole segments, so all are still there only if none came too late.
    assert [message.offset() for message in own_kafka.read(site.snapshots, 5)][:5] == [*range(5)]
    assert own_kafka.read(site.snapshots)[0].offset() == 0


def test_a_learner_that_cannot_see_the_retention_republishes_a_deleted_snapshot(
    own_kafka, deploy, monkeypatch
):
    monkeypatch.setattr("imbframe.daemon.compacted._WATCH_SECONDS", 0.1)
    site = deploy(own_kafka, **PROMPT)
    own_kafka.create(site.snapshots)
    site.start(**least_privileged(own_kafka, site, "learner"))
    own_kafka.delete_records(site.snapshots, before=len(own_kafka.read(site.snapshots, 1)))
    site.start(role="scorer")


def test_a_learner_can_learn_from_some_partitions_only(kafka, deploy):
    site = fleet(kafka, deploy, partitions=2)
    for partition in (0, 1):
        site.send(stream(400), partition=partition)
    learner = site.start(role="learner", partitions=[1])
    learner.await_metric("learned_rows_total", 400)
    assert (learner.metric("records_total"), learner.metric("lag_records", partition="0")) == (
        400,
        None,
    )


def publish(site, parts):
    site.broker.send(site.snapshots, parts, key=b"0/0")


def parts_of(site, engine, name=None, key="secret"):
    return list(
        SnapshotCodec("", name or site.name, key).split(engine.predictor.get_snapshot(), 2000)
    )


def test_partial_damaged_and_foreign_snapshots_are_refused(kafka, deploy):
    site = fleet(kafka, deploy, snapshot_key="secret")
    engine = make_engine()
    other = make_engine(parameters={"ecisd": {"n_estimators": 2}})
    answer(other, stream(1000))
    answer(engine, stream(400))
    publish(site, parts_of(site, engine))
    scorer = site.start(role="scorer")
    scorer.await_metric("model_version", 2)

    answer(engine, stream(200, seed=1))
    damaged = parts_of(site, engine)
    part = msgspec.msgpack.decode(damaged[1])
    damaged[1] = msgspec.msgpack.encode(part | {"data": part["data"][::-1]})
    crooked = engine.predictor.get_snapshot()
    trees = crooked["model"]["serving"]["model"]["classifier"]["model"]["forest"]["trees"]
    trees["nodes"][:] = np.iinfo(np.uint32).max
    refused = [
        [b"\x80\x04cos\nsystem\n."],
        damaged,
        parts_of(site, engine, name="another"),
        parts_of(site, engine, key="guessed"),
        parts_of(site, other),
        list(SnapshotCodec("", site.name, "secret").split(crooked, 2000)),
    ]
    for count, parts in enumerate(refused, 1):
        publish(site, parts)
        scorer.await_metric("snapshots_refused_total", count)
    publish(site, parts_of(site, engine)[:-1])
    site.send(stream(1))
    assert site.answers(1)[0]["version"] == 2

    answer(engine, stream(200, seed=2))
    publish(site, parts_of(site, engine))
    scorer.await_metric("model_version", 4)


def test_scorers_that_share_an_instance_id_are_told_so(kafka, deploy):
    site = fleet(kafka, deploy, kafka=QUICK_GROUP | {"group.instance.id": "same"})
    site.start(role="learner").stop()
    site.send(stream(1))
    first = site.start(role="scorer")
    site.answers(1)
    site.launch(role="scorer")
    assert "same group.instance.id" in first.failure()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_scorer_is_unready_outside_its_group_but_not_for_want_of_partitions(
    kafka, deploy, monkeypatch, protocol
):
    monkeypatch.setattr(progress, "STALL_SECONDS", 0.0)
    monkeypatch.delattr(AdminClient, "describe_consumer_groups")  # it can abort the process
    site = fleet(kafka, deploy, kafka={"group.protocol": protocol})
    site.start(role="learner").stop()
    for _ in range(2):
        site.start(role="scorer")
    monkeypatch.setattr(GroupMember, "poll", lambda *_: None)  # so it never hears of its joining
    assert "cannot join the group" in site.launch(role="scorer").await_unready("group")


def test_exactly_once_a_paused_daemon_repeats_nothing_that_a_scorer_answered_meanwhile(
    kafka, deploy
):
    site = fleet(kafka, deploy, delivery="exactly-once")
    site.start(role="learner", state=site.state.with_name("learner")).stop()
    whole = site.start(process=True)
    whole.process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    site.run_through(stream(10), 10, role="scorer")
    whole.process.send_signal(signal.SIGCONT)
    site.send(stream(1, start=10))
    assert site.ids(11) == [f"r{n}" for n in range(11)]
