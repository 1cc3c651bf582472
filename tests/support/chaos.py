"""Ways for a cluster to fail. Each is a generator that yields when the brokers are back."""

import time
from collections import Counter
from contextlib import suppress

from confluent_kafka import KafkaException

from tests.support.servers import until


def rolling_restart(cluster, group):
    for broker in cluster.brokers:
        cluster.heal()
        cluster.stop(broker)
        cluster.start(broker)
    yield


def kill_coordinator(cluster, group, down_seconds=(12, 0)):
    """Once for long enough to leave the metadata, and once with a restart at once."""
    for seconds in down_seconds:
        cluster.heal()
        cluster.kill(broker := until(lambda: _coordinator(cluster, group)))
        time.sleep(seconds)
        cluster.start(broker)
        yield


def full_outage(cluster, group, seconds=20):
    cluster.heal()
    cluster.kill(*(nodes := list(cluster.processes)))
    time.sleep(seconds)
    cluster.start(*nodes)
    yield


FAILURES = {
    "A rolling restart": rolling_restart,
    "The group's coordinator is killed": kill_coordinator,
    "All nodes are killed": full_outage,
}


def _coordinator(cluster, group):
    with suppress(KafkaException):
        futures = cluster.admin.describe_consumer_groups([group], request_timeout=5)
        return futures[group].result().coordinator.id


def await_answers(daemons, timeout=180):
    """Wait until each has had more answers acknowledged, and return the seconds that each took."""
    start, before, seconds = time.monotonic(), {}, {}

    def all_moved():
        for daemon in set(daemons) - seconds.keys():
            assert daemon.running, daemon.last_words
            with suppress(OSError):
                count = daemon.metric("answers_total")
                if count > before.setdefault(daemon, count):
                    seconds[daemon] = time.monotonic() - start
        time.sleep(0.1)
        return len(seconds) == len(daemons)

    until(all_moved, timeout, "more answers")
    return [seconds[daemon] for daemon in daemons]


def tally(site, records, timeout=120):
    """How many of so many records have no answer after `timeout`, and how many answers repeat."""
    counts, deadline = Counter(), time.monotonic() + timeout
    with site.broker.reader(site.output) as reader:
        while len(counts) < records and time.monotonic() < deadline:
            counts.update(message.key() for message in reader.poll(0.2))
        counts.update(message.key() for message in reader.poll(1.0))
    return records - len(counts), counts.total() - len(counts)
