"""Scorers with profiles, on Apache Kafka."""

import time
from collections import Counter
from contextlib import closing

import pytest

from imbframe.daemon import checkpoint, shedding
from imbframe.daemon import learner as learner_module
from imbframe.engine.models.served import ServedModel
from tests.support import echo
from tests.support.apache_kafka import apache_kafka
from tests.support.daemons import QUICK_GROUP
from tests.support.failing_fleet import Fleet, run_with_kills
from tests.support.planted import caused_payments
from tests.support.records import stream
from tests.support.servers import until

pytestmark = pytest.mark.long

PROMPT = {"checkpoint_interval": 0.1, "snapshot_interval": 0.1, "kafka": QUICK_GROUP}
RECORDS = caused_payments(4000)[0]


@pytest.fixture
def site(kafka, deploy, tmp_path, monkeypatch):
    """A deployment whose answers show each card's count."""
    echo.install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return deploy(kafka, partitions=3, **PROMPT | echo.SETTINGS)


def trained(site, **settings):
    """A learner and a scorer, after the first thousand records."""
    learner, scorer = (site.start(role=role, **settings) for role in ("learner", "scorer"))
    site.send(RECORDS[:1000], by="card")
    scorer.await_metric("model_version", 5)
    site.answers(1000)
    return learner, scorer


def assert_exact(site, start, stop):
    """Send these records. Each answer must show the card's count so far."""
    site.send(RECORDS[start:stop], by="card")
    assert_counts(site, start, stop)


def assert_counts(site, start, stop):
    totals, expected = Counter(), {}
    for record in RECORDS[:stop]:
        totals[record["card"]] += 1
        expected[record["id"]] = totals[record["card"]]
    answers = site.answers(stop)
    assert sorted(own["id"] for own in answers) == sorted(expected)
    found = {own["id"]: echo.count_in(own) for own in answers}
    assert [found[r["id"]] for r in RECORDS[start:stop]] == list(expected.values())[start:]


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_counts_are_exact_as_scorers_join_and_leave_and_the_learner_is_away(site, delivery):
    learner, first = trained(site, delivery=delivery)
    assert (
        learner.metric("keyed_by", field="card"),
        learner.metric("keyed_by", field="terminal"),
    ) == (1, 0)
    assert_exact(site, 1000, 1500)
    until(lambda: first.metric("profile_lag_records") == 0)
    learner.stop()
    assert_exact(site, 1500, 2000)
    until(lambda: first.metric("profile_lag_records") >= 500)
    second = site.start(role="scorer", delivery=delivery)
    until(lambda: second.metric("lag_records") == 0)
    assert_exact(site, 2000, 2500)
    first.stop()
    assert_exact(site, 2500, 3000)
    assert second.metric("profiles", key="card") == 300

    learner = site.start(role="learner")  # a new generation, from long before the scorer's place
    assert_exact(site, 3000, 4000)
    learner.await_metric("learned_rows_total", 2400)
    until(lambda: second.metric("profile_lag_records") == 0)


def test_the_learner_waits_for_its_scorers_so_a_backlog_has_no_hindsight(site):
    learner, scorer = trained(site)
    scorer.stop()
    site.send(RECORDS[1000:], by="card")
    learner.await_metric("lag_records", 3000)
    time.sleep(1)
    assert (learner.metric("records_total"), learner.metric("ready")) == (1000, 1)
    site.start(role="scorer")
    assert_counts(site, 1000, 4000)
    learner.await_metric("records_total", 4000)


def test_profiles_stay_fresh_where_checkpoints_would_be_put_off(site, monkeypatch):
    site.send(RECORDS[:1000], by="card")
    site.start(role="learner")
    scorer = site.start(role="scorer")
    scorer.await_metric("profiles_timestamp_seconds", 1)
    monkeypatch.setattr(checkpoint, "_BUSY_SHARE", 1e-9)
    monkeypatch.setattr(checkpoint, "_IDLE_SHARE", 1e-9)
    for start in (1000, 1500, 2000):
        before = time.time()
        site.send(RECORDS[start : start + 500], by="card")
        scorer.await_metric("profiles_timestamp_seconds", before)


def test_a_daemon_is_split_with_its_profiles_and_joined_again(site):
    site.send(RECORDS[:1000], by="card")
    whole = site.start()
    site.answers(1000)
    whole.stop()
    site.send(RECORDS[1000:2000], by="card")
    learner, scorer = site.start(role="learner"), site.start(role="scorer")
    assert_counts(site, 1000, 2000)
    learner.stop()
    scorer.stop()
    site.start()
    assert_exact(site, 2000, 2500)


def live_keys(site):
    latest = {message.key(): message.value() for message in site.broker.read(site.profiles)}
    return {key for key, value in latest.items() if value is not None}


def test_a_restart_replaces_all_messages_and_foreign_ones_are_refused(site):
    learner, scorer = trained(site, snapshot_key="secret")
    learner.stop()
    scorer.stop()
    assert site.broker.topic_config(site.profiles)["cleanup.policy"] == "compact"
    earlier = live_keys(site)
    site.broker.send(site.profiles, [b"x" * 100], key="foreign")
    site.start(role="learner", snapshot_key="secret")
    until(lambda: live_keys(site).isdisjoint(earlier))
    scorer = site.start(role="scorer", snapshot_key="secret")
    assert scorer.metric("snapshots_refused_total") == 1
    assert_exact(site, 1000, 1200)


def test_a_scorer_is_not_ready_without_the_profiles_and_the_learner_sends_them_again(site):
    site.broker.create(site.profiles)  # not compacted
    learner, scorer = trained(site)
    learner.stop()
    scorer.stop()
    site.broker.delete_records(site.profiles, len(site.broker.read(site.profiles)) - 1)
    scorer = site.launch(role="scorer")
    assert f"the learner's profiles on {site.profiles}" in scorer.await_unready("profiles")
    site.start(role="learner")
    scorer.await_ready().stop()
    time.sleep(0.5)
    site.broker.delete_records(site.profiles, -1)
    site.start(role="scorer")
    assert_exact(site, 1000, 1200)


def test_a_learner_of_some_partitions_builds_no_profiles_and_says_so(kafka, deploy, caplog):
    site = deploy(kafka, partitions=2, **PROMPT)
    learner = site.start(role="learner", partitions=[0])
    scorer = site.start(role="scorer")
    site.send(RECORDS[:1000], by="card")
    scorer.await_metric("model_version", 1)
    site.send(RECORDS[1000:1100], by="card")
    assert None not in [own["prediction"] for own in site.answers(1100)[1000:]]
    assert (learner.metric("profiles"), kafka.partitions(site.profiles)) == (None, {})
    assert "reads only some partitions, so it builds no features that need profiles" in caplog.text


def test_a_learner_that_is_outrun_samples_and_then_learns_every_row_again(
    kafka, deploy, monkeypatch
):
    def slowly(model, chunk, *rest):
        time.sleep(len(chunk) / 1000)
        return learn(model, chunk, *rest)

    learn, site, sent = ServedModel.learn, deploy(kafka, **PROMPT), 0
    monkeypatch.setattr(ServedModel, "learn", slowly)
    monkeypatch.setattr(learner_module, "SHEDDING_SECONDS", 1.2)
    monkeypatch.setattr(shedding, "_LAG_MESSAGES", 1000)
    monkeypatch.setattr(shedding, "_LAG_SECONDS", 1.0)
    monkeypatch.setattr(shedding, "_RECOVERY", 4)
    learner = site.start(role="learner")
    while learner.metric("learning_sample_ratio") == 1:
        site.send(stream(1000, seed=sent, start=sent))
        sent += 1000
        assert sent < 200_000
        time.sleep(0.25)
    learner.await_metric("records_total", sent)
    assert learner.metric("learned_rows_total") < 0.9 * sent
    learner.await_metric("learning_sample_ratio", 1)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_while_brokers_scorers_and_the_learner_are_killed_nothing_is_lost_or_counted_twice(
    tmp_path, delivery
):
    with apache_kafka(3) as kafka, closing(Fleet(kafka, tmp_path, delivery, scorers=2)) as fleet:
        sent, kills = run_with_kills(kafka, [fleet], seconds=60, rate=300, pause=6)
        verdict = fleet.verdict(sent)
    assert len(kills) == 3
    assert (verdict.unanswered, verdict.miscounted, verdict.learned) == (0, 0, sent)
    assert verdict.counted > sent / 2
    assert verdict.answered_twice == 0 or delivery == "at-least-once"
