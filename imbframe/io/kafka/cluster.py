"""A Kafka cluster's address and credentials, and the clients that are made from them."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, ClusterMetadata  # type: ignore[attr-defined]

from imbframe.errors import UserError, suggest
from imbframe.io.kafka.errors import NotReady, TransientError, classified, error_text
from imbframe.io.kafka.oauth import TokenCallback
from imbframe.io.threads import Heartbeat
from imbframe.plugin import TokenProvider

# librdkafka logs each failed attempt; the daemon reports the cause once instead.
_client_log = logging.getLogger("imbframe.librdkafka")

Partition = tuple[str, int]

_ERROR_MEMORY = 60.0  # seconds; the client repeats a connection error only twice a minute
_CONSUMER = {
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 10,  # the default stalls for a second whenever the queue fills
    # A response is decompressed whole, and can grow 250-fold. A larger batch still comes, alone.
    "max.partition.fetch.bytes": 131_072,
    "queued.max.messages.kbytes": 16_384,
    "queued.min.messages": 50_000,
}
_CLASSIC_MEMBER = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 500,  # a member hears of each round of a rebalance at a heartbeat
}
_PRODUCER = {
    "partitioner": "murmur2_random",  # as Java's, so that a key's answers share its partition
    "linger.ms": 25,  # under a backlog; otherwise `Sink.send_now` cuts it short
    "compression.type": "lz4",
}
# The guarantees rest on these, so `[kafka]` may not change them.
_FIXED_CONSUMER = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    "isolation.level": "read_committed",
}
_FIXED_PRODUCER = {"enable.idempotence": True, "acks": "all"}
_RESERVED = (
    "group.id",
    "partition.assignment.strategy",
    "delivery.report.only.error",
    "bootstrap.servers",
    "metadata.broker.list",
)
_SYNONYMS = {"auto.commit.enable": "enable.auto.commit", "request.required.acks": "acks"}
_MEMBERS_ONLY = ("group.protocol", "group.remote.assignor", "group.instance.id")
_COMMON_NAMES = (
    *("security.protocol", "sasl.mechanism", "sasl.username", "sasl.password", "client.id"),
    *("ssl.ca.location", "ssl.certificate.location", "ssl.key.location", "ssl.key.password"),
    *("session.timeout.ms", "message.max.bytes", *_CONSUMER, *_PRODUCER),
)


class Cluster:
    """The brokers' address, and the user's librdkafka properties, which go to every client.

    Attributes:
        last_error: The latest connection error that a client has reported.
        has_controller: Whether the cluster takes admin requests, as the embedded broker does not.
    """

    def __init__(
        self,
        brokers: str,
        properties: Mapping[str, Any],
        client_id: str = "imbframe",
        token_provider: TokenProvider | None = None,
    ) -> None:
        _refuse_unsafe(properties)
        self.brokers, self.properties = brokers, {"client.id": client_id, **properties}
        self.properties.pop("transactional.id", None)  # each role derives its own from it
        self._membership = {n: self.properties.pop(n) for n in _MEMBERS_ONLY if n in properties}
        if token_provider:
            self.properties["oauth_cb"] = TokenCallback(token_provider)
        self.last_error, self._last_error_at, self.has_controller = "", -inf, False
        self.admin = self._make(AdminClient, {}, {"allow.auto.create.topics": False})

    def consumer(self, group: str, fixed: Mapping[str, Any] | None = None) -> Consumer:
        """A consumer that is assigned its partitions, and does not join the group."""
        fixed = {**_FIXED_CONSUMER, "group.id": group, **(fixed or {})}
        return self._make(Consumer, _CONSUMER, fixed)

    def group_member(self, group: str, **fixed: Any) -> Consumer:
        """A consumer that will join the group."""
        is_classic = self._membership.get("group.protocol", "classic") == "classic"
        # By default it would notice an added partition after five minutes.
        defaults = {"topic.metadata.refresh.interval.ms": 5000}
        fixed |= {**_FIXED_CONSUMER, **self._membership, "group.id": group}
        return self._make(Consumer, defaults | (_CLASSIC_MEMBER if is_classic else {}), fixed)

    def producer(self, defaults: Mapping[str, Any], **fixed: Any) -> Producer:
        return self._make(Producer, {**_PRODUCER, **defaults}, _FIXED_PRODUCER | fixed)

    def metadata(self, timeout: float, topic: str | None = None) -> ClusterMetadata:
        """The brokers, and one topic or all of them."""
        try:
            with classified("Asking Kafka for metadata"):
                found = self.admin.list_topics(topic, timeout=timeout)
        finally:
            self.admin.poll(0)  # delivers connection errors
        self.has_controller |= found.controller_id in found.brokers
        return found

    def connect(self, timeout: float, heartbeat: Heartbeat = lambda: None) -> None:
        """Wait for a first answer. Without one, the address or the credentials may be wrong."""
        deadline, attempt = monotonic() + timeout, min(timeout, 1.0)
        while True:
            with suppress(TransientError):
                self.metadata(attempt)
                return
            heartbeat()
            attempt = min(2 * attempt, 4.0, deadline - monotonic())
            if attempt <= 0:
                raise UserError(
                    f"No Kafka broker answered at {self.brokers} within {timeout:g} s: "
                    f"{self.last_error or 'timed out'}. Check --brokers, and TLS and SASL in "
                    "[kafka]."
                )

    def explain(self, error: TransientError) -> NotReady:
        """The error's reason, with the connection error that is behind it if there is one."""
        self.admin.poll(0)
        if error.code not in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
            return error.reason
        is_recent = monotonic() - self._last_error_at < _ERROR_MEMORY
        cause = self.last_error if is_recent else error.reason.message
        return NotReady("brokers", f"Kafka at {self.brokers} is not answering: {cause}")

    def _make[Client](
        self, kind: Callable[..., Client], defaults: Mapping[str, Any], fixed: Mapping[str, Any]
    ) -> Client:
        ours = {"bootstrap.servers": self.brokers, "error_cb": self._note, "logger": _client_log}
        try:
            return kind(
                {"reconnect.backoff.max.ms": 1000, **defaults, **self.properties, **ours, **fixed}
            )
        except KafkaException as error:
            cause = error.args[0].str()
            unknown = re.search(r'No such configuration property: "(.*)"', cause)
            hint = suggest(unknown[1], _COMMON_NAMES) if unknown else ""
            raise UserError(f"[kafka] {cause}.{hint}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_error, self._last_error_at = error_text(error), monotonic()


def _refuse_unsafe(properties: Mapping[str, Any]) -> None:
    fixed = _FIXED_CONSUMER | _FIXED_PRODUCER
    for given, value in properties.items():
        name = given.removeprefix("topic.")  # librdkafka takes a topic's properties either way
        name = _SYNONYMS.get(name, name)
        if name in _RESERVED:
            raise UserError(f"[kafka] {given} is set by imbframe itself. Remove it.")
        if name in fixed and _spelling(value) != _spelling(fixed[name]):
            raise UserError(
                f"[kafka] {given} is set by imbframe itself, to {_spelling(fixed[name])}: with "
                "another value, records could be lost, repeated, or read though aborted. Remove it."
            )


def _spelling(value: Any) -> str:
    text = str(value).lower()
    return {"-1": "all"}.get(text, text)
