"""One learner, and scorers that share the input and follow its snapshots."""

import msgspec
import numpy as np
import pytest
from confluent_kafka.admin import ConfigResource

from imbframe.io.kafka import snapshots
from imbframe.io.kafka.snapshots import Snapshots
from tests.support.brokers import until
from tests.support.daemons import QUICK_GROUP
from tests.support.records import answer, make_engine, stream, unlabelled

PROMPT = {"checkpoint_interval": 0.05, "snapshot_interval": 0.05, "kafka": QUICK_GROUP}


def fleet(broker, deploy, **settings):
    return deploy(broker, snapshots=broker.topic("snapshots"), **PROMPT | settings)


@pytest.mark.parametrize(
    "model", ["ecisd", "blend", pytest.param("logreg", marks=pytest.mark.slow)]
)
def test_a_scorer_answers_as_the_learners_model_does(kafka, deploy, model, monkeypatch):
    monkeypatch.setattr(snapshots, "PART_BYTES", 2000)
    site, records = fleet(kafka, deploy, model=[model]), stream(200)
    learner, scorer = site.start(role="learner"), site.start(role="scorer")
    site.send(records)
    assert site.answers(200)[0]["prediction"] is None
    scorer.await_metric("model_version", 1)

    site.send(probe := unlabelled(stream(50, seed=1, start=200)))
    expected = answer(make_engine(model=[model]), records + probe)[200:]
    for found, wanted in zip(site.answers(250)[200:], expected, strict=True):
        assert found == wanted | {"probabilities": pytest.approx(wanted["probabilities"])}
    assert learner.metric("answers_total") == 0


def test_the_snapshot_topic_is_created_compacted_and_a_new_scorer_starts_from_it(
    full_kafka, deploy
):
    site = deploy(full_kafka, name="fleet", delivery="exactly-once", **PROMPT | {"kafka": {}})
    site.send(stream(1000))
    learner = site.start(role="learner")
    learner.await_metric("learned_rows_total", 1000)
    learner.stop()
    (described,) = full_kafka.admin.describe_configs(
        [ConfigResource("topic", "fleet.snapshots")]
    ).values()
    assert described.result(30)["cleanup.policy"].value == "compact"

    scorer = site.start(role="scorer")
    assert {a["version"] for a in site.answers(1000)} == {5}
    scorer.stop()
    site.send(stream(10, start=1000))
    site.start(role="scorer")
    assert [a["id"] for a in site.answers(1010)] == [f"r{n}" for n in range(1010)]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ecisd", "blend"])
def test_scorers_that_join_leave_and_are_killed_answer_every_record(mock, deploy, model):
    site, sent = fleet(mock, deploy, partitions=6, model=[model]), 0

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


def test_a_new_snapshot_does_not_top_up_a_scorers_alert_budget(kafka, deploy):
    budget = {"decision": {"budget": 0.01}}
    site, engine = (
        fleet(kafka, deploy, name="fleet", snapshot_key="secret", **budget),
        make_engine(**budget),
    )
    answer(engine, stream(2000))
    scorer = site.start(role="scorer")
    for turn in range(1, 4):
        answer(engine, stream(1000, share=0))  # the learner's copy saves up alerts
        kafka.send(site.settings["snapshots"], parts_of(engine))
        scorer.await_metric("model_version", engine.first.version)
        site.send([{"id": 1, "x0": 2, "x1": 2, "x2": 2, "colour": "red"}] * 700)
        alerts = sum(a["prediction"] for a in site.answers(700 * turn))
    assert 1 <= alerts <= 21


def test_one_daemon_hands_over_to_scorers_and_back_without_a_repeat(full_kafka, deploy):
    site = fleet(full_kafka, deploy, kafka={})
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
    assert "has not been answered" in site.launch().failure()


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


def parts_of(engine, name="fleet", key="secret"):
    return list(Snapshots("", name, key).split(engine.snapshot()))


def test_partial_damaged_and_foreign_snapshots_are_refused(kafka, deploy, monkeypatch):
    monkeypatch.setattr(snapshots, "PART_BYTES", 2000)
    site = fleet(kafka, deploy, name="fleet", snapshot_key="secret")
    topic, engine = site.settings["snapshots"], make_engine()
    other = make_engine(parameters={"ecisd": {"n_estimators": 2}})
    answer(other, stream(1000))
    answer(engine, stream(400))
    kafka.send(topic, parts_of(engine))
    scorer = site.start(role="scorer")
    scorer.await_metric("model_version", 2)

    answer(engine, stream(200))
    damaged = parts_of(engine)
    part = msgspec.msgpack.decode(damaged[1])
    damaged[1] = msgspec.msgpack.encode(part | {"data": part["data"][::-1]})
    crooked = engine.snapshot()
    trees = crooked["model"]["serving"]["model"]["classifier"]["model"]["forest"]["trees"]
    trees["nodes"][:] = np.iinfo(np.uint32).max
    refused = [
        [b"\x80\x04cos\nsystem\n."],
        damaged,
        parts_of(engine, name="another"),
        parts_of(engine, key="guessed"),
        parts_of(other),
        list(Snapshots("", "fleet", "secret").split(crooked)),
    ]
    for count, parts in enumerate(refused, 1):
        kafka.send(topic, parts)
        scorer.await_metric("snapshots_refused_total", count)
    kafka.send(topic, parts_of(engine)[:-1])
    site.send(stream(1))
    assert site.answers(1)[0]["version"] == 2

    answer(engine, stream(200))
    kafka.send(topic, parts_of(engine))
    scorer.await_metric("model_version", 4)
