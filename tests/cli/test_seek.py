"""`imbframe state seek`."""

import pytest

from tests.support.records import labels_of, stream, unlabelled

pytestmark = pytest.mark.long

NOON = 1_700_049_600  # 2023-11-15 12:00 UTC


@pytest.fixture
def seek(imbframe):
    def call(site, *arguments):
        return imbframe(
            "state", "seek", *arguments, "--state", site.state, "--brokers", site.broker.address
        )

    return call


def ids(*ranges):
    return [f"r{n}" for numbers in ranges for n in numbers]


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_replay_is_answered_again_as_a_repeat_and_a_skip_is_not(seek, kafka, deploy, delivery):
    site = deploy(kafka, delivery=delivery)
    site.run_through(stream(300), 300)
    result = seek(site, 200)
    assert result.out.splitlines()[2].split() == [site.input, "0", "300", "200"]
    site.run_through([], 400)

    site.send(stream(500, start=300))
    assert seek(site, "latest").code == 0
    site.run_through(stream(1, start=800), 401)
    assert site.ids() == ids(range(300), range(200, 300), [800])
    assert site.answers()[-1]["version"] == 1


def test_a_time_moves_each_partition_and_a_dry_run_none(seek, kafka, deploy):
    site = deploy(kafka, partitions=2)
    records = [record | {"_time": NOON + 60 * n} for n, record in enumerate(stream(20))]
    site.send(records[:5], partition=0)
    site.send(records[5:], partition=1)
    site.run_through([], 20)
    assert "Nothing was changed" in seek(site, "earliest", "--dry-run").out
    assert seek(site, "2023-11-15T13:17+01:00").code == 0
    site.run_through([], 23)
    assert site.ids()[20:] == ids(range(17, 20))


def test_it_is_the_way_past_a_recreated_topic(seek, kafka, deploy):
    site = deploy(kafka)
    site.run_through(stream(10), 10)
    kafka.recreate(site.input)
    site.send(stream(30, start=10))
    assert seek(site, 25).code == 0
    site.run_through([], 15)
    assert site.ids() == ids(range(10), range(35, 40))


def test_scorers_are_moved_once_they_are_stopped(seek, kafka, deploy):
    site = deploy(kafka, role="scorer")
    site.start(role="learner").stop()
    scorer, flags = site.start(), ("--role", "scorer", "--name", site.name, "--input", site.input)
    site.send(stream(10))
    site.answers(10)
    assert "Stop the scorers first" in seek(site, 7, *flags).err
    scorer.stop()
    assert seek(site, 7, *flags).code == 0
    site.run_through([], 13)
    assert site.ids() == ids(range(10), range(7, 10))


def test_a_wrong_place_or_a_running_daemon_is_refused(seek, kafka, deploy):
    site = deploy(kafka, partitions=2)
    daemon = site.start()
    assert "Another imbframe process is using" in seek(site, "latest").err
    daemon.stop()
    for arguments, message in {
        ("yesterday",): "Give earliest, latest, an offset, or a time",
        (5,): "An offset belongs to one partition",
        (5, "--partition", 1): "has the offsets from 0 to 0, and not 5",
        ("latest", "--partition", 7): f"7, which {site.input} does not have",
        ("latest", "--topic", site.input + "s"): f"Did you mean '{site.input}'?",
    }.items():
        result = seek(site, *arguments)
        assert (result.code, message in result.err) == (1, True), result.err


def test_no_row_is_parted_from_its_label(seek, kafka, deploy):
    site = deploy(kafka, labels=kafka.topic("labels"), late_labels={"default": 0})
    site.run_through(unlabelled(records := stream(300)), 300)
    kafka.send(site.settings["labels"], labels_of(records))
    assert "would be learned as the default class" in seek(site, 100, "--partition", 0).err
    assert site.settings["labels"] not in seek(site, "latest").out
    daemon = site.start()
    daemon.await_metric("labels_total", 300, outcome="joined")
    daemon.stop()
    assert site.settings["labels"] in seek(site, "earliest").out
