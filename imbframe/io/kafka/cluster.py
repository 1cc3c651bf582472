"""Make clients with the right settings, reach the cluster, and see to it that topics exist."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from imbframe.errors import UserError, suggest

log = logging.getLogger(__name__)
# librdkafka logs each failed attempt; `Cluster` reports the trouble once instead.
_chatter = logging.getLogger("imbframe.librdkafka")

Client = TypeVar("Client")
Partition = tuple[str, int]
Pulse = Callable[[], None]  # called during any long wait; raises if the wait should be given up

_CONSUMER = {
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 10,  # the default stalls for a second whenever the queue fills
    "queued.max.messages.kbytes": 32_768,
    "queued.min.messages": 50_000,
}
_MEMBER = {"partition.assignment.strategy": "cooperative-sticky", "session.timeout.ms": 10_000}
_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # as Java's, so that a key's answers share its partition
    "linger.ms": 25,  # under a backlog; otherwise `Sink.hurry` cuts it short
    "compression.type": "lz4",
}
# The guarantees rest on these, so `[kafka]` may not change them.
_FIXED = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
}
_RESERVED = (
    *_FIXED,
    "group.id",
    "partition.assignment.strategy",
    "delivery.report.only.error",
    "bootstrap.servers",
)
_COMMON_NAMES = (
    *("security.protocol", "sasl.mechanism", "sasl.username", "sasl.password", "client.id"),
    *("ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.key.password"),
    *("session.timeout.ms", "message.max.bytes", *_CONSUMER, *_PRODUCER),
)


class Cluster:
    """Where the brokers are, and the user's librdkafka properties, which go to every client."""

    def __init__(self, brokers: str, properties: Mapping[str, Any]) -> None:
        for name in _RESERVED:
            if name in properties:
                raise UserError(f"[kafka] {name} is set by imbframe itself. Remove it.")
        self.brokers, self._properties = brokers, dict(properties)
        self.transactional_id = self._properties.pop("transactional.id", None)
        self.trouble = ""  # the latest error that a client has reported
        self.admin = self._make(AdminClient, {}, {"allow.auto.create.topics": False})

    def consumer(
        self, group: str, fixed: Mapping[str, Any] | None = None, *, member: bool = False
    ) -> Consumer:
        """A `member` will join the group; any other consumer is assigned its partitions."""
        classic = self._properties.get("group.protocol", "classic") == "classic"
        defaults = _CONSUMER | (_MEMBER if member and classic else {})
        if member:  # by default it would notice an added partition after five minutes
            defaults["topic.metadata.refresh.interval.ms"] = 5000
        return self._make(Consumer, defaults, {**_FIXED, "group.id": group, **(fixed or {})})

    def producer(self, defaults: Mapping[str, Any], **fixed: Any) -> Producer:
        return self._make(Producer, {**_PRODUCER, **defaults}, fixed)

    def topics(self, timeout: float) -> dict[str, list[int]]:
        """Each topic's partitions. Raises `KafkaException` if the cluster does not answer."""
        try:
            found = self.admin.list_topics(timeout=timeout).topics
        finally:
            self.admin.poll(0)
        return {name: sorted(topic.partitions) for name, topic in found.items() if not topic.error}

    def connect(self, timeout: float, pulse: Pulse) -> None:
        """Wait for the cluster."""
        deadline = monotonic() + timeout
        while True:
            with suppress(KafkaException):
                self.topics(min(timeout, 1.0))
                return
            pulse()
            if monotonic() > deadline:
                raise UserError(
                    f"No Kafka broker answered at {self.brokers} within {timeout:g} s: "
                    f"{self.trouble or 'timed out'}. Check --brokers, and TLS and SASL in [kafka]."
                )

    def ensure(self, topic: str, producer: Producer, **config: str) -> None:
        """Create the topic if it is missing: with `config`, first through the admin interface."""
        if topic in self.topics(10):
            return
        ways = [partial(self._create_by_use, topic, producer), partial(self._create, topic, config)]
        cause = ""
        for create in reversed(ways) if config else ways:
            try:
                create()
            except KafkaException as error:
                cause = error.args[0].str()
            else:
                log.info("Created the topic %s.", topic)
                if config and create is ways[0]:
                    log.warning("It has the brokers' defaults (%s). Give it %s.", cause, config)
                return
        raise UserError(f"The topic {topic!r} does not exist and cannot be created: {cause}.")

    def _create_by_use(self, topic: str, producer: Producer) -> None:
        error = producer.list_topics(topic, timeout=10).topics[topic].error
        if error and error.code() != KafkaError.LEADER_NOT_AVAILABLE:
            raise KafkaException(error)

    def _create(self, topic: str, config: dict[str, str]) -> None:
        wanted = NewTopic(topic, 1 if config else -1, -1, config=config)
        try:
            self.admin.create_topics([wanted], request_timeout=5)[topic].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise

    def _make(
        self, kind: Callable[..., Client], defaults: Mapping[str, Any], fixed: Mapping[str, Any]
    ) -> Client:
        ours = {"bootstrap.servers": self.brokers, "error_cb": self._note, "logger": _chatter}
        usual = {"client.id": "imbframe", "reconnect.backoff.max.ms": 1000}
        try:
            return kind({**usual, **defaults, **self._properties, **ours, **fixed})
        except KafkaException as error:
            cause = error.args[0].str()
            unknown = re.search(r'No such configuration property: "(.*)"', cause)
            hint = suggest(unknown[1], _COMMON_NAMES) if unknown else ""
            raise UserError(f"[kafka] {cause}.{hint}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.trouble = re.sub(r" \(after \d+ms in state .*", "", error.str())
