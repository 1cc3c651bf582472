"""Labels that come late, on a topic of their own."""

import time

import numpy as np
import pytest

from imbframe.engine.labels import early
from imbframe.io.kafka import merge
from imbframe.metrics import gmean
from tests.support.records import labels_of, stream, unlabelled
from tests.support.servers import until

pytestmark = pytest.mark.long

LONG_AGO = 1_700_000_000.0


def timed(records, start=LONG_AGO):
    return [record | {"_time": start + n} for n, record in enumerate(records)]


def test_with_labels_20000_late_the_gmean_is_that_of_the_output_topic(kafka, deploy):
    records = stream(34_000, share=0.05)
    site = deploy(kafka, labels=kafka.topic("labels"), chunk=1000)

    def play(start, stop):
        daemon = site.start()
        for first in range(start, stop, 1000):
            site.send(unlabelled(records[first : first + 1000]))
            due = records[max(first - 20_000, 0) : max(first - 19_000, 0)]
            kafka.send(site.settings["labels"], labels_of(due))
            time.sleep(0.002)  # so that the next timestamps are later
        daemon.await_metric("labels_total", stop - max(start, 20_000), outcome="joined")
        return daemon

    play(0, 27_000).stop()
    daemon = play(27_000, 34_000)
    kafka.send(site.settings["labels"], labels_of(records[14_000:]))
    daemon.await_metric("model_version", 34)

    said = [a["prediction"] for a in site.answers(34_000)][-10_000:]
    truth = [r["label"] for r in records[-10_000:]]
    assert daemon.metric("gmean") == pytest.approx(gmean(truth, said))
    assert daemon.metric("waiting_rows") == 0


def test_two_backlogs_are_read_in_time_order_so_no_label_is_lost_to_a_bound(
    kafka, deploy, monkeypatch
):
    monkeypatch.setattr(early, "EARLY_LABELS", 100)
    monkeypatch.setattr(merge, "_PAUSE_AT", 3000)
    records, labels = timed(stream(20_000)), kafka.topic("labels", 2)
    site = deploy(kafka, partitions=3, labels=labels, late_labels={"max_rows": 5000})
    records[10]["_time"] = time.time()  # one clock that is out must not drag the others along
    site.send(unlabelled(records))
    kafka.send(labels, timed(labels_of(records), LONG_AGO + 500))

    daemon = site.start()
    daemon.await_metric("labels_total", 20_000)
    assert daemon.metric("labels_total", outcome="joined") == 20_000
    assert daemon.metric("waiting_sample_ratio") == 1
    assert daemon.metric("label_delay_seconds") == 500
    assert len(site.answers(20_000)) == 20_000


def test_rows_default_by_record_time_once_the_labels_topic_is_read_to_its_end(kafka, deploy):
    records, labels = timed(stream(1000)), kafka.topic("labels")
    create = {"in": {"message_timestamp_after_max_ms": 2**62}}
    site = deploy(kafka, create=create, labels=labels, late_labels={"max_age": "10m", "default": 0})
    site.send(unlabelled(records))
    site.send([stream(1, start=1000)[0] | {"_time": 4e9}])  # a clock that is far out
    kafka.send(labels, labels_of([r for r in records[:100] if r["label"]]))

    daemon = site.start()
    daemon.await_metric("learned_rows_total", 400)
    positives = sum(r["label"] for r in records[:100])
    assert daemon.metric("waiting_outcomes_total", outcome="defaulted") == 400 - positives
    assert daemon.metric("waiting_rows") == 601


def test_a_label_message_that_cannot_be_used_is_a_dead_letter(kafka, deploy):
    site = deploy(kafka, labels=kafka.topic("labels"))
    kafka.send(site.settings["labels"], [b"junk", {"id": 1, "label": 0}, {"id": 2}])
    site.start()
    reasons = [dict(m.headers())["imbframe.reason"] for m in kafka.read(site.dead_letters, 2)]
    assert reasons[0].startswith(b"it is not a JSON object")
    assert reasons[1] == b"it has no field 'label'"


def test_rows_wait_for_labels_that_another_producers_open_transaction_holds_back(kafka, deploy):
    records, labels = timed(stream(1000)), kafka.topic("labels")
    site = deploy(kafka, labels=labels, late_labels={"max_age": 100, "default": 0})
    kafka.send(labels, [{"id": "other", "label": 0}], producer := kafka.in_transaction())
    frauds = labels_of([r for r in records if r["label"]])
    kafka.send(labels, frauds)
    site.send(unlabelled(records))

    daemon = site.start()
    site.answers(1000)
    time.sleep(3)  # for the brokers to have stated the topic's end since
    assert daemon.metric("waiting_rows") == 1000
    assert daemon.metric("lag_records", topic=labels) == len(frauds) + 1
    producer.abort_transaction(30)
    daemon.await_metric("waiting_outcomes_total", 900)
    assert daemon.metric("labels_total") == daemon.metric("labels_total", outcome="joined")
    assert daemon.metric("labels_total") == len(frauds)


def play(kafka, site, records, start, skew=0.0):
    """Send records, and the labels of their frauds, by a clock that is `skew` seconds ahead."""
    part = [r | {"_time": time.time() + skew} for r in records[start : start + 200]]
    site.send(unlabelled(part))
    kafka.send(site.settings["labels"], labels_of([r for r in part if r["label"]]))


@pytest.mark.parametrize("skew", [120, 3000])
def test_rows_age_though_the_producers_clock_is_ahead(kafka, deploy, skew):
    site = deploy(kafka, labels=kafka.topic("labels"), late_labels={"max_age": 0.5, "default": 0})
    daemon, records = site.start(), stream(1000)
    for start in range(0, 1000, 200):
        play(kafka, site, records, start, skew)
        site.answers(start + 200)
        time.sleep(0.3)
    daemon.await_metric("waiting_outcomes_total", 400)
    assert daemon.metric("labels_total", outcome="corrected") < 40


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_that_jumps_60_days_for_a_moment_makes_no_label_too_late(
    kafka, deploy, monkeypatch, restarts
):
    create, jump = {"in": {"message_timestamp_after_max_ms": 2**62}}, 60 * 86_400
    site, records = deploy(kafka, create=create, labels=kafka.topic("labels")), stream(1200)
    daemon = None if restarts else site.start()
    with monkeypatch.context() as patch:
        patch.setattr(merge, "time", lambda: time.time() + jump)
        daemon = daemon or site.start()
        site.send([r | {"_time": time.time() + jump} for r in unlabelled(records[:600])])
        site.answers(600)
        if restarts:
            daemon.stop()
    daemon = site.start() if restarts else daemon
    site.send(unlabelled(records[600:]))
    site.answers(1200)
    time.sleep(2.5)  # for the watermark to pass the end of the labels topic
    kafka.send(site.settings["labels"], labels_of(records))
    daemon.await_metric("labels_total", 1200)
    assert daemon.metric("labels_total", outcome="joined") == 1200


def test_several_topics_are_ranked_and_a_silent_one_is_exported(kafka, deploy):
    analysts, chargebacks = kafka.topic("analysts"), kafka.topic("chargebacks")
    late_labels = {"max_age": 3000, "default": 0, "sources": [chargebacks]}
    site = deploy(kafka, labels=[analysts, chargebacks], late_labels=late_labels)
    records = timed(stream(9000))
    frauds = labels_of([r for r in records[:5000] if r["label"]])
    site.send(unlabelled(records))
    kafka.send(chargebacks, frauds)
    daemon = site.start()
    daemon.await_metric("label_feed_silent", 1, source=chargebacks)
    site.answers(9000)
    kafka.send(analysts, [f | {"label": 0, "_time": LONG_AGO + 9000} for f in frauds[-5:]])
    daemon.await_metric("labels_total", 5, outcome="outranked")
    assert daemon.metric("waiting_rows") > 4500


def test_with_labels_only_on_alerts_recall_is_nan_until_audited_rows_are_labelled(kafka, deploy):
    site = deploy(kafka, labels=kafka.topic("labels"), late_labels={"audit": 0.1}, chunk=1000)
    daemon, records = site.start(), stream(10_000)
    site.send(records[:2000] + unlabelled(records[2000:]))
    answers = site.answers(10_000)

    def investigate(rows, is_chosen):
        chosen = [records[n] for n in rows if is_chosen(answers[n])]
        kafka.send(site.settings["labels"], labels_of(chosen))

    investigate(range(2000, 4000), lambda answer: answer["prediction"])
    until(lambda: np.isnan(daemon.metric("recall", class_="1")))
    assert daemon.metric("precision", class_="1") > 0.3
    assert daemon.metric("label_share", predicted="1", score="0.9") == 1
    investigate(range(4000, 10_000), lambda answer: answer["prediction"] or "audit" in answer)
    daemon.await_metric("imputed_rows_total", 1)
    audited = [answer["prediction"] for answer in answers if answer.get("audit")]
    assert (set(audited), len(audited)) == ({0}, pytest.approx(730, abs=100))
