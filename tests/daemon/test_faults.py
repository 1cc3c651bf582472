"""Crashes, faults of the state, and second daemons. None loses data in silence."""

import resource
import shutil
import time

import pytest

from tests.support.crashes import kill_repeatedly
from tests.support.records import answer, make_engine, stream

pytestmark = pytest.mark.long


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ecisd", "blend"])
@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_kills_at_random_moments_lose_nothing(kafka, deploy, model, delivery):
    site = deploy(kafka, model=[model], delivery=delivery)
    found = kill_repeatedly(site, kills=3, seed=1)
    assert (found.unanswered, found.wrong, found.learned, found.same_model) == (0, 0, 6000, True)
    assert found.repeated == 0 or delivery == "at-least-once"


def test_answers_committed_after_the_checkpoint_are_not_published_again(kafka, deploy):
    site, records = deploy(kafka, delivery="exactly-once"), stream(1500)
    site.run_through(records[:300], 300)
    shutil.copytree(site.state, backup := site.state.with_name("backup"))
    site.run_through([*records[300:1000], b"junk"], 1000)
    site.run_through(records[1000:], 1500, state=backup)

    assert site.answers() == answer(make_engine(), records)
    assert len(kafka.read(site.dead_letters)) == 1


def test_a_full_disk_stops_the_daemon_and_leaves_the_last_checkpoint_whole(kafka, deploy):
    site, records = deploy(kafka, checkpoint_interval=0.05), stream(6000)
    site.run_through(records[:300], 300)
    daemon = site.start(process=True)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (150_000, 150_000))
    site.send(records[300:])
    assert "Check the disk's free space" in daemon.failure()

    site.start()
    assert site.last_answers(6000) == answer(make_engine(), records)


def test_a_damaged_state_file_stops_the_daemon(kafka, deploy):
    site = deploy(kafka)
    site.run_through(stream(300), 300)
    (site.state / "state.sqlite").write_bytes(b"")
    assert "is damaged" in site.launch().failure()


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_second_daemon_started_by_mistake_leaves_the_first_alone(kafka, deploy, delivery):
    site, records = deploy(kafka, delivery=delivery), stream(500)
    first = site.start()
    assert "Another imbframe process is using" in site.launch().failure()
    assert "with another state directory" in site.launch(state=site.state / "other").failure()

    site.send(records)
    assert site.answers(500) == answer(make_engine(), records)
    assert first.running


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_daemon_stops_when_one_with_a_copy_of_its_state_takes_over(kafka, deploy, delivery):
    site = deploy(kafka, delivery=delivery)
    site.run_through(stream(10), 10)
    shutil.copytree(site.state, copy := site.state.with_name("copy"))
    first = site.start()
    second, sent = site.launch(state=copy), 10
    while first.running:
        site.send(stream(5, start=sent))
        sent += 5
        time.sleep(0.005)
    assert "Run only one" in first.failure()
    site.last_answers(sent)
    assert second.running
    assert len(site.answers()) == sent or delivery == "at-least-once"
