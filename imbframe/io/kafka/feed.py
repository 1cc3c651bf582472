"""Send rows to a topic as JSON, at a pace, with their labels inline or late on another topic."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

import msgspec

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.errors import Acl
from imbframe.io.kafka.limits import ProducerLimits
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.topics import TopicSpec, create_topic, describe_topic, topic_config

Record = dict[str, Any]


@dataclass
class Feeder:
    """A record without an id gets its row number as one. The id is also the message's key."""

    cluster: Cluster
    topic: str
    id: str = "id"
    label: str = "label"
    labels_topic: str | None = None
    delay: int = 0
    rate: float | None = None
    partition: int | None = None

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
        for batch in batches:
            step = max(int(self.rate / 500), 1) if self.rate else 100 if self.labels_topic else 1000
            for first in range(0, len(batch), step):
                if self.rate:
                    sleep(max(start + sent / self.rate - monotonic(), 0))
                self._send_records(batch[first : first + step], sent)
                sent += len(batch[first : first + step])
                yield sent

    def _send_records(self, records: list[Record], sent: int) -> None:
        for number, record in enumerate(records, sent):
            record.setdefault(self.id, number)
            if self.labels_topic:
                self._due.append(
                    {self.id: record[self.id], self.label: record.pop(self.label, None)}
                )
        self._publish(self.topic, records)
        self._send_labels(len(self._due) - self.delay)

    def _send_labels(self, count: int) -> None:
        labels = [self._due.popleft() for _ in range(count)]
        if self.labels_topic:
            known = [r for r in labels if (label := r[self.label]) is not None and label == label]
            self._publish(self.labels_topic, known)

    def _publish(self, topic: str, records: list[Record]) -> None:
        keys = [None if record[self.id] is None else str(record[self.id]) for record in records]
        self._sink.send(topic, list(map(msgspec.json.encode, records)), keys, **self._options)
