"""Send rows to a topic as JSON, at a pace, with their labels inline or late on another topic."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from time import monotonic, sleep
from typing import Any

import msgspec
import numpy as np

from imbframe.compiled import Floats
from imbframe.engine.fields.batch import Records
from imbframe.engine.fields.event_time import FileClock
from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.errors import Acl
from imbframe.io.kafka.limits import ProducerLimits
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.topics import TopicSpec, create_topic, describe_topic, topic_config

Record = dict[str, Any]
Pace = Callable[[list[Record], int], Floats]  # also takes how many records came before

_TICK = 0.002  # seconds, whose records are sent together


def at_rate(rate: float) -> Pace:
    """So many records a second."""
    return lambda records, sent: (sent + np.arange(len(records))) / rate


class AtEventTime:
    """A pace in proportion to the records' event times, so many times as fast."""

    def __init__(self, clock: FileClock, speed: float) -> None:
        self._clock, self._speed = clock, speed
        self._first: float | None = None

    def __call__(self, records: list[Record], sent: int) -> Floats:
        times = self._clock.times(Records(records), None)
        self._first = times[0] if self._first is None else self._first
        return (times - self._first) / self._speed


@dataclass
class Feeder:
    """Produces a file's records to a topic, as JSON.

    A record without an id gets its row number as one. The id is also the message's key.

    Attributes:
        key: The field that is a record's key in place of that.
        pace: Gives the seconds from the start at which each of a batch's records is due.
    """

    cluster: Cluster
    topic: str
    id: str = "id"
    label: str = "label"
    labels_topic: str | None = None
    delay: int = 0
    pace: Pace | None = None
    partition: int | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        self._due: deque[Record] = deque()
        self._options = {} if self.partition is None else {"partition": self.partition}
        limits = ProducerLimits(self.cluster.properties)
        for topic in filter(None, (self.topic, self.labels_topic)):
            if describe_topic(self.cluster, Acl("Write", "topic", topic)):
                limits.topics[topic].apply_config(topic_config(self.cluster, topic))
            else:
                create_topic(self.cluster, TopicSpec(topic))
        self._sink = Sink(self.cluster, limits, lambda: None, retry_forever=False)

    def send(self, batches: Iterable[list[Record]]) -> Iterator[int]:
        """Yield the number of rows sent so far. It ends once all have been acknowledged."""
        sent = 0
        try:
            for sent in self._paced(batches):
                yield sent
        except UserError as error:
            self._sink.poll()  # raises if it was a delivery that failed, and not the file
            raise UserError(f"{error} The {sent:,} rows before were sent.") from error
        finally:
            self._send_labels(len(self._due))
            self._sink.flush()

    def _paced(self, batches: Iterable[list[Record]]) -> Iterator[int]:
        sent, start = 0, monotonic()
        for batch in filter(None, batches):
            due = self.pace(batch, sent) if self.pace else np.zeros(len(batch))
            firsts = {*range(0, len(batch), 100 if self.labels_topic else 1000)}
            firsts.update((np.flatnonzero(np.diff(due // _TICK)) + 1).tolist())
            for first, stop in pairwise([*sorted(firsts), len(batch)]):
                if (wait := start + due[first] - monotonic()) > 0:
                    sleep(wait)
                self._send_records(batch[first:stop], sent)
                sent += stop - first
                yield sent

    def _send_records(self, records: list[Record], sent: int) -> None:
        for number, record in enumerate(records, sent):
            record.setdefault(self.id, number)
            if self.labels_topic:
                self._due.append(
                    {self.id: record[self.id], self.label: record.pop(self.label, None)}
                )
        self._publish(self.topic, records, self.key or self.id)
        self._send_labels(len(self._due) - self.delay)

    def _send_labels(self, count: int) -> None:
        labels = [self._due.popleft() for _ in range(count)]
        if self.labels_topic:
            known = [r for r in labels if (label := r[self.label]) is not None and label == label]
            self._publish(self.labels_topic, known, self.id)

    def _publish(self, topic: str, records: list[Record], key: str) -> None:
        keys = [
            None if own is None or own != own else str(own) for own in Records(records).values(key)
        ]
        self._sink.send(topic, list(map(msgspec.json.encode, records)), keys, **self._options)
