"""Fields that change, and messages of the largest size, through a daemon."""

import json
import re
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.support.records import stream, unlabelled
from tests.support.servers import until


def renamed(records):
    return [{k if k in ("id", "label") else k.upper(): v for k, v in r.items()} for r in records]


def test_a_daemon_that_can_use_no_recent_record_is_not_ready_until_it_can(kafka, deploy):
    site = deploy(kafka)
    daemon = site.start()
    site.send([*stream(400), *[b"junk"] * 99])
    daemon.await_metric("dead_letters_total", 99)
    assert daemon.get("/readyz")[0] == 200
    site.send([b"junk"])
    assert "None of the last 100 records" in daemon.await_unready("records")

    site.send(renamed(unlabelled(stream(300, start=400))))
    until(lambda: "none of the model's features" in daemon.await_unready("records"))
    site.send(renamed(stream(600, start=700)))
    assert site.answers(1200)[-1]["prediction"] is not None
    daemon.await_ready()
    assert daemon.metric("field_changes_total", change="added") == 4
    assert daemon.metric("replacements_total") == 1


def test_unreadable_values_are_counted_by_field_and_a_retyping_is_too(kafka, deploy):
    site = deploy(kafka)
    daemon = site.start()
    site.send(
        [r | {"version": "10.5" if n < 1500 else "11.0.1"} for n, r in enumerate(stream(3500))]
    )
    site.answers(3500)
    assert daemon.metric("unreadable_values_total", field="version") == 1500
    assert daemon.metric("unreadable_values_total", field="x0") == 0
    assert daemon.metric("field_changes_total", change="retyped") == 1


def test_scorers_follow_a_new_schema_though_no_model_has_changed(kafka, deploy):
    site = deploy(kafka, snapshot_interval=0.1, checkpoint_interval=0.1)
    learner = site.start(role="learner")
    site.send(stream(400))
    learner.await_metric("model_version", 2)
    scorer = site.start(role="scorer")
    site.send(renamed(unlabelled(stream(200, start=400))))
    scorer.await_metric("fields", 8)


@pytest.mark.slow
@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("small", [0, 20_000])
def test_a_backlog_of_sixty_8_mb_messages_takes_under_700_mb(kafka, deploy, late, small):
    config = {"max_message_bytes": 20_000_000}
    labels = {"labels": kafka.topic("labels")} if late else {}
    site = deploy(kafka, create={"in": config}, model=["blend"], chunk=1000, **labels)
    site.run_through(stream(2000), 2000, process=True)
    big = json.dumps({"id": "b", "x0": 1, "v": [0] * 4_000_000}, separators=(",", ":")).encode()
    site.send(stream(small))
    site.send(
        [big] * 60,
        Producer(kafka.config | {"message.max.bytes": 20_000_000, "compression.type": "lz4"}),
    )
    daemon = site.start(process=True)
    daemon.await_metric("answers_total", small + 60, timeout=200)
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024
    assert peak < 700e6
