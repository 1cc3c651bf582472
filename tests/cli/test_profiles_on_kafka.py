"""Profiles in the daemon: across partitions, a warm start and kills."""

import csv
import time

import pytest

from tests.support.crashes import kill_repeatedly
from tests.support.raw import raw_stream
from tests.support.records import labels_of, unlabelled, write_csv


def evaluated(imbframe, folder, records, *flags):
    path, out = write_csv(folder / "payments.csv", records), folder / "predictions.csv"
    result = imbframe(
        "evaluate", path, "--model", "ecisd", "--chunk", 200, "--predictions", out, *flags
    )
    assert result.code == 0, result.err
    with out.open() as file:
        return [float(row["p_fraud"] or "nan") for row in csv.DictReader(file)]


def probabilities(answers):
    ordered = sorted(answers, key=lambda answer: int(answer["id"][2:]))
    return [(answer["probabilities"] or {}).get("fraud", float("nan")) for answer in ordered]


@pytest.mark.long
@pytest.mark.parametrize("delay", [0, 130])
def test_a_backlog_in_three_partitions_gets_the_answers_of_evaluate(
    imbframe, kafka, deploy, tmp_path, delay
):
    records, start = raw_stream(12_000), int(time.time()) - 30_000
    stamped = [record | {"_time": start + 2 * n} for n, record in enumerate(records)]
    site = deploy(kafka, partitions=3, **({"labels": [kafka.topic("labels", 3)]} if delay else {}))
    site.send(unlabelled(stamped) if delay else stamped)
    if delay:
        labels = [label | {"_time": label["_time"] + 2 * delay + 1} for label in labels_of(stamped)]
        kafka.send(site.settings["labels"][0], labels)
    site.start()
    expected = evaluated(imbframe, tmp_path, records, "--delay", delay)
    assert probabilities(site.answers(12_000)) == pytest.approx(expected, abs=1e-4, nan_ok=True)


def test_profiles_survive_a_warm_start(imbframe, kafka, deploy, tmp_path):
    site, records = deploy(kafka), raw_stream(2500)
    expected = evaluated(imbframe, tmp_path, records)[2000:]
    evaluated(imbframe, tmp_path, records[:2000], "--state", site.state, "--entity", "CARD")
    site.send(records[2000:])
    daemon = site.start()
    assert probabilities(site.answers(500)) == pytest.approx(expected, abs=1e-4)
    assert daemon.metric("profiles", key="card") == len({record["card"] for record in records})
    assert daemon.metric("derived_features", use="used") > 50


@pytest.mark.slow
def test_kills_change_no_answer(kafka, deploy):
    found = kill_repeatedly(deploy(kafka), kills=3, seed=1, make_records=raw_stream)
    assert (found.unanswered, found.wrong, found.same_model) == (0, 0, True)
