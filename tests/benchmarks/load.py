"""Messages to load a daemon with, and a rig that watches a process through its output topic."""

import atexit
import tempfile
import time
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import msgspec
import numpy as np
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.benchmarks.streams import hyperplane, shaped
from tests.support.apache_kafka import apache_kafka
from tests.support.daemons import ProcessDaemon


def bodies(rows, *, untidy=False, labelled=True):
    """Records of 20 features as JSON, each lacking its opening brace and id; and their labels.

    In `untidy` ones, ten features are categories and a tenth of all values are null.
    """
    rng = np.random.default_rng(0)
    X, y = hyperplane(rng, rows)
    table = X.round(6).astype(object)
    if untidy:
        levels = (X[:, 10:] * np.geomspace(3, 1000, 10)).astype(int)
        table[:, 10:] = np.char.add("value-", levels.astype(str))
        table[rng.random(X.shape) < 0.1] = None
    return _as_json(table, y, labelled)


def shaped_bodies(rows, features, classes):
    """The same, of another shape."""
    X, y, _ = shaped(rows, features, classes)
    return _as_json(X.round(6), y, True)[0]


def _as_json(table, y, labelled):
    names, labels = [f"x{j}" for j in range(table.shape[1])], y.astype(int).tolist()
    records = (
        dict(zip(names, values, strict=True)) | ({"label": label} if labelled else {})
        for values, label in zip(table.tolist(), labels, strict=True)
    )
    return [msgspec.json.encode(record)[1:] for record in records], labels


@cache
def shared_kafka():
    """One broker for the whole process, with Java's optimising compiler, as in production."""
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(apache_kafka(jvm=("-Xmx1g", "-XX:+UseSerialGC")))


class Rig:
    """Topics on Apache Kafka that last for one measurement, and the processes that use them."""

    def __init__(self, stack, partitions):
        self.broker, self.partitions, self._stack = shared_kafka(), partitions, stack
        kept = {"retention_bytes": 512 << 20, "segment_bytes": 64 << 20}
        topics = [self.broker.topic(n, partitions, **kept) for n in ("in", "out", "labels")]
        self.input, self.output, self.labels = topics
        stack.callback(lambda: wait(self.broker.admin.delete_topics(topics).values()))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = {"linger.ms": 1, "queue.buffering.max.messages": 0}
        self.producer = Producer(self.broker.config | options)
        self.sent = 0

    def daemon(self, **settings):
        usual = {"brokers": self.broker.address, "input": self.input, "output": self.output}
        log = Path(tempfile.mkstemp(".log", dir=self.folder)[1])
        daemon = ProcessDaemon(log, **usual | {"state": self.folder / "state"} | settings)
        self._stack.callback(daemon.kill)
        return daemon

    def send(self, pool, count, *, labels=None, delay=0, encode=bytes, keys=None):
        """The next `count` records, going round the pool; with `labels`, those `delay` late too."""
        produce, numbers = self.producer.produce, range(self.sent, self.sent + count)
        # Beforehand, or a slow `encode` would make tiny batches, which slow the broker down.
        values = [encode(b'{"id":"t-%d",%b' % (n, pool[n % len(pool)])) for n in numbers]
        for number, value in zip(numbers, values, strict=True):
            produce(self.input, value, keys[number] if keys else b"t-%d" % number)
            if labels and number >= delay:
                key, label = b"t-%d" % (number - delay), labels[(number - delay) % len(pool)]
                produce(self.labels, b'{"id":"%b","label":%d}' % (key, label), key)
        self.sent += count
        self.producer.poll(0)

    def answered(self):
        asked = {
            TopicPartition(self.output, p): OffsetSpec.latest() for p in range(self.partitions)
        }
        return sum(
            found.result().offset for found in self.broker.admin.list_offsets(asked).values()
        )

    def rate(self, running, done=None, seconds=np.inf, pause=0.02):
        """Records a second, from a tenth of those sent until all but the last hundredth.

        `done` counts them, by default by their answers. Neither wait is longer than `seconds`.
        """
        marks = []
        for share in (0.1, 0.99):
            end = time.perf_counter() + seconds
            while (count := (done or self.answered)()) < share * self.sent:
                assert running()
                if time.perf_counter() > end:
                    break
                time.sleep(pause)
            marks.append((count, time.perf_counter()))
        return (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])


@contextmanager
def rig(partitions=6):
    with ExitStack() as stack:
        yield Rig(stack, partitions)


def resident_megabytes(daemon, field="VmRSS"):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def cpu_seconds(process):
    """Without a scrape, which has a cost of its own."""
    tasks = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9
