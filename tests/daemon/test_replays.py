"""Where a scorer starts to read again, so that its profiles hold every answered record."""

import pytest

from imbframe.daemon.replays import replay_start
from imbframe.io.kafka.source import Position

PARTITION = "payments", 0


def at(offset, topic_id="now"):
    return Position(offset, topic_id=topic_id)


@pytest.mark.parametrize(
    ("first", "profiled", "answered", "start", "warns"),
    [
        pytest.param(0, at(40), at(90), 40, False, id="where the profiles end"),
        pytest.param(0, at(90), at(90), None, False, id="the profiles lack nothing"),
        pytest.param(10, Position(), at(90), 10, False, id="no profiles yet"),
        pytest.param(60, at(40), at(90), 60, True, id="retention has deleted some"),
        pytest.param(0, at(40), at(3_000_000), 1_000_000, True, id="too many to replay"),
        pytest.param(0, at(40, "old"), at(90), 0, False, id="profiles of a deleted topic"),
        pytest.param(0, at(40), at(90, "old"), None, False, id="answers to a deleted topic"),
    ],
)
def test_a_replay_starts_at_the_first_record_that_the_profiles_lack(
    first, profiled, answered, start, warns, caplog
):
    found = replay_start(PARTITION, "now", first, profiled, answered)
    assert (found and found.offset) == start
    assert ("too far behind" in caplog.text) == warns
